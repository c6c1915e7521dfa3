"""Columns that an export or a database added, and that say nothing of a row but where it stood."""

import re

import numpy as np

from demur._utils import Array
from demur.tables.columns.cells import Cells
from demur.tables.columns.column import COUNTER, IDENTIFIER

# What programs call a column that had no name: this reader, pandas, polars, R, Spark and Excel.
UNNAMED = re.compile(r"|column_?\d+|unnamed: ?\d+(?:\.\d+|_level_\d+)*|\.\.\.\d+|_c\d+|_duplicated_\d+", re.I)
SEPARATORS = ",;| \t\r\n"
_INTERNAL = re.compile(r"__\w+__")
_INDEX_NAME = re.compile(r"_?index|level_\d+|row[\W_]?(?:names?|nr|index|id)|(?:object|f)id", re.I)
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|uid|pid|uuid)$|^id[\W_])|[a-z]I[dD]$")
_LOT_NAME = re.compile(r"(?:batch|lot|serial)[\W_]?(?:no\.?|nr|num|number|code|#)?", re.I)
# A column that counts 1, 2, 3 may be a dose or a day, so its name must agree that it only counts rows.
_COUNTER_NAME = re.compile(
    r"#|n|i|column1|(?:.*[\W_])?(?:no|nr|index|idx|counter)\.?|s\.?no\.?"
    r"|(?:row|line|obs|observation|record|case|sample|serial|order|entry|instant|key|seq)"
    r"[\W_]?(?:no|num|number|#)?",
    re.I,
)


def is_named_as_id(name: str) -> bool:
    """Whether the numbers in such a column are labels, however much they look like amounts or dates."""
    return bool(_ID_NAME.search(name) or _LOT_NAME.fullmatch(name))


def is_internal(name: str) -> bool:
    """Whether a library made the column for its own use, as with `__null_dask_index__`."""
    return bool(_INTERNAL.fullmatch(name))


def are_separators(cells: Cells) -> bool:
    """Whether a column holds nothing but the commas or semicolons that a spreadsheet left after its rows."""
    if cells.numbers is not None:
        return False
    texts = cells.distinct[0]
    return not any(text.strip(SEPARATORS) for text in texts) and any(map(str.strip, texts))


def counts_rows(values: Array) -> bool:
    """Whether the numbers go up by one from row to row, but for rows that were removed or joined on."""
    return len(values) >= 10 and not (values % 1).any() and bool(np.mean(np.diff(values) == 1) >= 0.75)


def identifier(name: str, values: Array, unnamed: bool) -> str:
    """The role of a column of these numbers if it is no feature. It is `unnamed` if others have names."""
    # An index is exported first. Further right, a column with no name is as likely to be a measurement.
    index = (unnamed and not re.search(r"[1-9]\d$|[a-z_ ][2-9]$", name)) or _INDEX_NAME.fullmatch(name)
    sure = index or _ID_NAME.search(name)
    if len(values) < 5 or not (sure or unnamed or _COUNTER_NAME.fullmatch(name)) or (values % 1).any():
        return ""
    if index and counts_rows(values):
        return COUNTER
    if len(np.unique(values)) < len(values):
        return ""
    if sure:
        return IDENTIFIER
    # A counter stays dense through filters and shuffles, and stays in order through sampling.
    rows = len(values)
    dense = 0 <= values.min() <= max(1, rows / 20) and values.max() <= 2 * rows
    ordered = rows >= 1000 and (np.diff(values) > 0).all()
    return COUNTER if rows >= 10 and (dense or ordered) else ""
