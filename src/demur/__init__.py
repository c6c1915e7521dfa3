"""Regression that knows when not to answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from demur._utils import DemurWarning as DemurWarning
    from demur.deploy.modelfile import load as load
    from demur.deploy.modelfile import save as save
    from demur.deploy.monitor import Monitor as Monitor
    from demur.deploy.onnx.export import export as export
    from demur.estimators.adaptive.regressor import AdaptiveRegressor as AdaptiveRegressor
    from demur.estimators.decisions import Decisions as Decisions
    from demur.estimators.limit import LimitChecker as LimitChecker
    from demur.estimators.picks import shortlist as shortlist
    from demur.estimators.pointwise import PointwiseRegressor as PointwiseRegressor
    from demur.estimators.selective import SelectiveRegressor as SelectiveRegressor
    from demur.estimators.suggest import suggest as suggest
    from demur.evaluation.backtest import backtest as backtest
    from demur.evaluation.comparison import compare as compare
    from demur.evaluation.curve import risk_coverage as risk_coverage
    from demur.evaluation.drift import drift as drift
    from demur.evaluation.evaluation import evaluate as evaluate
    from demur.evaluation.joining import join_truth as join_truth
    from demur.promises.distribution import Distribution as Distribution
    from demur.promises.promise import Promise as Promise
    from demur.regressors.blend import BlendedRegressor as BlendedRegressor
    from demur.regressors.kernel_ridge import KernelRidge as KernelRidge
    from demur.regressors.linear import LeastSquares as LeastSquares
    from demur.regressors.robust import EpsilonSVR as EpsilonSVR
    from demur.regressors.robust import HuberSVR as HuberSVR
    from demur.regressors.robust import SparseKernelRegressor as SparseKernelRegressor
    from demur.solvers.bounds import AdditiveBound as AdditiveBound
    from demur.solvers.criteria import basic as basic
    from demur.tables.files.labelled import LabelledFile as LabelledFile
    from demur.tables.files.read import read_table as read_table

__version__ = "0.4.0"

# Names load on first use, so that `demur --help` need not import the numerical libraries.
_HOMES = {
    "AdaptiveRegressor": "estimators.adaptive.regressor",
    "AdditiveBound": "solvers.bounds",
    "BlendedRegressor": "regressors.blend",
    "Decisions": "estimators.decisions",
    "DemurWarning": "_utils",
    "Distribution": "promises.distribution",
    "EpsilonSVR": "regressors.robust",
    "HuberSVR": "regressors.robust",
    "KernelRidge": "regressors.kernel_ridge",
    "LabelledFile": "tables.files.labelled",
    "LeastSquares": "regressors.linear",
    "LimitChecker": "estimators.limit",
    "Monitor": "deploy.monitor",
    "PointwiseRegressor": "estimators.pointwise",
    "Promise": "promises.promise",
    "SelectiveRegressor": "estimators.selective",
    "SparseKernelRegressor": "regressors.robust",
    "backtest": "evaluation.backtest",
    "basic": "solvers.criteria",
    "compare": "evaluation.comparison",
    "drift": "evaluation.drift",
    "evaluate": "evaluation.evaluation",
    "export": "deploy.onnx.export",
    "join_truth": "evaluation.joining",
    "load": "deploy.modelfile",
    "read_table": "tables.files.read",
    "risk_coverage": "evaluation.curve",
    "save": "deploy.modelfile",
    "shortlist": "estimators.picks",
    "suggest": "estimators.suggest",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'demur' has no attribute {name!r}")
    return getattr(import_module(f"demur.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
