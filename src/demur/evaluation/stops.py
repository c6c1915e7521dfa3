"""When a replayed model stopped answering, or nearly did."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from demur._utils import Array
from demur.estimators.decisions import Decisions
from demur.evaluation.judgement import Caution

_CLEAR = 10.0  # a log likelihood ratio; every place for a change is tried
_LASTING = 0.05  # the least share of the rows that a collapse covers
_MUCH_PAUSED = 0.2


def pauses_in(decisions: Decisions, ends: Array) -> list[tuple[int, int]]:
    """The first row and the end of each run of steps in which rows were declined as paused."""
    edges = np.r_[0, ends]
    steps = np.add.reduceat(_paused(decisions), edges[:-1]) > 0
    changes = edges[np.flatnonzero(np.diff(np.r_[False, steps, False]))].tolist()
    return list(zip(changes[::2], changes[1::2], strict=True))


def stop_cautions(
    decisions: Decisions, expected: float, parts: dict[str, Array], when: Callable[[int], str]
) -> Iterator[Caution]:
    """`expected` is the share to answer at first, `parts` has each part's rows, and `when` names a row."""
    accepted, paused = decisions.accepted, _paused(decisions)
    if stop := _stop(accepted, paused, np.arange(len(accepted)), "", when, alone=not parts):
        yield stop
        return
    if accepted.any() and accepted.mean() < expected / 2:
        detail = f"It answered {accepted.mean():.0%} of rows, and about {expected:.0%} were expected."
        yield Caution(f"Its answers collapsed from the start, at {when(0)}.", detail)
        return
    for label, rows in parts.items():
        if stop := _stop(accepted[rows], paused[rows], rows, f" for {label}", when, alone=True):
            yield stop
    if paused.mean() >= _MUCH_PAUSED:
        detail = f"It first paused at {when(int(paused.argmax()))}."
        yield Caution(f"It was paused for {paused.mean():.0%} of the rows.", detail)


def _stop(
    accepted: Array, paused: Array, rows: Array, part: str, when: Callable[[int], str], alone: bool
) -> Caution | None:
    """Unless the rows are of one part `alone`, a paused row at their end need not mean that all stopped."""
    if not accepted.any():
        return None
    after = len(accepted) - int(accepted[::-1].argmax())
    left, usual = len(accepted) - after, accepted[:after].mean()
    unlikely = special.xlogy(left, 1 - usual) < -_CLEAR and left >= _LASTING * len(accepted)
    if unlikely or (alone and paused[after:].any()):
        why = "It had paused, after too many misses." if paused[after:].any() else ""
        detail = f"It answered none of the last {left:,} rows{part}. {why}".strip()
        return Caution(f"It stopped answering{part} at {when(int(rows[after]))}.", detail)
    if (first := _collapse(accepted)) is None:
        return None
    before, since = accepted[:first].mean(), accepted[first:].mean()
    title = f"It nearly stopped answering{part} at {when(int(rows[first]))}."
    if since > before / 5:
        title = f"Its answers{part} collapsed at {when(int(rows[first]))}."
    return Caution(title, f"It answered {before:.0%} of rows until then, and {since:.0%} after.")


def _collapse(accepted: Array) -> int | None:
    """The likeliest row from which the share answered is under half of what it was, if that is clear."""
    count, before = len(accepted), np.arange(1, len(accepted))
    early = np.cumsum(accepted)[:-1]
    late, after = accepted.sum() - early, count - before
    gain = _likelihood(early, before) + _likelihood(late, after) - _likelihood(early + late, before + after)
    fallen = (late / after < early / before / 2) & (np.minimum(before, after) >= _LASTING * count)
    gain = np.where(fallen, gain, 0.0)
    return int(before[gain.argmax()]) if gain.max(initial=0) > _CLEAR else None


def _likelihood(answered: Array, rows: Array) -> Array:
    return special.xlogy(answered, answered / rows) + special.xlogy(rows - answered, 1 - answered / rows)


def _paused(decisions: Decisions) -> Array:
    return np.array([bool(reason) and reason.kind == "paused" for reason in decisions.reason.tolist()])
