"""Checks of the arguments that the declining estimators share."""

import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any, TypeAlias, TypeVar

from demur._utils.options import option
from demur.tables.columns.names import find_column
from demur.tables.columns.targets import Name
from demur.tables.truth import Truth

Range = tuple[float, float]
Columns = str | int | Collection[str | int] | None
Ends = tuple[float | None, float | None]
TargetRange = Ends | Mapping[Any, Ends] | None
T = TypeVar("T")
ByTarget: TypeAlias = T | Mapping[Any, T]  # one value for all the targets, or one for each by name
ANY_VALUE = (-math.inf, math.inf)


def per_target(argument: str, value: Any, names: Sequence[Name]) -> list[Any]:
    """An argument's value for each target.

    It is one for all, or a dict by name. A lone target has no name.
    """
    if not isinstance(value, Mapping):
        return [value] * (len(names) or 1)
    if not names:
        if len(value) != 1:
            raise ValueError(f"{option(argument)} is given by name, but there is one target. Give one value.")
        return list(value.values())
    known = [str(name) for name in names]
    given = {find_column(known, str(name)): item for name, item in value.items()}
    return [given.get(name) for name in known]


def plain_names(exempt: Columns) -> tuple[str | int, ...]:
    return (exempt,) if isinstance(exempt, str | int) else () if exempt is None else tuple(exempt)


def check_gate(gate: object) -> float:
    if not (isinstance(gate, Real) and 1 <= float(gate) <= math.inf):
        raise ValueError(f"{option('gate')} must be a number from 1, or inf to turn it off, not {gate!r}.")
    return float(gate)


def range_of(stated: object, truth: Truth) -> Range:
    """The values that the target can take: as stated, or else from 0 if none of y is negative."""
    y = truth.value
    if stated is None:
        return (0.0, math.inf) if y.min() >= 0 else ANY_VALUE
    ends = list(stated) if isinstance(stated, tuple | list) else []
    ends = (
        [free if end is None else end for end, free in zip(ends, ANY_VALUE, strict=True)]
        if len(ends) == 2
        else []
    )
    if not (ends and all(isinstance(end, Real) for end in ends) and ends[0] < ends[1]):
        raise ValueError(
            f"target_range must be a pair (lowest, highest), with None for a free end, not {stated!r}."
        )
    if (outside := (y < ends[0]) | (y > ends[1])).any():
        raise ValueError(
            f"{outside.sum():,} true values, such as {y[outside][0]:g}, are outside the range stated for the "
            f"target, {ends[0]:g} to {ends[1]:g}. Mend them, or widen {option('target_range')}."
        )
    return float(ends[0]), float(ends[1])
