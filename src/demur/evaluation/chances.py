"""What a model expected of its own answers, against what came: its chances of being right, and its costs."""

from dataclasses import dataclass

import numpy as np

from demur._utils import Array
from demur.evaluation.outcome import Outcome
from demur.promises.costs import LeastCost
from demur.promises.policy import Certifier
from demur.promises.segmented import Segmented

_BINS, _ROWS_EACH = 10, 30


@dataclass(frozen=True)
class Chances:
    """For bins of rows, answered or not: the `estimated` chance of being right, and the `observed` share.

    `expected` and `came` are the same for the answers alone, and NaN if there are none.
    """

    estimated: Array
    observed: Array
    rows: Array
    expected: float
    came: float


def chances_of(outcome: Outcome) -> Chances | None:
    """None if the model estimates no chances, or the rows are too few."""
    labelled, hits = outcome.labelled, outcome.answers.hits
    if (chance := labelled.said.probability) is None:
        return None
    rows = labelled.sampled[np.isfinite(chance[labelled.sampled])]
    if (count := min(_BINS, len(rows) // _ROWS_EACH)) < 2:
        return None
    # Equal chances share a bin, so that the order of the rows changes nothing.
    edges = np.quantile(chance[rows], np.arange(1, count) / count)
    _, bins, sizes = np.unique(np.searchsorted(edges, chance[rows]), return_inverse=True, return_counts=True)
    estimated, observed = (np.bincount(bins, values[rows]) / sizes for values in (chance, hits))
    answered = rows[labelled.said.accepted[rows]]
    expected, came = (
        float(values[answered].mean()) if len(answered) else np.nan for values in (chance, hits)
    )
    return Chances(estimated, observed, sizes, expected, came)


def costs_of(outcome: Outcome, certifier: Certifier) -> tuple[float, float, float] | None:
    """The cost for each of these rows: as decided, had all been answered, and had none."""
    prices = certifier.request if isinstance(certifier, Segmented) else certifier
    if not isinstance(prices, LeastCost) or not len(outcome.labelled):
        return None
    answers = outcome.answers
    missed = prices.miss * ~answers.hits
    return (
        float(np.where(answers.accepted, missed, prices.decline).mean()),
        float(missed.mean()),
        prices.decline,
    )
