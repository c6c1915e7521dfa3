"""What is likely for a row, and the answers, intervals and chances that come from it."""

from math import inf
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn.linear_model import Ridge

import demur
from demur.promises.tolerance import Band
from demur.tables.truth import Truth

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
TARGETS = {
    "uneven": lambda X, rng: 5 * X[:, 0] + (0.2 + X[:, 1]) * rng.normal(size=len(X)),
    "skewed": lambda X, rng: 5 * X[:, 0] + rng.exponential(size=len(X)) * np.sign(X[:, 1] - 0.3),
    "zeros": lambda X, rng: (rng.random(len(X)) < X[:, 0]) * rng.normal(5, 0.5, len(X)),
    "capped": lambda X, rng: np.minimum(5 * X[:, 0] + rng.normal(size=len(X)), 3.5),
    "ratings": lambda X, rng: np.round(3 + 2 * X[:, 0] + 0.45 * rng.normal(size=len(X))),
    "rare jumps": lambda X, rng: X[:, 0] + 0.1 * rng.normal(size=len(X)) + 9 * (rng.random(len(X)) < 0.05),
}


def draw(kind, rows, seed):
    rng = np.random.default_rng(seed)
    return (X := rng.uniform(size=(rows, 2))), TARGETS[kind](X, rng)


def linear(**options):
    return demur.SelectiveRegressor(demur.LeastSquares(), **options)


@pytest.mark.parametrize("kind", TARGETS)
def test_quantiles_come_true_and_agree_with_the_other_views(kind):
    X, y = draw(kind, 3000, 1)
    likely = linear().fit(*draw(kind, 1500, 0)).distribution(X)
    found = likely.quantile(LEVELS)
    assert ((y[:, None] < found).mean(axis=0) < LEVELS + 0.06).all()
    assert ((y[:, None] <= found).mean(axis=0) > LEVELS - 0.06).all()
    assert (likely.cdf(found + 1e-9) >= LEVELS - 1e-9).all()
    assert (likely.cdf(found - 1e-9) <= LEVELS + 1e-9).all()
    assert likely.quantile(0.5) == pytest.approx(found[:, 2])
    many = likely[:20].quantile((np.arange(1000) + 0.5) / 1000)
    assert likely.std[:20] == pytest.approx(many.std(axis=1), rel=0.12)
    assert np.sqrt(np.mean(likely.std**2)) == pytest.approx((y - likely.mean).std(), rel=0.15)


@pytest.mark.parametrize(
    ("kind", "value", "row", "chance"),
    [("zeros", 0, 0.3, 0.7), ("capped", 3.5, 0.9, 0.84), ("ratings", 4, 0.5, 0.73)],
)
def test_a_common_value_has_a_chance_of_its_own(kind, value, row, chance):
    likely = linear().fit(*draw(kind, 2000, 0)).distribution([[row, 0.5]])
    assert likely.probability(at_least=value, at_most=value) == pytest.approx([chance], abs=0.15)


def test_the_skew_can_differ_from_row_to_row():
    low, middle, high = (
        linear()
        .fit(*draw("skewed", 2500, 0))
        .distribution([[0.5, 0.1], [0.5, 0.8]])
        .quantile([0.05, 0.5, 0.95])
        .T
    )
    assert list(high - middle > middle - low) == [False, True]


def test_the_chance_of_being_right_comes_true_and_ranks_the_rows():
    X = draw("uneven", 6000, 1)[0]
    model = linear(tolerance=0.9).fit(*draw("uneven", 3000, 0))
    said, answer = model.decide(X), model.predict(X)
    truly = stats.norm(5 * X[:, 0], 0.2 + X[:, 1])
    chance = truly.cdf(answer + 0.9) - truly.cdf(answer - 0.9)
    for rows in np.array_split(np.argsort(said.probability), 4):
        assert said.probability[rows].mean() == pytest.approx(chance[rows].mean(), abs=0.05)
    assert said.uncertainty == pytest.approx(1 - said.probability, abs=1e-8)
    assert said.probability == pytest.approx(
        model.distribution(X).probability(at_least=answer - 0.9, at_most=answer + 0.9)
    )
    assert model.retarget(tolerance=2).decide(X).probability.mean() > said.probability.mean()


