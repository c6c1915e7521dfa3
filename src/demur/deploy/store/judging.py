"""Setting a model's decisions against their labels, and giving the outcomes to the watch.

Labels belong to the store. Each model takes up those that have come since it last looked, so a label that
is late for a model since replaced is not lost. The watch takes the outcomes in the order of their decisions,
so it depends on which labels there are, and not on when they came.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from operator import itemgetter

import numpy as np
import sqlalchemy as sa

from demur._utils import Array, Foreign
from demur.deploy.store.codec import Row, as_json, encodable
from demur.deploy.store.database import (
    VALUES,
    Changes,
    among,
    checkpoints,
    decisions,
    labels,
    lessons,
    models,
    outcomes,
    turn_of,
)
from demur.deploy.store.records import each, known_for
from demur.estimators.state import State
from demur.promises.assessment import Assessment
from demur.promises.policy import Claim
from demur.promises.watch import FALSE_ALARMS, Watch

# The outcomes between checkpoints. The rows of a group err together, so the watch takes one from each block.
BLOCK = 1_000
_DRAWN = 0.2  # of the chance of a false alarm, for the test of the drawn rows alone
_LAST_LABEL = sa.select(sa.func.coalesce(sa.func.max(labels.c.id), 0)).scalar_subquery()
_STANDING = sa.select(*models.c["since", "judged", "corrections", "watches"], _LAST_LABEL).where(
    models.c.id == sa.bindparam("model")
)
_NO_ROWS = Assessment.of_answers(np.zeros(0), np.zeros(0, dtype=int))
_WATCHED = ("decided", "turn", "unit", "target", "prediction", "segment", "drawn", "missed", "labelled")


@dataclass(frozen=True)
class WatchState:
    """A model's entry in the store. It is behind if it has not `judged` up to the `last_label`."""

    since: float
    judged: int
    corrections: int
    watches: tuple[Watch, ...]
    last_label: int

    @property
    def alarms(self) -> list[Watch]:
        return sorted((w for w in self.watches if w.alarm is not None), key=lambda watch: watch.alarm or 0)


def watch_state(connection: sa.Connection, model: str) -> WatchState:
    since, judged, corrections, watches, last = list(connection.execute(_STANDING, {"model": model}).one())
    return WatchState(since, judged, corrections, watches_in(watches), last)


def watches_in(text: str) -> tuple[Watch, ...]:
    parts = (
        part | {name: tuple(part.get(name, (0, 0))) for name in ("wealth", "since")}
        for part in json.loads(text)
    )
    return tuple(Watch(**part) for part in parts)


def enrol(connection: sa.Connection, model: str, state: State, now: float) -> None:
    promise = " ".join(str(policy.promise) for policy in state.policies)
    entry = {"id": model, "since": now, "promise": encodable(promise).replace("\0", ""), "corrections": 0}
    watches = _as_json(_new_watches(state))
    connection.execute(models.insert().values(**entry, judged=_LAST_LABEL, watches=watches))


def answers_per_row(state: State) -> int:
    return 1 if state.together else len(state.policies)


def caught_up(connection: sa.Connection, model: str, state: State) -> WatchState:
    """Judge the labels that the model has not yet seen. The connection must be writing."""
    if (standing := watch_state(connection, model)).judged == standing.last_label:
        return standing
    touched = sa.select(labels.c.key).where(labels.c.id > standing.judged)
    query = sa.select(*decisions.c["id", "key", "time", "said", "segments", "unit", "drawn", "after_label"])
    rows = connection.execute(query.where(decisions.c.key.in_(touched), decisions.c.model == model)).all()
    judged, changes = _outcomes(connection, state, rows), Changes()
    new = sorted((o for o in judged if o["first"] > standing.judged), key=itemgetter("batch", *_WATCHED[:2]))
    old = [o for o in judged if o["first"] <= standing.judged]
    _enter(connection, model, new, changes)
    _correct(connection, model, old, changes)
    watches = standing.watches
    if judged:
        # An alarm of an earlier release, which had no test of the drawn rows, is judged as it was raised.
        start = (
            [Watch(w.label, w.reliability, w.level) for w in watches]
            if standing.alarms
            else _new_watches(state)
        )
        watches = _watched_from(
            connection, model, state, start, min((o["decided"], o["turn"]) for o in judged)
        )
    changes.write(connection, model)
    corrections = standing.corrections
    if old:
        corrections += 1
        stale = lessons.c.model == model, lessons.c.batch >= min(o["batch"] for o in old)
        connection.execute(lessons.update().where(*stale).values(file=None))
    entry = {"judged": standing.last_label, "corrections": corrections, "watches": _as_json(watches)}
    connection.execute(models.update().where(models.c.id == model), entry)
    return replace(standing, judged=standing.last_label, corrections=corrections, watches=watches)


