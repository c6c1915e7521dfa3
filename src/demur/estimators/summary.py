"""A model's promise and columns as plain data, for programs."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from demur.estimators.several import heads_of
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
)


def terms(promise: Any) -> Summary:
    if isinstance(promise, Mapping):
        return {"text": str(promise), "targets": {str(name): terms(own) for name, own in promise.items()}}
    return {"text": str(promise)} | {
        name: getattr(promise, name) for name in _TERMS if hasattr(promise, name)
    }


def ledger_terms(ledger: Any) -> Summary:
    return asdict(ledger) | {"allowance": ledger.allowance, "left": ledger.left}


def origin_of(model: Any) -> Origin | None:
    if hasattr(model, "parts_"):
        return heads_of(model.parts_)[0].origin
    return model.stream_.origin if hasattr(model, "stream_") else None
