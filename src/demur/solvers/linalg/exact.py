"""Kernel ridge with a centre on every training row.

Weights fold in as K̃ = W^½ K W^½ and ỹ = W^½ y. An intercept removes the direction s ∝ W^½·1: K̃ is
centred on both sides, and then given a large eigenvalue along s, so that it stays well conditioned and
that direction is always the last of the spectrum.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from demur._utils import Array
from demur._utils.resources import blocks, require_memory, threaded
from demur.solvers.kernels.kernel import Basis
from demur.solvers.linalg.spectrum import EPS, Memo, Spectrum, effective_rows
from demur.solvers.linalg.tridiagonal import perturbed, rotate, rotate_mixed
from demur.solvers.linalg.unlocked import factorise, invert, invert_factor
from demur.solvers.rows import Rows

# Threaded OpenBLAS kills the process in dpotrf and dsyrk from about 24,000 rows.
MAX_EXACT = 16_000
_BAND = 256


def require_exact(rows: int, remedy: str, limit: int = MAX_EXACT, copies: float = 4.0) -> None:
    """Refuse a square factorisation that is too large, before allocating it."""
    if rows > limit:
        raise ValueError(f"This solver takes at most {limit:,} rows or centres, not {rows:,}. {remedy}")
    require_memory(copies * rows**2, f"A solve on {rows:,} rows", remedy)


@dataclass(frozen=True)
class ExactProblem:
    basis: Basis
    rows: Rows
    fit_intercept: bool
    power: int = 1

    @cached_property
    def root(self) -> Array:
        return np.sqrt(self.rows.w)

    @cached_property
    def share(self) -> Array:
        """The weights of the mean that the intercept takes out."""
        return self.rows.w / self.rows.w.sum() * self.fit_intercept

    @cached_property
    def axis(self) -> Array:
        return np.sqrt(self.share)

    @cached_property
    def mean(self) -> float:
        y = self.rows.y
        return float(y[0] + self.share @ (y - y[0])) if self.fit_intercept else 0.0

    @cached_property
    def target(self) -> Array:
        return self.root * (self.rows.y - self.mean)

    def matrix(self) -> tuple[Array, Array, float]:
        """Return K̃ as above, the mean of K's rows, and the trace of K̃ before it was centred."""
        K = self.basis(self.rows.X)
        trace = float(np.abs(K.diagonal()) @ self.rows.w) or 1.0
        if not np.isfinite(trace**self.power):
            raise ValueError("The kernel's values overflow. Keep standardize=True, or rescale X.")
        means = np.zeros(len(K))
        if self.fit_intercept:
            means = scipy.linalg.blas.dgemv(1.0, K.T, self.share)
            offset = means - (means @ self.share + 2 * trace / self.rows.w.sum()) / 2
            for block in blocks(len(K), len(K), 2**19):
                K[block] -= offset[block, None] + offset
        if (self.rows.w != 1).any():
            K *= self.root
            K *= self.root[:, None]
        return K, means, trace

    def each(self) -> list["ExactProblem"]:
        """A problem for each target."""
        return [self] if self.rows.y.ndim == 1 else [replace(self, rows=rows) for rows in self.rows.each()]

    def part(self, index: Array) -> "ExactProblem":
        return replace(
            self, basis=replace(self.basis, centers=self.basis.centers[index]), rows=self.rows[index]
        )

    def merged(self) -> "ExactProblem":
        """The same objective with copies of a row as one row, so that they cannot vouch for each other."""
        first, weights = self.rows.originals()
        if len(first) == len(self.rows):
            return self
        part = self.part(first)
        return replace(part, rows=replace(part.rows, w=weights))

    def floor(self, trace: float) -> float:
        return 8 * EPS * trace**self.power


