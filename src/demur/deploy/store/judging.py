"""Setting a model's decisions against their labels, and giving the outcomes to the watch.

Labels belong to the store. Each model takes up those that have come since it last looked, so a label that
is late for a model since replaced is not lost.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import sqlalchemy as sa

from demur._utils import Foreign
from demur.deploy.store.codec import Row, as_json, digest, encodable
from demur.deploy.store.database import VALUES, Changes, among, decisions, labels, lessons, models, outcomes
from demur.deploy.store.records import each, known_for
from demur.estimators.state import State
from demur.promises.assessment import Assessment
from demur.promises.policy import Claim
from demur.promises.watch import FALSE_ALARMS, Watch

# The rows of one group err together, so the watch takes one of them in so many labels.
UNIT_GAP = 1_000
_LAST_LABEL = sa.select(sa.func.coalesce(sa.func.max(labels.c.id), 0)).scalar_subquery()
_STANDING = sa.select(*models.c["since", "judged", "corrections", "watches"], _LAST_LABEL).where(
    models.c.id == sa.bindparam("model")
)
_NO_ROWS = Assessment.of_answers(np.zeros(0), np.zeros(0, dtype=int))
_WATCHED = ("target", "prediction", "segment", "missed", "decided", "labelled")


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
    parts = (Watch(**part | {"wealth": tuple(part["wealth"])}) for part in json.loads(watches))
    return WatchState(since, judged, corrections, tuple(parts), last)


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
    new = sorted((o for o in judged if o["first"] > standing.judged), key=_in_turn)
    old = [o for o in judged if o["first"] <= standing.judged]
    _enter(connection, model, new, changes)
    if _correct(connection, model, old, changes):
        watches = _watched(state, _new_watches(state), _all_tested(connection, model))
    else:
        tested = [[o[name] for name in _WATCHED] for o in new if o["tested"]]
        watches = _watched(state, standing.watches, tested)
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
        | {"prediction": answer if answer == answer else None}
        for row, j, label, lot, when, answer, code, wrong in zip(
            map(rows.__getitem__, places.tolist()), targets.tolist(), *parts, strict=True
        )
    ]


def _in_turn(outcome: Row) -> tuple[int, float, int]:
    """Rows that were decided together and labelled together are shuffled, as either file may be sorted."""
    return outcome["batch"], outcome["decided"], digest(outcome["key"])


def _enter(connection: sa.Connection, model: str, new: list[Row], changes: Changes) -> None:
    if not new:
        return
    of_model = outcomes.c.model == model
    last = connection.execute(sa.select(sa.func.max(outcomes.c.id)).where(of_model)).scalar() or 0
    taken: dict[tuple[int, int], int] = {}
    if any(outcome["unit"] is not None for outcome in new):
        recent = sa.select(*outcomes.c["target", "unit", "id"]).where(
            of_model, outcomes.c.id > last - UNIT_GAP
        )
        taken = {(j, unit): at for j, unit, at in connection.execute(recent.where(outcomes.c.tested))}
    for number, outcome in enumerate(new, last + 1):
        unit, answered = (outcome["target"], outcome["unit"]), outcome["prediction"] is not None
        tested = unit[1] is None or number - taken.get(unit, -UNIT_GAP) >= UNIT_GAP
        if tested:
            taken[unit] = number
        outcome.update(id=number, model=model, tested=tested)
        counts = changes.at(outcome["decided"])
        counts["labelled"] += 1
        for prefix in ("", "drawn_") if outcome["drawn"] else ("",):
            counts[f"{prefix}answers"] += answered
            counts[f"{prefix}misses"] += outcome["missed"]
    names = outcomes.c.keys()
    connection.execute(outcomes.insert(), [{name: outcome[name] for name in names} for outcome in new])


def _correct(connection: sa.Connection, model: str, old: list[Row], changes: Changes) -> bool:
    """Whether a correction has turned a miss into a hit, or the reverse."""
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
    return bool(turned)


def _all_tested(connection: sa.Connection, model: str) -> list[Sequence[Foreign]]:
    query = sa.select(*outcomes.c[_WATCHED]).where(outcomes.c.model == model, outcomes.c.tested)
    return list(map(tuple, connection.execute(query.order_by(outcomes.c.id))))


def _claims(state: State, target: int, rows: Assessment) -> list[Claim]:
    """All the answers for one target, and then each part of its promise."""
    policy = state.policies[target]
    whole = Claim("all answers", np.ones(len(rows), dtype=bool), policy.promise.least_reliability)
    claims = [whole, *policy.claims(rows)]
    if answers_per_row(state) == 1:
        return claims
    return [replace(claim, label=f"{state.names[target]}: {claim.label}") for claim in claims]


def _new_watches(state: State) -> tuple[Watch, ...]:
    """The targets share the chance of a false alarm. Where one has parts, they share half of its chance."""
    watches = []
    for target in range(targets := answers_per_row(state)):
        whole, *parts = _claims(state, target, _NO_ROWS)
        level = FALSE_ALARMS / targets / (2 if parts else 1)
        watches.append(Watch(whole.label, whole.reliability, level))
        watches += [Watch(part.label, part.reliability, level / len(parts)) for part in parts]
    return tuple(watches)


def of_all_answers(state: State, watches: Sequence[Watch]) -> list[Watch]:
    """The first watch of each target, which is on its whole promise."""
    counts = [len(_claims(state, target, _NO_ROWS)) for target in range(answers_per_row(state))]
    return [watches[sum(counts[:target])] for target in range(len(counts))]


def _watched(
    state: State, watches: Sequence[Watch], tested: Sequence[Sequence[Foreign]]
) -> tuple[Watch, ...]:
    """The watches after these outcomes, each of which has the `_WATCHED` columns."""
    table = np.array(tested, dtype=float).reshape(-1, len(_WATCHED))
    remaining, advanced = iter(watches), []
    for target in range(answers_per_row(state)):
        answers = table[(table[:, 0] == target) & ~np.isnan(table[:, 1])]
        _, prediction, segment, *results = answers.T
        for claim in _claims(state, target, Assessment.of_answers(prediction, segment.astype(int))):
            advanced.append(next(remaining).after(*(part[claim.rows] for part in results)))
    return tuple(advanced)


def _as_json(watches: Sequence[Watch]) -> str:
    return as_json(list(map(asdict, watches)))
