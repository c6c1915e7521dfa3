"""Settling a column's decimal mark, unit and date order from the evidence in its table."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import TypeVar

import numpy as np

from demur._utils.options import InputError, option
from demur.tables.columns.cells import RAGGED, Cells, Table, is_missing
from demur.tables.columns.column import quote
from demur.tables.columns.dates import Date, has_short_year, latest_day, parse_date
from demur.tables.columns.numbers import Number, is_currency, parse_number
from demur.tables.columns.scalars import DateColumn, NumberColumn

T = TypeVar("T")
_SURELY_DECIMAL = re.compile(r"\.(?:(?!\d{3}(?:\||$))|(?<!\d\.)|(?<=\D0\.)|(?<=\d{4}\.))")


def present(cells: Cells) -> dict[str, int]:
    """How often each text occurs, without the gaps."""
    texts, codes = cells.distinct
    counts = np.bincount(codes, minlength=len(texts)).tolist()
    return {t: n for t, n in zip(texts, counts, strict=True) if not (is_missing(t) or t.startswith(RAGGED))}


def parsed(counts: dict[str, int], parse: Callable[[str], T | None]) -> dict[str, T]:
    return {text: value for text in counts if (value := parse(text)) is not None}


def check_decimal(decimal: str | None) -> None:
    if decimal not in (None, ".", ","):
        raise ValueError(f"{option('decimal')} must be '.' or ',', not {decimal!r}.")


class Speller:
    """Evidence counts in this order: the user's option, the column's own cells, the other columns."""

    def __init__(self, table: Table, decimal: str | None = None, day_first: bool | None = None) -> None:
        check_decimal(decimal)
        self.table, self._decimal, self._day_first = table, decimal, day_first

    def _samples(self, parse: Callable[[str], T | None]) -> Iterator[T]:
        for position in range(len(self.table.names)):
            cells = self.table.first_cells(position, 1000)
            if cells.numbers is None:
                counts = present(cells)
                if cells.plain is not None:  # one cell that proves a decimal point says all that they can
                    counts = dict.fromkeys(
                        islice((t for t in counts if _SURELY_DECIMAL.search(f"|{t}")), 1), 1
                    )
                if 2 * len(readable := parsed(counts, parse)) > len(counts):
                    yield from readable.values()

    @cached_property
    def table_mark(self) -> str | None:
        """The decimal mark that the opening rows prove, if any."""
        marks = {number.mark for number in self._samples(parse_number)} - {""}
        return marks.pop() if len(marks) == 1 else None

    @cached_property
    def _table_order(self) -> bool | None:
        orders = {date.order for date in self._samples(parse_date)} - {None}
        return orders.pop() if len(orders) == 1 else None

    def is_plain(self, cells: Cells) -> bool:
        """Whether the column is numbers that need no look at each cell."""
        if cells.numbers is not None:
            return not cells.dated
        if cells.plain is None or self._decimal == ",":
            return False
        return bool(_SURELY_DECIMAL.search(cells.joined))

    def number(self, name: str, numbers: dict[str, Number], counts: dict[str, int]) -> NumberColumn:
        marks = {number.mark for number in numbers.values()} - {""}
        doubtful = [text for text, number in numbers.items() if number.ambiguous]
        mark = self._decimal or (min(marks) if len(marks) == 1 else None)
        if not mark and not marks:
            mark = self.table_mark
        notes = [self._assume_point(name, doubtful, numbers, bool(marks))] if doubtful and not mark else []
        mark = mark or "."
        other = "," if mark == "." else "."
        grouped = any(other in text and number.mark != other for text, number in numbers.items())
        units = Counter[str]()
        for text, number in numbers.items():
            units[number.unit] += counts[text]
        unit = max((u for u in units if u), key=units.__getitem__, default="")
        if not is_currency(unit) and units[unit] < units[""]:
            unit = ""
        if mark == "," and (marks or doubtful):
            notes.append("decimal comma")
        if grouped:
            notes.append("thousands marks")
        if unit:
            notes.append("percent, read as a share" if unit == "%" else f"in {unit}")
        return NumberColumn(name, "; ".join(notes), decimal=mark, grouped=grouped, unit=unit)

    def _assume_point(self, name: str, doubtful: list[str], numbers: dict[str, Number], mixed: bool) -> str:
        """Say that the mark is taken to be a point, or refuse where a comma is about as likely."""
        example = quote(doubtful[0])
        # 950 beside 1.200 suggests thousands: a program that prints 1.200 would print 950.000.
        padded = len(doubtful) < len(numbers) and any(re.search(r"\.\d\d0", text) for text in doubtful)
        commas = any("," in text for text in doubtful)
        if mixed or padded or (commas and not self.table.comma_separated):
            raise InputError(
                f"In column {name!r}, the mark in {example} could set off decimals or thousands.",
                f"Give {option('decimal', '.')} or {option('decimal', ',')} to name the decimal mark.",
            )
        role = "thousands" if commas else "decimals"
        return f"the mark in {example} taken to set off {role} (else {option('decimal', ',')})"

    def date(self, name: str, dates: dict[str, Date]) -> DateColumn:
        orders = {date.order for date in dates.values()} - {None}
        doubtful = [text for text, date in dates.items() if date.ambiguous]
        order, why = self._day_first, ""
        if order is None and len(orders) == 1:
            order = orders.pop()
        elif order is None and doubtful and not orders:
            order = self._table_order
            if order is None:
                order, why = _monthly(list(dates.values())), ", as that makes each the first of a month"
        if order is None and doubtful:
            raise InputError(
                f"In column {name!r}, {quote(doubtful[0])} could have the day or the month first.",
                f"Say which with {option('day_first', True)} or {option('day_first', False)}.",
            )
        note = "" if order is None else ("day first" if order else "month first") + why
        zones = {date.offset is not None for date in dates.values()}
        notes = filter(None, [note, "the times with no zone taken as UTC" if len(zones) > 1 else ""])
        zoned = min(zones) if len(zones) == 1 else None
        days = np.array([date.read(order) for date in dates.values()])
        short = np.array(list(map(has_short_year, dates)), dtype=bool)
        latest = latest_day(days[short], days[~short]) if short.any() else None
        return DateColumn(name, "; ".join(notes), day_first=order, zoned=zoned, latest=latest)


def _monthly(dates: list[Date]) -> bool | None:
    """Monthly figures are far likelier than the first twelve days of several Januaries."""
    for day_first, readings in (
        (True, [d.day_first for d in dates]),
        (False, [d.month_first for d in dates]),
    ):
        days = np.floor(readings).astype("int64").astype("datetime64[D]")
        firsts = (days == days.astype("datetime64[M]")).all()
        if firsts and len(set(days)) >= 6 and len(set(days.astype("datetime64[Y]"))) > 1:
            return day_first
    return None