class ExactFactor:
    """The spectrum of K̃, with its eigenvectors only if leave-one-out will need them.

    It serves the problem's first target. `each` gives it for every one.
    In `mixed` precision each eigenvalue may be off by `error`, and `rivals` says what that could hide.
    """

    def __init__(self, problem: ExactProblem, vectors: bool, mixed: bool = False) -> None:
        self._problems = problem.each()
        self.problem, targets = self._problems[0], np.column_stack([one.target for one in self._problems])
        self._shifted: Callable[[Array], Array] | None = None
        K, self._means, trace = problem.matrix()
        n, self.error = len(K) - problem.fit_intercept, 0.0
        if vectors:
            k, V = scipy.linalg.eigh(K.T, overwrite_a=True, check_finite=False, driver="evd")
            self._vectors, u = V[:, :n], scipy.linalg.blas.dgemm(1.0, V, targets, trans_a=1)
        elif mixed:
            k, u, self._shifted, self.error = rotate_mixed(K, targets)
        else:
            k, u, self._shifted = rotate(K, targets)
        if k[0] < -1e-5 * trace / np.sqrt(len(k)):
            raise ValueError("The kernel matrix is not positive semidefinite. Check the kernel.")
        # A matrix made in single precision is a little indefinite, and the penalty must outweigh that.
        self.floor = max(problem.floor(trace), max(-4 * (float(k[0]) + self.error), 0.0) ** problem.power)
        self._rotated, k = np.array(u[:n].T, order="C"), np.maximum(k[:n], EPS * trace / len(k))
        self.spectrum = Spectrum(k, self._rotated[0], 0.0, n, problem.fit_intercept, problem.power)

    def each(self) -> list["ExactFactor"]:
        if len(self._problems) == 1:
            return [self]
        factors, memo = [copy(self) for _ in self._problems], Memo()
        for factor, problem, u in zip(factors, self._problems, self._rotated, strict=True):
            factor.problem, factor.spectrum = problem, replace(self.spectrum, u=u, memo=memo)
        return factors

    def rivals(self) -> list["ExactFactor"]:
        """Factors that rounding error cannot tell from this one. They serve only to score penalties."""
        rivals = []
        for spectrum in perturbed(self.spectrum, self.error):
            rivals.append(copy(self))
            rivals[-1].spectrum = spectrum
        return rivals

    def loo(self, alphas: Array) -> Array:
        if not self.spectrum.n:
            return np.zeros(len(alphas))
        left = self.spectrum.left(alphas).T
        residuals = scipy.linalg.blas.dgemm(1.0, self._vectors, left * self.spectrum.u[:, None])
        squares = self.spectrum.once("vectors²", np.empty(0), lambda: np.square(self._vectors))
        residuals /= scipy.linalg.blas.dgemm(1.0, squares, left)
        return np.square(residuals).mean(axis=0)

    def predict(self, X: Array, alphas: Array) -> Array:
        problem = self.problem
        coef = problem.root[:, None] * (self._vectors @ (self.spectrum.filter(alphas) * self.spectrum.u).T)
        return (problem.basis(X) - self._means) @ coef + problem.mean

    def solve(self, alpha: float) -> "ExactSolution":
        if self._shifted is None or self.problem.power == 2 or alpha < self.floor:
            return solve(self.problem, alpha)
        return self.solve_each(np.array([alpha]))[0]

    def solve_each(self, alphas: Array) -> list["ExactSolution"]:
        """Fit each target at its own penalty. The penalty cᵀc needs the eigenvectors."""
        alphas = np.maximum(alphas, self.floor)
        if self._shifted is not None:
            duals = lefts = self._shifted(alphas)
        else:
            k, power = self.spectrum.k[:, None], self.spectrum.power
            shrunk = self._rotated.T / (k**power + alphas)
            duals, lefts = (
                scipy.linalg.blas.dgemm(1.0, self._vectors, part)
                for part in (shrunk * k ** (power - 1), shrunk)
            )
        targets = zip(self._problems, alphas.tolist(), duals.T, lefts.T, strict=True)
        return [_solution(*target, self._means) for target in targets]


def solve(problem: ExactProblem, alpha: float) -> "ExactSolution":
    return solve_all(problem, alpha)[0]


