"""Picking the best of a pool."""

import numpy as np
import pandas as pd
import pytest
from commands import rows_of, run, summary
from scipy import stats
from sklearn.linear_model import Ridge

import demur
from demur.promises.nested_tests import Reading, p_values


def draw(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(size=(rows, 3)), columns=list("abc"))
    return X, (4 * X["a"] + (0.2 + X["b"]) * rng.normal(size=rows)).to_numpy()


def linear(**options):
    return demur.SelectiveRegressor(demur.LeastSquares(), **options).fit(*draw(400, 0))


def test_the_p_values_and_the_picks_are_those_of_their_definitions():
    rng = np.random.default_rng(0)
    known, hits, pool = (
        rng.integers(30, size=200) * 1.0,
        rng.random(200) < 0.7,
        rng.integers(30, size=80) * 1.0,
    )
    p = p_values(Reading(known, np.ones(200)), hits, pool)
    assert p == pytest.approx([(1 + (~hits & (known <= own)).sum()) / 201 for own in pool])


def test_the_share_of_false_picks_is_held_on_average():
    rng, shares = np.random.default_rng(0), []
    for _ in range(1500):
        score = rng.normal(size=160)
        hits = score + rng.normal(size=160) < -0.5
        p = p_values(Reading(score[:60], np.ones(60)), hits[:60], score[60:])
        picks = stats.false_discovery_control(p) <= 0.2
        shares.append((picks & ~hits[60:]).sum() / max(picks.sum(), 1))
    assert 0.08 < np.mean(shares) < 0.2


def test_a_shortlist_finds_most_hits_best_first_and_says_that_it_is_on_average():
    X, y = draw(4000, 1)
    picks = demur.shortlist(linear(), X, at_least=2.5, precision=0.8)
    hits = y[picks.rows] >= 2.5
    assert hits.mean() > 0.74
    assert hits.sum() > 0.6 * (y >= 2.5).sum()
    assert hits[:100].mean() > hits[-100:].mean() + 0.2
    assert picks.probability.mean() == pytest.approx(hits.mean(), abs=0.06)
    assert "truly at least 2.5. Over many such lists, false picks average at most 20%" in str(picks)
    assert "Picks none" in str(demur.shortlist(linear(), X, at_least=50))
    assert not len(demur.shortlist(linear(), X[:0], at_least=2))
    assert not len(demur.shortlist(linear(), X.assign(a=99.0), at_least=2))


def test_with_no_limit_a_hit_is_what_the_model_aims_at():
    (X, y), model = draw(4000, 1), linear(tolerance=0.9)
    rows = demur.shortlist(model, X).rows
    assert len(rows) > model.accept(X).sum()
    assert (np.abs(model.predict(X) - y)[rows] <= 0.9).mean() > 0.86
    checker = demur.LimitChecker(Ridge(), at_most=2).fit(*draw(400, 0))
    assert (y[demur.shortlist(checker, X).rows] <= 2).mean() > 0.85


def test_one_of_several_targets_is_named():
    (X, y), pool = draw(300, 0), draw(500, 1)[0]
    model = demur.SelectiveRegressor(demur.LeastSquares()).fit(X, pd.DataFrame({"up": y, "down": -y}))
    assert pool["a"][demur.shortlist(model, pool, at_least={"down": -1.5}).rows].mean() < 0.25
    with pytest.raises(ValueError, match="by name"):
        demur.shortlist(model, pool, at_least=1)


def test_suggest_finds_as_many_hits_as_greed_with_more_varied_rows():
    (X, y), model = draw(3000, 1), linear()
    picks, greedy = demur.suggest(model, X, 100, at_least=3), np.argsort(-model.predict(X))[:100]
    assert len(set(picks)) == 100
    assert (y[picks] >= 3).sum() >= (y[greedy] >= 3).sum()
    twice = pd.concat([X, X], ignore_index=True)
    assert len(set(demur.suggest(model, twice, 20, at_least=3) % 3000)) > 15


def test_the_commands_write_the_picks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demur.save(model := linear(), "m.demur")
    (X := draw(300, 1)[0]).to_csv("pool.csv", index=False)
    wanted = (demur.shortlist(model, X, at_least=2.5, precision=0.8).rows + 1).tolist()
    line = "shortlist m.demur pool.csv --at-least 2.5 --precision 80%"
    assert [int(row["pool_row"]) for row in rows_of(run(line).stdout)] == wanted == summary(line)["pool_rows"]
    assert (
        min(float(row["a"]) for row in rows_of(run("suggest m.demur pool.csv -n 9 --at-least 3").stdout))
        > 0.8
    )
