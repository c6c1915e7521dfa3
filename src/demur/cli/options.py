"""The options that commands share, and the wrapper that gives each command its output and exit status."""

import inspect
import math
import warnings
from collections.abc import Callable, Container, Iterable
from enum import IntEnum
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, Literal, NamedTuple

import typer
from typer import Argument, Option

from demur.cli.console import Flags, Summary, Terminal


class ExitCode(IntEnum):
    """Typer adds 2 for a mistake in the command itself, and 130 for Ctrl-C."""

    OK = 0
    BAD_INPUT = 1
    BROKEN = 3
    UNTESTED = 4

    @classmethod
    def of(cls, verdict: str) -> "ExitCode":
        return {"kept": cls.OK, "broken": cls.BROKEN, "untested": cls.UNTESTED}[verdict]


class Amount(NamedTuple):
    """A number, whether it had a %, and the target that it is for if it was written NAME=NUMBER."""

    value: float
    relative: bool
    name: str = ""

    def __str__(self) -> str:
        number = f"{100 * self.value:.12g}%" if self.relative else f"{self.value:.12g}"
        return f"{self.name}={number}" if self.name else number


class ModelFile(NamedTuple):
    """The argument MODEL, with the flag --trust."""

    path: Path
    trust: bool = False


class DefaultShare(float):
    """A default, as distinct from the same number typed."""


def _number(text: str) -> Amount:
    name, _, text = str(text).strip().rpartition("=")
    percent = text.endswith("%")
    try:
        return Amount(float(text.removesuffix("%")) / (100 if percent else 1), percent, name)
    except ValueError:
        return Amount(math.nan, percent, name)


def tolerance_of(text: str) -> Amount:
    tolerance = _number(text)
    if not 0 < tolerance.value < math.inf:
        raise typer.BadParameter(f"give a positive number such as 2.5, or a share such as 10%, not {text!r}.")
    return tolerance


def limit_of(text: str) -> Amount:
    if not math.isfinite((limit := _number(text)).value):
        raise typer.BadParameter(f"give a number in the target's units, not {text!r}.")
    return limit


def share_of(text: str) -> float:
    if isinstance(text, DefaultShare):
        return text
    share = _number(text)
    if not 0 < share.value <= 1 or share.name:
        raise typer.BadParameter(f"give a share between 0 and 1, such as 0.8 or 80%, not {text!r}.")
    return share.value


def rows_or_share(text: str) -> float:
    number = _number(str(text))
    if number.name:
        raise typer.BadParameter(f"give a number of rows, or a share such as 30%, not {text!r}.")
    return number.value


def promise_option(text: str, metavar: str, parser: Callable[[str], Any] = share_of) -> Any:
    return Option(help=text, metavar=metavar, parser=parser, rich_help_panel="The promise")


def column_option(text: str, metavar: str = "COLUMN") -> Any:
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


def _switch(name: str, text: str) -> Any:
    return Annotated[bool, Option(name, help=text, rich_help_panel="The promise")]


def _amounts(text: str, metavar: str = "T", parser: Callable[[str], Any] = tolerance_of) -> Any:
    return Annotated[list[Amount] | None, promise_option(text, metavar, parser)]