def solve_all(problem: ExactProblem, alpha: float) -> list["ExactSolution"]:
    """Fit each target at one penalty, by Cholesky. One below the rounding error of K̃ is raised to it."""
    K, means, trace = problem.matrix()
    alpha, problems = max(alpha, problem.floor(trace)), problem.each()
    targets = np.column_stack([one.target for one in problems])
    right = targets if problem.power == 1 else K @ targets
    lower = cholesky(K, alpha, problem.power)
    duals = scipy.linalg.lapack.dpotrs(lower, right, lower=1)[0]
    lefts = duals if problem.power == 1 else scipy.linalg.lapack.dpotrs(lower, targets, lower=1)[0]
    solutions = [
        _solution(one, alpha, dual, left, means)
        for one, dual, left in zip(problems, duals.T, lefts.T, strict=True)
    ]
    if len(solutions) == 1:
        vars(solutions[0])["_lower"] = lower
    return solutions


def _solution(problem: ExactProblem, alpha: float, dual: Array, left: Array, means: Array) -> "ExactSolution":
    """`left` is the weighted residuals over α."""
    coef = problem.root * (dual - problem.axis * (problem.axis @ dual))
    objective = float(alpha * (problem.target @ left))
    return ExactSolution(problem, alpha, coef, float(problem.mean - means @ coef), objective, means)


def cholesky(K: Array, alpha: float, power: int) -> Array:
    A = K.T if power == 1 else scipy.linalg.blas.dsyrk(1.0, K.T, lower=1)
    A[np.diag_indices(len(A))] += alpha
    if (lower := factorise(A)) is None:
        raise ValueError("The kernel matrix is not positive definite. Raise alpha, or check the kernel.")
    return lower


@dataclass(frozen=True)
class ExactSolution:
    """A `Solution`. Its n × n factor is not part of its state, and is made again when wanted."""

    problem: ExactProblem
    alpha: float
    coef: Array
    intercept: float
    objective: float
    means: Array

    @cached_property
    def _inverse(self) -> Array:
        """L⁻¹. With M = L⁻¹(I − ssᵀ), MᵀM is (K̃ + αI)⁻¹ away from the intercept's direction."""
        if (lower := vars(self).pop("_lower", None)) is None:  # taken, as it is overwritten
            require_exact(self.count, "Use a machine with more memory.")
            lower = cholesky(self.problem.matrix()[0], self.alpha, self.problem.power)
        return invert_factor(lower)

    @cached_property
    def _along(self) -> Array:
        return self._inverse @ self.problem.axis

    def _forward(self, V: Array) -> Array:
        """Mv for each row v of V, which is overwritten. Bands skip the triangle's zeros, free of the GIL."""
        V -= np.outer(V @ self.problem.axis, self.problem.axis)
        for band in reversed(blocks(self.count, 1, 8 * _BAND)):
            V[:, band] = V[:, : band.stop] @ self._inverse[band, : band.stop].T
        return V

    def embedding(self) -> Array:
        """The matrix that takes a row's kernel values, less `means`, to M·k̃ₓ."""
        return self._forward(np.diag(self.problem.root))

    def _back(self, u: Array) -> Array:
        """Mᵀu."""
        return u @ self._inverse - (u @ self._along) * self.problem.axis

    def _columns(self, index: Array | slice) -> Array:
        """Some columns of M, as rows."""
        return self._inverse.T[index] - np.outer(self.problem.axis[index], self._along)

    @cached_property
    def _left(self) -> Array:
        """The diagonal of I − H."""
        parts = map(self._columns, blocks(self.count, self.count, 2**19))
        return self.alpha * np.concatenate([np.einsum("ij,ij->i", part, part) for part in parts])

    @property
    def count(self) -> int:
        return len(self.coef)

    @property
    def dimension(self) -> float:
        return float(self.count - self._left.sum())

    def _embed(self, X: Array) -> tuple[Array, Array]:
        """Return M·k̃ₓ for each row, and each row's part of the centring of k(x, x′)."""
        columns = self.problem.basis(X)
        offset = columns @ self.problem.share - self.means @ self.problem.share / 2
        columns -= self.means
        columns *= self.problem.root
        return self._forward(columns), offset

    @property
    def _base(self) -> float:
        return self.problem.fit_intercept / self.problem.rows.w.sum()

    def leverage(self, X: Array) -> Array:
        def part(block: slice) -> Array:
            embedded, offset = self._embed(X[block])
            explained = np.einsum("ij,ij->i", embedded, embedded)
            if self.problem.power == 2:
                return explained
            prior = self.problem.basis.kernel.diagonal(X[block])
            return np.maximum(prior - 2 * offset - explained, EPS * prior) / self.alpha

        self._inverse  # noqa: B018  Made once, on all cores, before the threads want it.
        return np.concatenate(threaded(part, blocks(len(X), self.count, 2**23))) + self._base

    def covariance(self, X: Array) -> Callable[[slice], Array]:
        embedded, offset = self._embed(X)

        def band(some: slice) -> Array:
            explained = embedded[some] @ embedded.T
            if self.problem.power == 2:
                return explained + self._base
            prior = self.problem.basis.kernel(X[some], X) - offset - offset[some, None]
            return (prior - explained) / self.alpha + self._base

        return band

    def direction(self, X: Array, a: Array) -> tuple[Array, Array, float]:
        problem = self.problem
        coef, new = problem.root * self._back(a @ self._embed(X)[0]), np.zeros(len(X))
        if problem.power == 1:
            coef, new = -(coef + a.sum() * problem.share) / self.alpha, a / self.alpha
        mean = self.means @ coef + new @ (problem.basis(X) @ problem.share)
        return coef, new, float(a.sum() * self._base - mean)

    @cached_property
    def _dual(self) -> Array:
        """The weighted residuals, over α."""
        return self._back(self._forward(self.problem.target[None].copy())[0])

    def without_each(self, rows: Rows, index: Array) -> tuple[Array, Array]:
        left, w = np.maximum(self._left[index], EPS**2), rows.w[index]
        return self.alpha * self._dual[index] / left / np.sqrt(w), np.maximum(1 / left - 1, 0) / w

    def without_all(self, rows: Rows, index: Array) -> tuple[Array, Array]:
        M, w = self._columns(index), rows.w[index]
        spread = np.linalg.inv(M @ M.T)
        return spread @ self._dual[index] / np.sqrt(w), np.maximum(spread.diagonal() / self.alpha - 1, 0) / w

    def excess(self, draws: int, by_copies: bool = False) -> tuple[Array, float]:
        rows = self.problem.rows
        residuals = self.without_each(rows, np.arange(self.count))[0]
        if by_copies and len(rows.originals()[0]) < self.count:
            # A copy would vouch for its row, so they are left out together.
            copies = rows.copies()
            for code in np.flatnonzero(np.bincount(copies) > 1):
                members = np.flatnonzero(copies == code)
                residuals[members] = self.without_all(rows, members)[0]
        residuals *= self.problem.root
        v = np.random.default_rng(0).standard_normal((draws, self.count)) * residuals
        values = np.square(v).sum(axis=1) - self.alpha * np.square(self._forward(v.copy())).sum(axis=1)
        return values, effective_rows(residuals**2 * (1 - self._left))


