"""Output that a reader can rely on: files that are whole, and JSON that is valid."""

import hashlib
import math
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import reduce
from pathlib import Path
from typing import Any

# Writing a file so that a crash leaves the old one whole, and so that it is no more open than its sources.

Readers = tuple[
    int, int
]  # the permission bits that may be given, and the group that those of a group are for
ANYONE: Readers = (0o777, -1)
_readers = ContextVar("readers", default=ANYONE)


def readers_of(paths: Iterable[str | os.PathLike[str]]) -> Readers:
    """Who may read all of these files. A missing one, or a stream, hides nothing."""
    found = [os.stat(path) for path in paths if os.path.isfile(path) or os.path.isdir(path)]
    return reduce(
        _both,
        (
            (0o770 if s.st_mode & stat.S_IRGRP else 0o700, s.st_gid)
            for s in found
            if not s.st_mode & stat.S_IROTH
        ),
        ANYONE,
    )


def _both(first: Readers, second: Readers) -> Readers:
    groups = {first[1], second[1]} - {ANYONE[1]}
    return first[0] & second[0] & (0o700 if len(groups) > 1 else 0o777), max(groups, default=ANYONE[1])


@contextmanager
def private_to(readers: Readers = ANYONE) -> Iterator[None]:
    """Files written in the block are open to no others. `restrict` narrows that until the block ends."""
    token = _readers.set(_both(_readers.get(), readers))
    try:
        yield
    finally:
        _readers.reset(token)


def restrict(paths: Iterable[str | os.PathLike[str]]) -> None:
    _readers.set(_both(_readers.get(), readers_of(paths)))


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path, and move it to `path` if the block succeeds.

    As with a plain write, a link is followed and a file that is replaced keeps its permissions,
    as far as `private_to` allows.
    """
    final = Path(os.path.realpath(path))
    if not final.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {final.parent} does not exist. Create it.")
    old = final.stat() if final.exists() else None
    if old and not stat.S_ISREG(old.st_mode):
        raise OSError(f"Cannot write to {path}, which is not an ordinary file. Give a file's name.")
    scratch = final.with_name(f".{uuid.uuid4().hex[:12]}.part")
    try:
        scratch.touch(0o666, exist_ok=False)
        usual, (allowed, group) = stat.S_IMODE(scratch.stat().st_mode), _readers.get()
        if old or allowed != ANYONE[0]:
            scratch.unlink()  # whoever has opened it already must not see what is written
            scratch.touch(0o600, exist_ok=False)
        yield scratch
        with open(scratch, "rb+") as written:
            os.fsync(written.fileno())
        if old:
            _inherit(scratch, old)
        if allowed != ANYONE[0]:
            made = scratch.stat()
            scratch.chmod(
                (stat.S_IMODE(made.st_mode) if old else usual) & (allowed if made.st_gid == group else 0o700)
            )
        os.replace(scratch, final)
    except OSError as error:
        if error.errno is None:
            raise
        named = type(error)(f"Cannot write {path}: {error.strerror}. Make room, or choose another place.")
        named.errno = error.errno
        raise named from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def _inherit(path: Path, old: os.stat_result) -> None:
    if hasattr(os, "chown"):
        # Anyone may choose among their own groups, but only root may give a file away.
        with suppress(OSError):
            os.chown(path, -1, old.st_gid)
            os.chown(path, old.st_uid, -1)
    # What the old group was allowed must not pass to another.
    path.chmod(stat.S_IMODE(old.st_mode) & ~(0 if path.stat().st_gid == old.st_gid else stat.S_IRWXG))


@contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[None]:
    """Keep other processes that lock `path` waiting. The same thread may lock it again."""
    from filelock import FileLock

    final = Path(os.path.realpath(path))
    marker = final.with_name(f".{hashlib.sha256(os.fsencode(final.name)).hexdigest()[:12]}.lock")
    with FileLock(marker, is_singleton=True) as lock:
        try:
            yield
        finally:
            # It goes while it is still held. Whoever then locks the old file sees it gone, and retries.
            if lock.lock_counter == 1:
                with suppress(OSError):
                    marker.unlink()


# Values as JSON allows them.


def strict(value: Any) -> Any:
    """JSON has no NaN or infinity, and knows nothing of NumPy's scalars."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
