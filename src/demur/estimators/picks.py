"""The best rows of a pool, few of them false."""

from dataclasses import dataclass

import numpy as np
import scipy

from demur._utils import Array, Foreign
from demur._utils.options import option, share
from demur.estimators.arguments import ByTarget
from demur.estimators.certified import Certified
from demur.estimators.declining import require_fitted
from demur.estimators.fitted import TargetState
from demur.estimators.limit import check_limit
from demur.promises.assessment import Assessment
from demur.promises.checks import floor, lower_bound
from demur.promises.clustered import served_by
from demur.promises.limit import Limit
from demur.promises.nested_tests import p_values
from demur.promises.promise import note_on, percent
from demur.tables.columns.names import listing, place_of
from demur.tables.frames import as_rows, count_rows, take
from demur.tables.partitions import is_lazy

BATCH = 32_768
_FEWEST = 30  # calibration rows of one kind, for picks of that kind to rest on them


@dataclass(frozen=True)
class Shortlist:
    """Picks from a pool. It prints as a sentence.

    Attributes
    ----------
    rows : (k,) integers
        Their positions in the pool, best first.
    prediction, probability : (k,) floats
        Each one's prediction, and its estimated chance of being a hit; NaN from a model with no distribution.
    pool : int
    precision : float
        Over draws of the labels and the pool, the share of false picks averages 1 − precision at most. An
        empty list counts as having none, so the lists that have picks can average more.
    hit : str
        What is true of a hit.
    exact : bool
        Whether that is a theorem, given independent rows like the calibration rows.
    note : str
    support : (hits, rows)
        Of the calibration rows that rank as well as the last pick, how many were hits.
    """

    rows: Array
    prediction: Array
    probability: Array
    pool: int
    precision: float
    hit: str
    exact: bool
    note: str
    support: tuple[int, int]

    def __len__(self) -> int:
        return len(self.rows)

    def __str__(self) -> str:
        most, (hits, rows) = percent(1 - self.precision), self.support
        if not len(self):
            return (
                f"Picks none of {self.pool:,} rows: it cannot show that any are {self.hit}, with at most "
                f"{most} of false picks.\n{self.note}"
            )
        # The list ends where the misses let it, so the bound must hold for every number of them at once.
        least = lower_bound(hits, rows, 1 - 0.05 / (rows - hits + 1) / (rows - hits + 2))
        return (
            f"Picks {len(self):,} of {self.pool:,} rows as likely to be {self.hit}. Over many such lists, "
            f"false picks average at most {most}, counting an empty list as 0%.\n"
            "So a list that has picks can do worse, most of all with few labels. Of the labelled rows that "
            f"rank as well as these, {hits:,} of {rows:,} were hits. The share among the picks may be as low "
            f"as {floor(least)}, and seldom lower. {self.note}"
        )


