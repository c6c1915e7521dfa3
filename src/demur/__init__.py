"""Regression that knows when not to answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from demur._base import DemurWarning as DemurWarning
    from demur.bounds.rules import AdditiveBound as AdditiveBound
    from demur.criteria.basic import basic as basic
    from demur.estimators.active import suggest as suggest
    from demur.estimators.decisions import Decisions as Decisions
    from demur.estimators.limit import LimitChecker as LimitChecker
    from demur.estimators.pointwise import PointwiseRegressor as PointwiseRegressor
    from demur.estimators.selective import SelectiveRegressor as SelectiveRegressor
    from demur.exchange.export import export as export
    from demur.files.labelled import LabelledFile as LabelledFile
    from demur.files.read import read_table as read_table
    from demur.online.adaptive import AdaptiveRegressor as AdaptiveRegressor
    from demur.promises.promise import Promise as Promise
    from demur.regressors.blend import BlendedRegressor as BlendedRegressor
    from demur.regressors.epsilon import EpsilonSVR as EpsilonSVR
    from demur.regressors.huber import HuberSVR as HuberSVR
    from demur.regressors.kernel_ridge import KernelRidge as KernelRidge
    from demur.regressors.linear import LeastSquares as LeastSquares
    from demur.regressors.sparse import SparseKernelRegressor as SparseKernelRegressor
    from demur.report.backtest import backtest as backtest
    from demur.report.curve import risk_coverage as risk_coverage
    from demur.report.evaluation import evaluate as evaluate
    from demur.storage import load as load
    from demur.storage import save as save

__version__ = "0.1.0"

# Names load on first use, so that `demur --help` need not import the numerical libraries.
_HOMES = {
    "AdaptiveRegressor": "online.adaptive",
    "AdditiveBound": "bounds.rules",
    "BlendedRegressor": "regressors.blend",
    "Decisions": "estimators.decisions",
    "DemurWarning": "_base",
    "EpsilonSVR": "regressors.epsilon",
    "HuberSVR": "regressors.huber",
    "KernelRidge": "regressors.kernel_ridge",
    "LabelledFile": "files.labelled",
    "LeastSquares": "regressors.linear",
    "LimitChecker": "estimators.limit",
    "PointwiseRegressor": "estimators.pointwise",
    "Promise": "promises.promise",
    "SelectiveRegressor": "estimators.selective",
    "SparseKernelRegressor": "regressors.sparse",
    "backtest": "report.backtest",
    "basic": "criteria.basic",
    "evaluate": "report.evaluation",
    "export": "exchange.export",
    "load": "storage",
    "read_table": "files.read",
    "risk_coverage": "report.curve",
    "save": "storage",
    "suggest": "estimators.active",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'demur' has no attribute {name!r}")
    return getattr(import_module(f"demur.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
