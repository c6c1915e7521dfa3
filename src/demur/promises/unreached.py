"""The parts of a pool that no labelled row reaches. No weights can make up for those."""

from dataclasses import dataclass

import numpy as np

from demur._utils import Array
from demur.solvers.rows import Rows
from demur.tables.encoded import Reason, reasons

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
