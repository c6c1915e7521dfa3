"""An adaptive model's distribution: each prediction, plus or minus the latest errors, to its scale."""

from dataclasses import dataclass

import numpy as np

from demur._utils import Array
from demur.estimators.adaptive.window import Window
from demur.estimators.arguments import Range
from demur.promises.assessment import Assessment
from demur.promises.distribution import Distribution, Histograms

_SHARES = np.r_[1:10, 9.5, 9.8, 9.95, 10] / 10
_BANDS, _PRIOR = 3, 30  # bands of the score, and the rows that all the errors count for in each


@dataclass(frozen=True)
class LatestErrors:
    """For the rows around each of the `scores`, the distribution function at the `knots`.

    The scale is learned with drift in its errors, so it varies too little. The bands make up for that.
    """

    knots: Array
    scores: Array
    levels: Array

    @classmethod
    def of(cls, window: Window) -> "LatestErrors":
        ratios, scores = (window.ratio, window.score) if len(window) >= _BANDS else np.ones((2, _BANDS))
        sizes, middles, shares = np.quantile(ratios, _SHARES), [], []
        for band in np.array_split(np.argsort(scores, kind="stable"), _BANDS):
            middles.append(np.median(scores[band]))
            # One more error than was seen lies beyond them all.
            below = (ratios[band, None] <= sizes).sum(axis=0) + _PRIOR * _SHARES
            shares.append(np.r_[below / (len(band) + _PRIOR + 1), 1])
        sizes, within = np.r_[sizes, 2 * sizes[-1] + 1], np.array(shares)
        return cls(np.r_[-sizes[::-1], sizes], np.array(middles), (1 + np.c_[-within[:, ::-1], within]) / 2)

    def __call__(self, rows: Assessment, scores: Array, support: Range) -> Distribution:
        weights = np.column_stack([np.interp(scores, self.scores, band) for band in np.eye(_BANDS)])
        errors = Histograms(
            self.knots, np.einsum("ib,bk->ik", weights, self.levels), rows.prediction, rows.scale
        )
        return Distribution(rows.prediction, rows.familiar, (errors,), support)
