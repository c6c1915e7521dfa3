"""Sparse matrices, fingerprints, molecules, many levels, free text, a target's range, and many rows."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from commands import rows_of, run, summary
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file
from sklearn.gaussian_process.kernels import Matern

import demur
from demur import BlendedRegressor, KernelRidge, LeastSquares, SelectiveRegressor
from demur.solvers.kernels.kernel import Basis, Kernel
from demur.solvers.kernels.kriging import KernelDoubt
from demur.solvers.linalg.exact import ExactProblem, left_out
from demur.solvers.rows import Rows
from demur.solvers.trees.forest import Packed, grow_forest
from demur.solvers.trees.histogram import boost_stream

pytestmark = pytest.mark.filterwarnings("ignore:The best penalty")


def small():
    return BlendedRegressor(n_trees=20, n_rounds=40)


def documents(rows, width, seed):
    """Twenty words a row, a few of them common."""
    rng = np.random.default_rng(seed)
    words = np.minimum(rng.zipf(1.3, (rows, 20)), width) * 7919 % width
    X = sparse.csr_matrix((np.ones(words.size), (np.arange(words.size) // 20, words.ravel())), (rows, width))
    X.data[:] = 1
    return X, X @ np.random.default_rng(0).normal(size=width) + 0.3 * rng.normal(size=rows)


@pytest.mark.parametrize(("rows", "width"), [(150, 40), (150, 2100), (6000, 500)])
@pytest.mark.parametrize(
    "model",
    [LeastSquares(3.0), KernelRidge(0.1, kernel="rbf", length_scale=60.0), KernelRidge(kernel="tanimoto")],
    ids=str,
)
def test_a_sparse_matrix_gives_what_the_dense_one_does(model, rows, width, tmp_path):
    rows = rows if isinstance(model, LeastSquares) else min(rows, 150)
    (X, y), new = documents(rows, width, 0), documents(30, width, 1)[0]
    demur.save(clone(model).fit(X.tocoo(), y), tmp_path / "m")
    expected = clone(model).fit(X.toarray(), y).predict(new.toarray())
    for given in (new, new.toarray()):
        assert_allclose(demur.load(tmp_path / "m").predict(given), expected, atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        LeastSquares("auto", standardize=False),
        KernelRidge(),
        small(),
        SelectiveRegressor(LeastSquares("auto")),
    ],
    ids=str,
)
def test_a_wide_sparse_matrix_is_never_made_dense(model, tmp_path):
    (X, y), (new, truth) = documents(600, 200_000, 0), documents(300, 200_000, 1)
    tracemalloc.start()
    try:
        score, peak = model.fit(X, y).score(new, truth), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert score > 0.3
    assert peak < 8 * 600 * 200_000 / 4
    demur.save(model, tmp_path / "m")
    assert_allclose(demur.load(tmp_path / "m").predict(new[:9]), model.predict(new)[:9])
    with pytest.raises(ValueError, match="200000 features"):
        model.predict(new[:, :99])


def test_a_wide_libsvm_file_stays_sparse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, seed in (("train", 0), ("new", 1)):
        dump_svmlight_file(*documents(600, 50_000, seed), name)
    assert summary("fit train --target target --model linear -o m.demur")["columns"][0]["kind"] == "sparse"
    assert len(rows_of(run("predict m.demur new").stdout)) == 600
    found = summary("evaluate m.demur new")
    assert (found["verdict"], found["rmse_all"] < 0.9 * documents(600, 50_000, 1)[1].std()) == ("kept", True)


def test_the_tanimoto_kernel_is_jaccards_index_and_the_default_finds_it():
    X, y = documents(200, 600, 0)
    X = X.toarray()
    assert_allclose(Kernel("tanimoto", np.zeros(600), np.ones(600))(X, X), 1 - cdist(X, X, "jaccard"))
    assert small().fit(X, y)._kernel_part.kernel_ == "tanimoto"
    levels = np.hstack([np.eye(50)[np.random.default_rng(i).integers(0, 50, 40)] for i in range(11)])
    assert small().fit(levels, y[:40])._kernel_part.kernel_ != "tanimoto"


def test_smiles_are_recognised_and_an_invalid_molecule_is_unreadable(tmp_path):
    parts = [(chain, end) for chain in range(1, 13) for end in ("O", "N", "Cl", "C(=O)O", "C#N", "S", "Br")]
    smiles = [ring + "C" * chain + end for ring in ("c1ccccc1", "C1CCCC1") for chain, end in parts]
    y = np.array([len(text) / 3 + ("O" in text) + np.cos(i) / 5 for i, text in enumerate(smiles)])
    X, order = pd.DataFrame({"structure": smiles}), np.random.default_rng(0).permutation(len(y))
    demur.save(SelectiveRegressor(small()).fit(X.iloc[order[:120]], y[order[:120]]), tmp_path / "m")
    model = demur.load(tmp_path / "m")
    assert model.score(X.iloc[order[120:]], y[order[120:]]) > 0.9
    said = model.decide(
        [{"structure": text} for text in ("OCCc1ccccc1", "c1ccccc1CCO", "c1ccc(", "", "CCO CCO")]
    )
    assert said.upper[0] == said.upper[1]
    assert all(reason.startswith("unreadable: 'structure'") for reason in said.reason[2:])


def listings(rows, seed, signal=1.0):
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(0)
    code, words = rng.integers(0, 1200, rows), rng.integers(0, 300, (rows, 8))
    X = pd.DataFrame({"postcode": [f"AB{c}" for c in code], "area": rng.random(rows)})
    X["remarks"] = [" ".join(f"word{w}" for w in row) for row in words]
    effects = fixed.normal(size=1200)[code] + fixed.normal(size=300)[words].sum(axis=1) / 3
    return X, X["area"] + signal * effects + 0.3 * rng.normal(size=rows)


def test_many_levels_and_free_text_are_used(tmp_path):
    demur.save(SelectiveRegressor(LeastSquares()).fit(*listings(3500, 1)), tmp_path / "m")
    model, (X, y) = demur.load(tmp_path / "m"), listings(3000, 2)
    assert model.score(X, y) > 0.75
    said = model.decide(X)
    assert said.accepted.mean() == pytest.approx(0.8, abs=0.07)
    assert model.promise_.kept(y, said.prediction)[said.accepted].mean() > 0.89
    assert np.isfinite(model.uncertainty(X[:9].assign(postcode="ZZ9"))).all()


def test_their_encoding_does_not_leak_the_target():
    model, (X, y) = (
        SelectiveRegressor(small(), coverage=1.0).fit(*listings(900, 1, 0.0)),
        listings(4000, 2, 0.0),
    )
    assert model.promise_.tolerance > 0.3 * 1.645
    assert model.promise_.kept(y, model.predict(X)).mean() > 0.895


@pytest.mark.parametrize("kind", [SelectiveRegressor, demur.AdaptiveRegressor])
def test_answers_stay_in_the_targets_range(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 2))
    y = np.clip(X[:, 0] + 0.3 * rng.normal(size=900), 0, 1)
    for stated, low, high in ((None, 0, None), ((0, 1), 0, 1), ((None, 1), None, 1)):
        said = kind(LeastSquares(), target_range=stated).fit(X[:500], y[:500]).decide(X[500:])
        ends = said.lower[said.accepted].min(), said.upper[said.accepted].max()
        assert (
            ends[0] < 0 if low is None else ends[0] == low,
            ends[1] > 1 if high is None else ends[1] == high,
        ) == (True, True)
    with pytest.raises(ValueError, match="outside the range"):
        kind(LeastSquares(), target_range=(0, 0.5)).fit(X, y)


def test_the_signs_of_doubt_match_their_definitions():
    rng, groups = np.random.default_rng(0), np.arange(80) // 2
    X, coef = rng.normal(size=(80, 3)), rng.normal(size=80)
    basis, K = Basis(Kernel("matern32", np.zeros(3), np.ones(3)), X), Matern(nu=1.5)(X)
    squares = np.where(groups[:, None] == groups, np.inf, cdist(X, X, "sqeuclidean"))
    near = np.argsort(squares, axis=1)[:, :10]
    variance = [
        1 - K[i, j] @ np.linalg.solve(K[np.ix_(j, j)] + 0.1 * np.eye(10), K[j, i]) for i, j in enumerate(near)
    ]
    assert_allclose(KernelDoubt(alpha=0.1)(basis, coef, X, groups), [K @ coef, variance])
    assert_allclose(KernelDoubt(epsilon=0.2)(basis, coef, X, groups)[1], ((squares + 0.2) ** -2).sum(axis=1))


def test_a_packed_forest_loses_nothing_in_under_three_bytes_a_node():
    X = np.random.default_rng(0).normal(size=(500, 4))
    for y in (np.sin(X[:, 0]), np.exp(6 * X[:, 0]), np.ones(500)):
        forest = grow_forest(Rows(X, y, np.ones(500)), np.arange(500), trees=9)[0]
        np.testing.assert_array_equal(Packed.of(forest).unpacked().predict(X + 0.1), forest.predict(X + 0.1))
    packed = Packed.of(forest := grow_forest(Rows(X, X[:, 0], np.ones(500)), np.arange(500), trees=9)[0])
    assert sum(part.nbytes for part in (packed.splits, packed.feature, packed.cut, packed.value)) < 3 * len(
        forest.left
    )


def test_lightgbms_trees_predict_the_same_as_ours(monkeypatch):
    from demur.solvers.trees import histogram

    X, kept, here = np.random.default_rng(0).normal(size=(3000, 3)), [], histogram._here
    rows = Rows(X, 5 + np.sin(2 * X[:, 0]) * X[:, 1], np.ones(3000))
    monkeypatch.setattr(histogram, "_here", lambda *given: kept.append(here(*given)) or kept[0])
    forest = boost_stream(rows[:2500], rows, rows[2500:], np.asarray, lambda some: some.w > 0, 30, 0)
    theirs = kept[0].predict(forest.grid(X).astype(float), num_iteration=len(forest.roots))
    assert_allclose(forest.mean(X), forest.center + forest.unit / len(forest.roots) * theirs, atol=1e-5)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_default_learns_from_rows_outside_its_sample(workers, monkeypatch, tmp_path):
    import dask.array as da
    from distributed import Client

    def draw(rows, seed):
        """A pattern too fine for the sample."""
        X = np.random.default_rng(seed).random((rows, 2))
        return X, np.sign(np.sin(60 * X[:, 0])) + np.sign(np.sin(70 * X[:, 1])) + np.random.default_rng(
            9
        ).normal(size=rows)

    monkeypatch.setattr("demur.tables.source.SAMPLE", 500)
    (X, y), (new, truth), model = draw(20_000, 0), draw(3000, 1), SelectiveRegressor(small())
    lazy = da.from_array(X, (5000, 2)), da.from_array(y, 5000)
    options = {
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": tmp_path,
    }
    with Client(n_workers=workers, **options) if workers else pytest.MonkeyPatch.context():
        model.fit(*lazy)
    assert (
        model.score(new, truth) > 0.58 > SelectiveRegressor(small()).fit(X[:500], y[:500]).score(new, truth)
    )
    with pytest.raises(ValueError, match="trained the model"):
        model.calibrate(X[:999], y[:999])
    demur.save(model, tmp_path / "m")
    assert np.isfinite(demur.load(tmp_path / "m").estimator_.bound(new[:3])).all()


def test_left_out_predictions_are_those_of_refits():
    rng = np.random.default_rng(0)
    rows, groups = (
        Rows(rng.normal(size=(60, 3)), rng.normal(size=60), 1 + rng.random(60)),
        rng.integers(0, 40, 60),
    )
    wanted = np.flatnonzero(groups % 2)
    basis = Basis(Kernel("matern32", np.zeros(3), np.ones(3)), rows.X)
    found = left_out(ExactProblem(basis, rows, True), 0.3, groups, wanted)
    model = KernelRidge(0.3, kernel="matern32", length_scale=1.0, standardize=False)
    for row, prediction in zip(wanted, found, strict=True):
        rest = rows[groups != groups[row]]
        assert prediction == pytest.approx(model.fit(rest.X, rest.y, rest.w).predict(rows.X[[row]])[0])
