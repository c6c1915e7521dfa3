"""The parts that a model file may hold, as the tables in `format/` list them. It can name no other class.

Code that is moved or renamed changes only a table's `class` and `attribute` entries.
"""

import tomllib
from dataclasses import dataclass, field, fields, is_dataclass, replace
from importlib import import_module
from importlib.resources import files
from typing import Any


@dataclass(frozen=True)
class PartFormat:
    """The `address` of a class, each field's type and meaning, and the attributes with other names.

    An estimator may name the base class that `decides` for it, which needs no scikit-learn.
    """

    address: str
    fields: dict[str, str]
    renamed: dict[str, str] = field(default_factory=dict)
    decides: str = ""

    @property
    def kind(self) -> Any:
        return class_at(self.address)


def class_at(address: str) -> Any:
    module, _, name = address.rpartition(".")
    return getattr(import_module(module), name)


def _read_format() -> dict[str, PartFormat]:
    tables: dict[str, dict] = {}
    for file in files(__package__).joinpath("format").iterdir():
        tables |= tomllib.loads(file.read_text("utf-8"))

    def part(name: str) -> PartFormat:
        table = dict(tables[name])
        address, renamed = table.pop("class", ""), table.pop("attribute", {})
        decides = table.pop("decides", "")
        for base in map(part, reversed(table.pop("extends", "").split())):
            table, renamed = base.fields | table, base.renamed | renamed
        return PartFormat(f"demur.{address}", table, renamed, decides and f"demur.{decides}")

    return {name: part(name) for name in sorted(tables) if "class" in tables[name]}


PARTS = _read_format()
_OF_EVERY_ESTIMATOR = ("arguments", "extras", "requests")


def register(**kinds: type) -> None:
    """Let files hold these classes, each under the name given: dataclasses, and presets of the fixed flow."""
    for name, kind in kinds.items():
        address = f"{kind.__module__}.{kind.__name__}"
        if is_dataclass(kind):
            PARTS[name] = PartFormat(address, {held.name: "value" for held in fields(kind)})
        else:
            PARTS[name] = replace(PARTS["selective"], address=address, decides="")


def fields_of(part: str) -> dict[str, str]:
    """Each field's type and meaning."""
    return PARTS[part].fields


def attributes_of(part: str) -> dict[str, str]:
    """The attribute that holds each field."""
    renamed = PARTS[part].renamed
    return {name: renamed.get(name, name) for name in fields_of(part) if name not in _OF_EVERY_ESTIMATOR}


def part_name(kind: type) -> str | None:
    """The name of exactly this class: a subclass may behave in ways that a file cannot hold."""
    alike = (name for name, part in PARTS.items() if part.address.endswith(f".{kind.__name__}"))
    return next((name for name in alike if PARTS[name].kind is kind), None)