# Held-out predictions for some of the rows, from a Cholesky factor that ends with them.


def left_out(problem: ExactProblem, alpha: float, groups: Array, wanted: Array) -> Array:
    """Predict the rows `wanted`, which are whole groups, each without its group.

    That needs only their block of (K̃ + αI)⁻¹, which is the inverse of the factor's last block.
    """
    first = len(groups) - len(wanted)
    problem = problem.part(np.r_[np.delete(np.arange(len(groups)), wanted), wanted])
    K, _, trace = problem.matrix()
    lower = cholesky(K, max(alpha, problem.floor(trace)), 1)
    dual, along = scipy.linalg.lapack.dpotrs(lower, np.c_[problem.target, problem.axis], lower=1)[0].T
    inverse = invert(lower[first:, first:])
    # The intercept's direction is an eigenvector, and is taken out.
    axis, dual = problem.axis[first:] * np.sqrt(problem.axis @ along), dual[first:]
    residuals, codes = dual / np.maximum(inverse.diagonal() - axis**2, 1e-300), groups[wanted]
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    for end, size in zip(np.cumsum(sizes)[sizes > 1], sizes[sizes > 1], strict=True):
        members = order[end - size : end]
        block = inverse[np.maximum.outer(members, members), np.minimum.outer(members, members)]
        residuals[members] = np.linalg.solve(block - np.outer(axis[members], axis[members]), dual[members])
    return np.asarray(problem.rows.y[first:] - residuals / problem.root[first:])
