"""How long work says where it has got to. Nothing is printed: whoever wants to know installs a hook."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Hook = Callable[[str], None]
_hook: ContextVar[Hook | None] = ContextVar("progress", default=None)


@contextmanager
def watching(hook: Hook | None) -> Iterator[None]:
    """Send this context's reports to `hook`, or nowhere. An exception from the hook stops the work."""
    token = _hook.set(hook)
    try:
        yield
    finally:
        _hook.reset(token)


def report(task: str, done: int | None = None, total: int | None = None, unit: str = "rows") -> None:
    if not (hook := _hook.get()):
        return
    if done is None:
        hook(task)
    elif total is None:
        hook(f"{task}, {done:,} {unit.removesuffix('s') if done == 1 else unit}")
    else:
        hook(f"{task}, {done:,} of {total:,} {unit}")
