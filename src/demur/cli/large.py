"""Fitting to a file that may not fit in memory: one pass draws a sample, and another summarises."""

import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from operator import call
from typing import Any

import numpy as np
import pyarrow as pa

from demur._base import Array
from demur._base.progress import report, watching
from demur._base.resources import on_one_core
from demur.columns.schema import Schema
from demur.data.cluster import Subtotal, require
from demur.data.rows import Rows
from demur.files.opened import OpenFile
from demur.selective.large import Reduce

Prepare = Callable[[Schema, pa.Table], tuple[Array, Array]]
Usable = Callable[[pa.Table], tuple[Array, Array]]
_PATIENCE = 20  # seconds to wait for a scheduler, and then for its first worker


def sample(source: OpenFile, size: int) -> tuple[pa.Table, int]:
    """At most `size` rows at random, in their order, and the number of rows. One pass, in bounded memory."""
    # Each row draws a key, and the smallest keys win. A key above the size-th so far can never win.
    rng, bar, total, held = np.random.default_rng(0), 1.0, 0, 0
    frames: list[pa.Table] = []
    keys: list[Array] = []

    def winners() -> tuple[pa.Table, Array]:
        frame, drawn = replace(source, read=lambda _: iter(frames)).whole(), np.concatenate(keys)
        kept = np.sort(np.argsort(drawn, kind="stable")[:size])
        return frame.take(kept), drawn[kept]

    for batch in source.batches(_batch_rows(len(source.names))):
        drawn = rng.random(len(batch))
        frames.append(batch.filter(drawn < bar))
        keys.append(drawn[drawn < bar])
        report("sampling", total := total + len(batch))
        if (held := held + len(keys[-1])) > 1.5 * size:
            frame, drawn = winners()
            frames, keys, bar, held = [frame], [drawn], drawn.max(), size
    return winners()[0].combine_chunks(), total


@contextmanager
def passes_over(
    source: OpenFile, total: int, prepare: Prepare, scheduler: str | None = None
) -> Iterator[Callable[[Schema], Reduce]]:
    """What `fit_stream` needs of a file of `total` rows. `prepare` gives a frame's usable X and y."""
    with connected(scheduler) as client:

        def passes(schema: Schema) -> Reduce:
            batch = _batch_rows(max(len(source.names), len(schema.names)))
            return _Passes(source, partial(prepare, schema), batch, total, client).reduce

        yield passes


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """A client of the Dask scheduler at `address`, once it has a worker; None for no address."""
    if address is None:
        yield None
        return
    distributed = require("distributed")
    remedy = "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
    if not address.strip():
        raise ValueError(f"--scheduler is empty. {remedy}")
    try:
        client = distributed.Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OSError(f"No Dask scheduler answers at {address} ({error}). {remedy}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
        except TimeoutError:
            raise OSError(f"The scheduler has no workers. Start one with: dask worker {address}") from None
        try:
            yield client
        except (distributed.KilledWorker, CancelledError) as error:
            raise OSError(f"The cluster lost the work ({error}). See its workers' logs.") from None


def _batch_rows(width: int) -> int:
    return int(np.clip(2**22 // width, 256, 65_536))


@dataclass(frozen=True)
class _Passes:
    """Passes over a file. Summaries are added in the file's order, so a cluster changes no digit of a sum."""

    source: OpenFile
    prepare: Usable
    batch: int
    total: int
    client: Any

    def reduce(self, summarise: Callable[[Rows], Any], width: int) -> Any:
        work, batches = partial(_summarise, self.prepare, summarise, width), self.source.batches(self.batch)
        done, subtotal = 0, Subtotal()
        for rows, part in _remotely(self.client, work, batches) if self.client else map(work, batches):
            subtotal += part
            report("summarising", done := done + rows, self.total)
        if done != self.total:
            raise ValueError(f"The file went from {self.total:,} rows to {done:,} in mid-fit. Fit a copy.")
        return subtotal.value


def _summarise(
    prepare: Usable, summarise: Callable[[Rows], Any], width: int, frame: pa.Table
) -> tuple[int, Subtotal]:
    matrix, y = prepare(frame)
    with watching(None):
        return len(frame), Subtotal.of(summarise, width, Rows(matrix, y, np.ones(len(y))))


def _remotely(client: Any, work: Callable[[pa.Table], Any], batches: Iterator[pa.Table]) -> Iterator[Any]:
    """Map in order, with two batches in flight for each of the cluster's threads."""

    def submit(*task: Any) -> Any:
        # Data goes inside its task, unlike scattered data, so the scheduler can rerun what a worker loses.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return client.submit(*task, pure=False)

    shared = submit(call, partial, on_one_core, work)
    futures = (submit(call, shared, batch) for batch in batches)
    flying = deque(islice(futures, int(np.clip(2 * sum(client.nthreads().values()), 2, 256))))
    while flying:
        yield flying.popleft().result()
        flying.extend(islice(futures, 1))
