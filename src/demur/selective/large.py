"""Fitting a `SelectiveRegressor` to more rows than memory holds: a sample, and then one pass."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import get_tags

from demur._base import Array, DemurWarning
from demur._base.checks import seed_from
from demur._base.progress import report
from demur.columns.schema import Schema
from demur.data.cluster import Cluster, Partitions, Subtotal, require
from demur.data.rows import Rows, group_codes
from demur.regressors.convex import MAX_ROWS, ConvexRegressor
from demur.regressors.ridge import RidgeRegressor
from demur.selective.declining import check_target, take
from demur.selective.units import fingerprints, training_units

SAMPLE = 200_000
_SCORE_ROWS = 50_000
Reduce = Callable[[Callable[[Rows], Any], int], Any]


def fit_stream(
    model: Any, schema: Schema, X: Any, y: Array, total: int, passes: Callable[[Schema], Reduce]
) -> None:
    """Fit to `total` rows, of which X and y are a random sample.

    `passes` gives the `reduce` of a `Stream` of them all, as a schema encodes them.
    """
    if total <= len(y):
        model._fit(schema, X, y)
        return
    model._check_terms()
    if model.calibration == "loo":
        raise ValueError("calibration='loo' needs every row in memory, and is for small data. Use 'auto'.")
    model._adopt(schema)
    codes = training_units(model._encode(X).matrix, y, None)
    train, held = model._set_aside(X, codes)
    sample, seed = Rows(model._encode(X).matrix, y, np.ones(len(y))), seed_from(model.random_state)

    def some(size: int) -> Array:
        return np.sort(np.random.default_rng(seed).permutation(train)[:size])

    estimator = model._new_estimator()
    if isinstance(estimator, RidgeRegressor) and not get_tags(estimator).input_tags.pairwise:
        excluded = np.unique(fingerprints(sample.X[held], y[held]))
        estimator._fit(_Rest(passes(model._schema), excluded, total - len(held), sample[train]))
        index = some(_SCORE_ROWS)
        report("learning where the model errs", len(index))
        each = np.arange(len(index))
        signals = estimator._left_out_signals(estimator._optimum, sample[index], each, each)
        model._fit_score(take(X, index), sample[index], signals, group_codes(codes[index]))
        model.estimator_, model._seen = estimator, np.unique(fingerprints(sample.X[train], y[train]))
    else:
        index = some(MAX_ROWS if isinstance(estimator, ConvexRegressor) else SAMPLE)
        warnings.warn(
            f"{type(estimator).__name__} cannot learn from a stream, so it is trained on a sample of "
            f"{len(index):,} of the {total:,} rows, on this machine. KernelRidge (--model kernel) and "
            "LeastSquares (--model linear) use them all.",
            DemurWarning,
            stacklevel=4,
        )
        model._train(take(X, index), sample.X[index], y[index], group_codes(codes[index]))
    report("calibrating", len(held))
    model._calibrate_on(X, y, codes, held, "holdout")


@dataclass(frozen=True)
class _Rest:
    """A `Stream` without the calibration rows and their copies. `count` may miss copies never sampled."""

    whole: Reduce
    excluded: Array
    count: int
    drawn: Rows

    def __len__(self) -> int:
        return self.count

    def sample(self, size: int, seed: int) -> Rows:
        return self.drawn.sample(size, seed)

    def reduce(self, summarise: Callable[[Rows], Any], width: int) -> Any:
        return self.whole(partial(_without, self.excluded, summarise), width).value


def _without(excluded: Array, summarise: Callable[[Rows], Any], rows: Rows) -> Subtotal:
    hashes = fingerprints(rows.X, rows.y)
    kept = excluded.take(np.searchsorted(excluded, hashes), mode="clip") != hashes
    return Subtotal(summarise(rows if kept.all() else rows[kept]) if kept.any() else None)


def fit_lazy(model: Any, X: Any, y: Any, groups: Any, order: Any) -> None:
    """Fit to a Dask array or frame. One that the sample holds whole is fitted as it would be in memory."""
    if y is None:
        check_target(y)
    model._check_terms()
    table, seed = Partitions.of(X, y, groups, order), seed_from(model.random_state)
    if len(table) > SAMPLE and not (groups is None and order is None):
        raise ValueError(
            f"On Dask, groups and order take up to {SAMPLE:,} rows. Fit without them, then calibrate "
            "on whole groups, or the latest rows, that the fit has not seen."
        )
    parts, *columns = zip(*table.draw(SAMPLE, seed, _pick), strict=True)
    join = np.concatenate if hasattr(X, "chunks") else require("dask.dataframe.dispatch").concat
    X = join(list(parts))
    y, groups, order = (None if column[0] is None else np.concatenate(column) for column in columns)
    schema, y = model._learn_schema(X, y)
    if len(table) == len(y):
        model._fit(schema, X, y, groups, order)
        return
    fit_stream(model, schema, X, y, len(table), partial(_passes, table))
    index = table.positions(SAMPLE, seed)[model._calibration.index]
    model._calibration = replace(model._calibration, index=index)


def _pick(piece: tuple[Any, ...], index: Array) -> list[Any]:
    return [take(piece[0], index), *(None if part is None else np.asarray(part)[index] for part in piece[1:])]


def _passes(table: Partitions, schema: Schema) -> Reduce:
    return Cluster.converted(table, partial(_encoded, schema)).reduce


def _encoded(schema: Schema, piece: tuple[Any, ...]) -> Rows:
    y = check_target(piece[1])
    return Rows(schema.encode(piece[0]).matrix, y, np.ones(len(y)))