def _outcomes(connection: sa.Connection, state: State, rows: Sequence[sa.Row[Foreign]]) -> list[Row]:
    """One for each decision and target that has a label, which came after the decision."""
    if not rows:
        return []
    known = known_for(connection, state, [row.key for row in rows])
    prediction = np.array([each(json.loads(row.said)["prediction"]) for row in rows], dtype=float)
    segment = np.array(
        [json.loads(row.segments) if row.segments else [0] * prediction.shape[1] for row in rows]
    )
    missed = np.zeros(prediction.shape, dtype=bool)
    for j, policy in enumerate(state.policies):
        judged = ~np.isnan(prediction[:, j]) & (known.first[:, j] > 0)
        said = Assessment.of_answers(prediction[judged, j], segment[judged, j])
        missed[judged, j] = ~policy.right(known.truth[judged, j], said)
    counts = known.first > np.array([row.after_label for row in rows])[:, None]
    first, batch, time = known.first, known.batch, known.time
    if state.together:
        counts, missed = counts.min(axis=1, keepdims=True), missed.max(axis=1, keepdims=True)
        first, batch, time = (part.max(axis=1, keepdims=True) for part in (first, batch, time))
    places, targets = np.nonzero(counts)
    parts = (part[places, targets].tolist() for part in (first, batch, time, prediction, segment, missed))
    return [
        {"decision": row.id, "key": row.key, "decided": row.time, "unit": row.unit, "drawn": row.drawn}
        | {"target": j, "first": label, "batch": lot, "labelled": when, "segment": code, "missed": wrong}
        | {"prediction": answer if answer == answer else None, "turn": turn_of(row.id, j)}
        for row, j, label, lot, when, answer, code, wrong in zip(
            map(rows.__getitem__, places.tolist()), targets.tolist(), *parts, strict=True
        )
    ]


def _enter(connection: sa.Connection, model: str, new: list[Row], changes: Changes) -> None:
    if not new:
        return
    of_model = outcomes.c.model == model
    last = connection.execute(sa.select(sa.func.max(outcomes.c.id)).where(of_model)).scalar() or 0
    for number, outcome in enumerate(new, last + 1):
        answered = outcome["prediction"] is not None
        outcome.update(id=number, model=model)
        counts = changes.at(outcome["decided"])
        counts["labelled"] += 1
        for prefix in ("", "drawn_") if outcome["drawn"] else ("",):
            counts[f"{prefix}answers"] += answered
            counts[f"{prefix}misses"] += outcome["missed"]
    names = outcomes.c.keys()
    connection.execute(outcomes.insert(), [{name: outcome[name] for name in names} for outcome in new])


def _correct(connection: sa.Connection, model: str, old: list[Row], changes: Changes) -> None:
    """A correction may turn a miss into a hit, or the reverse."""
    query = sa.select(*outcomes.c["decision", "target", "id", "missed"]).where(
        outcomes.c.decision.in_(VALUES)
    )
    stored = among(connection, query, [outcome["decision"] for outcome in old])
    before, turned = {(row.decision, row.target): row for row in stored}, []
    for outcome in old:
        if (row := before[outcome["decision"], outcome["target"]]).missed != outcome["missed"]:
            turned.append({"at": row.id, "missed": outcome["missed"]})
            for name in ("misses", "drawn_misses") if outcome["drawn"] else ("misses",):
                changes.at(outcome["decided"])[name] += outcome["missed"] - row.missed
    if turned:
        where = outcomes.c.model == model, outcomes.c.id == sa.bindparam("at")
        connection.execute(outcomes.update().where(*where), turned)


