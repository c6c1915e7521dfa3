"""A model in service: what it says is recorded, judged as the labels come, and stopped if it goes wrong."""

import copy
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from demur._utils import Array, Foreign
from demur.deploy.status import Status, latest_misses, moment, moved_lately, status_of
from demur.deploy.store.codec import (
    Row,
    columns_for,
    digest,
    new_key,
    rows_of,
    stored_keys,
    table_of,
    units_of,
)
from demur.deploy.store.database import Address, Database, decisions, labels, models
from demur.deploy.store.judging import WatchState, caught_up, enrol, latest_change, watch_state
from demur.deploy.store.learning import StoreLearner, lineage
from demur.deploy.store.records import (
    Entry,
    Receipt,
    enter,
    enter_labels,
    in_turn,
    labelled_record,
    labelled_rows,
)
from demur.estimators.decisions import Decisions, join
from demur.estimators.declining import require_fitted
from demur.estimators.fitted import model_id
from demur.estimators.record import Record, match_keys, read_decisions, warn_of_unmatched
from demur.estimators.state import Promising, State, decide, labelled_for
from demur.tables.columns.names import fold
from demur.tables.columns.roles import as_key
from demur.tables.columns.schema import Schema
from demur.tables.encoded import Reason, reasons
from demur.tables.files.write import KEPT_ASIDE
from demur.tables.frames import as_rows, beside, count_rows, is_pandas, take
from demur.tables.partitions import is_lazy

if TYPE_CHECKING:
    from demur.estimators.renewal import Renewal

PAUSED = Reason("paused", "more of its answers missed than its promise allows, so it needs a refit")
MEASURED = 0.05
_BATCH = 32_768
_LABELS, _BREATH = 10_000, 0.12  # the labels of one turn to write, and the seconds for others to take theirs


@dataclass(frozen=True)
class Recorded(Record):
    """Decisions as the store has them, and whether each row was drawn to be measured."""

    measure: Array


