"""Numbers that stand for a missing value, such as -9.99 or 9999."""

import re
from collections.abc import Iterable, Iterator
from numbers import Real

import numpy as np

from demur._utils import Array, Foreign

_DEPTH = 3  # codes at one end, as with -7, -8 and -9 in a survey
_USUAL = re.compile(
    r"-\d00+|-?9\.?9[9.]*(?:[5-8]|25)?|-[789]|-?([78])\1\1+|-77|-88|-3276[78]|32767|65535|-?214748364[78]"
    r"|-?[\d.]+e\+[23]\d"
)
_NINES = (-99999.0, -9999.0, -999.0)


def check_codes(missing: Foreign) -> tuple[float, ...]:
    """The argument `missing`: a number, or several."""
    codes = list(missing) if isinstance(missing, Iterable) else [] if missing is None else [missing]
    if not all(isinstance(code, Real) and np.isfinite(float(code)) for code in codes):
        raise ValueError(
            f"missing must list the numbers that stand for a gap, such as [-999], not {missing!r}."
        )
    return tuple(map(float, codes))


def certain_codes(values: Array) -> tuple[float, ...]:
    """The `likely_codes` that cannot be real: negative among amounts, or the end of what a machine holds."""
    codes = likely_codes(values)
    amounts = bool(codes) and not (values[~among_codes(values, codes)] < 0).any()
    return tuple(code for code in codes if (amounts and code < 0) or abs(code) >= 2**31 - 1)


def likely_codes(values: Array) -> tuple[float, ...]:
    """The numbers that look like codes: the usual ones, and -1 among much larger amounts.

    A cap is a round positive number that the other values run up to, so it is never one. Nor is 0.
    """
    known = values[np.isfinite(values)]
    if len(known) < 7:
        return ()
    repeated_end = max(np.count_nonzero(known == end) for end in (known.min(), known.max())) > 1
    if not (repeated_end or np.isin(_NINES, known).any()):
        return ()
    usual = {code for code in suspect_codes(known) if _is_usual(code) or (code == -1 and _amounts(known))}
    if len(nines := np.intersect1d(_NINES, known)):
        # Among real values on both sides of it, a code shows only by how often it comes.
        others = np.unique(known[~np.isin(known, nines)], return_counts=True)[1]
        usual |= {
            float(code) for code in nines if (known == code).sum() > 5 * np.quantile(np.r_[1, others], 0.99)
        }
    return tuple(sorted(usual))


def _is_usual(code: float) -> bool:
    return bool(_USUAL.fullmatch(f"{code:.10g}"))


def _amounts(values: Array) -> bool:
    """Whether -1 stands out among them. As a real value, it would be no commoner than 1."""
    near_one = np.count_nonzero((values > 0) & (values < 1.5))
    stands_out = np.count_nonzero(values == -1) > near_one + 4 * np.sqrt(near_one)
    return bool(stands_out and np.median(values[values >= 0]) >= 5)


def suspect_codes(values: Array) -> Iterator[float]:
    """The numbers that are repeated at either end of a column, apart from all the others."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < 5:
        return
    many = len(distinct) > 10
    # Codes at the far end must not count towards the spread of the real values.
    trim = _DEPTH if many else 0
    for ends, repeats, lowest in ((distinct, counts, True), (distinct[::-1], counts[::-1], False)):
        for depth in range(_DEPTH if many else 1, 0, -1):
            codes, inner, nearest = as_typed(ends[:depth]).tolist(), ends[depth - 1], ends[depth]
            # Halves cannot overflow.
            apart = abs(inner / 2 - nearest / 2) > abs(nearest / 2 - ends[-1 - trim] / 2)
            usual = all(_is_usual(code) and (code < 0) == lowest for code in codes)
            only_negative = lowest and inner < 0 <= nearest and (many or apart)
            if usual:
                suspect = only_negative or apart or (many and nearest / inner < 0.5)
            else:
                suspect = (many and apart) or (only_negative and (depth == 1 or apart))
            if suspect and repeats[:depth].min() >= (2 if usual else max(3, len(values) / 200)):
                yield from codes
                break


def as_typed(values: Array) -> Array:
    """The numbers as they were typed, where single precision has turned the likes of 0.3 into 0.30000001."""
    with np.errstate(all="ignore"):
        if not len(blurred := np.flatnonzero((values.astype(np.float32) == values) & (values % 1 > 0))):
            return values
    typed, single = values.copy(), values[blurred]
    for digits in (7, 6):
        scale = 10.0 ** (digits - 1 - np.floor(np.log10(np.abs(single))))
        same = (short := np.round(single * scale) / scale).astype(np.float32) == single
        typed[blurred[same]] = short[same]
    return typed


def among_codes(values: Array, codes: tuple[float, ...]) -> Array:
    """A code such as -9.99 is another number in a column of single precision, so both are looked for."""
    return np.isin(values, [*codes, *np.clip(codes, -3e38, 3e38).astype(np.float32).tolist()])


def shown(code: float) -> float:
    return int(code) if code % 1 == 0 and abs(code) < 1e15 else code
