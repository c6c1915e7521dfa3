"""A backtest's judgement, and its page."""

import base64
import re

import numpy as np
import pandas as pd
import pytest
from commands import summary
from evaluation.plant import headline_of, linear, page_of, plant, text_of

import demur
from demur import AdaptiveRegressor, LeastSquares, LimitChecker

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")
HOURS = pd.Series(pd.date_range("2024-01-01", periods=1600, freq="h"), name="hour")


def test_each_part_is_judged_and_a_broken_one_sets_the_status(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = plant(2400, 0)
    X.assign(nox=y + 2.5 * (X.index >= 1200)).to_csv("a.csv", index=False)
    line = "backtest a.csv --target nox --at-most 58 --reliability 0.9 --model linear --start 1200 --step 200"
    found = summary(f"{line} --report r.html", 3)
    assert found["within"] > 0.9
    assert {claim["label"]: claim["broken"] for claim in found["claims"]} == {"passes": True, "fails": False}
    tone, words = headline_of(page := (tmp_path / "r.html").read_text("utf-8"))
    assert (tone, "For passes" in words) == ("warn bad", True)
    flags = "--at-most 58 --reliability 0.9 --model linear --target nox --start 1200 --step 200 --adaptive"
    assert flags in text_of(page)


def test_a_model_that_stops_for_good_says_when_in_the_order_columns_values(tmp_path):
    X, y = plant(1600, 0)
    y += (X.index >= 1100) * np.random.default_rng(0).normal(0, 40, 1600)
    result = demur.backtest(AdaptiveRegressor(LeastSquares(), tolerance=2.5), X, y, HOURS, start=500)
    stopped = HOURS[500 + np.flatnonzero(result.decisions.accepted)[-1] + 1]
    tone, words = headline_of(page := page_of(result, tmp_path))
    assert tone == "warn"
    caution = f"It stopped answering at hour {stopped}".removesuffix(" 00:00:00")
    assert words.startswith(f"The promised accuracy held on new rows. {caution}")
    assert result.pauses[-1][1] == 1100
    assert not re.search(r"debt|allowance", text_of(re.sub(r"(?s)<details>.*?</details>", "", page)), re.I)
    plot = base64.b64decode(re.search(r'src="data:image/svg\+xml;base64,([^"]*)', page)[1]).decode()
    ticks = re.findall(r"<!-- (2024.*?) -->", plot)
    assert len(ticks) == 4
    assert "Paused" in plot
    assert all(f'<th scope="row">{tick}' in page for tick in ticks)


def test_answers_that_collapse_are_never_green():
    X, y = plant(1600, 0)
    X.loc[(X.index >= 1100) & (X.index % 10 > 0), "line"] = "new"
    judgement = demur.backtest(linear(tolerance=2.5), X, y, start=500, step=100).judgement
    assert (judgement.word, judgement.tone) == ("kept", "warn")
    assert re.match(
        r"The promised accuracy held on new rows. It nearly stopped answering at row 1,10\d", judgement.title
    )


def test_a_fixed_model_that_went_stale_at_the_end_is_not_green():
    X, y = plant(1600, 0)
    stale, fresh = (
        demur.backtest(linear(tolerance=3), X, y + shift * (X.index >= 1550), start=600, step=50).judgement
        for shift in (4, 0)
    )
    assert (stale.word, stale.tone, fresh.tone) == ("kept", "warn", "good")
    assert "from row 1,551" in stale.title


def test_an_adaptive_model_is_judged_by_each_parts_own_ledger(tmp_path):
    X, y = plant(1600, 0)
    model = AdaptiveRegressor(LeastSquares(), tolerance=2.5, each="line")
    y += ((X.index >= 1000) & (X["line"] == "B")) * np.random.default_rng(0).normal(0, 4, 1600)
    result = demur.backtest(model, X, y, start=600)
    counts = {claim.label: claim.answered - claim.within for claim in result.claims}
    assert counts == {label: ledger.misses for label, ledger in result.model.ledgers_.items()}
    assert (result.verdict, result.judgement.tone) == ("kept", "warn")
    assert "for B" in result.judgement.title
    assert "Each part of the promise" in page_of(result, tmp_path)


def test_it_pauses_within_the_misses_that_it_says_it_can_spare():
    result = demur.backtest(AdaptiveRegressor(LeastSquares(), tolerance=2.5), *plant(900, 0), start=600)
    model, X = result.model, plant(300, 1)[0]
    X = X[(said := model.decide(X)).accepted][: result.spare[-1]]
    model.update(X, model.predict(X) + 2.6, said[said.accepted][: len(X)])
    assert model.state_.follower.paused


def test_limits_for_true_values_are_judged_as_limits():
    X, y = plant(1200, 0)
    capped = y.astype(object).mask((y > 70) & (X.index >= 600), ">70")
    assert demur.backtest(linear(tolerance=2.5), X, capped, start=600, step=200).cause.kind == "limits"
    checker = LimitChecker(LeastSquares(), at_most=65, reliability=0.9)
    exact, censored = (demur.backtest(checker, X, own, start=600, step=200) for own in (y, capped))
    assert (censored.verdict, censored.within) == ("kept", exact.within)


def test_too_few_answers_have_their_own_status(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = plant(305, 0)
    X.assign(nox=y).to_csv("a.csv", index=False)
    assert summary("backtest a.csv --target nox --model linear --start 300", 4)["verdict"] == "untested"


def test_an_adaptive_model_that_misses_at_the_very_end_is_not_green():
    X, y = plant(1000, 0)
    model, y = AdaptiveRegressor(LeastSquares(), tolerance=3), y + 8 * (y.index >= 960)
    judgement = demur.backtest(model, X, y, step=40, delay=80).judgement
    assert judgement.tone == "warn"
    assert "fell short in the period" in judgement.title
