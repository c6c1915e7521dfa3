"""The commands that judge a model on labelled rows."""

from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from demur.cli.console import Summary, Voice
from demur.cli.options import (
    By,
    Copies,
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

if TYPE_CHECKING:
    from demur.tables.files.opened import Layout


@command(
    "demur evaluate model.demur labelled.csv",
    "demur evaluate model.demur labelled.csv --by region --report report.html",
)
def evaluate(
    voice: Voice,
    layout: "Layout",
    model: ModelFile,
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
    from demur.cli import verdict

    return verdict.evaluate(
        voice, model, file, layout, by, report, target, False if no_group else group, copies, truth, key
    )


@command("demur compare old.demur new.demur labelled.csv --report compared.html")
def compare(
    voice: Voice,
    layout: "Layout",
    models: Annotated[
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
    if len(models) < 2:
        raise typer.BadParameter("Give two models or more, and then the labelled rows.")
    from demur.cli import verdict

    saved = [ModelFile(path, trusted) for path in models]
    return verdict.compare(voice, saved, file, layout, report, target, False if no_group else group, copies)


@command(
    "demur backtest plant.csv --target nox --order time --adaptive --report how.html",
    "demur backtest plant.csv --target nox --order time --tolerance 9 --delay 168",
)
def backtest(
    voice: Voice,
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
    from demur.cli.requests import estimator_for

    model = estimator_for(request)
    from demur.cli import backtesting, training

    columns = {"target": target, "order": order} | training.typing_of(types)
    pace = {"start": start, "step": step, "delay": delay, "labelled": labelled}
    return backtesting.backtest(voice, model, file, layout, columns, pace, output, report)
