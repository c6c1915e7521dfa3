"""What a model remembers of the file, or the named target, that it was fitted to."""

from dataclasses import dataclass

from demur.tables.columns.column import Column


@dataclass(frozen=True)
class Origin:
    """`names` are all the file's columns, `rows` counts the rows used, and `notes` say how it was read.

    `targets` are all of them, if this `target` is one of several. A target that was given in Python has no
    spelling and no range, and is not among the `names`.
    """

    target: Column
    names: tuple[str, ...]
    rows: int
    notes: tuple[str, ...] = ()
    group: str | None = None
    targets: tuple[Column, ...] = ()
