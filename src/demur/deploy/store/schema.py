"""The store's tables, and the steps that bring an older store up to them. Times are seconds since 1970."""

from collections.abc import Callable

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Table, Text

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

# A decision set against its label, in the order in which the watch took them.
outcomes = Table(
    "demur_outcomes",
    _metadata,
    Column("model", Text, primary_key=True),
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("decision", BigInteger, nullable=False, index=True),
    Column("target", Integer, nullable=False),
    Column("batch", BigInteger, nullable=False),
    Column("decided", Double, nullable=False),
    Column("labelled", Double, nullable=False),
    Column("prediction", Double),  # null if it was declined
    Column("segment", Integer),
    Column("unit", BigInteger),
    Column("missed", Boolean, nullable=False),
    Column("tested", Boolean, nullable=False),
    sa.Index("demur_outcomes_by_batch", "model", "batch"),
    sa.Index("demur_outcomes_missed", "model", "missed", "id"),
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

# The step at place i takes a store from version i + 1 to the next. A new store is made at the last version.
MIGRATIONS: list[Callable[[sa.Connection], None]] = []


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
