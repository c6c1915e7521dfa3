"""Cores and memory: how work is cut into blocks, spread over threads, and refused when too large."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

BLOCK_BYTES = 32 * 2**20
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# For each version: the limit, the use, and the part of that which is cached files and can be had back.
_CGROUP_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
_in_worker = ContextVar("in_worker", default=False)


def _blas() -> ThreadpoolController:
    """SciPy loads a BLAS of its own, which the controller must see once it is there."""
    return _controller("scipy.linalg" in sys.modules)


@cache
def _controller(with_scipy: bool) -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _threads_asked() -> int:
    """For a BLAS that threadpoolctl cannot ask, such as Apple's Accelerate."""
    from joblib import cpu_count

    asked = (
        os.environ.get(name, "").partition(",")[0] for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")
    )
    return min([cpu_count(), *(int(count) for count in asked if count.isdecimal() and int(count))])


class _OneBlasThread:
    """Holds BLAS to one thread while any caller is inside. The setting is the process's, so they share it."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0
        self._limit: Any = None
        self._before = 1

    def threads(self) -> int:
        """What BLAS may use when no one holds it."""
        with self._lock:
            return self._before if self._inside else self._now()

    def _now(self) -> int:
        counts = [library.num_threads for library in _blas().lib_controllers if library.num_threads]
        return min(counts) if counts else _threads_asked()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._before, self._limit = self._now(), _blas().limit(limits=1)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()


_one_blas_thread = _OneBlasThread()


def cores() -> int:
    """As many as BLAS may use, so that OMP_NUM_THREADS and threadpoolctl govern our threads too."""
    return 1 if _in_worker.get() else _one_blas_thread.threads()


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
    with _one_blas_thread:
        try:
            return list(pool.map(lambda item: context.copy().run(run, item), items))
        finally:
            pool.shutdown(cancel_futures=True)


def in_waves(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """As `threaded`, for long jobs that can each use every core. One that is left over gets them all."""
    shared = len(items) - (len(items) % cores() == 1)
    return threaded(work, items[:shared]) + [work(item) for item in items[shared:]]


def side_by_side(jobs: Sequence[Callable[[], R]]) -> list[R]:
    """Run jobs that each make poor use of several cores: one to a core, unless that would leave many idle."""
    return threaded(lambda job: job(), jobs) if cores() <= len(jobs) + 1 else [job() for job in jobs]


def on_one_core(work: Callable[..., R], *arguments: object) -> R:
    """Call `work` without threads of our own, for a caller that already runs one task to a core."""
    context = copy_context()
    context.run(_in_worker.set, True)
    return context.run(work, *arguments)


def free_memory() -> float:
    """The bytes that this process can still have: the machine's, or fewer under a container's limit."""
    import psutil

    free = float(psutil.virtual_memory().available)
    for folder in _control_groups():
        for limit, used, idle in _CGROUP_FILES:
            with suppress(OSError, ValueError):  # no such version, or "max"
                room = int((folder / limit).read_text()) - int((folder / used).read_text())
                free = min(free, room + _statistic(folder, idle))
    return max(free, 0.0)


def _control_groups() -> list[Path]:
    """The folders of this process's control groups, and of all those above them."""
    paths = [""]
    with suppress(OSError):
        lines = (line.split(":", 2) for line in _OWN_CGROUPS.read_text().splitlines())
        paths += [path for _, kinds, path in lines if not kinds or "memory" in kinds.split(",")]
    inner = [Path(path.lstrip("/")) for path in paths]
    return [
        root / step
        for root in (_CGROUPS, _CGROUPS / "memory")
        for path in inner
        for step in (path, *path.parents)
    ]


def _statistic(folder: Path, name: str) -> int:
    with suppress(OSError):
        return int(dict(map(str.split, (folder / "memory.stat").read_text().splitlines())).get(name, 0))
    return 0


def require_memory(doubles: float, task: str, remedy: str) -> None:
    """Refuse a task before it allocates more than the machine has free."""
    if 8 * doubles > 2**28 and 8 * doubles > (free := free_memory()):
        raise MemoryError(
            f"{task} needs about {8 * doubles / 2**30:.1f} GB and {free / 2**30:.1f} GB is free. {remedy}"
        )
