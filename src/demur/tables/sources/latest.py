"""The latest rows of a source that may be larger than memory."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from demur.tables.batch import Batch
from demur.tables.cluster import Subtotal
from demur.tables.columns.targets import Target
from demur.tables.sources.source import Sample, Source, is_readable


@dataclass(frozen=True)
class _Latest:
    batch: Batch
    most: int

    def __add__(self, other: "_Latest") -> "_Latest":
        return _Latest(_tail(self.batch + other.batch, self.most), self.most)


def latest_rows(source: Source, sample: Sample, most: int) -> Batch:
    """The last `most` rows in time order, encoded. `sample` was drawn from the source."""
    if sample.whole:
        return _tail(sample.batch, most)
    schema, batch = (
        sample.schema,
        source.reduce(partial(_summarise, sample.target, most)).value.batch,
    )
    batch = batch.with_encoding(schema.encode(batch.table))
    return batch[is_readable(batch)]


def _tail(batch: Batch, most: int) -> Batch:
    return batch[np.argsort(batch.position if batch.time is None else batch.time, kind="stable")[-most:]]


def _summarise(target: Target, most: int, batch: Batch) -> Subtotal:
    batch = batch[~np.isnan(target.without_codes(batch.truth).value)]
    return Subtotal(_Latest(_tail(batch, most), most)) if len(batch) else Subtotal()
