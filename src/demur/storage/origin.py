"""What the command line remembers of the file that a model was fitted to."""

from dataclasses import dataclass

from demur.columns.column import Column


@dataclass(frozen=True)
class Origin:
    """Kept on a model as `_origin`. A model fitted from Python has none.

    `names` are all the training file's columns, `rows` counts the rows used, and `notes` say how it was read.
    """

    target: Column
    names: tuple[str, ...]
    rows: int
    notes: tuple[str, ...] = ()
    group: str | None = None
