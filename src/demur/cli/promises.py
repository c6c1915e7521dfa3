"""Stating a model's promise and changing it: `demur show`, `calibrate` and `retarget`."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import demur
from demur.cli.console import Summary, Voice, count, grid
from demur.cli.inputs import Labelled, check_outputs, load_model, origin_of, read_labelled
from demur.cli.options import Tolerance
from demur.columns.column import Column
from demur.columns.schema import Schema
from demur.files.opened import Layout
from demur.promises.policy import UncertifiedWarning
from demur.promises.promise import Promise
from demur.report.gather import describe, retarget_command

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
)
_OFFERS_SHOWN = 7


def terms(promise: Promise) -> Summary:
    return {"text": str(promise)} | {name: getattr(promise, name) for name in _TERMS}


def columns_table(schema: Schema, target: Column | None) -> str:
    columns = [replace(target, kind="target")] if target else []
    cells = [(column.name, column.kind, column.note) for column in (*columns, *schema.columns)]
    plain = [row for row in cells if row[1:] == ("number", "")]
    if len(plain) > 20:
        cells = [row for row in cells if row[1:] != ("number", "")]
        cells.append((f"{len(plain):,} others", "number", ""))
    return grid(("column", "read as", "note"), cells, "<<<")


def announce(voice: Voice, model: Any, path: Path) -> Summary:
    """Print the promise and the others on offer, and return all that is known of the model."""
    promise, offers = model.promise_, model.offers_
    voice.say()
    voice.say(str(promise), "bold")
    if any(offer != promise for offer in offers):
        steps = min(len(offers), _OFFERS_SHOWN) - 1
        shown = [offers[round(i * (len(offers) - 1) / (steps or 1))] for i in range(steps + 1)]
        voice.say(
            f"\nOn offer, with at least {100 * promise.reliability:g}% of answers within the tolerance:"
        )
        cells = [(f"{offer.coverage:.0%}", offer.band.short) for offer in shown]
        voice.say(grid(("rows answered", "tolerance"), cells, ">>"))
        voice.say("These hold all at once, so you may pick any.")
        voice.say(f"To switch: {retarget_command(path, next(offer for offer in offers if offer != promise))}")
    if not promise.certified:
        voice.warn("No promise could be certified, so this model declines every row.")
    return _contents(model) | {"promise": terms(promise), "offers": [terms(offer) for offer in offers]}


def _contents(model: Any) -> Summary:
    origin, schema = origin_of(model), getattr(model, "schema_", None)
    return {
        "regressor": describe(model),
        "target": origin and origin.target.name,
        "columns": [
            {"name": c.name, "kind": c.kind, "note": c.note} for c in (schema.columns if schema else ())
        ],
        "notes": list(origin.notes) if origin else [],
    }


def leave_promise_to_announce() -> None:
    warnings.simplefilter("ignore", UncertifiedWarning)


def show(voice: Voice, path: Path) -> Summary:
    model = demur.load(path)
    origin = origin_of(model)
    voice.say(describe(model))
    if origin:
        voice.say(f"Predicts {origin.target.name!r}, from {count(origin.rows)}.")
        for note in origin.notes:
            voice.say(f"  {note}")
    if hasattr(model, "schema_"):
        voice.say("\n" + columns_table(model.schema_, origin.target if origin else None))
    summary = announce(voice, model, path) if hasattr(model, "promise_") else _contents(model)
    return {"model": str(path), "rows": origin and origin.rows} | summary


def recalibrate(voice: Voice, model: Any, rows: Labelled) -> None:
    leave_promise_to_announce()
    with voice.working(f"Calibrating on {count(len(rows.y))}"):
        model.calibrate(rows.features, rows.y, rows.groups)


def calibrate(
    voice: Voice,
    path: Path,
    file: Path,
    layout: Layout,
    output: Path,
    target: str | None,
    group: str | None,
    copies: bool | None,
) -> Summary:
    check_outputs([output], [path, file])
    model = load_model(path, promising=True)
    if copies is not None:
        model.set_params(copies=copies)
    recalibrate(
        voice, model, read_labelled(voice, model.schema_, origin_of(model), file, layout, target, group)
    )
    return _saved(voice, model, output)


def retarget(
    voice: Voice, path: Path, tolerance: Tolerance | None, coverage: float | None, output: Path
) -> Summary:
    check_outputs([output], [path])
    model = load_model(path, promising=True)
    if tolerance and tolerance.relative != model.promise_.relative:
        raise ValueError(
            "This model's tolerance is in the target's units. Drop the %, or fit again with that tolerance."
            if tolerance.relative
            else "This model's tolerance is a share of the true value. Write it with a %, such as 10%."
        )
    leave_promise_to_announce()
    model.retarget(tolerance=tolerance.value if tolerance else None, coverage=coverage)
    return _saved(voice, model, output)


def _saved(voice: Voice, model: Any, output: Path) -> Summary:
    demur.save(model, output)
    voice.note(f"Wrote {output}")
    return {"model": str(output)} | announce(voice, model, output)
