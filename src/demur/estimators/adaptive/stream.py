"""The state of an adaptive model."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from demur._utils import Array, Foreign
from demur._utils.progress import report
from demur.estimators import flow
from demur.estimators.adaptive.follower import Follower
from demur.estimators.adaptive.journal import Journal
from demur.estimators.adaptive.labels import Counted
from demur.estimators.certified import learner_for
from demur.estimators.decisions import Decisions
from demur.estimators.life import Assessed
from demur.estimators.model import Model
from demur.promises.assessment import Assessment
from demur.tables.batch import Batch
from demur.tables.sources.origin import Origin

STEP = 24  # rows that are learned from together
_MOST_STEPS = 200  # of one update; a larger one takes larger steps


@dataclass(frozen=True)
class Stream:
    """A `State`. It refits `template`, whatever the estimator's arguments have since become.

    `first` counts the rows of the first fit, and `dry` the latest labelled rows in a row that were declined.
    """

    follower: Follower
    counted: Counted
    template: Foreign
    seed: int
    first: int
    origin: Origin
    dry: int = 0
    journal: Journal = field(default_factory=Journal, compare=False, repr=False)

    names = ()
    together = False

    @property
    def models(self) -> tuple[Model]:
        tracker = self.follower.tracker
        return (replace(tracker.model, range=tracker.range),)

    @property
    def policies(self) -> tuple[Follower]:
        return (self.follower,)

    @property
    def learned(self) -> int:
        return self.follower.ledger.rows

    def assess(self, X: Foreign, owner: str = "the model") -> list[Assessed]:
        tracker = self.follower.tracker
        batch = tracker.model.read(X, owner)
        rows, unfamiliar = tracker.assess(batch)
        return [Assessed(batch, self.follower.completed(batch, rows), unfamiliar)]

    def predict(self, X: Foreign, owner: str = "the model") -> list[Array]:
        tracker = self.follower.tracker
        prediction, unused = tracker.model.predict(batch := tracker.model.read(X, owner)), np.ones(len(batch))
        return [tracker.adjusted(batch.X, Assessment(prediction, unused, unused, unused)).rows.prediction]

    def after(self, labelled: Batch, said: Decisions) -> "Stream":
        batch, follower, count = labelled.with_truth(labelled.truth[:, 0]), self.follower, len(labelled)
        answers = np.where(said.accepted, said.prediction, np.nan)
        step, lags = max(STEP, math.ceil(count / _MOST_STEPS)), np.zeros(count)
        for start in range(0, count, step):
            some = slice(start, start + step)
            # With no record, the rows are taken to have been decided just before this update.
            then = self.learned if said.learned is None else np.median(said.learned[some])
            lags[some] = lag = int(max(follower.ledger.rows - then, 0))
            follower = follower.after(batch[some], answers[some], lag)
            report("learning", min(start + step, count), count)
        if count:
            follower = replace(follower, delay=int(lags.mean()))
        if follower.refit_pays(self.first):
            report("refitting", len(follower.tracker.history))
            tracker = follower.tracker.refitted(learner_for(self.template, self.seed), self.seed)
            follower = replace(follower, tracker=tracker)
        dry = 0 if said.accepted.any() or self.follower.paused else self.dry + count
        if dry >= 10 and count and (1 - self.follower.coverage) ** dry < 1e-4:
            remedy = "the guarantee covers nothing: label a random sample of the answers too."
            finding = f"None of the last {dry:,} labelled rows was answered."
            flow.warn([f"{finding} If only declined rows get labels, {remedy}"])
        return replace(self, follower=follower, dry=dry)
