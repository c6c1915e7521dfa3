"""A file of labelled rows as a `Source`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from demur._utils import Array
from demur._utils.files import readers_of
from demur._utils.options import option
from demur.tables import source
from demur.tables.batch import Batch
from demur.tables.columns.cells import spelled
from demur.tables.columns.codes import check_codes
from demur.tables.columns.column import KEY
from demur.tables.columns.names import find_column
from demur.tables.columns.roles import (
    giveaway_pair,
    giveaways,
    order_column,
    read_keys,
    read_numbers,
    read_order,
)
from demur.tables.columns.scalars import ScalarColumn
from demur.tables.columns.schema import Schema
from demur.tables.columns.targets import Target, target_in, truth_in
from demur.tables.columns.vectors import WANTED
from demur.tables.files import passes
from demur.tables.files.opened import LATER, Layout, followed
from demur.tables.files.read import open_table
from demur.tables.partitions import Subtotal
from demur.tables.source import Origin


class LabelledFile:
    """A table to `fit` to, read as `demur fit` reads it. It may be larger than memory.

    Making one reads the file once, and types its columns. A row with no readable target is left out.

    Parameters
    ----------
    path : str or path-like
        Anything that `read_table` takes.
    target : str, or a list of them
        The column to predict, or several. A row needs only one of several.
    groups, order, sample_weight : str, optional
        The columns for those arguments of `fit`. They are not features, unless `kinds` names them.
    key : str, optional
        The column by which `explain` names a row. It is not a feature.
    train_only : str or path-like, optional
        Another table with the same columns, whose rows train but do not calibrate.
    kinds : dict, optional
        For any column, "number", "date", "category", "text", "molecule" or "ignored".
    missing : numbers
        Codes that stand for a gap in every column, such as -999.
    keep_codes : bool
        Read no other number as a gap, however plainly it is such a code.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then summarise a large file.
    sheet, header, delimiter, encoding, decimal, day_first
        As for `read_table`.

    Attributes
    ----------
    notes : list of str
        How the file was read, and which rows were left out.

    Examples
    --------
    >>> import pathlib, tempfile, demur
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "pumps.csv")
    ...     _ = path.write_text("bore;flow\\n" + "".join(f"{i};{2 * i + i % 3},5\\n" for i in range(80)))
    ...     file = demur.LabelledFile(path, "flow")
    ...     model = demur.SelectiveRegressor(demur.LeastSquares()).fit(file, order=False)
    >>> file.notes
    ['separated by semicolons']
    >>> model.predict({"bore": 10}).astype(int)
    array([21])
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        target: str | Sequence[str],
        *,
        groups: str | None = None,
        order: str | None = None,
        sample_weight: str | None = None,
        key: str | None = None,
        train_only: str | os.PathLike[str] | None = None,
        kinds: Mapping[str, str] | None = None,
        missing: Iterable[float] = (),
        keep_codes: bool = False,
        scheduler: str | None = None,
        sheet: str | int | None = None,
        header: bool | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
        day_first: bool | None = None,
    ) -> None:
        layout = Layout(sheet, header, delimiter, encoding, decimal, day_first)
        file, missing, self._scheduler = (
            open_table(path, layout, expect=[WANTED]),
            check_codes(missing),
            scheduler,
        )
        self.names = names = file.names
        try:
            targets = [find_column(names, name) for name in ([target] if isinstance(target, str) else target)]
        except ValueError as error:
            headless = [f"The file has {note}." for note in file.notes if note.code == "headless"]
            raise ValueError(" ".join([str(error), *headless])) from None
        groups, order, weight = (name and find_column(names, name) for name in (groups, order, sample_weight))
        key = key and find_column(names, key)
        kinds = {find_column(names, name): kind for name, kind in (kinds or {}).items()}
        for name in targets:
            if kinds.pop(name, "number") != "number" or [*targets, groups, order, weight].count(name) > 1:
                raise ValueError(
                    f"{name!r} is the target, so it can have no other role or type. Drop that one."
                )
        if train_only is not None:
            file = followed(file, open_table(train_only, layout, expect=names), str(train_only))
        self.file = file
        with passes.connected(scheduler):
            self.frame, self.positions, self.total = passes.sample(file, source.SAMPLE)
        _check_shape(frame := self.frame, len(names) - len(targets))

        self.order = timed = (
            order_column(frame, order, decimal=decimal, day_first=day_first) if order else None
        )
        as_spelled = spelled(frame, decimal, day_first)
        columns = tuple(target_in(as_spelled, name, missing, keep_codes) for name in targets)
        weights = target_in(as_spelled, weight).column if weight else None
        self._reader = _Reader(columns, groups, timed, weights, key, decimal, day_first)
        batch, sampled = self._reader(frame, self.positions), self.total > len(frame)
        unlabelled = np.setdiff1d(self.positions, batch.position)
        # New rows come from new groups and later times, so as features these would make every row unfamiliar.
        given = (("groups", groups), ("orders", order), ("weighs", weight), ("names", key))
        roles = {name: f"{role} the rows" for role, name in given if name}
        roles = {name: note for name, note in roles.items() if name not in kinds}
        kinds = dict.fromkeys(roles, "ignored") | kinds
        schema = Schema.infer(
            batch.table,
            kinds=kinds,
            decimal=decimal,
            day_first=day_first,
            missing=missing,
            keep_codes=keep_codes,
        )
        described = (
            replace(c, note=roles[c.name], role=KEY if c.name == key else c.role) if c.name in roles else c
            for c in schema.columns
        )
        schema = replace(schema, columns=tuple(described))
        total, origin = (
            round(self.total * len(batch) / len(frame)),
            Origin(
                columns, tuple(names), 0, group=groups, readers=readers_of(filter(None, [path, train_only]))
            ),
        )
        sample = source.Sample.of(
            batch, schema, total, origin, tuple(origin.target_names) if len(columns) > 1 else ()
        )
        unreadable = sample.doubts
        sample = replace(sample, doubts=()).screened(missing)

        self.notes = list(map(str, file.notes))
        if sampled:
            self.notes.append(
                f"{self.total:,} rows, read in batches; a sample of {len(frame):,} settled the columns"
            )
        elif scheduler:
            self.notes.append(f"{self.total:,} rows fit in memory, so the cluster is not needed")
        why = f"with no readable {' or '.join(map(repr, targets))}"
        self.notes += [*source.dropped(unlabelled, why, sampled), *unreadable]
        doubts = _doubts(sample, len(frame))
        self._sample = replace(
            sample,
            doubts=(*unreadable, *doubts),
            origin=replace(sample.origin, notes=(*self.notes, *doubts)),
            assumptions=("gaps",) if len(unlabelled) > 0.01 * len(frame) else sample.assumptions,
            pinned=tuple(i for i, column in enumerate(schema.columns) if column.name in kinds),
        )

    def draw(self, seed: int = 0) -> source.Sample:
        return self._sample

    def reduce(self, summarise: Callable[[Batch], Subtotal]) -> Subtotal:
        width = max(len(self.file.names), len(self._sample.schema.names))
        work = partial(_summarise, self._reader, summarise)
        return passes.reduce(self.file, work, width, self.total, self._scheduler)


