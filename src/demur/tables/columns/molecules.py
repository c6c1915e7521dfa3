"""A column of SMILES as features: some descriptors, and then Morgan counts of radius 2."""

import re
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from demur._utils import Array, extras

BITS = 2048
_SINGLE = (
    *("MolWt", "MolLogP", "MolMR", "TPSA", "NumHDonors", "NumHAcceptors", "NumRotatableBonds", "RingCount"),
    *(
        "NumAromaticRings",
        "NumAliphaticRings",
        "NumHeteroatoms",
        "FractionCSP3",
        "HeavyAtomCount",
        "NHOHCount",
    ),
)
_SURFACES = {"SlogP_VSA_": 12, "SMR_VSA_": 10, "PEOE_VSA_": 14}
NAMES = (
    *_SINGLE,
    *(f"{name}{i}" for name, count in _SURFACES.items() for i in range(count)),
    *(f"bit {i}" for i in range(BITS)),
)
_SMILES = re.compile(r"(?:\[[^\]\s]+\]|Br|Cl|[BCNOPSFIbcnops\d()=#$:/\\.%*@+-])+")


def look_like_smiles(texts: list[str]) -> bool:
    """Whether nearly all are spelled as SMILES are, and many have the rings or branches that no code has."""
    some = [text.strip() for text in texts[:200] if text.strip()]
    spelled = [text for text in some if _SMILES.fullmatch(text) and re.search("[CcNO]", text)]
    branched = sum(bool(re.search(r"[(=]|c\d", text)) for text in spelled)
    return len(some) >= 5 and len(spelled) >= 0.8 * len(some) and branched >= 0.3 * len(some)


def available() -> bool:
    return find_spec("rdkit") is not None


@cache
def _rdkit() -> tuple[Any, ...]:
    names = ("Chem", "Chem.Descriptors", "Chem.rdMolDescriptors", "Chem.rdFingerprintGenerator", "rdBase")
    *modules, generators, base = (extras.require(f"rdkit.{name}", "chem") for name in names)
    return *modules, generators.GetMorganGenerator(radius=2, fpSize=BITS), base


@lru_cache(maxsize=50_000)
def described(smiles: str) -> tuple[Array, Array] | None:
    """The places of a molecule's features that are not 0, and their values. None if it is no molecule."""
    chem, single, surfaces, morgan, base = _rdkit()
    # RDKit would take the text after a space for the molecule's name.
    if not (smiles and smiles.isascii()) or len(smiles) > 2000 or re.search(r"\s", smiles):
        return None
    with base.BlockLogs():
        if (molecule := chem.MolFromSmiles(smiles)) is None:
            return None
        values = [getattr(single, name)(molecule) for name in _SINGLE]
        values += [area for name in _SURFACES for area in getattr(surfaces, name)(molecule)]
    # The order of the atoms in the text changes the last digits of a sum.
    features = np.r_[np.nan_to_num(values).round(4), morgan.GetCountFingerprintAsNumPy(molecule)]
    return (places := np.flatnonzero(features).astype(np.int16)), features[places]
