"""A forest in under three bytes a node, for the model file. Nothing that a prediction needs is lost."""

from dataclasses import dataclass

import numpy as np

from demur._utils import Array
from demur.solvers.trees.forest import Forest, Grid
from demur.solvers.trees.growth import LEAF

_STEPS = (2.0**-11, 2.0**-14)


@dataclass(frozen=True)
class Packed:
    """The nodes level by level, the roots first. So the children of the i-th split are at trees + 2i.

    `splits` has a bit for each node. `feature` and `cut` are the splits', and `value`·`step` the leaves'.
    """

    grid: Grid
    trees: int
    splits: Array
    feature: Array
    cut: Array
    value: Array
    step: float
    center: float
    unit: float

    @classmethod
    def of(cls, forest: Forest) -> "Packed":
        levels = [forest.roots]
        while len(left := forest.left[levels[-1]][forest.cut[levels[-1]] != LEAF]):
            levels.append(np.column_stack([left, left + 1]).ravel())
            if len(levels[-1]) > len(forest.left):
                raise ValueError("The trees' nodes are damaged. Fit the model again.")
        nodes = np.concatenate(levels)
        splits = forest.cut[nodes] != LEAF
        value, step = forest.value[nodes[~splits]], 1.0
        for trial in _STEPS:
            if np.array_equal(whole := np.round(value / trial).clip(-(2**15), 2**15 - 1), value / trial):
                value, step = whole.astype(np.int16), trial
                break
        tests = (part[nodes[splits]] for part in (forest.feature, forest.cut))
        feature, cut = (part.astype(np.min_scalar_type(part.max(initial=0))) for part in tests)
        return cls(
            forest.grid,
            len(forest.roots),
            np.packbits(splits),
            feature,
            cut,
            value,
            step,
            forest.center,
            forest.unit,
        )

    def unpacked(self) -> Forest:
        size = len(self.feature) + len(self.value)
        if size != self.trees + 2 * len(self.feature):
            raise ValueError("The trees' nodes are damaged. Fit the model again.")
        splits = np.unpackbits(self.splits, count=size).astype(bool)
        feature, cut = np.zeros(size, np.int32), np.full(size, LEAF, np.uint16)
        left, value = np.arange(size, dtype=np.int32), np.zeros(size, np.float32)
        feature[splits], cut[splits], value[~splits] = self.feature, self.cut, self.value * self.step
        left[splits] = np.arange(self.trees, size, 2)
        return Forest(
            self.grid,
            np.arange(self.trees, dtype=np.int32),
            feature,
            cut,
            left,
            value,
            self.center,
            self.unit,
        )
