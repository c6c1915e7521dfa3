"""Chemical formulas, such as Ca3(PO4)2 or Fe0.7Ni0.3, as the shares of their elements."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from demur._utils import Array
from demur.tables.columns.cells import Cells, is_missing
from demur.tables.columns.column import Column, checksum
from demur.tables.columns.names import counted
from demur.tables.encoded import BadCells, Fault, Reason

_PERIODS = (
    "H D He",
    "Li Be B C N O F Ne",
    "Na Mg Al Si P S Cl Ar",
    "K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr",
    "Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe",
    "Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn",
    "Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr",
)
_ELEMENTS = frozenset(" ".join(_PERIODS).split())
_AMOUNT = r"((?:0|[1-9]\d{0,3})?\.\d{1,9}|[1-9]\d{0,3}|0)?"
_TOKEN = re.compile(rf"([A-Z][a-z]?|[)\]]){_AMOUNT} ?|([(\[])|(.)", re.S)
_FEWEST = 20  # different formulas. Fewer do as well as levels


def shares_in(text: str) -> dict[str, float] | None:
    """Each element's share of the atoms, or None if the text is no formula. CuSO4·5H2O is one."""
    atoms = Counter[str]()
    for part in re.split(" ?[·•*] ?", unicodedata.normalize("NFKC", text).strip()):
        times = re.match(_AMOUNT, part)
        if not (times and (counts := _atoms(part[times.end() :]))) or (times[0] and not atoms):
            return None
        atoms.update({element: n * float(times[0] or 1) for element, n in counts.items()})
    return {element: n / atoms.total() for element, n in sorted(atoms.items()) if n} or None


def _atoms(text: str) -> Counter[str] | None:
    groups = [Counter[str]()]
    for symbol, amount, opening, _ in _TOKEN.findall(text):
        if opening:
            groups.append(Counter())
            continue
        if symbol not in _ELEMENTS and (symbol not in (")", "]") or len(groups) == 1):
            return None
        inner = {symbol: 1} if symbol in _ELEMENTS else groups.pop()
        groups[-1].update({element: n * float(amount or 1) for element, n in inner.items()})
    return groups[0] if len(groups) == 1 else None


def are_formulas(cells: Cells) -> bool:
    """Whether nearly all are. A code such as BC123 has no small letter, and no digit before a letter."""
    texts = [] if cells.numbers is not None else cells.distinct[0]
    some = [text for text in texts[:: len(texts) // 200 + 1] if not is_missing(text)]
    shares = list(map(shares_in, some))
    read = [text for text, one in zip(some, shares, strict=True) if len(one or ()) > 1]
    telling = sum(bool(re.search(r"[a-z]|\d ?[A-Z]", text)) for text in read)
    readable = sum(one is not None for one in shares)
    return len(read) >= _FEWEST and readable >= 0.9 * len(some) and telling >= 0.5 * len(read)


@dataclass(frozen=True, kw_only=True)
class FormulaColumn(Column):
    elements: tuple[str, ...] = ()
    gaps: bool = False

    kind = "formula"

    @classmethod
    def learn(cls, cells: Cells) -> "FormulaColumn":
        texts = cells.distinct[0]
        elements = tuple(sorted({element for text in texts for element in shares_in(text) or ()}))
        gaps = any(is_missing(text) and not shares_in(text) for text in texts)
        return cls(
            cells.name, f"the shares of {counted(len(elements), 'element')}", elements=elements, gaps=gaps
        )

    def remeasured(self, cells: Cells) -> Column:
        return replace(self.learn(cells), name=self.name, note=self.note)

    def own_features(self) -> list[str]:
        return [f"{self.name} ({element})" for element in self.elements]

    def encode(self, cells: Cells, out: Array) -> list[BadCells]:
        texts, codes = cells.distinct
        read = [shares_in(text) or {} for text in texts]
        shares = np.array([[one.get(element, 0.0) for element in self.elements] for one in read])
        out[:] = shares.reshape(len(read), len(self.elements))[codes].T
        empty = np.array([not one for one in read], dtype=bool)[codes]
        gaps = empty & np.array(list(map(is_missing, texts)), dtype=bool)[codes]
        new = np.array([bool(one.keys() - self.elements) for one in read], dtype=bool)[codes]
        novel = {"level": (Fault.NEW, new), "gap": (Fault.NEW, gaps & (not self.gaps))}
        return self._bad(empty & ~gaps, novel, codes, lambda row: self._complaint(cells[row]))

    def _complaint(self, text: str) -> Reason:
        if shares := shares_in(text):
            return self._unfamiliar(f"has {min(shares.keys() - self.elements)}, which training never saw")
        return self._unfamiliar() if is_missing(text) else self._unreadable(text, "not a chemical formula")

    def identity(self, cells: Cells) -> Array:
        texts, codes = cells.distinct
        plain = ("".join(f"{e}{n:.6f}" for e, n in (shares_in(text) or {}).items()) for text in texts)
        return np.array(list(map(checksum, plain)))[codes, None]

    def lone_rows(self, cells: Cells) -> Iterator[tuple[str, Array]]:
        self.encode(cells, shares := np.zeros((len(self.elements), len(cells))))
        yield "level", np.flatnonzero(shares[np.count_nonzero(shares, axis=1) == 1].any(axis=0))
