"""Sides, limits, segments, pools, weights and rows that only train, each judged on new rows."""

from dataclasses import replace
from math import inf

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone
from test_calibration import FINE, assert_rare, assessed, broken, evidence, request

import demur
from demur import DemurWarning, LeastSquares, LimitChecker, SelectiveRegressor
from demur.promises.limit import Limit, PassOrFail
from demur.promises.policy import Aim
from demur.promises.segments import Segmented, Segments
from demur.promises.tolerance import Band
from demur.tables.truth import Truth

TOWNS = {"Bath": 0.45, "York": 0.35, "Hull": 0.17, "Ely": 0.02, "Wem": 0.01}


def homes(rows, seed, tilt=0.0):
    """The noise grows with `risk`, and is three times as large in Hull."""
    rng = np.random.default_rng(seed)
    town = rng.choice(list(TOWNS), rows, p=list(TOWNS.values()))
    X = pd.DataFrame({"size": rng.uniform(10, 50, rows), "risk": rng.normal(tilt, size=rows), "town": town})
    noise = np.exp(X["risk"] / 2) * np.where(town == "Hull", 3, 1) * rng.standard_normal(rows)
    return X, (X["size"] + 20 + noise).rename("price")


def linear(**options):
    return SelectiveRegressor(LeastSquares(), **options)


def excess(model, X, y):
    """How far each answer is above the true value."""
    return (model.decide(X).prediction - y).dropna()


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("sides", [(0.5, 2.0), (inf, 1.0), (1.0, inf), 1.0])
def test_the_size_needed_is_the_least_at_which_a_band_of_that_shape_is_met(sides, relative):
    (y, prediction), band = np.random.default_rng(0).normal(size=(2, 500)), Band(sides, relative)
    under, over = np.broadcast_to(sides, 2)
    unit = np.abs(y) if relative else 1
    assert (
        band.right(Truth(y), prediction)
        == ((y - under * unit <= prediction) & (prediction <= y + over * unit))
    ).all()
    for size in (0.1, 1.0, 3.0):
        assert (
            (band.needed(Truth(y), prediction) <= size) == band.resized(size).right(Truth(y), prediction)
        ).all()


def test_one_side_answers_more_rows_and_says_which_it_is():
    (X, y), both = homes(8000, 1), linear(tolerance=0.03, relative=True).fit(*homes(1500, 0))
    model = linear(tolerance=(inf, 0.03), relative=True).fit(*homes(1500, 0))
    assert "are at most 3% above the true value" in str(model.promise_)
    assert ((excess(model, X, y) / y).dropna() <= 0.03).mean() > 0.9
    assert model.accept(X).mean() > both.accept(X).mean() + 0.1
    assert model.retarget(coverage=0.5).promise_.tolerance[0] == inf
    assert demur.evaluate(model, X, y + 5).verdict == "kept"
    assert demur.evaluate(model, X, y - 5).verdict == "broken"


def test_offers_at_every_reliability_hold_at_once():
    events = []
    for seed in range(60):
        rows, asked = evidence(600, seed), request(coverage=0.8)
        first = asked.certify(rows)
        events.append(
            any(broken(offer) for r in (0.7, 0.8, 0.9, 0.95) for offer in asked.offers(rows, first, r))
        )
    assert_rare(events)
    sizes = [asked.pick(rows, first, Aim(None, 0.8, r)).promise.tolerance for r in (0.8, 0.85, 0.9, 0.95)]
    assert sizes[0] < sizes[1] == sizes[2] < sizes[3]


def test_retarget_changes_the_reliability_or_says_what_that_needs():
    model, (X, y) = linear().fit(*homes(1000, 0)), homes(8000, 1)
    promise = model.retarget(reliability=0.95).promise_
    assert (promise.reliability, promise.coverage) == (0.95, 0.8)
    assert (excess(model, X, y).abs() <= promise.tolerance).mean() > 0.95
    assert {offer.reliability for offer in model.offers_} == {0.95}
    with pytest.warns(DemurWarning, match="99.9% of answers.*more than there are"):
        assert not model.retarget(reliability=0.999).accept(X).any()
    assert model.retarget(reliability=0.9).promise_ == linear().fit(*homes(1000, 0)).promise_


