"""Each regressor's signals as a graph."""

from typing import Any

import numpy as np

from demur._utils import Array
from demur.deploy.modelfile.parts import part_name
from demur.deploy.onnx.graph import ML, NotPortableError, Operand, stacked, where
from demur.estimators.learners.logs import FittedInLogs
from demur.estimators.learners.monotone import MonotoneTrees
from demur.solvers.blend import Blend
from demur.solvers.kernels.kernel import FAR, ORDER, Basis, Kernel
from demur.solvers.kernels.kriging import NEAR, SCATTERS, TIE
from demur.solvers.linalg.exact import ExactSolution
from demur.solvers.linalg.features import FeatureSolution, LinearMap
from demur.solvers.linalg.spectrum import EPS
from demur.solvers.trees.forest import Forest
from demur.solvers.trees.growth import LEAF


def signals(regressor: Any, X: Operand, leverage: bool) -> dict[str, Operand]:
    if isinstance(regressor, FittedInLogs):
        in_logs = signals(regressor.regressor_, X, leverage)
        return in_logs | {"prediction": regressor.way_back(in_logs["prediction"])}
    if isinstance(regressor, MonotoneTrees):
        return {"prediction": trees(regressor.forest, X)}
    name = part_name(regressor.__class__)
    if name not in ("least_squares", "kernel_ridge", "blend"):
        remedy = "Fit the default model, LeastSquares or KernelRidge, or use `demur serve`."
        raise NotPortableError(f"a {type(regressor).__name__}", remedy)
    if name == "blend":
        return _Blend(regressor).signals(X, leverage)
    linear = name == "least_squares"
    features = X if linear else _kernel(regressor.basis, X)
    named = {
        "prediction": features @ (regressor.coef_ if linear else regressor.dual_coef_) + regressor.intercept_
    }
    return named | {"leverage": _leverage(vars(regressor)["_solution"], X, features)} if leverage else named


class _Blend(Blend):
    """The blend's own rule, with graphs in place of its compiled loops."""

    def __init__(self, fitted: Blend) -> None:
        vars(self).update(vars(fitted))

    def _kernel_signals(self, X: Operand) -> dict[str, Operand]:
        return signals(self._kernel_part, self._placed(X), True)

    def _first_kernel(self, Z: Operand, groups: Array | None = None) -> tuple[Operand, dict[str, Operand]]:
        kernel, local = self._first, self._local
        prediction = _kernel(kernel.basis, Z) @ kernel.coef + kernel.intercept
        if not (local or self._doubts):
            return prediction, {}
        if not local:
            return prediction, {"variance": _variance(kernel.basis, Z, self._doubts[0].alpha)}
        columns = [local.values] if local.targets is None else [local.values, local.targets]
        means, variance = _kriged(local.basis, Z, local.noise, [c**p for c in columns for p in (1, 2)])
        moments = zip(SCATTERS, means[::2], means[1::2], strict=False)
        return prediction + means[0], {"variance": variance} | {n: m2 - m * m for n, m, m2 in moments}

    def _second_kernel(self, Z: Operand, groups: Array | None = None) -> tuple[Operand, dict[str, Operand]]:
        basis, turned = (kernel := self._parts[0]).basis, kernel.placed(Z)
        prediction = kernel.finished(_kernel(basis, turned) @ kernel.coef)
        if not self._doubts:
            return prediction, {}
        squares = squared_distances(_placed(basis.kernel, turned), basis.columns.T)
        return prediction, {"crowding": (1 / (squares + self._doubts[1].epsilon) ** 2).reduce()}

    def _trees(self, table: Operand) -> tuple[Operand, Operand, Operand]:
        _, forest, boosted = self._parts
        return trees(forest, table), _spread(forest, table), trees(boosted, table)

    def leverage(self, X: Operand) -> Operand:
        return self._kernel_signals(X)["leverage"]


