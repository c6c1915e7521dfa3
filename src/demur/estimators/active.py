"""Which rows to label next.

The squared bound at x is the slack times h(x, x), and h does not depend on the labels. A label at z turns
h(x, x′) into h(x, x′) − h(x, z)·h(z, x′)/(1 + h(z, z)), so a whole batch can be chosen in advance.
"""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from demur._utils import Array
from demur._utils.compiled import compiled
from demur._utils.resources import require_memory
from demur.estimators.declining import Declining
from demur.regressors.base import Regressor
from demur.regressors.core import Core
from demur.tables.encoded import Fault

_SHORTLIST = 4000  # candidates kept from a large pool
_WITNESSES = 2000  # rows that stand for the pool in the sum of squared bounds
_NEAR = 0.01  # a near-copy differs from a pick by less than this share of the pick's squared bound
_NOISE = 1e-12  # the share of a leverage that rounding may leave behind in the updates
_HUGE = 1e100  # a larger leverage would overflow when squared


def suggest(model: Any, X_pool: Any, n: int) -> Array:
    """Choose the rows whose labels would narrow the bound the most.

    Each pick is the row that most lowers the squared bound summed over the pool, given the picks before
    it. No labels are needed and nothing is refitted. Near-copies of a pick wait until no other row is left.
    Rows chosen this way may train a model, but must not calibrate one: they are not a random sample.

    Parameters
    ----------
    model : fitted regressor, PointwiseRegressor or SelectiveRegressor
        Built on one of demur's regressors.
    X_pool : (m, d) array or frame
        Unlabelled rows, like those that the model will be asked about. Unreadable ones are never picked.
    n : int
        How many to pick.

    Returns
    -------
    (n,) distinct positions in `X_pool`, in the order picked.
    """
    if isinstance(n, bool) or not isinstance(n, Integral) or int(n) < 0:
        raise ValueError(f"n must be a whole number from 0, not {n!r}.")
    core, matrix, usable = _open(model, X_pool)
    with np.errstate(over="ignore", invalid="ignore"):
        leverage = core.leverage(matrix) if len(matrix) else np.empty(0)
    usable &= np.isposinf(leverage) | (leverage < _HUGE)
    usable &= np.maximum(matrix.max(axis=1), -matrix.min(axis=1)) < _HUGE
    if n > usable.sum():
        raise ValueError(
            f"Cannot pick {n:,} rows: the pool has {len(matrix):,}, of which {usable.sum():,} can be read. "
            "Ask for fewer, or give a larger pool."
        )
    if not n:
        return np.empty(0, dtype=np.intp)
    rows, witnesses = _shortlist(np.flatnonzero(usable), leverage, n)
    width = len(core.basis() or matrix[0])
    require_memory(
        len(rows) * (n + 3.0 * (witnesses + width)), f"Picking {n:,} rows", "Ask for fewer at a time."
    )
    return rows[_pick(core, matrix[rows], leverage[rows], n, witnesses, usable.sum())]


def _open(model: Any, X: Any) -> tuple[Core, Array, Array]:
    """The regressor inside the model, the pool as it sees it, and which rows are readable."""
    if isinstance(model, Regressor):
        matrix = model.core.validate(X)
        return model.core, matrix, np.ones(len(matrix), dtype=bool)
    if declines := isinstance(model, Declining):
        check_is_fitted(model)
    estimator = model.estimator_ if declines else model
    if isinstance(estimator, dict):
        raise ValueError("suggest picks rows for one target. Fit a model to that target alone, and pass it.")
    if not isinstance(estimator, Regressor):
        raise ValueError(
            f"suggest needs the bound of one of demur's regressors, and {type(estimator).__name__} has none. "
            "Fit KernelRidge to the same rows, and pass that."
        )
    encoded = model.schema_.encode(X)
    return estimator.core, encoded.matrix, encoded.faults < Fault.UNREADABLE


def _shortlist(rows: Array, leverage: Array, n: int) -> tuple[Array, int]:
    """Candidates, and how many of the first are a uniform sample to serve as witnesses.

    From a large pool, most are random and the rest have the widest bounds, so that rare rows have a chance.
    """
    rows, size = np.random.default_rng(0).permutation(rows), max(_SHORTLIST, 2 * n)
    if len(rows) > size:
        random, rest = np.split(rows, [3 * size // 4])
        rows = np.r_[random, rest[np.argsort(-leverage[rest], kind="stable")[: size - len(random)]]]
    return rows, min(len(rows), _WITNESSES)


def _pick(core: Core, X: Array, leverage: Array, n: int, witnesses: int, pool: int) -> Array:
    """Pick greedily by Σₓ h(x, z)²/(1 + h(z, z)). With no witnesses, that is the widest bound."""
    band, h = core.covariance(X), leverage.copy()
    for j in np.flatnonzero(np.isinf(h)):
        h[j] = band(slice(j, j + 1))[0, j]  # finite, and still far above the rest
    noise = _NOISE * h
    across = band(slice(witnesses))
    # A row's own term is known exactly. The witnesses other than itself stand for the rest of the pool.
    weight = (pool - 1) / np.maximum(witnesses - (np.arange(len(X)) < witnesses), 1)
    updates, picks = np.empty((n, len(X))), np.empty(n, dtype=np.intp)
    free, fresh = np.ones((2, len(X)), dtype=bool)
    update = np.zeros(len(X))
    for step in range(n):
        gain = (h**2 + weight * _condition(across, update)) / (1 + h + noise)
        if not fresh.any():
            fresh = free.copy()
        picks[step] = j = np.argmax(np.where(fresh, gain, -1.0))
        shared, total = band(slice(j, j + 1))[0] - updates[:step, j] @ updates[:step], 1 + h[j] + noise[j]
        updates[step] = update = shared / np.sqrt(total)
        h = np.maximum(h - update**2, 0.0)
        fresh &= h + h[j] - 2 * shared / total > _NEAR * h[j]
        free[j] = fresh[j] = False
    return picks


@compiled()
def _condition(across: Array, update: Array) -> Array:
    """Take the last pick's part out of `across`, and sum each column's squares off the diagonal."""
    sums = np.zeros(len(update))
    for i in range(len(across)):
        row, own = across[i], update[i]
        row[i] = own * own
        for j in range(len(row)):
            row[j] -= own * update[j]
            sums[j] += row[j] * row[j]
    return sums
