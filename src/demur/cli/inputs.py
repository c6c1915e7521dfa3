"""A command's files: what may be written, and how a table is lined up with a model."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import demur
from demur._utils import Array
from demur.cli.console import Voice
from demur.cli.joining import inputs_of, matched, read_targets, true_values
from demur.deploy.storage.archive import check_replaceable
from demur.estimators.several import Several
from demur.promises.shift import POOL_ROWS
from demur.tables.columns.bands import MOST_VALUES
from demur.tables.columns.cells import Table, spelled
from demur.tables.columns.infer import spell
from demur.tables.columns.names import find_column, fold, listing, tidy
from demur.tables.columns.roles import read_labels
from demur.tables.columns.schema import Schema
from demur.tables.columns.spelling import Speller
from demur.tables.files import passes
from demur.tables.files.opened import Layout, OpenFile
from demur.tables.files.read import open_table
from demur.tables.files.write import SUFFIXES
from demur.tables.sources.origin import Origin
from demur.tables.sources.source import dropped


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None], rows: bool = False) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input.

    The outputs are tables if `rows`. If not, they are models or reports, which replace only their own kind.
    """
    written, read = [path for path in outputs if path], [path for path in inputs if path]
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


def load_model(path: Path, *, promising: bool = False) -> Any:
    """A fitted model that can decline, and if `promising`, one with a promise."""
    model = demur.load(path)
    name = type(model).__name__
    if promising and hasattr(model, "update"):
        raise ValueError(
            f"{path} holds an adaptive model, which tests and resets its own promise. "
            "Give it true values with "
            "`demur update`, and read its ledger with `demur show`."
        )
    if not hasattr(model, "decide") or (promising and not hasattr(model, "calibrate")):
        raise ValueError(f"{path} holds a {name}, which makes no promise. Use a SelectiveRegressor.")
    if not hasattr(model, "schema_"):
        raise ValueError(f"The {name} in {path} was saved before it was fitted. Fit it, then save it.")
    return model


def targets_of(model: Any, given: list[str] | None) -> list[str] | None:
    """The columns of true values, unless the training file is to name them."""
    if not isinstance(parts := getattr(model, "parts_", None), Several):
        if given and len(given) > 1:
            raise ValueError("The model has one target. Give --target once.")
        return given
    if given and len(given) != len(parts.names):
        raise ValueError(
            f"The model's targets are {listing(parts.names)}. Give --target for each, in that order."
        )
    return given or [str(name) for name in parts.names]


def target_names(origin: Origin | None, given: list[str] | None) -> list[str]:
    if not (given or origin):
        raise ValueError("This model does not record its target's name. Give the column with --target.")
    return (
        given or [column.name for column in origin.targets or [origin.target]]
        if origin
        else list(given or ())
    )


def open_for(schema: Schema, origin: Origin | None, path: Path, layout: Layout) -> OpenFile:
    """Open a table that should have a model's columns."""
    own = [column.name for column in schema.columns]
    source = open_table(path, layout, expect=origin.names if origin else own)
    targets = [column.name for column in origin.targets or [origin.target]] if origin else []
    if origin is None or source.names != tidy([""] * (len(origin.names) - len(targets))):
        return source
    # With no header and one column fewer than in training, the one that is absent is the target.
    names = [name for name in origin.names if name not in targets]
    notes = [f"no header, so the columns are taken to be the training file's without {listing(targets)}"]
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
    return column.values(cells) if column and column.kind == "number" else labels


def tell_notes(voice: Voice, path: Path, notes: Iterable[str]) -> None:
    for note in notes:
        voice.note(f"{'standard input' if str(path) == '-' else path}: {note}")


@dataclass(frozen=True)
class Labelled:
    """The rows of a file that have a true value. `features` is `frame` without that value.

    `positions` are their places in the file.
    """

    frame: pa.Table
    features: pa.Table
    y: Array
    target: str
    groups: Array | None
    notes: list[str]
    positions: Array


def read_labelled(
    voice: Voice,
    schema: Schema,
    origin: Origin | None,
    path: Path,
    layout: Layout,
    targets: list[str] | None = None,
    group: str | None = None,
    joined: tuple[Path, str] | None = None,
) -> Labelled:
    """`joined` is another table that has the true values, and the key to them."""
    targets = target_names(origin, targets)
    source = open_table(path, layout) if joined else open_for(schema, origin, path, layout)
    if origin and origin.group and not group:
        if fold(origin.group) not in map(fold, source.names):
            raise ValueError(
                f"The model was fitted with --group {origin.group!r}, and {path} has no such column. "
                "Name the column that groups its rows with --group."
            )
        group = origin.group
    frame = source.whole()
    rows = np.arange(len(frame))
    if joined:
        truths = true_values(voice, joined[0], layout, joined[1], targets, origin)
        rows, _, Y, _ = matched(voice, frame, path, truths, *joined)
        frame, present = inputs_of(frame.take(rows)), []
    else:
        present = targets = [find_column(source.names, name) for name in targets]
        Y = read_targets(frame, targets, origin, layout)
    named = " or ".join(map(repr, targets))
    y, known = Y if len(targets) > 1 else Y[:, 0], np.isfinite(Y).any(axis=1)
    if not known.any():
        raise ValueError(f"No row of {path} has a readable {named}. Give rows with known values.")
    notes = [*source.notes, *dropped(np.flatnonzero(~known), f"with no readable {named}")]
    tell_notes(voice, path, notes)
    frame = frame.filter(known)
    groups = read_labels(frame, group) if group else None
    # A model fitted to an array takes its columns by position, so the others must be out of the way.
    features = frame.drop_columns(present)
    if group and not schema.named:
        features = features.drop_columns([find_column(features.column_names, group)])
    return Labelled(
        frame, as_spelled(features, layout), y[known], targets[0], groups, notes, np.asarray(rows)[known]
    )


def read_pool(voice: Voice, schema: Schema, origin: Origin | None, path: Path | None, layout: Layout) -> Any:
    """A sample of the rows that a promise is to be for."""
    if path is None:
        return None
    source = open_for(schema, origin, path, layout)
    frame = passes.sample(source, POOL_ROWS)[0]
    tell_notes(voice, path, source.notes)
    return as_spelled(frame, layout)
