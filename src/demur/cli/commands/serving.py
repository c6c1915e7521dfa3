"""The commands that answer rows, and take their labels."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from demur.cli.console import Summary, Voice
from demur.cli.options import KeepDialect, ModelFile, Report, Rows, Target, share_of, table
from demur.cli.registry import command

if TYPE_CHECKING:
    from demur.cli.watching import Watching
    from demur.tables.files.opened import Layout

_PANEL = "The store"
_STORE = "A SQLite file, or a postgresql:// URL."
Store = Annotated[str, Option(help=f"The record of decisions and labels. {_STORE}", metavar="PATH|URL")]
Recording = Annotated[
    str | None,
    Option(help=f"Record each decision, and watch. {_STORE}", metavar="PATH|URL", rich_help_panel=_PANEL),
]
RowKey = Annotated[
    str | None,
    Option(
        help='The column that names each row. By default "key", or else a random key.',
        metavar="COLUMN",
        rich_help_panel=_PANEL,
    ),
]
Measure = Annotated[
    float | None,
    Option(
        help="The share of rows to draw for measuring; 5% by default.",
        metavar="S",
        parser=share_of,
        rich_help_panel=_PANEL,
    ),
]
NoPause = Annotated[
    bool, Option("--no-pause", help="Go on answering when the promise is broken.", rich_help_panel=_PANEL)
]


def _watching(store: str | None, key: str | None, measure: float | None, no_pause: bool) -> "Watching | None":
    from demur.cli.watching import Watching

    if store is None and (key or measure or no_pause):
        raise typer.BadParameter("--key, --measure and --no-pause are for a store. Add --store.")
    return None if store is None else Watching(store, key, measure, not no_pause)


def _levels(text: str | None) -> list[float]:
    levels = [share_of(word) for word in text.split(",")] if text else []
    if 1 in levels:
        raise typer.BadParameter("A quantile lies between 0 and 1. Give them as in 0.1,0.5,0.9.")
    return list(dict.fromkeys(levels))


@command(
    "demur predict model.demur new.csv -o answers.xlsx",
    "cat new.csv | demur predict model.demur -",
    "demur predict model.demur new.csv --store record.db --key sample -o answers.csv",
)
def predict(
    voice: Voice,
    layout: "Layout",
    model: ModelFile,
    file: Annotated[Path, table("New rows")],
    output: Rows = None,
    keep_dialect: KeepDialect = False,
    quantiles: Annotated[
        str | None, Option(help="Add a column for each of these, as in 0.1,0.5,0.9.", metavar="LIST")
    ] = None,
    store: Recording = None,
    key: RowKey = None,
    measure: Measure = None,
    no_pause: NoPause = False,
) -> Summary:
    """Answer or decline each row.

    Writes the input's columns, then prediction, lower, upper, accepted and reason.

    With no -o, they go to standard output as CSV.
    """
    watching, levels = _watching(store, key, measure, no_pause), _levels(quantiles)
    from demur.cli import answers

    return answers.predict(voice, model, file, layout, output, keep_dialect, watching, levels)


@command(
    "demur serve model.demur",
    "DEMUR_TOKEN=... demur serve model.demur --host 0.0.0.0 --store record.db --key sample",
)
def serve(
    voice: Voice,
    model: ModelFile,
    host: Annotated[str, Option(help="The address to listen on.", metavar="ADDRESS")] = "127.0.0.1",
    port: Annotated[int, Option(help="The port; 0 takes a free one.", metavar="N", min=0, max=65535)] = 8000,
    allow_host: Annotated[
        list[str] | None,
        Option(help="A name that requests may be sent to, as through a proxy.", metavar="NAME"),
    ] = None,
    log: Annotated[
        Path | None, Option(help="Append each decision to this .jsonl file.", metavar="FILE")
    ] = None,
    max_bytes: Annotated[int, Option(help="The largest request.", metavar="N", min=1)] = 2**20,
    store: Recording = None,
    key: RowKey = None,
    measure: Measure = None,
    no_pause: NoPause = False,
) -> Summary:
    """Decide rows over HTTP. If DEMUR_TOKEN is set, requests need it. A replaced MODEL is picked up."""
    watching = _watching(store, key, measure, no_pause)
    from demur.cli import serving

    return serving.serve(voice, model, (host, port), log, max_bytes, watching, allow_host or [])


@command("demur label model.demur measured.csv --store record.db --key sample")
def label(
    voice: Voice,
    layout: "Layout",
    model: ModelFile,
    truth: Annotated[Path, Argument(help="A table of keys and true values.", metavar="TRUTH")],
    store: Store,
    key: Annotated[str, Option(help="The column that names each row.", metavar="COLUMN")] = "key",
    target: Target = None,
) -> Summary:
    """Give a store the true values of rows that were decided. Another value for a key is a correction."""
    from demur.cli import labelling

    return labelling.label(voice, model, truth, layout, store, key, target)


@command(
    "demur status model.demur --store record.db --report status.html",
    "demur status model.demur --store record.db --labelled recent.parquet --since-change",
)
def status(
    voice: Voice,
    model: ModelFile,
    store: Store,
    report: Report = None,
    to_measure: Annotated[
        Path | None, Option(help="Write the rows that were drawn, and have no label yet.", metavar="FILE")
    ] = None,
    labelled: Annotated[
        Path | None, Option(help="Write the labelled rows, for `calibrate` or `fit`.", metavar="FILE")
    ] = None,
    since_change: Annotated[
        bool, Option("--since-change", help="Only those from where the promise seems to have broken.")
    ] = False,
    no_pause: Annotated[bool, Option("--no-pause", help="The model is served with --no-pause.")] = False,
) -> Summary:
    """Say whether a model in service keeps its promise, and what to do.

    Exits with 3 if it is broken or paused, and with 4 if there are too few labels to tell. With --to-measure
    or --labelled it exits with 0 once they are written.
    """
    if since_change and not labelled:
        raise typer.BadParameter("--since-change chooses among the labelled rows. Add --labelled FILE.")
    from demur.cli import standing
    from demur.cli.watching import Watching

    files = standing.Files(report, to_measure, labelled, since_change)
    return standing.status(voice, model, Watching(store, pause=not no_pause), files)


@command("demur update model.demur answers.csv measured.csv --key sample")
def update(
    voice: Voice,
    layout: "Layout",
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
    from demur.cli import labelling

    return labelling.update(voice, model, answers, truth, layout, key, target, output)
