import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

import demur
from demur import KernelRidge, LeastSquares, PointwiseRegressor, suggest


def data(n, d=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    return X, np.sin(X).sum(axis=1) + 0.1 * rng.normal(size=n)


def kernel(**options):
    return KernelRidge(0.1, kernel="rbf", length_scale=1.0, standardize=False, **options)


def linear_leverage(train, pool):
    A, B = (np.c_[np.ones(len(Z)), Z] for Z in (train, pool))
    return np.sum(B.T * np.linalg.solve(A.T @ A, B.T), axis=0)


def kernel_leverage(train, pool):
    K, across = rbf_kernel(train, gamma=0.5), rbf_kernel(train, pool, gamma=0.5)
    return 1 - np.sum(across * np.linalg.solve(K + 0.1 * np.eye(len(K)), across), axis=0)


@pytest.mark.parametrize(
    ("model", "leverage"), [(LeastSquares(), linear_leverage), (kernel(fit_intercept=False), kernel_leverage)]
)
def test_picks_equal_those_of_refitting_with_every_candidate(model, leverage):
    (X, y), pool, slow = data(12), data(30, seed=1)[0], []
    for _ in range(8):
        left = [j for j in range(len(pool)) if j not in slow]
        slow.append(min(left, key=lambda j: leverage(np.r_[X, pool[[*slow, j]]], pool).sum()))
    assert suggest(model.fit(X, y), pool, 8).tolist() == slow


@pytest.mark.parametrize("model", [LeastSquares(), kernel(), kernel(n_centers=20), kernel(penalty="coef")])
def test_near_copies_wait_until_nothing_else_is_left(model):
    originals = data(15, seed=1)[0]
    pool = np.repeat(originals, 10, axis=0) + 1e-4 * data(150, seed=2)[0]
    picks = suggest(model.fit(*data(60)), pool, 150)
    assert len(set(picks[:8] // 10)) == 8
    assert sorted(picks) == list(range(150))


def test_a_crowd_is_worth_more_than_a_lone_outlier():
    model = kernel().fit(*data(60))
    pool = np.r_[[[30.0, 0, 0]], 3 + 0.2 * data(50, seed=1)[0]]
    assert model.bound(pool).argmax() == 0
    assert suggest(model, pool, 1)[0] != 0


def test_each_unseen_direction_is_picked_once_and_first():
    X, y = data(40, 4)
    pool = data(100, 4, seed=1)[0]
    X[:, 2:] = pool[:, 2:] = 0
    pool[:5, 2], pool[5:10, 3] = 1, 50
    model = LeastSquares().fit(X, y)
    picks = suggest(model, pool, 6)
    assert sorted(picks[:2] // 5) == [0, 1]
    train, wanted = np.r_[X, pool[picks[:2]]], picks[2]
    sums = [linear_leverage(np.r_[train, pool[[j]]], pool).sum() for j in range(100)]
    assert sums[wanted] == pytest.approx(np.delete(sums, picks[:2]).min(), rel=1e-4)


def test_picked_labels_beat_random_ones():
    ratios = []
    for seed in range(5):
        (X, y), (test, truth) = data(1000, 2, seed), data(1000, 2, 100 + seed)
        picked = np.r_[:10, 10 + suggest(kernel().fit(X[:10], y[:10]), X[10:], 30)]
        errors = [
            np.mean((kernel().fit(X[i], y[i]).predict(test) - truth) ** 2) for i in (picked, np.r_[:40])
        ]
        ratios.append(errors[0] / errors[1])
    assert np.median(ratios) < 0.7


def test_a_large_pool_takes_bounded_memory_and_its_rare_rows_are_found():
    (X, y), pool = data(50), data(200_000, seed=1)[0]
    X[:, 2] = pool[:, 2] = 0
    pool[123_456, 2] = 1
    model = LeastSquares().fit(X, y)
    tracemalloc.start()
    picks = suggest(model, pool, 20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert picks[0] == 123_456
    assert len(set(picks)) == 20
    assert peak < 100e6


@pytest.mark.parametrize("wrap", ["PointwiseRegressor", "SelectiveRegressor"])
def test_unreadable_rows_are_never_picked_even_behind_another_problem(wrap):
    X, y = data(300, 2)
    frame = pd.DataFrame({"kind": np.where(X[:, 0] > 0, "a", "b"), "u": X[:, 0], "v": X[:, 1]})
    model = getattr(demur, wrap)(kernel()).fit(frame, y)
    pool = frame[:8].astype(object)
    pool.iloc[:4] = [["a", "oops", 0.0], ["new", 0.0, "oops"], ["a", 99.0, "oops"], ["new", 0.0, 0.0]]
    assert sorted(suggest(model, pool, 5)) == [3, 4, 5, 6, 7]
    with pytest.raises(ValueError, match="5 can be read"):
        suggest(model, pool, 6)


@pytest.mark.parametrize("name", ["HuberSVR", "EpsilonSVR", "SparseKernelRegressor", "BlendedRegressor"])
def test_every_learner_sends_its_first_label_to_the_unexplored_crowd(name):
    X, y = data(60, 2)
    pool = np.r_[X, 4 + 0.3 * data(30, 2, seed=1)[0]]
    assert suggest(getattr(demur, name)().fit(X, y), pool, 3)[0] >= 60


def test_refusals():
    X, y = data(300)
    model = LeastSquares().fit(X, y)
    assert suggest(model, X, 0).tolist() == []
    with pytest.raises(ValueError, match="the pool has 0"):
        suggest(PointwiseRegressor().fit(X, y), X[:0], 1)
    for n in (-1, 2.5, True):
        with pytest.raises(ValueError, match="whole number"):
            suggest(model, X, n)
    for foreign in (Ridge(), demur.SelectiveRegressor(Ridge())):
        with pytest.raises(ValueError, match="Ridge has none"):
            suggest(foreign.fit(X, y), X, 1)
    for unfitted in (LeastSquares(), PointwiseRegressor()):
        with pytest.raises(NotFittedError):
            suggest(unfitted, X, 1)
