"""Reading requests, and deciding the rows of those that wait together."""

import asyncio
import json
import queue
import threading
import time
from collections.abc import Collection, Hashable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace

import numpy as np
from fastapi import HTTPException, Request

from demur._utils import Array, Foreign
from demur.deploy.http.served import Served
from demur.deploy.store.codec import Row, encodable, new_key
from demur.deploy.store.log import Log
from demur.estimators.record import Record
from demur.tables.columns.names import fold
from demur.tables.frames import Records

# Reading the JSON of a request, and refusing what is not rows or labels.

MOST_ROWS = 10_000
_DEEPEST = 32


async def body_of(request: Request, most: int) -> object:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send JSON, with Content-Type: application/json.")
    too_large = f"A request may have {most:,} bytes at most. Send fewer rows at a time."
    if int(request.headers.get("content-length") or 0) > most:
        raise HTTPException(413, too_large)
    body, message = bytearray(), Row(more_body=True)
    while message.get("more_body"):
        if (message := dict(await request.receive()))["type"] == "http.disconnect":
            raise HTTPException(400, "The client left before its request was whole.")
        body += message.get("body", b"")
        if len(body) > most:
            raise HTTPException(413, too_large)
    try:
        return _tamed(json.loads(body, parse_int=lambda digits: int(digits) if len(digits) < 300 else digits))
    except RecursionError:
        raise HTTPException(400, f"JSON may be nested {_DEEPEST} deep at most. Flatten it.") from None
    except ValueError as error:
        raise HTTPException(400, encodable(f"The request is not JSON: {error}.")) from None


