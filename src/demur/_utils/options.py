"""Naming an option in a message as its reader would type it: in Python, unless a client says otherwise."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Speller = Callable[[str, object], str]


def _in_python(name: str, value: object) -> str:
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
