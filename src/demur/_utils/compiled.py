"""Compiling a loop."""

from collections.abc import Callable
from typing import Any

from numba import njit
from numba.core import event

from demur._utils.progress import report


class _Waiting(event.Listener):
    """Says why the first run is slow. Numba sends no event for a loop that it finds in its cache."""

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("demur."):
            report("compiling, which only the first run needs")

    def on_end(self, ended: Any) -> None:
        """The next report of progress replaces it."""


event.register("numba:compile", _Waiting())


def compiled(**options: Any) -> Callable[[Any], Any]:
    """Numba's `njit`, free of the GIL, and cached on disk wherever there is a folder to write to."""
    options |= {"nogil": True, "error_model": "numpy"}

    def compile_(function: Any) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # the install and the home are both read-only
            return njit(**options)(function)

    return compile_
