"""Finding out whether rows come in time order, where the user has not said."""

from collections.abc import Iterator

import numpy as np
import scipy

from demur._utils import Array
from demur.estimators.model import Model
from demur.promises.assessment import Assessment
from demur.solvers.rows import sample_positions
from demur.tables.batch import Batch
from demur.tables.columns.column import Column
from demur.tables.columns.scalars import DateColumn, ScalarColumn
from demur.tables.columns.schema import Schema
from demur.tables.encoded import Encoded

# Whether a sequence of values could be in random order.

FEWEST = 30


def serial_correlation(values: Array) -> float:
    """The rank correlation of each value with the next."""
    ranks = _centred_ranks(values)
    return float(ranks[1:] @ ranks[:-1] / (ranks @ ranks or 1))


def chance_if_shuffled(values: Array) -> float:
    """A p-value against random order, from neighbours that are alike or from stretches that differ.

    The first finds runs and quick drift. The second, Kruskal and Wallis's test, finds a slow drift that is
    small beside the noise.
    """
    if (count := len(values)) < FEWEST or not (ranks := _centred_ranks(values)).any():
        return 1.0
    neighbours = scipy.stats.norm.sf((serial_correlation(values) + 1 / count) * np.sqrt(count))
    parts = np.array_split(ranks, int(np.clip(count // 20, 2, 10)))
    between = sum(part.sum() ** 2 / len(part) for part in parts) * (count - 1) / (ranks @ ranks)
    return float(2 * min(neighbours, scipy.stats.chi2.sf(between, len(parts) - 1), 0.5))


def is_sorted(values: Array) -> bool:
    """Whether nearly every change is in one direction, as in a table sorted whole or in a few parts."""
    rises, falls = (values[1:] > values[:-1]).sum(), (values[1:] < values[:-1]).sum()
    return bool(rises + falls > 0 and min(rises, falls) <= 0.1 * (rises + falls))


def _centred_ranks(values: Array) -> Array:
    return np.asarray(scipy.stats.rankdata(values) - (len(values) + 1) / 2)


# Finding out whether rows come in time order, where the user has not said.

# Shuffled rows are tried in three ways by their order, and in three by their dates: 0.6% in all.
_LEVEL = 1e-3
_PREDICTED_ROWS = 2_000
_LEAST_TREND = 0.25  # of the errors' variance; a smaller one cannot mislead much


def clock_in_row_order(schema: Schema, batch: Batch) -> Array | None:
    """Each row's time, if a date or a calendar year rises or falls with the rows."""
    fair = batch.calibrates
    for column, values in _numeric(schema, batch):
        if not column.is_clock or len(np.unique(values[fair])) <= 5:
            continue
        if (
            fair.sum() >= FEWEST
            and abs(agreement := scipy.stats.spearmanr(values[fair], batch.position[fair])[0]) > 0.95
        ):
            return _ranks(values, batch.position * np.sign(agreement))
    return None


def order_that_matters(model: Model, batch: Batch, index: Array, rows: Assessment, seed: int) -> Array | None:
    """Each row's time, if what was said of the rows `index` depends on their order or on a date.

    Those rows are one of each unit, and were held out when it was said.
    """
    if len(some := batch[index]) < FEWEST:
        return None
    errors = (some.rows.y - rows.prediction) / rows.scale
    if not is_sorted(some.y) and (_depend(errors, _LEVEL) or _move_slowly(rows.prediction, some.X)):
        return np.asarray(batch.position)
    schema, rng = model.schema, np.random.default_rng(seed)
    dates = [
        i
        for i, column in enumerate(schema.columns)
        if isinstance(column, DateColumn) and not column.is_constant
    ]
    for feature in np.searchsorted(schema.sources, dates):
        order, level = np.lexsort((rng.random(len(some)), some.X[:, feature])), _LEVEL / len(dates)
        if _depend(errors[order], level) or _follows(
            model, some[order], errors[order] * rows.scale[order], feature, level
        ):
            return _ranks(batch.X[:, feature], batch.position)
    return None


def _depend(errors: Array, level: float) -> bool:
    """Whether the errors drift, in their sign or in their size."""
    return min(chance_if_shuffled(errors), chance_if_shuffled(np.abs(errors))) < level


def _move_slowly(predictions: Array, X: Array) -> bool:
    """A model can learn a drift from slow features, and so leave no trace of it in its errors.

    Neighbouring predictions are then alike. They also are if the table is sorted by a column.
    """
    if serial_correlation(predictions) < 0.3 or chance_if_shuffled(predictions) >= _LEVEL:
        return False
    changes = np.count_nonzero(np.diff(X, axis=0), axis=0)
    return not (((changes > 0) & (changes <= 2)).any() or any(map(is_sorted, X.T)))


def _follows(model: Model, batch: Batch, errors: Array, feature: int, level: float) -> bool:
    """Whether the errors of rows in order of a date would drift, had the model not learned from that date."""
    if model.predictor.reads_table:
        return False
    some = sample_positions(len(batch), _PREDICTED_ROWS, 0)
    X, undated = batch.X[some], batch.X[some]
    undated[:, feature] = np.random.default_rng(0).permutation(X[:, feature])
    with_date, without = (
        model.predictor.predict(Batch(matrix, encoded=Encoded.sound(matrix))) for matrix in (X, undated)
    )
    trend = with_date - without
    return (
        bool(trend.var() > _LEAST_TREND * errors.var()) and chance_if_shuffled(errors[some] + trend) < level
    )


def _numeric(schema: Schema, batch: Batch) -> Iterator[tuple[Column, Array]]:
    for column, feature in zip(
        schema.columns, np.searchsorted(schema.sources, range(len(schema.columns))), strict=True
    ):
        if isinstance(column, ScalarColumn):
            yield column, batch.X[:, feature]


def _ranks(values: Array, ties: Array) -> Array:
    return np.argsort(np.lexsort((ties, values)))
