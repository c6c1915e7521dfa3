"""What a fit asks of its rows, and the one rule for those that are faulty."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from demur._utils import Array, Foreign
from demur._utils.options import option
from demur.tables.batch import Batch, check_weights
from demur.tables.cluster import Subtotal
from demur.tables.columns.column import Column
from demur.tables.columns.names import counted, fold
from demur.tables.columns.schema import Schema
from demur.tables.columns.targets import Name, name_of, target_names
from demur.tables.encoded import Fault
from demur.tables.records import as_training_table
from demur.tables.sources.origin import Origin
from demur.tables.sources.screening import Codes, notes_on_codes, target_codes, without_codes

SAMPLE = 200_000  # the most rows of a file or a cluster that are held in memory


@dataclass(frozen=True)
class Sample:
    """Readable rows, encoded and in their order: all of a source's, or a random sample of about `total`.

    `doubts` are what the user should hear about them. `targets` name the columns of y, if there are several.
    `codes` stood for a missing value in each. The user gave the kinds of the `pinned` columns.
    """

    batch: Batch
    schema: Schema
    total: int
    doubts: tuple[str, ...] = ()
    origin: Origin | None = None
    targets: tuple[Name, ...] = ()
    assumptions: tuple[str, ...] = ()
    codes: tuple[Codes, ...] = ()
    pinned: tuple[int, ...] = ()

    @classmethod
    def of(cls, batch: Batch, schema: Schema, total: int) -> "Sample":
        """Encode rows that were drawn from `total`, and leave out those that cannot be read."""
        if batch.weight is not None and not batch.weight.all():
            weighed = check_weights(batch.weight, len(batch)) > 0
            batch, total = batch[weighed], round(total * weighed.mean())
        batch = batch.with_encoding(schema.encode(batch.table))
        good, problems = is_readable(batch), batch.encoded.problems
        if good.all():
            return cls(batch, schema, total)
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
        return cls(batch[good], schema, round(total * good.mean()), doubts)

    def named(self, y: Foreign, keep_codes: bool, missing: Codes) -> "Sample":
        """The same `screened`, with the names that the y of a call has."""
        several = target_names(y) if self.batch.y.ndim == 2 else ()
        name, features = name_of(y).strip(), tuple(column.name for column in self.schema.columns)
        sample = replace(self, targets=several).screened(
            list(map(str, several)) or [name or "y"], keep_codes, missing
        )
        # A target with a feature's name was made from it, as tomorrow's value is, and is not that column.
        if not name or several or fold(name) in map(fold, features):
            return sample
        target = Column(name, "number", missing=sample.codes[0])
        return replace(sample, origin=Origin(target, features, sample.total))

    def screened(self, targets: Sequence[str], keep_codes: bool, given: Codes = ()) -> "Sample":
        """The same without the true values that are codes for a gap, and with a note on each code."""
        batch, schema, total, doubts = self.batch, self.schema, self.total, self.doubts
        assumed = self.assumptions
        codes = [given] * len(targets) if keep_codes else target_codes(batch.truth, targets, given)
        batch = batch.with_truth(without_codes(batch.truth, codes))
        if not (known := batch.truth.known).all() and any(codes):
            doubts += dropped(batch.position[~known], "whose true value is a code for a gap", not self.whole)
            assumed += ("gaps",) if known.mean() < 0.99 and "gaps" not in assumed else ()
            batch, total = batch[known], round(total * known.mean())
            schema = schema.narrowed(batch.table)
            batch = batch.with_encoding(schema.encode(batch.table))
        doubts += () if keep_codes else notes_on_codes(schema, batch, targets, codes, given)
        schema = replace(schema, target_codes=codes[0]) if len(codes) == 1 else schema
        screened = replace(self, batch=batch, schema=schema, total=total, doubts=doubts)
        return replace(screened, codes=tuple(codes), assumptions=assumed)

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
        schema = Schema.infer(self.X, missing=self.missing, keep_codes=self.keep_codes)
        batch = Batch.labelled(self.X, **self.columns)
        return Sample.of(batch, schema, len(batch)).named(self.columns["y"], self.keep_codes, self.missing)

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
