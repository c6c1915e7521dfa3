"""A column of SMILES as features: some descriptors, and then Morgan counts of radius 2."""

import math
import re
import warnings
from collections import Counter
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.util import find_spec
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from demur._utils import Array, DemurWarning, extras
from demur.tables.columns.cells import Cells, is_missing
from demur.tables.columns.column import Column, quote
from demur.tables.columns.spelling import present
from demur.tables.encoded import BadCells, Fault, Reason

if TYPE_CHECKING:
    from rdkit.Chem import Mol
BITS = 2048
_SINGLE = (
    *("MolWt", "MolLogP", "MolMR", "TPSA", "NumHDonors", "NumHAcceptors", "NumRotatableBonds", "RingCount"),
    *("NumAromaticRings", "NumAliphaticRings", "NumHeteroatoms", "FractionCSP3", "HeavyAtomCount"),
    "NHOHCount",
)
_SURFACES = {"SlogP_VSA_": 12, "SMR_VSA_": 10, "PEOE_VSA_": 14}
NAMES = (
    *_SINGLE,
    *(f"{name}{i}" for name, count in _SURFACES.items() for i in range(count)),
    *(f"bit {i}" for i in range(BITS)),
)
_SMILES = re.compile(r"((?:\[[^\]\s]+\]|Br|Cl|->|<-|[BCNOPSFIbcnops\d()=#$:/\\.%*@+~-])+)(?: \|.*\|)?")
_COUNTER_ACID = "[C,S,P](=O)[OH,O-]"
# The usual counter-ions that can be larger than the base that they go with.
_SALT_FORMERS = (
    *("Cc1ccc(cc1)S(=O)(=O)O", "OS(=O)(=O)c1ccccc1", "OS(=O)(=O)c1ccc2ccccc2c1", "CS(=O)(=O)O"),
    *("CC1(C)C2CCC1(CS(=O)(=O)O)C(=O)C2", "CCCCCCCCCCCCOS(=O)(=O)O", "CCCCCCCCCCCCCCCCCC(=O)O"),
    *("OC(=O)c1cc2ccccc2c(Cc2c(O)c(cc3ccccc23)C(=O)O)c1O", "OC(=O)c1ccc2ccccc2c1O", "OC(=O)c1ccccc1"),
    *("OC(=O)c1ccccc1O", "OC(=O)CC(O)(CC(=O)O)C(=O)O", "OC(=O)C(O)C(O)C(=O)O", "OC(=O)CC(O)C(=O)O"),
    *("OC(=O)C=CC(=O)O", "OC(=O)CCC(=O)O", "OC(=O)CCCCC(=O)O", "OC(=O)C(=O)O", "OC(=O)C(F)(F)F"),
    *(
        "CC(O)C(=O)O",
        "OCC(O)C(O)C(O)C(O)C(=O)O",
        "CC(=O)O",
        "Oc1c(cc(cc1[N+](=O)[O-])[N+](=O)[O-])[N+](=O)[O-]",
    ),
)
# Between them they have the atoms, rings, charges and centres on which the descriptors' definitions turn.
_PROBES = (
    "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
    "CC(=O)N[C@@H](Cc1c[nH]c2ccccc12)C(=O)OCC",
    "NS(=O)(=O)c1cc(C(=O)O)c(NCc2ccco2)cc1Cl",
    "C/C=C/C(=O)N1CCN(CC1)c1ncc(s1)[N+](=O)[O-]",
    "C[N+](C)(C)CCOP(=O)([O-])O",
    "FC(F)(F)c1cc(n(n1)-c1ccc(Br)cc1)C#N",
    "O[C@H]1C[C@@H]2CC[C@H]1C21CSC(=N)N1",
    "OB(O)c1cc[n+]([O-])cc1I",
    "CS(=O)CC#C[Si](C)(C)C.[Na+].[Cl-]",
    "CC(C)(C)OC(=O)NN=C(S)c1nnn[nH]1",
)


class Described(NamedTuple):
    """The places of a molecule's features that are not 0, and their values.

    Its `form` is "salt" if they are its parent's, "mixture" if it has parts and no clear parent, or "".
    """

    places: Array
    values: Array
    form: str


