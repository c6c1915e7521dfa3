"""The e-process: against its definition, and its false alarms and delays by simulation."""

import numpy as np
import pytest

from demur.promises.watch import Watch


def fed(missed, watch=None, start=0):
    times = start + np.arange(len(missed), dtype=float)
    return (watch or Watch("all", 0.9)).after(np.asarray(missed), times, times)


def by_definition(missed):
    rates, wealth = np.array([0.12, 0.15, 0.2, 0.3, 0.5]), np.zeros(5)
    for k, miss in enumerate(missed):
        stake, rest = (1 + k / 200) ** -0.5, (1 + (k + 1) / 200) ** -0.5
        wealth = (wealth + stake - rest) * (rates / 0.1 if miss else (1 - rates) / 0.9)
        if wealth.mean() + rest >= 20:
            return k, wealth
    return None, wealth


@pytest.mark.parametrize("seed", range(12))
def test_it_follows_the_recurrence_however_the_answers_are_batched(seed):
    rng = np.random.default_rng(seed)
    missed = rng.random(900) < np.repeat([0.08, rng.uniform(0.05, 0.3)], 450)
    alarm, wealth = by_definition(missed)
    whole, watch = fed(missed), None
    for part in np.split(np.arange(900), np.unique(rng.integers(1, 900, 40))):
        watch = fed(missed[part], watch, part[0])
    for found in (whole, watch):
        assert (found.alarm, found.answers, found.misses) == (alarm, 900, missed.sum())
        assert np.exp(found.wealth) == pytest.approx(wealth)
    assert (watch.changed, watch.rise) == (whole.changed, pytest.approx(whole.rise))


@pytest.mark.parametrize("reliability", [0.5, 0.9, 0.99])
def test_a_promise_that_is_only_just_true_seldom_raises_the_alarm(reliability):
    rng, watch = np.random.default_rng(0), Watch("all", reliability)
    alarms = sum(fed(rng.random(3000) > reliability, watch).alarm is not None for _ in range(400))
    assert alarms <= 20


@pytest.mark.parametrize(("rate", "good", "most"), [(0.2, 0, 170), (0.4, 0, 30), (0.2, 10_000, 300)])
def test_a_fall_is_caught_soon_and_dated(rate, good, most):
    rng = np.random.default_rng(0)
    runs = [fed(rng.random(good + 1500) < np.repeat([0.1, rate], [good, 1500])) for _ in range(60)]
    assert np.median([run.alarm - good for run in runs]) <= most
    assert np.median([abs(run.changed - good) for run in runs]) <= 40