def test_passes_and_fails_are_rarely_wrong_too_often():
    rng, limit, events, decided = np.random.default_rng(0), Limit(0.0, inf), [], []
    new = replace(assessed(np.tile(FINE, 50)), prediction=rng.normal(size=20_000))
    passing = stats.norm.cdf(new.prediction / new.scale)
    for seed in range(300):
        rows, prediction = evidence(1200, seed), rng.normal(size=1200)
        rows = replace(
            rows, y=rows.y + prediction, rows=replace(rows.rows, prediction=prediction), reference=new[:2000]
        )
        verdict = PassOrFail(limit, (0.95, 0.85), 0.95).certify(rows).rule(new).verdict
        sides = (passing[verdict == "pass"] - 0.95, 0.15 - passing[verdict == "fail"])
        events.append(any(side.size and side.mean() < 0 for side in sides))
        decided.append([side.size / 10_000 for side in sides])
    assert_rare(events)
    assert (np.mean(decided, axis=0) > [0.2, 0.7]).all()


@pytest.mark.parametrize("ends", [{"at_least": 50}, {"at_most": 45}, {"at_least": 40, "at_most": 60}])
def test_a_limit_decides_more_rows_than_an_interval_that_excludes_it(ends):
    (X, y), model = homes(6000, 1), LimitChecker(LeastSquares(), **ends).fit(*homes(1500, 0))
    said, low, high = model.decide(X), ends.get("at_least", -inf), ends.get("at_most", inf)
    met = y.between(low, high)
    assert met[said.verdict == "pass"].mean() > 0.95 < 1 - met[said.verdict == "fail"].mean()
    assert ((said.verdict != "") == said.accepted).all()
    interval = linear(coverage=1.0, reliability=0.95).fit(*homes(1500, 0)).decide(X)
    clear = (
        (interval.upper < low) | (interval.lower > high) | ((interval.lower > low) & (interval.upper < high))
    )
    assert said.accepted.mean() > clear.mean() + 0.05
    assert demur.evaluate(model, X, y).verdict == "kept"


def test_wrong_fails_are_not_hidden_by_right_passes():
    model, (X, y) = LimitChecker(LeastSquares(), at_least=36).fit(*homes(2000, 0)), homes(3000, 1)
    result = demur.evaluate(model, X, y + 1.5)
    assert not result.overall.broken
    assert sorted((claim.label, claim.verdict) for claim in result.claims) == [
        ("fails", "broken"),
        ("passes", "kept"),
    ]
    assert str(result).startswith("Broken for 'fails'")


def test_a_side_with_too_few_rows_is_never_given():
    with pytest.warns(DemurWarning, match="cannot certify fails.*needs 72 calibration rows"):
        model = LimitChecker(LeastSquares(), at_least=33).fit(*homes(400, 0))
    said = model.decide(homes(2000, 1)[0])
    assert set(said.verdict) == {"pass", ""}
    assert any("looks like a fail" in reason for reason in said.reason)
    assert "fails are truly" not in str(model.promise_)


def test_segments_hold_at_once_where_separate_promises_do_not():
    segments, together, apart = Segments("s", 0, tuple("abcdef")), [], []
    for seed in range(200):
        rows, asked = evidence(900, seed), request(coverage=0.8)
        placed = {
            name: replace(part, segment=np.arange(len(part)) % 6)
            for name, part in vars(rows).items()
            if name in ("rows", "reference")
        }
        together.append(
            any(map(broken, Segmented(asked, segments).certify(replace(rows, **placed)).policies))
        )
        apart.append(any(broken(asked.certify(rows[np.arange(900) % 6 == code])) for code in range(6)))
    assert_rare(together)
    assert np.mean(apart) > 0.1


