"""The evidence comes from refits, so a row's true value cannot reach what is said of it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

import demur
from demur._utils.progress import watching

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")
ROWS = 160
COLUMNS = {
    "gaps": lambda rng, n: np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
    "few levels": lambda rng, n: rng.choice(["red", "green", "blue"], n),
    "many levels": lambda rng, n: [f"desk {i}" for i in rng.integers(70, size=n)],
    "text": lambda rng, n: [" ".join(f"word{i}" for i in rng.integers(50, size=6)) for _ in range(n)],
    "date": lambda rng, n: np.datetime64("2024-01-01") + rng.integers(400, size=n),
    "molecule": lambda rng, n: ["C" * i + "c1ccccc1" + "N" * j for i, j in rng.integers(1, 5, (n, 2))],
    "formula": lambda rng, n: [f"Fe{i}Ni{j}O4" for i, j in rng.integers(1, 12, (n, 2))],
    "vector": lambda rng, n: list(rng.normal(size=(n, 4))),
    "entity": lambda rng, n: [f"P{i}" for i in np.arange(n) % 40],
}
TREE = make_pipeline(
    make_column_transformer(("passthrough", ["a", "b"])), DecisionTreeRegressor(random_state=0)
)
LINEAR = demur.LeastSquares("auto")
MODELS = {
    "default": demur.SelectiveRegressor(tolerance=1.5),
    "logs": demur.SelectiveRegressor(LINEAR, target_scale="log"),
    "kernel": demur.SelectiveRegressor(demur.KernelRidge(), rank_by="bound"),
    "huber": demur.SelectiveRegressor(demur.HuberSVR(1.0, kernel="rbf", length_scale=2.0)),
    "monotone": demur.SelectiveRegressor(monotone={"a": 1}),
    "wrapped": demur.SelectiveRegressor(TREE, rank_by="neighbor"),
    "limit": demur.LimitChecker(LINEAR, at_least=25),
    "holdout": demur.SelectiveRegressor(LINEAR, calibration="holdout"),
}


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        *(("logs", kind) for kind in COLUMNS),
        *zip(
            MODELS,
            ("many levels", "censored", "date", "gaps", "text", "entity", "censored", "text"),
            strict=True,
        ),
    ],
)
def test_a_rows_true_value_changes_nothing_in_its_evidence_but_its_miss(model, kind):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(size=(ROWS, 2)), columns=list("ab"))
    y = (20 + 10 * X["a"] + rng.normal(size=ROWS)).to_numpy() + 3 * np.sin(np.arange(ROWS) % 40) * (
        kind == "entity"
    )
    X = X if kind == "censored" else X.assign(more=COLUMNS[kind](rng, ROWS))

    def evidence(y):
        given = np.where(y > 29, ">29", y.astype(str)) if kind == "censored" else y
        return MODELS[model].fit(X, given, order=False).state_.heads[0].evidence

    before = evidence(y)
    own = before.position == (row := before.position[np.argmin(before.y)])
    after = evidence(y + 2 * (np.arange(ROWS) == row))
    assert bool(before.clusters) == (kind == "entity")
    np.testing.assert_array_equal(after.position, before.position)
    assert (after.y[own] != before.y[own]).all()
    for name, said in vars(before.rows[own]).items():
        np.testing.assert_array_equal(getattr(after.rows[own], name), said, err_msg=name)
    assert model == "holdout" or (after.rows.scale != before.rows.scale).any()


def test_the_surer_rows_of_a_wide_table_are_no_surer_in_the_evidence_than_when_new():
    """The noise is even. Held-out shortcuts gave the surer half two thirds of the error that new rows had."""
    ratios = []
    for rng in map(np.random.default_rng, range(2)):
        X = rng.normal(size=(2200, 100))
        y = 0.7 * X[:, :3].sum(axis=1) + rng.normal(size=2200)
        model = demur.SelectiveRegressor(coverage=0.5).fit(X[:200], y[:200])
        evidence, said = model.state_.heads[0].evidence, model.decide(X[200:])
        held = (evidence.rows.prediction - evidence.y)[evidence.rows.uncertainty <= model.threshold_]
        ratios.append(held.std() / (said.prediction - y[200:])[said.accepted].std())
    assert np.mean(ratios) > 0.9


def test_no_threshold_parts_rows_with_the_same_features():
    for rng in map(np.random.default_rng, range(4)):
        cell = rng.choice(3, 400, p=[0.4, 0.35, 0.25])
        noise = np.array([0.3, 0.6, 3.0])[cell] * rng.normal(size=400)
        model = demur.SelectiveRegressor(LINEAR, coverage=0.6).fit(cell[:, None], cell + noise)
        assert model.accept([[0], [1], [2]]).tolist() == [True, True, False]
        assert model.promise_.coverage == pytest.approx((cell < 2).mean(), abs=0.05)


def test_the_folds_report_their_progress():
    X, heard = np.random.default_rng(0).normal(size=(100, 3)), []
    with watching(heard.append):
        demur.SelectiveRegressor(LINEAR).fit(X[:, :2], X.sum(axis=1))
    shares = [step.share for step in heard if "fold" in step]
    assert (shares[0], max(shares)) == (0, 1)
