"""Codes for a missing value in a sample: one that cannot be real is a gap, and others are pointed out."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from demur._utils.options import option
from demur.tables.batch import Batch
from demur.tables.columns.names import listing
from demur.tables.columns.schema import Schema
from demur.tables.columns.sentinels import shown, suspect_codes
from demur.tables.columns.targets import Target

_ROWS = 50_000
Codes = tuple[float, ...]


def notes_on_codes(schema: Schema, batch: Batch, targets: Sequence[Target], given: Codes) -> tuple[str, ...]:
    """A sentence on each code that was found, and on each number that may be one."""
    coded, suspects = defaultdict[float, list[str]](list), defaultdict[float, list[str]](list)
    for column in (*(target.column for target in targets), *schema.columns):
        for code in set(column.missing) - set(given):
            coded[code].append(column.name or "y")
    step, firsts = len(batch) // _ROWS + 1, np.searchsorted(schema.sources, range(len(schema.columns)))
    y, names = batch.truth.measured[::step], [target.name or "y" for target in targets]
    numbers = [
        (c.name, batch.X[::step, j])
        for c, j in zip(schema.columns, firsts, strict=True)
        if c.kind == "number"
    ]
    for name, values in [*zip(names, y.reshape(len(y), -1).T, strict=True), *numbers]:
        for code in suspect_codes(values):
            suspects[code].append(name)
    keep = f"If it is a real value, give {option('keep_codes', True)}."
    return (
        *(f"{shown(c)} in {listing(coded[c], 4)} is read as a missing value. {keep}" for c in sorted(coded)),
        *(
            f"{shown(c)} in {listing(suspects[c], 4)} is read as a number. If it stands for a missing value, "
            f"give {option('missing', [shown(c)])}."
            for c in sorted(suspects)
        ),
    )
