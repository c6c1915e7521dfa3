"""The commands that make a model, or change its promise."""

import shlex
import warnings
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer
from typer import Option

import demur
from demur.cli.console import Summary, Terminal, abruptly, count
from demur.cli.options import (
    AIM,
    READING,
    SHAPING,
    By,
    Copies,
    Force,
    Group,
    Key,
    Labelled,
    Like,
    ModelFile,
    NewModel,
    NoGroup,
    Order,
    Report,
    Shuffled,
    Target,
    promise_option,
    table,
    words,
)
from demur.cli.registry import command
from demur.cli.requests import REMEMBERED, estimator_for, for_adaptive, refuse, remember, tolerance_in

if TYPE_CHECKING:
    from demur.tables.files.opened import Layout


@command("demur demo", "demur demo -o tour")
def demo(
    terminal: Terminal,
    output: Annotated[
        Path, Option("--output", "-o", help="The folder to write to.", metavar="FOLDER")
    ] = Path("demur-demo"),
) -> Summary:
    """Do the whole job on real data, and check the promise on unseen rows."""
    from demur.cli.demo import tour

    return tour(terminal, output)


@command(
    "demur fit train.csv --target price -o model.demur",
    "demur fit sales.xlsx --target price --tolerance 10% -o m.demur --report r.html",
    "demur fit sales.csv --target price --over 10% --each district -o m.demur",
    "demur fit mixes.csv --target strength --at-least 30 -o m.demur",
    "demur fit plant.csv --target nox --adaptive --order time -o m.demur",
)
def fit(
    terminal: Terminal,
    layout: "Layout",
    request: SimpleNamespace,
    types: SimpleNamespace,
    file: Annotated[Path, table("Rows with known values")],
    target: Annotated[
        list[str], Option(help="The column to predict. Repeat it for several.", metavar="COLUMN")
    ],
    output: NewModel,
    calibration: Annotated[
        Path | None,
        Option(help="Set the promise on these rows.", metavar="FILE", rich_help_panel="The promise"),
    ] = None,
    like: Like = None,
    group: Group = None,
    no_group: NoGroup = False,
    order: Order = None,
    shuffled: Shuffled = False,
    weight: Annotated[
        str | None, Option(help="How much each row counts in the fit.", metavar="COLUMN")
    ] = None,
    key: Key = None,
    train_only: Annotated[
        Path | None, Option(help="More rows, which train but do not calibrate.", metavar="FILE")
    ] = None,
    copies: Copies = None,
    report: Report = None,
    by: By = None,
    scheduler: Annotated[str | None, Option(help="Fit on this Dask cluster.", metavar="ADDRESS")] = None,
    force: Force = False,
) -> Summary:
    """Fit a model to a table, and certify a promise.

    Give --tolerance to answer as many rows as can be certified, or --coverage to find the tolerance.

    With neither, about 80% of rows are answered.
    """
    if request.holdout and calibration:
        raise typer.BadParameter("--calibration gives the rows that --holdout would set aside. Drop one.")
    if by and not report:
        raise typer.BadParameter("--by divides the report's results. Add --report FILE.")
    if shuffled:
        refuse({"order": order}, "does not go with --shuffled.")
    if no_group:
        refuse({"group": group}, "does not go with --no-group.")
    if request.adaptive:
        given = {
            "shuffled": shuffled,
            "calibration": calibration,
            "like": like,
            "group": group,
            "weight": weight,
            "train_only": train_only,
        }
        refuse(given, "does not go with --adaptive, which is calibrated by each row's label as it comes.")
        refuse({"report": report}, "does not go with --adaptive, whose report comes from `demur backtest`.")
    model: Any = estimator_for(request, copies)
    from demur.cli import inputs, promises, verdict
    from demur.estimators.certified import Certified
    from demur.tables.columns.names import find_column

    columns: dict[str, Any] = {
        "target": target,
        "groups": group,
        "order": order,
        "sample_weight": weight,
        "key": key,
    }
    columns |= inputs.typing_of(types) | {"train_only": train_only, "scheduler": scheduler}
    denied = _turned_off(order=shuffled, groups=no_group and not request.adaptive)
    inputs.check_outputs([output, report], [file, calibration, like, train_only])
    if calibration and calibration.resolve() == file.resolve():
        raise ValueError("--calibration needs rows that the model is not fitted to. Give another file.")
    if train_only and train_only.resolve() == file.resolve():
        raise ValueError("--train-only takes more rows, in a file of their own. Give another file.")
    data = inputs.read_training(terminal, file, layout, columns)
    sample, by = data.draw(), by and find_column(data.names, by)
    fresh = (
        inputs.read_labelled(terminal, sample.schema, sample.origin, sample.names, calibration, layout)
        if calibration
        else None
    )
    pool = inputs.read_pool(terminal, sample.schema, sample.origin, like, layout)
    if fresh:
        sample.schema.encode(fresh.features)  # to find the file's faults before the long work
        if sample.whole and not order:
            model.set_params(calibration="loo")  # so that no training row is set aside as well
    rows_read = count(sample.total) if sample.whole else f"about {count(sample.total)}"
    step = f"Fitting {type(model.estimator).__name__} to {rows_read}"
    # A stream's temporary copy has to be cleared up, so only then does Ctrl-C wait its turn.
    with terminal.working(step), nullcontext() if data.file.spool else abruptly(), warnings.catch_warnings():
        promises.leave_promise_to_announce()
        model.fit(data, **denied, **{} if fresh or pool is None else {"like": pool})
    if fresh:
        promises.recalibrate(terminal, model, fresh, pool, denied)
    if not (adaptive := not isinstance(model, Certified)):
        remember(model, {name: typed for name, typed in terminal.flags.items() if name in REMEMBERED})
    promises.save(terminal, model, output, force)
    if report:
        verdict.report_calibration(terminal, model, output, data, fresh, by, layout, report)
    counts = {"rows": sample.total, "dropped": data.total - sample.total}
    summary = {"model": str(output), **counts, "report": report and str(report)} | promises.announce(
        terminal, model, output
    )
    if adaptive or any(policy.promise.stretches for policy in model.state_.policies):
        job, flags = [str(file), "--target", sample.target.name], terminal.flags
        same = shlex.join([*job, *words(flags, ("order", *SHAPING, *READING))])
        terminal.note(f"\nTo see how it would have fared over time: demur backtest {same}")
        if not adaptive:
            following = shlex.join([*job, *for_adaptive(flags, "key"), "--adaptive", "-o", str(output)])
            terminal.note(f"For a promise that holds through drift: demur fit {following}")
    return summary


