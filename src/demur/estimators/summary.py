"""A model's promise and columns as plain data, for programs."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from demur.estimators.life import Promising
from demur.promises.ledger import Ledger
from demur.promises.promise import Statement
from demur.tables.columns.targets import Name
from demur.tables.sources.origin import Origin

Summary = dict[str, Any]
_TERMS = (
    "certified",
    "tolerance",
    "relative",
    "coverage",
    "reliability",
    "confidence",
    "exact",
    "rows",
    "per",
    "effective_rows",
    "shares",
    "stretches",
    "bad_rows",
    "bad_passes",
    "costs",
)


def terms(promise: Statement | Mapping[Name, Statement]) -> Summary:
    if isinstance(promise, Mapping):
        return {"text": str(promise), "targets": {str(name): terms(part) for name, part in promise.items()}}
    known = {*vars(promise), "certified", "coverage"}
    return {"text": str(promise)} | {name: getattr(promise, name) for name in _TERMS if name in known}


def ledger_terms(ledger: Ledger) -> Summary:
    return asdict(ledger) | {"allowance": ledger.allowance, "left": ledger.left}


def origin_of(model: object) -> Origin | None:
    return model.state_.origin if isinstance(model, Promising) and model.__sklearn_is_fitted__() else None


def target_of(model: object) -> str | None:
    """The name of its target, or of the first of several."""
    return next(iter(origin.target_names), None) if (origin := origin_of(model)) else None
