"""The model in a file that may be replaced, and the log of what it said."""

import json
import logging
import os
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from demur._utils.strict import strict
from demur.deploy.storage import load
from demur.estimators.decisions import Decisions
from demur.tables.columns.names import fold
from demur.tables.files.write import KEPT_ASIDE
from demur.tables.records import Records

_logger = logging.getLogger("demur")


class Served:
    """`fault` says why the file now there could not be taken up, in which case the last good model stays."""

    def __init__(self, path: Path, trust: bool = False) -> None:
        self.trust = trust
        self.path, self.fault, self._loading = path, "", threading.Lock()
        self._stamp = self._stamped()
        self._model, self.loaded = _ready(path, trust), _now()

    def model(self) -> Any:
        """The latest model. One caller loads a new file, while the others go on with the old."""
        if (stamp := self._stamped()) != self._stamp and self._loading.acquire(blocking=False):
            try:
                self._stamp = stamp
                self._model, self.loaded, self.fault = _ready(self.path, self.trust), _now(), ""
            except (ValueError, OSError, MemoryError, ImportError) as error:
                self.fault = str(error)
                _logger.warning("The last good model stays in use. %s", error)
            finally:
                self._loading.release()
        return self._model

    def _stamped(self) -> tuple[int, ...]:
        try:
            found = self.path.stat()
        except OSError:
            return ()
        return found.st_ino, found.st_mtime_ns, found.st_size


def _ready(path: Path, trust: bool) -> Any:
    model = load(path, trust=trust)
    if not (hasattr(model, "decide") and hasattr(model, "schema_")):
        raise ValueError(
            f"{path} holds a {type(model).__name__} that cannot decide. Give a file from `demur fit`."
        )
    # A first decision compiles and factorises, which no request should wait for.
    model.decide({column.name: None for column in model.schema_.columns})
    return model


class Log:
    """JSON Lines: each row's own cells, then what was said of it, as `demur predict` writes them."""

    def __init__(self, path: Path) -> None:
        self.path, self._writing = path, threading.Lock()
        self._append(b"")

    def add(self, rows: Records, decisions: Decisions) -> None:
        said = {name: column.tolist() for name, column in decisions.columns_of(decisions.entries).items()}
        said["decided_at"] = [_now()] * len(rows)
        lines = []
        for row, *results in zip(rows, *said.values(), strict=True):
            cells = {name + KEPT_ASIDE * (fold(name) in said): cell for name, cell in row.items()}
            lines.append(json.dumps(strict(cells | dict(zip(said, results, strict=True)))) + "\n")
        self._append("".join(lines).encode())

    def _append(self, lines: bytes) -> None:
        # It is opened each time, so that it can be rotated.
        with (
            self._writing,
            open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file,
        ):
            file.write(lines)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
