"""A command's files: what may be written, how a table is lined up with a model, and writing rows."""

import os
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import pyarrow as pa

import demur
from demur._utils import Array
from demur._utils.files import restrict
from demur._utils.options import option
from demur._utils.resources import threaded
from demur.cli.console import Terminal, grid
from demur.cli.options import ModelFile
from demur.deploy.modelfile.archive import check_replaceable
from demur.estimators.decisions import Decisions
from demur.estimators.declining import Declining
from demur.estimators.record import holds_decisions
from demur.estimators.state import Promising, origin_of
from demur.evaluation.joining import Joined, split_answers, target_columns
from demur.promises.shift import POOL_ROWS
from demur.tables.columns.cells import Table, spelled
from demur.tables.columns.column import KINDS, quote
from demur.tables.columns.infer import spell
from demur.tables.columns.names import are_positions, find_column, fold, listing
from demur.tables.columns.roles import MOST_VALUES, read_keys, read_labels
from demur.tables.columns.scalars import NumberColumn
from demur.tables.columns.schema import Schema
from demur.tables.columns.spelling import Speller
from demur.tables.columns.targets import Name, truth_in
from demur.tables.files import passes
from demur.tables.files.labelled import LabelledFile
from demur.tables.files.notes import Note
from demur.tables.files.opened import PLAIN, Dialect, Layout, OpenFile
from demur.tables.files.read import open_table
from demur.tables.files.write import SUFFIXES, check_suffix, unguarded, write_table
from demur.tables.source import Origin, dropped
from demur.tables.truth import Truth

if TYPE_CHECKING:
    from demur.estimators.certified import Certified


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None], rows: bool = False) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input.

    The outputs are tables if `rows`. If not, they are models or reports, which replace only their own kind.
    Those hold rows of the inputs, so from here on the command writes nothing that is more open than they are.
    """
    written, read = [path for path in outputs if path], [path for path in inputs if path]
    restrict(read if written and not rows else [])
    if len(set(map(os.path.realpath, written))) < len(written):
        raise ValueError(f"Two outputs are both called {written[0]}. Give each its own name.")
    for path in written:
        if str(path) == "-" or (path.exists() and not path.is_file()):
            raise ValueError(f"Cannot write to {path}, which is not an ordinary file. Give a file's name.")
        folder = Path(os.path.realpath(path)).parent if path.is_symlink() else path.parent
        if not folder.is_dir():
            raise FileNotFoundError(f"Cannot write {path}: there is no folder {folder}. Create it.")
        if not os.access(folder, os.W_OK):
            raise PermissionError(f"Cannot write {path}: its folder is read-only. Choose another.")
        for source in read:
            if _same(path, source):
                raise ValueError(f"{path} is an input, and demur never overwrites one. Choose another name.")
            if path.name.lower().endswith(SUFFIXES) and source.resolve() in path.resolve().parents:
                raise ValueError(f"{path} would become part of the input {source}. Write it elsewhere.")
        if not rows and path.suffix.lower() not in (".html", ".htm"):
            check_replaceable(path)


def _same(path: Path, source: Path) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(0) if str(source) == "-" else source.stat())
    return False


def load_model(file: ModelFile) -> Declining:
    """A fitted model that can decline."""
    model = demur.load(file.path, trust=file.trust)
    name = type(model).__name__
    if not isinstance(model, Declining):
        raise ValueError(f"{file.path} holds a {name}, which makes no promise. Use a SelectiveRegressor.")
    if not model.__sklearn_is_fitted__():
        raise ValueError(f"The {name} in {file.path} was saved before it was fitted. Fit it, then save it.")
    return model


def load_promising(file: ModelFile) -> Promising[Any]:
    if not isinstance(model := load_model(file), Promising):
        raise ValueError(
            f"{file.path} holds a {type(model).__name__}, which makes no promise. Use a SelectiveRegressor."
        )
    return model


def load_certified(file: ModelFile) -> "Certified":
    if (model := load_promising(file)).state_.learned is not None:
        raise ValueError(
            f"{file.path} holds an adaptive model, which tests and resets its own promise. "
            "Give it true values with `demur update`, and read its ledger with `demur show`."
        )
    return cast("Certified", model)


def open_for(schema: Schema, origin: Origin | None, path: Path, layout: Layout) -> OpenFile:
    """Open a table that should have a model's columns."""
    trained_names = [column.name for column in schema.columns]
    known, targets = (origin.names, origin.target_names) if origin else ((), [])
    source = open_table(path, layout, expect=known or trained_names)
    if not schema.named or set(source.names) >= set(trained_names) or not are_positions(source.names):
        return source
    # With one column fewer than in training, the one that is absent is the target.
    orders = list(known or trained_names), [name for name in known if name not in targets]
    names = next((order for order in orders if len(order) == len(source.names)), None)
    if names is None or (layout.header is not False and not are_positions(orders[0])):
        remedy = f", or give {option('header', False)} if its columns are in that order" * bool(names)
        raise ValueError(
            f"{path} has no header with the model's names: {listing(names or trained_names)}. "
            f"Add one{remedy}."
        )
    notes = [Note("by position", names=listing(names))]
    return replace(
        source,
        names=names,
        notes=notes,
        read=lambda rows: (batch.rename_columns(names) for batch in source.read(rows)),
    )


