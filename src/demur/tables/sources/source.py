"""What a fit asks of its rows, and the one rule for those that are faulty."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from demur._utils import Array, Foreign
from demur._utils.options import option
from demur.tables.batch import Batch, check_weights
from demur.tables.cluster import Subtotal
from demur.tables.columns.names import counted, fold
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
from demur.tables.records import as_training_table
from demur.tables.sources.origin import Origin
from demur.tables.sources.screening import Codes, notes_on_codes
from demur.tables.truth import Truth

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
        schema = Schema.infer(X, missing=missing, keep_codes=keep_codes)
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
        screened = replace(self, batch=batch, schema=schema, total=total, doubts=doubts)
        return replace(screened, origin=replace(self.origin, rows=total), assumptions=assumed)

    @property
    def target(self) -> Target:
        return self.origin.targets[self.index]

    @property
    def whole(self) -> bool:
        return self.total <= len(self.batch)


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
