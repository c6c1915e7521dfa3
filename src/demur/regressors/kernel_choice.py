"""From a regressor's kernel arguments to a kernel, learning what they leave open."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
from sklearn.utils import Tags

from demur._utils import Array, DemurWarning, Foreign
from demur._utils.options import one_of
from demur.regressors.base import Regressor
from demur.solvers import criteria
from demur.solvers.kernels.kernel import FAMILIES, STATIONARY, Basis, Kernel
from demur.solvers.kernels.length_scales import ANY_ALPHA, Span, Tuning, tune
from demur.solvers.linalg.exact import ExactFactor, ExactProblem
from demur.solvers.rows import Rows, as_sparse, dense, is_sparse
from demur.tables.batch import check_weights

Family = str | Callable[[Array, Array], Array]  # the `kernel` argument
LengthScale = str | float | Sequence[float] | Array


class KernelRegressor(Regressor):
    """A regressor with a `kernel` argument. If that is "precomputed", X is the kernel matrix."""

    kernel: Family
    _cautious = False  # set by every fit. A model stored before version 0.3 keeps its narrower bound

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        return tags

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _rows(self, X: Foreign, y: Foreign, sample_weight: Foreign, reset: bool = True) -> Rows:
        rows = super()._rows(X, y, sample_weight, reset)
        if self._precomputed:
            if not reset or rows.X.shape[1] != len(np.asarray(y)):
                raise ValueError(
                    "With kernel='precomputed', fit once, on the square kernel matrix of the rows."
                )
            self._columns = np.flatnonzero(check_weights(sample_weight, rows.X.shape[1]))
            probe = np.cos(np.arange(len(rows)))
            K = rows.X[:, self._columns] if len(rows) < rows.X.shape[1] else rows.X
            if np.abs(K @ probe - probe @ K).max() > 1e-5 * max(K.max(), -K.min()) * np.sqrt(len(K)):
                raise ValueError("With kernel='precomputed', X must be a symmetric kernel matrix.")
        return rows


def tuning_size(rows: int) -> int:
    """How many rows the search for length scales reads. Its cost is cubic in them."""
    return 1000 if rows <= 4000 else 2000


def choose_kernel(
    rows: Rows,
    kernel: Family,
    length_scale: LengthScale,
    standardize: bool,
    fit_intercept: bool,
    seed: int,
    search: Rows | None = None,
    alphas: Span = ANY_ALPHA,
    quick: bool = False,
) -> tuple[Kernel, Tuning | None]:
    """Return the kernel, and what was learned if anything was: from `search`, or else a sample of `rows`.

    `alphas` are the least and greatest ridge penalty that the kernel may be used with.
    """
    width = rows.X.shape[1]
    if not callable(kernel):
        one_of("kernel", kernel, ("auto", *FAMILIES))
    scales = _scales(length_scale, width)
    if kernel == "precomputed":
        if scales is not None:
            raise ValueError("length_scale does not go with kernel='precomputed'. Leave it at 'auto'.")
        return Kernel(kernel, np.zeros(0), np.ones(0)), None
    if kernel == "tanimoto":
        # It compares which features are present, and so needs 0 to stay 0.
        return Kernel(kernel, np.zeros(width), np.ones(width) if scales is None else scales), None
    mean, deviation = rows.scaling()
    if is_sparse(rows.X):
        return _for_sparse(rows, kernel, scales, deviation if standardize else np.ones(width), seed), None
    stationary = not callable(kernel) and kernel in ("auto", *STATIONARY)
    # A stationary kernel is blind to a shift, and centring spares it the digits that an offset would take.
    shift = mean if standardize or stationary else np.zeros(width)
    unit = deviation if standardize else np.ones(width)
    if (
        kernel == "polynomial"
        and np.abs((mean - shift) / (unit if scales is None else unit * scales)).max() > 1e3
    ):
        message = "A polynomial kernel loses most of its digits this far from 0. Keep standardize=True."
        warnings.warn(message, DemurWarning, stacklevel=2)
    if not stationary or (kernel != "auto" and scales is not None):
        return Kernel(kernel, shift, unit if scales is None else unit * scales), None
    if search is None:
        search = rows.sample(tuning_size(len(rows)), seed)
    families = STATIONARY if kernel == "auto" else (str(kernel),)
    tuning = tune(
        Rows((search.X - shift) / unit, search.y, search.w),
        families,
        bool(fit_intercept),
        scales,
        alphas,
        quick,
    )
    return Kernel(tuning.family, shift, unit * tuning.scales), tuning


def _for_sparse(rows: Rows, family: Family, scales: Array | None, unit: Array, seed: int) -> Kernel:
    """The columns are too many for a scale each. They go by their largest values, and share one."""
    if callable(family):
        raise ValueError("A kernel that is a function takes dense rows. Give the kernel by name.")
    shift = np.zeros(len(unit))
    if scales is not None or family in ("linear", "polynomial"):
        return Kernel(
            "matern32" if family == "auto" else family, shift, unit * (1 if scales is None else scales)
        )
    some = rows.sample(800, seed)
    largest = dense(abs(as_sparse(rows.X)).max(axis=0)).ravel()
    largest[largest == 0] = 1.0
    radius = np.sqrt((some.X**2 @ largest**-2).sum() / len(some)) or 1.0
    families = ("matern32", "rbf") if family == "auto" else (family,)
    kernels = [Kernel(name, shift, largest * radius * times) for name in families for times in (0.7, 2, 6)]

    def evidence(kernel: Kernel) -> float:
        factor = ExactFactor(ExactProblem(Basis(kernel, some.X), some, True).each()[0], False)
        return float(criteria.evidence(factor.spectrum, criteria.grid(factor.spectrum, factor.floor)).min())

    return min(kernels + [Kernel("tanimoto", shift, largest)] * (family == "auto"), key=evidence)


def _scales(length_scale: LengthScale, width: int) -> Array | None:
    if isinstance(length_scale, str) and length_scale == "auto":
        return None
    try:
        scales = np.broadcast_to(np.asarray(length_scale, dtype=float), width).copy()
    except (TypeError, ValueError):
        scales = np.zeros(1)
    if not (np.isfinite(scales).all() and scales.min() > 0):
        raise ValueError(
            f"length_scale must be 'auto', a number above 0, or one for each of the {width} features, "
            f"not {length_scale!r}."
        )
    return scales
