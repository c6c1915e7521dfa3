"""One of several targets, as a `Source` of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from demur.tables.batch import Batch
from demur.tables.cluster import Subtotal
from demur.tables.sources.source import Sample, Source
from demur.tables.truth import Truth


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
