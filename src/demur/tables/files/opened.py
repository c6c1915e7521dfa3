"""An opened table, and the user's say in how it is read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import pyarrow as pa

from demur.tables.columns.cells import Table, stated_unit
from demur.tables.columns.names import find_column
from demur.tables.columns.numbers import differ
from demur.tables.columns.spelling import Speller, check_decimal
from demur.tables.files.notes import Note


@dataclass(frozen=True)
class Layout:
    """What the user says about a file. Whatever is None is worked out from the file."""

    sheet: str | int | None = None
    header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    day_first: bool | None = None

    def __post_init__(self) -> None:
        check_decimal(self.decimal)


@dataclass(frozen=True)
class Dialect:
    """How delimited text is written. `marked` text has a byte-order mark, by which Excel knows UTF-8.

    In a workbook, the text in the columns of `numbers` may become numbers though that loses its last zeros.
    """

    delimiter: str = ","
    decimal: str = "."
    marked: bool = False
    numbers: frozenset[str] = frozenset()


PLAIN = Dialect()


@dataclass
class OpenFile:
    """A table that can be read many times. `notes` gains the skipped and ragged rows after a full pass."""

    names: list[str]
    notes: list[Note]
    read: Callable[[int], Iterator[pa.Table]]
    # A temporary copy of a stream lives as long as its source does.
    spool: object = field(default=None, repr=False)
    dialect: Dialect = PLAIN

    def batches(self, rows: int) -> Iterator[pa.Table]:
        """Frames of at most `rows` rows, in order. A table with no rows gives one empty frame."""
        if rows < 1:
            raise ValueError(f"rows must be at least 1, not {rows}.")
        empty = True
        for batch in self.read(rows):
            empty = False
            yield batch
        if empty:
            yield pa.table({name: pa.array([], pa.string()) for name in self.names})

    def own_dialect(self, decimal: str | None) -> Dialect:
        """The dialect with its decimal mark, which the opening rows show unless `decimal` gives it."""
        usual = "," if self.dialect.delimiter == ";" else "."
        shown = decimal or Speller(Table(next(self.batches(1000)))).table_mark
        return replace(self.dialect, decimal=shown or usual)

    def whole(self) -> pa.Table:
        try:
            return pa.concat_tables(self.batches(65_536), promote_options="permissive")
        except pa.ArrowTypeError as error:
            raise ValueError(f"The files disagree on a column's type: {error}. Save them alike.") from error


def check_units(first: pa.Schema, second: pa.Schema, name: str) -> None:
    """Refuse to join tables whose columns, which are in one order, are stated to be in different units."""
    for ours, theirs in zip(first, second, strict=True):
        if differ(unit := stated_unit(ours), other := stated_unit(theirs)):
            raise ValueError(f"{ours.name!r} is in {other} in {name}, and in {unit} before it. Convert it.")


# One table followed by the rows of another.

LATER = "\0later"  # a column that no table has, true for the rows of the second


def followed(first: OpenFile, second: OpenFile, name: str) -> OpenFile:
    """`second`, called `name`, needs the columns of `first`. Its others are left out."""
    try:
        matched = [find_column(second.names, column) for column in first.names]
    except ValueError as error:
        raise ValueError(f"{name} needs the same columns as the training file. {error}") from None
    schemas = next(first.batches(1)).schema, next(second.batches(1)).select(matched).schema
    check_units(*schemas, name)
    types = zip(*(schema.types for schema in schemas), strict=True)
    unlike = [i for i, (ours, theirs) in enumerate(types) if ours != theirs]

    def read(size: int) -> Iterator[pa.Table]:
        for later, file, columns in ((False, first, first.names), (True, second, matched)):
            for frame in file.read(size):
                frame = (
                    frame.select(columns)
                    .rename_columns(first.names)
                    .replace_schema_metadata(frame.schema.metadata)
                )
                for i in unlike:
                    texts, codes = Table(frame).cells(i).distinct
                    frame = frame.set_column(i, first.names[i], pa.array(texts, pa.string()).take(codes))
                yield frame.append_column(LATER, pa.repeat(later, len(frame)))

    return replace(
        first,
        names=[*first.names, LATER],
        read=read,
        spool=(first.spool, second.spool) if first.spool or second.spool else None,
    )
