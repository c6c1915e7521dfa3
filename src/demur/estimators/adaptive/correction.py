"""What the latest errors say about the next ones: which way they lean, and how large they are."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from demur._utils import Array
from demur.promises.assessment import Assessment

_KEPT, _MOST_FEATURES = 800, 60
_HALF_LIVES = (4.0, 16.0, 128.0)  # in rows, of the mean errors
_TREND_HALF_LIFE, _TREND_RIDGE = 128.0, 30.0
_SPREAD_HALF_LIVES = (12.0, 96.0)
_POWERS = np.array(list(product((0.0, 0.35, 0.7), (0.0, 0.5))))
_MEMORY = 1500.0  # the half-life of the evidence on which of those to trust
_CLIP, _WILD = 5.0, 15.0  # in typical errors


@dataclass(frozen=True)
class Adjusted:
    """Rows with their correction, and what it was made from: a shift from each guide, and factors to try."""

    rows: Assessment
    shifts: Array
    factors: Array

    def __getitem__(self, index: Array) -> "Adjusted":
        return Adjusted(self.rows[index], self.shifts[index], self.factors)


@dataclass(frozen=True)
class Correction:
    """The latest labelled rows, oldest first, and how well each guide has foretold an error.

    The guides are mean errors over three spans, and a ridge regression of the errors on the features.
    Each is trusted only as far as it has helped, so on rows with no drift nothing changes.

    Attributes
    ----------
    center, unit : scale the prediction and the features into a row of `design`
    design, error, scale : of each row, under the model now in use and uncorrected
    ratio : its corrected error over its scale
    gram, cross : the normal equations of the error on the guides' shifts
    fit : for each of the factors tried, the sums of ratio/factor and of ln factor, and the count
    """

    center: Array
    unit: Array
    design: Array
    error: Array
    scale: Array
    ratio: Array
    gram: Array
    cross: Array
    fit: Array

    @classmethod
    def start(cls, X: Array, y: Array, held_out: Assessment, old: "Correction | None") -> "Correction":
        """For a new model, from its held-out results on its latest rows. `old` hands on what it trusts."""
        latest = np.flatnonzero(held_out.familiar)[-_KEPT:]
        rows, guides = held_out[latest], len(_HALF_LIVES) + 1
        terms = _terms(X, held_out)
        unit = np.maximum(terms.std(axis=0), np.ptp(terms, axis=0) / 8)
        unit = np.where(unit > 0, unit, np.inf)
        error = y[latest] - rows.prediction
        ratio = np.minimum(np.abs(error) / rows.scale, _CLIP)
        trust = (
            (old.gram, old.cross, old.fit)
            if old
            else (np.zeros((guides, guides)), np.zeros(guides), np.zeros((3, len(_POWERS))))
        )
        start = cls(terms.mean(axis=0), unit, np.zeros((0, 0)), error, rows.scale, ratio, *trust)
        return replace(start, design=start._design(X[latest], rows))

    def __call__(self, X: Array, rows: Assessment, lag: int = 0) -> Adjusted:
        """Correct rows as if the last `lag` labels had not come yet."""
        known = max(len(self.error) - lag, min(len(self.error), 1))
        design, scale = self.design[:known], self.scale[:known]
        middle, typical = self._typical(known)
        error = np.clip(
            self.error[:known], middle - _CLIP * typical * scale, middle + _CLIP * typical * scale
        )
        precision = (np.median(scale) / scale).clip(0.3, 3) ** 2 if known else scale
        means = [_mean(error, precision * _fading(known, half), 0.0) for half in _HALF_LIVES]
        weights = precision * _fading(known, _TREND_HALF_LIFE)
        weighted = design.T * weights
        slopes = np.linalg.solve(
            weighted @ design + _TREND_RIDGE * np.eye(design.shape[1]), weighted @ (error - means[-1])
        )
        trend = np.einsum("ij,j->i", self._design(X, rows), slopes)
        shifts = np.column_stack([np.broadcast_to(means, (len(rows), len(means))), trend])
        spreads = [_mean(self.ratio[:known], _fading(known, half), 1.0) for half in _SPREAD_HALF_LIVES]
        factors = np.exp(_POWERS @ np.log(np.maximum(spreads, 1e-3)))
        factor = factors[self._best_factor()]
        prediction = rows.prediction + np.einsum("ij,j->i", shifts, self._trust())
        return Adjusted(
            Assessment(prediction, rows.scale * factor, rows.score * factor, rows.familiar), shifts, factors
        )

    def wild(self, rows: Assessment, y: Array) -> Array:
        """The labels that are so far off that no model should be fitted to them."""
        middle, typical = self._typical(len(self.error))
        return np.asarray(np.abs(y - rows.prediction - middle) > _WILD * typical * rows.scale)

    def after(self, X: Array, y: Array, rows: Assessment, adjusted: Adjusted) -> "Correction":
        """Learn from familiar rows: what the model said of them, and how that was `adjusted`."""
        error, typical = y - rows.prediction, self._typical(len(self.error))[1]
        ratio = np.minimum(np.abs(y - adjusted.rows.prediction) / rows.scale, _CLIP * typical)
        # Each row counts as in Huber's loss, so that a wild one cannot settle what is trusted.
        noise = np.maximum(typical * rows.scale, np.abs(y - adjusted.rows.prediction) / 2)
        guides, fade = adjusted.shifts / noise[:, None], 0.5 ** (len(y) / _MEMORY)
        fit = [
            ratio.sum() / adjusted.factors,
            len(y) * np.log(adjusted.factors),
            np.full(len(_POWERS), len(y)),
        ]
        return replace(
            self,
            design=np.vstack([self.design, self._design(X, rows)])[-_KEPT:],
            error=np.r_[self.error, error][-_KEPT:],
            scale=np.r_[self.scale, rows.scale][-_KEPT:],
            ratio=np.r_[self.ratio, ratio][-_KEPT:],
            gram=fade * self.gram + guides.T @ guides,
            cross=fade * self.cross + guides.T @ (error / noise),
            fit=fade * self.fit + np.array(fit),
        )

    def _design(self, X: Array, rows: Assessment) -> Array:
        return np.clip((np.clip(_terms(X, rows), -1e100, 1e100) - self.center) / self.unit, -4, 4)

    def _typical(self, known: int) -> tuple[float, float]:
        """The median of the latest errors, and how far from it they are in scales."""
        error, scale = self.error[:known][-100:], self.scale[:known][-100:]
        if not known:
            return 0.0, 1.0
        middle = float(np.median(error))
        return middle, max(float(np.median(np.abs(error - middle) / scale)), 0.8)

    def _trust(self) -> Array:
        from scipy.optimize import nnls

        root = np.linalg.cholesky(self.gram + (10 + 1e-9 * self.gram.trace()) * np.eye(len(self.gram))).T
        trust = nnls(root, np.linalg.solve(root.T, self.cross))[0]
        return np.asarray(np.r_[trust[:-1] / max(trust[:-1].sum(), 1), min(trust[-1], 1.5)])

    def _best_factor(self) -> int:
        """By the likelihood of Laplace errors, each factor at its best multiple."""
        ratios, logs, count = self.fit
        return int(np.argmin(count * np.log(np.maximum(ratios, 1e-300)) + logs + _POWERS.any(axis=1)))


def _terms(X: Array, rows: Assessment) -> Array:
    return np.column_stack([rows.prediction, X if X.shape[1] <= _MOST_FEATURES else X[:, :0]])


def _fading(count: int, half_life: float) -> Array:
    return 0.5 ** (np.arange(count)[::-1] / half_life)


def _mean(values: Array, weights: Array, otherwise: float) -> float:
    return float(values @ weights / weights.sum()) if len(values) else otherwise
