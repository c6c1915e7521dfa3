"""Files of records whose cells have names: JSON Lines and SD."""

import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from demur._utils import extras
from demur._utils.options import option
from demur.tables.columns.cells import as_text
from demur.tables.columns.names import counted, listing, name_key, one_spelling, tidy
from demur.tables.files.notes import Note
from demur.tables.files.opened import OpenFile

# Records whose cells have names, as in JSON Lines and SD files, as a table of text and fractions.

Record = dict[str, Any]
Chunk: TypeAlias = list[Record] | pa.Table
CHUNK, WHOLE = 8192, 2**53  # up to that a float holds every whole number
_MOST_NAMES, _RARE = 1000, 0.01  # past so many names, those in a smaller share of the records are skipped
_HELD_BYTES = 2**29


def named_source(chunks: Callable[[], Iterator[Chunk]], expect: Sequence[str], notes: list[Note]) -> OpenFile:
    """One pass finds the names. It keeps the cells too, if they are few enough."""
    shapes, seen, size = Counter[tuple[str, ...]](), set[str](), 0
    held: list[tuple[int, dict[str, pa.Array]]] | None = []
    for chunk in chunks():
        shapes.update(chunk_shapes := _shapes(chunk))
        seen.update(present := set[str]().union(*chunk_shapes))
        if held is not None and len(seen) <= _MOST_NAMES and size < _HELD_BYTES:
            held.append((len(chunk), _columns(chunk, present)))
            size += sum(column.nbytes for column in held[-1][1].values())
        else:
            held = None
    spellings = _spellings(shapes, expect, notes)
    names, wanted = tidy(map(_encodable, spellings)), set[str]().union(*spellings.values())
    fractional = [_is_fractional(spelled, held or []) for spelled in spellings.values()]

    def read(rows: int) -> Iterator[pa.Table]:
        fresh = ((len(lot), _columns(lot, wanted & set[str]().union(*_shapes(lot)))) for lot in chunks())
        for count, columns in fresh if held is None else held:
            parts = ([columns[name] for name in spelled if name in columns] for spelled in spellings.values())
            table = pa.table(list(map(partial(_merged, count), parts, fractional)), names=names)
            yield from (table.slice(start, rows) for start in range(0, count, rows))

    return OpenFile(names, notes, read)


def _shapes(chunk: Chunk) -> Counter[tuple[str, ...]]:
    """How many records have each list of names."""
    return Counter(map(tuple, chunk) if isinstance(chunk, list) else {tuple(chunk.column_names): len(chunk)})


def _is_fractional(spellings: list[str], held: list[tuple[int, dict[str, pa.Array]]]) -> bool:
    """Whether a column is of numbers, some with a fraction. Whole ones may be codes or dates, so are text."""
    parts = [columns[name] for _, columns in held for name in spellings if name in columns]
    numeric = all(pa.types.is_float64(part.type) for part in parts)
    return numeric and any(pc.any(pc.not_equal(part, pc.floor(part))).as_py() for part in parts)


def _merged(count: int, parts: list[pa.Array], fractional: bool) -> pa.Array:
    if fractional:
        return pc.coalesce(*parts) if parts else pa.nulls(count, pa.float64())
    texts = [_number_texts(part) if pa.types.is_float64(part.type) else part for part in parts]
    return pc.coalesce(*texts, pa.repeat("", count))


def _spellings(
    shapes: Counter[tuple[str, ...]], expect: Sequence[str], notes: list[Note]
) -> dict[str, list[str]]:
    """For each column, the names that it has in the records."""
    usual, spellings, counts = one_spelling(shapes), dict[str, list[str]](), Counter[str]()
    for name, first in usual.items():
        spellings.setdefault(first, []).append(name)
    for shape, count in shapes.items():
        for name in shape:
            counts[usual[name]] += count
    expected, least = set(map(name_key, expect)), _RARE * shapes.total()
    rare = [
        name for name, n in counts.most_common()[_MOST_NAMES:] if n < least and name_key(name) not in expected
    ]
    if rare:
        notes.append(Note("rare", count=len(counts), names=listing(list(map(_encodable, rare)), 3)))
    for name in rare:
        del spellings[name]
    return spellings


def _columns(chunk: Chunk, names: Iterable[str]) -> dict[str, pa.Array]:
    """Each is of floats, or else of text as `as_text` spells it. A cell that is not there is null."""
    if isinstance(chunk, list):
        return {name: _column([record.get(name) for record in chunk]) for name in names}
    arrays = {name: chunk[name].combine_chunks() for name in names}
    return {
        name: array if array.type == pa.float64() else array.cast(pa.string())
        for name, array in arrays.items()
    }


def _column(cells: list[object]) -> pa.Array:
    types = set(map(type, cells)) - {type(None)}
    with suppress(UnicodeError, OverflowError, pa.ArrowInvalid):  # as for a number that no float holds
        if types in ({str}, {bool}):
            return pa.array(cells).cast(pa.string())
        if types <= {int, float}:
            return pa.array(cells, pa.float64(), from_pandas=True)
    return pa.array([None if cell is None else _encodable(_text(cell)) for cell in cells], pa.string())


def _number_texts(numbers: pa.Array) -> pa.Array:
    values = np.array(numbers.fill_null(1.0))
    if (np.abs(values) <= WHOLE).all() and (values % 1 == 0).all():
        return numbers.cast(pa.int64()).cast(pa.string())
    return pa.array([None if cell is None else as_text(cell) for cell in numbers.to_pylist()], pa.string())


def _text(cell: object) -> str:
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, dict | list) else as_text(cell)


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()


