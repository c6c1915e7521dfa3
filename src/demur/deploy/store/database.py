"""Opening a store, and its transactions. Writers take turns, in every process that shares it."""

import os
import secrets
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from itertools import chain
from pathlib import Path

import sqlalchemy as sa

from demur._utils import Foreign, extras
from demur._utils.files import locked
from demur.deploy.store import schema

Address = str | os.PathLike[str]
_WAIT = 120  # seconds, for another writer
_TURN = int.from_bytes(b"demur")  # names PostgreSQL's lock
_MOST_PARAMETERS = 10_000
VALUES: sa.BindParameter[Foreign] = sa.bindparam("values", expanding=True)


class StoreError(OSError):
    """The store could not be read or written. What was being written is not in it."""


class Database:
    """`name` is its address with no password. `salt` is random, and the same for as long as it lasts."""

    def __init__(self, address: Address) -> None:
        self.name, self._turn = shown(address), threading.Lock()
        url = _url(address)
        self._sqlite = url.get_backend_name() == "sqlite"
        self._engine = _sqlite(url) if self._sqlite else _postgresql(url)
        # SQLite removes its side files when the last connection closes.
        self._closing = weakref.finalize(self, self._engine.dispose)
        with self.reading() as connection:
            stored = schema.version_in(connection)
        if stored > schema.version():
            raise ValueError(
                f"The store {self.name} has version {stored}, and this demur knows {schema.version()} at "
                "most. Upgrade demur."
            )
        if stored < schema.version():
            with self.writing() as connection:
                schema.migrate(connection, secrets.token_hex(16))
        with self.reading() as connection:
            self.salt: str = connection.execute(sa.select(schema.about.c.salt)).scalar_one()

    def reading(self) -> AbstractContextManager[sa.Connection]:
        """A view of the store at one moment, which keeps no writer waiting."""
        return self._transaction(
            "BEGIN" if self._sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        )

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """When the block ends, what it wrote is on disk. If it fails, none of it is."""
        opening = "BEGIN IMMEDIATE" if self._sqlite else f"SELECT pg_advisory_xact_lock({_TURN})"
        with self._turn, self._transaction(opening) as connection:
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, opening: str) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(opening)
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            raise _failure(self.name, getattr(error, "orig", error)) from error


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
    if not _is_url(address):
        return os.fspath(address)
    url = _url(address)
    bare = sa.URL.create(url.drivername, url.username, None, url.host, url.port, url.database, url.query)
    return bare.difference_update_query(["password", "sslpassword"]).render_as_string()


def file_of(address: Address) -> Path | None:
    """The file that holds a store, unless a server does."""
    url = _url(address)
    return Path(url.database or "") if url.get_backend_name() == "sqlite" else None


def _is_url(address: Address) -> bool:
    return isinstance(address, str) and "://" in address


def _url(address: Address) -> sa.URL:
    if not _is_url(address):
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
    # A change of journal does not wait for other connections, so those who open a new file take turns.
    if not (path.is_file() and path.stat().st_size):
        with locked(path):
            if not path.exists():
                path.touch(0o600)  # it will hold users' rows
            try:
                first = sqlite3.connect(path, _WAIT)
                first.execute("PRAGMA journal_mode = WAL")
                first.close()
            except sqlite3.Error as error:
                raise _failure(str(path), error) from error
    engine = sa.create_engine(
        url.set(database=str(path)),
        connect_args={"timeout": _WAIT, "isolation_level": None},
        hide_parameters=True,
    )
    sa.event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA synchronous = FULL"))
    return engine


def _postgresql(url: sa.URL) -> sa.Engine:
    extras.require("psycopg", "postgres")
    return sa.create_engine(
        url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10"} | dict(url.query)),
        isolation_level="READ COMMITTED",  # a writer must see what those before it in the queue wrote
        pool_pre_ping=True,
        hide_parameters=True,
    )


def _failure(name: str, cause: BaseException) -> StoreError:
    why = str(cause).strip().partition("\n")[0].rstrip(".")
    return StoreError(f"Cannot use the store {name}: {why}. Check its address, and that it can be written.")
