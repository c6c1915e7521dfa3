"""The pointwise bound of a kernel that is tuned on its own rows, by simulation."""

import numpy as np
import pytest

from demur import EpsilonSVR, HuberSVR, KernelRidge, PointwiseRegressor, SparseKernelRegressor, load, save

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


def broken(X, y, size, trials):
    """For "auto" and "bootstrap", the share of samples in which the best model is outside some bound."""
    rng, failures = np.random.default_rng(1), []
    for _ in range(trials):
        train = rng.integers(len(y), size=size)
        model = KernelRidge(standardize=False).fit(X[train], y[train])
        kernel = {"kernel": model.kernel_, "length_scale": model.length_scale_, "standardize": False}
        best = KernelRidge(model.alpha_ * len(y) / size, **kernel).fit(X, y)
        distance = np.abs(best.predict(X) - model.predict(X))
        failures.append(
            [(distance > model.bound(X, risk_bound=rule)).any() for rule in ("auto", "bootstrap")]
        )
    return np.mean(failures, axis=0)


def test_the_default_holds_where_a_few_wrong_rows_spoil_a_clean_table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = X[:, 0] + 0.05 * X[:, 0] ** 2 + 0.003 * rng.normal(size=200)
    y[:3] += [1.0, -1.0, 0.7]
    auto, bootstrap = broken(X, y, 40, 40)
    assert auto <= 0.05 < 0.25 < bootstrap


def test_the_allowance_for_unseen_rows_costs_nothing_under_ordinary_noise(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, size=(200, 1))
    y = np.sin(X[:, 0]) + 0.05 * rng.normal(size=200)
    model = PointwiseRegressor(KernelRidge()).fit(X, y)
    assert model.accept(X).mean() > 0.8
    monkeypatch.setattr(KernelRidge, "_unseen_loss", 0.0)
    assert PointwiseRegressor(KernelRidge()).fit(X, y).slack_ == model.slack_


def test_copies_do_not_vouch_for_each_other_in_the_bootstrap():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 3)), rng.normal(size=40)
    model = KernelRidge(0.05, kernel="matern12", length_scale=1.0)
    once = model.fit(X, y).slack(0.95, "bootstrap")
    assert model.fit(X.repeat(2, axis=0), y.repeat(2)).slack(0.95, "bootstrap") > once / 2


@pytest.mark.parametrize("learner", [KernelRidge, HuberSVR, EpsilonSVR, SparseKernelRegressor])
def test_the_default_is_wider_than_the_bootstrap_on_a_clean_sample_and_is_saved_so(learner, tmp_path):
    X = np.linspace(-1, 1, 30)[:, None]
    y = X[:, 0] + 0.01 * np.random.default_rng(0).normal(size=30)
    model = learner(kernel="rbf", length_scale=2.0).fit(X, y)
    assert model.bound(X[:1]) > 1.3 * model.bound(X[:1], risk_bound="bootstrap")
    save(model, tmp_path / "model.demur")
    assert load(tmp_path / "model.demur").bound(X[:1]) == pytest.approx(model.bound(X[:1]), rel=1e-3)
