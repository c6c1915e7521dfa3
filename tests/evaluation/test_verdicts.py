"""What `evaluate` judges, and the one judgement behind its headline and its exit status."""

import re

import numpy as np
import pandas as pd
import pytest
from commands import run, summary
from evaluation.plant import headline_of, linear, page_of, plant, text_of

import demur
from demur import DemurWarning, LeastSquares, LimitChecker
from demur.evaluation import outcome as rows_module


@pytest.fixture(scope="module")
def model():
    return linear(tolerance=2.2).fit(*plant(900, 0))


@pytest.fixture(scope="module")
def checker():
    return LimitChecker(LeastSquares(), at_most=68, reliability=0.9).fit(*plant(900, 0))


@pytest.fixture
def folder(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demur.save(model, "m.demur")
    return tmp_path


@pytest.mark.parametrize(
    ("rows", "shift", "status", "tone"), [(900, 0, 0, "good"), (900, 3, 3, "warn bad"), (6, 0, 4, "")]
)
def test_the_colour_goes_with_the_exit_status(folder, rows, shift, status, tone):
    X, y = plant(rows, 1)
    X.assign(nox=y + shift).to_csv("new.csv", index=False)
    found = summary("evaluate m.demur new.csv --target nox --report r.html", status)
    assert headline_of((folder / "r.html").read_text("utf-8")) == (tone, found["headline"])


def test_a_share_under_the_promise_is_not_green_though_it_may_be_chance(model):
    X, _ = plant(2000, 1)
    X = X[model.decide(X).accepted][:1000]
    result = demur.evaluate(model, X, model.predict(X) + np.where(np.arange(1000) % 100 < 11, 3, 0.1))
    assert (result.verdict, result.judgement.tone) == ("kept", "")


@pytest.mark.parametrize("grouped", [False, True])
def test_the_headline_names_a_group_that_is_always_missed(model, grouped):
    X, y = plant(1500, 1)
    site = pd.Series(["big"] * 16 + ["tiny"] * 2 + [f"s{i % 300}" for i in range(1482)], name="site")
    result = demur.evaluate(model, X, y + 9 * (X.index < 18), by=site, groups=site if grouped else None)
    assert (result.verdict, result.judgement.tone) == ("kept", "warn")
    assert "site is big" in result.judgement.title
    assert [group.label for group in result.groups[:2]] == ["big", "tiny"]


def test_bands_are_in_order_however_they_fared(model):
    X, y = plant(1500, 1)
    bands = demur.evaluate(model, X, y + 3 * X["load"].between(4, 6), by=20 * X["load"]).groups
    edges = [float(re.findall(r"[\d.]+", band.label)[0]) for band in bands]
    assert edges == sorted(edges)
    assert [band.broken for band in bands] == [False, False, True, False, False]
    segmented = linear(each="load").fit(*plant(3000, 0))
    labels = [claim.label for claim in demur.evaluate(segmented, X, y + 3 * (X["load"] > 8)).claims]
    assert labels == list(segmented.state_.models[0].segments.values)


def test_a_long_label_does_not_widen_the_others(model):
    X, y = plant(20_000, 1)
    by = np.array(["x" * 10**6, *["short"] * 19_999], dtype=object)
    assert sorted(group.rows for group in demur.evaluate(model, X, y, by=by).groups) == [1, 19_999]


def test_rows_that_made_the_promise_are_left_out_and_the_page_says_so(model, tmp_path):
    X, y = (pd.concat(pair, ignore_index=True) for pair in zip(plant(900, 0), plant(300, 1), strict=True))
    with pytest.warns(DemurWarning, match="900 of these 1,200"):
        result = demur.evaluate(model, X, y)
    assert result.overall == demur.evaluate(model, *plant(300, 1)).overall
    assert result.misses["row"].min() > 900
    assert "900 of these 1,200" in text_of(page_of(result, tmp_path))


def test_every_warning_of_the_command_is_on_the_page(folder):
    X, y = (pd.concat(pair, ignore_index=True) for pair in zip(plant(900, 0), plant(900, 1), strict=True))
    new = X.index >= 900
    X.assign(nox=y + 3 * (new & (X["line"] == "B")), load=X["load"] + 99 * (X.index > 1500)).to_csv("new.csv")
    warnings = summary("evaluate m.demur new.csv --target nox --by line --report r.html", 3)["warnings"]
    text = text_of((folder / "r.html").read_text("utf-8"))
    assert len(warnings) >= 3
    assert [warning for warning in warnings if warning not in text] == []


def test_given_answers_are_judged_and_those_of_another_model_are_refused(model):
    X, y = plant(600, 1)
    logged = X.join(model.decide(X).to_frame("pandas").round(3))
    logged.loc[:2, ["accepted", "prediction"]] = True, -99.0
    assert {1, 2, 3} == set(demur.evaluate(model, logged, y).misses["row"][:3])
    other = linear(tolerance=2.2).fit(plant(900, 0)[0], plant(900, 0)[1] + 6)
    with pytest.raises(ValueError, match="did not give these answers"):
        demur.evaluate(model, X, y, decisions=other.decide(X))


@pytest.mark.parametrize("options", [{"coverage": 0.7}, {"each": "prediction"}, {"each": "line"}])
def test_a_long_record_is_judged_as_if_every_row_were_decided_again(options, monkeypatch):
    model, (X, y) = linear(**options).fit(*plant(1500, 0)), plant(2000, 1)
    X.loc[:9, "load"] = 500
    slow = demur.evaluate(model, X, y)
    monkeypatch.setattr(rows_module, "_DECIDED_AGAIN", 100)
    monkeypatch.setattr(rows_module, "_BLOCK", 150)
    quick = demur.evaluate(model, X, y, decisions=model.decide(X))
    for ours, theirs in zip([quick.overall, *quick.claims], [slow.overall, *slow.claims], strict=True):
        assert (ours.rows, ours.within, ours.declined) == (theirs.rows, theirs.within, theirs.declined)
        assert ours.rmse_all == pytest.approx(theirs.rmse_all)


def test_a_limit_for_a_true_value_is_no_measurement(model, tmp_path):
    X, y = plant(900, 1)
    capped = y > 70
    result = demur.evaluate(model, X, y.astype(object).mask(capped, ">70"))
    measured = demur.evaluate(model, X[~capped], y[~capped]).overall
    assert (result.verdict, result.overall.rows, result.overall.within) == ("broken", 900, measured.within)
    assert result.overall.rmse_answered == pytest.approx(measured.rmse_answered)
    assert result.cause.kind == "limits"
    assert np.isnan(result.bias[-1].median)
    assert ">70" in text_of(page_of(result, tmp_path))


def test_verdicts_are_set_against_the_truth(checker):
    X, y = plant(900, 1)
    y, said = y + 3 * (X["line"] == "B"), checker.decide(X).verdict
    result = demur.evaluate(checker, X, y.astype(object).mask(y > 75, ">75"), keys=X.index.map("S{}".format))
    for verdict, counts in result.verdicts.items():
        rows = said == verdict.replace("declined", "")
        assert counts == {"pass": (rows & (y <= 68)).sum(), "fail": (rows & (y > 68)).sum(), "unknown": 0}
    wrong = {f"S{row}" for row in np.flatnonzero((said == "pass") & (y > 68))}
    assert set(result.misses["key"][: len(wrong)]) == wrong != set()


@pytest.mark.parametrize(
    ("change", "kind", "words", "flags"),
    [
        (lambda X, y: y + 2, "shift", "higher than the answers", "fit"),
        (lambda X, y: y * 1000, "unit", "times the answers", "fit"),
        (lambda X, y: y + 6 * (X["line"] == "B"), "category", "'line' is B", "--each line"),
        (lambda X, y: y + 6 * (X["load"] > 7), "range", "'load' is above", "fit"),
        (lambda X, y: y + 6 * (X.index >= 630), "time", "from row 631 on", "--adaptive"),
        (lambda X, y: y + np.random.default_rng(0).normal(0, 2, 900), "noise", "throughout", "refit"),
    ],
)
def test_the_likeliest_cause_is_found_and_its_command_runs(model, folder, change, kind, words, flags):
    X, y = plant(900, 1)
    cause = (result := demur.evaluate(model, X, pd.Series(change(X, y), name="nox"))).cause
    assert (cause.kind, words in cause.finding) == (kind, True)
    command = result.command("m.demur", "new.csv")
    assert flags in command
    if kind == "category":
        X.assign(nox=change(X, y)).to_csv("new.csv", index=False)
        run(command.removeprefix("demur ") + " --model linear")


def test_misses_are_named_by_the_key_or_by_the_identifier(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = plant(900, 0)
    table = X.assign(sample=[f"S{i:04}" for i in X.index], tag=[f"t{i}x" for i in X.index], nox=y)
    table.loc[700, "nox"] += 40
    table[:600].drop(columns="tag").to_csv("old.csv", index=False)
    table[600:].to_csv("new.csv", index=False)
    run("fit old.csv --target nox --model linear --tolerance 2.5 -o m.demur --report r.html")
    key, row = re.search(
        r"<bdi>S(\d+)</bdi></td><td[^>]*>(\d+)", (tmp_path / "r.html").read_text("utf-8")
    ).groups()
    assert int(key) + 1 == int(row)
    for flag, key in (("", "S0700"), ("--key tag", "t700x")):
        run(f"evaluate m.demur new.csv --report r.html {flag}")
        assert key in text_of((tmp_path / "r.html").read_text("utf-8"))


def test_a_target_with_no_true_values_is_untested_and_the_page_is_not_green(tmp_path):
    (X, y), (new, truth) = plant(400, 0), plant(400, 1)
    model = linear(tolerance=2.5).fit(X, pd.DataFrame({"a": y, "b": -y}))
    result = demur.evaluate(model, new, pd.DataFrame({"a": truth, "b": np.nan}), by=new["line"])
    assert (result.verdict, result.targets["a"].verdict) == ("untested", "kept")
    assert 'id="summary" class="verdict warn"' in page_of(result, tmp_path)


def test_a_code_for_a_missing_true_value_is_left_out_with_a_warning(model):
    X, y = plant(400, 1)
    with pytest.warns(DemurWarning, match="40 rows have a code"):
        assert demur.evaluate(model, X, y.mask(X.index < 40, -999)).overall.rows == 360


def test_misses_that_no_answer_could_avoid_are_told_from_a_shift(tmp_path):
    X, y = plant(400, 1)
    model = linear(relative=True).fit(*plant(400, 0))
    result = demur.evaluate(model, X, y.mask(X.index % 3 == 0, 0), keys=["a\ud800"] * 400)
    assert result.cause.kind == "zeros"
    assert "a?" in text_of(page_of(result, tmp_path))


def test_of_targets_that_go_together_the_one_at_fault_is_blamed():
    (X, y), (new, truth) = plant(600, 0), plant(400, 1)
    model = linear(together=True).fit(X, pd.DataFrame({"a": y, "b": np.cos(99 * y) - y}))
    result = demur.evaluate(model, new, pd.DataFrame({"a": truth, "b": 6 - truth}))
    assert (result.target, result.cause.kind, result.targets["a"].cause.kind) == ("b", "shift", "others")
