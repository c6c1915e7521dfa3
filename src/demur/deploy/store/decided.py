"""Entering decisions. A key names one row for good, and a model answers that row once."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import sqlalchemy as sa

from demur._utils import Foreign
from demur.deploy.store.counts import Changes
from demur.deploy.store.database import VALUES, among, last_id
from demur.deploy.store.rows import Row, as_json, differing
from demur.deploy.store.schema import decisions, labels
from demur.estimators.life import State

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