@pytest.fixture(scope="module")
def by_town():
    with pytest.warns(DemurWarning, match=r"'Ely', 'Wem' for 'town' are pooled.*\d+ to \d+ more"):
        return linear(each="Town", coverage=0.7, exempt="town").fit(*homes(2500, 0))


def test_each_segment_keeps_its_own_promise(by_town):
    X, y = homes(20_000, 1)
    errors = excess(by_town, X, y).abs().groupby(X["town"])
    for town in ("Bath", "York", "Hull"):
        assert (errors.get_group(town) <= by_town.promises_[town].tolerance).mean() > 0.895
        assert len(errors.get_group(town)) / (X["town"] == town).sum() == pytest.approx(0.7, abs=0.07)
    assert (
        by_town.promise_.tolerance
        == by_town.promises_[" HULL"].tolerance
        > 2 * by_town.promises_["Bath"].tolerance
    )
    assert set(by_town.promises_) == set(TOWNS)
    assert "'Ely', 'Wem' of 'town' together" in str(by_town.promises_["Ely"])


def test_an_unseen_segment_is_declined_and_a_broken_one_breaks_the_promise(by_town):
    X, y = homes(3000, 1)
    ridge = clone(by_town).set_params(estimator__alpha=1.0)
    with pytest.warns(DemurWarning, match="pooled"):
        ridge.fit(X, y)
    assert not by_town.accept(X.assign(town="Oslo")).any()
    assert set(ridge.decide(X.assign(town="Oslo")[:50]).reason) == {
        "uncertified: there is no promise for a value of 'town' that is new"
    }
    assert "Oslo" not in by_town.promises_
    result = demur.evaluate(by_town, X, y + 4 * (X["town"] == "Hull"))
    assert (result.verdict, [claim.label for claim in result.claims if claim.broken]) == ("broken", ["Hull"])


@pytest.mark.filterwarnings("ignore:Rows with")
def test_the_lenders_request_combines_and_can_be_calibrated_and_retargeted():
    model = linear(each="town", tolerance=(inf, 0.08), relative=True).fit(*homes(800, 0))
    model.calibrate(*homes(3000, 2))
    (X, y), answered = homes(20_000, 1), model.promise_.coverage
    within = ((excess(model, X, y) / y).dropna() <= 0.08).groupby(X["town"]).mean()
    assert model.promise_.exact
    assert (within[["Bath", "York", "Hull"]] > 0.9).all()
    assert model.retarget(tolerance=(inf, 0.3)).promise_.coverage > answered
    checker = LimitChecker(LeastSquares(), at_least=50, each="town", reliability=0.9).fit(*homes(2500, 0))
    assert "Hull: passes" in [claim.label for claim in demur.evaluate(checker, X, y).claims]
    assert (y >= 50)[checker.decide(X).verdict == "pass"].groupby(X["town"]).mean()["Hull"] > 0.9


@pytest.mark.parametrize("each", ["prediction", "size"])
def test_many_numbers_make_bands(each):
    model, (X, y) = linear(each=each).fit(*homes(1500, 0)), homes(5000, 1)
    assert len(model.promises_) == 5
    assert model.promises_[0] is model.promises_[next(iter(model.promises_))]
    assert [claim.rows for claim in demur.evaluate(model, X, y).claims] == pytest.approx([1000] * 5, rel=0.2)