class Monitor:
    """Decide rows, keep a record of what was said, and test the promise as the true values come.

    A true promise is called broken with a chance of 5% at most: ever, if labels come in the order of their
    decisions, and otherwise at any one reading. That assumes that whether an answer has a label does not
    depend on whether it missed. An adaptive model learns from the labels instead. Threads may share a
    monitor, and processes a store.

    Parameters
    ----------
    model : fitted SelectiveRegressor, LimitChecker or AdaptiveRegressor
        It is not changed, and later changes to it are not seen.
    store : path or URL
        A SQLite file, which is made if need be, or ``postgresql://user@host/database``.
    measure : float
        The share of rows, answered or declined, that are drawn at random for `to_measure`.
    pause : bool
        Whether every row is declined once the promise is broken.

    Attributes
    ----------
    id : str
        The model's id in the store, a hash of its content.
    model
        The one in service. An adaptive one has learned the store's labels.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> from demur import LeastSquares, Monitor, SelectiveRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(size=(900, 2))
    >>> y = X.sum(axis=1) + rng.normal(0, 0.1, 900)
    >>> model = SelectiveRegressor(LeastSquares(), tolerance=0.25).fit(X[:600], y[:600])
    >>> with tempfile.TemporaryDirectory() as folder, Monitor(model, f"{folder}/store.db") as monitor:
    ...     said = monitor.decide(X[600:], keys=range(300))
    ...     receipt = monitor.label(range(300), y[600:] + 1)
    ...     print(monitor.status().verdict, monitor.decide(X[:1]).reason[0].kind)
    broken paused
    """

    def __init__(
        self, model: Promising[Foreign], store: Address, *, measure: float = MEASURED, pause: bool = True
    ) -> None:
        if not isinstance(model, Promising):
            raise ValueError(
                f"A {type(model).__name__} makes no promise to watch. Give a SelectiveRegressor."
            )
        require_fitted(model)
        if not 0 <= measure <= 1:
            raise ValueError(f"measure must be a share from 0 to 1, not {measure!r}.")
        self._model, self._measure, self._pauses = copy.copy(model), measure, pause
        self._database, self._learner = Database(store), None
        with self._database.reading() as connection:
            self.id, batch = lineage(connection, model_id(model.state_))
            known = self._is_enrolled(connection)
        if not known:
            with self._database.writing() as connection:
                if not self._is_enrolled(connection):
                    enrol(connection, self.id, model.state_, time.time())
        if model.state_.learned is not None:
            self._learner = StoreLearner(self._database, self.id, model, batch)
        self._catch_up()

    @property
    def model(self) -> Foreign:
        return self._learner.model if self._learner else self._model

    @property
    def store(self) -> str:
        """The store's address, without its password."""
        return self._database.name

    def decide(self, X: Foreign, keys: Foreign = None) -> Decisions:
        """Answer or decline each row, as the model's own `decide` does, and record that before returning.

        Parameters
        ----------
        X : (m, d) array or frame, or rows as dicts
        keys : (m,) labels, optional
            By default each row gets a random one. A row that comes again under its key gets the answer that
            it had, and counts once.

        Raises
        ------
        ValueError
            If a key already names another row. Nothing is recorded.
        OSError
            If the store cannot be written.
        """
        with self.recording(X, keys) as recorded:
            return recorded.decisions

    @contextmanager
    def recording(self, X: Foreign, keys: Foreign = None) -> Iterator[Recorded]:
        """`decide`, as a block that gets the keys and the draw too. If the block fails, nothing is recorded.

        Other writers wait while it runs, and no answer may be given out until it has ended.
        """
        if is_lazy(X := as_rows(X)):
            raise ValueError("A monitor records rows that are in memory. Give it each partition in turn.")
        if self._learner:
            self._catch_up(wait=False)
        state, count = self.model.state_, count_rows(X)
        keys = [new_key() for _ in range(count)] if keys is None else keys
        keys = stored_keys(beside(X, "keys", _listed(keys)), count)
        said, segments = _decided(state, X, type(self.model).__name__)
        rows = rows_of(state.models[0].schema, X) if count else []
        drawn = [digest(key, self._database.salt) < self._measure * 2**63 for key in keys]
        units = units_of(state, rows) if count else []
        with self._database.writing() as connection:
            standing = caught_up(connection, self.id, state)
            if stopped := self._stopped(standing):
                said = _paused(said)
            records = said.to_records()
            entries = list(map(Entry, keys, rows, records, segments, units, drawn))
            enter(connection, self.id, state, entries, standing.last_label)
            if not stopped and records != (given := [entry.said for entry in entries]):
                said = read_decisions(given, state.names, whole=True)
            yield Recorded(X, keys, said.indexed_as(X), np.array([e.drawn for e in entries], dtype=bool))

    def label(self, keys: Foreign, y: Foreign) -> Receipt:
        """Record the true values of rows that were decided, and judge their answers.

        A value that is given again counts once. Another value for the same key is a correction, which the
        counts and the watch follow. Keys that no decision has are left out, and refused if all are such.

        Parameters
        ----------
        keys : (m,) labels
        y : (m,) numbers or limits such as ">15", or (m, k) for several targets
            NaN where the true value has not come. A pandas index that holds the keys pairs them with y.

        Returns
        -------
        Receipt
            The counts `.new`, `.repeated` and `.corrected`, and the `.unmatched` keys.
        """
        keys, y = _listed(keys), _listed(y)
        if not (count := len(y)) and not len(keys):
            return Receipt()
        state, keys = self.model.state_, stored_keys(beside(y, "keys", keys, of="y"), count)
        truth = labelled_for(state, np.zeros((count, 1)), _by_key(keys, y), gaps=True).truth
        with self._database.reading() as connection:
            named, truth, receipt = in_turn(connection, state, keys, truth)
        for start in range(0, len(named), _LABELS):
            time.sleep(_BREATH * bool(start))
            with self._database.writing() as connection:
                some = slice(start, start + _LABELS)
                receipt = enter_labels(connection, state, named[some], truth[some], receipt)
                caught_up(connection, self.id, state)
        if self._learner:
            self._learner.catch_up(wait=True)
        warn_of_unmatched(receipt.unmatched)
        return receipt

    def status(self, *, brief: bool = False) -> Status:
        """Whether the promise holds, with the counts. A `brief` one has no moved columns or latest misses."""
        self._catch_up(wait=not brief)
        model = self.model
        with self._database.reading() as connection:
            standing = watch_state(connection, self.id)
            paused = model.state_.follower.paused if self._learner else self._stopped(standing)
            status = status_of(connection, self.id, model.state_, standing, paused, self._model.state_)
            if brief:
                return status
            return replace(
                status,
                moved=moved_lately(connection, self.id, model.state_),
                latest_misses=latest_misses(connection, self.id, model.state_),
            )

    def to_measure(self) -> pa.Table:
        """The rows that were drawn at random and have no label yet: `key`, `decided_at` and their columns."""
        query = sa.select(*decisions.c["key", "time", "cells"]).where(
            decisions.c.model == self.id,
            decisions.c.drawn,
            ~sa.exists().where(labels.c.key == decisions.c.key),
        )
        with self._database.reading() as connection:
            drawn = connection.execute(query.order_by(decisions.c.id)).all()
        rows: list[Row] = [json.loads(row.cells) for row in drawn]
        table = table_of(rows, columns_for(self.model.state_, rows))
        added = {"key": [row.key for row in drawn], "decided_at": [moment(row.time) for row in drawn]}
        names = [f"{name}{KEPT_ASIDE}" if name in added else name for name in table.column_names]
        columns = [pa.array(cells, pa.string()) for cells in added.values()]
        return pa.table([*columns, *table.columns], names=[*added, *names])

    def labelled(self, *, since_change: bool = False) -> pa.Table:
        """The store's labelled rows in the order decided, with their targets last, for `calibrate` or `fit`.

        `since_change` keeps only those from where the misses seem to have begun, if a promise has broken.
        """
        self._catch_up()
        with self._database.reading() as connection:
            since = latest_change(connection, self.id) if since_change and not self._learner else 0.0
            return labelled_rows(connection, self.model.state_, since)

    def refit(self, X: Foreign = None, y: Foreign = None) -> Promising[Foreign]:
        """Make the best next model from the store's labelled rows, with this model's arguments.

        It tries calibrating again, fitting to every row and, after a break, fitting with the older rows as
        history. Every labelled row trains, but only a fair sample certifies: the rows that were drawn, and
        stretches in which every row has a label. This monitor's own model stays as it is.

        Parameters
        ----------
        X, y : optional
            The rows that the model was first fitted to, if they are at hand.

        Returns
        -------
        SelectiveRegressor or LimitChecker

        Raises
        ------
        ValueError
            If no promise can be certified. It says how many labels are wanting.
        """
        return self.renewal(X, y).model

    def renewal(self, X: Foreign, y: Foreign) -> "Renewal":
        from demur.deploy.renewing import renewal_from

        self._catch_up()
        with self._database.reading() as connection:
            record, since = labelled_record(connection, self.model.state_), latest_change(connection, self.id)
        return renewal_from(self.model, record, since or None, X, y)

    def probe(self) -> None:
        self._database.probe()

    def close(self) -> None:
        """Let go of the store's connections. Everything is on disk already."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _is_enrolled(self, connection: sa.Connection) -> bool:
        return bool(connection.execute(sa.select(models.c.id).where(models.c.id == self.id)).first())

    def _stopped(self, standing: WatchState) -> bool:
        return self._pauses and not self._learner and bool(standing.alarms)

    def _catch_up(self, wait: bool = True) -> WatchState:
        """Take up the labels that came through other monitors."""
        with self._database.reading() as connection:
            standing = watch_state(connection, self.id)
        if standing.judged < standing.last_label:
            with self._database.writing() as connection:
                standing = caught_up(connection, self.id, self.model.state_)
        if self._learner:
            self._learner.catch_up(wait)
        return standing


def key_column(schema: Schema, given: str | None) -> str | None:
    """The column that names each row: as `given`, or else any that is called "key" and is no feature."""
    features = {fold(column.name) for column in schema.columns if column.kind != "ignored"}
    return given or (None if "key" in features else "key")


def _listed(values: Foreign) -> Foreign:
    if isinstance(values, range):
        return list(values)
    return values if hasattr(values, "__len__") and not isinstance(values, str | bytes) else [values]


def _by_key(keys: list[str], y: Foreign) -> Foreign:
    """y in the order of the keys, if its index holds them. The rule is that for the rows of X."""
    if not is_pandas(y) or set(index := list(map(as_key, y.index))) != set(keys):
        return y
    order = y.index[match_keys(np.array(index, dtype=object), np.array(keys, dtype=object))]
    return y if index == keys else beside(order.to_series(), "y", y, of="keys")


def _decided(state: State, X: Foreign, owner: str) -> tuple[Decisions, Sequence[list[int] | None]]:
    """The decisions, and each row's part of the promise for each target."""
    count, parts, segments = count_rows(X), [], []
    for start in range(0, max(count, 1), _BATCH):
        assessed = state.assess(X if count <= _BATCH else take(X, slice(start, start + _BATCH)), owner)
        parts.append(decide(state, assessed))
        if any(target.rows.part is not None for target in assessed):
            codes = (target.rows.part for target in assessed)
            none = np.zeros(len(assessed[0].rows), dtype=int)
            segments += np.column_stack([none if part is None else part for part in codes]).tolist()
    return join(parts), segments or [None] * count


def _paused(said: Decisions) -> Decisions:
    """Nothing is left from which an answer could be read."""
    shape = said.accepted.shape
    blank = {
        "accepted": np.zeros(shape, dtype=bool),
        "reason": reasons(shape, PAUSED),
        "verdict": reasons(shape),
        "lower": np.full(shape, -np.inf),
        "upper": np.full(shape, np.inf),
        "uncertainty": said.uncertainty,
    }
    columns = {name: blank.get(name, np.full(shape, np.nan)) for name in said.entries}
    return Decisions.of_columns(columns, said.targets)
