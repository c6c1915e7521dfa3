"""Commands for rows in time order: `demur update` and `demur backtest`."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import demur
from demur._base import Array
from demur.cli import training
from demur.cli.answers import RESULTS
from demur.cli.console import Summary, Voice, count, grid
from demur.cli.inputs import as_spelled, check_outputs, load_model, origin_of, targets_of, tell_notes
from demur.cli.promises import leave_promise_to_announce, ledger_terms, terms
from demur.columns.cells import label
from demur.columns.names import find_column, fold, listing
from demur.columns.roles import read_keys, read_numbers
from demur.files.opened import Layout
from demur.files.read import open_table
from demur.files.write import KEPT_ASIDE, check_suffix, write_table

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
    values = _true_values(voice, truth, layout, key, targets_of(model, target), origin_of(model))
    said = open_table(answers, Layout(decimal=layout.decimal, day_first=layout.day_first)).whole()
    if lacking := [name for name in _SAID if name not in map(fold, said.column_names)]:
        raise ValueError(f"{answers} has no {listing(lacking)}. Give the file that `demur predict` wrote.")
    keys = _keys(said, key, answers)
    rows = np.flatnonzero(np.isin(keys, list(values)))
    if not len(rows):
        raise ValueError(f"No {key!r} in {truth} is in {answers}. Check --key, and the files.")
    if unknown := sorted(values.keys() - set(keys[rows])):
        voice.warn(
            f"{count(len(unknown), 'key')} of {truth} not in {answers}, and so left out: "
            f"{listing(unknown, 5)}."
        )
    said, keys = said.take(rows), keys[rows]
    decisions = _decisions(said, answers)
    if len(np.unique(keys)) < len(keys):
        voice.warn(f"Some keys were decided more than once in {answers}. The first decision counts.")
    first = np.argsort(decisions["learned"], kind="stable")
    before, X = model.ledger_.rows, as_spelled(_features(said), layout).take(first)
    with voice.working(f"Learning from {count(len(rows))}"):
        y = np.array([values[one] for one in keys[first]])
        model.update(X, y, {name: column[first] for name, column in decisions.items()}, keys=keys[first])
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
    counts = {"learned": new, "repeated": again, "unmatched": len(unknown), "paused": paused}
    return {
        "model": str(output),
        **counts,
        "promise": terms(model.promise_),
        "ledger": ledger_terms(model.ledger_),
    }


def _keys(frame: pa.Table, key: str, path: Path) -> Array:
    try:
        return read_keys(frame, key)
    except ValueError as error:
        raise ValueError(f"In {path}: {error}") from None


def _true_values(
    voice: Voice, path: Path, layout: Layout, key: str, targets: list[str] | None, origin: Any
) -> dict[str, float]:
    if not (targets or origin):
        raise ValueError("This model does not record its target's name. Give the column with --target.")
    source = open_table(path, layout)
    frame, name = source.whole(), find_column(source.names, targets[0] if targets else origin.target.name)
    tell_notes(voice, path, source.notes)
    y, keys = (
        read_numbers(frame, name, like=origin and origin.target, decimal=layout.decimal)[0],
        _keys(frame, key, path),
    )
    if skipped := int((~(known := np.isfinite(y) & (keys != ""))).sum()):
        voice.note(f"{path}: {count(skipped)} with no key or no readable {name!r}, left for a later update")
    values: dict[str, float] = {}
    for one, value in zip(keys[known].tolist(), y[known].tolist(), strict=True):
        if values.setdefault(one, value) != value:
            raise ValueError(f"{path} gives two true values for {key!r} = {one!r}. Keep one.")
    return values


def _decisions(said: pa.Table, path: Path) -> dict[str, Array]:
    words = read_keys(said, "accepted")
    if odd := set(words.tolist()) - {label(word) for word in ("true", "false", "1", "0")}:
        raise ValueError(
            f"In {path}, 'accepted' must be true or false, not {min(odd)!r}. Give it as it was written."
        )
    accepted = np.isin(words, ("true", "1"))
    prediction = read_numbers(said, "prediction")[0] if accepted.any() else np.full(len(said), np.nan)
    return {"accepted": accepted, "prediction": prediction, "learned": read_numbers(said, "learned")[0]}


def _features(said: pa.Table) -> pa.Table:
    """The input's columns. One that had the name of a result was renamed, and gets its name back."""
    renamed = {name: name.removesuffix(KEPT_ASIDE) for name in said.column_names if name.endswith(KEPT_ASIDE)}
    renamed = {name: old for name, old in renamed.items() if fold(old) in RESULTS}
    return said.drop_columns(
        [fold(old) for old in renamed.values() if fold(old) in said.column_names]
    ).rename_columns(renamed)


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
