"""Writing a file so that a crash leaves the old one whole."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it there if the block succeeds."""
    final = Path(path)
    if not final.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {final}: the folder {final.parent} does not exist. Create it.")
    scratch = final.with_name(f".{uuid.uuid4().hex[:12]}.{final.name}")
    try:
        yield scratch
        with open(scratch, "rb+") as written:
            os.fsync(written.fileno())
        os.replace(scratch, final)
    finally:
        scratch.unlink(missing_ok=True)
