"""A file of labelled rows as a `Source`."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from demur._base import Array
from demur._base.options import option
from demur.columns.cells import spelled
from demur.columns.column import Column
from demur.columns.names import find_column
from demur.columns.roles import giveaways, order_column, read_keys, read_numbers, read_order
from demur.columns.schema import Schema
from demur.columns.sentinels import sentinel_doubts
from demur.data.batch import Batch
from demur.data.cluster import Subtotal
from demur.files import passes
from demur.files.opened import Layout
from demur.files.read import open_table
from demur.sources import source
from demur.sources.origin import Origin


class LabelledFile:
    """A table to `fit` to, read as `demur fit` reads it. It may be larger than memory.

    Making one reads the file once, and types its columns. A row with no readable target is left out.

    Parameters
    ----------
    path : str or path-like
        Anything that `read_table` takes.
    target : str
        The column to predict.
    groups, order : str, optional
        The columns for those arguments of `fit`. They are not features, unless `kinds` names them.
    kinds : dict, optional
        For any column, "number", "date", "category" or "ignored".
    missing : numbers
        Codes that stand for a gap, such as -999.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then summarise a large file.
    sheet, header, delimiter, encoding, decimal, day_first
        As for `read_table`.

    Attributes
    ----------
    notes : list of str
        How the file was read, and which rows were left out.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        target: str,
        *,
        groups: str | None = None,
        order: str | None = None,
        kinds: Mapping[str, str] | None = None,
        missing: Iterable[float] = (),
        scheduler: str | None = None,
        sheet: str | int | None = None,
        header: bool | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
        day_first: bool | None = None,
    ) -> None:
        self.file = file = open_table(path, Layout(sheet, header, delimiter, encoding, decimal, day_first))
        target, missing, self._scheduler = find_column(file.names, target), tuple(missing), scheduler
        groups, order = (name and find_column(file.names, name) for name in (groups, order))
        kinds = {find_column(file.names, name): kind for name, kind in (kinds or {}).items()}
        if kinds.pop(target, "number") != "number" or target in (groups, order):
            raise ValueError(
                f"{target!r} is the target, so it can have no other role or type. Drop that one."
            )
        with passes.connected(scheduler):
            self.frame, self.positions, self.total = passes.sample(file, source.SAMPLE)
        _check_shape(frame := self.frame)

        timed = order_column(frame, order, decimal=decimal, day_first=day_first) if order else None
        column = read_numbers(frame, target, decimal=decimal, missing=missing)[1]
        self._reader = _Reader(column, groups, timed, decimal, day_first)
        batch, sampled = self._reader(frame, self.positions), self.total > len(frame)
        unlabelled = np.setdiff1d(self.positions, batch.position)
        # New rows come from new groups and later times, so as features these would make every row unfamiliar.
        roles = {name: f"{role} the rows" for role, name in (("groups", groups), ("orders", order)) if name}
        roles = {name: note for name, note in roles.items() if name not in kinds}
        kinds = dict.fromkeys(roles, "ignored") | kinds
        schema = Schema.infer(batch.table, kinds=kinds, decimal=decimal, day_first=day_first, missing=missing)
        schema = replace(
            schema, columns=tuple(replace(c, note=roles.get(c.name, c.note)) for c in schema.columns)
        )
        sample = source.Sample.of(batch, schema, round(self.total * len(batch) / len(frame)))

        self.notes = list(file.notes)
        if sampled:
            self.notes.append(
                f"{self.total:,} rows, read in batches; a sample of {len(frame):,} settled the columns"
            )
        elif scheduler:
            self.notes.append(f"{self.total:,} rows fit in memory, so the cluster is not needed")
        self.notes += [*source.dropped(unlabelled, f"with no readable {target!r}", sampled), *sample.doubts]
        doubts = _doubts(sample, column, len(frame))
        origin = Origin(column, tuple(file.names), sample.total, (*self.notes, *doubts), groups)
        self._sample = replace(sample, doubts=(*sample.doubts, *doubts), origin=origin)

    def draw(self, seed: int = 0) -> source.Sample:
        return self._sample

    def reduce(self, summarise: Callable[[Batch], Subtotal]) -> Subtotal:
        width = max(len(self.file.names), len(self._sample.schema.names))
        work = partial(_summarise, self._reader, summarise)
        return passes.reduce(self.file, work, width, self.total, self._scheduler)


@dataclass(frozen=True)
class _Reader:
    """From a frame of the file to its labelled rows."""

    target: Column
    group: str | None
    order: Column | None
    decimal: str | None
    day_first: bool | None

    def __call__(self, frame: pa.Table, positions: Array) -> Batch:
        y = read_numbers(frame, self.target.name, like=self.target, decimal=self.decimal)[0]
        if not (known := np.isfinite(y)).all():
            frame, y, positions = frame.filter(known), y[known], positions[known]
        group = read_keys(frame, self.group) if self.group else None
        time = read_order(frame, self.order, positions) if self.order else None
        features = spelled(frame.drop_columns([self.target.name]), self.decimal, self.day_first)
        return Batch(features, y, group, time, positions)


def _summarise(
    reader: _Reader, summarise: Callable[[Batch], Subtotal], frame: pa.Table, start: int
) -> Subtotal:
    return summarise(reader(frame, start + np.arange(len(frame))))


def _check_shape(frame: pa.Table) -> None:
    if not len(frame):
        raise ValueError("The table has names but no rows of data. Give it some rows.")
    if frame.num_columns < 2:
        raise ValueError(
            f"The table has only the target. Add columns to predict it from, or give {option('delimiter')}."
        )


def _doubts(sample: source.Sample, target: Column, drawn: int) -> list[str]:
    schema, matrix, y = sample.schema, sample.batch.X, sample.batch.y
    ignore = option("kinds", "ignored")
    doubts = [
        f"{name!r} all but gives the target away. If it will not be known when you predict, "
        f"drop it ({ignore})."
        for name in giveaways(schema, matrix, y)
    ]
    doubts += sentinel_doubts(schema, sample.batch, target.name)
    if len(y) < 0.9 * drawn:
        doubts.append(
            f"{1 - len(y) / drawn:.0%} of the rows were dropped. The promise is for rows like the rest."
        )
    if target.unit == "%":
        doubts.append(
            f"{target.name!r} is read as a fraction, "
            "so 2 percentage points are 0.02 in tolerances and predictions. "
            "A relative tolerance is a share of the true value."
        )
    return doubts