def in_chunks(items: Iterator[str]) -> Iterator[list[str]]:
    while chunk := list(islice(items, CHUNK)):
        yield chunk


# JSON Lines: one object on each line. A log may have a line that a crash cut short.

_FAULTS = (ValueError, RecursionError)
_decode = json.JSONDecoder().raw_decode
_SHOWING, _WIDEST = 100, 1000  # lines, and fields
_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.float64(), float: pa.float64()}


def open_json_lines(
    name: str, lines: Callable[[], Iterator[str]], expect: Sequence[str], notes: list[Note]
) -> OpenFile:
    torn = set[int]()

    def chunks() -> Iterator[Chunk]:
        for index, chunk in enumerate(in_chunks(lines())):
            numbered = enumerate(chunk, index * CHUNK + 1)
            records = _at_once(chunk) or [
                record for n, line in numbered for record in _on_line(line, n, name, torn)
            ]
            if records:
                yield records

    source = named_source(chunks, expect, [Note("format", name="JSON Lines"), *notes])
    if torn and not source.names:
        raise _faulty(min(torn), name)
    if torn:
        source.notes.append(Note("torn", lines=counted(len(torn), "line"), first=min(torn)))
    return source


def is_remark(line: str) -> bool:
    return line.lstrip().startswith(("#", "//", "```"))


def _at_once(lines: list[str]) -> Chunk:
    """Empty unless each line that is not blank is an object, with plain fields that the first few show."""
    filled = list(filter(str.strip, lines))
    with suppress(*_FAULTS, TypeError, KeyError):
        kinds: dict[str, type] = {}
        for record in map(json.loads, filled[:_SHOWING]):
            for name, cell in dict.items(record):
                kinds[name] = kinds.get(name, float) if cell is None else type(cell)
        if len(set(map(name_key, kinds))) == len(kinds) <= _WIDEST:
            schema = pa.schema({name: _TYPES[kind] for name, kind in kinds.items()})
            options = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error")
            table = pyarrow.json.read_json(io.BytesIO("".join(filled).encode()), parse_options=options)
            table.validate(full=True)
            if len(table) == len(filled) and all(map(_is_exact, table.columns)):
                return table
    return []


def _is_exact(column: pa.ChunkedArray) -> bool:
    """Whether no cell may have been rounded, or is NaN."""
    return column.type != pa.float64() or pc.all(pc.less(pc.abs(column), WHOLE)).as_py() is not False


def _on_line(line: str, number: int, name: str, torn: set[int]) -> Iterator[Record]:
    """The whole objects. After a crash, the next is written straight after the torn one."""
    rest = "" if is_remark(line) else line.strip()
    while rest:
        if not rest.startswith("{"):
            raise _faulty(number, name)
        try:
            record, end = _decode(rest)
        except _FAULTS as error:
            if not (after := _last_object(rest)) and not _is_cut_short(rest, error):
                raise _faulty(number, name) from None
            torn.add(number)
            yield from after
            return
        if re.search("[\udc80-\udcff]", rest[:end]):
            raise ValueError(
                f"Line {number} of {name} is not UTF-8. Name its encoding with {option('encoding')}."
            )
        yield record
        rest = rest[end:].lstrip()


def _is_cut_short(text: str, error: Exception) -> bool:
    if not isinstance(error, json.JSONDecodeError):
        return False
    return not text.endswith("}") or error.pos >= len(text) or error.msg.startswith("Unterminated")


def _last_object(text: str) -> list[Record]:
    """Where an object could be one of the torn record's values, it must have that record's first field."""
    for start in islice(re.finditer(r'(?!^)\{\s*"', text), 100):
        before, after = text[: start.start()], text[start.start() :]
        first = before.partition(":")[0].lstrip("{ ")
        if not before.rstrip().endswith((":", "[")) or first.casefold() in after.casefold():
            with suppress(*_FAULTS):
                return [json.loads(after)]
    return []


def _faulty(number: int, name: str) -> ValueError:
    return ValueError(f"Line {number} of {name} is not a JSON object. Put one whole object on each line.")


# SD files: each record is a molecule's structure, its title and its named properties.

_COUNTS = re.compile(r"[ \d]{6,}(?:V[23]000)?\s*")
_ATOM = re.compile(r"(?: *-?\d+\.\d{4}){3} [A-Z*]")
_STATED = "__smiles_property__"  # a name that makes no feature
_NO_STRUCTURE = "(faulty structure)"


def is_sdf(lines: Iterator[str]) -> bool:
    """The fourth line counts the atoms and the bonds. It names the version, or else an atom follows it."""
    counts, atom = [*islice(lines, 3, 5), "", ""][:2]
    return bool(_COUNTS.fullmatch(counts) and ("V" in counts or _ATOM.match(atom)))


def open_sdf(lines: Callable[[], Iterator[str]], expect: Sequence[str], notes: list[Note]) -> OpenFile:
    chem, base = (extras.require(f"rdkit.{name}", "chem") for name in ("Chem", "rdBase"))

    def chunks() -> Iterator[list[Record]]:
        for blocks in in_chunks(_blocks(lines())):
            with base.BlockLogs():
                records = [_record(chem, block) for block in blocks]
            yield records

    return named_source(chunks, expect, [Note("sd file"), *notes])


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
    for name in list(properties):
        if name_key(name) == "title":
            ours = built_in.pop("title", "")
            properties[name] = properties[name] or ours
        elif name_key(name) == "smiles":  # it stands in only where nothing is drawn
            properties[_STATED] = properties.pop(name)
            built_in["smiles"] = smiles or properties[_STATED]
    return {name: value for name, value in built_in.items() if value or name == "smiles"} | properties
