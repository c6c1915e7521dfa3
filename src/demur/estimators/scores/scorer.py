"""From a row and its signals to the error expected of it, its rank, and whether it is familiar."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from demur._utils import Array
from demur._utils.resources import blocks, threaded
from demur.estimators.learners.learner import HeldOutFit, ask
from demur.estimators.scores.causes import Causes
from demur.promises.assessment import NOISY, Assessment
from demur.solvers.blend import fingerprint_columns
from demur.solvers.kernels.kernel import evaluate, lifted, nearest
from demur.solvers.rows import Rows, Signals, in_single, sample_positions, two_valued
from demur.solvers.screening import WIDE, telling
from demur.solvers.spectra import Subspace, subspaces
from demur.solvers.trees.forest import Forest, affordable, grow_forest
from demur.tables.batch import Batch
from demur.tables.columns.column import ENTITY
from demur.tables.columns.schema import Schema
from demur.tables.encoded import OUTSIDE_SPAN, Reason, reasons

# The test for rows whose values are each familiar, but not together.

_FEWEST_SPECTRA = 12
_REFERENCE = 600  # rows at most, as every decision visits each


@dataclass(frozen=True)
class Gate:
    """Declines a row that is far from all training rows, or breaks a linear relation that they all keep.

    Far is twice the largest gap between a training row and its neighbour. Along each principal axis
    of the `numeric` columns, a row may go three times as far as any training row did. A column whose
    `unit` is infinite has no say. A spectrum must lie in each of its `subspaces` instead of along those axes.
    """

    mean: Array
    unit: Array
    reference: Array
    radius: float
    numeric: Array
    axes: Array
    spans: Array
    names: tuple[str, ...]
    subspaces: tuple[Subspace, ...] = ()

    @classmethod
    def learn(
        cls, matrix: Array, schema: Schema, groups: Array, size: int | None = None
    ) -> tuple["Gate", Array]:
        """The gate, and each row's distance to the nearest of `size` reference rows outside its group."""
        mean, unit = Rows(matrix, np.zeros(len(matrix)), np.ones(len(matrix))).scaling()
        binary = two_valued(matrix)
        unit = np.where(binary & (np.ptp(matrix, axis=0) > 0), np.ptp(matrix, axis=0) / 2, unit)
        columns = [schema.columns[source] for source in schema.sources]
        reach = min(column.reach for column in columns)
        # Time moves on, so a later row is far from every training row. The column's own limit judges that.
        # A new entity is ordinary.
        free = np.array(
            [column.is_clock or column.role == ENTITY or column.reach > reach for column in columns]
        )
        # Training rows have their learned effect and its support from other folds, and later rows from all.
        # Those are a column's last two features.
        from_end = schema.sources.searchsorted(schema.sources, "right") - np.arange(len(columns))
        learned = np.array([column.learned for column in columns]) & (from_end <= 2)
        free |= learned & (from_end == 1)
        Z, chosen = (
            (matrix - mean) / (unit := np.where(free, np.inf, unit)),
            sample_positions(len(matrix), size or int(np.clip(2**17 // len(mean), 250, _REFERENCE)), 0),
        )
        points = Z[chosen] if size else in_single(Z[chosen])

        def apart(block: slice) -> Array:
            squares = evaluate(None, Z[block], points)
            squares[groups[block, None] == groups[chosen]] = np.inf
            return np.sqrt(squares.min(axis=1))

        distance = np.concatenate(threaded(apart, blocks(len(Z), len(points), 2**22)))
        spectra = [run for run in schema.channels if not free[run].all() and groups.max() >= _FEWEST_SPECTRA]
        tests = (
            test for run in spectra if math.isfinite(reach) for test in subspaces(matrix, run, groups, reach)
        )
        numeric = np.setdiff1d(np.flatnonzero(~binary & ~free & ~learned), np.r_[(-1, *spectra)])
        if len(numeric) > 500 or groups.max() < 2 * len(numeric) + 10 or math.isinf(reach):
            numeric = numeric[:0]  # too few rows to tell a relation from chance
        values, axes = np.linalg.eigh(Z[:, numeric].T @ Z[:, numeric])
        along = np.abs(Z[:, numeric] @ axes)
        # A row with a leverage near 1 breaks a relation that all the others keep. If many do, so will new
        # rows.
        leverage = np.square(along) @ (1 / (np.abs(values) + 1e-9 * len(Z)))
        if (leverage > 0.9).sum() > max(5, 0.01 * len(Z)):
            numeric, axes, along = numeric[:0], axes[:0, :0], along[:, :0]
        spans, radius = reach * (3 * along.max(axis=0) + 1e-6), reach * max(2 * float(distance.max()), 3.0)
        names = tuple(column.name for column in columns)
        return cls(mean, unit, points, radius, numeric, axes, spans, names, tuple(tests)), distance

    @cached_property
    def _lifted(self) -> Array:
        return lifted(self.reference)

    def distance(self, matrix: Array) -> tuple[Array, Array, Array]:
        """Each row's distance to the nearest reference row, the row as it is scaled, and the gap between."""
        Z = (np.minimum(np.maximum(matrix, -1e100), 1e100) - self.mean) / self.unit
        gaps = Z - self.reference[nearest(Z, self._lifted)]
        return np.sqrt(np.einsum("ij,ij->i", gaps, gaps)), Z, gaps

    def inspect(self, matrix: Array) -> tuple[Array, Array]:
        """Each row's distance, and the reason to decline it, or ""."""
        (distance, Z, gaps), problems = self.distance(matrix), reasons(len(matrix))
        for subspace in self.subspaces:
            odd = np.flatnonzero((subspace.strain(X := matrix.clip(-1e100, 1e100)) > 1).any(axis=1))
            problems[odd] = np.fromiter(map(self._of_band, *subspace.oddest_band(X[odd])), object, len(odd))
        strain = np.abs(Z[:, self.numeric] @ self.axes) / self.spans
        for row in np.flatnonzero((strain > 1).any(axis=1)):
            leading = self.numeric[np.argsort(-np.abs(self.axes[:, strain[row].argmax()]))[:2]]
            names = list(dict.fromkeys(self.names[j] for j in np.sort(leading)))
            detail = f"no training row has values of {' and '.join(map(repr, names))} like these together"
            problems[row] = Reason("unfamiliar", detail, names[0])
        for row in np.flatnonzero((distance > self.radius) & (problems == "")):
            name = self.names[np.abs(gaps[row]).argmax()]
            problems[row] = Reason(
                "unfamiliar", f"far from every training row, most of all in {name!r}", name
            )
        return distance, problems

    def _of_band(self, first: int, last: int) -> Reason:
        name, start = self.names[first], self.names.index(self.names[first])
        band = f"{name!r} to {self.names[last]!r}"
        if name == self.names[last]:
            band = f"'{name}[{first - start}]' to '{name}[{last - start}]'"
        return Reason(
            "unfamiliar", f"its spectrum is unlike the training spectra, most of all from {band}", name
        )


# The learned score: how large an error to expect on a row.

_KEPT = 64  # trees. Few rows grow more, so that enough are out of bag
_KNOTS = np.linspace(0, 1, 33)


@dataclass(frozen=True)
class ErrorScale:
    """Predicts |residual| from a row's features and the signals that it `names`.

    It averages two models. A forest finds where the data are noisy. A log-linear trend in the signals'
    ranks is steadier on few rows, and is not drowned by many features.
    """

    names: tuple[str, ...]
    knots: Array
    trend: Array
    unit: float
    forest: Forest

    @classmethod
    def learn(
        cls, X: Array, errors: Array, signals: Signals, groups: Array, seed: int
    ) -> tuple["ErrorScale", Array]:
        """The model, and each row's score from the trees that did not see its group."""
        # No one wild label may own the scale, and rounding keeps other units from changing a tree.
        errors = np.minimum(errors, np.quantile(errors, 0.995))
        unit = float(errors.mean()) or float(np.spacing(np.abs(signals["prediction"]).max()))
        errors = np.round(errors / unit, 6)
        columns = np.column_stack([*signals.values()])
        knots = np.quantile(np.nan_to_num(columns, posinf=1e300), _KNOTS, axis=0).T
        ranks = _ranks(columns.T, map(rank_marks, knots))
        trend = _fit_trend(terms := trend_terms(ranks), errors + 1e-3)
        table = Rows(np.column_stack([X * _worth_reading(X, errors), ranks]), errors, np.ones(len(X)))
        trees = int(np.clip(144_000 * affordable(table.X.shape[1]) // len(X), 64, 200))
        leaf = max(5, round(len(X) ** 0.5 / 8))
        forest, held_out, _ = grow_forest(
            table,
            groups,
            trees=trees,
            min_leaf=leaf,
            feature_share=0.5,
            seed=seed,
            kept=_KEPT * affordable(table.X.shape[1]),
        )
        model = cls(tuple(signals), knots, trend, unit, forest)
        return model, model._combine(terms @ trend, held_out)

    def __call__(self, X: Array, signals: Signals) -> Array:
        ranks = _ranks([signals[name] for name in self.names], self._marks)
        level = np.einsum("ij,j->i", trend_terms(ranks), self.trend)
        return self._combine(level, self.forest.mean(np.concatenate([X, ranks], axis=1)))

    @cached_property
    def _marks(self) -> list[tuple[Array, Array]]:
        return list(map(rank_marks, self.knots))

    def _combine(self, level: Array, forest: Array) -> Array:
        return self.unit * ((forest + 1e-3) ** 0.7 * np.exp(0.3 * level))


def _worth_reading(X: Array, errors: Array) -> Array:
    """Among very many columns the forest would find only chance, and would overlook the signals."""
    if (bits := fingerprint_columns(X)).any() or X.shape[1] <= WIDE:
        return ~(bits & (bits.sum() > len(X) / 2))
    return telling(X, errors)


def rank_marks(knots: Array) -> tuple[Array, Array]:
    """A signal's quantiles and their ranks. Those that differ by rounding alone would make that a rank."""
    distinct = np.r_[True, np.diff(knots) > 1e-12 * np.abs(knots[1:])]
    return knots[distinct], _KNOTS[distinct]


def _ranks(signals: Iterable[Array], marks: Iterable[tuple[Array, Array]]) -> Array:
    """Each signal as its place, from 0 to 1, among those of the training rows."""
    return np.array([np.interp(signal, *mark) for signal, mark in zip(signals, marks, strict=True)]).T


def trend_terms(ranks: Array) -> Array:
    centred = np.ascontiguousarray(2 * ranks - 1)
    square = centred * centred
    return np.concatenate(
        [np.ones((len(ranks), 1)), centred, square - 1 / 3, (square - 0.6) * centred], axis=1
    )


def _fit_trend(terms: Array, errors: Array) -> Array:
    """Gamma regression, with a ridge that holds it flat on few rows."""
    from sklearn import config_context
    from sklearn.linear_model import GammaRegressor

    model = GammaRegressor(alpha=20 / len(errors), fit_intercept=False, solver="newton-cholesky")
    with config_context(assume_finite=True, skip_parameter_validation=True):
        return np.asarray(model.fit(terms, errors).coef_)


# From a row and its signals to the error expected of it, its rank, and whether it is familiar.

RANKINGS = ("auto", "learned", "bound", "neighbor")
_INFINITE_LEVERAGE = 1e12  # but for rounding, that of a held-out row that alone fixes a coefficient


@dataclass(frozen=True)
class Ranking:
    """What orders the rows: one of `RANKINGS`, or the user's function of the table.

    With `worst_case`, a censored row's error is that against the furthest value that it may have. If errors
    are `proportional` to the prediction, it is their shares that are learned.
    A score is divided by one of the `units`, by its novelty, to put a model and its refits on one scale.
    """

    by: str | Callable[[Any], Any]
    relative: bool
    worst_case: bool = True
    proportional: bool = False
    units: tuple[float, ...] = (1.0,)

    def multiplier(self, signals: Signals) -> Array | float:
        return np.maximum(signals["prediction"], 1e-100) if self.proportional else 1.0

    def __call__(self, batch: Batch, signals: Signals, scale: Array) -> Array:
        if callable(self.by):
            return ask(self.by, batch.table.given, batch.encoded.faults == 0)
        if self.by == "neighbor":
            return signals["distance"]
        if self.by == "bound":
            # The bound is √leverage times one constant for all rows, which can be infinite.
            return np.sqrt(signals["leverage"]) / self.unit(signals)
        size = np.maximum(np.abs(signals["prediction"]), 1e-6 * scale) if self.relative else 1.0
        return scale / size / self.unit(signals)

    def unit(self, signals: Signals) -> Array | float:
        if len(self.units) == 1:
            return self.units[0]
        return sum((signals["novelty"] == novelty) * unit for novelty, unit in enumerate(self.units))


@dataclass(frozen=True)
class Scorer:
    gate: Gate
    error_scale: ErrorScale
    ranking: Ranking
    causes: Causes | None = None

    @classmethod
    def learn(
        cls, ranking: Ranking, schema: Schema, batch: Batch, learned: HeldOutFit, units: Array, seed: int
    ) -> tuple["Scorer", Assessment]:
        """Learn from held-out signals. Also assess each row by parts that did not see its unit."""
        gate, distance = Gate.learn(batch.X, schema, units, 50_000 if ranking.by == "neighbor" else None)
        signals = learned.signals | {"distance": distance}
        read = {
            name: signal
            for name, signal in signals.items()
            if name != "leverage" or not learned.costly_leverage
        }
        errors = _errors(batch, signals["prediction"], ranking.worst_case) / ranking.multiplier(signals)
        error_scale, scale = ErrorScale.learn(batch.X, errors, read, units, seed)
        scale = scale * ranking.multiplier(signals)
        familiar = (batch.encoded.faults == 0) & (signals.get("leverage", 0.0) < _INFINITE_LEVERAGE)
        if ranking.by == "bound" and familiar.any():
            typical = float(np.median(np.sqrt(signals["leverage"][familiar])))
            ranking = replace(ranking, units=(typical or 1.0,))
        held_out = Assessment(signals["prediction"], scale, ranking(batch, signals, scale), familiar)
        return cls(gate, error_scale, ranking), held_out

    @property
    def reads_leverage(self) -> bool:
        return "leverage" in self.error_scale.names or self.ranking.by == "bound"

    def expected_error(self, X: Array, signals: Signals) -> Array:
        return self.error_scale(X, signals) * self.ranking.multiplier(signals)

    def stated_error(self, rows: Assessment) -> Array:
        """The error expected, on the scale that `uncertainty` has where it ranks the rows."""
        ranks = self.ranking.by in ("auto", "learned")
        return rows.scale / self.ranking.unit({"novelty": rows.novelties}) if ranks else rows.scale

    def blame(self, X: Array, reasons: Array) -> None:
        """Name the columns behind each noisy row's reason, in place."""
        if self.causes and len(noisy := np.flatnonzero(reasons == NOISY)):
            reasons[noisy] = self.causes.reasons(X[noisy])

    def assess(self, batch: Batch, signals: Signals) -> tuple[Assessment, Array]:
        """Also give the reason that each row is unfamiliar, or ""."""
        distance, problems = self.gate.inspect(batch.X)
        signals = signals | {"distance": distance}
        outside = np.isinf([*signals.values()]).any(axis=0) & (problems == "")
        problems[outside] = reasons(1, OUTSIDE_SPAN)
        problems = np.where(batch.encoded.faults == 0, problems, batch.encoded.problems)
        scale = self.expected_error(batch.X, signals)
        score = self.ranking(batch, signals, scale)
        return Assessment(signals["prediction"], scale, score, problems == ""), problems


def _errors(batch: Batch, prediction: Array, worst_case: bool) -> Array:
    errors, censored = np.abs(batch.rows.y - prediction), batch.truth.censored
    if not (worst_case and censored.any()) or censored.all():
        return errors
    # An open interval is a miss at any tolerance, and so counts as a large error.
    worst, large = (
        np.abs(np.array(batch.truth.ends) - prediction).max(axis=0),
        3 * np.quantile(errors[~censored], 0.9),
    )
    return np.where(censored, np.maximum(errors, np.minimum(worst, large)), errors)
