"""What a model remembers of the table that it was fitted to."""

from dataclasses import dataclass

from demur.tables.columns.targets import Target


@dataclass(frozen=True)
class Origin:
    """`names` are all the table's columns, `rows` counts the rows used, and `notes` say how it was read.

    A target that was given in Python is not among the `names`, and if it had no name there are none.
    """

    targets: tuple[Target, ...]
    names: tuple[str, ...]
    rows: int
    notes: tuple[str, ...] = ()
    group: str | None = None

    @property
    def target_names(self) -> list[str]:
        """Empty if the target had no name."""
        return [target.name for target in self.targets if target.name]
