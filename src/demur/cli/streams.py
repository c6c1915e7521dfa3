"""Commands for rows in time order: `demur update` and `demur backtest`."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import demur
from demur._utils.files import locked
from demur.cli import training
from demur.cli.console import Summary, Voice, count, grid
from demur.cli.inputs import check_outputs, load_model, read_joined
from demur.cli.options import ModelFile, Status
from demur.cli.promises import leave_promise_to_announce
from demur.estimators.summary import ledger_terms, terms
from demur.tables.files.opened import Layout
from demur.tables.files.write import check_suffix, write_table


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


def backtest(
    voice: Voice,
    model: Any,
    path: Path,
    layout: Layout,
    columns: dict[str, Any],
    pace: dict[str, Any],
    output: Path | None,
    report: Path | None,
) -> Summary:
    check_outputs([output], [path], rows=True)
    check_outputs([report], [path, output])
    if output:
        check_suffix(output)
    data = training.read(voice, path, layout, columns)
    leave_promise_to_announce()
    with voice.working("Replaying"):
        result = demur.backtest(model, data, **pace)
    table = result.table
    if output:
        write_table(output, [(pa.table(table), {})])
        voice.note(f"Wrote {output}")
    if report:
        result.to_html(report)
        voice.note(f"Wrote {report}")
    periods = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    cells = [
        (
            str(p["from"]),
            f"{p['answered']:.0%}",
            f"{p['within']:.0%}".replace("nan%", "-"),
            f"{p['debt']:.0f}",
            f"{p['allowance']:.0f}",
        )
        for p in periods
    ]
    voice.say(f"\n{result.model.promise_}\n", "bold")
    voice.say(grid(("from", "answered", "right", "debt", "allowance"), cells, "<>>>>"))
    voice.say(f"\n{result}", "bold")
    shares = {"answered": result.answered, "within": result.within, "rows": len(result.y)}
    return shares | {
        "verdict": result.verdict,
        "status": Status.BROKEN if result.verdict == "broken" else Status.OK,
        "promise": terms(result.model.promise_),
        "ledger": ledger_terms(result.ledger),
        "periods": periods,
    }
