"""Deciding the rows of waiting requests together, with one write to the store for them all."""

import asyncio
import queue
import threading
import time
from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field

from demur._utils import Foreign
from demur.deploy.http.bodies import MOST_ROWS
from demur.deploy.http.served import Served
from demur.deploy.store.log import Log
from demur.deploy.store.rows import Row, new_key
from demur.tables.records import Records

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


class Desk:
    """One thread decides, and the requests that come meanwhile are its next batch.

    Clients that were just answered tend to ask again at once. So it waits for as many requests as it last
    had in hand, but no longer than the last batch took. A lone client never waits.
    """

    def __init__(self, served: Served, log: Log | None, key: str) -> None:
        self._served, self._log, self._key = served, log, key
        self._waiting = queue.SimpleQueue[_Asked]()
        threading.Thread(target=self._work, name="demur-desk", daemon=True).start()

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
            with self._log.adding(rows, decisions, loaded.id) if self._log else nullcontext():
                return {"decisions": decisions.to_records()}
        keys = [new_key() if key is None else key for key in keys]
        # The log's block ends last, so that its lines are taken back if the store fails to commit.
        with ExitStack() as logged, loaded.monitor.recording(rows, keys) as recorded:
            if self._log:
                named = [{self._key: key, **row} for key, row in zip(keys, rows, strict=True)]
                logged.enter_context(self._log.adding(named, recorded.decisions, loaded.id))
            records, measure = recorded.decisions.to_records(), recorded.measure.tolist()
            return {"decisions": records, "keys": recorded.keys, "measure": measure}
