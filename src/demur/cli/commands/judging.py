"""The commands that judge a model on labelled rows."""

import shlex
from dataclasses import asdict, replace
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

import demur
from demur.cli.console import Summary, Terminal, count, grid
from demur.cli.options import (
    By,
    Copies,
    ExitCode,
    Group,
    Key,
    Labelled,
    ModelFile,
    NoGroup,
    Order,
    Report,
    Rows,
    Target,
    promise_option,
    rows_or_share,
    table,
)
from demur.cli.registry import command
from demur.cli.requests import estimator_for, for_adaptive, report_flags

if TYPE_CHECKING:
    from demur.tables.files.opened import Layout


@command(
    "demur evaluate model.demur labelled.csv",
    "demur evaluate model.demur labelled.csv --by region --report report.html",
)
def evaluate(
    terminal: Terminal,
    layout: "Layout",
    saved: ModelFile,
    file: Labelled,
    by: By = None,
    report: Report = None,
    target: Target = None,
    group: Group = None,
    no_group: NoGroup = False,
    copies: Copies = None,
    truth: Annotated[
        Path | None, Option(help="Take the true values from this table, by --key.", metavar="FILE")
    ] = None,
    key: Key = None,
) -> Summary:
    """Test the promise on new labelled rows.

    Exits with 3 if more answers missed than chance can explain, and with 4 if there were too few to tell.
    """
    if truth and not key:
        raise typer.BadParameter("--truth needs --key, the column that names a row in both tables.")
    from demur.cli import inputs, verdict
    from demur.evaluation.evaluation import evaluation_of
    from demur.evaluation.listing import RowNames
    from demur.evaluation.outcome import Grouping, fresh_rows
    from demur.tables.columns.names import find_column
    from demur.tables.columns.roles import keys_in

    inputs.check_outputs([report], [saved.path, file, truth])
    state = (model := inputs.load_certified(saved)).state_
    grouped: Literal[False] | str | None = False if no_group else group
    keys: Any
    if truth and key:
        joined = inputs.read_joined(terminal, model, file, truth, key, layout, target)
        rows, keys = inputs.as_labelled(model, joined, file, target, grouped), joined.keys
    else:
        rows = inputs.read_labelled(
            terminal, model.schema_, state.origin, state.names, file, layout, target, grouped
        )
        keys = keys_in(rows.frame, key, str(file)) if key else None
    by = find_column(rows.frame.column_names, by) if by else ""
    grouping = Grouping.of(inputs.read_by(rows.frame, by, layout), by) if by else None
    names = RowNames(key, keys) if key else RowNames.found_in(rows.features, model.schema_)
    flags = report_flags(terminal.flags, state.origin.flags)
    with terminal.working(f"Deciding {count(len(rows.y))}"):
        copies = model.copies if copies is None else copies
        fresh = fresh_rows(state, rows.features, rows.y, rows.decisions, grouping, rows.groups, copies)
        outcome = evaluation_of(
            model, fresh, rows.target, by, [replace(names, numbers=rows.positions)] * len(fresh), flags
        )
    files = str(saved.path), verdict.STAND_IN if truth or str(file) == "-" else str(file)
    by_target = {
        str(name): verdict.tell_evaluation(terminal, evaluation, f"{name}: ", files)
        for name, evaluation in outcome.targets.items()
    }
    summary = {"targets": by_target} if by_target else verdict.tell_evaluation(terminal, outcome, "", files)
    if report:
        verdict.write_report(
            terminal, outcome, report, files, [f"{file.name}: {note}" for note in rows.notes]
        )
    return summary | {
        "verdict": outcome.verdict,
        "status": ExitCode.of(outcome.verdict),
        "report": report and str(report),
    }


