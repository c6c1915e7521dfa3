"""The program, and the decorator that adds a command to it."""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer import Option

from demur import __version__
from demur.cli.console import Summary
from demur.cli.options import wrapped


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
