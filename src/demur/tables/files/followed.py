"""One table followed by the rows of another."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from demur.tables.columns.cells import Table
from demur.tables.columns.names import find_column
from demur.tables.files.opened import OpenFile

LATER = "\0later"  # a column that no table has, true for the rows of the second


def followed(first: OpenFile, second: OpenFile, name: str) -> OpenFile:
    """`second`, called `name`, needs the columns of `first`. Its others are left out."""
    try:
        matched = [find_column(second.names, column) for column in first.names]
    except ValueError as error:
        raise ValueError(f"{name} needs the same columns as the training file. {error}") from None
    types = zip(
        next(first.batches(1)).schema.types, next(second.batches(1)).select(matched).schema.types, strict=True
    )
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