def _variance(basis: Basis, X: Operand, alpha: float) -> Operand:
    """As in `kernels.kriging`."""
    if basis.kernel.family not in ORDER:
        return -(_kernel(basis, X) ** 4).reduce()
    return _kriged(basis, X, np.full(len(basis), alpha), [], TIE)[1]


def _kriged(
    basis: Basis, X: Operand, noise: Array, values: list[Array], tie: float = 0.0
) -> tuple[list[Operand], Operand]:
    """Means of `values` and the variance, given the nearest centres. Here an operand has a third axis."""
    graph, Z, count = X.graph, _placed(basis.kernel, X), min(NEAR, len(basis))
    tied = squared_distances(Z, basis.columns.T) * (1 + tie * np.arange(len(basis)))
    nearest = graph.op("TopK", tied, np.array([count]), largest=0, outputs=2)
    points = graph.op(
        "Concat",
        nearest.looked_up(basis.columns.T.copy()) - Z.reshape(0, 1, -1),
        (Z * 0).reshape(0, 1, -1),
        axis=1,
    )
    lengths = graph.op("ReduceSum", points * points, np.array([2]))
    squares = (
        lengths + lengths.reshape(0, 1, -1) - 2 * graph.op("Einsum", points, points, equation="nad,nbd->nab")
    )
    K = _profile(basis.kernel.family, np.maximum(squares, 0) * (1 - np.eye(count + 1)))
    noises = nearest.looked_up(noise)
    left = [stacked([nearest.looked_up(column), Z.columns([0]) * 0]) for column in values]
    for a in range(count):
        row = K.columns([a]).reshape(0, -1)
        share = row / (row.columns([a]) + noises.columns([a]))
        K = K - row.reshape(0, -1, 1) * share.reshape(0, 1, -1)
        left = [column - share * column.columns([a]) for column in left]
    return [-column.columns([-1]) for column in left], K.reshape(0, -1).columns([-1])


def squared_distances(Z: Operand, centers: Array) -> Operand:
    return np.maximum((Z * Z).reduce() + np.square(centers).sum(axis=1) - Z @ (2 * centers.T), 0)


def _kernel(basis: Basis, X: Operand) -> Operand:
    kernel = basis.kernel
    if callable(kernel.family) or kernel.family == "precomputed":
        raise NotPortableError("a kernel that is a function or precomputed", "Give the kernel by name.")
    Z, centers = _placed(kernel, X), kernel.place(basis.centers)
    if kernel.family not in ORDER:
        return _of_product(kernel, Z @ centers.T, (Z * Z).reduce() + np.square(centers).sum(axis=1))
    return _profile(kernel.family, squared_distances(Z, centers))


def _profile(family: str, squares: Operand) -> Operand:
    order = ORDER[family]
    t = np.minimum(squares / 2 if order == 0 else np.sqrt(squares * order), FAR)
    return np.exp(-t) * (1 + t * (1 + t * ((order == 5) / 3))) if order > 1 else np.exp(-t)


def _placed(kernel: Kernel, X: Operand) -> Operand:
    return (X - kernel.shift) / kernel.scale


def _of_product(kernel: Kernel, product: Operand, lengths: Operand) -> Operand:
    if kernel.family == "tanimoto":
        return where(lengths > 0, product / (lengths - product), 1)
    return product if kernel.family == "linear" else (1 + product / len(kernel.scale)) ** 3


def _diagonal(kernel: Kernel, X: Operand) -> Any:
    length = ((Z := _placed(kernel, X)) * Z).reduce()
    return length * 0 + 1 if kernel.family in ORDER else _of_product(kernel, length, 2 * length)


