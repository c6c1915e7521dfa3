"""What every kind of column does, and the two kinds that need no parsing: categories, and ignored columns."""

import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from demur._utils import Array
from demur.tables.columns.cells import RAGGED, Cells, Table, label
from demur.tables.columns.names import counted
from demur.tables.encoded import BadCells, Fault, Reason

KINDS = ("number", "category", "date", "text", "molecule", "ignored")  # those that a user can ask for
MAX_LEVELS = 50
ENTITY, RELATION, UNREAD = "entity", "relation", "unread"
# The roles of a column that names each row, the best first.
NAMING = KEY, IDENTIFIER, COUNTER = "key", "identifier", "counter"
GAP = -1.2345e30  # the `identity` of an empty cell among numbers
TOO_MANY_CELLS = Reason("unreadable", "the row has more cells than the header has names")
_WORD = re.compile(r"[^\W\d]{3}(?<!(?i:[cnos]{3}))|^\D*[^\W\d]{3}\D*$")  # but for the atoms of a ring
# By the kind of novelty, the fault and the rows that have it.
Novel = dict[str, tuple[Fault, Array]]


@dataclass(frozen=True)
class Form:
    """How a training table held a column, which is how a user's own estimator must get it.

    `type` is "text", "integer", "float", "bool", "datetime", "date", "vector" or "molecule". `gap` is the
    text that stood for a gap, or None for a null, which was Python's own None if `nones`. `spellings`,
    commonest first, are those of the levels that were not spelled in just the one way, or one of the dates.
    `pattern` is the zone of a datetime, the `strftime` format of other dates, or an example of a number that
    was text.
    """

    type: str
    gap: str | None = None
    nones: bool = False
    spellings: tuple[str, ...] = ()
    pattern: str = ""


@dataclass(frozen=True)
class Column:
    """What was learned about one input column, as plain data. Each `kind` is a subclass.

    Attributes
    ----------
    note : how it was read, for a person
    reach : widens what is familiar. Where it is infinite, every readable cell is
    role : an ignored column may hold each true value's `RELATION`, be one of `NAMING`, or be `UNREAD` text.
        One of an `ENTITY` names whom or what a row is about, and a table may lack it
    form : how the training table held the cells
    learned : whether an `Effect` gives it two more features
    """

    name: str
    note: str = ""
    _: KW_ONLY
    reach: float = 1.0
    role: str = ""
    form: Form | None = None
    learned: bool = False

    kind: ClassVar[str]

    @cached_property
    def features(self) -> list[str]:
        """The names of its matrix columns."""
        learned = [f"{self.name} (effect)", f"{self.name} (support)"] if self.learned else []
        return self.own_features() + learned

    def own_features(self) -> list[str]:
        raise NotImplementedError

    def encode(self, cells: Cells, out: Array) -> list[BadCells]:
        """Fill `out` (features × rows, zeroed), and return the cells that are unreadable or unfamiliar."""
        raise NotImplementedError

    def encode_one(self, cell: object) -> list[float]:
        """The features of one plain, familiar cell, without the cost of an array. Else empty."""
        return []

    def key(self, text: str) -> str:
        """What is equal for two spellings of one level, and "" for a gap."""
        return label(text)

    def terms(self, text: str) -> dict[str, int]:
        """What an `Effect` reads in a cell, and how much each term counts."""
        return {self.key(text): 1}

    def identity(self, cells: Cells) -> Array:
        """Numbers (rows, k) that are equal where the cells mean the same, whatever a fit has learned."""
        texts, codes = cells.distinct
        return np.array([checksum(self.key(text)) for text in texts])[codes, None]

    def remeasured(self, cells: Cells) -> "Column":
        """The same type and spelling, with the range or the levels of other cells. Its note stays."""
        return self

    def lone_rows(self, cells: Cells) -> Iterator[tuple[str, Array]]:
        """The training rows that would be unfamiliar here had they been left out, by kind of novelty."""
        return iter(())

    def respelled(self, table: Table) -> Self:
        """As it is read in a table that says how it is spelled."""
        return self

    @property
    def codes(self) -> tuple[float, ...]:
        """The numbers that stand for a gap."""
        return ()

    @property
    def is_clock(self) -> bool:
        """Whether new rows are nearly always later in it than the training rows."""
        return False

    @property
    def is_constant(self) -> bool:
        """Whether every training row had the same value, as with an export's date or its file's name."""
        return False

    @property
    def is_optional(self) -> bool:
        """A constant taught the model nothing, and a row that names no entity is from a new one."""
        return self.is_constant or self.role == ENTITY

    @property
    def is_shown(self) -> bool:
        """Whether every table that a model takes has a cell of it."""
        return self.kind not in ("ignored", "sparse") and not self.is_optional

    def repeated(self, rows: int) -> Cells:
        """The cells of an optional column that a table lacks."""
        return Cells(self.name, [""] * rows)

    def _bad(
        self, unreadable: Array, novel: Novel, keys: Array, reason: Callable[[int], Reason]
    ) -> list[BadCells]:
        faults = {"unreadable": (Fault.UNREADABLE, unreadable)} | ({} if math.isinf(self.reach) else novel)
        return [
            BadCells(kind, fault, np.flatnonzero(bad), keys, reason)
            for kind, (fault, bad) in faults.items()
            if bad.any()
        ]

    def _unfamiliar(self, what: str = "is empty, and never was in training") -> Reason:
        return Reason("unfamiliar", f"{self.name!r} {what}", self.name)

    def _unreadable(self, text: str, why: str) -> Reason:
        return Reason("unreadable", f"{self.name!r} is {quote(text)}, {why}", self.name)


