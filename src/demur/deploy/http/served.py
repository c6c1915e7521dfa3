"""The model in a file that may be replaced."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from demur._utils import Foreign
from demur._utils.compiled import always_compile
from demur.deploy.modelfile import load
from demur.deploy.monitor import Monitor
from demur.deploy.store.database import StoreError
from demur.estimators.declining import Declining
from demur.estimators.fitted import model_id
from demur.estimators.state import Promising, answers_nothing

_logger = logging.getLogger("demur")
_RETRY = 5  # seconds, after the store kept a new model from being taken up


@dataclass(frozen=True)
class Loaded:
    """A model as its file had it at a `time`, its id if it makes a promise, and its monitor if any."""

    saved: Declining
    time: str
    id: str | None
    monitor: Monitor | None

    @property
    def model(self) -> Declining:
        return self.monitor.model if self.monitor else self.saved


class Served:
    """`fault` says why the file now there could not be taken up, in which case the `last` good one stays."""

    def __init__(self, path: Path, trust: bool, monitor: Callable[[Foreign], Monitor] | None) -> None:
        self.path, self._trust, self._monitor = path, trust, monitor
        self.fault, self._loading, self._retry = "", threading.Lock(), math.inf
        self._stamp = self._stamped()
        self.last = self._load(None)

    def current(self, wait: bool = False) -> Loaded:
        """The latest model. While one caller loads a new file, those who do not `wait` go on with the old."""
        if self._is_behind() and self._loading.acquire(blocking=wait):
            try:
                if self._is_behind():
                    self._reload()
            finally:
                self._loading.release()
        return self.last

    def close(self) -> None:
        if self.last.monitor:
            self.last.monitor.close()

    def _is_behind(self) -> bool:
        return self._stamped() != self._stamp or time.monotonic() > self._retry

    def _reload(self) -> None:
        stamp, self._retry = self._stamped(), math.inf
        try:
            self.last, self.fault = self._load(self.last), ""
        # A user's own estimator may fail in any way on its first row.
        except Exception as error:
            self.fault = str(error) or type(error).__name__
            _logger.warning("The last good model stays in use. %s", self.fault)
            if isinstance(error, StoreError):
                self._retry = time.monotonic() + _RETRY
        self._stamp = stamp

    def _load(self, before: Loaded | None) -> Loaded:
        model = load(self.path, trust=self._trust)
        if not (isinstance(model, Declining) and model.__sklearn_is_fitted__()):
            raise ValueError(
                f"{self.path} holds a {type(model).__name__} that cannot decide. "
                "Give a file from `demur fit`."
            )
        if before and answers_nothing(model) and not answers_nothing(before.saved):
            raise ValueError(
                f"{self.path} holds a model that answers nothing. To serve it, restart the server."
            )
        # A first decision compiles and factorises, which no request should wait for.
        always_compile()
        model.decide({column.name: None for column in model.schema_.columns})
        monitor = self._monitor(model) if self._monitor else None
        name = model_id(model.state_) if isinstance(model, Promising) else None
        return Loaded(model, datetime.now(UTC).isoformat(timespec="seconds"), name, monitor)

    def _stamped(self) -> tuple[int, ...]:
        try:
            stat = self.path.stat()
        except OSError:
            return ()
        return stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size
