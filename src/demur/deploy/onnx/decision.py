"""The gate, the score, the distribution and the policy as a graph."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from operator import mul

import numpy as np

from demur.deploy.modelfile.stand_ins import OffsetModel
from demur.deploy.onnx import regressors
from demur.deploy.onnx.graph import Graph, NotPortableError, Operand, Value, stacked, where
from demur.deploy.onnx.inputs import Inputs
from demur.estimators.arguments import Range
from demur.estimators.fitted import FixedState, TargetState, jointly
from demur.estimators.model import Model
from demur.estimators.scores.forecaster import NEAREST, PULL, STEPS, Goal, Neighbours, leaf_order
from demur.estimators.scores.scorer import ErrorScale, Gate, rank_marks, trend_terms
from demur.promises.assessment import Assessment
from demur.promises.clustered import PerNovelty
from demur.promises.distribution import Histograms, rounded_outwards
from demur.promises.limit import VERDICTS, Margins
from demur.promises.policy import NO_POLICY, Policy, Threshold
from demur.promises.segments import UNSEEN, PerSegment
from demur.promises.shift import Unreached
from demur.promises.tolerance import Band

# Each row's distribution, and the answer that is likeliest to be right, as a graph.


def forecast(model: Model, X: Operand, rows: Operand) -> Assessment:
    """The rows with their distribution, and with the answers and risks of the model's goal."""
    if (forecaster := model.forecaster) is None:
        return model.aimed(rows, None)
    table = stacked([X.columns(forecaster.features), rows.prediction, np.log(rows.scale)])
    spread = forecaster.unit * (rows.scale / forecaster.unit) ** forecaster.power
    errors, values, weight = forecaster.errors, forecaster.values, forecaster.weight
    parts = [
        Histograms(
            errors.knots, _levels(errors, table), rows.prediction + forecaster.lean, spread, 1 - weight
        )
    ]
    if values:
        parts.append(Histograms(values.knots, _levels(values, table), np.zeros(1), np.ones(1), weight))
    likely: Operand = _Mixture(X.graph, rows.prediction, tuple(parts), forecaster.support, forecaster.whole)
    return replace(model, goal=model.goal and _Goal(**vars(model.goal))).aimed(rows, likely)


def _levels(neighbours: Neighbours, table: Operand) -> Operand:
    if (forest := neighbours.forest) is None:
        return np.isnan(table.columns([0])) * 0 + neighbours.pooled
    by_tree = regressors.by_tree(forest, table, leaf_order(forest)).looked_up(neighbours.by_leaf)
    return table.graph.op("ReduceMean", by_tree, np.array([1]), keepdims=0)


@dataclass(frozen=True)
class _Mixture:
    """What a decision asks of a `Distribution`."""

    graph: Graph
    mean: Operand
    parts: tuple[Histograms, ...]
    support: Range
    whole: bool

    def probability(self, *, at_least: Operand, at_most: Operand) -> Operand:
        at_least, at_most = rounded_outwards(at_least, at_most) if self.whole else (at_least, at_most)
        return (self._below(at_most, strict=False) - self._below(at_least, strict=True)).clip(0, 1)

    def rough_quantiles(self, *levels: float) -> list[Operand]:
        return list(map(self._rough_quantile, levels))

    def _rough_quantile(self, level: float) -> Operand:
        mean: Operand = sum(part.weight * _quantile(part, level) for part in self.parts)
        return mean.clip(*self.support)

    def _below(self, values: Operand, strict: bool) -> Operand:
        values = (np.isnan(self.parts[0].shift) * 0 + values).clip(-1e200, 1e200)  # a limit gets a row each
        chance: Operand = sum(part.weight * _cdf(part, values, strict) for part in self.parts)
        low, high = self.support
        under, over = (values <= low, values > high) if strict else (values < low, values >= high)
        return where(over, 1, where(under, 0, chance.clip(0, 1)))


