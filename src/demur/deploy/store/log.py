"""A record of decisions as JSON Lines, for tools that follow a file."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path

from demur._utils.files import locked, strict
from demur.deploy.store.database import StoreError
from demur.estimators.decisions import Decisions
from demur.estimators.record import DECIDED_BY, Record
from demur.tables.columns.names import fold
from demur.tables.files.write import KEPT_ASIDE


class Log:
    """Each line has a row's own cells, then what was said of it, as `demur predict` writes them."""

    def __init__(self, path: Path, key: str) -> None:
        self.path, self._key = path, key
        self._opened().close()

    @contextmanager
    def adding(self, record: Record, model: str | None) -> Iterator[None]:
        """The lines are on disk when the block starts, and are taken back if it fails."""
        keyed = ({self._key: key, **row} for key, row in zip(record.keys or (), record.X, strict=True))
        lines = memoryview(_lines(record.X if record.keys is None else list(keyed), record.decisions, model))
        try:
            # It is opened each time, so that it can be rotated.
            with self._turn(), self._opened() as file:
                end = file.seek(0, os.SEEK_END)
                try:
                    if end and file.seek(end - 1) >= 0 and file.read(1) != b"\n":
                        file.write(b"\n")  # a crash left half a line
                    while lines:
                        lines = lines[file.write(lines) :]
                    os.fsync(file.fileno())
                    yield
                except BaseException:
                    file.truncate(end)
                    raise
        except StoreError:
            raise
        except OSError as error:
            raise StoreError(f"Cannot write the log {self.path}: {error.strerror}.") from error

    def _turn(self) -> AbstractContextManager[None]:
        """Servers that share the file take turns, where its folder has room for a lock."""
        return locked(self.path) if os.access(self.path.resolve().parent, os.W_OK) else nullcontext()

    def _opened(self) -> FileIO:
        return FileIO(self.path, "a+", opener=lambda path, flags: os.open(path, flags, 0o600))


def _lines(rows: Sequence[Mapping[str, object]], decisions: Decisions, model: str | None) -> bytes:
    said = {name: column.tolist() for name, column in decisions.columns_of(decisions.entries).items()}
    said["decided_at"] = [datetime.now(UTC).isoformat(timespec="seconds")] * len(rows)
    if model:
        said[DECIDED_BY] = [model] * len(rows)
    ours, lines = set(map(fold, said)), []
    for row, *results in zip(rows, *said.values(), strict=True):
        cells = {name + KEPT_ASIDE if fold(name) in ours else name: cell for name, cell in row.items()}
        lines.append(json.dumps(strict(cells | dict(zip(said, results, strict=True)))) + "\n")
    return "".join(lines).encode()
