"""The commands and their help. Each imports its work only when it runs, so that help is instant."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from demur import __version__
from demur.cli.console import Summary, Voice
from demur.cli.options import Tolerance, promised, tolerance_of, typed, wrapped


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
    str | None, Option(help="The column of true values, if not named as in training.", metavar="COLUMN")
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
Within = Annotated[
    Tolerance | None,
    promised("The largest error you accept, in the target's units or as a share: 10%.", "T", tolerance_of),
]
Coverage = Annotated[float | None, promised("The share of rows to answer, such as 0.8 or 80%.", "C")]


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
    "demur fit assays.csv --target yield --coverage 60% --group batch -o m.demur",
)
def fit(
    voice: Voice,
    layout: Any,
    file: Annotated[Path, _table("Rows with known values")],
    target: Annotated[str, Option(help="The column to predict.", metavar="COLUMN")],
    output: NewModel,
    tolerance: Within = None,
    coverage: Coverage = None,
    relative: Annotated[
        bool, Option("--relative", help="State the tolerance as a share.", rich_help_panel="The promise")
    ] = False,
    reliability: Annotated[float, promised("The share of answers within the tolerance.", "R")] = 0.9,
    confidence: Annotated[float, promised("How sure the promise must be.", "C")] = 0.95,
    holdout: Annotated[
        bool, Option("--holdout", help="Set rows aside, for an exact promise.", rich_help_panel="The promise")
    ] = False,
    calibration: Annotated[
        Path | None,
        Option(help="Set the promise on these rows.", metavar="FILE", rich_help_panel="The promise"),
    ] = None,
    model: Annotated[
        Literal["blend", "kernel", "linear", "huber", "epsilon", "sparse"], Option(help="The regressor.")
    ] = "blend",
    group: Group = None,
    order: Annotated[
        str | None, Option(help="Calibrate on the latest rows, by this number or date.", metavar="COLUMN")
    ] = None,
    copies: Copies = None,
    gate: Annotated[
        float,
        Option(help="Answer rows this many times further from the training rows; inf for any.", metavar="N"),
    ] = 1.0,
    exempt: Annotated[list[str] | None, typed("Let no value in this column make a row unfamiliar.")] = None,
    report: Report = None,
    by: By = None,
    scheduler: Annotated[str | None, Option(help="Fit on this Dask cluster.", metavar="ADDRESS")] = None,
    number: Annotated[list[str] | None, typed("Read this column as numbers.")] = None,
    date: Annotated[list[str] | None, typed("Read this column as dates.")] = None,
    category: Annotated[list[str] | None, typed("Read this column as categories.")] = None,
    ignore: Annotated[list[str] | None, typed("Leave this column out.")] = None,
    missing: Annotated[list[float] | None, typed("Read this number, such as -999, as a gap.", "CODE")] = None,
) -> Summary:
    """Fit a model to a table, and certify a promise.

    Give --tolerance to answer as many rows as can be certified, or --coverage to find the tolerance.

    With neither, about 80% of rows are answered.
    """
    _not_both(tolerance, coverage)
    if holdout and calibration:
        raise typer.BadParameter("--calibration gives the rows that --holdout would set aside. Drop one.")
    if by and not report:
        raise typer.BadParameter("--by divides the report's results. Add --report FILE.")
    from demur import SelectiveRegressor
    from demur.cli import training

    selective = SelectiveRegressor(
        training.regressor(model),
        tolerance=tolerance.value if tolerance else None,
        coverage=coverage,
        relative=relative or bool(tolerance and tolerance.relative),
        reliability=reliability,
        confidence=confidence,
        calibration="holdout" if holdout else "auto",
        copies=copies,
        gate=gate,
        exempt=exempt or None,
    )
    kinds = training.kinds_of({"number": number, "date": date, "category": category, "ignored": ignore})
    columns: dict[str, Any] = {
        "target": target,
        "groups": group,
        "order": order,
        "kinds": kinds,
        "missing": missing or (),
    }
    columns["scheduler"] = scheduler
    return training.fit(voice, selective, file, layout, columns, output, report, by, calibration)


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
) -> Summary:
    """Set the promise afresh on new labelled rows, with no refit."""
    from demur.cli import promises

    return promises.calibrate(voice, model, file, layout, output, target, group, copies)


@command(
    "demur retarget model.demur --coverage 50% -o strict.demur",
    "demur retarget model.demur --tolerance 7.5 -o new.demur",
)
def retarget(
    voice: Voice, model: Model, output: NewModel, tolerance: Within = None, coverage: Coverage = None
) -> Summary:
    """Switch to another of the promises on offer, with no refit."""
    _not_both(tolerance, coverage)
    if tolerance is None and coverage is None:
        raise typer.BadParameter("Give --tolerance or --coverage. `demur show` lists what is on offer.")
    from demur.cli import promises

    return promises.retarget(voice, model, tolerance, coverage, output)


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


def _not_both(tolerance: Tolerance | None, coverage: float | None) -> None:
    if tolerance is not None and coverage is not None:
        raise typer.BadParameter("Give --tolerance or --coverage, not both: each decides the other.")
