"""Why a cell is unreadable or unfamiliar, in words."""

import math
import re

from demur._utils.options import option
from demur.tables.columns.cells import RAGGED, date_text, label
from demur.tables.columns.column import Column, quote
from demur.tables.columns.numbers import parse_number
from demur.tables.encoded import Reason


def complaint(column: Column, text: str, value: float) -> Reason:
    """The reason to decline a row with this cell, which the column reads as `value`."""
    name, low, high = column.name, column.low, column.high
    if text.startswith(RAGGED):
        return Reason("unreadable", "the row has more cells than the header has names")
    if math.isinf(value):
        return Reason("unreadable", f"{name!r} is {quote(text)}, {_fault(column, text)}", name)
    show = date_text if column.kind == "date" else "{:.10g}".format
    if column.kind == "category" and label(text):
        what = f"{quote(text)}, which training never saw"
    elif math.isnan(value):
        what = "empty, and never was in training"
    elif low is None or high is None:
        what = f"{show(value)}, but was always empty in training"
    elif low == high:
        what = f"{show(value)}, but was always {show(low)} in training"
    else:
        what = f"{show(value)}, far outside the {show(low)} to {show(high)} seen in training"
    verb = "holds" if column.kind == "vector" and not math.isnan(value) else "is"
    return Reason("unfamiliar", f"{name!r} {verb} {what}", name)


def _fault(column: Column, text: str) -> str:
    if column.kind == "vector":
        return f"not {column.width} finite numbers"
    if column.kind == "date":
        return _date_fault(column, text)
    number = parse_number(text, column.unit)
    if number and not column.accepts(number.unit):
        return f"but training was in {column.unit!r}" if column.unit else "but training had no unit"
    if number and number.ambiguous:
        return f"which needs {option('decimal')} to say what its mark means"
    return "not a number"


def _date_fault(column: Column, text: str) -> str:
    if re.fullmatch(r"\s*\d{5}([.,]\d+)?\s*", text):
        # Spreadsheets count from 1900 or from 1904, and the number does not say which.
        return "which looks like a spreadsheet's serial number: format the column as dates"
    if (date := column.date_in(text)) is None:
        return "not a date"
    if date.ambiguous and column.day_first is None:
        return f"which needs {option('day_first', True)} or {option('day_first', False)}"
    if column.zoned:
        return "with no time zone, but training had one: give the zone"
    return "with a time zone, but training had none: give the local time alone"
