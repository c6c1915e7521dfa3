"""What the commands that take --store have in common. The store's code loads only if it is used."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from demur._utils import Foreign

if TYPE_CHECKING:
    from demur.deploy.monitor import Monitor


@dataclass(frozen=True)
class Watching:
    """--store and the flags that go with it."""

    store: str
    key: str | None = None
    measure: float | None = None
    pause: bool = True

    @property
    def files(self) -> list[Path]:
        """The store's file, unless a server holds it."""
        from demur.deploy.store.database import file_of

        return list(filter(None, [file_of(self.store)]))

    def monitor(self, model: Foreign) -> "Monitor":
        from demur.deploy.monitor import MEASURED, Monitor

        return Monitor(model, self.store, measure=self.measure or MEASURED, pause=self.pause)

    def existing(self, model: Foreign) -> "Monitor":
        """A mistyped name must not make an empty store."""
        if not all(file.exists() for file in self.files):
            raise FileNotFoundError(
                f"There is no store {self.files[0]}. Give the one that the rows were decided with."
            )
        return self.monitor(model)
