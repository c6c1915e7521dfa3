"""The commands that look at rows, and pick some."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from demur.cli.console import Summary, Voice
from demur.cli.options import ModelFile
from demur.cli.parameters import (
    KeepDialect,
    Rows,
    table,
)
from demur.cli.registry import command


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
    from demur.cli import picking

    return picking.suggest(voice, model, file, layout, n, output, keep_dialect)
