"""Rows on which to try an exported model: ordinary ones, odd mixtures, far values, gaps and new levels."""

import numpy as np

from demur._utils import Array
from demur.estimators.model import Model
from demur.tables.columns.encoding import GAP
from demur.tables.links import SharedValues

_ROWS = 3_000


def trial_rows(model: Model) -> dict[str, Array]:
    """Each column, made from the gate's reference rows."""
    rng, schema, gate = np.random.default_rng(0), model.schema, model.scorer.gate
    free = np.isinf(gate.unit)
    known = gate.reference * np.where(free, 0, gate.unit) + gate.mean
    rows, odd = rng.integers(len(known), size=_ROWS), np.arange(_ROWS) >= 0.6 * _ROWS
    # About two cells of an odd row are changed, however wide the table.
    rate, columns = min(2 / len(schema.columns), 0.4), {}
    for index, column in enumerate(schema.columns):
        features, changed = np.flatnonzero(schema.sources == index), odd & (rng.random(_ROWS) < rate)
        if column.kind == "number":
            low, high = column.low or 0.0, column.high or 0.0
            values = rng.uniform(low, high, _ROWS) if free[features[0]] else known[rows, features[0]]
            # Whole numbers stay whole, and the rest move a little, so that few rows are training rows.
            whole = np.abs(values - values.round()) < 1e-4
            values = np.where(whole, values.round(), values + rng.normal(0, 0.01, _ROWS) * (high - low))
            strange = np.r_[
                np.full(3, np.nan),
                np.inf,
                1e30,
                column.missing,
                rng.uniform(2 * low - high, 2 * high - low, 30),
            ]
            columns[column.name] = np.where(changed, rng.choice(strange, _ROWS), values)
        elif column.numbered:
            numbers = np.array([float(level or "nan") for level in column.levels])
            columns[column.name] = rng.choice(numbers, _ROWS) + 0.5 * changed
        else:
            segments = model.segments.values if model.segments and model.segments.column == index else ("",)
            entities = model.offsets.levels if model.offsets and model.offsets.column == index else ()
            levels = np.array(column.levels or entities or [str(value) for value in segments], dtype=object)
            hot = features[: len(features) - 2 * column.learned]
            usual = (
                levels[known[rows][:, hot].argmax(axis=1)]
                if len(hot) and not free[hot[0]]
                else rng.choice(levels, _ROWS)
            )
            columns[column.name] = np.where(
                changed, rng.choice(np.r_[levels, ["", "never seen"] * len(levels)], _ROWS), usual
            ).astype(object)
    for link in model.links:  # a third of the rows are from known clusters
        if isinstance(link, SharedValues) and link.known is not None:
            values = link.known[rng.integers(len(link.known), size=_ROWS // 3)]
            for index, own in zip(link.columns, values.T, strict=True):
                if schema.columns[index].kind == "number":
                    columns[schema.columns[index].name][: len(own)] = np.where(own == GAP, np.nan, own)
    return columns
