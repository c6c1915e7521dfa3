"""Regression that knows when not to answer."""

import lazy_loader

__version__ = "0.4.0"

# The public names are in __init__.pyi. Each loads on first use, so that `demur --help` is quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
