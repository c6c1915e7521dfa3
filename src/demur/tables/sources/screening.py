"""Codes for a missing value in a sample: one that cannot be real is a gap, and others are pointed out."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from demur._utils import Array
from demur._utils.options import option
from demur.tables.batch import Batch
from demur.tables.columns.names import listing
from demur.tables.columns.schema import Schema
from demur.tables.columns.sentinels import among_codes, certain_codes, likely_codes, shown, suspect_codes
from demur.tables.truth import Truth

_ROWS = 50_000
Codes = tuple[float, ...]


def target_codes(truth: Truth, targets: Sequence[str], given: Codes) -> list[Codes]:
    """Each target's codes. One that could be real is refused, as either guess can make a promise false."""
    found = []
    for name, values in zip(targets, np.atleast_2d(measured(truth).T), strict=True):
        values = values[~among_codes(values, given)]
        certain = certain_codes(values)
        for code in (code for code in likely_codes(values) if code not in certain):
            raise ValueError(
                f"{name!r} is {shown(code)} in {among_codes(values, (code,)).sum():,} rows, which may be a "
                "real value or a code for a missing one. If it is a code, give "
                f"{option('missing', [shown(code)])}. If it is real, give {option('keep_codes', True)}."
            )
        found.append(given + certain)
    return found


def measured(truth: Truth) -> Array:
    """A limit such as >999 is never a code."""
    return np.where(truth.censored, np.nan, truth.value)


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
    y = measured(batch.truth)[::step]
    numbers = [
        (c.name, batch.X[::step, j])
        for c, j in zip(schema.columns, firsts, strict=True)
        if c.kind == "number"
    ]
    for name, values in [*zip(targets, y.reshape(len(y), -1).T, strict=True), *numbers]:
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