def test_a_verdicts_chance_is_that_of_its_side():
    X, _ = draw("uneven", 300, 1)
    checker = demur.LimitChecker(demur.LeastSquares(), at_least=2).fit(*draw("uneven", 800, 0))
    said, passing = checker.decide(X), checker.distribution(X).probability(at_least=2)
    assert said.probability == pytest.approx(np.where(checker.predict(X) >= 2, passing, 1 - passing))
    assert said.accepted.mean() > 0.5
    moved = checker.set_params(at_least=1.5).calibrate(*draw("uneven", 800, 2)).decide(X)
    assert 0.3 < X[moved.verdict == "pass", 0].min() < X[said.verdict == "pass", 0].min()


@pytest.mark.parametrize(("kind", "tolerance"), [("ratings", 0.5), ("rare jumps", 0.3)])
def test_the_likeliest_window_answers_rows_that_the_mean_cannot(kind, tolerance):
    X, y = draw(kind, 3000, 1)
    with pytest.warns(demur.DemurWarning, match="Declines every row"):
        by_mean = linear(tolerance=tolerance, answer="mean").fit(*draw(kind, 1000, 0))
    assert by_mean.predict(X) == pytest.approx(by_mean.distribution(X).mean)
    model = linear(tolerance=tolerance).fit(*draw(kind, 1000, 0))
    said = model.decide(X)
    assert said.accepted.mean() > 0.5
    assert (abs(said.prediction - y) <= tolerance)[said.accepted].mean() > 0.89
    assert np.array_equal(model.predict(X)[said.accepted], said.prediction[said.accepted])
    assert ((said.lower <= said.prediction) & (said.prediction <= said.upper))[said.accepted].all()


def test_an_even_target_is_answered_with_its_mean():
    model, (X, _) = linear(tolerance=1.5).fit(*draw("uneven", 1000, 0)), draw("uneven", 20, 1)
    assert model.predict(X) == pytest.approx(model.estimator_.predict(X))


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("sides", [0.3, (0.2, 0.6), (inf, 0.4), (0.4, inf)])
def test_the_true_values_that_an_answer_is_right_for_are_an_interval(sides, relative):
    (y, answer), band = np.random.default_rng(0).normal(size=(2, 4000)), Band(sides, relative)
    low, high = band.truths(answer)
    assert np.array_equal(band.right(Truth(y), answer), (low <= y) & (y <= high))


def test_it_serves_a_wrapped_model_and_several_targets_and_is_saved(tmp_path):
    X, y = draw("ratings", 500, 0)
    model = demur.SelectiveRegressor(Ridge()).fit(X, pd.DataFrame({"one": y, "two": -3 * y}))
    demur.save(model, tmp_path / "m.demur")
    likely, again = model.distribution(X), demur.load(tmp_path / "m.demur", trust=True).distribution(X)
    assert likely["two"].std.mean() == pytest.approx(3 * likely["one"].std.mean(), rel=0.1)
    assert likely.quantile(LEVELS).shape == (500, 2, 5)
    assert np.array_equal(likely.quantile(LEVELS), again.quantile(LEVELS))


def test_a_model_from_an_earlier_release_says_to_fit_again():
    model = demur.load(Path(__file__).parents[1] / "saved" / "selective.demur")
    with pytest.raises(ValueError, match="Fit it again"):
        model.distribution(np.zeros((1, model.n_features_in_)))


def test_it_plots_few_rows_as_curves_and_many_as_bands_and_names_bad_arguments():
    X, y = draw("zeros", 300, 0)
    likely = linear().fit(X, y).distribution(X)
    assert len(likely[:3].plot(Figure().subplots()).lines) == 3
    assert len(likely.plot(Figure().subplots()).collections) == 2
    for wrong, words in [
        (lambda: likely.quantile(90), "from 0 to 1"),
        (lambda: likely.cdf([1, 2]), "300 rows"),
        (likely.probability, "at_least"),
    ]:
        with pytest.raises(ValueError, match=words):
            wrong()


def test_a_refusal_says_what_can_be_promised_and_what_more_it_takes():
    with pytest.warns(
        demur.DemurWarning, match=r"more (labels|calibration rows).*could promise.*reliability of \d0%"
    ):
        model = linear(tolerance=0.46).fit(*draw("uneven", 700, 0))
    assert model.retarget(reliability=0.7).promise_.certified
