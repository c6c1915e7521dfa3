"""Which rows to label next.

The squared bound at x is the slack times h(x, x), and h does not depend on the labels. A label at z turns
h(x, x′) into h(x, x′) − h(x, z)·h(z, x′)/(1 + h(z, z)), so a whole batch can be chosen in advance.
"""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import special

from demur._utils import Array, Foreign
from demur._utils.compiled import compiled
from demur._utils.options import option
from demur._utils.resources import require_memory
from demur.estimators.arguments import ByTarget
from demur.estimators.declining import Declining, require_fitted
from demur.estimators.learners.logs import FittedInLogs
from demur.estimators.limit import check_limit
from demur.estimators.picks import BATCH, assess_pool, in_memory, limit_for
from demur.estimators.state import Promising
from demur.promises.distribution import Distribution
from demur.promises.tolerance import amount
from demur.regressors.base import Regressor
from demur.solvers.rows import dense
from demur.tables.columns.names import listing, place_of
from demur.tables.columns.targets import Name
from demur.tables.encoded import Fault
from demur.tables.frames import count_rows, take

_CANDIDATES = 4000  # candidates kept from a large pool
_WITNESSES = 2000  # rows that stand for the pool in the sum of squared bounds
_NEAR = 0.01  # a near-copy differs from a pick by less than this share of the pick's squared bound
_NOISE = 1e-12  # the share of a leverage that rounding may leave behind in the updates
_VARIETY = 0.05  # the share of its chance that a row loses by being just like an earlier pick
_HUGE = 1e100  # a larger leverage would overflow when squared
_OPTIMISM = 0.5  # deviations


