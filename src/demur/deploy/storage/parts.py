"""Which class holds each part of `format.toml`, and in which attributes. A file can name no other class.

Code that is moved or renamed changes only this table.
"""

import tomllib
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.resources import files

_OF_REGRESSORS = {
    "width": "n_features_in_",
    "names": "feature_names_in_",
    "family": "kernel_",
    "length_scales": "length_scale_",
    "penalty": "alpha_",
    "coefficients": "coef_",
    "dual_coefficients": "dual_coef_",
    "search": "_tuning",
    "other_parts": "_parts",
    **{name: f"{name}_" for name in ("path", "objective", "intercept", "support", "weights")},
    **{name: f"{name}_" for name in ("threshold", "ignored", "epsilon")},
    **{name: f"_{name}" for name in ("summary", "solution", "basis", "columns", "seed", "training", "pilot")},
    **{name: f"_{name}" for name in ("warp", "kernel_part", "contrasts", "targets", "surveys", "schema")},
}
_OF_POINTWISE = {"regressor": "estimator_", "epsilon": "epsilon_", "slack": "slack_"}
_OF_FITS = {"penalty": "alpha", "coefficients": "coef"}


@dataclass(frozen=True)
class Home:
    """A class, and the attributes that are not called what their fields are."""

    address: str
    renamed: dict[str, str] = field(default_factory=dict)

    @property
    def kind(self) -> type:
        module, _, name = self.address.rpartition(".")
        return getattr(import_module(f"demur.{module}"), name)