@command("demur compare old.demur new.demur labelled.csv --report compared.html")
def compare(
    terminal: Terminal,
    layout: "Layout",
    paths: Annotated[
        list[Path], Argument(help="Two or more models, the one in use first.", metavar="MODEL...")
    ],
    file: Labelled,
    report: Report = None,
    target: Target = None,
    group: Group = None,
    no_group: NoGroup = False,
    copies: Copies = None,
    trusted: Annotated[
        bool,
        Option("--trust", help="Open wrapped models or joblib files, which can run code of their maker's."),
    ] = False,
) -> Summary:
    """Set models side by side on the same labelled rows, and say whether they differ by more than chance."""
    if len(paths) < 2:
        raise typer.BadParameter("Give two models or more, and then the labelled rows.")
    from demur.cli import inputs

    inputs.check_outputs([report], [*paths, file])
    # A page is sent to other people, so it has the folders only if they tell the models apart.
    names = [path.name for path in paths]
    names = (
        names
        if len(set(names)) == len(names)
        else [f"{place}: {path}" for place, path in enumerate(paths, 1)]
    )
    models = {
        name: inputs.load_certified(ModelFile(path, trusted)) for name, path in zip(names, paths, strict=True)
    }
    first = min(models.values(), key=lambda model: not model.state_.origin.names)
    state = first.state_
    grouped: Literal[False] | str | None = False if no_group else group
    rows = inputs.read_labelled(
        terminal, first.schema_, state.origin, state.names, file, layout, target, grouped
    )
    with terminal.working(f"Deciding {count(len(rows.y))}"):
        result = demur.compare(models, rows.features, rows.y, groups=rows.groups, copies=copies)
    terminal.say(f"\n{result}")
    for warning in result.warnings:
        terminal.warn(warning)
    if report:
        result.to_html(report, warnings=terminal.warnings)
        terminal.note(f"Wrote {report}")
    return {
        "models": [asdict(score) for score in result.scores],
        "differences": [asdict(difference) for difference in result.differences],
        "report": report and str(report),
    }


@command(
    "demur backtest plant.csv --target nox --order time --adaptive --report how.html",
    "demur backtest plant.csv --target nox --order time --tolerance 9 --delay 168",
)
def backtest(
    terminal: Terminal,
    layout: "Layout",
    request: SimpleNamespace,
    types: SimpleNamespace,
    file: Annotated[Path, table("History, with known values")],
    target: Annotated[str, Option(help="The column to predict.", metavar="COLUMN")],
    order: Order = None,
    start: Annotated[
        float, Option(help="The rows to fit to first, or their share.", metavar="N", parser=rows_or_share)
    ] = 0.3,
    step: Annotated[int, Option(help="The rows decided between updates.", metavar="N", min=1)] = 24,
    delay: Annotated[
        int, Option(help="The further rows decided before a label comes.", metavar="N", min=0)
    ] = 0,
    labelled: Annotated[float, promise_option("The share of rows whose labels the model gets.", "S")] = 1.0,
    output: Rows = None,
    report: Report = None,
) -> Summary:
    """Replay history, to see how a model would have fared.

    With --adaptive it learns from each label. Without, it stays as first fitted.

    Exits with 3 if the promise broke, and with 4 if there were too few answers to tell.
    """
    model = estimator_for(request)
    import pyarrow as pa

    from demur.cli import inputs, promises, verdict
    from demur.estimators.state import ledger_terms, terms
    from demur.evaluation.listing import verdict_table
    from demur.tables.files.write import check_suffix, write_table

    inputs.check_outputs([output], [file], rows=True)
    inputs.check_outputs([report], [file, output])
    if output:
        check_suffix(output)
    data = inputs.read_training(
        terminal, file, layout, {"target": target, "order": order} | inputs.typing_of(types)
    )
    promises.leave_promise_to_announce()
    with terminal.working("Replaying"):
        result = demur.backtest(model, data, start=start, step=step, delay=delay, labelled=labelled)
    table = result.table
    if output:
        write_table(output, [(pa.table(table), {})])
        terminal.note(f"Wrote {output}")
    periods = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    cells = [
        (
            label,
            f"{period['answered']:.0%}",
            f"{period['within']:.0%}".replace("nan%", "-"),
            f"{period['spare']:,}",
            "paused" if period["paused"] else "",
        )
        for label, period in zip(result.labels, periods, strict=True)
    ]
    terminal.state(replace(result.outcome.promise, baseline=None), "\n")
    terminal.say()
    terminal.say(
        grid((f"from {result.order or 'row'}", "answered", "right", "misses to spare", ""), cells, "<>>><")
    )
    if verdicts := verdict_table(result.outcome):
        terminal.say("\n" + verdict.verdicts_grid(verdicts))
    terminal.state(result, "\n")
    command, flags = "", for_adaptive(terminal.flags, "target", "start", "step", "delay", "labelled")
    if result.cause and not result.adaptive:
        whole, command = (
            shlex.join(["demur", "backtest", name, *flags, "--adaptive"]) for name in (str(file), file.name)
        )
        terminal.say(f"Try a model that learns from each true value:\n  {whole}")
    for warning in result.outcome.warnings:
        terminal.warn(warning)
    if report:
        result.to_html(report, warnings=terminal.warnings, command=command)
        terminal.note(f"Wrote {report}")
    return {
        "answered": result.answered,
        "within": result.within,
        "rows": len(result.y),
        "verdict": result.verdict,
        "headline": str(result.judgement),
        "status": ExitCode.of(result.verdict),
        "promise": terms(result.outcome.beside_guess),
        "claims": [asdict(check) for check in result.claims],
        "ledger": ledger_terms(result.ledger),
        "periods": periods,
    }
