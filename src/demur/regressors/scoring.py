"""Matching true values to a model's predictions by name, in `score` as everywhere."""

import warnings
from collections.abc import Sequence
from typing import Any

from sklearn.base import RegressorMixin

from demur._utils import DemurWarning
from demur.tables.batch import count_rows
from demur.tables.cluster import is_lazy
from demur.tables.columns.names import find_column, listing
from demur.tables.columns.targets import check_targets, is_several, target_names
from demur.tables.given import as_numbers, beside


class ScoredByName(RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of `predict` on all rows. Rows and targets are matched as in `fit`."""
        if not (is_lazy(X) or is_lazy(y)):
            y, sample_weight = beside(X, "y", y), beside(X, "sample_weight", sample_weight)
            names = self._target_names if is_several(y) else ()
            y = check_targets(y, count_rows(y))[:, target_order(names, y)] if names else as_numbers(y)
        return float(super().score(X, y, sample_weight))

    @property
    def _target_names(self) -> Sequence[Any]:
        """Those of several targets."""
        return ()


def target_order(names: Sequence[Any], y: Any) -> list[int]:
    """The column of y for each of a model's targets."""
    ours, given = (list(map(str, labels)) for labels in (names, target_names(y)))
    named = [labels != list(map(str, range(len(labels)))) for labels in (ours, given)]
    if all(named) or set(ours) == set(given):
        return [given.index(find_column(given, name)) for name in ours]
    if len(given) != len(ours):
        raise ValueError(
            f"y has {len(given)} columns, and the model has {len(ours)} targets. Give one for each."
        )
    if named[0]:
        message = f"y has no names, so its columns are taken to be {listing(names)}, in that order."
        warnings.warn(message, DemurWarning, stacklevel=4)
    return list(range(len(ours)))
