"""The single rows that a report names: the worst misses, and the oddest."""

import numpy as np

from demur._utils import Array
from demur.estimators.model import Model
from demur.evaluation.findings import Noted
from demur.evaluation.outcome import Outcome
from demur.promises.checks import Answers

_SHOWN = 8


def worst_misses(answers: Answers, errors: Array) -> Array:
    missed = np.flatnonzero(
        answers.accepted & ~(answers.hits if answers.own_hits is None else answers.own_hits)
    )
    return missed[np.argsort(-np.nan_to_num(np.abs(errors[missed]), nan=np.inf), kind="stable")[:_SHOWN]]


def oddest(model: Model, outcome: Outcome, some: Array, leverage: Array | None) -> Array:
    """The unfamiliar rows, and then `some` by their leverage or their distance from the training rows."""
    oddness = np.where(np.isinf(outcome.uncertainty), np.inf, 0.0)
    if leverage is not None:
        oddness[some] += leverage
    elif outcome.matrix is not None and outcome.independent:
        oddness[some] += model.scorer.gate.distance(outcome.matrix[some])[0]
    order = np.argsort(-oddness, kind="stable")[:_SHOWN]
    return order[oddness[order] > 0]


def noted(answers: Answers, errors: Array, numbers: Array, rows: Array) -> list[Noted]:
    assert answers.reasons is not None
    columns = numbers, answers.y, answers.prediction, errors, answers.reasons
    return [Noted(*cells) for cells in zip(*(column[rows].tolist() for column in columns), strict=True)]
