"""Numbers that may stand for a missing value, such as -9.99 or 9999."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from demur._utils import Array
from demur._utils.options import option
from demur.tables.batch import Batch
from demur.tables.columns.names import listing
from demur.tables.columns.schema import Schema

_ROWS = 50_000
_DEPTH = 3  # codes at one end, as with -7, -8 and -9 in a survey
_USUAL = re.compile(r"-\d00+|-?9\.?9[9.]*[78]?|-9")


def sentinel_doubts(schema: Schema, batch: Batch, targets: Sequence[str] = ()) -> tuple[str, ...]:
    """A sentence on each suspect number. `targets` are named if the rows come from a file."""
    step, found = len(batch) // _ROWS + 1, defaultdict[float, list[str]](list)
    firsts = np.searchsorted(schema.sources, range(len(schema.columns)))
    columns = [
        (c.name, batch.X[::step, j])
        for c, j in zip(schema.columns, firsts, strict=True)
        if c.kind == "number"
    ]
    truths = batch.y[::step].reshape(len(batch.y[::step]), -1).T
    for name, values in [*zip(targets or ["y"] * len(truths), truths, strict=True), *columns]:
        for code in gap_codes(values):
            found[code].append(name)

    def doubt(code: float) -> str:
        shown = int(code) if code % 1 == 0 and abs(code) < 1e15 else code
        remedy = f"add {option('missing', [shown])}" if targets else "replace it with NaN"
        return f"{shown} in {listing(found[code], 4)} may stand for a missing value. If so, {remedy}."

    return tuple(map(doubt, sorted(found)))


def gap_codes(values: Array) -> Iterator[float]:
    """The numbers that are repeated at either end of a column, apart from all the others."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < 5:
        return
    many = len(distinct) > 10
    # Codes at the far end must not count towards the spread of the real values.
    trim = _DEPTH if many else 0
    for ends, repeats, lowest in ((distinct, counts, True), (distinct[::-1], counts[::-1], False)):
        for depth in range(_DEPTH if many else 1, 0, -1):
            codes, inner, nearest = [_short(v) for v in ends[:depth]], ends[depth - 1], ends[depth]
            # Halves cannot overflow.
            apart = abs(inner / 2 - nearest / 2) > abs(nearest / 2 - ends[-1 - trim] / 2)
            usual = all(_USUAL.fullmatch(f"{code:.10g}") and (code < 0) == lowest for code in codes)
            only_negative = lowest and inner < 0 <= nearest and (many or apart)
            if usual:
                suspect = only_negative or apart or (many and nearest / inner < 0.5)
            else:
                suspect = (many and apart) or (only_negative and (depth == 1 or apart))
            if suspect and repeats[:depth].min() >= (2 if usual else max(3, len(values) / 200)):
                yield from codes
                break


def _short(value: float) -> float:
    """The number as it was typed, if it has been through single precision."""
    single = np.float32(np.clip(value, -3e38, 3e38))
    return float(str(single)) if float(single) == value and abs(value) % 1 else float(value)
