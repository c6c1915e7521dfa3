"""A model's columns and its promise, as text."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

import demur
from demur.cli.console import Summary, Terminal, count, grid
from demur.cli.inputs import (
    LabelledRows,
)
from demur.cli.options import words
from demur.deploy.modelfile.archive import UntrustedError
from demur.estimators.fitted import TargetState, offers_of
from demur.estimators.learners.logs import LogPredictor
from demur.estimators.state import (
    Promising,
    answers_nothing,
    ledger_terms,
    origin_of,
    promises_of,
    target_of,
    terms,
)
from demur.evaluation.description import describe, retarget_command
from demur.promises.policy import UncertifiedWarning
from demur.promises.promise import Promise, percent
from demur.promises.segments import PerSegment

if TYPE_CHECKING:
    from demur.estimators.certified import Certified

_OFFERS_SHOWN, _SEGMENTS_SHOWN = 7, 30


def announce(terminal: Terminal, model: Promising[Any], path: Path) -> Summary:
    """Print the promise and the others on offer, and return all that is known of the model."""
    summary = contents(model) | {"promise": terms(model.promise_)}
    if model.state_.learned is not None and isinstance(model, demur.AdaptiveRegressor):
        terminal.state(model.promise_, "\n")
        terminal.say(str(model.ledger_))
        for label, ledger in model.ledgers_.items():
            terminal.say(f"{label}: {ledger}")
        terminal.say(model.state_.follower.outlook)
        ledgers = {label: ledger_terms(ledger) for label, ledger in model.ledgers_.items()}
        return summary | {"ledger": ledger_terms(model.ledger_), "ledgers": ledgers}
    if not (state := model.state_).names:
        return summary | _announce_one(terminal, state.heads[0], path, "")
    heads = zip(map(str, state.names), state.heads, strict=True)
    return summary | {"targets": {name: _announce_one(terminal, head, path, name) for name, head in heads}}


def _announce_one(terminal: Terminal, head: TargetState, path: Path, name: str) -> Summary:
    promise, offers = head.policy.promise, offers_of(head)
    terminal.state(promise, f"\n{name}: " if name else "\n")
    if isinstance(head.model.predictor, LogPredictor):
        terminal.say("The target is modelled in logs, and answered in its own units.")
    if head.model.goal and head.model.goal.window:
        terminal.say(
            "Each answer is the number likeliest to be within the tolerance. --answer mean gives the mean."
        )
    segments = promises_of(head.policy)
    if isinstance(head.policy, PerSegment):
        terminal.say("\n" + _segments_table(head.policy))
    if any(offer != promise for offer in offers) and not name:
        steps = min(len(offers), _OFFERS_SHOWN) - 1
        spread = {round(i * (len(offers) - 1) / (steps or 1)) for i in range(steps + 1)}
        shown = [offer for i, offer in enumerate(offers) if i in spread or offer == promise]
        others = [offer for offer in shown if offer != promise]
        nearest = min(others, key=lambda offer: abs(offer.coverage - promise.coverage))
        terminal.say(
            f"\nOn offer, with at least {percent(promise.reliability)} of answers within the tolerance:"
        )
        cells = [
            (f"{offer.coverage:.0%}", offer.band.short, "its own" if offer == promise else "")
            for offer in shown
        ]
        terminal.say(grid(("rows answered", "tolerance", ""), cells, ">><"))
        terminal.say("These hold all at once, so you may pick any.")
        terminal.say(f"To switch: {retarget_command(path, nearest, *words(terminal.flags, ['trust']))}")
    if not promise.certified:
        terminal.warn(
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


def contents(model: object) -> Summary:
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


def recalibrate(
    terminal: Terminal, model: "Certified", rows: LabelledRows, pool: pa.Table | None, denied: dict[str, bool]
) -> None:
    leave_promise_to_announce()
    with terminal.working(f"Calibrating on {count(len(rows.y))}"):
        given: dict[str, Any] = {"groups": rows.groups, "like": pool, **denied}
        model.calibrate(rows.features, rows.y, **given)


def save(terminal: Terminal, model: Promising[Any], output: Path, force: bool) -> None:
    if not force and answers_nothing(model) and _answers(output):
        raise ValueError(
            f"{model.promise_}\n{output} holds a model that answers, so it is left as it is. "
            "Write to another file, or add --force."
        )
    demur.save(model, output)
    terminal.note(f"Wrote {output}")


def _answers(path: Path) -> bool:
    try:
        return not answers_nothing(demur.load(path))
    except (ValueError, OSError, ImportError) as error:
        return isinstance(error, UntrustedError)


def save_and_announce(terminal: Terminal, model: Promising[Any], output: Path, force: bool) -> Summary:
    save(terminal, model, output, force)
    return {"model": str(output)} | announce(terminal, model, output)
