"""How a model in service stands, as data and in words."""

import json
import math
import shlex
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import cast

import numpy as np
import scipy
import sqlalchemy as sa

from demur._utils import Foreign
from demur.deploy.store.codec import Row, columns_for, table_of
from demur.deploy.store.database import HOUR, by_hour, decisions, outcomes
from demur.deploy.store.judging import WatchState, answers_per_row, of_all_answers, of_parts
from demur.deploy.store.records import as_written, each, known_for, target_names
from demur.estimators.state import State, ledger_terms
from demur.evaluation.drift import Moved, moved_columns
from demur.promises.checks import UNSURE, is_too_few, lower_bound
from demur.promises.verdict import Caution, Verdict, finding_of, renewal_commands
from demur.promises.watch import FALSE_ALARMS, Watch
from demur.tables.columns.names import listing

_MISSES_SHOWN, _LATEST_ROWS, _MOST_PERIODS = 20, 1_000, 30
_SPANS = {"hour": 1, "day": 24, "week": 24 * 7, "four weeks": 24 * 28}
_PLAIN, _FEWEST_EXPECTED = 1e-3, 50  # a chance that is beyond doubt, and answers


@dataclass(frozen=True)
class WatchedPart:
    """One thing that the watch tests. `evidence` runs from 0 to 1, where the alarm is.

    It has `enough` answers if they leave no room for a large shortfall. An adaptive model has no alarm.
    """

    label: str
    reliability: float
    answers: int
    misses: int
    evidence: float
    broken: bool
    enough: bool


@dataclass(frozen=True)
class Period:
    """The rows that were decided from `start` on, and what became of them."""

    start: str
    rows: int
    answered: int
    answers: int
    misses: int


@dataclass(frozen=True)
class Miss:
    """Where targets go together, `answer` and `truth` list them all."""

    key: str
    decided: str
    target: str
    answer: str
    truth: str


