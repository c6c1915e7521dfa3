"""Regression that knows when not to answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from demur._base import DemurWarning
    from demur.bounds.rules import AdditiveBound
    from demur.criteria.basic import basic
    from demur.regressors.blend import BlendedRegressor
    from demur.regressors.epsilon import EpsilonSVR
    from demur.regressors.huber import HuberSVR
    from demur.regressors.kernel_ridge import KernelRidge
    from demur.regressors.linear import LeastSquares
    from demur.regressors.sparse import SparseKernelRegressor
    from demur.report.curve import risk_coverage
    from demur.selective.active import suggest
    from demur.selective.decisions import Decisions
    from demur.selective.pointwise import PointwiseRegressor
    from demur.selective.promise import Promise
    from demur.selective.regressor import SelectiveRegressor
    from demur.storage import load, save
    from demur.tables.read import read_table

__version__ = "0.1.0"

__all__ = [
    "AdditiveBound",
    "BlendedRegressor",
    "Decisions",
    "DemurWarning",
    "EpsilonSVR",
    "HuberSVR",
    "KernelRidge",
    "LeastSquares",
    "PointwiseRegressor",
    "Promise",
    "SelectiveRegressor",
    "SparseKernelRegressor",
    "basic",
    "load",
    "read_table",
    "risk_coverage",
    "save",
    "suggest",
]

# Names load on first use, so that `demur --help` need not import the numerical libraries.
_HOMES = {
    "AdditiveBound": "bounds.rules",
    "BlendedRegressor": "regressors.blend",
    "Decisions": "selective.decisions",
    "DemurWarning": "_base",
    "EpsilonSVR": "regressors.epsilon",
    "HuberSVR": "regressors.huber",
    "KernelRidge": "regressors.kernel_ridge",
    "LeastSquares": "regressors.linear",
    "PointwiseRegressor": "selective.pointwise",
    "Promise": "selective.promise",
    "SelectiveRegressor": "selective.regressor",
    "SparseKernelRegressor": "regressors.sparse",
    "basic": "criteria.basic",
    "load": "storage",
    "read_table": "tables.read",
    "risk_coverage": "report.curve",
    "save": "storage",
    "suggest": "selective.active",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'demur' has no attribute {name!r}")
    return getattr(import_module(f"demur.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
