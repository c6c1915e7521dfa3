"""The default model: two kernel models, two kinds of trees and a line, weighted by their held-out errors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from demur._utils import Array, Foreign
from demur._utils.options import seed_from
from demur._utils.portable import public
from demur._utils.progress import report
from demur._utils.resources import side_by_side
from demur.regressors.base import LARGE, Regressor, lazy_rows
from demur.regressors.blend_kernels import (
    OVERLAP_ROWS,
    KernelFit,
    Kernels,
    any_penalty,
    emphasis_on,
    kernel_alone,
)
from demur.regressors.blend_trees import fit_trees, forest_of_sample, thinned, without_jumps
from demur.regressors.directional import shortened
from demur.regressors.kernel_ridge import KernelRidge
from demur.solvers.blend import Blend, Line, best_weights, fingerprint_columns, named_signals, project
from demur.solvers.kernels.kernel import Basis
from demur.solvers.kernels.kriging import KernelDoubt
from demur.solvers.line import fit_line
from demur.solvers.rows import (
    Rows,
    Signals,
    Stream,
    dense,
    fingerprints,
    folds,
    group_codes,
    is_sparse,
    others,
)
from demur.solvers.screening import WIDE, screened
from demur.solvers.spectra import FEWEST_CHANNELS, find_runs
from demur.solvers.trees.contrasts import contrasts
from demur.solvers.trees.histogram import boost_stream
from demur.solvers.warp import Warp
from demur.tables.batch import Batch
from demur.tables.columns.learning import with_effects
from demur.tables.columns.schema import Schema
from demur.tables.partitions import is_lazy

_FEWEST = 10  # groups needed to compare the parts; with fewer the kernel part stands alone
_KERNEL_ROWS, _FOREST_ROWS = 30_000, 100_000  # of large data
Spectra = tuple[Array, ...] | None
_KERNEL_ONLY = (1.0, 0.0, 0.0, 0.0, 0.0)


@public
class BlendedRegressor(Blend, Regressor):
    """A weighted mean of kernel ridge, a kernel on learned directions, a forest, boosted trees and a line.

    The kernels see features whose long tails have been pulled in. The trees see the features, and
    contrasts between those that are correlated. The weights are non-negative, sum to 1, and minimise
    the error on rows that each part had not seen, counting quiet rows for more than noisy ones.

    The line is a ridge regression. On a spectrum it tries several pretreatments, and the other parts then see
    its prediction and the spectrum's leading axes in place of the channels. Of over 500 other columns they
    see only those that tell of the target, if those are few and the line finds nothing more in the rest.

    `bound` is the kernel part's plus the blend's distance from that part, so it is about the best model
    of the kernel's class. `constrained` is the kernel part's. Past 4,000 rows both rest on a sample of 1,200.

    Parameters
    ----------
    n_trees : int
        The most trees in the forest. More rows get fewer.
    n_rounds : int
        The most rounds of boosting. Held-out rows decide how many are used. Past 50,000 rows it is 2.5 times
        this.
    n_centers : "auto" or int
        Of the kernel part. "auto" is as many as held-out rows gain by.
    spectrum : "auto", (first, last) or False
        The places of the first and last columns of a spectrum. "auto" finds any from the values.
    random_state : int
        Seeds the trees, the folds and every sample of rows.

    Attributes
    ----------
    weights_ : (5,) array
        Of the kernel part, the kernel on learned directions, the forest, the boosted trees and the line.
        A model from before version 0.4 has no line.
    views_ : tuple of str
        The pretreatments of its spectra that the line uses, the weightiest first.
    alpha_, path_, objective_ : the kernel part's

    Examples
    --------
    >>> import numpy as np, demur
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(size=(400, 2))
    >>> y = 10 * X[:, 0] + rng.normal(0, 0.1 + X[:, 1])
    >>> demur.BlendedRegressor().fit(X, y).predict([[0.5, 0.1]]).round()
    array([5.])
    """

    _schema: Schema | None = None

    def __init__(
        self,
        *,
        n_trees: int = 200,
        n_rounds: int = 400,
        n_centers: int | str = "auto",
        spectrum: str | tuple[int, int] | bool = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_trees = n_trees
        self.n_rounds = n_rounds
        self.n_centers = n_centers
        self.spectrum = spectrum
        self.random_state = random_state

    @property
    def basis(self) -> Basis | None:
        return self._kernel_part.basis

    def _spectra(self, X: Array, found: Spectra) -> tuple[Array, ...]:
        """A caller that knows the columns has `found` what "auto" means."""
        given: Any = self.spectrum
        if isinstance(given, str) and given == "auto":
            return tuple(np.arange(*run) for run in find_runs(X)) if found is None else found
        if given is False:
            return ()
        places = (
            isinstance(given, tuple | list) and [isinstance(end, Integral) for end in given] == [True] * 2
        )
        if not (places and 0 <= given[0] <= given[1] + 1 - FEWEST_CHANNELS and given[1] < X.shape[1]):
            raise ValueError(
                f"spectrum must be 'auto', False, or the places of the first and last of at least "
                f"{FEWEST_CHANNELS} of the {X.shape[1]} columns, not {given!r}."
            )
        return (np.arange(given[0], given[1] + 1),)

    @property
    def _sparse(self) -> str | bool:
        return "csr"

    def _rows(self, X: Foreign, y: Foreign, sample_weight: Foreign, reset: bool = True) -> Any:
        if is_lazy(X):
            return lazy_rows(self, X, y, sample_weight, reset)
        return super()._rows(X, y, sample_weight, reset)

    def _suited(self, X: Foreign) -> Array:
        return dense(X) if self._schema is None else self._schema.encode(X).matrix

    def fit_rows(self, rows: Stream) -> None:
        self.__dict__.pop("_schema", None)
        if isinstance(rows, Rows) and is_sparse(rows.X):
            seed, groups = seed_from(self.random_state), rows.copies()
            schema, batch = with_effects(Schema.infer(rows.X), Batch(rows.X, rows.y), groups, seed)
            self.fit_rows(replace(rows, X=batch.X))
            self._schema, self.n_features_in_ = schema, rows.X.shape[1]
        elif len(rows) > LARGE:
            sample = rows.sample(200_000, seed_from(self.random_state))
            self.fit_large(rows, sample, group_codes(fingerprints(sample.X)))
        else:
            rows = rows.sample(LARGE, 0)
            self._fit_parts(*_merged(rows, group_codes(fingerprints(rows.X)))[:2], None, signals=False)

    def fit_held_out(self, rows: Rows, groups: Array, spectra: Spectra = None) -> Signals:
        rows, groups, copy = _merged(rows, groups)
        return {name: signal[copy] for name, signal in self._fit_parts(rows, groups, spectra, True).items()}

    def _begin(self, rows: Rows, groups: Array, found: Spectra) -> tuple[int, Rows, Array]:
        """Fit the line. Give the seed, the rows as the other parts see them, and its held-out predictions."""
        for name in ("n_trees", "n_rounds"):
            if not isinstance(count := getattr(self, name), int | np.integer) or count < 8:
                raise ValueError(f"{name} must be a whole number from 8, not {count!r}.")
        seed, spectra, self._line = seed_from(self.random_state), self._spectra(rows.X, found), None
        self.n_features_in_ = rows.X.shape[1]
        if groups.max() + 1 < _FEWEST:
            return seed, rows, rows.y
        self._line, held_out = fit_line(rows, groups, spectra, seed)
        return seed, replace(rows, X=self._line(rows.X, held_out)[1]), held_out

    def _for_kernels(self, rows: Rows, seed: int) -> tuple[Rows, Array, KernelRidge]:
        """The rows as the kernels see them, a fingerprint's columns, and the kernel part."""
        bits = fingerprint_columns(rows.X)
        self._warp = Warp.over(rows.X, bits)
        warped = Rows(shortened(self._warp(rows.X)), rows.y, rows.w)
        self._contrasts = contrasts(warped.sample(20_000, seed).X * ~bits)
        kernel = KernelRidge("auto" if len(rows) > 1 else 1.0, n_centers=self.n_centers, random_state=seed)
        if bits.any():
            kernel.set_params(kernel="tanimoto", length_scale=np.where(bits, 1.0, 1e100))
        return warped, bits, kernel

    def _adopt(self, kernel: KernelRidge, parts: Any = None, first: KernelFit | None = None) -> None:
        self._kernel_part, self._parts = kernel, parts
        self._expansion, self._local = (first.model, first.local) if first else (None, None)
        self.weights_ = np.array(_KERNEL_ONLY)
        self.alpha_, self.path_, self.objective_ = kernel.alpha_, kernel.path_, kernel.objective_
        self._doubts = (
            (KernelDoubt(alpha=max(kernel.alpha_, 1e-6)), KernelDoubt.of_crowding(parts[0].basis))
            if parts
            else ()
        )

    @any_penalty()
    def _fit_parts(
        self, given: Rows, groups: Array, spectra: Spectra, signals: bool, tamed: bool = False
    ) -> Signals:
        seed, rows, line = self._begin(given, groups, spectra)
        wide = rows.X.shape[1] > WIDE and not fingerprint_columns(rows.X).any()
        few = screened(rows, groups, line, seed) if wide and self._line and not self._line.spectra else None
        if self._line and few is not None:
            self._line, rows = replace(self._line, plain=few), replace(rows, X=rows.X[:, few])
        warped, bits, kernel = self._for_kernels(rows, seed)
        if groups.max() + 1 < _FEWEST:
            alone = kernel_alone(kernel, warped, groups if signals else None, seed)
            self._adopt(kernel)
            return alone
        table = Rows(_table(None, self._warp, self._contrasts, rows.X), rows.y, rows.w)
        kernels = Kernels(kernel, warped, groups, bits, seed)
        grow: Callable[[], Any] = partial(fit_trees, table, groups, self.n_trees, self.n_rounds, seed)
        jobs = [*kernels.jobs, grow]
        trees: Any = (side_by_side(jobs) if len(rows) <= OVERLAP_ROWS else [job() for job in jobs])[-1]
        first, second = kernels.finish([*trees.held_out, line])
        self._adopt(kernel, (second.model, trees.forest, trees.boosted), first)
        parts = np.column_stack([first.held_out, second.held_out, *trees.held_out, line])
        signs = first.doubts or self._first_kernel(warped.X, groups)[1]
        doubts = (
            {"leverage": kernels.leverage, "spread": trees.spread}
            | signs
            | self._second_kernel(warped.X, groups)[1]
        )
        blended = self._weigh(rows, groups, parts, doubts, trees.scatter, seed)
        tried = table, groups, blended["prediction"], self.n_rounds, seed, trees.boosted.grid
        if not tamed and (y := without_jumps(*tried)) is not None:
            return self._fit_parts(replace(given, y=y), groups, spectra, signals, tamed=True)
        forest = thinned(trees.forest, self.weights_[2], trees.spread, blended["prediction"] - rows.y)
        self._parts = second.model, forest, trees.boosted
        return blended

    @any_penalty()
    def fit_large(
        self, stream: Stream, sample: Rows, groups: Array, spectra: Spectra = None
    ) -> tuple[Array, Signals]:
        # Only the boosted trees learn from every row. Some of the sample is kept from all the parts, and
        # their places and signals are returned.
        if groups.max() + 1 < _FEWEST:
            groups = np.arange(len(sample))
        held = folds(
            groups, int(np.clip(len(sample) // 15_000, 10, groups.max() + 1)), seed_from(self.random_state)
        )[0]
        rest, test = sample[others(len(sample), held)], sample[held]
        seed, some, _ = self._begin(some := rest.sample(_KERNEL_ROWS, 0), np.arange(len(some)), spectra)
        warped, bits, kernel = self._for_kernels(some, seed)
        wanted = partial(_not_among, np.setdiff1d(_hashes(test), _hashes(rest)))
        table = partial(_table, self._line, self._warp, self._contrasts)
        if stream is sample:
            stream, wanted = rest, partial(_not_among, np.zeros(0, np.uint64))
        boosted = boost_stream(stream, rest, test, table, wanted, round(2.5 * self.n_rounds), seed)
        report("fitting the kernels", len(warped))
        kernels = Kernels(kernel, warped, np.arange(len(warped)), bits, seed)
        for job in kernels.jobs:
            job()
        # The trees have seen these rows, so their errors there are widened to those on unseen rows.
        errors = boosted.mean(_table(None, self._warp, self._contrasts, some.X)) - some.y
        widening = np.std(boosted.mean(table(test.X)) - test.y) / (errors.std() or 1)
        first, second = kernels.finish([some.y + errors * max(widening, 1)])
        some = rest.sample(_FOREST_ROWS, seed)
        forest = forest_of_sample(Rows(table(some.X), some.y, some.w), self.n_trees, seed)
        self._adopt(kernel, (second.model, forest, boosted), first)
        parts, doubts = self._each(test.X)
        doubts = {"leverage": self.leverage(test.X)} | doubts
        return held, self._weigh(test, group_codes(groups[held]), parts, doubts, np.zeros(len(test)), seed)

    def _weigh(
        self, rows: Rows, groups: Array, parts: Array, doubts: Signals, scatter: Array, seed: int
    ) -> Signals:
        """Set the weights, and give each row's signals under them."""
        errors = parts - rows.y[:, None]
        signs = np.column_stack([*named_signals(parts.mean(axis=1), parts, doubts).values()])
        emphasis = emphasis_on(Rows(signs, np.abs(errors.mean(axis=1)), rows.w), groups, seed)[:, None]
        errors, scatter = errors * emphasis, np.outer(scatter, np.arange(parts.shape[1]) == 2) * emphasis
        self.weights_ = best_weights(errors, scatter)
        return named_signals(self._blend(parts), parts, doubts)

    def covariance(self, X: Array) -> Callable[[slice], Array]:
        return self._kernel_part.covariance(self._placed(X))

    def slack(self, confidence: float, risk_bound: Any) -> float:
        return self._kernel_part.slack(confidence, risk_bound)

    def reach(self, X: Array, slack: float) -> tuple[Array, Array]:
        Z = self._placed(X)
        below, above = self._kernel_part.reach(Z, slack)
        apart = np.abs(self.predict_rows(X) - self._kernel_part.predict_rows(Z))
        return below + apart, above + apart

    def _constrained(self, row: Array, value: float) -> Self:
        kernel = self._kernel_part.constrained(self._placed(row), value)
        alone = {"weights_": np.array(_KERNEL_ONLY), "_parts": None, "_expansion": None, "_local": None}
        return self._with(_kernel_part=kernel, objective_=kernel.objective_, **alone)


def _merged(rows: Rows, groups: Array) -> tuple[Rows, Array, Array]:
    """The rows in a fixed order with each group's copies as one, their groups, and where each row went.

    So a weight of 2 and a repeat give the same model, and so does any order of the rows.
    """
    order = np.lexsort((groups, rows.y, *rows.X.T[::-1]))
    hashes = _hashes(rows)[order]
    new = np.r_[True, (hashes[1:] != hashes[:-1]) | (np.diff(groups[order]) != 0)]
    copy, kept = (np.cumsum(new) - 1)[np.argsort(order)], order[new]
    _, first, codes = np.unique(groups[kept], return_index=True, return_inverse=True)
    return replace(rows[kept], w=np.bincount(copy, rows.w)), np.argsort(np.argsort(first))[codes], copy


def _table(line: Line | None, warp: Warp, contrasts: Array, X: Array) -> Array:
    """The columns that the trees see."""
    X = line(X)[1] if line and line.spectra else X
    return np.concatenate([X, project(warp(X), contrasts)], axis=1)


def _hashes(rows: Rows) -> Array:
    return fingerprints(rows.y, fingerprints(rows.X))


def _not_among(hashes: Array, rows: Rows) -> Array:
    return ~np.isin(_hashes(rows), hashes) if len(hashes) else np.ones(len(rows), dtype=bool)