@dataclass(frozen=True)
class Status:
    """What the store says of one model. It prints in sentences, and its times are in UTC.

    With several targets, each target's answer counts as one, unless they go together.

    Attributes
    ----------
    verdict : "kept", "broken" or "untested"
        "broken" says that the watch has raised its alarm. "kept" says that it has not, and that there are
        answers enough to tell. An adaptive model's promise cannot break.
    paused : bool
        Whether every row is declined.
    paused_parts : list of str
        The parts of an adaptive model's promise that have stopped, while the others go on.
    cautions : list
        What a reader must know though no alarm is raised, each with a `.title` and a `.detail`.
    as_of, since, broken_at, changed_at, paused_at : str or None
        When this was read, when the model came into service, when the alarm was raised, when the misses seem
        to have begun, and when the model paused.
    late_answers, late_misses : int
        Those of the broken part, from `changed_at` on.
    rows, answered : int
        The rows decided, and the answers given.
    labelled, answers, misses : int
        The true values that have come, those of them that were for an answer, and the answers that missed.
    drawn, drawn_answers, drawn_misses : int
        The rows drawn at random to be measured, and their labelled answers and misses.
    share_answered, expected_share : float
    expected_miss_rate : float or None
        What the model estimated of its own answers, if it gives a `probability`.
    parts, moved, periods, latest_misses : lists
        What the watch tests; the columns in which the latest rows differ from training; the counts for each
        `span` of time; and the latest misses, by key.
    """

    model: str
    targets: list[str]
    promise: str
    adaptive: bool
    verdict: str
    paused: bool
    paused_parts: list[str]
    cautions: list[Caution]
    as_of: str
    since: str
    broken_at: str | None
    changed_at: str | None
    paused_at: str | None
    late_answers: int
    late_misses: int
    rows: int
    answered: int
    labelled: int
    answers: int
    misses: int
    drawn: int
    drawn_answers: int
    drawn_misses: int
    share_answered: float
    expected_share: float
    expected_miss_rate: float | None
    parts: list[WatchedPart]
    span: str
    periods: list[Period]
    moved: list[Moved] = field(default_factory=list)
    latest_misses: list[Miss] = field(default_factory=list)

    @property
    def judgement(self) -> Verdict:
        counts = self.verdict, bool(self._short), tuple(self.cautions)
        return Verdict(
            *counts,
            self.adaptive,
            in_service=True,
            paused=self.paused,
            partly_paused=bool(self.paused_parts),
            detail=self.finding,
        )

    @property
    def headline(self) -> str:
        return self.judgement.title.removesuffix(".")

    @property
    def finding(self) -> str:
        """The verdict's grounds."""
        details = [caution.detail for caution in self.cautions]
        if self.adaptive and self.paused_at:
            details.append(f"It has declined every row since {readable(self.paused_at)}.")
        if not self.answers:
            lead = f"No answer has had a label since it came into service at {readable(self.since)}."
            return " ".join([*details, lead])
        counts = f"{self.misses:,} of {self.answers:,} labelled answers missed"
        counts += f" ({self.misses / self.answers:.1%})"
        if self.verdict != "broken":
            return " ".join(
                [*details, f"In service since {readable(self.since)}. {counts}.", *self._of_parts]
            )
        parts = ", ".join(repr(part.label) for part in self.parts if part.broken)
        which = f" for {parts}" if len(self.parts) > 1 else ""
        return (
            f"Since {readable(self.broken_at)}, the misses{which} are more than chance can explain. They "
            f"seem to start with the rows decided at {readable(self.changed_at)}. From there on, "
            f"{self.late_misses:,} of {self.late_answers:,} answers missed. In all, {counts}."
        )

    @property
    def _short(self) -> list[WatchedPart]:
        return [part for part in self.parts if part.answers - part.misses < part.reliability * part.answers]

    @property
    def _of_parts(self) -> list[str]:
        if len(self.parts) < 2:
            return []
        sentences = [f"For {p.label!r}, {p.misses:,} of {p.answers:,} missed." for p in self._short[:3]]
        if self.verdict == "kept" and (few := [part.label for part in self.parts if not part.enough]):
            sentences.append(f"There are too few to tell for {listing(few, 3)}.")
        return sentences

    @property
    def signs(self) -> list[str]:
        """What can be seen with no labels."""
        if not self.rows:
            return ["It has decided no row yet."]
        sentences = [
            f"It decided {self.rows:,} rows and answered {self.share_answered:.0%}, "
            f"where about {self.expected_share:.0%} were expected."
        ]
        if self.expected_miss_rate is not None:
            sentences.append(f"It expects {self.expected_miss_rate:.1%} of those answers to miss.")
        if self.moved:
            names = ", ".join(repr(column.name) for column in self.moved[:8])
            sentences.append(f"The latest rows differ from the training rows in {names}.")
        return sentences

    def advice(self, model: str, store: str) -> tuple[str, list[str]]:
        """What to do, with commands for a `model` file and `store`."""
        arguments = shlex.join([model, "--store", store])
        if not self.adaptive and (self.verdict == "broken" or self.cautions):
            return (
                "Make the next model from the store, and move it over the old file: a running server "
                "takes it up. Add --train FILE if you have the first training table. If labels are wanting, "
                "go on sending rows and labels, as both are still recorded. If a label was wrong, send the "
                "right one.",
                renewal_commands(model, "--store", store),
            )
        lead = "It starts again by itself once later labels show that it is right. " if self.paused else ""
        later = (
            ""
            if self.adaptive
            else " As labels gather, the last two commands serve a model that has learned them."
        )
        return (
            f"{lead}Measure the rows that were drawn at random, and send their true values." + later,
            [
                f"demur status {arguments} --to-measure drawn.csv",
                f"demur label {arguments} measured.csv --key key",
                *([] if self.adaptive else renewal_commands(model, "--store", store)),
            ],
        )

    def __str__(self) -> str:
        return " ".join([f"{self.headline}.", self.finding, *self.signs])


