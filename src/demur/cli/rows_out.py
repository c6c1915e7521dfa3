"""Writing rows to a file, or to standard output."""

from collections import deque
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from demur._utils import Array
from demur._utils.options import option
from demur.cli.console import Voice
from demur.cli.inputs import check_outputs
from demur.estimators.declining import Declining
from demur.estimators.state import origin_of
from demur.tables.columns.names import fold
from demur.tables.files.opened import PLAIN, Dialect, Layout, OpenFile
from demur.tables.files.write import check_suffix, write_table

Batch = tuple[pa.Table, dict[str, Array]]


def check_rows_output(output: Path | None, inputs: list[Path]) -> None:
    check_outputs([output], inputs, rows=True)
    if output:
        check_suffix(output)


def dialect_for(
    voice: Voice, model: Declining, source: OpenFile, layout: Layout, output: Path | None, keep: bool
) -> Dialect:
    """The input's dialect if it is asked for. If not, offer it where a spreadsheet would need it."""
    if check_suffix(output) in (".xlsx", ".parquet") if output else voice.as_json:
        targets = origin.target_names if (origin := origin_of(model)) else []
        numbers = (column.name for column in model.schema_.columns if column.kind == "number")
        return Dialect(numbers=frozenset(map(fold, [*numbers, *targets])))
    dialect = source.own_dialect(layout.decimal)
    if keep:
        return dialect
    traits = {"semicolons": dialect.delimiter == ";", "decimal commas": dialect.decimal == ","}
    if differences := [trait for trait, holds in traits.items() if holds]:
        voice.note(
            f"The input has {' and '.join(differences)}, and the output will not. For a spreadsheet that "
            f"expects them, add {option('keep_dialect', True)}, or write .xlsx."
        )
    return PLAIN


def write_rows(voice: Voice, output: Path | None, batches: Iterable[Batch], dialect: Dialect) -> None:
    """Standard output holds either the rows or the JSON summary."""
    if output or not voice.as_json:
        write_table(output, batches, dialect)
    else:
        deque(batches, maxlen=0)
