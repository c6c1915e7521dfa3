"""The commands that look at rows, and pick some."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

import demur
from demur.cli.console import Summary, Terminal, count
from demur.cli.options import Amount, KeepDialect, ModelFile, Rows, limit_of, promise_option, share_of, table
from demur.cli.registry import command
from demur.cli.requests import limit_in

if TYPE_CHECKING:
    from demur.tables.files.opened import Layout

_ROWS_SHOWN = 10
AtLeast = Annotated[
    list[Amount] | None,
    promise_option("A hit is at least this. NAME=LIMIT names a target.", "LIMIT", limit_of),
]
AtMost = Annotated[list[Amount] | None, promise_option("A hit is at most this.", "LIMIT", limit_of)]


@command("demur explain model.demur new.csv --row 7 --row 12")
def explain(
    terminal: Terminal,
    layout: "Layout",
    saved: ModelFile,
    file: Annotated[Path, table("Rows")],
    rows: Annotated[
        list[int] | None, Option("--row", help="A data row, from 1. Repeat it for more.", metavar="N", min=1)
    ] = None,
    neighbors: Annotated[int, Option(help="How many similar training rows to list.", metavar="N", min=0)] = 5,
) -> Summary:
    """Say what moved a row's prediction and its expected error, and list training rows like it."""
    import numpy as np

    from demur.cli import inputs
    from demur.estimators.state import Promising

    if not isinstance(model := inputs.load_model(saved), Promising):
        raise ValueError(
            f"{saved.path} holds a {type(model).__name__}, which has no expected error to explain."
        )
    frame = inputs.read_rows(terminal, model, file, layout)[1]
    if rows and max(rows) > len(frame):
        raise ValueError(f"{file} has {count(len(frame), 'data row')}, so there is no row {max(rows):,}.")
    if not rows and len(frame) > _ROWS_SHOWN:
        terminal.note(f"These are the first {_ROWS_SHOWN} of {count(len(frame))}. Choose others with --row.")
    rows = rows or list(range(1, min(len(frame), _ROWS_SHOWN) + 1))
    with terminal.working(f"Explaining {count(len(rows))}"):
        explained = model.explain(
            inputs.as_spelled(frame.take(np.array(rows, dtype=int) - 1), layout), neighbors
        )
    summaries = []
    for place, row in enumerate(rows):
        for target, explanations in (explained if isinstance(explained, dict) else {None: explained}).items():
            name = f"Row {row}" if target is None else f"Row {row}, {target}"
            terminal.say(f"\n{name}. {explanations[place].text(first_row=1)}")
            near = [one._replace(row=one.row + 1)._asdict() for one in explanations[place].neighbors]
            summaries.append(
                {"row": row, "target": target} | asdict(explanations[place]) | {"neighbors": near}
            )
    return {"rows": summaries}


@command(
    "demur suggest model.demur pool.csv -n 20 -o to-measure.csv",
    "demur suggest model.demur untried.csv --maximize",
)
def suggest(
    terminal: Terminal,
    layout: "Layout",
    saved: ModelFile,
    file: Annotated[Path, table("Rows that could be labelled")],
    n: Annotated[int, Option("-n", help="How many rows to pick.", min=1, metavar="N")] = 20,
    at_least: AtLeast = None,
    at_most: AtMost = None,
    maximize: Annotated[bool, Option("--maximize", help="Seek the highest true values.")] = False,
    minimize: Annotated[bool, Option("--minimize", help="Seek the lowest.")] = False,
    target: Annotated[
        str | None, Option(help="Of several targets, the one to seek the best of.", metavar="NAME")
    ] = None,
    output: Rows = None,
    keep_dialect: KeepDialect = False,
) -> Summary:
    """Pick the rows whose labels would teach the model most, the likeliest hits, or the likely best."""
    if sum([maximize, minimize, bool(at_least or at_most)]) > 1:
        raise BadParameter("Give one of --maximize, --minimize and a limit, not several.")
    if target and not (maximize or minimize):
        raise BadParameter("--target goes with --maximize or --minimize. Write a limit as NAME=LIMIT.")
    import numpy as np

    from demur.cli import inputs

    limit = limit_in(at_least, at_most)
    inputs.check_rows_output(output, [saved.path, file])
    model = inputs.load_model(saved)
    source, pool = inputs.read_rows(terminal, model, file, layout)
    if n > len(pool):
        raise ValueError(f"Cannot pick {count(n)} from a pool of {len(pool):,}. Lower -n.")
    with terminal.working(f"Picking {n:,} of {count(len(pool))}"):
        aims: dict[str, Any] = {
            "maximize": maximize and (target or True),
            "minimize": minimize and (target or True),
        }
        picks = demur.suggest(model, inputs.as_spelled(pool, layout), n, **limit, **aims)
    picked, estimates = np.asarray(picks), picks.estimates if maximize or minimize else {}
    dialect = inputs.dialect_for(terminal, model, source, layout, output, keep_dialect)
    inputs.write_rows(terminal, output, [(pool.take(picked), {"pool_row": picked + 1} | estimates)], dialect)
    if estimates:
        terminal.note(f"{picks.so_far} Each probability is the chance of beating it.")
    if output:
        terminal.note(f"Wrote {output}")
    terminal.warn(
        "These rows are not a random sample. Once labelled they may train a model, but not calibrate it."
    )
    likely = {name: values.tolist() for name, values in estimates.items()} | (
        {"best": picks.best} if estimates else {}
    )
    return {"output": output and str(output), "pool": len(pool), "pool_rows": (picked + 1).tolist()} | likely


@command("demur shortlist model.demur pool.csv --at-least 7.5 --precision 80% -o picks.csv")
def shortlist(
    terminal: Terminal,
    layout: "Layout",
    saved: ModelFile,
    file: Annotated[Path, table("Rows to pick from")],
    at_least: AtLeast = None,
    at_most: AtMost = None,
    precision: Annotated[
        float,
        promise_option("False picks average at most 1 − P, an empty list counting as 0.", "P", share_of),
    ] = 0.9,
    output: Rows = None,
    keep_dialect: KeepDialect = False,
) -> Summary:
    """Pick the best rows of a pool, with few false picks on average.

    With no limit, a hit is a row whose prediction is within the model's tolerance.
    """
    from demur.cli import inputs

    limit = limit_in(at_least, at_most)
    inputs.check_rows_output(output, [saved.path, file])
    model = inputs.load_certified(saved)
    source, pool = inputs.read_rows(terminal, model, file, layout)
    with terminal.working(f"Screening {count(len(pool))}"):
        picks = demur.shortlist(model, inputs.as_spelled(pool, layout), **limit, precision=precision)
    results = {"pool_row": picks.rows + 1, "prediction": picks.prediction, "probability": picks.probability}
    inputs.write_rows(
        terminal,
        output,
        [(pool.take(picks.rows), results)],
        inputs.dialect_for(terminal, model, source, layout, output, keep_dialect),
    )
    if output:
        terminal.state(picks)
        terminal.note(f"Wrote {output}")
    else:
        terminal.note(str(picks))
    claim = {"text": str(picks), "precision": picks.precision, "exact": picks.exact}
    return {
        "output": output and str(output),
        "pool": len(pool),
        "pool_rows": (picks.rows + 1).tolist(),
    } | claim