def status_of(
    connection: sa.Connection, model: str, state: State, standing: WatchState, paused: bool, first: State
) -> Status:
    """All that the running totals tell. The model came into service in its `first` state."""
    hours, total = by_hour(connection, model), Counter[str]()
    for counts in hours.values():
        total.update(counts)
    fixed = state.learned is None
    alarms = standing.alarms if fixed else []
    wholes = of_all_answers(state, standing.watches)
    promises = [policy.promise for policy in state.policies]
    expected = sum(policy.promise.coverage for policy in first.policies) / len(promises)
    stopped = [] if fixed else cast(Foreign, state).follower.paused_parts
    untested = _untested_misses(total, wholes) if fixed else []
    late = _since_change(connection, model, alarms[0]) if alarms else (0, 0)
    paused_at = (alarms[0].alarm if fixed else _paused_at(connection, model, state)) if paused else None
    none = [Caution("It answers nothing", "No promise could be certified, so it declines every row.")]
    cautions = [
        *none * (not any(promise.certified for promise in promises)),
        *_of_pauses(stopped),
        *untested,
        *_collapse(hours, expected * answers_per_row(state)),
    ]

    def part(w: Watch, sure: bool = True) -> WatchedPart:
        counts = w.label, w.reliability, w.answers, w.misses
        return WatchedPart(*counts, w.evidence * fixed, w in alarms, sure and _enough(w))

    parts = list(
        map(
            part,
            of_parts(
                state, standing.watches if fixed else [replace(w, alarm=None) for w in standing.watches]
            ),
        )
    )
    names = [f"{name}: " for name in state.names] or [""]
    span, periods = _periods(hours)
    return Status(
        model=model,
        targets=target_names(state),
        promise="\n".join(f"{name}{promise}" for name, promise in zip(names, promises, strict=True)),
        adaptive=not fixed,
        verdict=finding_of([part(whole, not untested) for whole in wholes], parts),
        paused=paused,
        paused_parts=stopped,
        cautions=[] if paused else cautions,
        as_of=moment(time.time()),
        since=moment(standing.since),
        broken_at=moment(alarms[0].alarm or 0) if alarms else None,
        changed_at=moment(alarms[0].changed or 0) if alarms else None,
        paused_at=moment(paused_at) if paused_at else None,
        late_answers=late[0],
        late_misses=late[1],
        rows=total["rows"],
        answered=total["answered"],
        labelled=total["labelled"],
        answers=total["answers"],
        misses=total["misses"],
        drawn=total["drawn"],
        drawn_answers=total["drawn_answers"],
        drawn_misses=total["drawn_misses"],
        share_answered=total["answered"] / total["rows"] / answers_per_row(state)
        if total["rows"]
        else math.nan,
        expected_share=expected,
        expected_miss_rate=total["expected"] / total["estimated"] if total["estimated"] else None,
        parts=parts,
        span=span,
        periods=periods,
    )


def _since_change(connection: sa.Connection, model: str, alarm: Watch) -> tuple[int, int]:
    """The answers and misses. A watch of an earlier release did not count its own, so all are counted."""
    if alarm.since[0]:
        return alarm.since
    counts = sa.func.count(outcomes.c.prediction), sa.func.count(sa.case((outcomes.c.missed, 1)))
    query = sa.select(*counts).where(outcomes.c.model == model, outcomes.c.decided >= (alarm.changed or 0))
    answers, misses = connection.execute(query).one()
    return answers, misses


def _paused_at(connection: sa.Connection, model: str, state: Foreign) -> float | None:
    """When an adaptive model got the first of the labels that its pause has lasted for."""
    rows = max(state.follower.pause.rows, 1) if state.follower.pause else 1
    latest = sa.select(outcomes.c.labelled).where(outcomes.c.model == model).order_by(outcomes.c.id.desc())
    return connection.execute(latest.offset(rows - 1).limit(1)).scalar()


def ledgers(model: Foreign) -> Row:
    """The whole ledger as plain data, and one for each part of the promise."""
    parts = {label: ledger_terms(ledger) for label, ledger in model.ledgers_.items()}
    return {"ledger": ledger_terms(model.ledger_)} | ({"ledgers": parts} if parts else {})


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def readable(given: str | None) -> str:
    """A `moment` for a person."""
    when = datetime.fromisoformat(given or "")
    return f"{when:%H:%M} UTC on {when.day} {when:%b %Y}"


