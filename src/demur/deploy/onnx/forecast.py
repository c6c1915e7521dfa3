"""Each row's distribution, and the answer that is likeliest to be right, as a graph."""

from dataclasses import dataclass

import numpy as np

from demur.deploy.onnx import regressors
from demur.deploy.onnx.graph import Graph, Operand, stacked, where
from demur.estimators.arguments import Range
from demur.estimators.model import Model, with_distribution
from demur.estimators.scores.goal import NEAREST, PULL, STEPS, Goal
from demur.estimators.scores.neighbours import Neighbours, leaf_order
from demur.promises.assessment import Assessment
from demur.promises.distribution import Histograms
from demur.promises.tolerance import Band


def forecast(model: Model, X: Operand, rows: Operand) -> Assessment:
    """The rows with their distribution, and with the answers and risks of the model's goal."""
    if (forecaster := model.forecaster) is None:
        return rows
    table = stacked([X.columns(forecaster.features), rows.prediction, np.log(rows.scale)])
    spread = forecaster.unit * (rows.scale / forecaster.unit) ** forecaster.power
    errors, values, weight = forecaster.errors, forecaster.values, forecaster.weight
    parts = [Histograms(errors.knots, _levels(errors, table), rows.prediction, spread, 1 - weight)]
    if values:
        parts.append(Histograms(values.knots, _levels(values, table), np.zeros(1), np.ones(1), weight))
    likely: Operand = _Mixture(X.graph, tuple(parts), forecaster.support)
    rows = with_distribution(rows, likely)
    return _Goal(**vars(model.goal))(rows) if model.goal else rows


def _levels(neighbours: Neighbours, table: Operand) -> Operand:
    if (forest := neighbours.forest) is None:
        return np.isnan(table.columns([0])) * 0 + neighbours.pooled
    by_tree = regressors.by_tree(forest, table, leaf_order(forest)).looked_up(neighbours.by_leaf)
    return table.graph.op("ReduceMean", by_tree, np.array([1]), keepdims=0)


@dataclass(frozen=True)
class _Mixture:
    """What a decision asks of a `Distribution`."""

    graph: Graph
    parts: tuple[Histograms, ...]
    support: Range

    def probability(self, *, at_least: Operand, at_most: Operand) -> Operand:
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
