"""Codes for a missing value in a sample: those that are plain become gaps, and the rest get a warning."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from demur._utils.options import option
from demur.tables.batch import Batch
from demur.tables.columns.names import listing
from demur.tables.columns.schema import Schema
from demur.tables.columns.sentinels import among_codes, plain_codes, shown, suspect_codes
from demur.tables.truth import Truth

_ROWS = 50_000
Codes = tuple[float, ...]


def target_codes(truth: Truth) -> list[Codes]:
    """The plain codes of each target. A limit such as >999 is never one."""
    measured = np.where(truth.censored, np.nan, truth.value)
    return list(map(plain_codes, np.atleast_2d(measured.T)))


def without_codes(truth: Truth, codes: Sequence[Codes]) -> Truth:
    """The same, with NaN for each target's codes."""
    if not any(codes):
        return truth
    columns = truth.value.reshape(len(truth), -1).T
    coded = (
        np.column_stack(list(map(among_codes, columns, codes))).reshape(truth.value.shape) & ~truth.censored
    )
    return Truth.between(*(np.where(coded, np.nan, end) for end in (truth.value, truth.other_end)))


def notes_on_codes(
    schema: Schema, batch: Batch, targets: Sequence[str], codes: Sequence[Codes], given: Codes
) -> tuple[str, ...]:
    """A sentence on each code that was found, and on each number that may be one."""
    coded, suspects = defaultdict[float, list[str]](list), defaultdict[float, list[str]](list)
    for name, missing in [*zip(targets, codes, strict=True), *((c.name, c.missing) for c in schema.columns)]:
        for code in set(missing) - set(given):
            coded[code].append(name)
    step, firsts = len(batch) // _ROWS + 1, np.searchsorted(schema.sources, range(len(schema.columns)))
    measured = np.where(batch.truth.censored, np.nan, batch.y)[::step]
    numbers = [
        (c.name, batch.X[::step, j])
        for c, j in zip(schema.columns, firsts, strict=True)
        if c.kind == "number"
    ]
    for name, values in [*zip(targets, measured.reshape(len(measured), -1).T, strict=True), *numbers]:
        for code in suspect_codes(values):
            suspects[code].append(name)
    keep = f"If it is a real value, give {option('keep_codes', True)}."
    return (
        *(f"{shown(c)} in {listing(coded[c], 4)} is read as a missing value. {keep}" for c in sorted(coded)),
        *(
            f"{shown(c)} in {listing(suspects[c], 4)} is read as a number. If it stands for a missing value, "
            f"leave those cells empty, or read the file with {option('missing', [shown(c)])}."
            for c in sorted(suspects)
        ),
    )