def as_spelled(frame: pa.Table, layout: Layout) -> pa.Table:
    return spelled(frame, layout.decimal, layout.day_first)


def read_by(frame: pa.Table, name: str, layout: Layout) -> Array:
    """The column that divides the results: as numbers if it holds many, so that they get bands."""
    table, labels = Table(frame), read_labels(frame, name)
    cells = table.find(name)
    column = spell(cells, Speller(table, layout.decimal, True)) if len(set(labels)) > MOST_VALUES else None
    return column.values(cells) if column and isinstance(column, NumberColumn) else labels


def tell_notes(terminal: Terminal, path: Path, notes: Iterable[str]) -> None:
    for note in notes:
        terminal.note(f"{'standard input' if str(path) == '-' else path}: {note}")


@dataclass(frozen=True)
class LabelledRows:
    """The rows of a file that have a true value. `features` is `frame` without that value or any answers.

    `positions` are their places in the file.
    """

    frame: pa.Table
    features: pa.Table
    y: Truth
    target: str
    groups: Array | Literal[False] | None
    notes: list[str]
    positions: Array
    decisions: Decisions | None


def read_labelled(
    terminal: Terminal,
    schema: Schema,
    origin: Origin,
    names: Sequence[Name],
    path: Path,
    layout: Layout,
    targets: list[str] | None = None,
    group: str | Literal[False] | None = None,
) -> LabelledRows:
    """`names` are those of the model's targets, and `targets` the file's columns for them if they differ."""
    source = open_for(schema, origin, path, layout)
    targets = [find_column(source.names, name) for name in target_columns(origin, targets)]
    frame, named = as_spelled(source.whole(), layout), " or ".join(map(repr, targets))
    frame = unguarded(frame) if holds_decisions(frame.column_names, names) else frame
    truth, strays = truth_in(frame, origin.targets, targets)
    advice = (
        f"Write cells such as {quote(strays[0])} as in training."
        if strays
        else "Give rows with known values."
    )
    if not (known := truth.known).any():
        raise ValueError(f"No row of {path} has a readable {named}. {advice}")
    notes = [*source.notes, *dropped(np.flatnonzero(~known), f"with no readable {named}")]
    tell_notes(terminal, path, notes)
    frame, said = split_answers(schema, names, frame.filter(known))
    groups, features = _groups(schema, origin, path, frame, frame.drop_columns(targets), group)
    return LabelledRows(frame, features, truth[known], targets[0], groups, notes, np.flatnonzero(known), said)


def read_joined(
    terminal: Terminal,
    model: Promising[Any],
    path: Path,
    truth: Path,
    key: str,
    layout: Layout,
    targets: list[str] | None,
) -> Joined:
    """The decided rows of one file that have a true value in another."""

    def read(file: Path) -> tuple[pa.Table, list[Note]]:
        expect = [key, *target_columns(model.state_.origin, targets)] if file == truth else None
        return as_spelled((source := open_table(file, layout, expect=expect)).whole(), layout), source.notes

    (answers, notes), (labels, remarks) = threaded(read, [path, truth])
    tell_notes(terminal, path, notes)
    tell_notes(terminal, truth, remarks)
    return demur.join_truth(model, answers, labels, key, target=targets)


def as_labelled(
    model: Promising[Any],
    joined: Joined,
    path: Path,
    targets: list[str] | None,
    group: str | Literal[False] | None,
) -> LabelledRows:
    origin = model.state_.origin
    groups, features = _groups(model.schema_, origin, path, joined.X, joined.X, group)
    target = target_columns(origin, targets)[0]
    return LabelledRows(joined.X, features, joined.y, target, groups, [], joined.positions, joined.decisions)


def _groups(
    schema: Schema,
    origin: Origin,
    path: Path,
    frame: pa.Table,
    features: pa.Table,
    group: str | Literal[False] | None,
) -> tuple[Array | Literal[False] | None, pa.Table]:
    """Each row's group, by default as in the training file, and the features without it."""
    if group is None and (group := origin.group) and fold(group) not in map(fold, frame.column_names):
        raise ValueError(
            f"The model was fitted with --group {group!r}, and {path} has no such column. "
            "Name the column that groups its rows with --group."
        )
    if not group:
        return False if group is False else None, features
    # A model fitted to an array takes its columns by position, so the others must be out of the way.
    kept = features if schema.named else features.drop_columns([find_column(features.column_names, group)])
    return read_keys(frame, group), kept


