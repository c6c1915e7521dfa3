"""Commands for rows in time order: `demur update` and `demur backtest`."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import demur
from demur._utils import Array
from demur.cli import training
from demur.cli.console import Summary, Voice, count, grid
from demur.cli.inputs import as_spelled, check_outputs, load_model, target_names, targets_of
from demur.cli.joining import inputs_of, matched, true_values
from demur.cli.promises import leave_promise_to_announce
from demur.estimators.summary import ledger_terms, origin_of, terms
from demur.tables.columns.cells import label
from demur.tables.columns.names import fold, listing
from demur.tables.columns.roles import read_keys, read_numbers
from demur.tables.files.opened import Layout
from demur.tables.files.read import open_table
from demur.tables.files.write import check_suffix, write_table

_SAID = ("prediction", "accepted", "learned")


def update(
    voice: Voice,
    path: Path,
    answers: Path,
    truth: Path,
    layout: Layout,
    key: str,
    target: list[str] | None,
    output: Path | None,
) -> Summary:
    check_outputs([output := output or path], [answers, truth])
    model = load_model(path)
    if not hasattr(model, "update"):
        raise ValueError(f"{path} is not adaptive. Fit with --adaptive, or use `demur calibrate`.")
    said = open_table(answers, Layout(decimal=layout.decimal, day_first=layout.day_first)).whole()
    if lacking := [name for name in _SAID if name not in map(fold, said.column_names)]:
        raise ValueError(f"{answers} has no {listing(lacking)}. Give the file that `demur predict` wrote.")
    truths = true_values(
        voice, truth, layout, key, target_names(origin_of(model), targets_of(model, target)), origin_of(model)
    )
    rows, keys, Y, unknown = matched(voice, said, answers, truths, truth, key)
    said = said.take(rows)
    decisions = _decisions(said, answers)
    if len(np.unique(keys)) < len(keys):
        voice.warn(f"Some keys were decided more than once in {answers}. The first decision counts.")
    first = np.argsort(decisions["learned"], kind="stable")
    before, X = model.ledger_.rows, as_spelled(inputs_of(said), layout).take(first)
    with voice.working(f"Learning from {count(len(rows))}"):
        model.update(
            X, Y[first, 0], {name: column[first] for name, column in decisions.items()}, keys=keys[first]
        )
    new = model.ledger_.rows - before
    if new or output != path:
        demur.save(model, output)
        voice.note(f"Wrote {output}")
    again = len(rows) - new
    voice.say(
        f"Learned from {count(new, 'new row')}." + f" {again:,} had been counted already." * bool(again)
    )
    voice.say(str(model.ledger_), "bold")
    if paused := model.stream_.follower.paused:
        voice.warn(
            "It has missed too often, "
            "so it declines every row until later labels show that it is right again."
        )
    counts = {"learned": new, "repeated": again, "unmatched": unknown, "paused": paused}
    return {
        "model": str(output),
        **counts,
        "promise": terms(model.promise_),
        "ledger": ledger_terms(model.ledger_),
    }


def _decisions(said: pa.Table, path: Path) -> dict[str, Array]:
    words = read_keys(said, "accepted")
    if odd := set(words.tolist()) - {label(word) for word in ("true", "false", "1", "0")}:
        raise ValueError(
            f"In {path}, 'accepted' must be true or false, not {min(odd)!r}. Give it as it was written."
        )
    accepted = np.isin(words, ("true", "1"))
    prediction = read_numbers(said, "prediction")[0] if accepted.any() else np.full(len(said), np.nan)
    return {"accepted": accepted, "prediction": prediction, "learned": read_numbers(said, "learned")[0]}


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
        "promise": terms(result.model.promise_),
        "ledger": ledger_terms(result.ledger),
        "periods": periods,
    }
