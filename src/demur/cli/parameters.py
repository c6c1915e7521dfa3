"""The arguments and options that several commands declare alike."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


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
