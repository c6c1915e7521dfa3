"""The model file: a JSON header and arrays in one zip."""

from demur.deploy.modelfile.archive import load, save

__all__ = ["load", "save"]