_AIM = {
    "tolerance": _amounts(
        "The largest error you accept, in the target's units or as a share: 10%. "
        "For one of several targets, NAME=T."
    ),
    "under": _amounts("How far below the true value a prediction may be. Alone, it frees the other side."),
    "over": _amounts("How far above the true value a prediction may be."),
    "coverage": Annotated[
        float | None, promise_option("The share of rows to answer, such as 0.8 or 80%.", "C")
    ],
}
_REQUEST = _AIM | {
    "relative": _switch("--relative", "State the tolerance as a share."),
    "at_least": _amounts("Say whether each row passes: is the target at least this?", "LIMIT", limit_of),
    "at_most": _amounts("The same for an upper limit.", "LIMIT", limit_of),
    "reliability": Annotated[
        float, promise_option("The share of answers that are right; with a limit, 0.95 by default.", "R")
    ],
    "fail_reliability": Annotated[
        float | None, promise_option("With a limit, that of the fails, if it differs.", "R")
    ],
    "confidence": Annotated[float, promise_option("How sure the promise must be.", "C")],
    "each": Annotated[
        str | None,
        promise_option("Promise it for each value of this column, or band of: prediction.", "COLUMN", str),
    ],
    "together": _switch("--together", "Answer only where all the targets are within tolerance together."),
    "holdout": _switch("--holdout", "Set rows aside, for an exact promise."),
    "miss_cost": Annotated[
        float | None, promise_option("The price of an answer beyond the tolerance.", "X", float)
    ],
    "decline_cost": Annotated[
        float | None, promise_option("That of a decline. The cheapest promise is chosen.", "X", float)
    ],
    "answer": Annotated[
        Literal["auto", "mean"] | None,
        Option(help="auto may answer with the number likeliest to be within the tolerance."),
    ],
    "target_scale": Annotated[
        Literal["auto", "linear", "log"] | None,
        Option(help="auto models a skewed target in logs if that helps."),
    ],
    "rises_with": Annotated[list[str] | None, column_option("More of this column never lowers the answer.")],
    "falls_with": Annotated[list[str] | None, column_option("More of this column never raises the answer.")],
    "adaptive": _switch("--adaptive", "Keep the promise through drift, by learning from `demur update`."),
    "model": Annotated[
        Literal["blend", "kernel", "linear", "huber", "epsilon", "sparse"], Option(help="The regressor.")
    ],
    "gate": Annotated[
        float,
        Option(help="Answer rows this many times further from the training rows; inf for any.", metavar="N"),
    ],
    "lowest": Annotated[float | None, Option(help="The least value that the target can take.", metavar="Y")],
    "highest": Annotated[float | None, Option(help="The greatest.", metavar="Y")],
    "spectrum": Annotated[
        str | None,
        Option(
            help="A spectrum's first and last columns, or: none. By default any is found.",
            metavar="FIRST:LAST",
        ),
    ],
    "exempt": Annotated[
        list[str] | None, column_option("Let no value in this column make a row unfamiliar.")
    ],
}
_TYPES = {
    "number": Annotated[list[str] | None, column_option("Read this column as numbers.")],
    "date": Annotated[list[str] | None, column_option("Read this column as dates.")],
    "category": Annotated[list[str] | None, column_option("Read this column as categories.")],
    "text": Annotated[list[str] | None, column_option("Read this column as free text.")],
    "molecule": Annotated[list[str] | None, column_option("Read this column as SMILES.")],
    "ignore": Annotated[list[str] | None, column_option("Leave this column out.")],
    "missing": Annotated[
        list[float] | None, column_option("Read this number, such as -999, as a gap.", "CODE")
    ],
    "keep_codes": Annotated[
        bool,
        Option(
            "--keep-codes",
            help="Read no other number as a gap, however like a code.",
            rich_help_panel="Column types",
        ),
    ],
}
# A command with one of these parameters gets all of that group's options.
_GROUPS: dict[str, dict[str, Any]] = {"aim": _AIM, "request": _REQUEST, "types": _TYPES, "layout": _LAYOUT}
AIM, READING = tuple(_AIM), tuple(_LAYOUT)
SHAPING = (*_REQUEST, *_TYPES)  # what `fit` and `backtest` both take, beside the layout
_DEFAULTS = {
    "reliability": DefaultShare(0.9),
    "confidence": DefaultShare(0.95),
    "model": "blend",
    "gate": 1.0,
}
_DEFAULTS |= dict.fromkeys(
    ("relative", "together", "holdout", "adaptive", "keep_codes", "as_json", "quiet"), False
)
_OUTPUT = {
    "as_json": Annotated[bool, Option("--json", help="Print a summary for programs instead.")],
    "quiet": Annotated[bool, Option("--quiet", "-q", help="Print no notes or progress.")],
}


_MODEL = Annotated[Path, typer.Argument(help="A file from `demur fit` or `demur.save`.", metavar="MODEL")]
_TRUST = Annotated[
    bool, Option("--trust", help="Open a wrapped model or a joblib file, which can run code of its maker's.")
]
_FLAGS = {"groups": "group", "sample_weight": "weight", "keys": "key"}
_SWITCHES = {
    ("header", False): "--no-header",
    ("day_first", False): "--month-first",
    ("copies", False): "--no-copies",
    ("order", False): "--shuffled",
    ("groups", False): "--no-group",
    ("like", False): "--no-like",
    ("kinds", "ignored"): "--ignore",
    ("calibration", "holdout"): "--holdout",
}


