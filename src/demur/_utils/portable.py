"""Pickles that outlive the code: a public address for the class, and its state in the model file's format."""

from importlib import import_module
from types import ModuleType
from typing import Self, TypeVar

T = TypeVar("T", bound=type)


def public(kind: T) -> T:
    """A pickle names this class as `demur.Name`, wherever its code lives."""
    kind.__module__ = "demur"
    return kind


def _pickles() -> ModuleType:
    return import_module(
        "demur.deploy.modelfile.archive"
    )  # the format knows every part, so it lies above them


class Portable:
    def __getstate__(self) -> dict[str, object]:
        return dict(_pickles().state_of(self))

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(_pickles().attributes_from(state))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin
