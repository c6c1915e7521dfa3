"""When to answer a stream, when to pause, and how to come back.

The guarantee needs only the ledger. The rest is here to answer many rows without running into it.
"""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from demur._utils import Array
from demur.estimators.adaptive.tracker import Tracker
from demur.estimators.adaptive.window import Window
from demur.promises.assessment import NOISY, Assessment
from demur.promises.ledger import CREDIT, Ledger, RunningPromise, running_sum
from demur.promises.policy import Claim, Ruling
from demur.promises.tolerance import Band
from demur.tables.batch import Batch
from demur.tables.encoded import Reason, reasons
from demur.tables.truth import Truth

PAUSED = Reason("paused", "it has missed too many of the latest labelled rows, and waits for better ones")
_MOST_RISE = 15.0  # the misses beyond the promised share, in one run, that pause it
_ALARM, _CALM = 15.0, 3.0
_TRIAL = 72  # the rows by which a paused model is judged
_PATIENCE = 300  # the rows of a pause before late misses are written off
_PROBATION = 1_500  # the rows after a break for which the model from before it is kept
_PRESSURE_HALF_LIFE = 2_000


@dataclass(frozen=True)
class Anchor:
    """The tracker as it was after so many `rows`, when all was well, and the pressure then."""

    tracker: Tracker
    rows: int
    pressure: float


@dataclass(frozen=True)
class Spell:
    """A pause of so many `rows`, in which `late` misses were counted.

    `live` and `frozen` are the latest results of the tracker and of the anchor. A spell is `severe` once the
    anchor has missed most rows, and a `rupture` if it has missed nearly all.
    """

    live: Window
    frozen: Window
    rows: int = 0
    late: int = 0
    severe: bool = False
    rupture: bool = False


