"""The commands that look at rows, and pick some."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from demur.cli.console import Summary, Voice
from demur.cli.options import Amount, KeepDialect, ModelFile, Rows, limit_of, promise_option, share_of, table
from demur.cli.registry import command

if TYPE_CHECKING:
    from demur.tables.files.opened import Layout
AtLeast = Annotated[
    list[Amount] | None,
    promise_option("A hit is at least this. NAME=LIMIT names a target.", "LIMIT", limit_of),
]
AtMost = Annotated[list[Amount] | None, promise_option("A hit is at most this.", "LIMIT", limit_of)]


@command("demur explain model.demur new.csv --row 7 --row 12")
def explain(
    voice: Voice,
    layout: "Layout",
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
    layout: "Layout",
    model: ModelFile,
    file: Annotated[Path, table("Rows that could be labelled")],
    n: Annotated[int, Option("-n", help="How many rows to pick.", min=1, metavar="N")] = 20,
    at_least: AtLeast = None,
    at_most: AtMost = None,
    output: Rows = None,
    keep_dialect: KeepDialect = False,
) -> Summary:
    """Pick the rows whose labels would teach the model most or, given a limit, the likeliest hits."""
    from demur.cli import picking
    from demur.cli.requests import limit_in

    return picking.suggest(voice, model, file, layout, n, limit_in(at_least, at_most), output, keep_dialect)


@command("demur shortlist model.demur pool.csv --at-least 7.5 --precision 80% -o picks.csv")
def shortlist(
    voice: Voice,
    layout: "Layout",
    model: ModelFile,
    file: Annotated[Path, table("Rows to pick from")],
    at_least: AtLeast = None,
    at_most: AtMost = None,
    precision: Annotated[
        float, promise_option("The share of picks that are hits, on average.", "P", share_of)
    ] = 0.9,
    output: Rows = None,
    keep_dialect: KeepDialect = False,
) -> Summary:
    """Pick the best rows of a pool, with few false picks on average.

    With no limit, a hit is a row whose prediction is within the model's tolerance.
    """
    from demur.cli import picking
    from demur.cli.requests import limit_in

    terms = limit_in(at_least, at_most) | {"precision": precision}
    return picking.shortlist(voice, model, file, layout, terms, output, keep_dialect)