class Suggestions(np.ndarray):
    """Positions in a pool, with what is likely of each. A part of it is a plain array."""

    prediction: Array
    lower: Array
    upper: Array
    probability: Array
    best: float
    beyond: bool  # whether the best is only a limit

    @classmethod
    def of(cls, rows: Array, likely: Distribution, best: float, beyond: bool, sign: int) -> "Suggestions":
        picks, ends = rows.view(cls), likely.quantile([0.05, 0.95])
        picks.prediction, picks.best, picks.beyond = likely.mean.clip(*likely.support), best, beyond
        picks.lower, picks.upper = np.where(likely.familiar[:, None], ends, [-np.inf, np.inf]).T
        short = likely.cdf(best) if sign > 0 else likely.probability(at_least=best)
        picks.probability = np.where(likely.familiar, 1 - short, np.nan)
        return picks

    @property
    def so_far(self) -> str:
        if self.beyond:
            return f"The best so far is known only to be beyond {amount(self.best)}, which stands for it."
        return f"The best so far is {amount(self.best)}."

    @property
    def rows(self) -> Array:
        return np.asarray(self)

    @property
    def estimates(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in ("prediction", "lower", "upper", "probability")}

    def __getitem__(self, index: Any) -> Any:
        return self.rows[index]

    def __array_wrap__(self, array: Array, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray.view, (self.rows, Suggestions), vars(self)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        if not vars(self):  # a copy, which has only the positions
            return repr(self.rows)
        lines = (
            f"  position {row}: {amount(mean)}, "
            + (
                f"likely {amount(low)} to {amount(high)}; {chance:.0%} to beat it"
                if chance >= 0
                else "but it is unfamiliar"
            )
            for row, mean, low, high, chance in zip(self.rows, *self.estimates.values(), strict=True)
        )
        return "\n".join([self.so_far, *lines])

    __str__ = __repr__


def suggest(
    model: Foreign,
    X_pool: Foreign,
    n: int,
    *,
    at_least: ByTarget[float] | None = None,
    at_most: ByTarget[float] | None = None,
    maximize: bool | Name = False,
    minimize: bool | Name = False,
) -> Suggestions | Any:
    """Choose the rows to label next: those that would teach the model most, likely hits, or the likely best.

    With no aim, each pick is the row that most lowers the squared bound summed over the pool, given the
    picks before it. No labels are needed and nothing is refitted. Near-copies of a pick wait until no other
    row is left. Rows chosen this way may train a model, but must not calibrate one: they are not a random
    sample.

    Parameters
    ----------
    model : fitted regressor, PointwiseRegressor or SelectiveRegressor
        With no aim, it must be built on one of demur's regressors.
    X_pool : (m, d) array or frame
        Unlabelled rows, like those that the model will be asked about. Unreadable ones are never picked.
    n : int
        How many to pick.
    at_least, at_most : float, optional
        Seek rows that meet this limit. Of rows that are about as likely to, those unlike the picks go first.
    maximize, minimize : bool, or the name of one of several targets
        Seek the highest or the lowest true values. The model must be one that makes a promise, but it need
        not have certified any.

    Returns
    -------
    (n,) distinct positions in `X_pool`, in the order picked
        With `maximize` or `minimize` the array also has each pick's `.prediction`, the `.lower` and `.upper`
        ends of a 90% interval, and its `.probability` of beating `.best`, the best true value so far. These
        are estimates. It prints as a table. Unfamiliar rows come last, and have no interval or chance.

    Examples
    --------
    >>> import numpy as np, demur
    >>> rng = np.random.default_rng(0)
    >>> X, pool = rng.uniform(size=(100, 2)), rng.uniform(size=(500, 2))
    >>> model = demur.SelectiveRegressor(demur.LeastSquares()).fit(X, 10 * X[:, 0] + rng.normal(size=100))
    >>> bool(pool[demur.suggest(model, pool, 10, at_least=8), 0].min() > 0.8)
    True
    >>> bool(demur.suggest(model, pool, 3, maximize=True).prediction.min() > 9)
    True
    """
    if isinstance(n, bool) or not isinstance(n, Integral) or int(n) < 0:
        raise ValueError(f"n must be a whole number from 0, not {n!r}.")
    limited, aims = (
        at_least is not None or at_most is not None,
        [maximize is not False, minimize is not False],
    )
    if limited + sum(aims) > 1:
        raise ValueError(f"Give one of {option('maximize')}, {option('minimize')} and a limit, not several.")
    if any(aims):
        return _likely_best(model, X_pool, n, *((maximize, 1) if aims[0] else (minimize, -1)))
    if limited:
        return _likely_hits(model, X_pool, n, at_least, at_most)
    regressor, matrix, usable = _open(model, X_pool)
    with np.errstate(over="ignore", invalid="ignore"):
        leverage = regressor.leverage(matrix) if len(matrix) else np.empty(0)
    usable &= np.isposinf(leverage) | (leverage < _HUGE)
    usable &= np.maximum(matrix.max(axis=1), -matrix.min(axis=1)) < _HUGE
    _check_enough(n, usable)
    if not n:
        return np.empty(0, dtype=np.intp)
    rows, witnesses = _candidates(np.flatnonzero(usable), leverage, n)
    width = len(regressor.basis or matrix[0])
    require_memory(
        len(rows) * (n + 3.0 * (witnesses + width)), f"Picking {n:,} rows", "Ask for fewer at a time."
    )
    return rows[_pick(regressor, matrix[rows], leverage[rows], n, witnesses, usable.sum())]


def _check_enough(n: int, usable: Array) -> None:
    if n > usable.sum():
        raise ValueError(
            f"Cannot pick {n:,} rows: the pool has {len(usable):,}, of which {usable.sum():,} can be read. "
            "Ask for fewer, or give a larger pool."
        )


def _likely_hits(model: Foreign, X: Foreign, n: int, at_least: Foreign, at_most: Foreign) -> Array:
    if isinstance(model, Promising):
        index, limit = limit_for(model, at_least, at_most)
        assert limit is not None
        margin = -limit.outside(assess_pool(model, X, index, limit)[0])
        encoded = model.state_.models[index].schema.encode(X)
        matrix, usable = encoded.matrix, encoded.faults < Fault.UNREADABLE
    else:
        (_, matrix, usable), prediction = _open(model, X), model.predict(X)
        limit = check_limit(None, at_least, at_most)
        margin = np.minimum(prediction - limit.at_least, limit.at_most - prediction) / (prediction.std() or 1)
    return _varied(margin, matrix, usable, n)


def _likely_best(model: Foreign, X: Foreign, n: int, name: bool | Name, sign: int) -> "Suggestions":
    """Go by each row's mean, raised by a part of its deviation, so that what is less known gets a turn."""
    if not isinstance(model, Promising):
        raise ValueError(
            f"A {type(model).__name__} gives no distribution. Fit a SelectiveRegressor round it."
        )
    require_fitted(model)
    names = list(map(str, model.state_.names))
    if names and isinstance(name, bool | np.bool_):
        example = option("maximize" if sign > 0 else "minimize", names[0])
        raise ValueError(f"Name one of the targets {listing(names)}, as in {example}.")
    index = place_of(names, name) if names else 0
    X, fitted = in_memory(X), model.state_.models[index]

    def likely(rows: slice | Array) -> Distribution:
        found = model.distribution(take(X, rows))
        return found[model.state_.names[index]] if names else found

    parts = (likely(slice(start, start + BATCH)) for start in range(0, count_rows(X) or 1, BATCH))
    mean, deviation, familiar = np.hstack([[part.mean, part.std, part.familiar] for part in parts])
    assert fitted.examples is not None
    truths = (
        [head.evidence.truth for head in model.state_.heads[index:][:1]]
        if model.state_.learned is None
        else []
    )
    best = sign * float(
        np.max(sign * np.concatenate([fitted.examples.y, *(truth.value for truth in truths)]))
    )
    beyond = any((sign * truth.other_end > sign * best).any() for truth in truths)
    usable, hope = np.isfinite(mean + deviation), sign * (mean - best) + _OPTIMISM * deviation
    margin = hope / ((np.median(deviation[usable]) if usable.any() else 0) or 1)
    picks = _varied(np.where(familiar, margin, -np.inf), fitted.schema.encode(X).matrix, usable, n)
    return Suggestions.of(picks, likely(picks), best, beyond, sign)


def _varied(margin: Array, matrix: Array, usable: Array, n: int) -> Array:
    """Pick greedily by the chance that a margin gives, less a little for likeness to the picks so far."""
    _check_enough(n, usable)
    rows = np.flatnonzero(usable)
    rows = rows[np.argsort(-margin[rows], kind="stable")[: 4 * n]]
    # The tails are heavy, so that rows which are all sure, or all hopeless, keep their order.
    merit, points = (
        np.log(special.stdtr(3, margin[rows].clip(-1e9, 1e9))),
        dense(matrix[rows]).clip(-_HUGE, _HUGE),
    )
    points = points / np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1) if n else points
    usual = 2 * points.var(axis=0).sum() if n else 0.0
    picks, likeness = np.empty(n, dtype=np.intp), np.zeros(len(rows))
    for step in range(n):
        picks[step] = best = np.argmax(merit - _VARIETY * likeness)
        apart = np.square(points - points[best]).sum(axis=1)
        likeness, merit[best] = np.maximum(likeness, np.exp(-2 * apart / (usual or 1))), -np.inf
    return rows[picks]


