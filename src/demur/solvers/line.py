"""The blend's linear part: ridge regression on the columns, and on each view of any spectra among them.

Every view is linear in a spectrum or in its normal variate, so the whole mixture folds into one product.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from scipy import sparse

from demur._utils import Array
from demur.solvers.blend import Line, best_weights, with_variates
from demur.solvers.rows import Rows, folds, group_codes, others, sample_positions
from demur.solvers.spectra import View

_PENALTIES = np.logspace(-11, 2, 53)  # over the greatest eigenvalue
_SCREENED, _BEST = (
    300,
    3,
)  # the rows that choose among the views, and the views that get a scale for each band
_BANDS, _STEPS, _FOLDS = 16, 3, 10
_AXES = 8  # of the spectra, for the blend's other parts
_MOST_CELLS, _MOST_SQUARE = 2**24, 2000  # of the rows that it is fitted to


def fit_line(rows: Rows, groups: Array, spectra: tuple[Array, ...], seed: int) -> tuple[Line, Array]:
    """Also give each row's prediction by a fit that lacks its group."""
    width = rows.X.shape[1]
    some = _whole_groups(
        groups, _MOST_SQUARE if width > _MOST_SQUARE else _MOST_CELLS // max(width, 800), seed
    )
    line, held_out = _fit_line(rows[some], group_codes(groups[some]), spectra, seed)
    predictions = np.empty(len(rows))
    predictions[some], predictions[~some] = held_out, line(rows.X[~some])[0]
    return line, predictions


