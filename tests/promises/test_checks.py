"""The tests of a promise: right in their arithmetic, quiet when it holds, and loud when it does not."""

import numpy as np
import pytest
from scipy import stats

from demur import Promise
from demur.evaluation.outcome import Grouping, check_groups
from demur.promises import checks
from demur.promises.checks import Answers, drifted
from demur.tables.units import Units


def promise(coverage=0.8, rows=100):
    return Promise(1.0, coverage, 0.9, 0.95, True, False, rows)


def audit(promise, y, prediction, accepted, labels=None, groups=None):
    units = Units(np.arange(len(y))) if groups is None else Units(groups, grouped=True)
    answers = Answers(y, prediction, accepted, promise.kept(y, prediction), units)
    by_group = [] if labels is None else check_groups(promise, answers, Grouping.of(labels))
    return checks.audit(promise, answers)[0], by_group


def audited(within, **extra):
    return audit(
        promise(), np.where(within, 0.5, 2.0), np.zeros(len(within)), np.ones(len(within), bool), **extra
    )


def test_counts_errors_and_p_value():
    y = np.r_[np.full(40, 0.5), np.full(10, 2.0), np.full(10, 0.1), np.full(20, 9.0)]
    check, groups = audit(promise(), y, np.zeros(80), np.arange(80) < 50)
    assert (check.rows, check.answered, check.within, check.broken, groups) == (80, 50, 40, True, [])
    assert check.p_value == pytest.approx(stats.binomtest(40, 50, 0.9, alternative="less").pvalue)
    assert check.rmse_answered == pytest.approx(1.0)
    assert check.rmse_all == pytest.approx(np.sqrt(np.mean(y**2)))


@pytest.mark.parametrize(
    ("within", "answers", "start"),
    [
        (0, 1, "Too few"),
        (2, 2, "Too few"),
        (27, 30, "Too few"),
        (905, 1000, "Kept, as far"),
        (96, 100, "Kept:"),
        (0, 2, "Broken"),
    ],
)
def test_the_sentence_says_what_the_lower_bound_shows(within, answers, start):
    check = audited(np.arange(answers) < within)[0]
    assert check.lower_bound == pytest.approx(
        stats.binomtest(within, answers, alternative="greater").proportion_ci().low
    )
    assert check.sentence(promise()).startswith(start)
    assert check.verdict == {"Broken": "broken", "Too few": "untested"}.get(start, "kept")


def test_a_group_of_two_misses_among_many_is_too_few_to_tell():
    labels = np.r_[np.arange(600) % 15, 99, 99]
    (tiny,) = [group for group in audited(labels < 99, labels=labels)[1] if group.label == "99"]
    assert (tiny.verdict, tiny.finding, tiny.lower_bound, tiny.too_low) == (
        "untested",
        "too few to tell",
        0,
        2,
    )


def test_no_answers_break_nothing():
    check, (group,) = audit(promise(), np.ones(5), np.zeros(5), np.zeros(5, bool), np.array(["a"] * 5))
    assert not check.broken
    assert not group.broken
    assert np.isnan(check.rmse_answered)


def test_a_promise_that_only_just_holds_is_rarely_called_broken():
    rng, labels = np.random.default_rng(0), np.arange(600) % 15
    trials = [audited(rng.random(600) < 0.9, labels=labels) for _ in range(400)]
    assert np.mean([check.broken for check, _ in trials]) < 0.07
    assert np.mean([any(group.broken for group in groups) for _, groups in trials]) < 0.07
    assert np.mean([any(group.p_value <= 0.05 for group in groups) for _, groups in trials]) > 0.3


def test_the_group_that_falls_short_is_found():
    labels = np.arange(900) % 15
    _, groups = audited(
        np.random.default_rng(0).random(900) < np.where(labels == 7, 0.6, 0.95), labels=labels
    )
    assert [group.label for group in groups if group.broken] == ["7"]


def test_rows_of_one_group_count_once():
    rng, groups = np.random.default_rng(0), np.arange(300) // 10
    batches = [(rng.random(30) < 0.9)[groups] for _ in range(400)]
    assert np.mean([audited(batch, groups=groups)[0].broken for batch in batches]) < 0.07
    assert np.mean([audited(batch)[0].broken for batch in batches]) > 0.2


@pytest.mark.parametrize("rows", [20, 1000, 10**8])
def test_drift_allows_for_the_error_of_both_samples(rows):
    rng = np.random.default_rng(0)
    pairs = [(promise(coverage=rng.binomial(100, 0.8) / 100), rng.binomial(rows, 0.8)) for _ in range(300)]
    assert sum(drifted(promised, answered, rows) for promised, answered in pairs) <= 1
    assert drifted(promise(), rows // 5, rows)


def test_a_slight_change_in_many_rows_is_not_drift():
    assert not drifted(promise(rows=10**5), 780_000, 10**6)
    assert drifted(promise(rows=10**5), 900_000, 10**6)