@dataclass(frozen=True)
class Probes:
    """A few molecules, and the features that this `version` of RDKit gave them."""

    version: str
    smiles: tuple[str, ...]
    places: tuple[tuple[int, ...], ...]
    values: tuple[tuple[float, ...], ...]

    @classmethod
    def taken(cls, smiles: tuple[str, ...] = _PROBES) -> "Probes":
        described = [
            _describe(text, True, False) or Described(np.zeros(0), np.zeros(0), "") for text in smiles
        ]
        places = tuple(tuple(molecule.places.tolist()) for molecule in described)
        return cls(
            _rdkit().base.rdkitVersion, smiles, places, tuple(tuple(o.values.tolist()) for o in described)
        )

    def check(self) -> None:
        """Refuse to go on if the RDKit that is installed describes them otherwise."""
        if id(self) in _checked:
            return
        here = Probes.taken(self.smiles)
        if len(changed := np.flatnonzero((np.abs(here.matrix() - self.matrix()) > 1e-3).any(axis=0))):
            raise ValueError(
                f"The model was fitted with RDKit {self.version}, and RDKit {here.version} here gives "
                f"molecules another {NAMES[changed[0]]!r}, so its promise would not hold. "
                f"Install that version with: pip install rdkit=={self.version}, or fit the model again."
            )
        _checked[id(self)] = self

    def matrix(self) -> Array:
        matrix = np.zeros((len(self.smiles), len(NAMES)))
        for row, places, values in zip(matrix, self.places, self.values, strict=True):
            row[list(places)] = values
        return matrix


# Kept apart from the probes themselves, so that no copy carries a verdict to another machine.
_checked = WeakValueDictionary[int, Probes]()


