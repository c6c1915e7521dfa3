"""From what an earlier release stored to today's parts, one version of the format at a time.

Each step rewrites plain data, and supplies what its version lacked. Classes are built only at the end. A
field that is merely absent needs no step, as it gets its default.
"""

import inspect
import re
from collections.abc import Callable, Container
from dataclasses import asdict
from typing import Any

import numpy as np

from demur._utils.portable import Portable
from demur.deploy.modelfile.building import build
from demur.deploy.modelfile.packing import Stored, UnknownPartError
from demur.deploy.modelfile.parts import PARTS, fields_of
from demur.tables.columns.cells import label
from demur.tables.columns.column import checksum
from demur.tables.relations import Bloom

VERSION = 4
UPGRADE = "Upgrade demur: run `pip install .` in a newer clone."


class NewerError(ValueError):
    """What was stored needs a later demur."""


def check_version(version: int, what: object) -> int:
    if version > VERSION:
        raise NewerError(
            f"{what} is in format version {version}, and this demur reads up to {VERSION}. {UPGRADE}"
        )
    return version


def restored(value: Any, version: int) -> Any:
    """A value whose parts are `Stored` in this version, with today's objects in their place."""
    for step in (*(from_1, from_2, from_3)[version - 1 :], build):
        value = _each_part(step, value)
    return value


