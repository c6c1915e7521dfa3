"""From the flags that ask for a promise to an estimator."""

import math
from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import typer

import demur
from demur.cli.console import Flags
from demur.cli.options import READING, SHAPING, Amount, DefaultShare, words

if TYPE_CHECKING:
    from demur.estimators.certified import Certified
    from demur.estimators.state import Promising
    from demur.evaluation import description

REGRESSORS = {
    "blend": "BlendedRegressor",
    "kernel": "KernelRidge",
    "linear": "LeastSquares",
    "huber": "HuberSVR",
    "epsilon": "EpsilonSVR",
    "sparse": "SparseKernelRegressor",
}
_OF_A_TOLERANCE = ("together", "answer", "miss_cost", "decline_cost")
_NOT_WITH_A_LIMIT = ("tolerance", "under", "over", "coverage", "relative", *_OF_A_TOLERANCE)
_NOT_ADAPTIVE = ("holdout", "confidence", "target_scale", "rises_with", "falls_with", *_OF_A_TOLERANCE)


def refuse(given: Mapping[str, object], why: str) -> None:
    """Refuse the first of these flags that was given."""
    for name, value in given.items():
        if value and not isinstance(value, DefaultShare):
            raise typer.BadParameter(f"--{name.replace('_', '-')} {why} Drop one.")


def tolerance_in(aim: SimpleNamespace) -> tuple[Any, bool | None]:
    """The argument `tolerance`, and whether it is relative. Both are None if no flag gave one."""
    amounts = [*(aim.tolerance or ()), *(aim.under or ()), *(aim.over or ())]
    if not amounts:
        return None, None
    if aim.coverage is not None:
        raise typer.BadParameter("Give --tolerance or --coverage, not both: each decides the other.")
    if len(kinds := {amount.relative for amount in amounts}) > 1:
        raise typer.BadParameter("Some tolerances are shares and some are not. Write all with a %, or none.")
    both, under, over = map(_by_name, (aim.tolerance, aim.under, aim.over))

    def of(name: str) -> Any:
        usual = both.get(name, both.get("", math.inf))
        sides = tuple(side.get(name, side.get("", usual)) for side in (under, over))
        return sides[0] if sides[0] == sides[1] else sides

    return _named({name: of(name) for name in both | under | over}), kinds.pop()


def estimator_for(request: SimpleNamespace, copies: bool | None = None) -> "Promising[Any]":
    flags, (tolerance, relative) = vars(request), tolerance_in(request)
    limited = bool(request.at_least or request.at_most)
    if limited:
        refuse(
            {name: flags[name] for name in _NOT_WITH_A_LIMIT},
            "does not go with a limit, whose answers are right or wrong however close.",
        )
    elif request.fail_reliability:
        raise typer.BadParameter("--fail-reliability is for a limit. Add --at-least or --at-most.")
    if request.adaptive:
        why = "does not go with --adaptive, which follows one target as it is, and holds for certain."
        refuse({name: flags[name] for name in _NOT_ADAPTIVE}, why)
    regressor = getattr(demur, REGRESSORS[request.model])(
        **{"alpha": "auto"} if request.model == "linear" else {}
    )
    common = {"gate": request.gate, "exempt": request.exempt or None, "each": request.each}
    common["spectrum"] = _spectrum(request.spectrum)
    common["target_range"] = None if (ends := (request.lowest, request.highest)) == (None, None) else ends
    if limited:
        passes = 0.95 if isinstance(request.reliability, DefaultShare) else request.reliability
        terms = limit_in(request.at_least, request.at_most)
        terms["reliability"] = (passes, request.fail_reliability or passes)
    else:
        terms = {
            "tolerance": tolerance,
            "coverage": request.coverage,
            "reliability": float(request.reliability),
        }
        terms["relative"] = request.relative or bool(relative)
    if request.adaptive:
        return demur.AdaptiveRegressor(regressor, **terms, **common)
    common |= {
        "confidence": float(request.confidence),
        "calibration": "holdout" if request.holdout else "auto",
        "copies": copies,
        "target_scale": request.target_scale or "auto",
        "monotone": _directions(request.rises_with or [], request.falls_with or []),
    }
    if limited:
        return demur.LimitChecker(regressor, **terms, **common)
    terms |= {"together": request.together, "answer": request.answer or "auto", "costs": _costs(request)}
    return demur.SelectiveRegressor(regressor, **terms, **common)


def limit_in(at_least: list[Amount] | None, at_most: list[Amount] | None) -> dict[str, Any]:
    return {"at_least": _named(_by_name(at_least)), "at_most": _named(_by_name(at_most))}


def _spectrum(text: str | None) -> tuple[str, ...] | str | bool:
    return "auto" if text is None else text != "none" and tuple(text.split(":"))


def _directions(rising: list[str], falling: list[str]) -> dict[str, int] | None:
    if both := set(rising) & set(falling):
        raise typer.BadParameter(f"{min(both)!r} is in both --rises-with and --falls-with. Drop one.")
    return dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1) or None


def _costs(request: SimpleNamespace) -> tuple[float, float] | None:
    if (costs := (request.miss_cost, request.decline_cost)) == (None, None):
        return None
    if None in costs:
        raise typer.BadParameter("--miss-cost and --decline-cost go together. Give both.")
    refuse({"reliability": request.reliability}, "does not go with costs, which choose it.")
    return costs


def _by_name(amounts: list[Amount] | None) -> dict[str, float]:
    return {amount.name: amount.value for amount in amounts or ()}


def _named(values: dict[str, Any]) -> Any:
    if "" in values and len(values) > 1:
        raise typer.BadParameter("Give one value for all the targets, or NAME=VALUE for each.")
    return values.get("", values or None)


# The user's own flags, in the commands that are printed for them.

_OF_ROWS = ("group", "no_group", "order", "shuffled", "weight", "key", "copies")
REMEMBERED = ("target", *SHAPING, *_OF_ROWS)  # by a model, from its fit


def for_adaptive(flags: Flags, *more: str) -> list[str]:
    """Those of a fit or a backtest that an adaptive model takes too, and `more`."""
    return words(flags, ("order", *SHAPING, *READING, *more), but=(*_NOT_ADAPTIVE, "adaptive"))


def report_flags(typed: Flags, fitted: Flags | None) -> "description.Flags":
    """From this command's flags, which say how to read its file, and those of the model's fit."""
    from demur.evaluation import description

    both = (fitted or {}) | {name: typed[name] for name in READING if name in typed}
    return description.Flags(
        words(both, (*REMEMBERED, *READING), but=["each"]) if fitted else (),
        for_adaptive(both, "key"),
        words(typed, ("target", *READING, "trust")),
        words(typed, ["trust"]),
    )


def remember(model: "Certified", flags: Flags) -> None:
    heads = (replace(head, origin=replace(head.origin, flags=flags)) for head in model.state_.heads)
    model.state_ = replace(model.state_, heads=tuple(heads))