@dataclass(frozen=True)
class Follower:
    """The state of a stream. It never changes: each step returns another.

    Attributes
    ----------
    room : the most rows of history
    pressure : the debt, fading with time, which lowers the miss rate aimed at
    rise : how far the debt is above its lowest since the last pause
    alarm : the same for all familiar rows, answered or not, against a miss rate well above the usual one
    probation : the count of rows until which the anchor stays as it is
    """

    band: Band
    ledger: Ledger
    tracker: Tracker
    anchor: Anchor
    room: int
    pressure: float = 0.0
    rise: float = 0.0
    alarm: float = 0.0
    spell: Spell | None = None
    probation: int = 0

    @classmethod
    def start(cls, band: Band, reliability: float, tracker: Tracker, room: int) -> "Follower":
        return cls(band, Ledger(reliability), tracker, Anchor(tracker, 0, 0.0), room)

    @property
    def paused(self) -> bool:
        return self.spell is not None or self.ledger.spent

    @property
    def threshold(self) -> float:
        if self.paused:
            return -inf
        ledger, window = self.ledger, self.tracker.window
        ease = 0.9 - self.pressure / 40 - 0.15 * max(ledger.debt, 0) / ledger.allowance
        found = window.threshold(self.band.size, self._rate * float(np.clip(ease, 0.5, 1.15)))
        # A debt is repaid only by answering.
        return found if found > -inf else window.threshold(self.band.size, 0.9 * self._rate)

    @property
    def coverage(self) -> float:
        scores = self.tracker.window.score
        return float((scores <= self.threshold).mean()) if len(scores) else 0.0

    def rule(self, rows: Assessment) -> Ruling:
        accepted = rows.uncertainty <= (threshold := self.threshold)
        widths = (inf, inf) if self.paused else self.tracker.window.widths(threshold, self.ledger.reliability)
        return Ruling(
            accepted, reasons(len(rows), PAUSED if self.paused else NOISY), np.where(accepted, *widths)
        )

    @property
    def promise(self) -> RunningPromise:
        return RunningPromise(self.band.tolerance, self.band.relative, self.ledger.reliability, self.coverage)

    def right(self, truth: Truth, rows: Assessment) -> Array:
        return self.band.right(truth, rows.prediction)

    def claims(self, rows: Assessment) -> list[Claim]:
        return []

    def after(self, batch: Batch, missed: Array, lag: int) -> "Follower":
        """Take labelled rows that were decided `lag` labels ago. `missed` is for those that were answered."""
        excess, ledger = missed - self._rate, self.ledger.after(len(batch), missed)
        tracker, found = self.tracker.after(batch, self.band, lag, self.room)
        pressure = running_sum(self.pressure * 0.5 ** (len(batch) / _PRESSURE_HALF_LIFE), excess, -CREDIT)
        usual = self.anchor.tracker.window.miss_rate(self.band.size)
        alarm = running_sum(self.alarm, (found.needed > self.band.size) - (usual + 0.4 * (1 - usual)), 0.0)
        now = replace(
            self,
            ledger=ledger,
            tracker=tracker,
            pressure=pressure,
            rise=running_sum(self.rise, excess, 0.0),
            alarm=alarm,
        )
        if self.spell is not None:
            return now.waiting(batch, found, int(missed.sum()), lag)
        if now.rise > _MOST_RISE or alarm > _ALARM or ledger.spent:
            late = int(max(now.rise - _MOST_RISE, 1 - ledger.left, 0))
            paused = replace(now, spell=Spell(Window.empty(), Window.empty()))
            return paused.waiting(batch, found, min(late, int(missed.sum())), lag)
        if alarm < _CALM and ledger.rows >= self.probation:
            return replace(now, anchor=Anchor(tracker, ledger.rows, pressure))
        return now

    def refit_pays(self, first: int) -> bool:
        """Not while the latest labels are in doubt, unless they are all that there is to go on."""
        doubtful = self.alarm >= _CALM if self.spell is None else self.spell.severe and not self.spell.rupture
        return self.tracker.refit_pays(first) and (not doubtful or self.tracker.since[0] > _PROBATION)

    @property
    def _rate(self) -> float:
        return 1 - self.ledger.reliability

    def waiting(self, batch: Batch, found: Window, late: int, lag: int) -> "Follower":
        """Judge the answers that were not given, and resume if they are good again."""
        old = self.spell
        assert old is not None
        size, anchor, tracker = self.band.size, self.anchor, self.tracker
        live = (old.live + found)[-_TRIAL:]
        frozen = (old.frozen + anchor.tracker.replayed(batch, self.band, lag))[-_TRIAL:]
        usual, judged = anchor.tracker.window.miss_rate(size), frozen[np.isfinite(frozen.score)]
        # From 0, where the anchor does as it did, to 1, where it misses every row.
        worse = (
            (judged.miss_rate(size) - usual) / max(1 - usual, 0.05) if len(judged) >= _TRIAL / 4 else np.nan
        )
        rupture = old.rupture or (worse > 0.9 and len(judged) == _TRIAL and old.rows > 2 * _TRIAL)
        spell = Spell(
            live, frozen, old.rows + len(batch), old.late + late, old.severe or worse > 0.6, rupture
        )
        if (spell.severe or self.ledger.rows < self.probation) and worse < 0.15 and len(frozen) == _TRIAL:
            # The world is as it was, so what was learned in between is best forgotten.
            cleared = replace(spell, severe=False, rupture=False)
            back = replace(self, tracker=anchor.tracker, pressure=anchor.pressure, spell=cleared, probation=0)
            return back.resumed()
        recovered = len(live) >= 2 * _TRIAL / 3 and live.threshold(size, self._rate) > -inf
        if (spell.rupture and not old.rupture) or (recovered and worse > 0.9 and not spell.rupture):
            # The old rows say nothing of the new ones.
            history = tracker.history.latest(min(spell.rows, self.ledger.rows - anchor.rows) // 2)
            tracker, spell = replace(tracker, history=history), replace(spell, rupture=True)
        if not recovered or (spell.severe and worse < 0.6):
            return replace(self, tracker=tracker, spell=spell)
        window = (
            live if spell.rupture or spell.rows > _PATIENCE else (anchor.tracker.window + live)[len(live) :]
        )
        probation = self.ledger.rows + _PROBATION if spell.rupture else self.probation
        return replace(
            self, tracker=replace(tracker, window=window), spell=spell, probation=probation
        ).resumed()

    def resumed(self) -> "Follower":
        assert self.spell is not None
        ledger = self.ledger
        if ledger.left < _MOST_RISE and self.spell.rows > _PATIENCE:
            ledger = ledger.forgiving(self.spell.late)
        if ledger.left < _CALM:
            return replace(self, ledger=ledger)
        return replace(self, ledger=ledger, spell=None, rise=0.0, alarm=0.0)
