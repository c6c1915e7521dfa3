"""Reading format version 1, which named classes and attributes as the first release's code did."""

import inspect
from collections.abc import Container
from types import SimpleNamespace
from typing import Any

import numpy as np

from demur.deploy.storage import version2
from demur.deploy.storage.parts import PARTS, fields_of
from demur.deploy.storage.state import UnknownPartError
from demur.regressors.base import Regressor
from demur.tables.seen import Bloom

PART_OF_CLASS = {
    "AdditiveBound": "additive_bound", "Basis": "basis", "BlendedRegressor": "blend", "Column": "column",
    "ConvexFit": "convex_fit", "Fit": "convex_fit",
    "EpsilonSVR": "vapnik", "ErrorScale": "error_scale",
    "ExactProblem": "exact_problem", "ExactSolution": "exact_solution", "FeatureFactor": "feature_factor",
    "FeatureSolution": "feature_solution", "Forest": "forest", "Gate": "gate", "Grid": "cut_points",
    "HuberSVR": "huber", "Kernel": "kernel", "KernelRidge": "kernel_ridge", "LeastSquares": "least_squares",
    "LinearMap": "linear_map", "Moments": "moments", "NystromMap": "nystrom_map", "Origin": "origin",
    "Path": "path", "Pilot": "pilot", "PointwiseRegressor": "pointwise", "Promise": "promise", "Rows": "rows",
    "Schema": "schema", "SelectiveRegressor": "selective", "SparseKernelRegressor": "sparse_kernel",
    "Spectrum": "spectrum", "Triangle": "triangle", "Tuning": "kernel_search",
    "TurnedKernel": "directional_kernel", "Warp": "warp",
}  # fmt: skip
# An attribute became the field of its name less any underscore at an end, or else this one.
_FIELDS = {
    "alpha": "penalty", "alphas": "penalties", "coef": "coefficients", "dual_coef": "dual_coefficients",
    "n_features_in": "width", "feature_names_in": "names", "length_scale": "length_scales",
    "kernel": "family",
    "tuning": "search", "parts": "other_parts", "X": "features", "y": "targets",
    "w": "weights", "k": "eigenvalues", "u": "targets", "n": "dimensions", "mean": "target_mean",
    "estimator": "regressor",
    "base": "base_leverage", "floor": "least_penalty", "turn": "directions", "grid": "cut_points",
}  # fmt: skip
# The signals were numbered, and their count tells the kind of regressor.
_SIGNALS = {
    2: ("prediction", "distance"),
    3: ("prediction", "leverage", "distance"),
    6: ("prediction", "leverage", "spread", "disagreement", "kernels_over_trees", "distance"),
}
_ASSUMPTIONS = {"loo": "the same rows", "order": "the latest rows", "groups": "Groups and copies"}


def convert(name: str, state: dict[str, Any]) -> Any:
    """Build today's part from one of version 1, whose own parts are built already."""
    if name == "Calibration":
        return SimpleNamespace(**state)
    if name not in PART_OF_CLASS:
        raise UnknownPartError(name[:60])
    part, fields = PART_OF_CLASS[name], dict[str, Any]()
    known = fields_of(part)
    if "arguments" in known:
        parameters = inspect.signature(PARTS[part].kind).parameters
        fields = {"arguments": {key: state.pop(key) for key in parameters if key in state}, "extras": {}}
    if part in ("selective", "pointwise"):
        for derived in ("n_features_in_", "feature_names_in_"):
            state.pop(derived, None)
    if part == "selective" and "promise_" in state:
        fields["fitted"] = _fitted(state, SimpleNamespace(**fields["arguments"]))
    if part == "error_scale":
        fields["signals"] = _SIGNALS[len(state["knots"])]
    for key, value in state.items():
        if field := field_for(key, known):
            fields[field] = value
        elif "extras" in fields and key[0] != "_":  # the rest are caches, which only a pickle has
            fields["extras"][key] = value
    return version2.convert(part, fields)


def field_for(attribute: str, known: Container[str]) -> str | None:
    """Which of a part's fields held an attribute. An estimator's has an underscore, unless a user's."""
    bare = attribute.strip("_")
    field = bare if bare in known else _FIELDS.get(bare, "")
    if "arguments" in known:
        return field if field in known and attribute != bare else None
    return field if field in known and attribute == bare else None


def _fitted(state: dict[str, Any], given: SimpleNamespace) -> Any:
    """Take the fitted state of a SelectiveRegressor out of `state`, and regroup it."""

    def make(part: str, **fields: Any) -> Any:
        return version2.convert(part, fields)

    old, promise, hashes = state.pop("_calibration"), state.pop("promise_"), state.pop("_seen")
    del state["_ladder"]  # the calibration rows' own scores now fix the thresholds for the next calibration
    ranking = make("ranking", by=given.rank_by, relative=bool(given.relative))
    scorer = make("scorer", gate=state.pop("_gate"), error_scale=state.pop("_error_scale"), ranking=ranking)
    regressor = state.pop("estimator_")
    predictor = make("predictor" if isinstance(regressor, Regressor) else "wrapped", regressor=regressor)
    rows = make(
        "assessment", prediction=old.prediction, scale=old.scale, score=old.score, familiar=old.familiar
    )
    assumptions = tuple(code for code, words in _ASSUMPTIONS.items() if words in old.terms.note)
    size = np.ones(len(old.y), dtype=np.int64)
    policy = make(
        "threshold", promise=promise, threshold=state.pop("threshold_"), widths=state.pop("_widths")
    )
    terms = {term: getattr(old.terms, term) for term in ("relative", "reliability", "confidence")}
    return make(
        "fitted",
        model=make("model", schema=state.pop("_schema"), predictor=predictor, scorer=scorer),
        seen=make("seen", filter=Bloom.of(hashes, len(hashes)), twins=None),
        evidence=make(
            "evidence",
            truth=old.y,
            rows=rows,
            size=size,
            position=old.index,
            reference=rows,
            assumptions=assumptions,
        ),
        request=make("binomial", tolerance=given.tolerance, coverage=given.coverage, **terms),
        first=policy,
        policy=policy,
        origin=state.pop("_origin", None),
    )
