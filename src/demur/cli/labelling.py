"""Commands that take the true values of rows that were decided."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

import demur
from demur._utils.files import locked
from demur.cli.console import Summary, Voice, count
from demur.cli.inputs import as_spelled, check_outputs, load_model, load_promising, read_joined, tell_notes
from demur.cli.options import ModelFile
from demur.cli.standing import tell_advice
from demur.cli.watching import Watching
from demur.deploy.status import ledgers
from demur.estimators.state import terms
from demur.evaluation.joining import true_values
from demur.tables.files.opened import Layout
from demur.tables.files.read import open_table


def label(
    voice: Voice,
    saved: ModelFile,
    truth: Path,
    layout: Layout,
    store: str,
    key: str,
    target: list[str] | None,
) -> Summary:
    model, source = load_promising(saved), open_table(truth, layout)
    frame = as_spelled(source.whole(), layout)
    tell_notes(voice, truth, source.notes)
    keys, values = true_values(model.state_.origin, frame, key, target)
    with Watching(store).existing(model) as monitor:
        with voice.working(f"Recording {count(len(keys), 'label')}"):
            receipt = monitor.label(keys, values)
        standing = monitor.status(brief=True)
        voice.say(
            f"Recorded {count(receipt.new, 'new label')} and {count(receipt.corrected, 'correction')}. "
            f"{receipt.repeated:,} had been counted already."
        )
        voice.say(f"{standing.headline}. {standing.finding}", "bold")
        summary = asdict(receipt) | {"unmatched": len(receipt.unmatched)}
        if standing.paused:
            summary |= tell_advice(voice, standing, saved, monitor)
    return summary | {name: getattr(standing, name) for name in ("verdict", "paused", "answers", "misses")}


def update(
    voice: Voice,
    saved: ModelFile,
    answers: Path,
    truth: Path,
    layout: Layout,
    key: str,
    target: list[str] | None,
    output: Path | None,
) -> Summary:
    check_outputs([output := output or saved.path], [answers, truth])
    with locked(output):
        if not isinstance(model := load_model(saved), demur.AdaptiveRegressor):
            raise ValueError(f"{saved.path} is not adaptive. Fit with --adaptive, or use `demur calibrate`.")
        joined = read_joined(voice, model, answers, truth, key, layout, target)
        if joined.decisions is None or joined.decisions.learned is None:
            raise ValueError(
                f"{answers} has no 'prediction', 'accepted' and 'learned'. "
                "Give the file that `demur predict` wrote with this model."
            )
        before, first = model.ledger_.rows, np.argsort(joined.decisions.learned, kind="stable")
        with voice.working(f"Learning from {count(len(first))}"):
            model.update(
                joined.X.take(first), joined.y[first], joined.decisions[first], keys=joined.keys[first]
            )
        if (new := model.ledger_.rows - before) or output != saved.path:
            demur.save(model, output)
            voice.note(f"Wrote {output}")
    learned, again = f"Learned from {count(new, 'new row')}.", len(first) - new
    voice.say(f"{learned} {again:,} had been counted already." if again else learned)
    voice.say(str(model.ledger_), "bold")
    for part, ledger in model.ledgers_.items():
        voice.say(f"{part}: {ledger}")
    paused = (follower := model.state_.follower).paused
    (voice.warn if paused or follower.paused_parts else voice.say)(follower.outlook)
    counts = {"learned": new, "repeated": again, "unmatched": joined.unmatched, "paused": paused}
    return {"model": str(output), **counts, "promise": terms(model.promise_), **ledgers(model)}
