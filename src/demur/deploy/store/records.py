"""Entering decisions and their labels, and reading them back."""

import json
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from demur._utils import Array, Foreign
from demur.deploy.store.codec import Row, as_json, columns_for, differing, encodable, table_of
from demur.deploy.store.database import VALUES, Changes, among, decisions, labels, last_id, turn_of
from demur.estimators.record import labels_for
from demur.estimators.state import State
from demur.tables.columns.cells import as_text
from demur.tables.columns.names import fold
from demur.tables.truth import Truth

# Entering decisions. A key names one row for good, and a model answers that row once.

_BY_KEY = sa.select(*decisions.c["id", "key", "model", "time", "cells", "said", "drawn"]).where(
    decisions.c.key.in_(VALUES)
)
_LABELLED = sa.select(labels.c.key).where(labels.c.key.in_(VALUES))
_INSERT = decisions.insert()


@dataclass
class Entry:
    """A row and what is said of it, which is one of `Decisions.to_records`."""

    key: str
    cells: Row
    said: Row
    segments: list[int] | None
    unit: int | None
    drawn: bool


def enter(
    connection: sa.Connection, model: str, state: State, entries: Sequence[Entry], last_label: int
) -> None:
    """Record the entries. One whose row was decided before is changed to what was said then.

    Only a row that was wholly declined, and has no label yet, is decided anew.
    """
    first: dict[str, Entry] = {}
    for entry in entries:
        first.setdefault(entry.key, entry)
    earlier = list(among(connection, _BY_KEY, list(first)))
    pairs = [(json.loads(row.cells), first[row.key]) for row in earlier]
    _refuse_other_rows(state, pairs + [(first[e.key].cells, e) for e in entries if first[e.key] is not e])

    decided_before = {row.key: row for row in earlier if row.model == model}
    labelled = {row.key for row in among(connection, _LABELLED, list(decided_before))}
    now, changes, new = time.time(), Changes(), []
    for key, entry in first.items():
        if (old := decided_before.get(key)) is None:
            new.append(entry)
            changes.at(now).update(rows=1, drawn=int(entry.drawn))
            _count_answers(changes.at(now), entry.said, state.together)
            continue
        said, entry.drawn = json.loads(old.said), old.drawn
        if key in labelled or any(each(said["accepted"])) or not any(each(entry.said["accepted"])):
            entry.said = said
        else:
            again = {"said": as_json(entry.said), "segments": _segments(entry)}
            connection.execute(decisions.update().where(decisions.c.id == old.id), again)
            _count_answers(changes.at(old.time), entry.said, state.together)
    for entry in entries:
        entry.said, entry.drawn = first[entry.key].said, first[entry.key].drawn
    if new:
        shared = {"model": model, "time": now, "after_label": last_label}
        start = last_id(connection, decisions) + 1
        connection.execute(_INSERT, [shared | _columns(i, e) for i, e in enumerate(new, start)])
    changes.write(connection, model)


def each(cell: Foreign) -> list[Foreign]:
    """A record's entry for each target."""
    return list(cell.values()) if isinstance(cell, dict) else [cell]


def _segments(entry: Entry) -> str | None:
    return None if entry.segments is None else as_json(entry.segments)


def _columns(number: int, entry: Entry) -> Row:
    return {
        "id": number,
        "key": entry.key,
        "cells": as_json(entry.cells),
        "said": as_json(entry.said),
        "segments": _segments(entry),
        "unit": entry.unit,
        "drawn": entry.drawn,
    }


def _count_answers(counts: Counter[str], said: Row, together: bool) -> None:
    answers = list(zip_longest(each(said["accepted"]), each(said.get("probability"))))
    for accepted, chance in answers[:1] if together else answers:
        counts["answered"] += accepted
        if accepted and chance is not None:
            counts["estimated"] += 1
            counts["expected"] += 1 - chance


def _refuse_other_rows(state: State, pairs: Sequence[tuple[Row, Entry]]) -> None:
    if not (pairs := [(old, entry) for old, entry in pairs if old != entry.cells]):
        return
    differ = differing(state, [old for old, _ in pairs], [entry.cells for _, entry in pairs])
    if differ.any():
        raise ValueError(
            f"The key {pairs[differ.argmax()][1].key!r} already names another row, so none of these rows is "
            "decided. Give each row its own key: if keys start again, as each day, join the date to them."
        )


# Entering true values, and reading them back beside their rows.

_SHORTEST_PERIOD = 30  # rows
_DECIDED = sa.select(*decisions.c["key", "time", "id"]).where(decisions.c.key.in_(VALUES))


@dataclass(frozen=True)
class Receipt:
    """What became of some labels: the counts of true values, and the keys that no decision has."""

    new: int = 0
    repeated: int = 0
    corrected: int = 0
    unmatched: tuple[str, ...] = ()


