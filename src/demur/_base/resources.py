"""Cores and memory: how work is cut into blocks, spread over threads, and refused when too large."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TypeVar

import psutil
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

BLOCK_BYTES = 32 * 2**20
_in_worker = ContextVar("in_worker", default=False)


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  SciPy loads a BLAS of its own, which the controller must see.

    return ThreadpoolController().select(user_api="blas")


def cores() -> int:
    """As many as BLAS may use, so that OMP_NUM_THREADS and threadpoolctl govern our threads too."""
    if _in_worker.get():
        return 1
    return min((library.num_threads for library in _blas().lib_controllers), default=psutil.cpu_count() or 1)


def blocks(rows: int, width: int, budget: int = BLOCK_BYTES) -> list[slice]:
    """Cut `rows` into slices that each hold at most `budget` bytes at `width` doubles a row."""
    step = max(1, budget // (8 * max(width, 1)))
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def threaded(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map in order on every core, with BLAS held to one thread in each."""
    items = list(items)
    if len(items) < 2 or (threads := cores()) < 2:
        return [work(item) for item in items]

    def run(item: T) -> R:
        _in_worker.set(True)
        return work(item)

    context = copy_context()
    pool = ThreadPoolExecutor(threads)
    with _blas().limit(limits=1):
        try:
            return list(pool.map(lambda item: context.copy().run(run, item), items))
        finally:
            pool.shutdown(cancel_futures=True)


def on_one_core(work: Callable[..., R], *arguments: object) -> R:
    """Call `work` without threads of our own, for a caller that already runs one task to a core."""
    context = copy_context()
    context.run(_in_worker.set, True)
    return context.run(work, *arguments)


def require_memory(doubles: float, task: str, remedy: str) -> None:
    """Refuse a task before it allocates more than the machine has free."""
    if 8 * doubles > 2**28 and 8 * doubles > (free := psutil.virtual_memory().available):
        raise MemoryError(
            f"{task} needs about {8 * doubles / 2**30:.1f} GB and {free / 2**30:.1f} GB is free. {remedy}"
        )
