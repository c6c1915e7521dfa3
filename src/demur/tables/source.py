"""What a fit asks of its rows: a sample of readable ones, and what the model remembers of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np

from demur._utils import Array, Foreign
from demur._utils.files import ANYONE, Readers
from demur._utils.options import option
from demur.tables.batch import Batch, check_weights
from demur.tables.columns.cells import Table
from demur.tables.columns.codes import shown, suspect_codes
from demur.tables.columns.infer import may_hold_signal
from demur.tables.columns.names import counted, fold, listing
from demur.tables.columns.scalars import NumberColumn
from demur.tables.columns.schema import Schema
from demur.tables.columns.targets import (
    Name,
    Target,
    is_several,
    name_of,
    target_names,
    targets_of,
    without_codes,
)
from demur.tables.encoded import Fault
from demur.tables.frames import as_training_table
from demur.tables.partitions import Subtotal
from demur.tables.truth import Truth

# What a model remembers of the table that it was fitted to.


@dataclass(frozen=True)
class Origin:
    """`names` are all the table's columns, `rows` counts the rows used, and `notes` say how it was read.

    A target that was given in Python is not among the `names`, and if it had no name there are none.
    A model holds some of the rows, so its files are open only to the table's own `readers`.
    `flags` are those that the command line fitted it with, by option.
    """

    targets: tuple[Target, ...]
    names: tuple[str, ...]
    rows: int
    notes: tuple[str, ...] = ()
    group: str | None = None
    readers: Readers = ANYONE
    flags: dict[str, tuple[str, ...]] | None = None

    @property
    def target_names(self) -> list[str]:
        """Empty if the target had no name."""
        return [target.name for target in self.targets if target.name]


# Codes for a missing value in a sample: one that cannot be real is a gap, and others are pointed out.

_ROWS = 50_000
Codes = tuple[float, ...]


def notes_on_codes(schema: Schema, batch: Batch, targets: Sequence[Target], given: Codes) -> tuple[str, ...]:
    """A sentence on each code that was found, and on each number that may be one."""
    coded, suspects = defaultdict[float, list[str]](list), defaultdict[float, list[str]](list)
    for column in (*(target.column for target in targets), *schema.columns):
        for code in set(column.codes) - set(given):
            coded[code].append(column.name or "y")
    step, firsts = len(batch) // _ROWS + 1, np.searchsorted(schema.sources, range(len(schema.columns)))
    y, names = batch.truth.measured[::step], [target.name or "y" for target in targets]
    numbers = [
        (c.name, batch.X[::step, j])
        for c, j in zip(schema.columns, firsts, strict=True)
        if isinstance(c, NumberColumn)
    ]
    for name, values in [*zip(names, y.reshape(len(y), -1).T, strict=True), *numbers]:
        for code in suspect_codes(values):
            suspects[code].append(name)
    keep = f"If it is a real value, give {option('keep_codes', True)}."
    return (
        *(f"{shown(c)} in {listing(coded[c], 4)} is read as a missing value. {keep}" for c in sorted(coded)),
        *(
            f"{shown(c)} in {listing(suspects[c], 4)} is read as a number. If it stands for a missing value, "
            f"give {option('missing', [shown(c)])}."
            for c in sorted(suspects)
        ),
    )


# What a fit asks of its rows, and the one rule for those that are faulty.

SAMPLE = 200_000  # the most rows of a file or a cluster that are held in memory


@dataclass(frozen=True)
class Sample:
    """Readable rows, encoded and in their order: all of a source's, or a random sample of about `total`.

    `doubts` are what the user should hear about them. `names` are those of the columns of y, if there are
    several. A lone one is the origin's target at `index`. The user gave the kinds of the `pinned` columns.
    """

    batch: Batch
    schema: Schema
    total: int
    origin: Origin
    doubts: tuple[str, ...] = ()
    names: tuple[Name, ...] = ()
    index: int = 0
    assumptions: tuple[str, ...] = ()
    pinned: tuple[int, ...] = ()

    @classmethod
    def given(
        cls,
        X: Foreign,
        columns: dict[str, Any],
        y: Foreign,
        missing: Codes,
        keep_codes: bool,
        total: int = 0,
        position: Array | None = None,
    ) -> "Sample":
        """From the arguments of a call. These may be the rows at `position` among the `total` of `y`."""
        schema = Schema.infer(X := Table(X), missing=missing, keep_codes=keep_codes)
        several = target_names(y) if not isinstance(y, Truth) and is_several(y) else ()
        several = tuple(range(y.value.shape[1])) if isinstance(y, Truth) and y.value.ndim == 2 else several
        name, features = name_of(y).strip(), tuple(column.name for column in schema.columns)
        # A target with a feature's name was made from it, as tomorrow's value is, and is not that column.
        name = "" if several or fold(name) in map(fold, features) else name
        targets = targets_of(columns["y"], list(map(str, several)) or [name], missing, keep_codes)
        batch = Batch.labelled(X, **columns, targets=targets)
        batch = batch if position is None else replace(batch, position=position)
        origin = Origin(targets, features if name else (), total := total or len(batch))
        return cls.of(batch, schema, total, origin, several).screened(missing)

    @classmethod
    def of(
        cls, batch: Batch, schema: Schema, total: int, origin: Origin, names: tuple[Name, ...]
    ) -> "Sample":
        """Encode rows that were drawn from `total`, and leave out those that cannot be read."""
        if batch.weight is not None and not batch.weight.all():
            weighed = check_weights(batch.weight, len(batch)) > 0
            batch, total = batch[weighed], round(total * weighed.mean())
        batch = batch.with_encoding(schema.encode(batch.table))
        good, problems = is_readable(batch), batch.encoded.problems
        if good.all():
            return cls(batch, schema, total, origin, names=names)
        if not good.any():
            ignore = option("kinds", "ignored")
            raise ValueError(
                f"No row can be read. The first is {problems[0]}. Mend that column, or drop it ({ignore})."
            )
        why = f"that could not be read, the first because {problems[~good][0].detail}"
        if column := problems[~good][0].column:
            why += f"; reading {column!r} as a category ({option('kinds', 'category')}) or leaving it out "
            why += f"({option('kinds', 'ignored')}) would keep it"
        doubts = dropped(batch.position[~good], why, len(good) < total)
        return cls(batch[good], schema, round(total * good.mean()), origin, doubts, names)

    def screened(self, given: Codes) -> "Sample":
        """The same without the true values that are codes for a gap, and with a note on each not `given`."""
        batch, schema, total, doubts = self.batch, self.schema, self.total, self.doubts
        assumed, targets = self.assumptions, self.origin.targets
        batch = batch.with_truth(without_codes(batch.truth, targets))
        if not (known := batch.truth.known).all() and any(target.codes for target in targets):
            doubts += dropped(batch.position[~known], "whose true value is a code for a gap", not self.whole)
            assumed += ("gaps",) if known.mean() < 0.99 and "gaps" not in assumed else ()
            batch, total = batch[known], round(total * known.mean())
            schema = schema.narrowed(batch.table)
            batch = batch.with_encoding(schema.encode(batch.table))
        doubts += () if targets[0].keeps_codes else notes_on_codes(schema, batch, targets, given)
        doubts += _unused(schema, batch.table)
        screened = replace(self, batch=batch, schema=schema, total=total, doubts=doubts)
        return replace(screened, origin=replace(self.origin, rows=total), assumptions=assumed)

    @property
    def target(self) -> Target:
        return self.origin.targets[self.index]

    @property
    def whole(self) -> bool:
        return self.total <= len(self.batch)


def _unused(schema: Schema, table: Table) -> tuple[str, ...]:
    ways = " or ".join(option("kinds", kind) for kind in ("category", "text"))
    return tuple(
        f"{column.name!r} is not used ({column.note}). If it bears on the target, write it as plain "
        f"numbers, or give {ways}."
        for i, column in enumerate(schema.columns)
        if column.kind == "ignored"
        and (cells := schema.optional_cells(table, i))
        and may_hold_signal(column, cells)
    )


@runtime_checkable
class Source(Protocol):
    """Labelled rows, which may not fit in memory."""

    def draw(self, seed: int) -> Sample: ...

    def reduce(self, summarise: Callable[[Batch], Subtotal]) -> Subtotal:
        """Add up the summaries of batches that hold every row, in a fixed order. They are not encoded."""


@dataclass(frozen=True)
class InMemory:
    """An array or a frame, with the other arguments of `Batch.labelled` by name."""

    X: Foreign
    columns: dict[str, Any]
    keep_codes: bool = False
    missing: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "X", as_training_table(self.X))

    def draw(self, seed: int) -> Sample:
        return Sample.given(self.X, self.columns, self.columns["y"], self.missing, self.keep_codes)

    def reduce(self, summarise: Callable[[Batch], Subtotal]) -> Subtotal:
        return summarise(Batch.labelled(self.X, **self.columns))


@dataclass(frozen=True)
class Drawn:
    """Rows that have been read and typed already."""

    sample: Sample

    def draw(self, seed: int) -> Sample:
        batch = self.sample.batch
        return replace(self.sample, batch=batch.with_encoding(self.sample.schema.encode(batch.table)))

    def reduce(self, summarise: Callable[[Batch], Subtotal]) -> Subtotal:
        return summarise(self.sample.batch)


def is_readable(batch: Batch) -> Array:
    """A row with a cell that cannot be read trains nothing. One that is only unusual does."""
    return np.asarray(batch.encoded.faults < Fault.UNREADABLE)


def dropped(positions: Array, why: str, sampled: bool = False) -> tuple[str, ...]:
    """A note on the rows left out, if there are any. `positions` count from 0, and the note from 1."""
    if not (count := len(positions)):
        return ()
    shown = ", ".join(str(row + 1) for row in positions[:8]) + (", ..." if count > 8 else "")
    rows = f"{counted(count, 'row')} of the sample" if sampled else counted(count, "row")
    return (f"dropped {rows} {why} (data {'row' if count == 1 else 'rows'} {shown})",)


# One of several targets, as a `Source` of its own.


@dataclass(frozen=True)
class OneTarget:
    """The rows of `whole` that have the target at `index`. `together`: only those with all may calibrate."""

    whole: Source
    sample: Sample
    index: int
    together: bool

    def draw(self, seed: int) -> Sample:
        drawn, batch = self.sample, only(self.index, self.together, self.sample.batch)
        if not len(batch):
            raise ValueError("No row has a value of it. Leave it out.")
        gaps = len(batch) < len(drawn.batch)
        schema = drawn.schema.narrowed(batch.table) if gaps else drawn.schema
        return Sample(
            batch.with_encoding(schema.encode(batch.table)) if gaps else batch,
            schema,
            round(drawn.total * len(batch) / len(drawn.batch)),
            drawn.origin,
            index=self.index,
            assumptions=("gaps",) if gaps or (self.together and np.isnan(drawn.batch.y).any()) else (),
            pinned=drawn.pinned,
        )

    def reduce(self, summarise: Callable[[Batch], Subtotal]) -> Subtotal:
        return self.whole.reduce(partial(_summarise, self.index, self.together, summarise))


def only(index: int, together: bool, batch: Batch) -> Batch:
    """The rows that have one of the targets, with that as their y."""
    gaps = np.isnan(batch.y)
    train_only = ~batch.calibrates | gaps.any(axis=1) if together else batch.train_only
    truth = batch.truth[:, index]
    return replace(batch, train_only=train_only).with_truth(Truth.between(truth.value, truth.other_end))[
        ~gaps[:, index]
    ]


def _summarise(index: int, together: bool, summarise: Callable[[Batch], Subtotal], batch: Batch) -> Subtotal:
    batch = only(index, together, batch)
    return summarise(batch) if len(batch) else Subtotal()