def _leverage(solution: ExactSolution | FeatureSolution, X: Operand, features: Operand) -> Operand:
    if isinstance(solution, ExactSolution):
        problem = solution.problem
        X.graph.require_room(8 * len(problem.rows) ** 2)
        embedded = (features - solution.means) @ solution.embedding()
        explained, base = (embedded * embedded).reduce(), problem.fit_intercept / float(problem.rows.w.sum())
        if problem.power == 2:
            return explained + base
        prior = _diagonal(problem.basis.kernel, X)
        offset = features @ problem.share - float(solution.means @ problem.share / 2)
        return np.maximum(prior - 2 * offset - explained, EPS * prior) / solution.alpha + base
    factor, axes = solution.factor, solution.factor.map
    p = (features - axes.mean) @ axes.axes
    inside = (p * p) @ (1 / (factor.spectrum.k + solution.alpha)) + factor.base
    if isinstance(axes, LinearMap):
        if axes.axes.shape[0] == axes.axes.shape[1]:
            return inside
        z = (X - axes.mean) / axes.scale
        length = ((off := z - p @ (axes.axes.T * axes.scale)) * off).reduce()
        beyond = length > axes.slack**2 * (1 + (z * z).reduce())
        return inside + where(beyond, length / solution.alpha, 0)
    whole = p + axes.mean @ axes.axes
    outside = np.maximum(_diagonal(axes.basis.kernel, X) - (whole * whole).reduce(), 0)
    return inside + outside / solution.alpha if axes.whole else inside


def trees(forest: Forest, X: Operand) -> Operand:
    return _leaf_sums(forest, X, 1) * (forest.unit / len(forest.roots)) + forest.center


def _spread(forest: Forest, X: Operand) -> Operand:
    count, total = len(forest.roots), _leaf_sums(forest, X, 1)
    squares = np.maximum(_leaf_sums(forest, X, 2) - total * total / count, 0)
    return np.sqrt(squares / max(count - 1, 1)) * forest.unit


def _leaf_sums(forest: Forest, X: Operand, power: int) -> Operand:
    """Σ leafᵖ over the trees."""
    return _summed(forest, X, forest.value.astype(float) ** power, np.zeros(len(forest.cut), dtype=int))


def by_tree(forest: Forest, X: Operand, values: Array) -> Operand:
    """A column for each tree, of the entry in `values` for the node that the row reaches."""
    trees, nodes = np.zeros(len(forest.cut), dtype=int), forest.roots
    trees[nodes] = np.arange(len(nodes))
    while len(splits := nodes[forest.cut[nodes] != LEAF]):
        nodes = np.r_[forest.left[splits], forest.left[splits] + 1]
        trees[nodes] = np.tile(trees[splits], 2)
    return _summed(forest, X, values.astype(float), trees)


def _summed(forest: Forest, X: Operand, values: Array, columns: Array) -> Operand:
    """Add each leaf's value to its column. The operator takes no tree that is only a leaf."""
    leaf, width = forest.cut == LEAF, int(columns.max()) + 1
    stumps, roots = forest.roots[leaf[forest.roots]], forest.roots[~leaf[forest.roots]]
    constant = np.bincount(columns[stumps], values[stumps], width)
    if not len(roots):
        return X.columns([0]) * 0 + constant
    place = np.where(leaf, np.cumsum(leaf), np.cumsum(~leaf)) - 1  # among the leaves, or among the splits
    feature, left = forest.feature[~leaf], forest.left[~leaf]
    sums = X.graph.op(
        "TreeEnsemble",
        X,
        domain=ML,
        n_targets=width,
        tree_roots=place[roots].tolist(),
        nodes_modes=np.zeros(len(left), np.uint8),  # a value at most the cut takes the true branch
        nodes_featureids=feature.tolist(),
        nodes_splits=forest.grid.edges[forest.grid.ends[feature] + forest.cut[~leaf]],
        nodes_truenodeids=place[left].tolist(),
        nodes_trueleafs=leaf[left].astype(int).tolist(),
        nodes_falsenodeids=place[left + 1].tolist(),
        nodes_falseleafs=leaf[left + 1].astype(int).tolist(),
        leaf_targetids=columns[leaf].tolist(),
        leaf_weights=values[leaf],
    )
    return sums + constant
