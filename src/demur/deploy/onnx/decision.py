"""The gate, the score and the policy as a graph."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from demur._utils import Array
from demur.deploy.onnx import regressors
from demur.deploy.onnx.graph import Graph, NotPortableError, Value, stacked
from demur.deploy.onnx.inputs import Inputs
from demur.estimators.fitted import Fitted, Head
from demur.estimators.model import Model
from demur.estimators.scores.error_scale import ErrorScale, rank_marks
from demur.estimators.scores.gate import Gate
from demur.promises.limit import VERDICTS, Margins
from demur.promises.policy import Threshold
from demur.promises.segmented import PerSegment
from demur.promises.unreached import Unreached

_TYPES = {"accepted": bool, "familiar": bool, "verdict": object}


@dataclass(frozen=True)
class _Assessed:
    prediction: Value
    scale: Value
    score: Value
    familiar: Value


def graph_of(state: Fitted) -> Graph:
    graph, heads = Graph(), state.heads
    inputs = Inputs(graph, heads[0].model.schema)
    assessed = [_assess(head.model, inputs) for head in heads]
    if state.together:
        scores = [own.score / unit for own, unit in zip(assessed, state.target_scales, strict=True)]
        familiar = reduce(Value.__and__, (own.familiar for own in assessed))
        assessed = [replace(own, score=stacked(scores).reduce("Max"), familiar=familiar) for own in assessed]
    decided = [_decide(head, rows, inputs) for head, rows in zip(heads, assessed, strict=True)]
    for name in decided[0]:
        value = stacked([own[name] for own in decided])
        shape = ["rows", len(heads)] if len(heads) > 1 else ["rows"]
        graph.output(name, value if len(heads) > 1 else value.reshape(-1), _TYPES.get(name, float), shape)
    return graph


def _assess(model: Model, inputs: Inputs) -> _Assessed:
    scorer = model.scorer
    if callable(scorer.ranking.by):
        raise NotPortableError("a function given as rank_by", "Leave rank_by at 'auto'.")
    read = inputs.read(model.schema)
    X = read.X.clip(-1e100, 1e100)
    signals = regressors.signals(model.predictor.estimator, X, scorer.reads_leverage)
    prediction = signals["prediction"] = signals["prediction"].clip(*model.range)
    signals["distance"], near = _gate(scorer.gate, X)
    outside = abs(stacked(list(signals.values()))).equals(math.inf).any()
    score = scale = _error_scale(scorer.error_scale, X, signals)
    if scorer.ranking.by in ("neighbor", "bound"):
        score = signals["distance"] if scorer.ranking.by == "neighbor" else signals["leverage"].map("Sqrt")
    elif scorer.ranking.relative:
        score = scale / abs(prediction).at_least(1e-6 * scale)
    if model.offsets:
        codes = inputs.codes(model.schema, model.offsets.column, list(model.offsets.levels))
        prediction = (prediction + codes.looked_up(np.append(model.offsets.shifts, 0.0))).clip(*model.range)
    if model.unreached:
        outside = outside | _in_a_box(model.unreached, X)
    return _Assessed(prediction, scale, score, read.familiar & near & ~outside)


def _in_a_box(boxes: Unreached, X: Value) -> Value:
    values = stacked([X, X @ boxes.direction[:, None]]).columns(boxes.feature)
    return (((values - boxes.cut) * boxes.sign <= 0).cast() @ boxes.membership).equals(0).any()


def _gate(gate: Gate, X: Value) -> tuple[Value, Value]:
    Z = (X - gate.mean) / gate.unit
    # The nearest row is found by a product, and measured to by differences, which lose no digits.
    closest = X.graph.op("ArgMin", regressors.squared_distances(Z, gate.reference), axis=1, keepdims=0)
    gaps = Z - closest.looked_up(gate.reference)
    distance = (gaps * gaps).reduce().map("Sqrt")
    if not len(gate.numeric):
        return distance, distance <= gate.radius
    strained = (abs(Z.columns(gate.numeric) @ gate.axes) / gate.spans > 1).any()
    return distance, (distance <= gate.radius) & ~strained


def _error_scale(own: ErrorScale, X: Value, signals: dict[str, Value]) -> Value:
    ranks = stacked(
        [
            _interpolated(signals[name], *rank_marks(knots))
            for name, knots in zip(own.names, own.knots, strict=True)
        ]
    )
    centred = 2 * ranks - 1
    terms = stacked([centred, centred * centred - 1 / 3, centred * centred * centred - 0.6 * centred])
    level = terms @ own.trend[1:, None] + float(own.trend[0])
    return (
        (regressors.trees(own.forest, stacked([X, ranks])) + 1e-3) ** 0.7
        * (0.3 * level).map("Exp")
        * own.unit
    )


def _interpolated(value: Value, marks: Array, ranks: Array) -> Value:
    if len(marks) == 1:
        return value.map("IsNaN").cast() * 0 + float(ranks[0])
    return ((value - marks[:-1]) / np.diff(marks)).clip(0, 1) @ np.diff(ranks)[:, None] + float(ranks[0])


def _decide(head: Head, rows: _Assessed, inputs: Inputs) -> dict[str, Value]:
    policy, model = head.policy, head.model
    policies: Any = policy.policies if isinstance(policy, PerSegment) else [policy]
    if not isinstance(policies[0], Threshold | Margins):
        raise NotPortableError(f"a {type(policies[0]).__name__}")

    def setting(values: list[float], unseen: float) -> Any:
        """A number that each segment's policy has, for each row."""
        return (
            codes.looked_up(np.append(np.array(values)[policy.homes], unseen))
            if isinstance(policy, PerSegment)
            else values[0]
        )

    if isinstance(policy, PerSegment):
        codes = inputs.segment(model.schema, policy.segments, rows.prediction)
    uncertainty, extra = rows.familiar.pick(rows.score, math.inf), {}
    if isinstance(policies[0], Threshold):
        accepted = uncertainty <= setting([own.threshold for own in policies], -math.inf)
    else:
        limit = policies[0].promise.limit
        below, above = (
            (limit.at_least - rows.prediction) / rows.scale,
            (rows.prediction - limit.at_most) / rows.scale,
        )
        outside = below.at_least(above) + (1 + (-abs(below - above)).map("Exp")).map("Log")
        met, loosest = (
            (below <= 0) & (above <= 0),
            [setting([own.thresholds[side] for own in policies], -math.inf) for side in (0, 1)],
        )
        passes, fails = (
            rows.familiar & met & (outside <= loosest[0]),
            rows.familiar & ~met & (-outside <= loosest[1]),
        )
        accepted = passes | fails
        extra["verdict"] = (
            (passes.cast() + 2 * fails.cast()).cast(np.int64).looked_up(np.array(["", *VERDICTS], object))
        )
    half = (
        accepted.pick(*(setting([own.widths[side] for own in policies], math.inf) for side in (0, 1)))
        * rows.scale
    )
    return {
        "prediction": accepted.pick(rows.prediction, math.nan),
        "accepted": accepted,
        "lower": rows.familiar.pick((rows.prediction - half).clip(*model.range), -math.inf),
        "upper": rows.familiar.pick((rows.prediction + half).clip(*model.range), math.inf),
        "uncertainty": uncertainty,
        "familiar": rows.familiar,
    } | extra
