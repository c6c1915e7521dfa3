"""True values, some of which may be known only to lie beyond a limit."""

from dataclasses import dataclass

import numpy as np

from demur._utils import Array, Index


@dataclass(frozen=True)
class Truth:
    """Each true value lies from `value` to `far`, which is None if all were measured exactly.

    A censored cell such as ">15" has the limit as its `value`, and infinity as its `far` end. A value that
    was not measured is NaN.
    """

    value: Array
    far: Array | None = None

    @classmethod
    def between(cls, value: Array, far: Array) -> "Truth":
        return cls(value, None if np.array_equal(value, far, equal_nan=True) else far)

    @classmethod
    def side_by_side(cls, columns: "list[Truth]") -> "Truth":
        """Several targets, with a column for each."""
        ends = (
            np.column_stack(ends) for ends in zip(*((c.value, c.other_end) for c in columns), strict=True)
        )
        return cls.between(*ends)

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, index: Index | tuple[Index, Index | int | None]) -> "Truth":
        return Truth(self.value[index], None if self.far is None else self.far[index])

    @property
    def other_end(self) -> Array:
        return self.value if self.far is None else self.far

    @property
    def known(self) -> Array:
        """Which rows have a value, for any target."""
        return np.asarray(np.isfinite(self.value).any(axis=tuple(range(1, self.value.ndim))))

    @property
    def censored(self) -> Array:
        return (self.other_end != self.value) & ~np.isnan(self.value)

    @property
    def measured(self) -> Array:
        """NaN in place of each limit."""
        return self.value if self.far is None else np.where(self.censored, np.nan, self.value)

    @property
    def ends(self) -> tuple[Array, Array]:
        """The least and the greatest that each value can be."""
        return np.minimum(self.value, self.other_end), np.maximum(self.value, self.other_end)

    def within(self, lowest: float, highest: float) -> "Truth":
        """The same for a quantity with this range: "<0.68" of one that is never negative starts at 0."""
        if self.far is None:
            return self
        inside = (self.value > lowest) & (self.value < highest)
        return Truth(self.value, np.where(inside, self.far.clip(lowest, highest), self.far))
