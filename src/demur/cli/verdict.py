"""How a model fared on labelled rows: `demur evaluate`, and the report."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import demur
from demur._utils import Array
from demur.cli.answers import warn_of_drift
from demur.cli.console import Summary, Voice, count, grid
from demur.cli.inputs import as_labelled, check_outputs, load_certified, read_by, read_joined, read_labelled
from demur.cli.options import ModelFile, Status
from demur.estimators.summary import origin_of, terms
from demur.evaluation.drift import Drift
from demur.evaluation.evaluation import Evaluation, evaluation_of
from demur.evaluation.outcome import on_calibration_rows
from demur.promises.checks import Check, floor
from demur.promises.promise import percent
from demur.tables.columns.names import find_column
from demur.tables.files.opened import Layout

_GROUPS_SHOWN = 30
_STATUS = {"kept": Status.OK, "broken": Status.BROKEN, "untested": Status.UNTESTED}


def evaluate(
    voice: Voice,
    saved: ModelFile,
    file: Path,
    layout: Layout,
    by: str | None = None,
    report: Path | None = None,
    target: list[str] | None = None,
    group: str | None = None,
    copies: bool | None = None,
    joined: tuple[Path, str] | None = None,
) -> Summary:
    check_outputs([report], [path := saved.path, file, joined[0] if joined else None])
    state = (model := load_certified(saved)).state_
    if joined:
        rows = as_labelled(
            model, read_joined(voice, model, file, *joined, layout, target), file, target, group
        )
    else:
        rows = read_labelled(voice, model.schema_, state.origin, state.names, file, layout, target, group)
    by = by and find_column(rows.frame.column_names, by)
    labels = read_by(rows.frame, by, layout) if by else None
    with voice.working(f"Deciding {count(len(rows.y))}"):
        outcome = demur.evaluate(
            model,
            rows.features,
            rows.y,
            by=labels,
            groups=rows.groups,
            copies=copies,
            decisions=rows.decisions,
        )
    if report:
        outcome.target, outcome.by = rows.target, by or ""
        _write(voice, outcome, path, [f"{file.name}: {note}" for note in rows.notes], report, rows.positions)
    found = {str(name): _tell(voice, own, by, f"{name}: ") for name, own in outcome.targets.items()}
    summary = {"targets": found} if found else _tell(voice, outcome, by, "")
    return summary | {
        "verdict": outcome.verdict,
        "status": _STATUS[outcome.verdict],
        "report": report and str(report),
    }


def _tell(voice: Voice, outcome: Evaluation, by: str | None, name: str) -> Summary:
    promise, overall = outcome.promise, outcome.overall
    voice.say(f"\n{name}{promise}\n", "bold")
    voice.say(_beside(promise, overall))
    for heading, checks in (("part of the promise", outcome.claims), (by or "", outcome.groups)):
        if checks:
            voice.say("\n" + _by_group(heading, checks, promise))
    if any(check.too_few for check in (*outcome.claims, *outcome.groups)):
        voice.say(
            '"At least" is a lower confidence bound. '
            "Where it is well under the promise, there are too few to tell."
        )
    remedy = " Set it afresh on rows like these with `demur calibrate`." * (outcome.verdict == "broken")
    voice.say(f"\n{outcome.sentence}{remedy}", "bold")
    if short := [check.label or "(empty)" for check in outcome.groups if check.broken]:
        voice.warn(
            f"{name}For {by!r} = {', '.join(short[:10])}, more answers missed than chance can explain. "
            "The promise is for all rows together, not for each group. To promise each, fit with --each."
        )
    return {
        "verdict": outcome.verdict,
        "promise": terms(promise),
        **{key: value for key, value in asdict(overall).items() if key != "label"},
        "drift": warn_of_drift(voice, Drift(promise, overall.rows, overall.answered), name),
        "claims": [asdict(check) for check in outcome.claims],
        "groups": [asdict(check) for check in outcome.groups],
    }


def _beside(promise: Any, check: Check) -> str:
    cells = [("rows answered", f"about {promise.coverage:.0%}", _share(check.answered, check.rows))]
    if check.answered:
        right = (
            f"within {promise.band.short}"
            if hasattr(promise, "band") and not promise.scope
            else promise.right
        )
        least = f"at least {percent(promise.least_reliability)}"
        cells.append((f"answers {right}", least, _share(check.within, check.answered)))
        cells.append(
            ("RMSE of the answers", "", _rmse(promise, check.rmse_answered, check.relative_rmse_answered))
        )
    cells.append(("RMSE if all were answered", "", _rmse(promise, check.rmse_all, check.relative_rmse_all)))
    return grid(("", "promised", "on these rows"), cells, "<<<")


def _by_group(by: str, checks: list[Check], promise: Any) -> str:
    right = "within tolerance" if hasattr(promise, "band") else "right"
    cells = [
        (
            check.label or "(empty)",
            _share(check.answered, check.rows),
            _share(check.within, check.answered),
            floor(check.lower_bound) if check.answered else "-",
            _rmse(promise, check.rmse_answered, check.relative_rmse_answered),
            check.finding,
        )
        for check in checks[:_GROUPS_SHOWN]
    ]
    rest = f"\n  and {len(checks) - len(cells):,} more (see --json)" * (len(checks) > len(cells))
    return grid((by, "answered", right, "at least", "RMSE", ""), cells, "<<<>><") + rest


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%} ({part:,} of {whole:,})" if whole else "-"


def _rmse(promise: Any, absolute: float, relative: float) -> str:
    return (
        f"{relative:.1%}"
        if getattr(promise, "relative", False) and math.isfinite(relative)
        else _error(absolute)
    )


def _error(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:#.4g}"


def report_calibration(
    voice: Voice,
    model: Any,
    path: Path,
    features: list[Any],
    by: str | None,
    labels: list[Array | None],
    report: Path,
    positions: Array | None,
) -> None:
    """Report on the rows that set the promise, whose `features` and `labels` these are for each target."""
    heads, origin = model.state_.heads, origin_of(model)
    matrices = [head.model.read(own).X for head, own in zip(heads, features, strict=True)]
    outcomes = on_calibration_rows(model.state_, matrices, labels)
    _write(
        voice,
        evaluation_of(model, outcomes, origin.target.name if origin else "", by or ""),
        path,
        [],
        report,
        positions,
    )


def _write(
    voice: Voice, evaluation: Evaluation, path: Path, notes: list[str], report: Path, positions: Array | None
) -> None:
    with voice.working("Drawing the report"):
        evaluation.to_html(report, model_file=str(path), notes=notes, positions=positions)
    voice.note(f"Wrote {report}")
