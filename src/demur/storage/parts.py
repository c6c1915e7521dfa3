"""The only classes that a model file can name.

The names are part of the format and never change. A class that moves or is renamed changes only its address.
"""

from importlib import import_module

PARTS = {
    "AdditiveBound": "bounds.rules.AdditiveBound",
    "Basis": "kernels.kernel.Basis",
    "BlendedRegressor": "regressors.blend.BlendedRegressor",
    "Calibration": "selective.calibration.Calibration",
    "Column": "columns.column.Column",
    "ConvexFit": "convex.problems.Fit",
    "EpsilonSVR": "regressors.epsilon.EpsilonSVR",
    "ErrorScale": "selective.score.ErrorScale",
    "ExactProblem": "linalg.exact.ExactProblem",
    "ExactSolution": "linalg.exact.ExactSolution",
    "FeatureFactor": "linalg.features.FeatureFactor",
    "FeatureSolution": "linalg.features.FeatureSolution",
    "Forest": "trees.forest.Forest",
    "Gate": "selective.gate.Gate",
    "Grid": "trees.forest.Grid",
    "HuberSVR": "regressors.huber.HuberSVR",
    "Kernel": "kernels.kernel.Kernel",
    "KernelRidge": "regressors.kernel_ridge.KernelRidge",
    "LeastSquares": "regressors.linear.LeastSquares",
    "LinearMap": "linalg.features.LinearMap",
    "Moments": "linalg.summary.Moments",
    "NystromMap": "linalg.features.NystromMap",
    "Origin": "storage.origin.Origin",
    "Path": "criteria.path.Path",
    "Pilot": "convex.pilot.Pilot",
    "PointwiseRegressor": "selective.pointwise.PointwiseRegressor",
    "Promise": "selective.promise.Promise",
    "Rows": "data.rows.Rows",
    "Schema": "columns.schema.Schema",
    "SelectiveRegressor": "selective.regressor.SelectiveRegressor",
    "SparseKernelRegressor": "regressors.sparse.SparseKernelRegressor",
    "Spectrum": "linalg.spectrum.Spectrum",
    "Triangle": "linalg.summary.Triangle",
    "Tuning": "kernels.length_scales.Tuning",
    "TurnedKernel": "regressors.directional.DirectionalKernel",
    "Warp": "regressors.warp.Warp",
}


def part_class(name: str) -> type:
    module, _, attribute = PARTS[name].rpartition(".")
    return getattr(import_module(f"demur.{module}"), attribute)


def part_name(kind: type) -> str | None:
    """The name of exactly this class: a subclass may behave in ways that a file cannot hold."""
    address = f"{kind.__module__}.{kind.__qualname__}"
    return next((name for name, known in PARTS.items() if address == f"demur.{known}"), None)
