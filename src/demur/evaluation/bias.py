"""Whether a model's answers lean one way, and whether its chances came true."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from demur._utils import Array
from demur.evaluation.outcome import Grouping, Outcome
from demur.promises.binomial import LeastCost
from demur.promises.policy import Certifier
from demur.promises.segments import Segmented
from demur.promises.tolerance import amount

# Whether answers lean one way: by band of the prediction, and in the measures of a ratio study.

_FEWEST = 10
_WORTH_SAYING = 0.1  # of the band's typical error; with rows enough, any lean is more than chance
_AIMED = (
    " This model moves its answers from the mean, to be within the tolerance more often. "
    "To stop that, fit with --answer mean (in Python, answer='mean')."
)


@dataclass(frozen=True)
class Bias:
    """The errors of the answers in one band of the prediction. Above 0 is too high.

    They are shares of the true value if the tolerance is relative.

    Attributes
    ----------
    label : str
    answers : int
    mean, median : float
        NaN where true values that are only limits leave it open.
    low, high : float
        An interval for the median. Those of all the bands hold together, at the promise's confidence.
    leans : "too high", "too low" or ""
        Where that interval leaves out 0, and the median is a tenth of the band's median absolute error.
    """

    label: str
    answers: int
    mean: float
    median: float
    low: float
    high: float
    leans: str


@dataclass(frozen=True)
class Ratios:
    """The appraisers' measures of the ratios of answers to true values. It prints in sentences.

    Attributes
    ----------
    answers : int
        Those with a true value that was measured and is above 0.
    median : float
    cod : float
        The coefficient of dispersion, 100·mean|ratio − median| / median.
    prd : float
        The price-related differential, mean(ratio) / (Σ answers / Σ true values). Above 1, low values are
        estimated higher than high ones, relative to the truth.
    lowest_fifth, highest_fifth : float
        The median ratio in those fifths of the true values.
    """

    answers: int
    median: float
    cod: float
    prd: float
    lowest_fifth: float
    highest_fifth: float

    def __str__(self) -> str:
        return (
            f"Median ratio {self.median:.3f}, COD {self.cod:.1f}, PRD {self.prd:.3f}. The median ratio is "
            f"{self.lowest_fifth:.3f} for the lowest fifth of true values, and {self.highest_fifth:.3f} for "
            "the highest."
        )


def bias_by_band(outcome: Outcome) -> list[Bias]:
    labelled = outcome.labelled
    usable = labelled.said.accepted & ~(outcome.relative & (np.abs(labelled.truth.value) < 1e-100))
    if len(rows := np.flatnonzero(usable)) < _FEWEST:
        return []
    prediction, (low, high) = labelled.rows.prediction[rows], labelled.truth[rows].ends
    unit = np.abs(labelled.truth.value[rows]) if outcome.relative else 1.0
    least, most = (prediction - high) / unit, (prediction - low) / unit
    bands, units = Grouping.bands(prediction).members(), labelled.units.codes[rows]
    level, biases = (1 - outcome.promise.confidence) / len(bands), []
    for label, in_band in bands:
        shuffled = np.random.default_rng(0).permutation(in_band)
        independent = shuffled[np.unique(units[shuffled], return_index=True)[1]]
        lower, upper = _median_interval(least[independent], most[independent], level)
        margin = _WORTH_SAYING * _median(np.minimum(np.abs(least[in_band]), np.abs(most[in_band])))
        margin = max(margin, 1e-9 * _median(np.abs(prediction / unit)[in_band]))  # less is rounding
        median, mean = (_settled(of, least[in_band], most[in_band], margin) for of in (_median, np.mean))
        leans = "too high" if lower > 0 and median > margin else ""
        leans = "too low" if upper < 0 and median < -margin else leans
        biases.append(Bias(label, len(in_band), mean, median, lower, upper, leans))
    return biases


def ratio_study(outcome: Outcome) -> Ratios | None:
    """None unless the tolerance is relative, and there are answers enough."""
    answers = outcome.answers
    if not outcome.relative or (usable := answers.accepted & (answers.y > 0)).sum() < _FEWEST:
        return None
    prediction, y = answers.prediction[usable], answers.y[usable]
    ratios, (cheap, dear) = prediction / y, np.quantile(y, [0.2, 0.8])
    if (median := float(np.median(ratios))) <= 0 or prediction.sum() <= 0:
        return None
    cod, prd = 100 * np.abs(ratios - median).mean() / median, ratios.mean() * y.sum() / prediction.sum()
    fifths = (float(np.median(ratios[rows])) for rows in (y <= cheap, y >= dear))
    return Ratios(len(y), median, float(cod), float(prd), *fifths)


def leaning(bands: list[Bias], relative: bool, aimed: bool) -> str:
    """A sentence on the band that leans most, if any does."""
    if not (leaners := [band for band in bands if band.leans]):
        return ""
    worst = max(leaners, key=lambda band: abs(band.median))
    lean = (
        f"Where the prediction is {worst.label}, answers are typically {amount(abs(worst.median), relative)}"
    )
    others = f" {len(leaners)} of the {len(bands)} bands lean." if len(leaners) > 1 else ""
    return f"{lean} {worst.leans}.{others}{_AIMED if aimed else ''}"


def _median(values: Array) -> float:
    """Of two middle values it takes the lower, as the other may be infinite."""
    return float(np.partition(values, middle := (len(values) - 1) // 2)[middle])


def _settled(average: Callable[[Array], float], least: Array, most: Array, margin: float) -> float:
    """The average of values that lie between `least` and `most`, if that fixes it to within the `margin`."""
    low, high = float(average(least)), float(average(most))
    return (low + high) / 2 if high - low <= 2 * margin else math.nan


def _median_interval(least: Array, most: Array, level: float) -> tuple[float, float]:
    """From order statistics, so it assumes nothing of the errors' shape."""
    if not (rank := int(scipy.stats.binom.ppf(level / 2, len(least), 0.5))):
        return -math.inf, math.inf
    return float(np.sort(least)[rank - 1]), float(np.sort(most)[-rank])


# What a model expected of its own answers, against what came: its chances of being right, and its costs.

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