def _whole_groups(groups: Array, rows: int, seed: int) -> Array:
    """Mark about so many rows, in no fewer than ten groups."""
    count = groups.max() + 1
    return np.isin(groups, sample_positions(count, max(rows * count // len(groups), 10), seed))


def _fit_line(rows: Rows, groups: Array, spectra: tuple[Array, ...], seed: int) -> tuple[Line, Array]:
    X, width = with_variates(rows.X, spectra), rows.X.shape[1]
    center = np.where(np.ptp(X, axis=0) > 0, np.average(X, axis=0, weights=rows.w), X[0])
    rows, plain = Rows(X - center, rows.y, rows.w), np.setdiff1d(np.arange(width), np.r_[(-1, *spectra)])
    views = View.all(min(map(len, spectra))) if spectra else [View()]

    def design(view: View, rows: Rows) -> _Design:
        return _Design.of(view, rows, spectra, plain)

    if spectra:
        some = _whole_groups(groups, _SCREENED, seed)
        few, codes = rows[some], group_codes(groups[some])
        tried = [EvidenceRidge(design(view, few).features(few)).errors(codes) for view in views]
        ranked = np.argsort([np.square(error) @ few.w for error in tried], kind="stable")
        views = [views[j] for j in ranked[: 2 * _BEST if some.all() else _BEST]]
        # The other parts see these predictions. Held out singly, each would give its row's value away.
        held, groups = folds(groups, _FOLDS, seed), np.empty_like(groups)
        for fold, test in enumerate(held):
            groups[test] = fold
    designs = [design(view, rows) for view in views]
    fits = [
        (one.matrix @ (ridge := EvidenceRidge(one.features(rows))).coef, ridge.errors(groups))
        for one in designs
    ]
    names = list(map(str, views))
    for one, name in zip(designs[:_BEST] if spectra else [], names[:_BEST], strict=False):
        fits.append(_by_bands(one, rows, groups, seed))
        names.append(f"{name}, each band weighted")
    errors = np.column_stack([error for _, error in fits])
    weights = best_weights(errors * np.sqrt(rows.w)[:, None], np.zeros((1, len(fits))))
    coef = np.column_stack([coef for coef, _ in fits]) @ weights
    axes = designs[0].axes(rows.sample(1000, seed)) if spectra else np.zeros((width, 0))
    margin = np.ptp(rows.y) / 2
    line = Line(
        spectra,
        center,
        np.column_stack([coef, axes]),
        float(np.average(rows.y, weights=rows.w)),
        (float(rows.y.min() - margin), float(rows.y.max() + margin)),
        plain,
        tuple(names[j] for j in np.argsort(-weights) if weights[j] >= 0.05 and spectra),
    )
    return line, (rows.y - errors @ weights).clip(*line.limits)


@dataclass(frozen=True)
class _Design:
    """The `matrix` from rows and their normal variates to a view's features, and each feature's band.

    The `plain` columns come last, and are a band of their own.
    """

    matrix: sparse.csr_array
    bands: Array
    plain: int

    @classmethod
    def of(cls, view: View, rows: Rows, spectra: tuple[Array, ...], plain: Array) -> "_Design":
        columns, blocks, bands = sparse.eye_array(rows.X.shape[1], format="csc"), [], []
        variates = np.split(
            np.arange(rows.X.shape[1])[len(plain) + sum(map(len, spectra)) :],
            np.cumsum([len(s) for s in spectra]),
        )
        for j, spectrum in enumerate(spectra):
            blocks.append(columns[:, variates[j] if view.normal else spectrum] @ view.filter(len(spectrum)))
            count = blocks[-1].shape[1]
            bands.append(j * _BANDS + np.arange(count) * min(_BANDS, count // 4) // count)
        blocks.append(columns[:, plain])
        for j, block in enumerate(blocks):
            variance = np.var(rows.X @ block, axis=0)
            variance = (
                variance if view.scaled or j == len(spectra) else np.full_like(variance, variance.mean())
            )
            blocks[j] = block @ sparse.diags_array(
                1
                / np.sqrt(np.where(variance > 1e-200, variance, np.inf) * max(np.count_nonzero(variance), 1))
            )
        bands.append(np.full(len(plain), len(spectra) * _BANDS))
        return cls(sparse.hstack(blocks, format="csr"), group_codes(np.concatenate(bands)), len(plain))

    def features(self, rows: Rows) -> Rows:
        return Rows(rows.X @ self.matrix, rows.y, rows.w)

    def axes(self, rows: Rows) -> Array:
        """The leading principal axes of the spectra in this view."""
        matrix = self.matrix[:, : self.matrix.shape[1] - self.plain]
        return matrix @ np.linalg.svd(rows.X @ matrix, full_matrices=False)[2][: min(_AXES, len(rows) // 4)].T


def _by_bands(design: _Design, rows: Rows, groups: Array, seed: int) -> tuple[Array, Array]:
    """A ridge with a scale for each band, by MacKay's update: its coefficients and its held-out errors."""
    rows, bands = design.features(rows), design.bands

    def scales_from(rows: Rows) -> Array:
        scales = np.ones(len(bands))
        for _ in range(_STEPS):
            ridge = EvidenceRidge(Rows(rows.X * scales, rows.y, rows.w))
            squares = np.bincount(bands, np.square(ridge.coef * scales)) / (
                np.bincount(bands, ridge.determined) + 1e-12
            )
            scales = np.sqrt(squares / (squares.max() or 1) + 1e-12)[bands]
        return scales

    scales = scales_from(rows.sample(2 * _SCREENED, seed))
    ridge = EvidenceRidge(Rows(rows.X * scales, rows.y, rows.w))
    errors = ridge.errors(groups)
    if len(rows) < 2 * _SCREENED:
        # The scales have read each row's own value, which flatters its error where rows are few.
        for test in folds(groups, 5, seed):
            unseen = scales_from(rows[others(len(rows), test)])
            errors[test] = EvidenceRidge(Rows(rows.X * unseen, rows.y, rows.w)).errors(groups)[test]
    return design.matrix @ (scales * ridge.coef), errors


class EvidenceRidge:
    """Ridge regression with an intercept, from one eigendecomposition. The evidence sets its penalty."""

    def __init__(self, rows: Rows) -> None:
        self._root, share = np.sqrt(rows.w / rows.w.mean()), rows.w / rows.w.sum()
        self._A = A = self._root[:, None] * (rows.X - share @ rows.X)
        self._y, wide = self._root * (rows.y - share @ rows.y), len(A) <= A.shape[1]
        values, vectors = scipy.linalg.eigh(A @ A.T if wide else A.T @ A, driver="evd", check_finite=False)
        kept = values > 1e-13 * values[-1]
        self._k = k = values[kept]
        self._U = vectors[:, kept] if wide else A @ (vectors[:, kept] / np.sqrt(k))
        self._u = u = self._U.T @ self._y
        alphas = _PENALTIES[:, None] * k.max(initial=1e-300)
        fit = np.square(self._y - self._U @ u).sum() + (u * u * alphas / (k + alphas)).sum(axis=1)
        evidence = (len(A) - 1) * np.log(fit + 1e-300) + np.log1p(k / alphas).sum(axis=1)
        self.alpha = float(alphas[evidence.argmin(), 0])

    @cached_property
    def coef(self) -> Array:
        return self._A.T @ (self._U @ (self._u / (self._k + self.alpha)))

    @property
    def determined(self) -> Array:
        """For each coefficient, how far the rows settle it and not the penalty, from 0 to 1."""
        return np.square(self._A.T @ self._U) @ (1 / (self._k + self.alpha))

    def errors(self, groups: Array) -> Array:
        """Each row's true value less its prediction by the fit that lacks its group."""
        shrink = self._k / (self._k + self.alpha)
        hat = np.column_stack([self._U * np.sqrt(shrink), self._root / np.linalg.norm(self._root)])
        errors, sizes = self._y - self._U @ (shrink * self._u), np.bincount(groups)
        order = np.lexsort((groups, sizes[groups]))
        for size in np.unique(sizes):
            members = order[sizes[groups[order]] == size].reshape(-1, size)
            B, r = hat[members], errors[members][:, :, None]
            if size <= hat.shape[1]:
                r = np.linalg.solve((1 + 1e-12) * np.eye(size) - B @ B.mT, r)
            else:
                r = r + B @ np.linalg.solve((1 + 1e-12) * np.eye(hat.shape[1]) - B.mT @ B, B.mT @ r)
            errors[members] = r[:, :, 0]
        return errors / self._root