def _watched_from(
    connection: sa.Connection, model: str, state: State, watches: Sequence[Watch], first: tuple[float, int]
) -> tuple[Watch, ...]:
    """The watches after all the outcomes, of which the `first` is the earliest that is new or has changed."""
    ours, (decided, turn) = checkpoints.c.model == model, first
    later = (checkpoints.c.decided > decided) | (checkpoints.c.turn >= turn)
    connection.execute(checkpoints.delete().where(ours, checkpoints.c.decided >= decided, later))
    latest = (
        checkpoints.select().where(ours).order_by(checkpoints.c.decided.desc(), checkpoints.c.turn.desc())
    )
    query = sa.select(*outcomes.c[_WATCHED]).where(outcomes.c.model == model)
    if last := connection.execute(latest.limit(1)).first():
        later = (outcomes.c.decided > last.decided) | (outcomes.c.turn > last.turn)
        query, watches = query.where(outcomes.c.decided >= last.decided, later), watches_in(last.watches)
    rows = connection.execute(query.order_by(outcomes.c.decided, outcomes.c.turn)).all()
    for start in range(0, len(rows), BLOCK):
        watches = _watched(state, watches, block := rows[start : start + BLOCK])
        if len(block) == BLOCK:
            place = {"model": model, "decided": block[-1].decided, "turn": block[-1].turn}
            connection.execute(checkpoints.insert(), place | {"watches": _as_json(watches)})
    return tuple(watches)


def _claims(state: State, target: int, rows: Assessment) -> list[Claim]:
    """All the answers for one target, and then each part of its promise."""
    policy = state.policies[target]
    whole = Claim("all answers", np.ones(len(rows), dtype=bool), policy.promise.least_reliability)
    claims = [whole, *policy.claims(rows)]
    if answers_per_row(state) == 1:
        return claims
    return [replace(claim, label=f"{state.names[target]}: {claim.label}") for claim in claims]


def _new_watches(state: State) -> tuple[Watch, ...]:
    """The targets share the chance of a false alarm. Where one has parts, they share half of its chance.

    Last come the tests of each target's drawn rows, which no choice of other labels can hide.
    """
    watches, drawn = [], []
    for target in range(targets := answers_per_row(state)):
        whole, *parts = _claims(state, target, _NO_ROWS)
        level = (1 - _DRAWN) * FALSE_ALARMS / targets / (2 if parts else 1)
        watches.append(Watch(whole.label, whole.reliability, level))
        watches += [Watch(part.label, part.reliability, level / len(parts)) for part in parts]
        drawn.append(
            Watch(f"{whole.label} to drawn rows", whole.reliability, _DRAWN * FALSE_ALARMS / targets)
        )
    return (*watches, *drawn)


def of_parts(state: State, watches: Sequence[Watch]) -> list[Watch]:
    """The watches on the parts of the promise, and any on drawn rows that alone shows a break."""
    count = sum(len(_claims(state, target, _NO_ROWS)) for target in range(answers_per_row(state)))
    alone = all(watch.alarm is None for watch in watches[:count])
    return [*watches[:count], *(watch for watch in watches[count:] if alone and watch.alarm is not None)]


def of_all_answers(state: State, watches: Sequence[Watch]) -> list[Watch]:
    """The first watch of each target, which is on its whole promise."""
    counts = [len(_claims(state, target, _NO_ROWS)) for target in range(answers_per_row(state))]
    return [watches[sum(counts[:target])] for target in range(len(counts))]


def _watched(state: State, watches: Sequence[Watch], block: Sequence[sa.Row[Foreign]]) -> tuple[Watch, ...]:
    """The watches after a block of outcomes, each of which has the `_WATCHED` columns."""
    firsts: dict[object, tuple[Foreign, ...]] = {}
    for place, (decided, _, unit, target, *rest) in enumerate(map(list, block)):
        firsts.setdefault(place if unit is None else (target, unit), (target, *rest[:-1], decided, rest[-1]))
    table, tested, drawn = np.array(list(firsts.values()), dtype=float), list[Array](), list[Array]()
    for target in range(answers_per_row(state)):
        answers = table[(table[:, 0] == target) & ~np.isnan(table[:, 1])]
        claims = _claims(state, target, Assessment.of_answers(answers[:, 1], answers[:, 2].astype(int)))
        tested += [answers[claim.rows, 4:] for claim in claims]
        drawn.append(answers[answers[:, 3] > 0, 4:])
    return tuple(watch.after(*rows.T) for watch, rows in zip(watches, tested + drawn, strict=False))


def latest_change(connection: sa.Connection, model: str) -> float:
    """When the misses behind a model's first alarm began or, if it has none, those of the latest before it.

    It is 0 if there has been no alarm.
    """
    own = watch_state(connection, model)
    earlier = connection.execute(sa.select(models.c.watches).where(models.c.since < own.since)).scalars()
    states = [own] if own.alarms else [replace(own, watches=watches_in(text)) for text in earlier]
    return max((state.alarms[0].changed or 0.0 for state in states if state.alarms), default=0.0)


def _as_json(watches: Sequence[Watch]) -> str:
    return as_json(list(map(asdict, watches)))
