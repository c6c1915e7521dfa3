"""How a model fared on labelled rows, as text and as a report."""

import math
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from demur.cli.batches import warn_of_drift
from demur.cli.console import Summary, Terminal, grid
from demur.cli.inputs import (
    LabelledRows,
    read_by,
)
from demur.estimators.certified import Certified
from demur.estimators.state import target_of, terms
from demur.evaluation.drift import Drift
from demur.evaluation.evaluation import Evaluation, evaluation_of
from demur.evaluation.listing import RowNames
from demur.evaluation.outcome import Grouping, calibration_rows, falling_short
from demur.promises.checks import Check, floor
from demur.promises.promise import percent
from demur.promises.tolerance import amount
from demur.tables.files.labelled import LabelledFile
from demur.tables.files.opened import Layout

_GROUPS_SHOWN = 30
STAND_IN = "labelled.csv"  # in a command, where the rows came from no one file


def tell_evaluation(terminal: Terminal, outcome: Evaluation, name: str, files: tuple[str, str]) -> Summary:
    promise, overall, by = outcome.promise, outcome.overall, outcome.by
    terminal.state(promise, f"\n{name}")
    terminal.say("\n" + _beside(outcome))
    if outcome.verdicts:
        terminal.say("\n" + verdicts_grid(outcome.verdicts))
    for heading, checks in (("part of the promise", outcome.claims), (by, outcome.groups)):
        if checks:
            terminal.say("\n" + checks_grid(heading, checks, outcome.relative))
    if any(check.too_few for check in (*outcome.claims, *outcome.groups)):
        terminal.say(
            '"At least" is a lower confidence bound. '
            "Where it is well under the promise, there are too few to tell."
        )
    if outcome.bias:
        terminal.say("\n" + _bias_grid(outcome))
    for remark in filter(None, (outcome.lean, outcome.ratios)):
        terminal.say(str(remark))
    terminal.say(f"\n{outcome.sentence}", "bold")
    if cause := outcome.cause:
        terminal.say(f"The likeliest cause: {cause}\n  {outcome.command(*files)}")
        if files[1] == STAND_IN:
            terminal.say(f"{STAND_IN} stands for one table of these rows with their true values.")
        if cause.refits and not outcome.flags.fit:
            terminal.say("Add the flags that stand for the arguments that you fitted with.")
        terminal.say("To serve the new file, move it over the old one.")
    for warning in outcome.warnings:
        terminal.warn(warning)
    if short := [check.label or "(empty)" for check in falling_short(outcome.groups, promise)]:
        terminal.warn(
            f"{name}For {by!r} = {', '.join(short[:10])}, more answers missed than chance can explain. "
            "The promise is for all rows together, not for each group. To promise each, fit with --each."
        )
    return {
        "verdict": outcome.verdict,
        "headline": str(outcome.judgement),
        "promise": terms(promise),
        **{key: value for key, value in asdict(overall).items() if key != "label"},
        "drift": warn_of_drift(terminal, Drift(promise, overall.rows, overall.answered), name),
        "claims": [asdict(check) for check in outcome.claims],
        "groups": [asdict(check) for check in outcome.groups],
        "costs": outcome.costs,
        "verdicts": outcome.verdicts or None,
        "bias": [asdict(band) for band in outcome.bias],
        "ratios": outcome.ratios and asdict(outcome.ratios),
        "cause": cause and {"finding": cause.finding, "command": outcome.command(*files)},
    }


def _beside(outcome: Evaluation) -> str:
    promise, check, relative = outcome.promise, outcome.overall, outcome.relative
    cells = [("rows answered", f"about {promise.coverage:.0%}", _share(check.answered, check.rows))]
    if check.answered:
        right = promise.right if outcome.verdicts or promise.scope else f"within {promise.band.short}"
        least = f"at least {percent(promise.least_reliability)}"
        cells.append((f"answers {right}", least, _share(check.within, check.answered)))
        cells.append(
            ("RMSE of the answers", "", _rmse(relative, check.rmse_answered, check.relative_rmse_answered))
        )
    cells.append(("RMSE if all were answered", "", _rmse(relative, check.rmse_all, check.relative_rmse_all)))
    if outcome.costs:
        names = "cost for each row", "cost if all were answered", "cost if none were"
        cells += zip(
            names, (f"about {amount(c)}" for c in promise.costs), map(amount, outcome.costs), strict=True
        )
    return grid(("", "promised", "on these rows"), cells, "<<<")


def checks_grid(heading: str, checks: list[Check], relative: bool) -> str:
    cells = [
        (
            check.label or "(empty)",
            _share(check.answered, check.rows),
            _share(check.within, check.answered),
            floor(check.lower_bound) if check.answered else "-",
            _rmse(relative, check.rmse_answered, check.relative_rmse_answered),
            check.finding,
        )
        for check in checks[:_GROUPS_SHOWN]
    ]
    table = grid((heading, "answered", "right", "at least", "RMSE", ""), cells, "<<<>><")
    return (
        f"{table}\n  and {len(checks) - len(cells):,} more (see --json)"
        if len(checks) > len(cells)
        else table
    )


def verdicts_grid(verdicts: dict[str, dict[str, int]]) -> str:
    kinds = {"pass": "truly pass", "fail": "truly fail"}
    if any(counts["unknown"] for counts in verdicts.values()):
        kinds["unknown"] = "unknown"
    cells = [(said, *(f"{counts[kind]:,}" for kind in kinds)) for said, counts in verdicts.items()]
    return grid(("verdict", *kinds.values()), cells, "<>>>")


def _bias_grid(outcome: Evaluation) -> str:
    cells = [
        (
            band.label,
            f"{band.answers:,}",
            *(amount(e, outcome.relative, "+") for e in (band.median, band.mean)),
            band.leans,
        )
        for band in outcome.bias
    ]
    return grid(("prediction", "answers", "median error", "mean error", ""), cells, "<>>><")


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%} ({part:,} of {whole:,})" if whole else "-"


def _rmse(relative: bool, value: float, share: float) -> str:
    if relative and math.isfinite(share):
        return f"{share:.1%}"
    return "-" if math.isnan(value) else f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:#.4g}"


def report_calibration(
    terminal: Terminal,
    model: Certified,
    path: Path,
    data: LabelledFile,
    fresh: LabelledRows | None,
    by: str | None,
    layout: Layout,
    report: Path,
) -> None:
    """Report on the rows that set the promise: the `fresh` ones, or else some of the training `data`."""
    rows, names, batch = [], [], data.draw().batch
    for head in model.state_.heads:
        numbers = position = head.evidence.position
        if fresh:
            frame, features = fresh.frame.take(position), fresh.features.take(position)
            numbers = fresh.positions[position]
        else:
            frame = data.frame.take(np.searchsorted(data.positions, position))
            features = batch[np.searchsorted(batch.position, position)].table.given
        grouping = Grouping.of(read_by(frame, by, layout), by) if by else None
        rows.append(calibration_rows(head, features, grouping))
        names.append(replace(RowNames.found_in(features, head.model.schema), numbers=numbers))
    evaluation = evaluation_of(model, rows, target_of(model) or "", by or "", names)
    write_report(terminal, evaluation, report, (str(path), STAND_IN), [])


def write_report(
    terminal: Terminal, evaluation: Evaluation, report: Path, files: tuple[str, str], notes: list[str]
) -> None:
    with terminal.working("Drawing the report"):
        evaluation.to_html(
            report, model_file=files[0], data_file=files[1], notes=notes, warnings=terminal.warnings
        )
    terminal.note(f"Wrote {report}")
