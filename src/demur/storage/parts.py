"""The only classes that a model file can name.

The names are part of the format and never change. A class that moves or is renamed changes only its address.
"""

from importlib import import_module

PARTS = {
    "AdditiveBound": "bounds.rules.AdditiveBound",
    "Basis": "kernels.kernel.Basis",
    "BlendedRegressor": "regressors.blend.BlendedRegressor",
    "Calibration": "selective.calibration.Calibration",
    "Column": "tables.column.Column",
    "ConvexFit": "solvers.convex.Fit",
    "EpsilonSVR": "regressors.epsilon.EpsilonSVR",
    "ErrorScale": "selective.score.ErrorScale",
    "ExactProblem": "solvers.exact.ExactProblem",
    "ExactSolution": "solvers.exact.ExactSolution",
    "FeatureFactor": "solvers.features.FeatureFactor",
    "FeatureSolution": "solvers.features.FeatureSolution",
    "Forest": "solvers.trees.Forest",
    "Gate": "selective.gate.Gate",
    "Grid": "solvers.trees.Grid",
    "HuberSVR": "regressors.huber.HuberSVR",
    "Kernel": "kernels.kernel.Kernel",
    "KernelRidge": "regressors.kernel_ridge.KernelRidge",
    "LeastSquares": "regressors.linear.LeastSquares",
    "LinearMap": "solvers.features.LinearMap",
    "Moments": "solvers.summary.Moments",
    "NystromMap": "solvers.features.NystromMap",
    "Origin": "storage.origin.Origin",
    "Path": "criteria.path.Path",
    "Pilot": "solvers.convex_pilot.Pilot",
    "PointwiseRegressor": "selective.pointwise.PointwiseRegressor",
    "Promise": "selective.promise.Promise",
    "Rows": "solvers.rows.Rows",
    "Schema": "tables.schema.Schema",
    "SelectiveRegressor": "selective.regressor.SelectiveRegressor",
    "SparseKernelRegressor": "regressors.sparse.SparseKernelRegressor",
    "Spectrum": "solvers.spectrum.Spectrum",
    "Triangle": "solvers.summary.Triangle",
    "Tuning": "solvers.scales.Tuning",
    "TurnedKernel": "regressors.turned.TurnedKernel",
    "Warp": "regressors.warp.Warp",
}


def part_class(name: str) -> type:
    module, _, attribute = PARTS[name].rpartition(".")
    return getattr(import_module(f"demur.{module}"), attribute)


def part_name(kind: type) -> str | None:
    """The name of exactly this class: a subclass may behave in ways that a file cannot hold."""
    address = f"{kind.__module__}.{kind.__qualname__}"
    return next((name for name, known in PARTS.items() if address == f"demur.{known}"), None)