HOMES = {
    "least_squares": Home("regressors.linear.LeastSquares", _OF_REGRESSORS),
    "kernel_ridge": Home("regressors.kernel_ridge.KernelRidge", _OF_REGRESSORS),
    "sparse_kernel": Home("regressors.sparse.SparseKernelRegressor", _OF_REGRESSORS),
    "huber": Home("regressors.huber.HuberSVR", _OF_REGRESSORS),
    "vapnik": Home("regressors.epsilon.EpsilonSVR", _OF_REGRESSORS),
    "blend": Home("regressors.blend.BlendedRegressor", _OF_REGRESSORS),
    "pointwise": Home(
        "estimators.pointwise.PointwiseRegressor",
        _OF_POINTWISE | {name: f"_{name}" for name in ("schema", "count", "gate")},
    ),
    "selective": Home("estimators.selective.SelectiveRegressor", {"fitted": "state_"}),
    "limit_checker": Home("estimators.limit.LimitChecker", {"fitted": "state_"}),
    "adaptive": Home("estimators.adaptive.regressor.AdaptiveRegressor", {"stream": "state_"}),
    "targets": Home("regressors.targets.Targets"),
    "several": Home("estimators.fitted.Fitted", {"yardsticks": "target_scales"}),
    "segments": Home("promises.segments.Segments"),
    "pool": Home("promises.evidence.Pool"),
    "segmented": Home("promises.segmented.Segmented"),
    "per_segment": Home("promises.segmented.PerSegment"),
    "limit": Home("promises.limit.Limit"),
    "pass_or_fail": Home("promises.limit.PassOrFail"),
    "margins": Home("promises.limit.Margins"),
    "limit_promise": Home("promises.limit.LimitPromise"),
    "band": Home("promises.tolerance.Band"),
    "stream": Home("estimators.adaptive.stream.Stream"),
    "follower": Home("estimators.adaptive.follower.Follower"),
    "anchor": Home("estimators.adaptive.follower.Anchor"),
    "spell": Home("estimators.adaptive.follower.Spell"),
    "ledger": Home("promises.ledger.Ledger"),
    "counted": Home("estimators.adaptive.labels.Counted"),
    "tracker": Home("estimators.adaptive.tracker.Tracker"),
    "correction": Home("estimators.adaptive.correction.Correction"),
    "window": Home("estimators.adaptive.window.Window"),
    "history": Home("estimators.adaptive.history.History", {"levelled": "y"}),
    "kept": Home("tables.columns.kept.Kept"),
    "extended": Home("estimators.learners.own.Extended", {"regressor": "estimator"}),
    "additive_bound": Home("solvers.bounds.rules.AdditiveBound"),
    "fitted": Home("estimators.fitted.Head", {"request": "certifier"}),
    "model": Home("estimators.model.Model"),
    "predictor": Home("estimators.learners.own.OwnPredictor", {"regressor": "estimator"}),
    "wrapped": Home("estimators.learners.wrapped.WrappedPredictor", {"regressor": "estimator"}),
    "offsets": Home("estimators.entities.Offsets"),
    "unreached": Home("promises.unreached.Unreached"),
    "aim": Home("promises.policy.Target"),
    "scorer": Home("estimators.scores.scorer.Scorer"),
    "gate": Home("estimators.scores.gate.Gate"),
    "error_scale": Home("estimators.scores.error_scale.ErrorScale", {"signals": "names"}),
    "causes": Home("estimators.scores.causes.Causes"),
    "additive": Home("estimators.scores.additive.Additive", {"cut_points": "grid"}),
    "examples": Home("estimators.scores.examples.Examples", {"truth": "y"}),
    "ranking": Home("estimators.scores.scorer.Ranking"),
    "seen": Home("tables.seen.Seen", {"filter": "bloom"}),
    "bloom": Home("tables.seen.Bloom"),
    "assessment": Home("promises.assessment.Assessment"),
    "evidence": Home("promises.evidence.Evidence", {"truth": "y"}),
    "binomial": Home("promises.binomial.Binomial"),
    "threshold": Home("promises.policy.Threshold"),
    "promise": Home("promises.promise.Promise"),
    "schema": Home("tables.columns.schema.Schema"),
    "effect": Home("tables.columns.effects.Effect"),
    "column": Home("tables.columns.column.Column"),
    "origin": Home("tables.sources.origin.Origin"),
    "rows": Home("solvers.rows.Rows", {"features": "X", "targets": "y", "weights": "w"}),
    "path": Home("solvers.criteria.path.Path", {"penalties": "alphas"}),
    "kernel": Home("solvers.kernels.kernel.Kernel"),
    "basis": Home("solvers.kernels.kernel.Basis"),
    "kernel_search": Home("solvers.kernels.length_scales.Tuning", _OF_FITS),
    "exact_problem": Home("solvers.linalg.exact.ExactProblem"),
    "exact_solution": Home("solvers.linalg.exact.ExactSolution", _OF_FITS),
    "feature_solution": Home("solvers.linalg.features.FeatureSolution", _OF_FITS),
    "feature_factor": Home(
        "solvers.linalg.features.FeatureFactor",
        {"target_mean": "mean", "base_leverage": "base", "least_penalty": "floor"},
    ),
    "linear_map": Home("solvers.linalg.features.LinearMap"),
    "nystrom_map": Home("solvers.linalg.features.NystromMap"),
    "spectrum": Home(
        "solvers.linalg.spectrum.Spectrum", {"eigenvalues": "k", "targets": "u", "dimensions": "n"}
    ),
    "moments": Home("solvers.linalg.summary.Moments"),
    "triangle": Home("solvers.linalg.summary.Triangle"),
    "convex_fit": Home("solvers.convex.problems.Fit", _OF_FITS),
    "pilot": Home("solvers.convex.pilot.Pilot", _OF_FITS),
    "survey": Home("solvers.kernels.survey.Survey"),
    "warp": Home("regressors.warp.Warp"),
    "directional_kernel": Home("regressors.directional.DirectionalKernel", _OF_FITS),
    "cut_points": Home("solvers.trees.forest.Grid"),
    "packed_forest": Home("solvers.trees.packed.Packed", {"cut_points": "grid"}),
    "forest": Home("solvers.trees.forest.Forest", {"cut_points": "grid"}),
}


@cache
def _tables() -> dict[str, dict[str, str]]:
    return tomllib.loads(files(__package__).joinpath("format.toml").read_text("utf-8"))


@cache
def fields_of(part: str) -> dict[str, str]:
    """Each field's type and meaning."""
    own = dict(_tables()[part])
    inherited = {
        key: text for base in own.pop("extends", "").split() for key, text in fields_of(base).items()
    }
    return inherited | own


def attributes_of(part: str) -> dict[str, str]:
    """The attribute that holds each field."""
    renamed = HOMES[part].renamed
    return {name: renamed.get(name, name) for name in fields_of(part) if name not in fields_of("estimator")}


def part_name(kind: type) -> str | None:
    """The name of exactly this class: a subclass may behave in ways that a file cannot hold."""
    if kind.__module__.partition(".")[0] != "demur":
        return None
    return next(
        (
            name
            for name, home in HOMES.items()
            if home.address.endswith(f".{kind.__name__}") and home.kind is kind
        ),
        None,
    )
