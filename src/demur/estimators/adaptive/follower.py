"""When to answer a stream, when to pause, and how to come back.

The guarantee needs only the ledger. The rest is here to answer many rows without running into it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import starmap
from math import floor, inf

import numpy as np

from demur._utils import Array
from demur.estimators.adaptive import steering
from demur.estimators.adaptive.steering import LEAST_LEFT, MOST_RISE, PATIENCE, TRIAL, Account
from demur.estimators.adaptive.tracker import Tracker
from demur.estimators.adaptive.window import ROWS, LatestErrors, Terms, Window
from demur.promises.assessment import NOISY, Assessment
from demur.promises.baseline import Baseline, Guess, nearest_to
from demur.promises.ledger import Ledger, RunningPromise, running_sum
from demur.promises.limit import BORDERLINE, VERDICTS, Limit
from demur.promises.policy import Claim, Ruling
from demur.promises.segments import Segments
from demur.promises.tolerance import Band
from demur.tables.batch import Batch
from demur.tables.columns.names import listing
from demur.tables.encoded import Reason, reasons
from demur.tables.truth import Truth

PAUSED = Reason("paused", "it has missed too many of the latest labelled rows, and waits for better ones")
_ALARM, _CALM = 15.0, 3.0
_PROBATION = 1_500  # the rows after a break for which the model from before it is kept


@dataclass(frozen=True)
class Anchor:
    """The tracker as it was after so many `rows`, when all was well, and the pressure then."""

    tracker: Tracker
    rows: int
    pressure: float


@dataclass(frozen=True)
class Pause:
    """A pause of so many `rows`, in which `late` misses were counted.

    `live` and `frozen` are the latest results of the tracker and of the anchor. It is `severe` once the
    anchor has been far off on most rows, and a `rupture` if on nearly all.
    """

    live: Window
    frozen: Window
    rows: int = 0
    late: int = 0
    severe: bool = False
    rupture: bool = False


@dataclass(frozen=True)
class Follower:
    """The `Policy` of a stream. It never changes: each step returns another.

    Attributes
    ----------
    goal, segments : as in `Terms`
    ledger : of all the answers together
    room : the most rows of history
    pressure : the debt, fading with time, which lowers the miss rate aimed at
    rise : how far the debt is above its lowest since the last pause
    alarm : the same for all familiar rows, answered or not, against being far off much more than usual
    probation : the count of rows until which the anchor stays as it is
    accounts : one for each part, if the promise has several
    delay : the labels that came between a row's decision and its own, on average in the latest update
    """

    goal: Band | Limit
    ledger: Ledger
    tracker: Tracker
    anchor: Anchor
    room: int
    pressure: float = 0.0
    rise: float = 0.0
    alarm: float = 0.0
    pause: Pause | None = None
    probation: int = 0
    segments: Segments | None = None
    accounts: tuple[Account, ...] = ()
    delay: int = 0

    @classmethod
    def start(cls, terms: Terms, reliability: tuple[float, ...], tracker: Tracker, room: int) -> "Follower":
        """`reliability` has a share for each of the terms' sides."""
        accounts = tuple(Account(Ledger(reliability[i % terms.sides])) for i in range(len(terms.labels)))
        whole, anchor = Ledger(min(reliability)), Anchor(tracker, 0, 0.0)
        return cls(terms.goal, whole, tracker, anchor, room, segments=terms.segments, accounts=accounts)

    @property
    def terms(self) -> Terms:
        return Terms(self.goal, self.segments)

    @property
    def ledgers(self) -> dict[str, Ledger]:
        return {
            label: account.ledger for label, account in zip(self.terms.labels, self.accounts, strict=True)
        }

    @property
    def paused(self) -> bool:
        return self.pause is not None or self.ledger.spent

    @property
    def paused_parts(self) -> list[str]:
        """Those that have stopped by themselves, while the others go on."""
        parts = zip(self.terms.labels, self.accounts, strict=True)
        return [label for label, account in parts if account.waited is not None]

    @property
    def spare(self) -> int:
        """The misses in a row that would stop the tightest part, by its ledger or as a bad run."""
        if self.paused or self.paused_parts:
            return 0
        parts: Sequence[Account | Follower] = self.accounts or [self]
        rooms = (
            min(p.ledger.left, MOST_RISE - p.rise + p.ledger.reliability) / p.ledger.reliability
            for p in parts
        )
        return floor(min(rooms))

    @property
    def outlook(self) -> str:
        if self.paused or self.paused_parts:
            part = "" if self.paused else f" for {listing(self.paused_parts, 3)}"
            return f"It has paused{part}, until later labels show it right again."
        return f"It would pause after {self.spare:,} more misses in a row."

    @cached_property
    def thresholds(self) -> Array:
        """For each part, the greatest of `Terms.scores` that is answered."""
        terms, window, thresholds = self.terms, self.tracker.window, np.full(len(self._stopped), -inf)
        for part in np.flatnonzero(~self._stopped).tolist():
            account = self.accounts[part] if self.accounts else self
            delay = round(self.delay * account.ledger.rows / max(self.ledger.rows, 1))
            guide = window.guiding(part, terms.sides)
            thresholds[part] = steering.steered(guide, terms.size, account.ledger, account.pressure, delay)
        return thresholds

    @property
    def coverage(self) -> float:
        return float(self._answered[-ROWS:].mean()) if len(self.tracker.window) else 0.0

    def completed(self, batch: Batch, rows: Assessment) -> Assessment:
        """What the tracker says of rows, with their segments and their distribution."""
        likely = self._errors(rows, self.terms.scores(rows), self.tracker.range)
        return self.terms.placed(self.tracker.model.schema, batch, replace(rows, distribution=likely))

    def rule(self, rows: Assessment) -> Ruling:
        parts = self.terms.parts(rows)
        accepted = self.terms.scores(rows) <= self.thresholds[parts]
        stopped, verdict = self._stopped[parts], None
        widths = self.tracker.window.widths(self._answered, self.ledger.reliability)
        if isinstance(self.goal, Limit):
            verdict = np.array(["", *VERDICTS], dtype=object)[accepted * (1 + parts % 2)]
        why = np.where(stopped, reasons(1, PAUSED), reasons(1, NOISY if verdict is None else BORDERLINE))
        chance = None if rows.distribution is None else self.goal.chance(rows.distribution, rows.prediction)
        return Ruling(accepted, why, np.where(stopped, inf, np.where(accepted, *widths)), verdict, chance)

    @property
    def promise(self) -> RunningPromise:
        whole, scope, caught = self.ledger.reliability, "", None
        if self.segments:
            scope = f"each {'value' if self.segments.edges is None else 'band'} of {self.segments.name!r}"
        if isinstance(self.goal, Band):
            return RunningPromise(self.goal, whole, self.coverage, scope, baseline=self._baseline)
        latest, answered = self.tracker.window[-ROWS:], self._answered[-ROWS:]
        failed = latest.part % 2 == 1
        if (bad := failed == (latest.needed == 0)).any():
            caught = float((answered & failed)[bad].mean())
        passes, fails = (account.ledger.reliability for account in self.accounts[:2])
        return RunningPromise(self.goal, (passes, fails), self.coverage, scope, caught, self._baseline)

    @cached_property
    def _baseline(self) -> Baseline | None:
        """On the latest labelled rows. The last value is as late as the labels have been."""
        correction, history, lag = self.tracker.correction, self.tracker.history.y, self.delay + 1
        if (count := min(len(correction.ratio), len(history) - lag, ROWS)) <= 0:
            return None
        truth, errors = Truth(history[-count:]), (correction.ratio * correction.scale)[-count:]
        guesses = {"the mean": np.full(count, history.mean()), "the last value": history[-count - lag : -lag]}
        guess = nearest_to(truth.value, list(starmap(Guess, guesses.items())))
        baseline = Baseline.of(guess, truth, truth.value + errors, np.ones(count, dtype=bool))
        reliability = self.ledger.reliability if isinstance(self.goal, Band) else None
        return baseline and baseline.judged(self.goal.right(truth, guess.values), reliability)

    def right(self, truth: Truth, rows: Assessment) -> Array:
        return self.goal.right(truth, rows.prediction)

    def claims(self, rows: Assessment) -> list[Claim]:
        parts, ledgers = self.terms.parts(rows), self.ledgers.items()
        return [Claim(label, parts == i, ledger.reliability) for i, (label, ledger) in enumerate(ledgers)]

    def after(self, batch: Batch, answers: Array, lag: int) -> "Follower":
        """Take labelled rows that were decided `lag` labels ago. `answers` has NaN where it declined."""
        terms, answered = self.terms, ~np.isnan(answers)
        wrong = ~self.goal.right(batch.truth, np.nan_to_num(answers))
        missed = wrong[answered]
        excess, ledger = missed - (1 - self.ledger.reliability), self.ledger.after(len(batch), missed)
        tracker, results = self.tracker.after(batch, terms, lag, self.room)
        usual, familiar = terms.share_far_off(self.anchor.tracker.window), results.familiar
        now = replace(
            self,
            ledger=ledger,
            tracker=tracker,
            pressure=steering.pressure_after(self.pressure, len(batch), excess),
            rise=0.0 if self.segments else running_sum(self.rise, excess, 0.0),
            alarm=running_sum(self.alarm, terms.far_off(familiar) - (usual + 0.4 * (1 - usual)), 0.0),
            accounts=self._accounts_after(batch, answers, wrong, results, tracker.window),
        )
        if self.pause is not None:
            return now.waiting(batch, familiar, int(missed.sum()), lag)
        if now.rise > MOST_RISE or now.alarm > _ALARM or ledger.spent:
            paused = replace(now, pause=Pause(Window.empty(), Window.empty()))
            return paused.waiting(batch, familiar, steering.overshoot(ledger, now.rise, missed), lag)
        if now.alarm < _CALM and ledger.rows >= self.probation:
            return replace(now, anchor=Anchor(tracker, ledger.rows, now.pressure))
        return now

    def refit_pays(self, first: int) -> bool:
        """Not while the latest labels are in doubt, unless they are all that there is to go on."""
        doubtful = self.alarm >= _CALM if self.pause is None else self.pause.severe and not self.pause.rupture
        return self.tracker.refit_pays(first) and (not doubtful or self.tracker.since[0] > _PROBATION)

    def waiting(self, batch: Batch, results: Window, late: int, lag: int) -> "Follower":
        """Judge the answers that were not given, and resume if they are good again."""
        old = self.pause
        assert old is not None
        terms, anchor, tracker = self.terms, self.anchor, self.tracker
        live = (old.live + results)[-TRIAL:]
        frozen = (old.frozen + anchor.tracker.replayed(batch, terms, lag))[-TRIAL:]
        usual, judged = terms.share_far_off(anchor.tracker.window), frozen.familiar
        worse = np.nan  # from 0, where the anchor does as it did, to 1, where it is far off on every row
        if len(judged) >= TRIAL / 4:
            worse = (terms.share_far_off(judged) - usual) / max(1 - usual, 0.05)
        rupture = old.rupture or (worse > 0.9 and len(judged) == TRIAL and old.rows > 2 * TRIAL)
        severe = old.severe or worse > 0.6
        pause = Pause(live, frozen, old.rows + len(batch), old.late + late, severe, rupture)
        if (severe or self.ledger.rows < self.probation) and worse < 0.15 and len(frozen) == TRIAL:
            # The world is as it was, so what was learned in between is best forgotten.
            cleared = replace(pause, severe=False, rupture=False)
            back = replace(self, tracker=anchor.tracker, pressure=anchor.pressure, pause=cleared, probation=0)
            return back.resumed()
        recovered = steering.recovered(live, terms.size, 1 - self.ledger.reliability)
        if (rupture and not old.rupture) or (recovered and worse > 0.9 and not rupture):
            # The old rows say nothing of the new ones.
            history = tracker.history.latest(min(pause.rows, self.ledger.rows - anchor.rows) // 2)
            tracker, pause = replace(tracker, history=history), replace(pause, rupture=True)
        if not recovered or (severe and worse < 0.6 and pause.rows < _PROBATION):
            return replace(self, tracker=tracker, pause=pause)
        afresh = pause.rupture or pause.rows > PATIENCE
        tracker = replace(tracker, window=live if afresh else (anchor.tracker.window + live).latest())
        probation = self.ledger.rows + _PROBATION if pause.rupture else self.probation
        return replace(self, tracker=tracker, pause=pause, probation=probation).resumed()

    def resumed(self) -> "Follower":
        assert self.pause is not None
        if (ledger := steering.excused(self.ledger, self.pause.rows, self.pause.late)).left < LEAST_LEFT:
            return replace(self, ledger=ledger)
        return replace(self, ledger=ledger, pause=None, rise=0.0, alarm=0.0)

    @cached_property
    def _errors(self) -> LatestErrors:
        return LatestErrors.of(self.tracker.window[-ROWS:])

    @property
    def _stopped(self) -> Array:
        """For each part. A part whose ledger is spent is always waiting."""
        return np.array([account.waited is not None for account in self.accounts] or [False]) | self.paused

    @property
    def _answered(self) -> Array:
        """The rows of the window that would be answered now."""
        window = self.tracker.window
        return window.score <= self.thresholds[window.part]

    def _accounts_after(
        self, batch: Batch, answers: Array, wrong: Array, results: Window, window: Window
    ) -> tuple[Account, ...]:
        if not self.accounts:
            return ()
        # An answer belongs to the part that it was in when it was given.
        answered, accounts, terms = ~np.isnan(answers), list(self.accounts), self.terms
        said = Assessment(np.nan_to_num(answers), results.score, results.score, answered)
        parts = np.where(
            answered, terms.parts(terms.placed(self.tracker.model.schema, batch, said)), results.part
        )
        for part in np.unique(parts).tolist():
            rows, latest = parts == part, window[window.part == part]
            accounts[part] = accounts[part].after(int(rows.sum()), wrong[rows & answered], latest, terms.size)
        return tuple(accounts)