def _cdf(part: Operand, values: Operand, strict: bool) -> Operand:
    knots, placed = part.knots, (values - part.shift) / part.scale
    before = _searched(knots, placed, strict).clip(1, len(knots) - 1) - 1
    share = ((placed - before.looked_up(knots)) / before.looked_up(np.maximum(np.diff(knots), 1e-100))).clip(
        0, 1
    )
    low, high = part.levels.along(before), part.levels.along(before + 1)
    return low + share * (high - low)


def _quantile(part: Operand, level: float) -> Operand:
    after = (part.levels < level).reduce().clip(1, len(part.knots) - 1)
    low, high = (after - 1).looked_up(part.knots), after.looked_up(part.knots)
    reached = part.levels.along(after - 1)
    share = ((level - reached) / np.maximum(part.levels.along(after) - reached, 1e-300)).clip(0, 1)
    return part.shift + part.scale * where(share < 1, low + share * (high - low), high)


def _searched(ascending: Operand, values: Operand, strict: bool) -> Operand:
    """How many of the `ascending` numbers are below each value or, unless `strict`, equal to it."""
    each = values.reshape(0, -1, 1)
    passed = each > ascending if strict else each >= ascending
    return values.graph.op("ReduceSum", passed.cast(), np.array([2]), keepdims=0)


class _Goal(Goal):
    def _likeliest(self, rows: Operand) -> Operand:
        band, likely, mean = self.criterion, rows.distribution, rows.prediction
        assert isinstance(band, Band)
        low, high = band.truths(median := likely.rough_quantiles(0.5)[0])
        half, centred = (high - low) / 2, 2 * median - (low + high) / 2
        tried = [mean, centred + half * STEPS]
        if self.anchors is not None:
            places = _searched(self.anchors, centred, strict=True) + NEAREST
            tried.append(places.clip(0, len(self.anchors) - 1).looked_up(self.anchors))
        answers = stacked(tried).clip(*likely.support)
        merit = band.chance(likely, answers) - PULL * abs(answers - mean) / np.maximum(half, 1e-100)
        return answers.along(likely.graph.op("ArgMax", np.floor(merit * 1e9 + 0.5), axis=1))


# The gate, the score and the policy as a graph.

# The output `reason` is a place in this list. Programs rely on the places, so a new kind goes last.
REASONS = ("", "noisy", "borderline", "unfamiliar", "unreadable", "uncertified")
_TYPES = {"accepted": bool, "familiar": bool, "verdict": object, "reason": np.int32}
_YIELDING = ("reason", "probability", "promise", "metadata")


def graph_of(state: FixedState, texts: dict[str, str]) -> Graph:
    """`texts` are outputs that never change."""
    graph, heads = Graph(), state.heads
    inputs = Inputs(graph, heads[0].model.schema)
    assessed, unreadable = zip(*(_assess(head.model, inputs) for head in heads), strict=True)
    if state.together:
        assessed = tuple(jointly(assessed, state.target_scales))
    decided = [_decide(*target, inputs) for target in zip(heads, assessed, unreadable, strict=True)]
    if state.together and "probability" in decided[0]:
        chance = reduce(mul, (outputs["probability"] for outputs in decided))
        decided = [outputs | {"probability": chance} for outputs in decided]
    for name in decided[0]:
        value, width = stacked([outputs[name] for outputs in decided]), len(heads) if len(heads) > 1 else None
        graph.output(output_name(name, graph.takes), value, _TYPES.get(name, float), width)
    for name, text in texts.items():
        graph.text(output_name(name, graph.takes), text)
    return graph


def output_name(name: str, is_input: Callable[[str], bool]) -> str:
    """Tables often have a column with one of these names, and it keeps that."""
    return f"{name}_" if name in _YIELDING and is_input(name) else name


