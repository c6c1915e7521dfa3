"""The commands that make a model, or change its promise."""

from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from demur.cli.console import Summary, Voice
from demur.cli.options import (
    By,
    Copies,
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
)
from demur.cli.registry import command

if TYPE_CHECKING:
    from demur.tables.files.opened import Layout


@command("demur demo", "demur demo -o tour")
def demo(
    voice: Voice,
    output: Annotated[
        Path, Option("--output", "-o", help="The folder to write to.", metavar="FOLDER")
    ] = Path("demur-demo"),
) -> Summary:
    """Do the whole job on real data, and check the promise on unseen rows."""
    from demur.cli.demo import tour

    return tour(voice, output)


@command(
    "demur fit train.csv --target price -o model.demur",
    "demur fit sales.xlsx --target price --tolerance 10% -o m.demur --report r.html",
    "demur fit sales.csv --target price --over 10% --each district -o m.demur",
    "demur fit mixes.csv --target strength --at-least 30 -o m.demur",
    "demur fit plant.csv --target nox --adaptive --order time -o m.demur",
)
def fit(
    voice: Voice,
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
) -> Summary:
    """Fit a model to a table, and certify a promise.

    Give --tolerance to answer as many rows as can be certified, or --coverage to find the tolerance.

    With neither, about 80% of rows are answered.
    """
    from demur.cli.requests import estimator_for, refuse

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
    model = estimator_for(request, copies)
    from demur.cli import training

    columns = {
        "target": target,
        "groups": group,
        "order": order,
        "sample_weight": weight,
        "train_only": train_only,
    }
    columns |= training.typing_of(types) | {"scheduler": scheduler, "key": key}
    denied = {
        name: False
        for name, flag in (("order", shuffled), ("groups", no_group and not request.adaptive))
        if flag
    }
    return training.fit(voice, model, file, layout, columns, denied, output, report, by, calibration, like)


@command("demur calibrate model.demur labelled.csv -o new.demur")
def calibrate(
    voice: Voice,
    layout: "Layout",
    model: ModelFile,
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
) -> Summary:
    """Set the promise afresh on new labelled rows, with no refit."""
    from demur.cli import promises

    denied = {
        name: False for name, flag in (("groups", no_group), ("like", no_like), ("order", shuffled)) if flag
    }
    return promises.calibrate(voice, model, file, layout, output, target, group, copies, like, denied)


@command(
    "demur retarget model.demur --coverage 50% -o strict.demur",
    "demur retarget model.demur --tolerance 7.5 -o new.demur",
)
def retarget(
    voice: Voice,
    aim: SimpleNamespace,
    model: ModelFile,
    output: NewModel,
    reliability: Annotated[
        float | None, promise_option("The share of answers within the tolerance.", "R")
    ] = None,
) -> Summary:
    """Switch to another of the promises on offer, with no refit."""
    from demur.cli.requests import tolerance_in

    tolerance, relative = tolerance_in(aim)
    if tolerance is None and aim.coverage is None and reliability is None:
        raise typer.BadParameter(
            "Give --tolerance or --coverage, or --reliability. `demur show` lists what is on offer."
        )
    from demur.cli import promises

    target = {"tolerance": tolerance, "coverage": aim.coverage, "reliability": reliability}
    return promises.retarget(voice, model, target, relative, output)


@command("demur show model.demur", "demur show model.demur --json")
def show(voice: Voice, model: ModelFile) -> Summary:
    """Describe a model: its columns, its promise and the others on offer."""
    from demur.cli import promises

    return promises.show(voice, model)


@command("demur export model.demur -o model.onnx")
def export(
    voice: Voice,
    model: ModelFile,
    output: Annotated[Path, Option("--output", "-o", help="The .onnx file to write.", metavar="FILE")],
) -> Summary:
    """Write the whole decision as ONNX, to run with no Python."""
    from demur.cli import deploying

    return deploying.export(voice, model, output)
