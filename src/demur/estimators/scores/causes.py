"""Which columns raise the error expected on a row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur._utils import Array
from demur.estimators.scores.additive import Additive
from demur.promises.assessment import NOISY
from demur.tables.columns.schema import Schema
from demur.tables.encoded import Reason

_LEAST = 0.02  # the least share by which a cause raises the error
_SECOND = 0.4  # a second cause is named if it does this share of what the first does


@dataclass(frozen=True)
class Causes:
    """`surrogate` is of the logarithm of the score, and `names` has the column behind each feature."""

    surrogate: Additive
    names: tuple[str, ...]

    @classmethod
    def learn(cls, schema: Schema, X: Array, score: Array) -> "Causes":
        surrogate = Additive.fit(X, np.log(score))
        return cls(surrogate, tuple(schema.columns[i].name for i in schema.sources[surrogate.features]))

    def reasons(self, X: Array) -> Array:
        """For each row a reason that names one or two columns, or none if no column stands out."""
        columns, members = self._columns
        effects = np.column_stack([self.surrogate(X) @ members, np.zeros((len(X), 2))])
        top = np.argsort(-effects, axis=1)[:, :2]
        first, second = np.take_along_axis(effects, top, axis=1).T
        named = np.column_stack([first >= _LEAST, second >= np.maximum(_LEAST, _SECOND * first)])
        pairs = list(map(tuple, np.where(named, top, -1).tolist()))
        by_pair = {pair: _reason([columns[i] for i in pair if i >= 0]) for pair in set(pairs)}
        return np.fromiter(map(by_pair.__getitem__, pairs), object, len(pairs))

    @cached_property
    def _columns(self) -> tuple[list[str], Array]:
        columns = list(dict.fromkeys(self.names))
        return columns, np.equal.outer(self.names, columns).astype(float)


def _reason(names: list[str]) -> Reason:
    if not names:
        return NOISY
    return Reason(
        "noisy",
        "the error expected is too large for the promise, "
        f"most of all for its {' and '.join(map(repr, names))}",
    )
