"""The options that commands share, and the wrapper that gives each command its output and exit status."""

import inspect
import math
import warnings
from collections.abc import Callable
from enum import IntEnum
from typing import Annotated, Any, NamedTuple

import typer
from typer import Option

from demur.cli.console import Summary, Voice


class Status(IntEnum):
    """Typer adds 2 for a mistake in the command itself, and 130 for Ctrl-C."""

    OK = 0
    BAD_INPUT = 1
    BROKEN = 3
    UNTESTED = 4


class Tolerance(NamedTuple):
    value: float
    relative: bool


def _number(text: str) -> Tolerance:
    text = str(text).strip()
    percent = text.endswith("%")
    try:
        return Tolerance(float(text.removesuffix("%")) / (100 if percent else 1), percent)
    except ValueError:
        return Tolerance(math.nan, percent)


def tolerance_of(text: str) -> Tolerance:
    tolerance = _number(text)
    if not 0 < tolerance.value < math.inf:
        raise typer.BadParameter(f"give a positive number such as 2.5, or a share such as 10%, not {text!r}.")
    return tolerance


def share_of(text: str) -> float:
    share = _number(text).value
    if not 0 < share <= 1:
        raise typer.BadParameter(f"give a share between 0 and 1, such as 0.8 or 80%, not {text!r}.")
    return share


def promised(text: str, metavar: str, parser: Callable[[str], Any] = share_of) -> Any:
    return Option(help=text, metavar=metavar, parser=parser, rich_help_panel="The promise")


def typed(text: str, metavar: str = "COLUMN") -> Any:
    return Option(help=f"{text} Repeat it for more.", metavar=metavar, rich_help_panel="Column types")


def _reading(text: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel="Reading files", show_default=False)


_LAYOUT = {
    "sheet": Annotated[str | None, _reading("A workbook's sheet, by name or from 1.", metavar="NAME")],
    "header": Annotated[bool | None, _reading("Whether there is a row of names.", "--header/--no-header")],
    "delimiter": Annotated[str | None, _reading("The character between cells.", metavar="CHAR")],
    "encoding": Annotated[str | None, _reading("The text's encoding, such as cp1251.", metavar="NAME")],
    "decimal": Annotated[str | None, _reading("The decimal mark: . or ,", metavar="MARK")],
    "day_first": Annotated[bool | None, _reading("How to read 01/02/2024.", "--day-first/--month-first")],
}
_OUTPUT = {
    "as_json": Annotated[bool, Option("--json", help="Print a summary for programs instead.")],
    "quiet": Annotated[bool, Option("--quiet", "-q", help="Print no notes or progress.")],
}


_FLAGS = {"groups": "group", "sample_weight": "weight"}
_SWITCHES = {
    ("header", False): "--no-header",
    ("day_first", False): "--month-first",
    ("copies", False): "--no-copies",
    ("kinds", "ignored"): "--ignore",
    ("calibration", "holdout"): "--holdout",
}


def as_flag(name: str, value: object) -> str:
    """The flag for an argument of the Python interface."""
    if isinstance(value, list):
        return " ".join(as_flag(name, item) for item in value)
    if (name, value) in _SWITCHES:
        return _SWITCHES[name, value]
    if name == "kinds":
        return f"--{value}"
    flag = "--" + _FLAGS.get(name, name).replace("_", "-")
    return flag if value is None or value is True else f"{flag} {value}"


def wrapped(command: Callable[..., Summary]) -> Callable[..., None]:
    """Put the shared options in place of a command's `voice` and `layout`, and report its errors."""
    own = dict(inspect.signature(command).parameters)
    del own["voice"]
    reads = own.pop("layout", None) is not None

    def run(as_json: bool, quiet: bool, **given: Any) -> None:
        from demur._base.options import spelled_by  # its package loads NumPy, which --help must not

        voice = Voice(as_json, quiet)
        with warnings.catch_warnings(), spelled_by(as_flag):
            warnings.showwarning = lambda message, *_, **__: voice.warn(str(message))
            warnings.simplefilter("always", UserWarning)
            try:
                if reads:
                    from demur.files.opened import Layout

                    given["layout"] = Layout(**{name: given.pop(name) for name in _LAYOUT})
                summary = command(voice=voice, **given)
            except BrokenPipeError:
                raise
            except (ValueError, OSError, MemoryError, ImportError) as error:
                message = str(error) or "The machine ran out of memory. Use fewer rows or columns."
                voice.fail(message)
                summary = {"error": message, "status": Status.BAD_INPUT}
        status = summary.pop("status", Status.OK)
        voice.finish(summary)
        raise typer.Exit(int(status))

    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for options, default in ((_LAYOUT if reads else {}, None), (_OUTPUT, False))
        for name, annotation in options.items()
    ]
    parameters = [*own.values(), *shared]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    return run
