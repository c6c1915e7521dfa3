"""A command's files: what may be written, and how a table is lined up with a model."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from demur._base import Array
from demur.cli.console import Voice, count
from demur.columns.encoded import Encoded
from demur.columns.names import find_column, fold, tidy
from demur.columns.roles import read_labels, read_numbers
from demur.columns.schema import Schema
from demur.files.opened import Layout, OpenFile
from demur.files.read import open_table
from demur.files.write import SUFFIXES
from demur.selective.regressor import SelectiveRegressor
from demur.storage import load


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    written, read = [path for path in outputs if path], [path for path in inputs if path]
    if len({path.resolve() for path in written}) < len(written):
        raise ValueError(f"Two outputs are both called {written[0]}. Give each its own name.")
    for path in written:
        if str(path) == "-" or (path.exists() and not path.is_file()):
            raise ValueError(f"Cannot write to {path}, which is not an ordinary file. Give a file's name.")
        if not path.parent.is_dir():
            raise FileNotFoundError(f"Cannot write {path}: there is no folder {path.parent}. Create it.")
        if not os.access(path.parent, os.W_OK):
            raise PermissionError(f"Cannot write {path}: its folder is read-only. Choose another.")
        for source in read:
            if _same(path, source):
                raise ValueError(f"{path} is an input, and demur never overwrites one. Choose another name.")
            if path.name.lower().endswith(SUFFIXES) and source.resolve() in path.resolve().parents:
                raise ValueError(f"{path} would become part of the input {source}. Write it elsewhere.")


def _same(path: Path, source: Path) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(0) if str(source) == "-" else source.stat())
    return False


def load_model(path: Path, *, promising: bool = False) -> Any:
    """A fitted model that can decline, and if `promising`, one with a promise."""
    model = load(path)
    name = type(model).__name__
    if not hasattr(model, "decide") or (promising and not isinstance(model, SelectiveRegressor)):
        raise ValueError(f"{path} holds a {name}, which makes no promise. Use a SelectiveRegressor.")
    if not hasattr(model, "_schema"):
        raise ValueError(f"The {name} in {path} was saved before it was fitted. Fit it, then save it.")
    return model


def open_for(model: Any, path: Path, layout: Layout) -> OpenFile:
    """Open a table that should have the model's columns."""
    origin = getattr(model, "_origin", None)
    own = [column.name for column in model._schema.columns]
    source = open_table(path, layout, expect=origin.names if origin else own)
    if origin is None or source.names != tidy([""] * (len(origin.names) - 1)):
        return source
    # With no header and one column fewer than in training, the one that is absent is the target.
    names = [name for name in origin.names if name != origin.target.name]
    notes = [f"no header, so the columns are taken to be the training file's without {origin.target.name!r}"]
    return OpenFile(names, notes, lambda rows: (batch.rename_columns(names) for batch in source.read(rows)))


def encode(schema: Schema, frame: pa.Table, layout: Layout) -> Encoded:
    return schema.encode(frame, decimal=layout.decimal, day_first=layout.day_first)


def tell_notes(voice: Voice, path: Path, notes: Iterable[str]) -> None:
    for note in notes:
        voice.note(f"{'standard input' if str(path) == '-' else path}: {note}")


def dropped(rows: Array, why: str) -> list[str]:
    """A note on the rows left out, if there are any. `rows` count from 0, and the note from 1."""
    shown = ", ".join(str(row + 1) for row in rows[:8]) + ", ..." * (len(rows) > 8)
    return [f"dropped {count(len(rows))} {why} (data row{'s' * (len(rows) > 1)} {shown})"] * bool(len(rows))


@dataclass(frozen=True)
class Labelled:
    """The rows of a file that have a true value. `features` is `frame` without that value."""

    frame: pa.Table
    features: pa.Table
    layout: Layout
    y: Array
    target: str
    groups: Array | None
    notes: list[str]

    def encoded(self, model: Any) -> Encoded:
        return encode(model._schema, self.features, self.layout)


def read_labelled(
    voice: Voice, model: Any, path: Path, layout: Layout, target: str | None, group: str | None
) -> Labelled:
    origin = getattr(model, "_origin", None)
    if not (target or origin):
        raise ValueError("This model does not record its target's name. Give the column with --target.")
    source = open_for(model, path, layout)
    target = find_column(source.names, target or model._origin.target.name)
    if origin and origin.group and not group:
        if fold(origin.group) not in map(fold, source.names):
            raise ValueError(
                f"The model was fitted with --group {origin.group!r}, and {path} has no such column. "
                "Name the column that groups its rows with --group."
            )
        group = origin.group
    frame = source.whole()
    like = origin.target if origin else None
    y = read_numbers(frame, target, like=like, decimal=layout.decimal)[0]
    known = np.isfinite(y)
    if not known.any():
        raise ValueError(f"No row of {path} has a readable {target!r}. Give rows with known values.")
    notes = [*source.notes, *dropped(np.flatnonzero(~known), f"with no readable {target!r}")]
    tell_notes(voice, path, notes)
    frame = frame.filter(known)
    groups = read_labels(frame, group) if group else None
    # A model fitted to an array takes its columns by position, so the others must be out of the way.
    features = frame.drop_columns([target])
    if group and not model._schema.named:
        features = features.drop_columns([find_column(features.column_names, group)])
    return Labelled(frame, features, layout, y[known], target, groups, notes)
