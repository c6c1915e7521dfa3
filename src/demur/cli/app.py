"""The commands and their help. Each imports its work only when it runs, so that help is instant."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from demur import __version__
from demur.cli.console import Summary, Voice
from demur.cli.options import promised, wrapped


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


def _table(what: str) -> Any:
    formats = "CSV, Excel, Parquet, ARFF, JSON Lines or LIBSVM; a folder; or - for standard input"
    return Argument(help=f"{what}: {formats}.", metavar="FILE")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"demur {__version__}")
        raise typer.Exit


Model = Annotated[Path, Argument(help="A file from `demur fit` or `demur.save`.", metavar="MODEL")]
Labelled = Annotated[Path, _table("Rows with known values that the model has not seen")]
NewModel = Annotated[Path, Option("--output", "-o", help="The model file to write.", metavar="FILE")]
Rows = Annotated[
    Path | None,
    Option("--output", "-o", help="A .csv, .tsv, .xlsx or .parquet file to write.", metavar="FILE"),
]
KeepDialect = Annotated[
    bool, Option("--keep-dialect", help="Write CSV with the input's separator and decimal mark.")
]
Report = Annotated[Path | None, Option(help="Also write a self-contained HTML report.", metavar="FILE")]
Target = Annotated[
    list[str] | None, Option(help="The column of true values, if not named as in training.", metavar="COLUMN")
]
Group = Annotated[
    str | None, Option(help="Rows that share this column's value are not independent.", metavar="COLUMN")
]
Copies = Annotated[
    bool | None,
    Option(
        "--copies/--no-copies",
        help="Whether equal rows are copies, or are equal by chance.",
        show_default=False,
    ),
]
By = Annotated[
    str | None, Option(help="Give results for each value or band of this column too.", metavar="COLUMN")
]
Like = Annotated[
    Path | None,
    Option(
        help="Make the promise for rows like these unlabelled ones.",
        metavar="FILE",
        rich_help_panel="The promise",
    ),
]
Order = Annotated[
    str | None, Option(help="The number or date that puts the rows in time order.", metavar="COLUMN")
]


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
    file: Annotated[Path, _table("Rows with known values")],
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
    order: Order = None,
    weight: Annotated[
        str | None, Option(help="How much each row counts in the fit.", metavar="COLUMN")
    ] = None,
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
    if request.adaptive:
        given = {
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
    columns |= training.typing_of(types) | {"scheduler": scheduler}
    return training.fit(voice, model, file, layout, columns, output, report, by, calibration, like)


@command(
    "demur backtest plant.csv --target nox --order time --adaptive --report how.html",
    "demur backtest plant.csv --target nox --order time --tolerance 9 --delay 168",
)
def backtest(
    voice: Voice,
    layout: Any,
    request: Any,
    types: Any,
    file: Annotated[Path, _table("History, with known values")],
    target: Annotated[str, Option(help="The column to predict.", metavar="COLUMN")],
    order: Order = None,
    start: Annotated[float, Option(help="The rows to fit to first, or their share.", metavar="N")] = 0.3,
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
    model: Model,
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
    model: Model,
    file: Labelled,
    output: NewModel,
    target: Target = None,
    group: Group = None,
    copies: Copies = None,
    like: Like = None,
) -> Summary:
    """Set the promise afresh on new labelled rows, with no refit."""
    from demur.cli import promises

    return promises.calibrate(voice, model, file, layout, output, target, group, copies, like)


@command(
    "demur retarget model.demur --coverage 50% -o strict.demur",
    "demur retarget model.demur --tolerance 7.5 -o new.demur",
)
def retarget(
    voice: Voice,
    aim: Any,
    model: Model,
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
    model: Model,
    file: Annotated[Path, _table("New rows")],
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
    model: Model,
    file: Labelled,
    by: By = None,
    report: Report = None,
    target: Target = None,
    group: Group = None,
    copies: Copies = None,
) -> Summary:
    """Test the promise on new labelled rows.

    Exits with 3 if more answers missed than chance can explain, and with 4 if there were none to test.
    """
    from demur.cli import verdict

    return verdict.evaluate(voice, model, file, layout, by, report, target, group, copies)


@command("demur suggest model.demur pool.csv -n 20 -o to-measure.csv")
def suggest(
    voice: Voice,
    layout: Any,
    model: Model,
    file: Annotated[Path, _table("Rows that could be labelled")],
    n: Annotated[int, Option("-n", help="How many rows to pick.", min=1, metavar="N")] = 20,
    output: Rows = None,
    keep_dialect: KeepDialect = False,
) -> Summary:
    """Pick the rows whose labels would teach the model most."""
    from demur.cli import answers

    return answers.suggest(voice, model, file, layout, n, output, keep_dialect)


@command("demur show model.demur", "demur show model.demur --json")
def show(voice: Voice, model: Model) -> Summary:
    """Describe a model: its columns, its promise and the others on offer."""
    from demur.cli import promises

    return promises.show(voice, model)