def _each_part(change: Callable[[Stored], Any], value: Any) -> Any:
    """The same value with each part changed, the innermost first."""
    if isinstance(value, Stored):
        return change(Stored(value.name, _each_part(change, value.fields)))
    if type(value) is dict:
        return {key: _each_part(change, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_each_part(change, item) for item in value)
    return value


def _part(part: str, /, **fields: Any) -> Stored:
    return Stored(part, fields)


# Version 1 named classes and attributes as the first release's code did.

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
# The same by part: for the second release's joblib files, and for fields that today's format lacks.
_OWN_FIELDS = {
    ("selective", "parts_"): "fitted", ("limit_checker", "parts_"): "fitted",
    ("fitted", "certifier"): "request", ("error_scale", "names"): "signals", ("examples", "y"): "truth",
    ("evidence", "y"): "truth", ("history", "y"): "levelled", ("seen", "bloom"): "filter",
    ("fitted", "seen"): "seen", ("origin", "target"): "target",
}  # fmt: skip
# The signals were numbered, and their count tells the kind of regressor.
_SIGNALS = {
    2: ("prediction", "distance"),
    3: ("prediction", "leverage", "distance"),
    6: ("prediction", "leverage", "spread", "disagreement", "kernels_over_trees", "distance"),
}
_ASSUMPTIONS = {"loo": "the same rows", "order": "the latest rows", "groups": "Groups and copies"}


def of_attributes(part: str, attributes: dict[str, Any]) -> Stored:
    """A part of version 2, from the attributes that its object had in one of the first two releases."""
    if part == "column":  # whose attributes were its fields
        return Stored(part, attributes)
    known, fields = fields_of(part), dict[str, Any]()
    if "arguments" in known:
        parameters = inspect.signature(PARTS[part].kind).parameters
        arguments = {key: attributes.pop(key) for key in parameters if key in attributes}
        fields = {"arguments": arguments, "extras": {}}
    for key, value in attributes.items():
        if field := _OWN_FIELDS.get((part, key)) or _field_for(key, known):
            fields[field] = value
        elif "extras" in fields and key[0] != "_":  # the rest are caches, which only a pickle has
            fields["extras"][key] = value
    return Stored(part, fields)


def _field_for(attribute: str, known: Container[str]) -> str | None:
    """Which of a part's fields held an attribute. An estimator's has an underscore, unless a user's."""
    bare = attribute.strip("_")
    field = bare if bare in known else _FIELDS.get(bare, "")
    return field if field in known and (attribute != bare) == ("arguments" in known) else None


def from_1(old: Stored) -> Stored:
    if old.name == "Calibration":  # which its estimator takes apart
        return old
    if old.name not in PART_OF_CLASS:
        raise UnknownPartError(old.name[:60])
    part, attributes = PART_OF_CLASS[old.name], old.fields
    if part in ("selective", "pointwise"):
        for derived in ("n_features_in_", "feature_names_in_"):
            attributes.pop(derived, None)
    if part == "selective" and "promise_" in attributes:
        attributes["parts_"] = _fitted_in(attributes)
    if part == "error_scale":
        attributes["names"] = _SIGNALS[len(attributes["knots"])]
    return of_attributes(part, attributes)


def _fitted_in(state: dict[str, Any]) -> Stored:
    """Take what a fit left out of the attributes of a SelectiveRegressor, and regroup it."""
    old, promise, hashes = state.pop("_calibration"), state.pop("promise_"), state.pop("_seen")
    del state["_ladder"]  # the calibration rows' own scores now fix the thresholds for the next calibration
    ranking = _part("ranking", by=state["rank_by"], relative=bool(state["relative"]))
    scorer = _part("scorer", gate=state.pop("_gate"), error_scale=state.pop("_error_scale"), ranking=ranking)
    regressor = state.pop("estimator_")
    predictor = _part("predictor" if isinstance(regressor, Stored | Portable) else "wrapped")
    predictor["regressor"] = regressor
    rows = Stored("assessment", {name: old[name] for name in ("prediction", "scale", "score", "familiar")})
    policy = _part(
        "threshold", promise=promise, threshold=state.pop("threshold_"), widths=state.pop("_widths")
    )
    terms = {term: old["terms"][term] for term in ("relative", "reliability", "confidence")}
    return _part(
        "fitted",
        model=_part("model", schema=state.pop("_schema"), predictor=predictor, scorer=scorer),
        seen=_part("seen", filter=Stored("bloom", asdict(Bloom.of(hashes, len(hashes)))), twins=None),
        evidence=_part(
            "evidence",
            truth=old["y"],
            rows=rows,
            size=np.ones(len(old["y"]), dtype=np.int64),
            position=old["index"],
            reference=rows,
            assumptions=tuple(code for code, words in _ASSUMPTIONS.items() if words in old["terms"]["note"]),
        ),
        request=_part("binomial", tolerance=state["tolerance"], coverage=state["coverage"], **terms),
        first=policy,
        policy=policy,
        origin=state.pop("_origin", None),
    )


def from_2(part: Stored) -> Stored:
    fields = part.fields
    if part.name == "counted":
        fields.setdefault("contents", np.zeros(len(part["keys"]), np.uint64))
    if part.name == "history":
        fields.setdefault("position", np.arange(part["total"] - len(part["truth"]), part["total"]))
        fields.setdefault("key", np.full(len(part["truth"]), None))
    if part.name == "window":
        fields.setdefault("part", np.zeros(len(part["score"]), dtype=np.int64))
    state = fields.get("fitted") if "arguments" in fields else None
    if isinstance(state, Stored) and state.name == "fitted":
        part["fitted"] = state = _part("several", names=(), heads=(state,))
    if part.name == "selective" and state:
        for head, target in zip(state["heads"], state["names"] or [None], strict=True):
            _add_aim(head, target, part["arguments"])
    return part


def _add_aim(head: Stored, target: object, arguments: dict[str, Any]) -> None:
    """`retarget` kept its request in the estimator's arguments."""
    if (promise := head["policy"]["promise"]) != head["first"]["promise"]:
        tolerance = arguments.get("tolerance")
        tolerance = tolerance.get(target, promise["tolerance"]) if isinstance(tolerance, dict) else tolerance
        head["aim"] = _part(
            "aim", tolerance=tolerance, coverage=arguments.get("coverage"), reliability=promise["reliability"]
        )


# Only its note said that a column named the rows.
_ROLES = {
    "names the rows": "key",
    "identifier: every value differs": "identifier",
    "identifier: it counts the rows": "counter",
}
# By a column's kind, and the edition of the rules that it was read by.
_STAND_INS = {
    ("date", 0): "usual_date_column",
    ("molecule", 0): "plain_molecule_column",
    ("text", 0): "earlier_text_column",
    ("text", 1): "earlier_text_column",
}


_WAYS_FROM_A_TRIAL = r" For a promise that holds through drift, use .*?\(--shuffled\)\."


def from_3(part: Stored) -> Stored:
    if part.name == "column":  # one part served every kind
        if part.fields.get("note") in _ROLES:
            part["role"] = _ROLES[part["note"]]
        name = _STAND_INS.get((part["kind"], part.fields.get("edition", 0)), f"{part['kind']}_column")
        known = fields_of(name)
        return Stored(name, {field: value for field, value in part.fields.items() if field in known})
    if part.name == "model":
        offsets = part.fields.pop("offsets", None)
        return _part("offset_model", **part.fields, offsets=offsets) if offsets else part
    if part.name in ("promise", "limit_promise"):  # the ways on from a trial in time are worded as it prints
        part["note"] = re.sub(_WAYS_FROM_A_TRIAL, "", part.fields.get("note", ""))
    if part.name == "evidence":
        part.fields.pop("held_out", None)
        part["once"] = ("entity",) * ("entities" in part["assumptions"])
    if part.name == "fitted":
        evidence = part["evidence"]
        part["relations"] = _part(
            "relations",
            seen=part.fields.pop("seen"),
            calibrated=part.fields.pop("calibrated", ()),
            once=_entities(part["model"]),
            needs_groups="groups" in evidence["assumptions"] and bool(evidence["size"].max(initial=1) > 1),
        )
        if "loo" in evidence["assumptions"]:
            part["request"] = _each_part(_as_cautious, part["request"])
    if part.name == "several":
        _add_targets(part["heads"], [head["model"] for head in part["heads"]], part["names"])
    if part.name == "stream":
        _add_targets([part], [part["follower"]["tracker"]["model"]], ())
    return _each_part(_without_codes, part) if "arguments" in part.fields else part


def _entities(model: Stored) -> tuple[Stored, ...]:
    """Each column of entities counted once. Only the offsets say which of them trained the model."""
    links, offsets = [], model.fields.get("offsets")
    for i, column in enumerate(model["schema"]["columns"]):
        if column.fields.get("role") == "entity":
            levels = offsets["levels"] if offsets and offsets["column"] == i else ()
            known = np.array([checksum(label(level)) for level in levels]).reshape(-1, 1)
            links.append(_part("shared_values", name=repr(column["name"]), columns=(i,), known=known))
    return tuple(links)


def _as_cautious(request: Stored) -> Stored:
    """Under "loo", each p-value was multiplied by 2.5. The offers that `retarget` finds keep that margin."""
    if request.name == "binomial":
        request["own_share"] = 1 - (1 - request.fields.get("own_share", 0.8)) / 2.5
    return request


def _add_targets(owners: list[Stored], models: list[Stored], names: tuple[object, ...]) -> None:
    """The schema had a target's codes. Only a file, or a name given in Python, left an origin."""
    origin = owners[0].fields.get("origin") or _part("origin", names=(), rows=0)
    first = origin.fields.get("target")
    unspelled = [_part("number_column", name=str(name)) for name in names or [""]]
    targets = []
    for column, model in zip(
        origin.fields.get("targets") or [first] * bool(first) or unspelled, models, strict=True
    ):
        schema, in_file = model["schema"].fields, column.fields.get("low") is not None
        codes = tuple(dict.fromkeys([*column.fields.get("missing", ()), *schema.get("target_codes", ())]))
        targets.append(
            _part(
                "target",
                column=Stored("number_column", column.fields | {"missing": codes}),
                written=in_file,
                tick=1.0 if in_file else None,
                keeps_codes=schema.get("keeps_codes", False),
            )
        )
    kept = {name: value for name, value in origin.fields.items() if name != "target"}
    for owner in owners:
        owner["origin"] = Stored("origin", kept | {"targets": tuple(targets)})


def _without_codes(part: Stored) -> Stored:
    for field in ("target_codes", "keeps_codes") if part.name == "schema" else ():
        part.fields.pop(field, None)
    return part
