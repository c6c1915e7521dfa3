"""How long work says where it has got to. Nothing is printed: whoever wants to know installs a hook."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Step(str):
    """A report in words, and the `share` of the work that is done if that is known."""

    share: float | None = None


Hook = Callable[[Step], None]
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
        step = Step(task)
    elif total is None:
        step = Step(f"{task}, {done:,} {unit.removesuffix('s') if done == 1 else unit}")
    else:
        step = Step(f"{task}, {done:,} of {total:,} {unit}")
        step.share = done / (total or 1)
    hook(step)
