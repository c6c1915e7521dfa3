"""Results for each value or band of a column, which the promise need not cover."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy import special

from demur._utils import Array, Index
from demur.promises.checks import Answers, Check, holm_marked
from demur.promises.promise import Statement
from demur.tables.columns.bands import are_amounts, band_edges, band_names


@dataclass(frozen=True)
class Grouping:
    """Each row's place among the `labels`. They are `ordered` if they are bands or periods."""

    labels: list[str]
    codes: Array
    ordered: bool

    @classmethod
    def of(cls, values: Array, name: str = "") -> Self:
        """A group for each value, or for each band if they are many different numbers."""
        if values.dtype.kind in "iuf" and are_amounts(name, values):
            return cls.bands(values)
        places: dict[str, int] = {}
        cells = values if values.dtype.kind in "OSU" else values.astype(str)
        codes = np.fromiter((places.setdefault(str(cell), len(places)) for cell in cells.tolist()), np.intp)
        return cls(list(places), codes, ordered=False)

    @classmethod
    def bands(cls, numbers: Array) -> Self:
        names = band_names(edges := band_edges(numbers))
        codes = np.where(np.isfinite(numbers), np.searchsorted(edges, numbers, "right"), len(names))
        return cls([*names, ""], codes, ordered=True)

    def __getitem__(self, rows: Index) -> Self:
        return replace(self, codes=self.codes[rows])

    def members(self) -> list[tuple[str, Array]]:
        """Each label that has rows, and those rows."""
        ends = np.cumsum(np.bincount(self.codes, minlength=len(self.labels)))
        rows = np.split(np.argsort(self.codes, kind="stable"), ends[:-1])
        return [(label, inside) for label, inside in zip(self.labels, rows, strict=True) if len(inside)]


def check_groups(promise: Statement, answers: Answers, grouping: Grouping) -> list[Check]:
    """Test each group as if the promise were for it. Bands stay in order, and the others are `ranked`."""
    terms = promise.least_reliability, promise.confidence
    checks = [
        _some(answers, rows).check(label, np.arange(len(rows)), *terms) for label, rows in grouping.members()
    ]
    checks = holm_marked(checks, promise.confidence)
    return checks if grouping.ordered else ranked(checks, promise.least_reliability)


def ranked(checks: list[Check], reliability: float) -> list[Check]:
    """By the evidence against each, the strongest first."""
    return sorted(checks, key=lambda one: (not one.broken, _chance(one, reliability), -one.rows, one.label))


def falling_short(checks: list[Check], promise: Statement) -> list[Check]:
    """The groups that a reader must hear of, the worst first.

    A group whose rows all count as one can fail no test. It is named all the same if most of many answers
    missed.
    """
    least, level = promise.least_reliability, (1 - promise.confidence) / max(len(checks), 1)
    short = [c for c in checks if c.broken or (2 * c.within < c.answered and _chance(c, least) <= level)]
    return ranked(short, least)


def _chance(check: Check, reliability: float) -> float:
    """That of so few right answers, were each independent and the promise only just true."""
    return float(special.bdtr(check.within, check.answered, reliability))


def _some(answers: Answers, rows: Array) -> Answers:
    parts = {field.name: getattr(answers, field.name) for field in fields(answers)}
    return replace(answers, **{name: part[rows] for name, part in parts.items() if part is not None})
