"""From a row's prediction and expected error to its distribution.

That is a mixture of held-out values, with the weights that give the least held-out CRPS:
1. all the errors, in units of the error expected, which know skew and heavy tails;
2. the same from the row's neighbours, which know where the shape differs;
3. its neighbours' true values, which know ratings, zeros and caps.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from demur._utils import Array
from demur.estimators.arguments import Range
from demur.estimators.scores.neighbours import Neighbours
from demur.promises.assessment import Assessment
from demur.promises.distribution import Distribution, Histograms
from demur.regressors.weighing import best_weights
from demur.solvers.rows import sample_positions
from demur.solvers.trees.forest import Grid

MOST_FEATURES = 24
_LEAST_WEIGHT = 0.12  # a part with less is not worth its time
_FEWEST = 60  # groups, for any part but the first
_COMMON, _CAP = 0.005, 0.02  # the shares of rows at which a value has its own chance, and can be a cap
# Beyond the errors seen, so many times as far out, lies this chance. So no two margins tie at a chance of 0.
_FAR, _FAR_CHANCE = np.array([2.0, 4.0, 16.0]), np.array([1e-4, 1e-5, 1e-7])


@dataclass(frozen=True)
class Forecaster:
    """The `errors` are in units of unit·(scale/unit)^power. The `values` have this `weight` in the mixture.

    The forests read the `features` listed, then the prediction and the logarithm of the scale.
    """

    features: Array
    unit: float
    power: float
    support: Range
    errors: Neighbours
    values: Neighbours | None = None
    weight: float = 0.0

    @classmethod
    def learn(
        cls, X: Array, y: Array, rows: Assessment, features: Array, limits: Range, groups: Array, seed: int
    ) -> tuple["Forecaster", Distribution]:
        """From what was said of rows when they were held out. Also give their held-out distributions."""
        rng, unit = np.random.default_rng(seed), float(np.median(rows.scale))
        power = _power(np.abs(y - rows.prediction), rows.scale / unit)
        spread = unit * (rows.scale / unit) ** power
        z = (y - rows.prediction) / spread
        # Among like rows, a held-out prediction is lowest where the row's own value is highest, and a scale
        # likewise. Noise keeps the trees from reading the value off them.
        noise = rng.standard_normal((2, len(y)))
        table = np.column_stack(
            [X[:, features], rows.prediction + 0.3 * spread * noise[0], np.log(rows.scale) + 0.15 * noise[1]]
        )
        tables = table, np.column_stack([X[:, features], rows.prediction, np.log(rows.scale)])
        grid = Grid.over(table[sample_positions(len(y), 5000, seed)], 63)
        errors, near, pooled = Neighbours.learn(tables, grid, z, _error_knots(z), 0.25, groups, seed)
        values, alike, _ = Neighbours.learn(tables, grid, y, _value_knots(y), 0.0, groups, seed + 1)
        errors, pooled = _with_far_tails(errors), _far_tails(pooled)
        parts = [Histograms(errors.knots, levels, rows.prediction, spread) for levels in (pooled, near)]
        parts.append(Histograms(values.knots, alike, np.zeros(len(y)), np.ones(len(y))))
        weights = _weights(parts, y, seed) if groups.max() + 1 >= _FEWEST else np.eye(3)[0]
        local = float(weights[1] / weights[:2].sum())
        errors = replace(errors, local=local) if local else Neighbours(errors.knots, errors.pooled)
        learned = cls(
            features,
            unit,
            power,
            _support(y, limits),
            errors,
            values if weights[2] else None,
            float(weights[2]),
        )
        return learned, learned._mixture(rows, local * near + (1 - local) * pooled, alike)

    def __call__(self, X: Array, rows: Assessment) -> Distribution:
        table = np.column_stack([X[:, self.features], rows.prediction, np.log(rows.scale)])
        return self._mixture(rows, self.errors(table), self.values(table) if self.values else None)

    @property
    def common_values(self) -> Array:
        """The true values that have a chance of their own."""
        knots = self.values.knots if self.values else np.zeros(0)
        return knots[1:][np.diff(knots) == 0]

    def _mixture(self, rows: Assessment, of_errors: Array, of_values: Array | None) -> Distribution:
        spread = self.unit * (rows.scale / self.unit) ** self.power
        parts = [Histograms(self.errors.knots, of_errors, rows.prediction, spread, 1 - self.weight)]
        if self.values and of_values is not None:
            parts.append(
                Histograms(self.values.knots, of_values, np.zeros(len(rows)), np.ones(len(rows)), self.weight)
            )
        return Distribution(rows.prediction, rows.familiar, tuple(parts), self.support)


def _power(errors: Array, scale: Array) -> float:
    """A learned scale varies too little or too much. This power of it is the likeliest, with a prior at 1."""
    powers, errors = np.linspace(0.4, 1.6, 13), np.minimum(errors, np.quantile(errors, 0.99))
    loss = [p * np.log(scale).mean() + np.log((errors / scale**p).mean() + 1e-300) for p in powers]
    return float(powers[np.argmin(len(errors) * np.array(loss) + (powers - 1) ** 2 / (2 * 0.25**2))])


def _error_knots(z: Array) -> Array:
    reach = min(-special.ndtri(1 / (len(z) + 1)), 3.2)
    inner, middle = np.quantile(z, special.ndtr(np.linspace(-reach, reach, 33))), np.median(z)
    below, above = (np.maximum(abs(end - middle), 1e-3) * np.r_[1.2, _FAR] for end in (z.min(), z.max()))
    return np.r_[middle - below[::-1], inner, middle + above]


def _far_tails(levels: Array) -> Array:
    floor = np.zeros(levels.shape[-1])
    floor[1:4], floor[4:-4], floor[-4:-1], floor[-1] = (
        _FAR_CHANCE[::-1],
        _FAR_CHANCE[0],
        2 * _FAR_CHANCE[0] - _FAR_CHANCE,
        2 * _FAR_CHANCE[0],
    )
    return levels * (1 - floor[-1]) + floor


def _with_far_tails(errors: Neighbours) -> Neighbours:
    return replace(errors, pooled=_far_tails(errors.pooled))


def _value_knots(y: Array) -> Array:
    values, counts = np.unique(y, return_counts=True)
    most = np.argsort(-counts, kind="stable")[:40]
    common = values[most[counts[most] >= max(3, _COMMON * len(y))]]
    rest = y[~np.isin(y, common)]
    levels = np.linspace(0, 1, 2 + round(46 * len(rest) / len(y)))
    others = np.quantile(rest, (1 - np.cos(np.pi * levels)) / 2) if len(rest) else rest
    margin = 1e-3 * np.ptp(y) + np.spacing(np.abs(y).max())
    return np.sort(np.r_[common, np.unique(np.r_[common, others]), y.min() - margin, y.max() + margin])


def _support(y: Array, limits: Range) -> Range:
    """The range of the target, which ends at its least or greatest value if many rows have just that."""
    low, high = (
        float(end) if (y == end).sum() >= max(5, _CAP * len(y)) else limit
        for end, limit in zip((y.min(), y.max()), limits, strict=True)
    )
    return low, high


def _weights(parts: list[Histograms], y: Array, seed: int) -> Array:
    """CRPS is the integral of (F(t) − [y ≤ t])², which is a sum of squares in the weights."""
    some, knots = sample_positions(len(y), 4000, seed), parts[0].knots[4:-4]
    points = parts[0].shift[some, None] + parts[0].scale[some, None] * (knots[1:] + knots[:-1]) / 2
    errors = np.column_stack(
        [
            ((part[some].cdf(points) - (y[some, None] <= points)) * np.sqrt(np.diff(knots))).ravel()
            for part in parts
        ]
    )
    weights = best_weights(errors, np.zeros((1, 3)))
    if not (kept := (weights >= _LEAST_WEIGHT) | (np.arange(3) == 0)).all():
        weights = np.zeros(3)
        weights[kept] = best_weights(errors[:, kept], np.zeros((1, kept.sum())))
    return 0.95 * weights + 0.05 * np.eye(3)[0]  # the first part alone has a chance of every value
