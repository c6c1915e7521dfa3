"""A store's tables and running totals, and its transactions."""

import os
import re
import secrets
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, partial
from itertools import chain
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Table, Text

from demur._utils import Foreign, extras
from demur._utils.files import locked

# The store's tables, and the steps that bring an older store up to them. Times are seconds since 1970.

# The counts that are kept for each hour, so that a status never reads the rows.
COUNTS = (
    "rows",
    "answered",
    "estimated",
    "drawn",
    "labelled",
    "answers",
    "misses",
    "drawn_answers",
    "drawn_misses",
)
# Writers take turns and number their own rows, so ids are in the order of commits.
_ID = BigInteger().with_variant(Integer, "sqlite")
_metadata = sa.MetaData()

about = Table(
    "demur_store",
    _metadata,
    Column("version", Integer, nullable=False),
    Column("salt", Text, nullable=False),
)

models = Table(
    "demur_models",
    _metadata,
    Column("id", Text, primary_key=True),
    Column("since", Double, nullable=False),
    Column("promise", Text, nullable=False),
    Column("judged", BigInteger, nullable=False),  # the last label that has been set against its answers
    Column("corrections", Integer, nullable=False),
    Column("watches", Text, nullable=False),
)

decisions = Table(
    "demur_decisions",
    _metadata,
    Column("id", _ID, primary_key=True, autoincrement=False),
    Column("key", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("time", Double, nullable=False),
    Column("cells", Text, nullable=False),
    Column("said", Text, nullable=False),
    Column("segments", Text),  # its segment's code for each target
    Column("unit", BigInteger),  # a hash of its group, where rows are not independent
    Column("drawn", Boolean, nullable=False),
    Column("after_label", BigInteger, nullable=False),  # the last label that the store then had
    sa.UniqueConstraint("key", "model"),
)

# A correction is another entry, and the latest for a key and a target counts.
labels = Table(
    "demur_labels",
    _metadata,
    Column("id", _ID, primary_key=True, autoincrement=False),
    Column("key", Text, nullable=False, index=True),
    Column("target", Text, nullable=False),
    Column("time", Double, nullable=False),
    Column("batch", BigInteger, nullable=False),  # the first id of those that came together
    Column("value", Double, nullable=False),
    Column("far", Double, nullable=False),  # as in `Truth`
)

# A decision set against its label. The watch takes them by when they were `decided`, and then by `turn`.
outcomes = Table(
    "demur_outcomes",
    _metadata,
    Column("model", Text, primary_key=True),
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("decision", BigInteger, nullable=False, index=True),
    Column("target", Integer, nullable=False),
    Column("batch", BigInteger, nullable=False),
    Column("decided", Double, nullable=False),
    Column("turn", BigInteger, nullable=False),
    Column("labelled", Double, nullable=False),
    Column("prediction", Double),  # null if it was declined
    Column("segment", Integer),
    Column("unit", BigInteger),
    Column("drawn", Boolean, nullable=False),
    Column("missed", Boolean, nullable=False),
    sa.Index("demur_outcomes_by_batch", "model", "batch"),
    sa.Index("demur_outcomes_missed", "model", "missed", "id"),
    sa.Index("demur_outcomes_in_turn", "model", "decided", "turn"),
)

# A model's watches as they stood after an outcome, from where they go on when a label comes out of turn.
checkpoints = Table(
    "demur_checkpoints",
    _metadata,
    Column("model", Text, primary_key=True),
    Column("decided", Double, primary_key=True),
    Column("turn", BigInteger, primary_key=True, autoincrement=False),
    Column("watches", Text, nullable=False),
)

hours = Table(
    "demur_hours",
    _metadata,
    Column("model", Text, primary_key=True),
    Column("hour", BigInteger, primary_key=True, autoincrement=False),
    *(Column(name, BigInteger, nullable=False) for name in COUNTS),
    Column("expected", Double, nullable=False),  # misses, of the answers that are `estimated`
)

# What an adaptive `model` became by learning each batch of labels: its new id, and now and then its file.
lessons = Table(
    "demur_lessons",
    _metadata,
    Column("id", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    Column("batch", BigInteger, nullable=False),
    Column("file", LargeBinary),
)


def turn_of(decision: Foreign, target: Foreign) -> Foreign:
    """Shuffles the rows that were decided together, as their file may be sorted. It takes numbers or SQL."""
    return decision * 2654435761 % 2**32 * 2**16 + target


def _from_1(connection: sa.Connection) -> None:
    """The watch took outcomes as they came. Their table is made again, as old SQLite cannot drop a column."""
    kept = [column.name for column in outcomes.c if column.name not in ("turn", "drawn")]
    connection.exec_driver_sql("CREATE TABLE demur_outcomes_1 AS SELECT * FROM demur_outcomes")
    outcomes.drop(connection)
    _metadata.create_all(connection)
    old = sa.table("demur_outcomes_1", *(sa.column(name, outcomes.c[name].type) for name in kept))
    rows = sa.select(old, turn_of(old.c.decision, old.c.target), decisions.c.drawn)
    rows = rows.join_from(old, decisions, old.c.decision == decisions.c.id)
    connection.execute(outcomes.insert().from_select([*kept, "turn", "drawn"], rows))
    connection.exec_driver_sql("DROP TABLE demur_outcomes_1")


# The step at place i takes a store from version i + 1 to the next. A new store is made at the last version.
MIGRATIONS: list[Callable[[sa.Connection], None]] = [_from_1]


def version() -> int:
    return len(MIGRATIONS) + 1


def version_in(connection: sa.Connection) -> int:
    """0 if the database holds no store."""
    if not sa.inspect(connection).has_table(about.name):
        return 0
    return int(connection.execute(sa.select(about.c.version)).scalar_one())


def migrate(connection: sa.Connection, salt: str) -> None:
    """Make the tables or bring them up to date, within the caller's transaction."""
    if not (stored := version_in(connection)):
        _metadata.create_all(connection)
        connection.execute(about.insert().values(version=version(), salt=salt))
    elif stored < version():
        for step in MIGRATIONS[stored - 1 :]:
            step(connection)
        connection.execute(about.update().values(version=version()))


# Opening a store, and its transactions. Writers take turns, in every process that shares it.

Address = str | os.PathLike[str]
WAIT = 10  # seconds, for another writer
_IDLE = 300  # seconds, after which PostgreSQL ends a writer that has stopped in its turn
_TURN = int.from_bytes(b"demur")  # names PostgreSQL's lock
_TAKE_TURN = (
    f"SET LOCAL lock_timeout = '{WAIT}s'; SET LOCAL idle_in_transaction_session_timeout = '{_IDLE}s'; "
    f"SELECT pg_advisory_xact_lock({_TURN})"
)
_MOST_PARAMETERS = 900  # SQLite before 3.32 allows 999
_CREDENTIALS = re.compile(r"(?:^|\s)(?:host|hostaddr|dbname|user|password|service)\s*=|:[^/\\]*@", re.I)
VALUES: sa.BindParameter[Foreign] = sa.bindparam("values", expanding=True)


class StoreError(OSError):
    """The store could not be read or written. What was being written is not in it."""


class Database:
    """`name` is its address with no password. `salt` is random, and the same for as long as it lasts."""

    def __init__(self, address: Address) -> None:
        self.name, self._turn, self._file = shown(address), threading.Lock(), file_of(address)
        self._engine = _sqlite(_url(address)) if self._file else _postgresql(_url(address))
        # SQLite removes its side files when the last connection closes.
        self._closing = weakref.finalize(self, self._engine.dispose)
        _databases.add(self)
        if self._file is None:
            self._open()
            return
        # A change of journal does not wait for other connections, so those who open a file take turns.
        self._file = self._file.absolute()
        with locked(self._file):
            if not self._file.exists():
                self._file.touch(0o600)  # it will hold users' rows
            self._identity = self._file.stat()
            self._open()
            self._run("PRAGMA journal_mode = WAL")

    def _open(self) -> None:
        with self.reading() as connection:
            stored, empty = version_in(connection), not sa.inspect(connection).get_table_names()
            if self._file and empty and connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal":
                raise StoreError(
                    f"{self.name} is a copy of a store whose rows were still in its -wal file. Put that file "
                    f"beside it as {self.name}-wal, or delete it to start afresh."
                )
        if stored > version():
            raise ValueError(
                f"The store {self.name} has version {stored}, and this demur knows {version()} at "
                "most. Upgrade demur."
            )
        if stored < version():
            with self.writing() as connection:
                migrate(connection, secrets.token_hex(16))
        with self.reading() as connection:
            self.salt: str = connection.execute(sa.select(about.c.salt)).scalar_one()

    def reading(self) -> AbstractContextManager[sa.Connection]:
        """A view of the store at one moment, which keeps no writer waiting."""
        return self._transaction("BEGIN" if self._file else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """When the block ends, what it wrote is on disk. If it fails, none of it is."""
        if not self._turn.acquire(timeout=WAIT):
            raise _failure(self.name, f"another writer has held it for {WAIT} seconds")
        try:
            with self._transaction("BEGIN IMMEDIATE" if self._file else _TAKE_TURN) as connection:
                yield connection
            if self._file:
                # The file is then whole by itself. If this fails, the -wal file still has everything.
                with suppress(StoreError):
                    self._run("PRAGMA wal_checkpoint(PASSIVE)")
        finally:
            self._turn.release()

    def probe(self) -> None:
        """Write, and change nothing."""
        with self.writing() as connection:
            for step in (1, -1):
                connection.execute(about.update().values(version=about.c.version + step))

    def close(self) -> None:
        self._engine.dispose()

    def forked(self) -> None:
        self._turn = threading.Lock()

    def _run(self, statement: str) -> None:
        with self._transaction(statement):
            pass

    @contextmanager
    def _transaction(self, opening: str) -> Iterator[sa.Connection]:
        if self._file and not (self._file.exists() and os.path.samestat(self._file.stat(), self._identity)):
            raise StoreError(
                f"The store {self.name} has been removed or replaced. Restore it, and start again."
            )
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(opening).close()
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            raise _failure(self.name, getattr(error, "orig", error)) from error


def _for_each(act: Callable[[Database], None]) -> None:
    for database in list(_databases):
        act(database)


# No connection may cross a fork: the child would think that it held the parent's locks.
_databases = weakref.WeakSet[Database]()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=partial(_for_each, Database.close), after_in_child=partial(_for_each, Database.forked)
    )


def among(
    connection: sa.Connection, query: sa.Select[Foreign], values: Sequence[object]
) -> Iterator[sa.Row[Foreign]]:
    """The rows of a query that compares a column with `VALUES`, however many those are."""
    parts = (values[at : at + _MOST_PARAMETERS] for at in range(0, len(values), _MOST_PARAMETERS))
    return chain.from_iterable(connection.execute(query, {VALUES.key: part}).all() for part in parts)


def last_id(connection: sa.Connection, table: sa.Table) -> int:
    return connection.execute(_greatest_id(table)).scalar() or 0


@cache
def _greatest_id(table: sa.Table) -> sa.Select[Foreign]:
    return sa.select(sa.func.max(table.c.id))


def shown(address: Address) -> str:
    """An address that may be printed."""
    url = _url(address)
    if not _is_url(address):
        return os.fspath(address)
    bare = sa.URL.create(url.drivername, url.username, None, url.host, url.port, url.database, url.query)
    return bare.difference_update_query(["password", "sslpassword"]).render_as_string()


def file_of(address: Address) -> Path | None:
    """The file that holds a store, unless a server does."""
    url = _url(address)
    return Path(url.database or "") if url.get_backend_name() == "sqlite" else None


def _is_url(address: Address) -> bool:
    return isinstance(address, str) and "://" in address


def _url(address: Address) -> sa.URL:
    if not _is_url(address) and not _CREDENTIALS.search(os.fspath(address)):
        return sa.URL.create("sqlite", database=os.fspath(address))
    try:
        url = sa.make_url(os.fspath(address))
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("sqlite", "postgresql", "postgres"):
        raise ValueError("A store is a file's name, or a URL such as postgresql://user@host/database.")
    return url


def _sqlite(url: sa.URL) -> sa.Engine:
    if (url.database or ":memory:") == ":memory:":
        raise ValueError("A store must outlast the process. Give a file's name.")
    path = Path(url.database or "").absolute()
    if not path.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot keep a store at {path}: there is no folder {path.parent}. Create it."
        )
    engine = sa.create_engine(
        url.set(database=str(path)),
        connect_args={"timeout": WAIT, "isolation_level": None},
        pool_timeout=WAIT,
        hide_parameters=True,
    )
    # On macOS, only a full sync reaches the disk itself.
    durable = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON"
    sa.event.listen(engine, "connect", lambda raw, _: raw.executescript(durable))
    return engine


def _postgresql(url: sa.URL) -> sa.Engine:
    extras.require("psycopg", "postgres")
    waits = {"connect_timeout": str(WAIT), "tcp_user_timeout": str(1000 * WAIT), "keepalives_idle": str(WAIT)}
    return sa.create_engine(
        url.set(drivername="postgresql+psycopg", query=waits | dict(url.query) | {"client_encoding": "utf8"}),
        pool_timeout=WAIT,
        isolation_level="READ COMMITTED",  # a writer must see what those before it in the queue wrote
        pool_pre_ping=True,
        hide_parameters=True,
    )


def _failure(name: str, cause: object) -> StoreError:
    why = str(cause).strip().partition("\n")[0].rstrip(".")
    return StoreError(f"Cannot use the store {name}: {why}. Check its address, and that it can be written.")


# A model's running totals, kept for each hour in which it decided.

HOUR = 3600
_NAMES = (*COUNTS, "expected")
_ADD = (
    hours.update()
    .where(hours.c.model == sa.bindparam("of"), hours.c.hour == sa.bindparam("at"))
    .values({name: hours.c[name] + sa.bindparam(f"more_{name}") for name in _NAMES})
)


class Changes:
    """Amounts to add to the totals, in the transaction that causes them."""

    def __init__(self) -> None:
        self._hours = defaultdict[int, Counter[str]](Counter)

    def at(self, time: float) -> Counter[str]:
        return self._hours[int(time // HOUR)]

    def write(self, connection: sa.Connection, model: str) -> None:
        for hour, amounts in self._hours.items():
            more = {f"more_{name}": amounts[name] for name in _NAMES}
            if not connection.execute(_ADD, {"of": model, "at": hour} | more).rowcount:
                first = {name: amounts[name] for name in _NAMES}
                connection.execute(hours.insert(), {"model": model, "hour": hour} | first)


def by_hour(connection: sa.Connection, model: str) -> dict[int, Counter[str]]:
    counted = connection.execute(hours.select().where(hours.c.model == model).order_by(hours.c.hour))
    return {row["hour"]: Counter({name: row[name] for name in _NAMES}) for row in counted.mappings()}
