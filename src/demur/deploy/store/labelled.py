"""Entering true values, and reading them back beside their rows."""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from demur._utils import Array
from demur.deploy.store.database import VALUES, among, last_id
from demur.deploy.store.rows import columns_for, encodable, table_of
from demur.deploy.store.schema import decisions, labels
from demur.estimators.life import State
from demur.tables.columns.cells import as_text
from demur.tables.columns.names import fold, listing
from demur.tables.truth import Truth

_DECIDED = sa.select(decisions.c.key).where(decisions.c.key.in_(VALUES))


@dataclass(frozen=True)
class Receipt:
    """What became of some labels: the counts of true values, and the keys that no decision has."""

    new: int = 0
    repeated: int = 0
    corrected: int = 0
    unmatched: tuple[str, ...] = ()


@dataclass(frozen=True)
class Known:
    """For each key and target: the true value, and the id (0 if none), batch and time of its first label."""

    truth: Truth
    first: Array
    batch: Array
    time: Array


def target_names(state: State) -> list[str]:
    return list(map(str, state.names)) or [state.origin.target.name if state.origin else "y"]


def _stored_names(state: State) -> list[str]:
    return [encodable(fold(name)) for name in target_names(state)]


def known_for(connection: sa.Connection, state: State, keys: Sequence[str]) -> Known:
    """The latest labels of keys that are all different."""
    places = {key: i for i, key in enumerate(keys)}
    targets = {name: j for j, name in enumerate(_stored_names(state))}
    shape = len(keys), len(targets)
    (value, far, when), (first, batch) = np.full((3, *shape), np.nan), np.zeros((2, *shape), dtype=np.int64)
    query = sa.select(*labels.c["key", "target", "id", "batch", "time", "value", "far"]).order_by(labels.c.id)
    for key, target, *label in map(list, among(connection, query.where(labels.c.key.in_(VALUES)), keys)):
        if target in targets:
            if not first[cell := (places[key], targets[target])]:
                first[cell], batch[cell], when[cell] = label[:3]
            value[cell], far[cell] = label[3:]
    return Known(Truth.between(value, far), first, batch, when)


def enter_labels(connection: sa.Connection, state: State, keys: Sequence[str], truth: Truth) -> Receipt:
    """`truth` has a column for each target, and NaN where it says nothing."""
    given: dict[tuple[str, int], tuple[float, float]] = {}
    cells = np.isfinite(truth.value)
    ends = zip(truth.value[cells].tolist(), truth.other_end[cells].tolist(), strict=True)
    for (row, target), both in zip(np.argwhere(cells).tolist(), ends, strict=True):
        if given.setdefault((keys[row], target), both) != both:
            raise ValueError(f"There are two true values for the key {keys[row]!r}. Keep one.")
    named = list(dict.fromkeys(key for key, _ in given))
    decided = {row.key for row in among(connection, _DECIDED, named)}
    unmatched = tuple(key for key in named if key not in decided)
    if unmatched and not decided:
        raise ValueError(
            f"No decision in the store has any of these keys: {listing(unmatched, 5)}. "
            "Give the keys that the rows were decided under."
        )
    places = {key: i for i, key in enumerate(key for key in named if key in decided)}
    old, names = known_for(connection, state, list(places)).truth, _stored_names(state)
    batch, now, entries, corrected = last_id(connection, labels) + 1, time.time(), [], 0
    for (key, target), (value, far) in given.items():
        if key not in places:
            continue
        before = old.value[places[key], target], old.other_end[places[key], target]
        if before != (value, far) and not _is_rounded(before, value, far):
            corrected += not np.isnan(before[0])
            entries.append({"key": key, "target": names[target], "value": value, "far": far})
    if entries:
        shared = {"batch": batch, "time": now}
        connection.execute(labels.insert(), [shared | e | {"id": i} for i, e in enumerate(entries, batch)])
    matched = int(cells[np.array([key in places for key in keys], dtype=bool)].sum())
    return Receipt(len(entries) - corrected, matched - len(entries), corrected, unmatched)


def _is_rounded(before: tuple[float, float], value: float, far: float) -> bool:
    """A spreadsheet drops a number's last digits, which is no correction."""
    return value == far and all(math.isclose(end, value, rel_tol=1e-12) for end in before)


def labelled_rows(connection: sa.Connection, state: State, since: float) -> pa.Table:
    """The rows that any model decided from a time on and that have a label, in order, with their targets.

    Those that lack a column that this model needs are left out.
    """
    query = (
        sa.select(decisions.c.key, decisions.c.cells)
        .where(decisions.c.time >= since, decisions.c.key.in_(sa.select(labels.c.key)))
        .order_by(decisions.c.id)
    )
    rows = {key: json.loads(cells) for key, cells in connection.execute(query)}
    needed = {column.name for model in state.models for column in model.schema.columns if column.is_shown}
    folded = set(map(fold, needed))
    rows = {key: row for key, row in rows.items() if needed <= row.keys() or folded <= set(map(fold, row))}
    truth, cells = known_for(connection, state, list(rows)).truth, list(rows.values())
    table = table_of(cells, columns_for(state, cells))
    for j, name in enumerate(target_names(state)):
        if name in table.column_names:
            raise ValueError(f"The model has a column called {name!r}, so its target cannot have that name.")
        table = table.append_column(name, _written(truth[:, j]))
    return table.filter(truth.known)


def _written(truth: Truth) -> pa.Array:
    if not truth.censored.any():
        return pa.array(truth.value, from_pandas=True)
    return pa.array(list(map(as_written, truth.value.tolist(), truth.other_end.tolist())))


def as_written(value: float, far: float) -> str:
    """A true value as text, such as ">15". A limit that is ruled out is held as the next double."""
    if not (far > value or far < value):
        return as_text(value)
    inclusive, strict = (
        f"={as_text(value)}",
        as_text(math.nextafter(value, math.copysign(math.inf, value - far))),
    )
    return (">" if far > value else "<") + min(inclusive, strict, key=len)
