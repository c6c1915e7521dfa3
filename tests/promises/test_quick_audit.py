"""A quick cut of the audit: the default model, through `demur fit`, once on each kind of table."""

from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
KINDS = [
    *(
        "meaningless levels",
        "text",
        "dates",
        "gaps",
        "molecules",
        "skewed",
        "ratings",
        "replicates",
        "censored",
    ),
    *(
        "missing codes",
        "new entities",
        "known entities",
        "sorted by target",
        "unreached pool",
        "few distinct",
    ),
    *("100 even columns", "near copies", "known postcodes"),
]


@pytest.fixture
def audit(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return __import__("promises")


@pytest.mark.parametrize(("turn", "kind"), list(enumerate(KINDS)))
def test_the_default_promise_holds_and_answers_many_rows(audit, turn, kind):
    flags = "--holdout" if turn % 4 == 0 else ""
    limit = float(audit.np.median(audit.draw(None, kind, 40, 0).truth)) + 1e-6
    right, answered, false_picks, _ = audit.trial(None, kind, 300, flags, 3 * turn, None, limit)
    assert right > 0.885  # one true promise in twenty may fall a little short
    assert answered > 0.6
    assert false_picks < 0.33


def test_drifting_rows_get_no_guarantee(audit):
    promise = audit.fit(audit.draw(None, "time order", 300, 0), "").promise_
    assert promise.stretches
    assert not promise.exact