def _open(model: Any, X: Foreign) -> tuple[Regressor, Array, Array]:
    """The regressor inside the model, the pool as it sees it, and which rows are readable."""
    if isinstance(model, Regressor):
        matrix = model.validated(X)
        return model, matrix, np.ones(len(matrix), dtype=bool)
    if declines := isinstance(model, Declining):
        require_fitted(model)
    estimator = model.estimator_ if declines else model
    if isinstance(estimator, dict):
        raise ValueError("suggest picks rows for one target. Fit a model to that target alone, and pass it.")
    estimator = estimator.regressor_ if isinstance(estimator, FittedInLogs) else estimator
    if not isinstance(estimator, Regressor):
        raise ValueError(
            f"suggest needs the bound of one of demur's regressors, and {type(estimator).__name__} has none. "
            "Fit KernelRidge to the same rows, and pass that."
        )
    encoded = model.schema_.encode(X)
    return estimator, encoded.matrix, encoded.faults < Fault.UNREADABLE


def _candidates(rows: Array, leverage: Array, n: int) -> tuple[Array, int]:
    """Candidates, and how many of the first are a uniform sample to serve as witnesses.

    From a large pool, most are random and the rest have the widest bounds, so that rare rows have a chance.
    """
    rows, size = np.random.default_rng(0).permutation(rows), max(_CANDIDATES, 2 * n)
    if len(rows) > size:
        random, rest = np.split(rows, [3 * size // 4])
        rows = np.r_[random, rest[np.argsort(-leverage[rest], kind="stable")[: size - len(random)]]]
    return rows, min(len(rows), _WITNESSES)


def _pick(regressor: Regressor, X: Array, leverage: Array, n: int, witnesses: int, pool: int) -> Array:
    """Pick greedily by Σₓ h(x, z)²/(1 + h(z, z)). With no witnesses, that is the widest bound."""
    band, h = regressor.covariance(X), leverage.copy()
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
        row, change = across[i], update[i]
        row[i] = change * change
        for j in range(len(row)):
            row[j] -= change * update[j]
            sums[j] += row[j] * row[j]
    return sums
