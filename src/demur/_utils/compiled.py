"""Loops that Numba compiles when they are first needed, and when a job is too small to wait for that."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, partial, update_wrapper
from typing import Any

import numpy as np

from demur._utils import Array
from demur._utils.progress import report

_PLAIN_STEPS = 40_000_000  # NumPy takes about as long over these as Numba does to start
_steps_left = _PLAIN_STEPS


def is_small(steps: float) -> bool:
    """Whether a job of so many steps is quicker in NumPy. None is, once Numba has started."""
    global _steps_left
    _steps_left -= int(steps) + 100_000
    return _steps_left > 0


def always_compile() -> None:
    """For a process that will do many small jobs, and must not stall when they add up."""
    _started_numba()


def writable(array: Array) -> Array:
    """The one kind of array that the loops take. Any other would be compiled for anew."""
    return array if array.flags.carray else np.array(array, order="C")


class Loop:
    """A function for Numba: free of the GIL, and cached on disk wherever there is a folder to write to."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function = function
        self._options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True} | options
        update_wrapper(self, function)

    @cached_property
    def _dispatcher(self) -> Any:
        njit = _started_numba()
        try:
            dispatcher = njit(cache=True, **self._options)(self._function)
        except RuntimeError:  # the install and the home are both read-only
            return njit(**self._options)(self._function)
        saved = dispatcher._cache  # noqa: SLF001
        saved.save_overload = partial(_if_there_is_room, saved.save_overload)
        return dispatcher

    @property
    def _numba_type_(self) -> Any:
        """What Numba asks for when another loop calls this one."""
        return self._dispatcher._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        return self._dispatcher(*arguments)

    def __reduce__(self) -> str:
        return self._function.__name__


def _if_there_is_room(save: Callable[..., None], *arguments: Any) -> None:
    with suppress(OSError):
        save(*arguments)


def compiled(inner: bool = False, **options: Any) -> Callable[[Callable[..., Any]], Loop]:
    """Mark a loop. An `inner` one is called only by other loops, and so has less to compile."""
    extra = {"no_cpython_wrapper": True, "forceinline": True} if inner else {}
    return lambda function: Loop(function, options | extra)


@cache
def _started_numba() -> Callable[..., Any]:
    from numba import njit
    from numba.core import event

    class Waiting(event.Listener):
        """Says why the first run is slow. Numba sends no event for a loop that it finds in its cache."""

        def on_start(self, started: Any) -> None:
            if str(getattr(started.data["dispatcher"], "__module__", "")).startswith("demur."):
                report("compiling, which only the first run needs")

        def on_end(self, ended: Any) -> None:
            """The next report of progress replaces it."""

    global _steps_left
    _steps_left = 0
    event.register("numba:compile", Waiting())
    return njit