@dataclass(frozen=True)
class IgnoredColumn(Column):
    kind = "ignored"

    def own_features(self) -> list[str]:
        return []


@dataclass(frozen=True, kw_only=True)
class CategoryColumn(Column):
    """`levels` are commonest first, after "" for a gap, and the first `indicators` get a 0/1 feature each.

    In an `open` one a new level is ordinary. It is `numbered` if it was read as numbers at first. No
    level had more than the share `commonest` of the rows. The spellings `apart` are taken to the letter.
    """

    levels: tuple[str, ...] = ()
    gaps: bool = False
    indicators: int = MAX_LEVELS
    open: bool = False
    numbered: bool = False
    commonest: float = 1.0
    apart: tuple[str, ...] = ()

    kind = "category"

    @classmethod
    def learn(cls, cells: Cells, apart: tuple[str, ...] | None = None) -> "CategoryColumn":
        counts, spellings = count_levels(cells, apart := kept_apart(cells) if apart is None else apart)
        gaps = counts[""]
        order = sorted(counts, key=lambda key: (key != "", -counts[key], key))
        many = len(order) > MAX_LEVELS
        notes = [counted(len(counts) - bool(gaps), "level"), *["each with a learned effect"] * many]
        return cls(
            cells.name,
            "; ".join(notes + [f"{gaps} missing"] * bool(gaps)),
            gaps=gaps > 0,
            levels=tuple(spellings[key] for key in order),
            learned=many,
            apart=apart,
            commonest=max(counts.values(), default=1) / max(counts.total(), 1),
            # About as many new rows will have a new level as there are levels with one row.
            open=many and list(counts.values()).count(1) >= 0.01 * (counts.total() - gaps),
            # Beside a level's own 0/1 feature, a model could work a row's target back out of its effect.
            indicators=0 if many else MAX_LEVELS,
        )

    def key(self, text: str) -> str:
        return level_key(text, self.apart)

    def as_entity(self, numbered: bool) -> "CategoryColumn":
        """Its levels as names: each has a learned effect, and a new one has none."""
        note = f"{counted(len(set(self.levels) - {''}), 'name')}, each with a learned effect"
        return replace(self, note=note, learned=True, open=True, indicators=0, role=ENTITY, numbered=numbered)

    def remeasured(self, cells: Cells) -> Column:
        category = self.learn(cells, self.apart)
        category = category.as_entity(self.numbered) if self.role == ENTITY else category
        return replace(category, name=self.name, note=self.note)

    def own_features(self) -> list[str]:
        indicators = [f"{self.name}={level or '(empty)'}" for level in self.levels[: self.indicators]]
        return indicators + [f"{self.name}=(other)"] * (len(self.levels) > self.indicators > 0)

    @cached_property
    def slots(self) -> dict[str, int]:
        """Which of its 0/1 features each level sets."""
        return {self.key(level): min(i, self.indicators) for i, level in enumerate(self.levels)}

    @property
    def is_constant(self) -> bool:
        return len(self.levels) == 1

    def repeated(self, rows: int) -> Cells:
        return super().repeated(rows) if self.role == ENTITY else Cells(self.name, list(self.levels) * rows)

    def encode(self, cells: Cells, out: Array) -> list[BadCells]:
        texts, keys = cells.distinct
        slots = np.array([self.slots.get(self.key(text), -1) for text in texts], dtype=np.intp)[keys]
        known = np.flatnonzero(slots >= 0)
        if self.indicators:
            out[slots[known], known] = 1.0
        if self.indicators and self.open:
            out[self.indicators, slots < 0] = 1.0
        if len(known) == len(slots):
            return []
        unreadable = np.array([text.startswith(RAGGED) for text in texts])[keys]
        novel = {"level": (Fault.NEW, (slots < 0) & ~unreadable & (not self.open))}
        return self._bad(unreadable, novel, keys, lambda row: self._complaint(cells[row]))

    def gathering(self, cells: Cells) -> float:
        """By how much at least some level's share of these cells is above its share in training."""
        most = {self.key(level): 1 / rank for rank, level in enumerate(filter(None, self.levels), 1)} | {
            "": 1.0
        }
        shares = ((key, count / len(cells)) for key, count in count_levels(cells, self.apart)[0].items())
        return max((share - min(most.get(key, 0.0), self.commonest) for key, share in shares), default=0.0)

    def _complaint(self, text: str) -> Reason:
        if text.startswith(RAGGED):
            return TOO_MANY_CELLS
        return (
            self._unfamiliar(f"is {quote(text)}, which training never saw")
            if self.key(text)
            else self._unfamiliar()
        )

    def encode_one(self, cell: object) -> list[float]:
        text = "" if is_blank(cell) else cell
        if self.learned or not isinstance(text, str) or (slot := self.slots.get(self.key(text))) is None:
            return []
        features = [0.0] * len(self.features)
        features[slot] = 1.0
        return features

    def lone_rows(self, cells: Cells) -> Iterator[tuple[str, Array]]:
        if not self.open:
            levels = np.unique(self.identity(cells), return_inverse=True)[1].ravel()
            yield "level", np.flatnonzero(np.bincount(levels)[levels] == 1)


