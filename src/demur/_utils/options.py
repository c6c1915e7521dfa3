"""Arguments: checks that fail with the argument's name, and that name as its reader would type it."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf
from numbers import Integral, Real

import numpy as np

# Naming an option in a message as its reader would type it: in Python, unless a client says otherwise.

Speller = Callable[[str, object], str]


def _in_python(name: str, value: object) -> str:
    if name == "adaptive":
        return "AdaptiveRegressor"
    return f"{name}=" if value is None else f"{name}={value!r}"


_speller: ContextVar[Speller] = ContextVar("speller", default=_in_python)


def option(name: str, value: object = None) -> str:
    """The argument `name`, with a `value` if the message recommends one."""
    return _speller.get()(name, value)


@contextmanager
def spelled_by(speller: Speller) -> Iterator[None]:
    token = _speller.set(speller)
    try:
        yield
    finally:
        _speller.reset(token)


class InputError(ValueError):
    """Made of a finding and then its remedy, so that a caller with another remedy can keep the finding."""

    def __str__(self) -> str:
        return " ".join(self.args)


# Checks of arguments, each failing with the argument's name.

Spectrum = str | int | tuple[str | int, str | int] | bool  # "auto", a column, the first and last, or False
Seed = int | np.random.RandomState | np.random.Generator | None


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def share(name: str, value: object, whole: bool = False) -> float:
    """A number strictly between 0 and 1, or 1 itself if `whole`."""
    if not isinstance(value, Real) or not (0 < float(value) < 1 or (whole and value == 1)):
        raise ValueError(f"{name} must be a number between 0 and 1, such as 0.9, not {value!r}.")
    return float(value)


def positive(name: str, value: object, zero: bool = False) -> float:
    if not isinstance(value, Real) or not (0 < float(value) < inf or (zero and value == 0)):
        raise ValueError(f"{name} must be a finite number {'from' if zero else 'above'} 0, not {value!r}.")
    return float(value)


def seed_from(random_state: object) -> int:
    """A whole-number seed from any of scikit-learn's forms of `random_state`."""
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    raise ValueError(
        f"random_state must be a whole number from 0, a generator or None, not {random_state!r}."
    )
