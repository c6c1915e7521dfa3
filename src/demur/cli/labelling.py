"""Commands that take the true values of rows that were decided."""

from pathlib import Path

import numpy as np

import demur
from demur._utils.files import locked
from demur.cli.console import Summary, Voice, count
from demur.cli.inputs import check_outputs, load_model, read_joined
from demur.cli.options import ModelFile
from demur.estimators.summary import ledger_terms, terms
from demur.tables.files.opened import Layout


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
                "Give the file that `demur predict` wrote."
            )
        if len(set(joined.keys)) < len(rows := joined.positions):
            voice.warn(f"Some rows were decided more than once in {answers}. The first decision counts.")
        before, first = model.ledger_.rows, np.argsort(joined.decisions.learned, kind="stable")
        with voice.working(f"Learning from {count(len(rows))}"):
            model.update(
                joined.X.take(first), joined.y[first], joined.decisions[first], keys=joined.keys[first]
            )
        if (new := model.ledger_.rows - before) or output != saved.path:
            demur.save(model, output)
            voice.note(f"Wrote {output}")
    again = len(rows) - new
    voice.say(
        f"Learned from {count(new, 'new row')}." + f" {again:,} had been counted already." * bool(again)
    )
    voice.say(str(model.ledger_), "bold")
    if paused := model.state_.follower.paused:
        voice.warn(
            "It has missed too often, "
            "so it declines every row until later labels show that it is right again."
        )
    counts = {"learned": new, "repeated": again, "unmatched": joined.unmatched, "paused": paused}
    return {
        "model": str(output),
        **counts,
        "promise": terms(model.promise_),
        "ledger": ledger_terms(model.ledger_),
    }
