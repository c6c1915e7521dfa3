"""Matching true values to a model's predictions by name, in `score` as everywhere."""

from collections.abc import Sequence

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from demur._utils import Foreign
from demur.tables.arrow import as_table
from demur.tables.batch import check_weights
from demur.tables.cluster import is_lazy
from demur.tables.columns.targets import Target, as_truth, is_several
from demur.tables.given import beside


class ScoredByName(RegressorMixin):
    def score(self, X: Foreign, y: Foreign, sample_weight: Foreign = None) -> float:
        """The R² of `predict`, averaged over the targets. Rows and targets are matched as in `fit`.

        A true value that was not measured, or is only a limit, is left out.

        Examples
        --------
        >>> import demur
        >>> X = [[0], [1], [2], [3]]
        >>> round(demur.LeastSquares().fit(X, [1, 3, 5, 7]).score(X, [1, 3, None, 7]), 3)
        1.0
        """
        if is_lazy(X) or is_lazy(y):
            return float(super().score(X, y, sample_weight))
        X, y, weight = as_table(X), beside(X, "y", y), beside(X, "sample_weight", sample_weight)
        predictions, targets = self.predict(X), self._target_readers
        truth = as_truth(y, gaps=True, targets=targets if is_several(y) == (len(targets) > 1) else ())
        values = truth.measured.reshape(len(truth), -1)
        predictions = predictions.reshape(len(predictions), -1)
        if predictions.shape != values.shape:
            raise ValueError(
                f"y has shape {values.shape}, not {predictions.shape}. Give a true value for each prediction."
            )
        weight = check_weights(weight, len(values))
        scores = [
            r2_score(true[known], predicted[known], sample_weight=weight[known])
            for true, predicted, known in zip(values.T, predictions.T, ~np.isnan(values.T), strict=True)
            if known.any()
        ]
        if not scores:
            raise ValueError("No value of y was measured, so there is nothing to score. Give some that were.")
        return float(np.mean(scores))

    @property
    def _target_readers(self) -> Sequence[Target]:
        """How the true values are read, if the model knows."""
        return ()