def test_a_promise_for_a_pool_holds_there_where_the_plain_one_breaks():
    (pool, truth), within = homes(6000, 99, tilt=1.0), []
    for seed in range(8):
        plain = linear(coverage=0.95).fit(*homes(1500, seed))
        model = linear(coverage=0.95).fit(*homes(1500, seed), like=pool[:1500])
        within.append(
            [(excess(one, pool, truth).abs() <= one.promise_.tolerance).mean() for one in (plain, model)]
        )
        assert model.accept(pool).mean() == pytest.approx(model.promise_.coverage, abs=0.03)
        assert model.promise_.coverage > 0.86
    assert ((np.array(within) < 0.9).sum(axis=0) == [8, 0]).all()
    assert model.promise_.effective_rows == pytest.approx(1500 / np.e, rel=0.4)
    assert "effective rows" in str(model.promise_)
    assert model.calibrate(*homes(900, 50), like=False).promise_.exact
    assert not model.calibrate(*homes(900, 50), like=pool).promise_.exact


@pytest.mark.parametrize("tilt", [4.0, 40.0])
def test_a_pool_with_little_overlap_is_refused_and_nothing_is_lost(tilt):
    before = (model := linear().fit(*homes(600, 0))).promise_
    with pytest.raises(ValueError, match="too little overlap"):
        model.calibrate(*homes(600, 1), like=homes(600, 2, tilt)[0])
    assert model.promise_ == before


@pytest.mark.parametrize("calibration", ["loo", "holdout"])
def test_chosen_rows_train_without_widening_the_tolerance(calibration):
    (X, y), (picks, truth) = homes(300, 0), homes(60, 1, tilt=2.5)
    X, y, chosen = pd.concat([X, picks]), np.r_[y, truth], np.arange(360) >= 300
    model = linear(calibration=calibration).fit(X, y, train_only=chosen)
    assert model.state_.heads[0].evidence.position.max() < 300
    assert model.promise_.tolerance < 0.9 * linear(calibration=calibration).fit(X, y).promise_.tolerance
    assert np.isfinite(model.uncertainty(picks)).all()


@pytest.mark.parametrize("estimator", [LeastSquares(), "pipeline"])
def test_weights_shape_the_fit_and_the_promise_says_that_it_is_per_row(estimator):
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline

    (X, y), w = homes(300, 0), np.random.default_rng(0).integers(0, 9, 300)
    X, estimator = (
        X.drop(columns="town"),
        make_pipeline(LinearRegression()) if estimator == "pipeline" else estimator,
    )
    model, weighted = (
        SelectiveRegressor(estimator).fit(X, y, sample_weight=w),
        LinearRegression().fit(X, y, w),
    )
    assert model.predict(X) == pytest.approx(weighted.predict(X))
    assert model.promise_.rows == (w > 0).sum()
    assert "per row, whatever its weight" in str(model.promise_)
    assert demur.PointwiseRegressor().fit(X, y, w).predict(X) == pytest.approx(weighted.predict(X))


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (linear(tolerance=(inf, inf)), {}, "frees both sides"),
        (linear(tolerance=(1, 2, 3)), {}, r"a pair of them \(under, over\)"),
        (linear(each="price"), {}, "cannot be the target"),
        (linear(), {"train_only": np.ones(50, bool)}, "No row may calibrate"),
        (linear(), {"train_only": np.arange(50)}, "not a list of row numbers"),
        (linear(), {"like": pd.DataFrame({"size": [1.0] * 50})}, "In like=.*'risk'"),
        (LimitChecker(), {}, "There is no limit"),
        (LimitChecker(at_least=5, at_most=1), {}, "No value can pass"),
        (LimitChecker(at_least=5, reliability=(0.9, 90)), {}, "reliability must be"),
    ],
)
def test_a_request_that_cannot_be_certified_is_refused_with_the_reason(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*homes(50, 0), **arguments)


def test_decisions_keep_the_callers_index(by_town):
    X = homes(20, 1)[0].set_axis(np.arange(20)[::-1] * 3)
    said = by_town.decide(X)
    np.testing.assert_array_equal(X.join(said.to_frame())["upper"], said.upper)
    assert said[5:8].to_frame().index.equals(X.index[5:8])
