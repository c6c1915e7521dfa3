"""What every layer shares: the array type, the warning class, threads, memory and progress."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Index = Array | slice
# A table, column or estimator as a user gives it, of whatever library. Types are checked where it is read.
Foreign = Any


class DemurWarning(UserWarning):
    """A result was returned, but something about it deserves a look.

    Examples
    --------
    >>> import warnings, demur
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", demur.DemurWarning)
    ...     demur.SelectiveRegressor().fit([[1], [2], [3], [4], [5]], [1, 3, 2, 5, 4])
    Traceback (most recent call last):
    demur.promises.policy.UncertifiedWarning: Declines every row: ...
    """
