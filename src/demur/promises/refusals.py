"""Why there is no promise, and what would help, in what every kind of request shares."""

from collections.abc import Callable

from demur._utils.options import option
from demur.promises.evidence import Evidence
from demur.promises.promise import percent
from demur.tables.encoded import OUTSIDE_SPAN

_LOWER_CONFIDENCES = (0.8, 0.5)


def obstacle(evidence: Evidence) -> str:
    """A cause that no number of calibration rows would mend, or ""."""
    if not evidence.unfamiliar or (familiar := evidence.rows.familiar.mean()) >= 0.5:
        return ""
    finding = f"When they were held out, {1 - familiar:.0%} of the rows were declined as unfamiliar"
    if evidence.unfamiliar == OUTSIDE_SPAN.detail:
        return (
            f"{finding}: they lie {OUTSIDE_SPAN.detail}, as they do with more columns than rows. Give the "
            "model a penalty, as LeastSquares(alpha='auto') has, or use the default model."
        )
    return (
        f"{finding}, most often because {evidence.unfamiliar}. Leave such a column out, free it with "
        f"{option('exempt')}, or loosen the test with {option('gate', 2)}."
    )


def on_counting(evidence: Evidence) -> list[str]:
    """What made the calibration rows fewer than the table's."""
    advice = []
    if "stretches" in evidence.assumptions:
        advice.append(
            "It took the rows to be in time order, and so was tried on the later half alone. If the order "
            "means nothing, give order=False (--shuffled), and if it does, use AdaptiveRegressor "
            "(--adaptive)."
        )
    if "replicates" in evidence.assumptions:
        advice.append(
            "Rows with the same features count once; if they are independent, give copies=False "
            "(--no-copies)."
        )
    if evidence.once:
        advice.append(
            f"Each {' and each '.join(evidence.once)} counts once, since its rows err alike; if no new one "
            "will come, give groups=False (--no-group)."
        )
    if evidence.pool:
        advice.append(
            f"Weighted to resemble the pool, the labels are worth {evidence.worth:,.0f} effective rows."
        )
    return advice


def on_confidence(confidence: float, outcome: Callable[[float], str]) -> list[str]:
    """`outcome` says what the request would give at another confidence, or is "" if it would give nothing."""
    for lower in (lower for lower in _LOWER_CONFIDENCES if lower < confidence):
        if said := outcome(lower):
            return [f"At {percent(lower)} confidence ({option('confidence', lower)}) it would {said}."]
    return []
