"""Weights that make the calibration rows resemble a pool of unlabelled rows."""

from dataclasses import replace

import numpy as np
from scipy import special

from demur._utils import Array
from demur._utils.options import option
from demur.promises.assessment import Assessment
from demur.promises.evidence import Evidence, Pool
from demur.promises.unreached import Unreached
from demur.solvers.folds import folds, others
from demur.solvers.rows import Rows, fingerprints, group_codes
from demur.solvers.trees.forest import grow_forest

POOL_ROWS, _FEWEST = 5_000, 30
_MOST_DECLINED = 0.5
_MOST_BEYOND = 0.05  # of the pool's rows that are left
_FEWEST_FAMILIAR = 0.2
_STRENGTHS = (0.003, 0.03, 0.3, 3.0)


def reweighted(
    evidence: Evidence, X: Array, pool: Assessment, X_pool: Array, columns: list[str], seed: int
) -> tuple[Evidence, Unreached | None]:
    """The evidence for a promise about the pool, and the parts of the pool that must be declined.

    X and X_pool are the features behind the two assessments, and `columns` names the column behind each.
    """
    ours, theirs = evidence.rows.familiar, pool.familiar
    if len(pool) < _FEWEST:
        raise ValueError(
            f"{option('like')} has {len(pool)} rows, too few to show a pool. Give {_FEWEST} or more."
        )
    if theirs.mean() < _FEWEST_FAMILIAR or min(theirs.sum(), ours.sum()) < 10:
        raise _apart(f"{1 - theirs.mean():.0%} of its rows would be declined as unlike the training rows")
    if unreached := Unreached.find(X[ours], X_pool[theirs], columns):
        ours, theirs = ours & (unreached.reasons(X) == ""), theirs & (unreached.reasons(X_pool) == "")
    declined = float(np.mean(pool.familiar & ~theirs))
    if declined > _MOST_DECLINED or min(theirs.sum(), ours.sum()) < 10:
        raise _apart(f"{declined:.0%} of its rows lie beyond all the calibration rows")
    evidence, pool = evidence.only_familiar(ours), replace(pool, familiar=theirs)
    features = np.vstack([_features(X[ours], evidence.rows[ours]), _features(X_pool[theirs], pool[theirs])])
    in_pool = np.arange(len(features)) >= ours.sum()
    odds = _log_odds(features, in_pool, _twins(X[ours], X_pool[theirs]), seed)
    labelled_odds = odds[~in_pool]
    # Even of a pool like the labelled rows, one row in n + 1 would lie beyond them.
    beyond = max(float((odds[in_pool] > labelled_odds.max()).mean()) - 2 / len(labelled_odds), 0.0)
    if beyond > _MOST_BEYOND:
        raise _apart(f"{beyond:.0%} of its rows lie beyond all the calibration rows")
    weight = np.zeros(len(evidence))
    weight[ours] = len(labelled_odds) * special.softmax(labelled_odds)
    assumptions = (*evidence.assumptions, "like")
    return replace(evidence, pool=Pool(pool, declined), weight=weight, assumptions=assumptions), unreached


def _apart(how: str) -> ValueError:
    return ValueError(
        f"The pool given as {option('like')} has too little overlap with the labelled rows: {how}. "
        "Label a random sample of the pool, and fit or calibrate on that."
    )


def _features(X: Array, rows: Assessment) -> Array:
    # What matters is a shift towards rows that miss, and the expected error points that way.
    return np.column_stack([X, rows.prediction, np.log(rows.scale)])


def _twins(X: Array, X_pool: Array) -> Array:
    """Groups that pair each labelled row with a copy of it in the pool, if it has one.

    Held out alone, either would be taken for the class of the other.
    """
    keys = []
    for hashes in map(fingerprints, (X, X_pool)):
        order = np.argsort(hashes, kind="stable")
        repeat = np.empty(len(hashes))
        repeat[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
        keys.append(fingerprints(repeat, hashes))
    return group_codes(np.concatenate(keys))


def _log_odds(features: Array, in_pool: Array, groups: Array, seed: int) -> Array:
    """Of each row's being in the pool, from a linear and a forest classifier that did not see it.

    A penalty shrinks the odds, which would leave part of the shift uncorrected. A last fit undoes that.
    """
    from sklearn.linear_model import LogisticRegression

    count = len(features)
    table = Rows(features, in_pool.astype(float), np.ones(count))
    mean, unit = table.scaling()
    Z, linear = np.clip((features - mean) / unit, -6, 6), np.empty((len(_STRENGTHS), count))
    for test in folds(groups, 5, seed):
        train, model = others(count, test), LogisticRegression(max_iter=1000, warm_start=True)
        for odds, strength in zip(linear, _STRENGTHS, strict=True):
            odds[test] = model.set_params(C=strength).fit(Z[train], in_pool[train]).decision_function(Z[test])
    best = linear[np.logaddexp(0, np.where(in_pool, -linear, linear)).sum(axis=1).argmin()]
    leaf = max(10, round(count**0.5 / 2))
    trees = grow_forest(table, groups, trees=150, min_leaf=leaf, feature_share=0.5, seed=seed)[1]
    both = np.column_stack([best, special.logit(np.clip(trees, 1 / count, 1 - 1 / count))])
    return np.asarray(LogisticRegression(C=10).fit(both, in_pool).decision_function(both))
