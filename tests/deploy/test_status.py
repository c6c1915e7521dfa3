"""The colour of a status, which must never reassure wrongly."""

import numpy as np
import pytest
from commands import run
from evaluation.plant import headline_of, linear, plant

import demur
from demur import AdaptiveRegressor, LeastSquares, LimitChecker, Monitor
from demur.deploy.status_page import status_page


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def serve(monitor, X, y, batch):
    monitor.decide(X, keys := [f"{batch}-{row}" for row in X.index])
    monitor.label(keys, y.to_numpy())


def headline(monitor):
    return headline_of(status_page(monitor.status(), "m.demur", "s.db").decode())


@pytest.mark.parametrize("kind", [demur.SelectiveRegressor, AdaptiveRegressor])
def test_it_is_green_only_with_labels_enough_and_while_it_still_answers(kind):
    monitor, (X, y) = Monitor(kind(LeastSquares(), tolerance=2.5).fit(*plant(400, 0)), "s.db"), plant(300, 1)
    serve(monitor, X[:1], y[:1], 0)
    assert (monitor.status().verdict, headline(monitor)[0]) == ("untested", "")
    serve(monitor, X[1:], y[1:], 0)
    assert headline(monitor)[0] == "good"
    monitor.decide(plant(600, 2)[0].assign(load=500))
    assert headline(monitor)[0] == "warn"
    assert "nearly stopped answering" in headline(monitor)[1]


def test_misses_among_groups_that_recur_are_not_passed_over():
    X, y = plant(600, 0)
    X.assign(lot=X.index // 2, nox=y).to_csv("t.csv", index=False)
    run("fit t.csv --target nox --group lot --tolerance 2.5 --model linear -o m.demur")
    monitor, (X, y) = Monitor(demur.load("m.demur"), "s.db"), plant(200, 1)
    serve(monitor, X.assign(lot=X.index + 1000), y, 0)
    assert headline(monitor)[0] == "good"
    serve(monitor, X.assign(lot=X.index + 1000), y + 9, 1)
    assert headline(monitor)[0] == "warn"
    assert "that the test leaves out" in run("status m.demur --store s.db", status=4).output


def test_a_paused_segment_is_named_and_sets_the_exit_status():
    model = AdaptiveRegressor(LeastSquares(), tolerance=2.5, each="line").fit(*plant(600, 0))
    demur.save(model, "m.demur")
    monitor, (X, y) = Monitor(model, "s.db"), plant(400, 1)
    rare = (X["line"] == "C") & (X.index % 4 == 0)
    X, y, rare = (part[rare | (X["line"] != "C")] for part in (X, y, rare))
    serve(monitor, X, y + np.where(rare, 9 * (-1) ** np.cumsum(rare), 0), 0)
    assert (monitor.status().paused, monitor.status().paused_parts) == (False, ["C"])
    assert headline(monitor)[0] == "warn bad"
    assert "It has paused for 'C'" in run("status m.demur --store s.db", status=3).output


def test_a_part_with_no_labels_is_named():
    monitor, (X, y) = (
        Monitor(LimitChecker(LeastSquares(), at_most=65).fit(*plant(600, 0)), "s.db"),
        plant(800, 1),
    )
    serve(monitor, X, y.where(X["load"] > 5.5), 0)
    assert "too few to tell for 'passes'" in headline(monitor)[1]


def test_a_share_just_under_the_promise_is_grey():
    monitor, (X, y) = Monitor(linear(tolerance=4).fit(*plant(400, 0)), "s.db"), plant(900, 1)
    serve(monitor, X, y + 9 * (y.index % 9 == 0), 0)
    assert (monitor.status().verdict, headline(monitor)[0]) == ("kept", "")