def read_pool(
    terminal: Terminal, schema: Schema, origin: Origin | None, path: Path | None, layout: Layout
) -> pa.Table | None:
    """A sample of the rows that a promise is to be for."""
    if path is None:
        return None
    source = open_for(schema, origin, path, layout)
    frame = passes.sample(source, POOL_ROWS)[0]
    tell_notes(terminal, path, source.notes)
    return as_spelled(frame, layout)


def typing_of(types: SimpleNamespace) -> dict[str, Any]:
    """The arguments of `LabelledFile` for the flags that type columns."""
    flags = {kind: getattr(types, "ignore" if kind == "ignored" else kind) for kind in KINDS}
    return {"kinds": kinds_of(flags), "missing": types.missing or (), "keep_codes": types.keep_codes}


def kinds_of(flags: dict[str, list[str] | None]) -> dict[str, str]:
    """Each column's kind, from the columns given for each kind."""
    kinds = {fold(name): (name, kind) for kind, names in flags.items() for name in names or ()}
    for kind, names in flags.items():
        if twice := [name for name in names or () if kinds[fold(name)][1] != kind]:
            raise ValueError(f"{twice[0]!r} is given two types. Drop one of the flags.")
    return dict(kinds.values())


def columns_table(schema: Schema, origin: Origin | None) -> str:
    cells = [(t.name, "target", t.column.note) for t in (origin.targets if origin else ()) if t.name]
    cells += [
        (f"{schema.names[c[0]]} to {schema.names[c[-1]]}", "spectrum", f"{len(c):,} channels")
        for c in schema.channels
    ]
    cells += [(c.name, c.kind, c.note) for i, c in enumerate(schema.columns) if i not in schema.in_spectra]
    plain = [row for row in cells if row[1:] == ("number", "")]
    if len(plain) > 20:
        cells = [row for row in cells if row[1:] != ("number", "")]
        cells.append((f"{len(plain):,} others", "number", ""))
    return grid(("column", "read as", "note"), cells, "<<<")


def read_training(terminal: Terminal, path: Path, layout: Layout, columns: dict[str, Any]) -> LabelledFile:
    """`columns` are the arguments of `LabelledFile` that are not in `layout`."""
    with terminal.working("Reading"):
        data = demur.LabelledFile(path, **columns, **asdict(layout))
    sample = data.draw()
    tell_notes(terminal, path, [note for note in data.notes if note not in sample.doubts])
    terminal.note(columns_table(sample.schema, sample.origin))
    return data


def read_rows(terminal: Terminal, model: Declining, file: Path, layout: Layout) -> tuple[OpenFile, pa.Table]:
    source = open_for(model.schema_, origin_of(model), file, layout)
    pool = source.whole()
    tell_notes(terminal, file, source.notes)
    return source, pool


Batch = tuple[pa.Table, dict[str, Array]]


def check_rows_output(output: Path | None, inputs: list[Path]) -> None:
    check_outputs([output], inputs, rows=True)
    if output:
        check_suffix(output)


def dialect_for(
    terminal: Terminal, model: Declining, source: OpenFile, layout: Layout, output: Path | None, keep: bool
) -> Dialect:
    """The input's dialect if it is asked for. If not, offer it where a spreadsheet would need it."""
    if output and check_suffix(output) == ".xlsx":
        from demur.tables.files.excel import check_size

        check_size(source.read(65_536))
    if check_suffix(output) in (".xlsx", ".parquet") if output else terminal.as_json:
        targets = origin.target_names if (origin := origin_of(model)) else []
        numbers = (column.name for column in model.schema_.columns if isinstance(column, NumberColumn))
        return Dialect(numbers=frozenset(map(fold, [*numbers, *targets])))
    dialect = source.own_dialect(layout.decimal)
    if keep:
        return dialect
    traits = {"semicolons": dialect.delimiter == ";", "decimal commas": dialect.decimal == ","}
    if differences := [trait for trait, holds in traits.items() if holds]:
        terminal.note(
            f"The input has {' and '.join(differences)}, and the output will not. For a spreadsheet that "
            f"expects them, add {option('keep_dialect', True)}, or write .xlsx."
        )
    return PLAIN


def write_rows(terminal: Terminal, output: Path | None, batches: Iterable[Batch], dialect: Dialect) -> None:
    """Standard output holds either the rows or the JSON summary."""
    if output or not terminal.as_json:
        write_table(output, batches, dialect)
    else:
        deque(batches, maxlen=0)
