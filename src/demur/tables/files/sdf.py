"""SD files: each record is a molecule's structure, its title and its named properties."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from demur._utils import extras
from demur.tables.columns.names import fold
from demur.tables.files.named import Record, in_chunks, named_source
from demur.tables.files.opened import OpenFile

_COUNTS = re.compile(r"[ \d]{6,}(?:V[23]000)?\s*")
_ATOM = re.compile(r"(?: *-?\d+\.\d{4}){3} [A-Z*]")
_NO_STRUCTURE = "(faulty structure)"


def is_sdf(lines: Iterator[str]) -> bool:
    """The fourth line counts the atoms and the bonds. It names the version, or else an atom follows it."""
    counts, atom = [*islice(lines, 3, 5), "", ""][:2]
    return bool(_COUNTS.fullmatch(counts) and ("V" in counts or _ATOM.match(atom)))


def open_sdf(lines: Callable[[], Iterator[str]], expect: Sequence[str], notes: list[str]) -> OpenFile:
    chem, base = (extras.require(f"rdkit.{name}", "chem") for name in ("Chem", "rdBase"))

    def chunks() -> Iterator[list[Record]]:
        for blocks in in_chunks(_blocks(lines())):
            with base.BlockLogs():
                records = [_record(chem, block) for block in blocks]
            yield records

    return named_source(chunks, expect, ["SD file; each structure is in 'smiles'", *notes])


def _blocks(lines: Iterator[str]) -> Iterator[str]:
    block: list[str] = []
    for line in lines:
        if line.startswith("$$$$"):
            yield _aligned(block)
            block = []
        else:
            block.append(line.rstrip("\r\n"))
    if any(map(str.strip, block)):
        yield _aligned(block)


def _aligned(block: list[str]) -> str:
    """Three lines come before the counts, however many blank ones a writer has put between records."""
    counts = next((i for i, line in enumerate(block[3:9], 3) if line.strip() and _COUNTS.fullmatch(line)), 3)
    return "\n".join(block[counts - 3 :])


def _record(chem: Any, block: str) -> Record:
    """A faulty structure keeps its row and its properties, so that the row is declined and not lost."""
    structure, end, data = block.partition("\nM  END")
    fields = re.findall(r"^>[^<\n]*<(.+)>.*((?:\n.*\S.*)*)", data if end else block, re.M)
    properties = {name: value.strip() for name, value in fields}
    molecule = chem.MolFromMolBlock(structure + end)
    smiles = _NO_STRUCTURE if molecule is None else chem.MolToSmiles(molecule)
    built_in = {"smiles": smiles, "title": structure.partition("\n")[0].strip()}
    # A property with one of these names stands in for ours.
    for name in properties:
        if fold(name) in built_in:
            ours = built_in.pop(fold(name))
            properties[name] = properties[name] or ours
    return {name: value for name, value in built_in.items() if value or name == "smiles"} | properties
