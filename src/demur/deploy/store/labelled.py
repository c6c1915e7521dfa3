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
from demur.tables.columns.keys import once_each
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
    return state.origin.target_names or ["y"]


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
    given, counts = np.array(keys, dtype=object), np.isfinite(truth.value).sum(axis=1)
    named, new = once_each(given[counts > 0], truth[counts > 0])
    decided = {row.key for row in among(connection, _DECIDED, named.tolist())}
    unmatched = tuple(key for key in named if key not in decided)
    if unmatched and not decided:
        raise ValueError(
            f"No decision in the store has any of these keys: {listing(unmatched, 5)}. "
            "Give the keys that the rows were decided under."
        )
    found = np.array([key in decided for key in named], dtype=bool)
    named, new, names = named[found], new[found], _stored_names(state)
    old = known_for(connection, state, named.tolist()).truth
    # A spreadsheet drops a number's last digits, which is no correction.
    same = np.isclose([new.value, new.other_end], [old.value, old.other_end], 1e-12, 0).all(axis=0)
    changed = np.isfinite(new.value) & ~(same & (~new.censored | (new.value == old.value)))
    batch, now, (rows, targets) = last_id(connection, labels) + 1, time.time(), np.nonzero(changed)
    cells = zip(
        named[rows], targets, new.value[changed].tolist(), new.other_end[changed].tolist(), strict=True
    )
    entries = [
        {"id": i, "batch": batch, "time": now, "key": key, "target": names[j], "value": value, "far": far}
        for i, (key, j, value, far) in enumerate(cells, batch)
    ]
    if entries:
        connection.execute(labels.insert(), entries)
    matched = int(counts[np.array([key in decided for key in keys], dtype=bool)].sum())
    corrected = int(np.count_nonzero(changed & ~np.isnan(old.value)))
    return Receipt(len(entries) - corrected, matched - len(entries), corrected, unmatched)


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