def _tamed(value: object, depth: int = 0) -> object:
    """The same with text that can be written as UTF-8."""
    if depth > _DEEPEST:
        raise RecursionError
    if isinstance(value, dict):
        return {encodable(name): _tamed(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [_tamed(item, depth + 1) for item in value]
    return encodable(value) if isinstance(value, str) else value


def rows_in(given: object, columns: Collection[str]) -> Records:
    """One row, a list, or `{"rows": [...]}`. An object with one of the model's `columns` is a row."""
    if isinstance(given, dict):
        is_row = not isinstance(given.get("rows"), list) or (
            set(map(fold, columns)) & set(map(fold, given)) - {"rows"}
        )
        given = [given] if is_row else given["rows"]
    return Records(_objects(given, "rows, each an object of columns and their values"))


def keys_in(given: object, rows: Records, key: str | None, required: bool) -> list[Foreign]:
    """Those listed beside the rows, or else each row's `key`. None for a row that has none."""
    if isinstance(given, dict) and "rows" in given and isinstance(keys := given.get("keys"), list):
        if len(keys) != len(rows) or not all(isinstance(cell, str | int | float) for cell in keys):
            raise HTTPException(422, "Give one key, a text or a number, for each row.")
        return keys
    if key is None:
        return [None] * len(rows)
    name = next((name for row in rows for name in row if name == key), None)
    name = name or next((name for row in rows for name in row if fold(name) == fold(key)), key)
    keys = [row.get(name) for row in rows]
    if any(isinstance(cell, dict | list) for cell in keys) or (required and None in keys):
        raise HTTPException(422, f"Each row needs its key, a text or a number, as {key!r}.")
    return keys


def labels_in(given: object, key: str, targets: Sequence[str]) -> tuple[list[Foreign], Array]:
    """The keys and true values of one object, a list, or `{"labels": [...]}`. "key" and "y" always serve."""
    wanted = f"labels, each an object with {key!r} and {' or '.join(map(repr, targets))}"
    if isinstance(given, dict):
        given = given["labels"] if isinstance(given.get("labels"), list) else [given]
    labels, keys, values = _objects(given, wanted), [], []
    for label in labels:
        cells = {fold(name): cell for name, cell in label.items()}
        if len(targets) == 1 and "y" in cells:
            cells.setdefault(fold(targets[0]), cells["y"])
        keys.append(cells.get(fold(key), cells.get("key")))
        values.append([cells.get(fold(target)) for target in targets])
        plain = not any(isinstance(cell, dict | list | bool) for cell in (keys[-1], *values[-1]))
        if not (plain and keys[-1] is not None and any(fold(target) in cells for target in targets)):
            raise HTTPException(422, f"Send a list of {wanted}.")
    y = np.array([[np.nan if cell is None else cell for cell in row] for row in values], dtype=object)
    return keys, y.reshape(-1, len(targets)) if len(targets) > 1 else y.ravel()


def _objects(given: object, wanted: str) -> list[Row]:
    if not (isinstance(given, list) and all(isinstance(item, dict) for item in given)):
        raise HTTPException(422, f"Send a list of {wanted}.")
    if len(given) > MOST_ROWS:
        raise HTTPException(413, f"A request may have {MOST_ROWS:,} rows at most. Send fewer at a time.")
    return given


# Deciding the rows of waiting requests together, with one write to the store for them all.

BAD_ROWS = (ValueError, TypeError, OverflowError)
_LONGEST_WAIT = 0.02  # seconds
_NUMBERS = (int, float, type(None))


@dataclass(frozen=True)
class _Asked:
    rows: Records
    keys: list[Foreign]
    answer: Future[Row] = field(default_factory=Future)

    @property
    def shape(self) -> Hashable:
        """Requests of one shape are read together as each would be alone."""
        worded = (name for row in self.rows for name, cell in row.items() if type(cell) not in _NUMBERS)
        return frozenset(self.rows.labels), frozenset(worded)


class Batcher:
    """One thread decides, and the requests that come meanwhile are its next batch.

    Clients that were just answered tend to ask again at once. So it waits for as many requests as it last
    had in hand, but no longer than the last batch took. A lone client never waits.
    """

    def __init__(self, served: Served, log: Log | None) -> None:
        self._served, self._log = served, log
        self._waiting = queue.SimpleQueue[_Asked]()
        threading.Thread(target=self._work, name="demur-batcher", daemon=True).start()

    async def decide(self, rows: Records, keys: list[Foreign]) -> Row:
        """The body of the answer, once it has been recorded. A key is None where the row has none."""
        self._waiting.put(asked := _Asked(rows, keys))
        return await asyncio.wrap_future(asked.answer)

    def _work(self) -> None:
        expected, deadline = 1, 0.0
        while True:
            batch, groups = self._gathered(expected, deadline), dict[Hashable, list[_Asked]]()
            start = time.monotonic()
            for asked in batch:
                if asked.answer.set_running_or_notify_cancel():
                    groups.setdefault(asked.shape if len(batch) > 1 else None, []).append(asked)
            for group in groups.values():
                self._answer(group)
            expected, now = len(batch) + self._waiting.qsize(), time.monotonic()
            deadline = now + min(now - start, _LONGEST_WAIT)

    def _gathered(self, expected: int, deadline: float) -> list[_Asked]:
        batch = [self._waiting.get()]
        rows = len(batch[0].rows)
        with suppress(queue.Empty):
            while rows < MOST_ROWS:
                wait = deadline - time.monotonic() if len(batch) < expected else 0.0
                batch.append(self._waiting.get(timeout=max(wait, 0.0)))
                rows += len(batch[-1].rows)
        return batch

    def _answer(self, group: Sequence[_Asked]) -> None:
        try:
            whole = self._decided(
                Records(row for asked in group for row in asked.rows),
                [key for asked in group for key in asked.keys],
            )
        except Exception as error:
            for asked in group:
                if len(group) > 1 and not isinstance(error, OSError):
                    self._answer([asked])  # one request's fault must not fail the others
                else:
                    asked.answer.set_exception(error)
            return
        start = 0
        for asked in group:
            its_rows = slice(start, start := start + len(asked.rows))
            asked.answer.set_result({name: entries[its_rows] for name, entries in whole.items()})

    def _decided(self, rows: Records, keys: list[Foreign]) -> dict[str, list[Foreign]]:
        loaded = self._served.current()
        schema = loaded.model.schema_
        # A model that was fitted to an array goes by position unless it is given every name.
        if not schema.named and not {column.name for column in schema.columns} <= set(rows.labels):
            raise ValueError("The model needs a column that it cannot find. /schema lists them.")
        if not loaded.monitor:
            decisions = loaded.model.decide(rows)
            with self._log.adding(Record(rows, None, decisions), loaded.id) if self._log else nullcontext():
                return {"decisions": decisions.to_records()}
        keys = [new_key() if key is None else key for key in keys]
        # The log's block ends last, so that its lines are taken back if the store fails to commit.
        with ExitStack() as logged, loaded.monitor.recording(rows, keys) as recorded:
            if self._log:
                logged.enter_context(self._log.adding(replace(recorded, keys=keys), loaded.id))
            records, measure = recorded.decisions.to_records(), recorded.measure.tolist()
            return {"decisions": records, "keys": recorded.keys, "measure": measure}