def look_like_smiles(texts: list[str], name: str = "") -> bool:
    """Whether nearly all are molecules, and many have the rings or branches that no code has."""
    some = [text.strip() for text in texts[:: len(texts) // 200 + 1] if not is_missing(text)]
    spelled = [match[1] for text in some if (match := _SMILES.fullmatch(text)) and re.search("[CcNO]", text)]
    branched = sum(bool(re.search(r"[(=]|c\d", text)) for text in spelled)
    least = 0.0 if "smiles" in name.lower() else 0.05 if sum(map(len, spelled)) > 6 * len(some) else 0.3
    if len(some) < 5 or branched < least * len(some):
        return False
    return len(some) - sum(map(_parses if available() else _closes, spelled)) <= max(1, 0.1 * len(some))


def _parses(smiles: str) -> bool:
    return _molecule(smiles, False) is not None


def _closes(smiles: str) -> bool:
    """Whether each ring and branch that is opened is closed."""
    rings = Counter(re.findall(r"%\d\d|\d", re.sub(r"\[.*?\]", "", smiles)))
    return smiles.count("(") == smiles.count(")") and not any(count % 2 for count in rings.values())


def available() -> bool:
    return find_spec("rdkit") is not None


@cache
def _rdkit() -> SimpleNamespace:
    modules = {
        "chem": "Chem",
        "single": "Chem.Descriptors",
        "surfaces": "Chem.rdMolDescriptors",
        "generators": "Chem.rdFingerprintGenerator",
        "standard": "Chem.MolStandardize.rdMolStandardize",
        "base": "rdBase",
    }
    return SimpleNamespace(**{key: extras.require(f"rdkit.{name}", "chem") for key, name in modules.items()})


@cache
def _morgan(chiral: bool) -> Any:
    return _rdkit().generators.GetMorganGenerator(radius=2, fpSize=BITS, includeChirality=chiral)


def _molecule(smiles: str, extended: bool) -> "Mol | None":
    # RDKit would take any other text after a space for the molecule's name.
    spelling = r"\S{1,2000}(?: \|.*\|)?" if extended else r"\S{1,2000}"
    if not (smiles.isascii() and re.fullmatch(spelling, smiles)):
        return None
    with _rdkit().base.BlockLogs():
        return _rdkit().chem.MolFromSmiles(smiles)


def as_molecule(smiles: str) -> "Mol | None":
    """RDKit's own object, or None."""
    return _molecule(smiles.strip(), True)


def _parent(molecule: "Mol") -> "Mol | None":
    """The largest part, uncharged, if the others are small, or are ions or acids that are smaller.

    Beside a base, the usual counter-ions do not count, however large.
    """
    chem = _rdkit().chem
    parts = {chem.MolToSmiles(part): part for part in chem.GetMolFrags(molecule, asMols=True)}
    rest = [part for part in parts.values() if _skeleton(part) not in _salt_formers()]
    has_base = any(_size(part) >= 1 and any(a.GetAtomicNum() == 7 for a in part.GetAtoms()) for part in rest)
    *others, largest = sorted(rest if has_base else parts.values(), key=_size)
    for part in others:
        ionic = chem.GetFormalCharge(part) or part.HasSubstructMatch(chem.MolFromSmarts(_COUNTER_ACID))
        if _size(part) >= _size(largest) or not (ionic or 2 * _size(part) <= _size(largest)):
            return None
    parent = _rdkit().standard.Uncharger().uncharge(largest)
    return _molecule(chem.MolToSmiles(parent), False)


@cache
def _salt_formers() -> frozenset[str]:
    return frozenset(_skeleton(_rdkit().chem.MolFromSmiles(smiles)) for smiles in _SALT_FORMERS)


def _skeleton(part: "Mol") -> str:
    """The same for an acid and its ions, and for their isomers in space."""
    return str(_rdkit().chem.MolToSmiles(_rdkit().standard.Uncharger().uncharge(part), isomericSmiles=False))


def _size(part: "Mol") -> float:
    """The heavy atoms. A part with no carbon is smaller than any that has one."""
    organic = any(atom.GetAtomicNum() == 6 for atom in part.GetAtoms())
    return part.GetNumHeavyAtoms() * (1.0 if organic else 1e-3)


def _describe(smiles: str, extended: bool, parents: bool) -> Described | None:
    """None if it is no molecule. `extended` reads extended SMILES, and tells mirror images apart."""
    if (molecule := _molecule(smiles, extended)) is None:
        return None
    rdkit, form = _rdkit(), ""
    with rdkit.base.BlockLogs():
        if parents and len(rdkit.chem.GetMolFrags(molecule)) > 1:
            parent = _parent(molecule)
            molecule, form = (molecule, "mixture") if parent is None else (parent, "salt")
        values = [getattr(rdkit.single, name)(molecule) for name in _SINGLE]
        values += [area for name in _SURFACES for area in getattr(rdkit.surfaces, name)(molecule)]
    # The order of the atoms in the text changes the last digits of a sum.
    features = np.r_[np.nan_to_num(values).round(4), _morgan(extended).GetCountFingerprintAsNumPy(molecule)]
    return Described(places := np.flatnonzero(features).astype(np.int16), features[places], form)


described = lru_cache(maxsize=50_000)(_describe)


@dataclass(frozen=True, kw_only=True)
class MoleculeColumn(Column):
    """With `parents`, a salt is read as its parent. It is `open` if training had molecules of several parts.

    `probes` test RDKit. Whether a single molecule is familiar is left to the gate.
    """

    parents: bool = False
    open: bool = False
    probes: Probes | None = None

    kind = "molecule"
    extended = True  # as `_describe` takes it

    @classmethod
    def learn(cls, cells: Cells) -> "MoleculeColumn":
        """Where most cells have several parts, as ionic liquids do, each part counts."""
        counts = present(cells)
        several = sum(count for text, count in counts.items() if "." in text.strip().partition(" ")[0])
        parents = 2 * several <= sum(counts.values())
        note = "a salt is read as its parent" if parents else "salts and mixtures are read whole"
        return cls(
            cells.name,
            f"SMILES; {note}",
            open=several > 0,
            parents=parents,
            probes=Probes.taken(),
        )

    def own_features(self) -> list[str]:
        return [f"{self.name} ({part})" for part in NAMES]

    def encode(self, cells: Cells, out: Array) -> list[BadCells]:
        for row, molecule in enumerate(molecules := self._described(cells)):
            if molecule:
                out[molecule.places, row] = molecule.values
        forms = np.array([one.form if one else "unreadable" for one in molecules], dtype=str)
        if not self.open and (forms == "salt").any():
            message = f"{self.name!r} has salts, and training had none. Each is read as its parent molecule."
            warnings.warn(message, DemurWarning, stacklevel=5)

        def reason(row: int) -> Reason:
            if molecules[row] is None:
                return self._unreadable(cells[row], "not a molecule")
            what = "a salt or mixture with no clear parent, and training had none"
            return self._unfamiliar(f"is {quote(cells[row])}, {what}")

        novel = {"mixture": (Fault.NEW, (forms == "mixture") & (not self.open))}
        return self._bad(forms == "unreadable", novel, np.arange(len(forms)), reason)

    def identity(self, cells: Cells) -> Array:
        sums = [math.fsum(m.values * np.cos(m.places * 1.0)) if m else 0.0 for m in self._described(cells)]
        return np.array(sums).reshape(-1, 1)

    def _described(self, cells: Cells) -> list[Described | None]:
        if self.probes:
            self.probes.check()
        return [described(cells[row].strip(), self.extended, self.parents) for row in range(len(cells))]
