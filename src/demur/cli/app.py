"""The commands and their help. Each imports its work only when it runs, so that help is instant."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from demur import __version__
from demur.cli.console import Summary, Voice
from demur.cli.options import ModelFile, promised, rows_or_share, wrapped
from demur.cli.parameters import (
    By,
    Copies,
    Group,
    KeepDialect,
    Key,
    Labelled,
    Like,
    NewModel,
    NoGroup,
    Order,
    Report,
    Rows,
    Shuffled,
    Target,
    table,
)


def _examples(*lines: str) -> str:
    return "\n\n".join(["Examples:", *lines])


app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=_examples(
        "demur demo",
        "demur fit train.csv --target price -o model.demur",
        "demur predict model.demur new.csv -o answers.csv",
    ),
)


def command(*examples: str) -> Callable[[Callable[..., Summary]], Any]:
    return lambda work: app.command(epilog=_examples(*examples))(wrapped(work))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"demur {__version__}")
        raise typer.Exit


@app.callback()
def demur(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Regression that knows when not to answer."""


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
    layout: Any,
    request: Any,
    types: Any,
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


@command(
    "demur backtest plant.csv --target nox --order time --adaptive --report how.html",
    "demur backtest plant.csv --target nox --order time --tolerance 9 --delay 168",
)
def backtest(
    voice: Voice,
    layout: Any,
    request: Any,
    types: Any,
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
    labelled: Annotated[float, promised("The share of rows whose labels the model gets.", "S")] = 1.0,
    output: Rows = None,
    report: Report = None,
) -> Summary:
    """Replay history, to see how a model would have fared.

    With --adaptive it learns from each label. Without, it stays as first fitted.

    Exits with 3 if the promise broke.
    """
    from demur.cli.requests import estimator_for

    model = estimator_for(request)
    from demur.cli import streams, training

    columns = {"target": target, "order": order} | training.typing_of(types)
    pace = {"start": start, "step": step, "delay": delay, "labelled": labelled}
    return streams.backtest(voice, model, file, layout, columns, pace, output, report)


@command("demur update model.demur answers.csv measured.csv --key sample")
def update(
    voice: Voice,
    layout: Any,
    model: ModelFile,
    answers: Annotated[
        Path, Argument(help="What `demur predict` wrote, or a folder of that.", metavar="ANSWERS")
    ],
    truth: Annotated[Path, Argument(help="A table of keys and true values.", metavar="TRUTH")],
    key: Annotated[str, Option(help="The column that names a row in both.", metavar="COLUMN")],
    target: Target = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write here, and leave MODEL as it is.", metavar="FILE")
    ] = None,
) -> Summary:
    """Teach an adaptive model the true values of rows that it decided. None is counted twice."""
    from demur.cli import streams

    return streams.update(voice, model, answers, truth, layout, key, target, output)


@command("demur calibrate model.demur labelled.csv -o new.demur")
def calibrate(
    voice: Voice,
    layout: Any,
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
    aim: Any,
    model: ModelFile,
    output: NewModel,
    reliability: Annotated[float | None, promised("The share of answers within the tolerance.", "R")] = None,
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


@command("demur predict model.demur new.csv -o answers.xlsx", "cat new.csv | demur predict model.demur -")
def predict(
    voice: Voice,
    layout: Any,
    model: ModelFile,
    file: Annotated[Path, table("New rows")],
    output: Rows = None,
    keep_dialect: KeepDialect = False,
) -> Summary:
    """Answer or decline each row.

    Writes the input's columns, then prediction, lower, upper, accepted and reason.

    With no -o, they go to standard output as CSV.
    """
    from demur.cli import answers

    return answers.predict(voice, model, file, layout, output, keep_dialect)


@command(
    "demur evaluate model.demur labelled.csv",
    "demur evaluate model.demur labelled.csv --by region --report report.html",
)
def evaluate(
    voice: Voice,
    layout: Any,
    model: ModelFile,
    file: Labelled,
    by: By = None,
    report: Report = None,
    target: Target = None,
    group: Group = None,
    copies: Copies = None,
    truth: Annotated[
        Path | None, Option(help="Take the true values from this table, by --key.", metavar="FILE")
    ] = None,
    key: Key = None,
) -> Summary:
    """Test the promise on new labelled rows.

    Exits with 3 if more answers missed than chance can explain, and with 4 if there were too few to tell.
    """
    if bool(truth) != bool(key):
        raise typer.BadParameter("--truth and --key go together. Give both.")
    from demur.cli import verdict

    joined = (truth, key) if truth and key else None
    return verdict.evaluate(voice, model, file, layout, by, report, target, group, copies, joined)


@command("demur suggest model.demur pool.csv -n 20 -o to-measure.csv")
def suggest(
    voice: Voice,
    layout: Any,
    model: ModelFile,
    file: Annotated[Path, table("Rows that could be labelled")],
    n: Annotated[int, Option("-n", help="How many rows to pick.", min=1, metavar="N")] = 20,
    output: Rows = None,
    keep_dialect: KeepDialect = False,
) -> Summary:
    """Pick the rows whose labels would teach the model most."""
    from demur.cli import answers

    return answers.suggest(voice, model, file, layout, n, output, keep_dialect)


@command("demur show model.demur", "demur show model.demur --json")
def show(voice: Voice, model: ModelFile) -> Summary:
    """Describe a model: its columns, its promise and the others on offer."""
    from demur.cli import promises

    return promises.show(voice, model)


@command("demur explain model.demur new.csv --row 7 --row 12")
def explain(
    voice: Voice,
    layout: Any,
    model: ModelFile,
    file: Annotated[Path, table("Rows")],
    row: Annotated[
        list[int] | None, Option(help="A data row, from 1. Repeat it for more.", metavar="N", min=1)
    ] = None,
    neighbors: Annotated[int, Option(help="How many similar training rows to list.", metavar="N", min=0)] = 5,
) -> Summary:
    """Say what moved a row's prediction and its expected error, and list training rows like it."""
    from demur.cli import deploying

    return deploying.explain(voice, model, file, layout, row, neighbors)


@command("demur export model.demur -o model.onnx")
def export(
    voice: Voice,
    model: ModelFile,
    output: Annotated[Path, Option("--output", "-o", help="The .onnx file to write.", metavar="FILE")],
) -> Summary:
    """Write the whole decision as ONNX, to run with no Python."""
    from demur.cli import deploying

    return deploying.export(voice, model, output)


@command(
    "demur serve model.demur", "DEMUR_TOKEN=... demur serve model.demur --host 0.0.0.0 --log decisions.jsonl"
)
def serve(
    voice: Voice,
    model: ModelFile,
    host: Annotated[str, Option(help="The address to listen on.", metavar="ADDRESS")] = "127.0.0.1",
    port: Annotated[int, Option(help="The port; 0 takes a free one.", metavar="N", min=0, max=65535)] = 8000,
    log: Annotated[
        Path | None, Option(help="Append each decision to this .jsonl file.", metavar="FILE")
    ] = None,
    max_bytes: Annotated[int, Option(help="The largest request.", metavar="N", min=1)] = 2**20,
) -> Summary:
    """Decide rows over HTTP. If DEMUR_TOKEN is set, requests need it. A replaced MODEL is picked up."""
    from demur.cli import deploying

    return deploying.serve(voice, model, host, port, log, max_bytes)
