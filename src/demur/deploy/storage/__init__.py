"""The model file: a JSON header and arrays in one zip."""

from demur.deploy.storage.archive import load, save

__all__ = ["load", "save"]
