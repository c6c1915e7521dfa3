"""Passes over a file that may not fit in memory: one draws a sample, and another summarises."""

import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import call
from typing import Any

import numpy as np
import pyarrow as pa

from demur._utils import Array
from demur._utils.options import option
from demur._utils.progress import report, watching
from demur._utils.resources import on_one_core
from demur.tables.files.opened import OpenFile
from demur.tables.partitions import Subtotal, require

_PATIENCE = 20  # seconds to wait for a scheduler, and then for its first worker


def sample(file: OpenFile, size: int) -> tuple[pa.Table, Array, int]:
    """At most `size` rows at random, in their order; their positions; and the number of rows."""
    # Each row draws a key, and the smallest keys win. A key above the size-th so far can never win.
    # The seed is one that no user's own simulation has, whose first column would then be the keys.
    rng, bar, total, held = np.random.default_rng(0x5A3F1E), 1.0, 0, 0
    frames: list[pa.Table] = []
    marks: list[Array] = []  # each row's key and position

    def winners() -> tuple[pa.Table, Array]:
        frame, both = replace(file, read=lambda _: iter(frames)).whole(), np.concatenate(marks)
        kept = np.sort(np.argsort(both[:, 0], kind="stable")[:size])
        return frame if len(kept) == len(frame) else frame.take(kept), both[kept]

    for batch in file.batches(_batch_rows(len(file.names))):
        hopeful = np.flatnonzero((keys := rng.random(len(batch))) < bar)
        frames.append(batch if len(hopeful) == len(batch) else batch.take(hopeful))
        marks.append(np.column_stack([keys[hopeful], total + hopeful]))
        report("sampling", total := total + len(batch))
        if (held := held + len(hopeful)) > 1.5 * size:
            frame, both = winners()
            frames, marks, bar, held = [frame], [both], both[:, 0].max(), size
    frame, both = winners()
    return frame.combine_chunks(), both[:, 1].astype(np.int64), total


def reduce(
    file: OpenFile, work: Callable[[pa.Table, int], Subtotal], width: int, total: int, scheduler: str | None
) -> Subtotal:
    """Add up `work(frame, its first row's position)` in order, so that a cluster changes no digit."""

    def placed(start: int = 0) -> Iterator[tuple[pa.Table, int]]:
        for frame in file.batches(_batch_rows(width)):
            yield frame, start
            start += len(frame)

    done, subtotal, task = 0, Subtotal(), partial(_quietly, work)
    with connected(scheduler) as client:
        for done, part in _remotely(client, task, placed()) if client else map(task, placed()):
            subtotal += part
            report("summarising", done, total)
    if done != total:
        raise ValueError(f"The file went from {total:,} rows to {done:,} in mid-fit. Fit a copy.")
    return subtotal


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """A client of the Dask scheduler at `address`, once it has a worker; None for no address."""
    if address is None:
        yield None
        return
    distributed = require("distributed")
    remedy = "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
    if not address.strip():
        raise ValueError(f"{option('scheduler')} is empty. {remedy}")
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


def _quietly(work: Callable[[pa.Table, int], Subtotal], placed: tuple[pa.Table, int]) -> tuple[int, Subtotal]:
    frame, start = placed
    with watching(None):
        return start + len(frame), work(frame, start)


def _remotely(client: Any, work: Callable[[Any], Any], batches: Iterator[Any]) -> Iterator[Any]:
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