def _assess(model: Model, inputs: Inputs) -> tuple[Assessment, Value]:
    """As `Model.assess`, with values in place of arrays. Also mark the rows that cannot be read."""
    scorer = model.scorer
    if callable(scorer.ranking.by):
        raise NotPortableError("a function given as rank_by", "Leave rank_by at 'auto'.")
    read = inputs.read(model.schema)
    X = read.X.clip(-1e100, 1e100)
    signals = regressors.signals(model.predictor.estimator, X, scorer.reads_leverage)
    prediction = signals["prediction"] = signals["prediction"].clip(*model.range)
    signals["distance"], near = _gate(scorer.gate, X)
    familiar = read.familiar & near & ~np.isinf(stacked(list(signals.values()))).any()
    new: Operand = None
    if model.links:
        new = signals["novelty"] = sum(
            inputs.is_new(model.schema, link) * 2.0**j for j, link in enumerate(model.links)
        )
    scale = _error_scale(scorer.error_scale, X, signals) * scorer.ranking.multiplier(signals)
    if isinstance(model, OffsetModel):
        codes = inputs.codes(model.schema, model.offsets.column, list(model.offsets.levels))
        prediction = (prediction + codes.looked_up(np.append(model.offsets.shifts, 0.0))).clip(*model.range)
    if model.unreached:
        familiar &= ~_in_a_box(model.unreached, X)
    rows = Assessment(prediction, scale, scorer.ranking(X, signals, scale), familiar, novelty=new)
    return forecast(model, X, rows), read.unreadable


def _in_a_box(boxes: Unreached, X: Operand) -> Operand:
    values = stacked([X, X @ boxes.direction]).columns(boxes.feature)
    return (((values - boxes.cut) * boxes.sign <= 0) @ boxes.membership == 0).any()


def _gate(gate: Gate, X: Operand) -> tuple[Operand, Operand]:
    Z = (X - gate.mean) / gate.unit
    # The nearest row is found by a product, and measured to by differences, which lose no digits.
    closest = X.graph.op("ArgMin", regressors.squared_distances(Z, gate.reference), axis=1, keepdims=0)
    distance = np.sqrt(np.square(Z - closest.looked_up(gate.reference)).reduce())
    strains = [subspace.strain(X) for subspace in gate.subspaces]
    strains += [abs(Z.columns(gate.numeric) @ gate.axes) / gate.spans] if len(gate.numeric) else []
    near = distance <= gate.radius
    return distance, near & ~(stacked(strains) > 1).any() if strains else near


def _error_scale(scale: ErrorScale, X: Value, signals: dict[str, Operand]) -> Operand:
    knots = zip(scale.names, scale.knots, strict=True)
    ranks: Operand = stacked([np.interp(signals[name], *rank_marks(marks)) for name, marks in knots])
    # The trend is a cubic in each rank, so four values of its terms give their coefficients.
    points = np.linspace(0, 1, 4)
    cubics = np.linalg.solve(np.vander(points, increasing=True), trend_terms(points[:, None])[:, 1:])
    weights = cubics @ scale.trend[1:].reshape(3, -1)
    powers = stacked([ranks, ranks * ranks, ranks * ranks * ranks])
    level = powers @ weights[1:].ravel() + (scale.trend[0] + weights[0].sum())
    return scale._combine(level, regressors.trees(scale.forest, stacked([X, ranks])))  # noqa: SLF001


