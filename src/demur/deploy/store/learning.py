"""An adaptive model that follows the store's labels.

It learns each batch of labels in turn, so every process that shares the store comes to the same model. Its
file is stored now and then, and a restart goes on from there.
"""

import copy
import json
import tempfile
import threading
from pathlib import Path

import sqlalchemy as sa

from demur._utils import Foreign
from demur.deploy.modelfile import load, save
from demur.deploy.store.codec import columns_for, table_of
from demur.deploy.store.database import Database, decisions, lessons, outcomes
from demur.deploy.store.judging import watch_state
from demur.deploy.store.records import known_for
from demur.estimators.fitted import model_id

_SAVE_AFTER, _BATCH_COST = 2_000, 20  # in rows: learning a batch costs about as much as twenty more of them
_FILES_KEPT = 3
_MOST_ROWS = 50_000  # in one update


def lineage(connection: sa.Connection, model: str) -> tuple[str, int]:
    """The model that became this one by learning from the store, and the last batch that it had learned."""
    lesson = connection.execute(
        sa.select(lessons.c.model, lessons.c.batch).where(lessons.c.id == model)
    ).first()
    return (lesson.model, lesson.batch) if lesson else (model, 0)


class StoreLearner:
    """Teaches a copy of a `model` that has learned up to `batch`, and whose id in the store is `name`."""

    def __init__(self, database: Database, name: str, model: Foreign, batch: int) -> None:
        self._database, self._name, self._start = database, name, (copy.copy(model), batch)
        self.model, self._batch = self._start
        self._corrections, self._unsaved, self._learning = -1, 0, threading.Lock()
        # A file that holds a user's estimator can run code, so none is ever loaded from a store.
        self._saves = not model.state_.models[0].reads_table

    def catch_up(self, wait: bool) -> None:
        """Learn the outcomes that are new. Unless it may `wait`, leave that to a thread that is at it."""
        if self._learning.acquire(blocking=wait):
            try:
                while self._learn_next():
                    pass
            finally:
                self._learning.release()

    def _learn_next(self) -> bool:
        of_model = outcomes.c.model == self._name
        with self._database.reading() as connection:
            if (corrections := watch_state(connection, self._name).corrections) != self._corrections:
                self._restore(connection)
                self._corrections = corrections
            following = sa.select(sa.func.min(outcomes.c.batch)).where(
                of_model, outcomes.c.batch > self._batch
            )
            if (batch := connection.execute(following).scalar()) is None:
                return False
            members = sa.select(outcomes.c.decision).where(of_model, outcomes.c.batch == batch)
            query = sa.select(*decisions.c["id", "key", "cells", "said"]).where(decisions.c.id.in_(members))
            rows = connection.execute(query.order_by(decisions.c.id)).all()
            truth = known_for(connection, self.model.state_, [row.key for row in rows]).truth
        model = copy.copy(self.model)
        for start in range(0, len(rows), _MOST_ROWS):
            some = rows[start : start + _MOST_ROWS]
            cells = [json.loads(row.cells) for row in some]
            model.update(
                table_of(cells, columns_for(model.state_, cells)),
                truth[start : start + _MOST_ROWS],
                [json.loads(row.said) for row in some],
                keys=[f"s{self._database.salt}-{row.id}" for row in some],
            )
        self.model, self._batch = model, batch
        self._unsaved += len(rows) + _BATCH_COST
        self._note()
        return True

    def _restore(self, connection: sa.Connection) -> None:
        """Go back to the latest file, which is from before any label that has been corrected."""
        stored = (
            sa.select(lessons.c.batch, lessons.c.file).where(self._filed).order_by(lessons.c.batch.desc())
        )
        self._unsaved = 0
        if (snapshot := connection.execute(stored.limit(1)).first()) is None:
            self.model, self._batch = self._start
            return
        with tempfile.TemporaryDirectory(prefix="demur-") as folder:
            (path := Path(folder, "model.demur")).write_bytes(snapshot.file)
            self.model, self._batch = load(path), snapshot.batch

    def _note(self) -> None:
        """Record the model's new id, so that it is known if it is saved and served, and its file if due."""
        file = None
        if self._saves and self._unsaved >= _SAVE_AFTER:
            with tempfile.TemporaryDirectory(prefix="demur-") as folder:
                save(self.model, path := Path(folder, "model.demur"))
                file, self._unsaved = path.read_bytes(), 0
        lesson = {"id": model_id(self.model.state_), "model": self._name, "batch": self._batch}
        this = lessons.c.id == lesson["id"], lessons.c.model == self._name
        with self._database.writing() as connection:
            if not connection.execute(sa.select(lessons.c.batch).where(*this)).first():
                connection.execute(lessons.insert(), lesson)
            if file and watch_state(connection, self._name).corrections == self._corrections:
                connection.execute(lessons.update().where(*this).values(file=file, batch=self._batch))
                kept = sa.select(lessons.c.id).where(self._filed).order_by(lessons.c.batch.desc())
                older = lessons.c.id.not_in(kept.limit(_FILES_KEPT))
                connection.execute(lessons.update().where(self._filed, older).values(file=None))

    @property
    def _filed(self) -> sa.ColumnElement[bool]:
        return sa.and_(lessons.c.model == self._name, lessons.c.file.is_not(None))
