"""Stating a model's promise and changing it: `demur show`, `calibrate` and `retarget`."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import demur
from demur.cli.console import Summary, Voice, count, grid
from demur.cli.inputs import (
    Labelled,
    check_outputs,
    load_certified,
    read_labelled,
    read_pool,
)
from demur.cli.options import ModelFile
from demur.estimators.certified import Certified
from demur.estimators.declining import Declining
from demur.estimators.fitted import Head
from demur.estimators.learners.logs import LogPredictor
from demur.estimators.selective import offers_of
from demur.estimators.state import Promising, ledger_terms, origin_of, promises_of, target_of, terms
from demur.evaluation.findings import describe, retarget_command
from demur.promises.policy import UncertifiedWarning
from demur.promises.promise import Promise, percent
from demur.promises.segments import PerSegment
from demur.tables.columns.names import listing
from demur.tables.columns.schema import Schema
from demur.tables.files.opened import Layout
from demur.tables.source import Origin

_OFFERS_SHOWN, _SEGMENTS_SHOWN = 7, 30


def columns_table(schema: Schema, origin: Origin | None) -> str:
    columns = [replace(t.column, kind="target") for t in (origin.targets if origin else ()) if t.name]
    cells = [(column.name, column.kind, column.note) for column in (*columns, *schema.columns)]
    plain = [row for row in cells if row[1:] == ("number", "")]
    if len(plain) > 20:
        cells = [row for row in cells if row[1:] != ("number", "")]
        cells.append((f"{len(plain):,} others", "number", ""))
    return grid(("column", "read as", "note"), cells, "<<<")


def announce(voice: Voice, model: Promising[Any], path: Path) -> Summary:
    """Print the promise and the others on offer, and return all that is known of the model."""
    summary = _contents(model) | {"promise": terms(model.promise_)}
    if isinstance(model, demur.AdaptiveRegressor):
        voice.say(f"\n{model.promise_}", "bold")
        voice.say(str(model.ledger_))
        for label, ledger in model.ledgers_.items():
            voice.say(f"{label}: {ledger}")
        voice.say(model.state_.follower.outlook)
        ledgers = {label: ledger_terms(ledger) for label, ledger in model.ledgers_.items()}
        return summary | {"ledger": ledger_terms(model.ledger_), "ledgers": ledgers}
    if not (state := model.state_).names:
        return summary | _announce_one(voice, state.heads[0], path, "")
    heads = zip(map(str, state.names), state.heads, strict=True)
    return summary | {"targets": {name: _announce_one(voice, head, path, name) for name, head in heads}}


def _announce_one(voice: Voice, head: Head, path: Path, name: str) -> Summary:
    promise, offers = head.policy.promise, offers_of(head)
    voice.say(f"\n{name}: {promise}" if name else f"\n{promise}", "bold")
    if isinstance(head.model.predictor, LogPredictor):
        voice.say("The target is modelled in logs, and answered in its own units.")
    if head.model.goal and head.model.goal.window:
        voice.say(
            "Each answer is the number likeliest to be within the tolerance. --answer mean gives the mean."
        )
    segments = promises_of(head.policy)
    if isinstance(head.policy, PerSegment):
        voice.say("\n" + _segments_table(head.policy))
    if any(offer != promise for offer in offers) and not name:
        steps = min(len(offers), _OFFERS_SHOWN) - 1
        spread = {round(i * (len(offers) - 1) / (steps or 1)) for i in range(steps + 1)}
        shown = [offer for i, offer in enumerate(offers) if i in spread or offer == promise]
        others = [offer for offer in shown if offer != promise]
        nearest = min(others, key=lambda offer: abs(offer.coverage - promise.coverage))
        voice.say(
            f"\nOn offer, with at least {percent(promise.reliability)} of answers within the tolerance:"
        )
        cells = [
            (f"{offer.coverage:.0%}", offer.band.short, "its own" if offer == promise else "")
            for offer in shown
        ]
        voice.say(grid(("rows answered", "tolerance", ""), cells, ">><"))
        voice.say("These hold all at once, so you may pick any.")
        voice.say(f"To switch: {retarget_command(path, nearest)}")
    if not promise.certified:
        voice.warn(
            f"No promise could be certified{f' for {name!r}' if name else ''}, "
            "so this model declines every row. "
            "A lower --reliability asks for less."
        )
    return {
        "offers": [terms(offer) for offer in offers],
        "segments": {str(v): terms(p) for v, p in segments.items()},
    }


def _segments_table(policy: PerSegment) -> str:
    cells, pooled = [], np.bincount(policy.policy_of) > 1
    for value, home in zip(policy.segments.values, policy.policy_of, strict=True):
        promise = policy.policies[home].promise
        state = "declined" if not promise.certified else "pooled" if pooled[home] else ""
        band = promise.band.short if promise.certified and isinstance(promise, Promise) else ""
        cells.append((str(value) or "(empty)", f"{promise.coverage:.0%}", band, state))
    cells.sort(key=lambda row: bool(row[3]))
    rest = (
        f"\n  and {len(cells) - _SEGMENTS_SHOWN:,} more (see --json)" if len(cells) > _SEGMENTS_SHOWN else ""
    )
    header = (
        policy.segments.name,
        "rows answered",
        "tolerance" if isinstance(policy.promise, Promise) else "",
        "",
    )
    return grid(header, cells[:_SEGMENTS_SHOWN], "<>><") + rest


def _contents(model: object) -> Summary:
    origin, schema = origin_of(model), getattr(model, "schema_", None)
    return {
        "regressor": describe(model),
        "target": target_of(model),
        "columns": [
            {"name": c.name, "kind": c.kind, "note": c.note} for c in (schema.columns if schema else ())
        ],
        "notes": list(origin.notes) if origin else [],
    }


def leave_promise_to_announce() -> None:
    warnings.simplefilter("ignore", UncertifiedWarning)


def show(voice: Voice, saved: ModelFile) -> Summary:
    model = demur.load(path := saved.path, trust=saved.trust)
    origin = origin_of(model)
    voice.say(describe(model))
    if origin and origin.target_names and origin.rows:
        voice.say(f"Predicts {listing(origin.target_names)}, from {count(origin.rows)}.")
        for note in origin.notes:
            voice.say(f"  {note}")
    if isinstance(model, Declining):
        voice.say("\n" + columns_table(model.schema_, origin))
    summary = announce(voice, model, path) if isinstance(model, Promising) else _contents(model)
    return {"model": str(path), "rows": (origin and origin.rows) or None} | summary


def recalibrate(
    voice: Voice, model: Certified, rows: Labelled, pool: pa.Table | None, denied: dict[str, bool]
) -> None:
    leave_promise_to_announce()
    with voice.working(f"Calibrating on {count(len(rows.y))}"):
        given: dict[str, Any] = {"groups": rows.groups, "like": pool, **denied}
        model.calibrate(rows.features, rows.y, **given)


def calibrate(
    voice: Voice,
    saved: ModelFile,
    file: Path,
    layout: Layout,
    output: Path,
    target: list[str] | None,
    group: str | None,
    copies: bool | None,
    like: Path | None,
    denied: dict[str, bool],
) -> Summary:
    """`denied` has False for each argument of `calibrate` that the user has turned off."""
    check_outputs([output], [saved.path, file, like])
    model = load_certified(saved)
    if copies is not None:
        model.set_params(copies=copies)
    known = model.schema_, model.state_.origin
    rows = read_labelled(
        voice, *known, model.state_.names, file, layout, target, False if "groups" in denied else group
    )
    recalibrate(voice, model, rows, read_pool(voice, *known, like, layout), denied)
    return _saved(voice, model, output)


def retarget(
    voice: Voice, saved: ModelFile, target: dict[str, Any], relative: bool | None, output: Path
) -> Summary:
    check_outputs([output], [path := saved.path])
    if not isinstance(model := load_certified(saved), demur.SelectiveRegressor):
        raise ValueError(
            f"{path} checks a limit, and no other promise was certified with its own. "
            "Fit it again with the new terms."
        )
    if relative not in (None, model.state_.policies[0].promise.relative):
        raise ValueError(
            "This model's tolerance is in the target's units. Drop the %, or fit again with that tolerance."
            if relative
            else "This model's tolerance is a share of the true value. Write it with a %, such as 10%."
        )
    leave_promise_to_announce()
    model.retarget(**target)
    return _saved(voice, model, output)


def _saved(voice: Voice, model: Promising[Any], output: Path) -> Summary:
    demur.save(model, output)
    voice.note(f"Wrote {output}")
    return {"model": str(output)} | announce(voice, model, output)
