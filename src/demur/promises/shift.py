"""Weights that make the calibration rows resemble a pool of unlabelled rows."""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from demur._utils import Array
from demur._utils.options import option
from demur.promises.assessment import Assessment
from demur.promises.evidence import Evidence, Pool
from demur.solvers.rows import Rows, fingerprints, folds, group_codes, others
from demur.solvers.trees.forest import grow_forest
from demur.tables.encoded import Reason, reasons

# The parts of a pool that no labelled row reaches. No weights can make up for those.

_EXPECTED = 8  # a box is tested only if it would hold this many labelled rows, were they like the pool
_SMALLEST = 0.015  # of the pool; a smaller box is too easily found by chance, and can do little harm
_BY_LUCK = 1e-5
_THINNEST = 25  # a box is unreached if the pool is this many times denser there


@dataclass(frozen=True)
class Unreached:
    """Boxes, as a list of conditions. A row is in a box if it meets all of that box's.

    A condition of `box` is that `sign`·(x[`feature`] − `cut`) > 0. The feature after the last is
    x·`direction`. `names` has, for each box, the column that sets it apart most.
    """

    direction: Array
    box: Array
    feature: Array
    sign: Array
    cut: Array
    names: tuple[str, ...]

    @classmethod
    def find(cls, X: Array, X_pool: Array, columns: list[str]) -> "Unreached | None":
        """The leaves that hold only the pool's rows, in a tree grown to tell those from the rows X."""
        from sklearn.linear_model import LogisticRegression
        from sklearn.tree import DecisionTreeClassifier

        both, in_pool = np.vstack([X, X_pool]), np.arange(len(X) + len(X_pool)) >= len(X)
        mean, unit = Rows(both, in_pool, np.ones(len(both))).scaling()
        trend = LogisticRegression(C=0.1, max_iter=1000).fit((both - mean) / unit, in_pool)
        direction, log_odds = trend.coef_[0] / unit, trend.decision_function((X_pool - mean) / unit)
        features = np.column_stack([both, both @ direction])
        center, ratio = features.mean(axis=0), len(X_pool) / len(X)  # the tree works in single precision
        grower = DecisionTreeClassifier(
            criterion="entropy",
            min_samples_leaf=max(8, round(_EXPECTED * ratio), round(_SMALLEST * len(X_pool))),
            max_depth=12,
            class_weight="balanced",
            random_state=0,
        )
        tree = grower.fit(features - center, in_pool).tree_
        inside = grower.decision_path(features[in_pool] - center).tocsc()
        boxes, pending = [], [(0, list[tuple[int, float, float]]())]
        while pending:
            node, path = pending.pop()
            labelled, pooled = tree.value[node, 0]
            if path and labelled * _THINNEST <= pooled:
                if _is_no_accident(log_odds[inside[:, node].nonzero()[0]], len(X_pool), ratio):
                    boxes.append(path)
            elif (at := tree.feature[node]) >= 0:
                cut = tree.threshold[node] + center[at]
                pending.append((tree.children_left[node], [*path, (at, -1.0, cut)]))
                pending.append((tree.children_right[node], [*path, (at, 1.0, cut)]))
        if not boxes:
            return None
        shown = [*columns, columns[int(np.abs(direction * unit).argmax())]]
        rarest = [
            min(path, key=lambda c: (c[1] * (features[~in_pool, c[0]] - c[2]) > 0).sum()) for path in boxes
        ]
        feature, sign, cut = map(
            np.array, zip(*(condition for path in boxes for condition in path), strict=True)
        )
        box = np.repeat(np.arange(len(boxes)), list(map(len, boxes)))
        return cls(direction, box, feature, sign, cut, tuple(shown[condition[0]] for condition in rarest))

    @property
    def membership(self) -> Array:
        """(conditions, boxes), with a 1 where the condition is that box's."""
        return np.eye(len(self.names))[self.box]

    def reasons(self, X: Array) -> Array:
        """For each row, why it is declined, or ""."""
        X = X.clip(-1e100, 1e100)
        values = np.column_stack([X, np.einsum("ij,j->i", X, self.direction)])[:, self.feature]
        inside, why = (self.sign * (values - self.cut) <= 0) @ self.membership == 0, reasons(len(X))
        for rows, name in zip(inside.T, self.names, strict=True):
            detail = f"in a part of the pool that no labelled row reaches, most of all in {name!r}"
            why[rows] = reasons(1, Reason("unfamiliar", detail, name))
        return why


def _is_no_accident(log_odds: Array, pool: int, ratio: float) -> bool:
    """A tree finds small boxes with no labelled row by luck, wherever the pool is a few times denser.

    `log_odds` are a smooth model's, that each of the pool's rows in the box is from the pool.
    """
    chance = np.exp(-np.logaddexp(0, -log_odds).sum())
    thin = np.median(log_odds) >= np.log(_THINNEST * ratio / 2)
    return bool(thin or chance < _BY_LUCK or len(log_odds) >= 3 * _SMALLEST * pool)


# Weights that make the calibration rows resemble a pool of unlabelled rows.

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
    weight[ours] = len(labelled_odds) * scipy.special.softmax(labelled_odds)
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
    both = np.column_stack([best, scipy.special.logit(np.clip(trees, 1 / count, 1 - 1 / count))])
    return np.asarray(LogisticRegression(C=10).fit(both, in_pool).decision_function(both))