@dataclass(frozen=True)
class StoredLabels:
    """For each key and target: the true value, and the id (0 if none), batch and time of its first label."""

    truth: Truth
    first: Array
    batch: Array
    time: Array


def target_names(state: State) -> list[str]:
    return state.origin.target_names or ["y"]


def _stored_names(state: State) -> list[str]:
    return [encodable(fold(name)) for name in target_names(state)]


def known_for(connection: sa.Connection, state: State, keys: Sequence[str]) -> StoredLabels:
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
    return StoredLabels(Truth.between(value, far), first, batch, when)


def in_turn(
    connection: sa.Connection, state: State, keys: Sequence[str], truth: Truth
) -> tuple[Array, Truth, Receipt]:
    """The keys that have a decision, once each and in the order that the model takes them, and their labels.

    `truth` has a column for each target, and NaN where it says nothing. The receipt has all as repeated.
    """
    given, counts = np.array(keys, dtype=object), np.isfinite(truth.value).sum(axis=1)
    rows = among(connection, _DECIDED, list(dict.fromkeys(given[counts > 0])))
    places = {
        key: (when, turn_of(at, 0) if state.learned is None else at) for key, when, at in map(list, rows)
    }
    found, new, unmatched = labels_for(
        named := np.array(sorted(places, key=places.__getitem__), object), given, truth
    )
    matched = int(counts[np.array([key in places for key in keys], dtype=bool)].sum())
    return named[found], new, Receipt(0, matched, 0, unmatched)


def enter_labels(
    connection: sa.Connection, state: State, named: Array, new: Truth, receipt: Receipt
) -> Receipt:
    """Enter some of the labels that are `in_turn`, and bring their receipt up to date."""
    old, names = known_for(connection, state, named.tolist()).truth, _stored_names(state)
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
    corrected = int(np.count_nonzero(changed & ~np.isnan(old.value)))
    counts = (
        receipt.new + len(entries) - corrected,
        receipt.repeated - len(entries),
        receipt.corrected + corrected,
    )
    return Receipt(*counts, receipt.unmatched)


@dataclass(frozen=True)
class LabelledRecord:
    """Labelled rows in the order decided: their cells, true values and times, and which are `fair`."""

    rows: list[Row]
    truth: Truth
    time: Array
    fair: Array


def labelled_record(connection: sa.Connection, state: State, since: float = 0.0) -> LabelledRecord:
    """The rows that any model decided from a time on. Those that lack a column of this model are left out."""
    query = (
        sa.select(*decisions.c["id", "key", "time", "drawn", "cells"])
        .where(decisions.c.time >= since, decisions.c.key.in_(sa.select(labels.c.key)))
        .order_by(decisions.c.id)
    )
    entries = connection.execute(query).all()
    fair = _in_whole_periods(np.array([entry.id for entry in entries], dtype=np.int64))
    needed = {column.name for model in state.models for column in model.schema.columns if column.is_shown}
    folded, kept = set(map(fold, needed)), dict[str, tuple[Row, float, bool]]()
    for entry, whole in zip(entries, fair.tolist(), strict=True):
        if needed <= (row := json.loads(entry.cells)).keys() or folded <= set(map(fold, row)):
            kept.setdefault(entry.key, (row, entry.time, whole or entry.drawn))
    truth = known_for(connection, state, list(kept)).truth
    rows = [one for one, known in zip(kept.values(), truth.known.tolist(), strict=True) if known]
    times, fair = np.array([one[1] for one in rows]), np.array([one[2] for one in rows], dtype=bool)
    return LabelledRecord([one[0] for one in rows], truth[truth.known], times, fair)


def _in_whole_periods(ids: Array) -> Array:
    """Mark those of some ascending ids that lie in an unbroken run, far longer than chance would make one."""
    runs = np.cumsum(np.diff(ids, prepend=ids[:1] - 1) > 1)
    if not len(ids) or not runs[-1]:
        return np.ones(len(ids), dtype=bool)
    share = len(ids) / (ids[-1] - ids[0] + 1)
    return np.bincount(runs)[runs] >= max(_SHORTEST_PERIOD, math.log(100 * runs[-1]) / -math.log(share))


def labelled_rows(connection: sa.Connection, state: State, since: float) -> pa.Table:
    """The labelled rows from a time on, with their targets."""
    record = labelled_record(connection, state, since)
    table = table_of(record.rows, columns_for(state, record.rows))
    for j, name in enumerate(target_names(state)):
        if name in table.column_names:
            raise ValueError(f"The model has a column called {name!r}, so its target cannot have that name.")
        table = table.append_column(name, _written(record.truth[:, j]))
    return table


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