@dataclass(frozen=True)
class _Reader:
    """From a frame of the file to its labelled rows."""

    targets: tuple[Target, ...]
    group: str | None
    order: ScalarColumn | None
    weight: ScalarColumn | None
    key: str | None
    decimal: str | None
    day_first: bool | None

    def __call__(self, frame: pa.Table, positions: Array) -> Batch:
        frame = spelled(frame, self.decimal, self.day_first)
        truth = truth_in(frame, self.targets, [target.name for target in self.targets])[0]
        if not (known := truth.known).all():
            frame, truth, positions = frame.filter(known), truth[known], positions[known]
        group = read_keys(frame, self.group) if self.group else None
        time = read_order(frame, self.order, positions) if self.order else None
        weight = read_numbers(frame, self.weight) if self.weight else None
        if self.weight and weight is not None and len(bad := positions[~(weight >= 0)]):
            raise ValueError(
                f"Column {self.weight.name!r} weighs the rows, so each needs a number from 0, and data row "
                f"{bad[0] + 1} has none. Fill it in."
            )
        later = frame[LATER].to_numpy() if LATER in frame.column_names else None
        features = frame.drop_columns(
            [target.name for target in self.targets] + ([] if later is None else [LATER])
        )
        key = read_keys(frame, self.key) if self.key else None
        batch = Batch(features, None, group, time, positions, weight=weight, train_only=later, key=key)
        return batch.with_truth(truth if len(self.targets) > 1 else truth[:, 0])


def _summarise(
    reader: _Reader, summarise: Callable[[Batch], Subtotal], frame: pa.Table, start: int
) -> Subtotal:
    return summarise(reader(frame, start + np.arange(len(frame))))


def _check_shape(frame: pa.Table, features: int) -> None:
    if not len(frame):
        raise ValueError("The table has names but no rows of data. Give it some rows.")
    if not features:
        raise ValueError(
            f"The table has only the target. Add columns to predict it from, or give {option('delimiter')}."
        )


def _doubts(sample: source.Sample, drawn: int) -> list[str]:
    schema, matrix, y = sample.schema, sample.batch.X, sample.batch.y
    ignore = option("kinds", "ignored")
    doubts = [
        f"{name!r} all but gives the target away. If it will not be known when you predict, "
        f"drop it ({ignore})."
        for name in dict.fromkeys(
            name for target in y.reshape(len(y), -1).T for name in giveaways(schema, matrix, target)
        )
    ]
    pairs = () if doubts else (giveaway_pair(schema, matrix, target) for target in y.reshape(len(y), -1).T)
    doubts += [
        f"{first!r} and {second!r} together all but give the target away. If one was worked out from it, "
        f"drop that one ({ignore})."
        for first, second in filter(None, pairs)
    ]
    doubts += sample.doubts
    if len(y) < 0.9 * drawn:
        doubts.append(
            f"{1 - len(y) / drawn:.0%} of the rows were dropped. The promise is for rows like the rest."
        )
    for target in (target for target in sample.origin.targets if target.column.unit == "%"):
        doubts.append(
            f"{target.name!r} is read as a fraction, so 2 percentage points are 0.02 in tolerances and "
            "predictions. A relative tolerance is a share of the true value."
        )
    return doubts
