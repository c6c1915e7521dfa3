"""The last step of training: a distribution for each row, and answers that are aimed at the request."""

from dataclasses import replace

import numpy as np

from demur._utils.progress import report
from demur.estimators.learners.learner import Training
from demur.estimators.model import Trained, as_new, with_distribution
from demur.estimators.scores.forecaster import MOST_FEATURES, Forecaster
from demur.estimators.scores.goal import Goal
from demur.solvers.rows import sample_positions
from demur.solvers.trees.growth import LEAF

_MOST_ROWS = 12_000


def forecasting(trained: Trained, training: Training, goal: Goal | None, worst_case: bool) -> Trained:
    """With `worst_case`, a row whose value is only a limit counts as a miss, which no distribution shows."""
    model, rows, seed = trained.model, trained.held_out, training.seed
    batch, units = training.batch[trained.index], training.units[trained.index]
    report("learning what is likely", len(rows))
    # Of many features, the forests read those that the expected error depends on most.
    forest, width = model.scorer.error_scale.forest, batch.X.shape[1]
    uses = np.bincount(forest.feature[forest.cut != LEAF], minlength=width)[:width]
    features = np.sort(np.argsort(-uses, kind="stable")[:MOST_FEATURES])
    # Of many rows, whole groups teach them, and the rest are as good as held out.
    share = round(units.count * min(_MOST_ROWS / len(rows), 1))
    teaches = np.isin(units.codes, sample_positions(units.count, max(share, 2), seed))
    some, rest = np.flatnonzero(teaches), np.flatnonzero(~teaches)
    forecaster, likely = Forecaster.learn(
        batch.X[some], batch.rows.y[some], rows[some], features, model.range, units[some].codes, seed
    )
    parts = [with_distribution(rows[some], likely)]
    if len(rest):
        parts.append(with_distribution(rows[rest], forecaster(batch.X[rest], rows[rest])))
    if worst_case and batch.truth.censored.any():
        goal = None
    if goal:
        goal, parts[0] = goal.settled(
            parts[0], batch.truth[some], forecaster.common_values, units[some].codes, seed
        )
        parts[1:] = map(goal, parts[1:])
    model = replace(model, forecaster=forecaster, goal=goal)
    held_out = model.placed(batch, type(rows).join(parts)[np.argsort(np.r_[some, rest])])
    return replace(trained, model=model, held_out=held_out, as_new=as_new(model, batch, units, held_out))
