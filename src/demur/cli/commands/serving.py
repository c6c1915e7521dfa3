"""The commands that answer rows, and take their labels."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from demur.cli.console import Summary, Voice
from demur.cli.options import ModelFile
from demur.cli.parameters import (
    KeepDialect,
    Rows,
    Target,
    table,
)
from demur.cli.registry import command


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
    from demur.cli import serving

    return serving.serve(voice, model, host, port, log, max_bytes)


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
    from demur.cli import labelling

    return labelling.update(voice, model, answers, truth, layout, key, target, output)
