"""Importing a library that is only installed on request."""

from importlib import import_module
from types import ModuleType


def install(extra: str) -> str:
    return f"Install it with: pip install '.[{extra}]', in a clone of demur"


def require(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"This needs {module}. {install(extra)}") from error
