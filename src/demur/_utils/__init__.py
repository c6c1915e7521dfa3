"""What every layer shares: the array type, the warning class, threads, memory and progress."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


class DemurWarning(UserWarning):
    """A result was returned, but something about it deserves a look."""