def level_key(text: str, apart: Collection[str]) -> str:
    return f"={text.strip()}" if apart and text.strip() in apart else label(text)


def kept_apart(cells: Cells) -> tuple[str, ...]:
    """The spellings that their column shows to be symbols: Na among Li and K, or Co beside CO."""
    if cells.numbers is not None:
        return ()
    texts, codes = cells.distinct
    counts, spellings = Counter[str](), defaultdict[str, list[str]](list)
    for text, count in zip(texts, np.bincount(codes).tolist(), strict=True):
        counts[text.strip()] += count
    for text in counts:
        spellings[label(text)].append(text)
    gaps = spellings.pop("", [])
    # A word in another case is the same word. So is a symbol, if most of the column comes in several cases.
    common = ([text for text in alike if counts[text] > 2] for alike in spellings.values())
    varied = [
        alike
        for alike in common
        if len({" ".join(text.split()) for text in alike if text != text.swapcase()}) > 1
    ]
    careless = len(spellings) > 1 and 2 * len(varied) > len(spellings)
    symbols = [text for alike in varied * (not careless) for text in alike if not _WORD.search(text)]
    others = [alike[0] for alike in spellings.values()]
    # Sodium, a country's or a continent's code, and a sign.
    codes_of_two = 2 * sum(len(text) == 2 and text.isupper() for text in others) >= max(len(others), 1)
    meant = {"Na": bool(others), "NA": codes_of_two, "-": "+" in others}
    symbols += filter(meant.get, gaps)
    return tuple(sorted(symbols))


def count_levels(cells: Cells, apart: Collection[str] = ()) -> tuple[Counter[str], dict[str, str]]:
    """By the key of each level, its rows and one of its spellings."""
    texts, codes = cells.distinct
    counts, spellings = Counter[str](), {"": ""}
    for text, count in sorted(zip(texts, np.bincount(codes).tolist(), strict=True)):
        if not text.startswith(RAGGED):
            counts[key := level_key(text, apart)] += count
            spellings.setdefault(key, text.strip())
    return counts, spellings


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def checksum(text: str) -> float:
    return float(zlib.crc32(text.encode(errors="replace")))


def quote(text: str) -> str:
    text = text.strip()
    return repr(text if len(text) <= 40 else text[:39] + "…")
