"""Compiling a loop."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(**options: Any) -> Callable[[Any], Any]:
    """Numba's `njit`, free of the GIL, and cached on disk wherever there is a folder to write to."""
    options |= {"nogil": True, "error_model": "numpy"}

    def compile_(function: Any) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # the install and the home are both read-only
            return njit(**options)(function)

    return compile_