def shortlist(
    model: Certified,
    X_pool: Foreign,
    *,
    at_least: ByTarget[float] | None = None,
    at_most: ByTarget[float] | None = None,
    precision: float = 0.9,
) -> Shortlist:
    """Pick as many rows of a pool as can be, while false picks average a share 1 − `precision` at most.

    An empty list counts as 0 in that average. The claim is weaker than a promise with a confidence, and so
    it needs far fewer labels. It assumes that the pool's rows are new, and are drawn like the model's
    calibration rows.

    Parameters
    ----------
    model : fitted SelectiveRegressor or LimitChecker
    X_pool : (m, d) array or frame
    at_least, at_most : float, optional
        A hit is a row whose true value meets these. With neither, it is one that passes a `LimitChecker`'s
        own limit, or else one whose prediction is within the model's tolerance. For one of several targets,
        give a dict with its name.
    precision : float

    Examples
    --------
    >>> import numpy as np, demur
    >>> rng = np.random.default_rng(0)
    >>> X, pool = rng.uniform(size=(300, 2)), rng.uniform(size=(1000, 2))
    >>> model = demur.SelectiveRegressor(demur.LeastSquares()).fit(X, 10 * X[:, 0] + rng.normal(size=300))
    >>> picks = demur.shortlist(model, pool, at_least=7, precision=0.8)
    >>> bool(len(picks) > 200 and pool[picks.rows, 0].min() > 0.5)
    True
    """
    if not isinstance(model, Certified):
        raise ValueError(
            "shortlist needs calibration rows. Give a fitted SelectiveRegressor or LimitChecker."
        )
    precision, (index, limit) = share("precision", precision), limit_for(model, at_least, at_most)
    head = model.state_.heads[index]
    limit = limit or (criterion if isinstance(criterion := head.certifier.criterion, Limit) else None)
    rows, chance = assess_pool(model, X_pool, index, limit)
    evidence = head.evidence
    if limit:
        hits, words = limit.surely(0, evidence.truth), f"truly {limit.words(0)}"
    else:
        hits, words = _within_tolerance(head)

    def rank(rows: Assessment) -> Array:
        return np.where(rows.familiar, limit.outside(rows), np.inf) if limit else rows.uncertainty

    scores, p = rank(rows), np.ones(len(rows))
    # Rows from known and from new clusters are each set against their own kind.
    stands = np.bincount(evidence.rows.novelties, minlength=2 ** len(evidence.clusters)) >= _FEWEST
    stands[np.bincount(evidence.rows.novelties, minlength=1).argmax()] = True
    for place, novelty in enumerate(np.flatnonzero(stands).tolist()):
        ours, theirs = evidence.rows.novelties == novelty, served_by(stands)[rows.novelties] == place
        readings = evidence.of_novelty(novelty).nested_sets(rank).readings
        p[theirs] = np.max([p_values(reading, hits[ours], scores[theirs]) for reading in readings], axis=0)
    picked = np.flatnonzero(scipy.stats.false_discovery_control(p.clip(0, 1)) <= 1 - precision)
    picked, terms = picked[np.argsort(scores[picked], kind="stable")], evidence.terms
    if tuned := limit is None and head.certifier.criterion != head.policy.promise.band:
        terms["note"] = note_on(("tuned", *evidence.assumptions), evidence.per)
    note = terms["note"] if len(picked) else f"Ask for a lower {option('precision')}, or add labels."
    note = (
        note if hits.any() else "No labelled row is known to be so. Ease the limit, or label some that are."
    )
    estimates = rows.prediction[picked], chance[picked]
    like, theirs = np.zeros(len(evidence), dtype=bool), served_by(stands)[rows.novelties[picked]]
    for place, novelty in enumerate(np.flatnonzero(stands).tolist()):
        last = scores[picked][theirs == place].max(initial=-np.inf)
        like |= (evidence.rows.novelties == novelty) & (rank(evidence.rows) <= last)
    exact, support = terms["exact"] and not tuned, (int(hits[like].sum()), int(like.sum()))
    return Shortlist(picked, *estimates, len(rows), precision, words, exact, note, support)


def _within_tolerance(head: TargetState) -> tuple[Array, str]:
    band = head.policy.promise.band
    if not np.isfinite(band.size):
        raise ValueError(f"The model has no tolerance. Give {option('at_least')} or {option('at_most')}.")
    return head.evidence.hits(band), f"predicted {band.claim}"


def limit_for(model: Foreign, at_least: Foreign, at_most: Foreign) -> tuple[int, Limit | None]:
    """The target that a limit is for, and the limit if there is one."""
    require_fitted(model)
    names = [str(name) for name in model.state_.names]
    named = {str(name) for end in (at_least, at_most) if isinstance(end, dict) for name in end}
    if len(named) > 1 or (names and not named):
        raise ValueError(
            f"Picks are for one target. Give the limit by name, for one of {listing(names or sorted(named))}."
        )
    index = place_of(names, named.pop()) if names else 0
    ends = [next(iter(end.values()), None) if isinstance(end, dict) else end for end in (at_least, at_most)]
    return index, None if ends == [None, None] else check_limit(None, *ends)


def in_memory(pool: Foreign) -> Foreign:
    if is_lazy(pool):
        raise ValueError("The pool must be in memory. Call compute() on it first.")
    return as_rows(pool)


def assess_pool(model: Foreign, X: Foreign, index: int, limit: Limit | None) -> tuple[Assessment, Array]:
    """What is said of each row, and its estimated chance of being a hit."""
    X, parts, chances = in_memory(X), [], []
    for start in range(0, count_rows(X) or 1, BATCH):
        rows = model.state_.assess(take(X, slice(start, start + BATCH)))[index].rows
        if rows.distribution is None:
            chances.append(np.full(len(rows), np.nan))
        elif limit:
            chances.append(rows.distribution.probability(at_least=limit.at_least, at_most=limit.at_most))
        else:
            chances.append(model.state_.policies[index].rule(rows).probability)
        parts.append(rows.bare)
    return Assessment.join(parts), np.concatenate(chances)