def as_flag(name: str, value: object) -> str:
    """The flag for an argument of the Python interface."""
    if isinstance(value, list):
        return " ".join(as_flag(name, item) for item in value)
    if (name, value) in _SWITCHES:
        return _SWITCHES[name, value]
    if name == "target_range":
        return "--lowest or --highest"
    if name in ("maximize", "minimize") and value:
        return f"--{name} --target {value}"
    if name == "kinds":
        return f"--{value}"
    flag = "--" + _FLAGS.get(name, name).replace("_", "-")
    return flag if value is None or value is True else f"{flag} {value}"


def _typed(context: Any) -> Flags:
    flags = {}
    for option in context.command.params:
        flag, value = option.opts[0], context.params[option.name]
        if flag.startswith("-") and context.get_parameter_source(option.name).name == "COMMANDLINE":
            texts = (
                f"{v:.12g}" if isinstance(v, float) else str(v)
                for v in (value if option.multiple else [value])
            )
            switch = (flag if value else option.secondary_opts[0],) if isinstance(value, bool) else ()
            flags[option.name] = switch or tuple(word for text in texts for word in (flag, text))
    return flags


def words(flags: Flags, names: Iterable[str], but: Container[str] = ()) -> list[str]:
    """What was typed for these options."""
    return [word for name in names if name not in but for word in flags.get(name, ())]


def wrapped(command: Callable[..., Summary]) -> Callable[..., None]:
    """Put the shared options in place of a command's `terminal` and groups, and report its errors."""
    declared = dict(inspect.signature(command).parameters)
    del declared["terminal"]
    groups = {name: options for name, options in _GROUPS.items() if declared.pop(name, None)}

    def run(context: typer.Context, as_json: bool, quiet: bool, **given: Any) -> None:
        from demur._utils.files import private_to  # its package loads NumPy, which --help must not
        from demur._utils.options import spelled_by

        terminal = Terminal(as_json, quiet, _typed(context))
        if "trust" in given:
            given["saved"] = ModelFile(given["saved"], given.pop("trust"))
        with warnings.catch_warnings(), spelled_by(as_flag), private_to():
            warnings.showwarning = lambda message, *_, **__: terminal.warn(str(message))
            warnings.simplefilter("always", UserWarning)
            try:
                for group, options in groups.items():
                    given[group] = SimpleNamespace(**{name: given.pop(name) for name in options})
                if "layout" in groups:
                    from demur.tables.files.opened import Layout

                    given["layout"] = Layout(**vars(given["layout"]))
                summary = command(terminal=terminal, **given)
            except BrokenPipeError:
                raise
            except (ValueError, OSError, MemoryError, ImportError) as error:
                message = str(error) or "The machine ran out of memory. Use fewer rows or columns."
                terminal.fail(message)
                summary = {"error": message, "status": ExitCode.BAD_INPUT}
        status = summary.pop("status", ExitCode.OK)
        terminal.finish(summary)
        raise typer.Exit(int(status))

    shared = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=_DEFAULTS.get(name), annotation=annotation
        )
        for options in (*groups.values(), _OUTPUT)
        for name, annotation in options.items()
    ]
    if "saved" in declared:
        declared["saved"] = declared["saved"].replace(annotation=_MODEL)
        shared.append(
            inspect.Parameter("trust", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_TRUST)
        )
    context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    parameters = [*declared.values(), *shared, context]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    return run


# The arguments and options that several commands declare alike.


def table(what: str) -> Any:
    formats = "CSV, Excel, Parquet, ARFF, JSON Lines or LIBSVM; a folder; or - for standard input"
    return Argument(help=f"{what}: {formats}.", metavar="FILE")


Labelled = Annotated[Path, table("Rows with known values that the model has not seen")]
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


Key = Annotated[str | None, Option(help="The column that names each row.", metavar="COLUMN")]
Shuffled = Annotated[bool, Option("--shuffled", help="The order of the rows means nothing: do not test it.")]
NoGroup = Annotated[
    bool, Option("--no-group", help="The rows are independent, whatever their columns suggest.")
]
Force = Annotated[
    bool, Option("--force", help="Overwrite a model that answers, even with one that answers nothing.")
]