def _decide(head: TargetState, rows: Assessment, unreadable: Value, inputs: Inputs) -> dict[str, Operand]:
    """As `Policy.rule` and then `Decisions.of`."""
    policy, model, kinds = head.policy, head.model, _kinds_of_row(head)
    policies: Operand = [_followed(policy, *kind) for kind in kinds]
    codes: Operand = rows.novelty
    if isinstance(policy, PerSegment):
        segment = inputs.segment(model.schema, policy.segments, rows.prediction).cast() - UNSEEN
        codes = segment * 2.0 ** len(model.links) + (0 if codes is None else codes)

    def setting(value: Callable[[Operand], float]) -> Operand:
        """A number of the policy that each row follows."""
        values = np.array(list(map(value, policies)), dtype=float)
        return values[0] if codes is None else codes.looked_up(values)

    def why(prediction: float) -> Operand:
        """The policy's own reason to decline a familiar row."""
        ones, (segments, novelties) = np.ones(len(kinds)), np.array(kinds).T
        ruling = policy.rule(Assessment(prediction * ones, ones, ones, ones > 0, segments, novelty=novelties))
        places = np.array([REASONS.index(reason.kind) for reason in ruling.reason], dtype=float)
        return places[0] if codes is None else codes.looked_up(places)

    extra = {}
    if isinstance(policies[0], Threshold):
        accepted: Operand = rows.uncertainty <= setting(lambda each: each.threshold)
        refusal, band = why(0.0), policies[0].promise.band
        if rows.distribution is not None:
            under = setting(lambda each: each.promise.band.sides[0])
            over = setting(lambda each: each.promise.band.sides[1])
            chance = Band((under, over), band.relative).chance(rows.distribution, rows.prediction)
            bounded = rows.familiar & (np.minimum(under, over) < math.inf)
            extra["probability"] = where(bounded, model.chance(chance), math.nan)
    else:
        limit = policies[0].promise.limit
        passes = limit.rank(0, rows) <= setting(lambda each: each.thresholds[0])
        fails = limit.rank(1, rows) <= setting(lambda each: each.thresholds[1])
        accepted, ends = passes | fails, (limit.at_least, limit.at_most)
        extra["verdict"] = (passes + 2 * fails).looked_up(np.array(["", *VERDICTS], object))
        if rows.distribution is not None:
            chance = limit.chance(rows.distribution, rows.prediction)
            extra["probability"] = where(rows.familiar, model.chance(chance), math.nan)
        inside = ends[0] if math.isfinite(ends[0]) else ends[1]
        outside = np.nextafter(inside, -math.inf if inside == ends[0] else math.inf)
        refusal = where(limit.met(rows.prediction), why(inside), why(outside))
    widths = setting(lambda each: each.widths[0]), setting(lambda each: each.widths[1])
    width: Operand = where(accepted, *widths)
    lower, upper = rows.interval(width, model.range)
    strange = where(unreadable, REASONS.index("unreadable"), REASONS.index("unfamiliar"))
    return {
        "prediction": where(accepted, rows.prediction, math.nan),
        "accepted": accepted,
        "lower": lower,
        "upper": upper,
        "uncertainty": rows.uncertainty,
        "familiar": rows.familiar,
        **extra,
        "reason": where(accepted, 0, where(rows.familiar, refusal, strange)).cast(np.int32),
    }


def _kinds_of_row(head: TargetState) -> list[tuple[int, int]]:
    """Each segment, from one that is new, with each novelty."""
    segments = range(UNSEEN, len(head.policy.policy_of)) if isinstance(head.policy, PerSegment) else [0]
    return list(product(segments, range(2 ** len(head.model.links))))


def _followed(policy: Policy, segment: int, novelty: int, declined: bool = False) -> Threshold | Margins:
    """The policy that decides such a row in the end. With none, it is the first, made to decline all."""
    if isinstance(policy, PerSegment | PerNovelty):
        by_segment = isinstance(policy, PerSegment)
        place = np.append(policy.policy_of, NO_POLICY)[segment if by_segment else novelty]
        return _followed(policy.policies[max(place, 0)], segment, novelty, declined or place == NO_POLICY)
    if not isinstance(policy, Threshold | Margins):
        raise NotPortableError(f"a {type(policy).__name__}")
    if not declined:
        return policy
    if isinstance(policy, Threshold):
        return replace(policy, threshold=-math.inf, widths=(math.inf, math.inf))
    return replace(policy, thresholds=(-math.inf, -math.inf), widths=(math.inf, math.inf))