def _of_pauses(parts: list[str]) -> Iterator[Caution]:
    if parts:
        yield Caution("A part of the model has paused itself", f"It answers nothing for {listing(parts, 3)}.")


def _untested_misses(total: Counter[str], wholes: list[Watch]) -> list[Caution]:
    """The watch takes one answer of each group, so the others can go wrong unseen."""
    answers = total["answers"] - sum(watch.answers for watch in wholes)
    misses = total["misses"] - sum(watch.misses for watch in wholes)
    allowed = 1 - min(watch.reliability for watch in wholes) + UNSURE
    if answers <= 0 or misses <= 0 or scipy.special.bdtrc(misses - 1, answers, min(allowed, 1)) > _PLAIN:
        return []
    detail = (
        f"The test takes one answer from each group. Of the {answers:,} that it left out, {misses:,} missed. "
        "Run `demur evaluate` on the latest rows."
    )
    return [Caution("Many answers missed that the test leaves out", detail)]


def _collapse(hours: dict[int, Counter[str]], expected: float) -> Iterator[Caution]:
    """Whether the latest hours have under half of the answers that are `expected` of each row."""
    rows = answered = 0
    for counts in reversed(hours.values()):
        rows, answered = rows + counts["rows"], answered + counts["answered"]
        if expected * rows >= _FEWEST_EXPECTED:
            if answered < expected * rows / 2:
                detail = (
                    f"The latest {rows:,} rows got {answered:,} answers, not {expected * rows:,.0f} or so."
                )
                yield Caution("It has nearly stopped answering", detail)
            return


def _enough(watch: Watch) -> bool:
    bound = lower_bound(watch.answers - watch.misses, watch.answers, 1 - FALSE_ALARMS)
    return not is_too_few(bound, watch.reliability)


def _periods(hours: dict[int, Counter[str]]) -> tuple[str, list[Period]]:
    """By the shortest span that gives few enough."""
    for span, size in _SPANS.items():
        grouped: dict[int, Counter[str]] = {}
        for hour, counts in hours.items():
            grouped.setdefault(hour // size * size, Counter()).update(counts)
        if len(grouped) <= _MOST_PERIODS or span == list(_SPANS)[-1]:
            break
    return span, [
        Period(moment(hour * HOUR), *(counts[name] for name in ("rows", "answered", "answers", "misses")))
        for hour, counts in grouped.items()
    ]


def moved_lately(connection: sa.Connection, model: str, state: State) -> list[Moved]:
    query = sa.select(decisions.c.cells).where(decisions.c.model == model).order_by(decisions.c.id.desc())
    rows = list(map(json.loads, connection.execute(query.limit(_LATEST_ROWS)).scalars()))
    return moved_columns(state.models[0], table_of(rows, columns_for(state, rows))) if rows else []


def latest_misses(connection: sa.Connection, model: str, state: State) -> list[Miss]:
    query = (
        sa.select(*decisions.c["key", "time", "said"], outcomes.c.target)
        .join_from(outcomes, decisions, outcomes.c.decision == decisions.c.id)
        .where(outcomes.c.model == model, outcomes.c.missed == sa.true())
        .order_by(outcomes.c.id.desc())
    )
    rows, names, latest = connection.execute(query.limit(_MISSES_SHOWN)).all(), target_names(state), []
    keys = list(dict.fromkeys(row.key for row in rows))
    truth = known_for(connection, state, keys).truth
    for row in rows:
        said, label = json.loads(row.said), truth[np.array(keys.index(row.key))]
        numbers = [f"{answer or 0:.6g}" for answer in each(said["prediction"])]
        answers = each(said["verdict"]) if "verdict" in said else numbers
        ends = zip(label.value.tolist(), label.other_end.tolist(), strict=True)
        values = [f"{value:.10g}" if value == far else as_written(value, far) for value, far in ends]
        shown = range(len(names)) if state.together else [row.target]
        texts = (", ".join(part[j] for j in shown) for part in (names, answers, values))
        latest.append(Miss(row.key, moment(row.time), *texts))
    return latest