@command("demur calibrate model.demur labelled.csv -o new.demur")
def calibrate(
    terminal: Terminal,
    layout: "Layout",
    saved: ModelFile,
    file: Labelled,
    output: NewModel,
    target: Target = None,
    group: Group = None,
    copies: Copies = None,
    like: Like = None,
    no_group: NoGroup = False,
    no_like: Annotated[
        bool, Option("--no-like", help="Make the promise for rows like these, not a pool.")
    ] = False,
    shuffled: Shuffled = False,
    force: Force = False,
) -> Summary:
    """Set the promise afresh on new labelled rows, with no refit."""
    from demur.cli import inputs, promises

    inputs.check_outputs([output], [saved.path, file, like])
    model = inputs.load_certified(saved)
    if copies is not None:
        model.set_params(copies=copies)
    known = model.schema_, model.state_.origin
    rows = inputs.read_labelled(
        terminal, *known, model.state_.names, file, layout, target, False if no_group else group
    )
    denied = _turned_off(groups=no_group, like=no_like, order=shuffled)
    promises.recalibrate(terminal, model, rows, inputs.read_pool(terminal, *known, like, layout), denied)
    return promises.save_and_announce(terminal, model, output, force)


@command(
    "demur retarget model.demur --coverage 50% -o strict.demur",
    "demur retarget model.demur --tolerance 7.5 -o new.demur",
)
def retarget(
    terminal: Terminal,
    aim: SimpleNamespace,
    saved: ModelFile,
    output: NewModel,
    reliability: Annotated[
        float | None, promise_option("The share of answers within the tolerance.", "R")
    ] = None,
    target: Annotated[
        str | None, Option(help="Of several targets, the only one to change.", metavar="NAME")
    ] = None,
    force: Force = False,
) -> Summary:
    """Switch to another of the promises on offer, with no refit."""
    tolerance, relative = tolerance_in(aim)
    if tolerance is None and aim.coverage is None and reliability is None:
        raise typer.BadParameter(
            "Give --tolerance or --coverage, or --reliability. `demur show` lists what is on offer."
        )
    from demur.cli import inputs, promises

    inputs.check_outputs([output], [path := saved.path])
    if not isinstance(model := inputs.load_certified(saved), demur.SelectiveRegressor):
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
    promises.leave_promise_to_announce()
    model.retarget(tolerance=tolerance, coverage=aim.coverage, reliability=reliability, target=target)
    if (fitted := model.state_.origin.flags) and not target:
        asked = {name: terminal.flags[name] for name in (*AIM, "reliability") if name in terminal.flags}
        kept = {
            name: typed for name, typed in fitted.items() if name not in AIM or asked.keys().isdisjoint(AIM)
        }
        remember(model, kept | asked)
    return promises.save_and_announce(terminal, model, output, force)


@command("demur show model.demur", "demur show model.demur --json")
def show(terminal: Terminal, saved: ModelFile) -> Summary:
    """Describe a model: its columns, its promise and the others on offer."""
    from demur.cli import inputs, promises
    from demur.estimators.declining import Declining
    from demur.estimators.state import Promising, origin_of
    from demur.evaluation.description import describe, views_of
    from demur.tables.columns.names import listing

    model = demur.load(path := saved.path, trust=saved.trust)
    origin = origin_of(model)
    terminal.say(describe(model))
    if origin and origin.target_names and origin.rows:
        terminal.say(f"Predicts {listing(origin.target_names)}, from {count(origin.rows)}.")
        for note in origin.notes:
            terminal.say(f"  {note}")
    if isinstance(model, Declining):
        terminal.say("\n" + inputs.columns_table(model.schema_, origin))
    if views := views_of(model):
        terminal.say("\n  ".join(["\nIts pretreatments of the spectrum, the weightiest first:", *views]))
    summary = (
        promises.announce(terminal, model, path) if isinstance(model, Promising) else promises.contents(model)
    )
    return {"model": str(path), "rows": (origin and origin.rows) or None, "views": views} | summary


@command("demur export model.demur -o model.onnx")
def export(
    terminal: Terminal,
    saved: ModelFile,
    output: Annotated[Path, Option("--output", "-o", help="The .onnx file to write.", metavar="FILE")],
) -> Summary:
    """Write the whole decision as ONNX, to run with no Python."""
    from demur.cli import inputs

    inputs.check_outputs([output], [saved.path], rows=True)
    inputs.restrict([saved.path])
    with terminal.working("Exporting"):
        agreement = demur.export(cast(Any, inputs.load_model(saved)), output)
    terminal.say(f"Wrote {output}. In ONNX Runtime it decided {agreement:.2%} of the trial rows alike.")
    terminal.note("The file holds training rows. Share it only as you would share the table.")
    return {"output": str(output), "agreement": agreement}


def _turned_off(**flags: bool) -> dict[str, bool]:
    """False for each of these arguments whose flag was given."""
    return {name: False for name, flag in flags.items() if flag}
