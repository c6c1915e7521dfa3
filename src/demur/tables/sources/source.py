"""What a fit asks of its rows, and the one rule for those that are faulty."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from demur._utils import Array
from demur._utils.options import option
from demur.tables.batch import Batch, check_weights, target_names
from demur.tables.cluster import Subtotal
from demur.tables.columns.schema import Schema
from demur.tables.columns.sentinels import sentinel_doubts
from demur.tables.encoded import Fault
from demur.tables.sources.origin import Origin

SAMPLE = 200_000  # the most rows of a file or a cluster that are held in memory


@dataclass(frozen=True)
class Sample:
    """Readable rows, encoded and in their order: all of a source's, or a random sample of about `total`.

    `doubts` are what the user should hear about them. `targets` name the columns of y, if there are several.
    """

    batch: Batch
    schema: Schema
    total: int
    doubts: tuple[str, ...] = ()
    origin: Origin | None = None
    targets: tuple[Any, ...] = ()
    assumptions: tuple[str, ...] = ()

    @classmethod
    def of(cls, batch: Batch, schema: Schema, total: int) -> "Sample":
        """Encode rows that were drawn from `total`, and leave out those that cannot be read."""
        if batch.weight is not None and not batch.weight.all():
            counted = check_weights(batch.weight, len(batch)) > 0
            batch, total = batch[counted], round(total * counted.mean())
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

    def named(self, y: Any) -> "Sample":
        return replace(self, targets=target_names(y)) if self.batch.y.ndim == 2 else self

    def screened(self) -> "Sample":
        """The same, with a doubt for each number that may stand for a gap."""
        return replace(self, doubts=self.doubts + sentinel_doubts(self.schema, self.batch))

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

    X: Any
    columns: dict[str, Any]

    def draw(self, seed: int) -> Sample:
        schema, batch = Schema.infer(self.X), Batch.labelled(self.X, **self.columns)
        return Sample.of(batch, schema, len(batch)).named(self.columns["y"]).screened()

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
    count, plural = len(positions), "s" * (len(positions) > 1)
    shown = ", ".join(str(row + 1) for row in positions[:8]) + ", ..." * (count > 8)
    note = f"dropped {count:,} row{plural}{' of the sample' * sampled} {why} (data row{plural} {shown})"
    return (note,) * bool(count)
