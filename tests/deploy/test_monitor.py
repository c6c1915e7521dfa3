"""A model in service, on each kind of store."""

import copy
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from commands import sales
from scipy import sparse

import demur
from demur import AdaptiveRegressor, LeastSquares, LimitChecker, Monitor, SelectiveRegressor
from demur.deploy.store import learning
from demur.deploy.store.records import Receipt
from demur.tables.columns.cells import spelled


def table(rows, seed):
    frame = sales(rows, seed)
    return frame[["size", "town"]], frame["price"], frame["ref"]


def fitted(kind=SelectiveRegressor, rows=900, **options):
    return kind(LeastSquares(), **options).fit(*table(rows, 0)[:2])


def wrong(model, said, y):
    return said.accepted & ~model.promise_.kept(y, np.nan_to_num(said.prediction))


def counts(monitor):
    status = monitor.status(brief=True)
    return status.answers, status.misses


@pytest.fixture(scope="module")
def model():
    return fitted(tolerance=4)


@pytest.fixture(scope="module")
def adaptive():
    return fitted(AdaptiveRegressor, 400, tolerance=4)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "store.db"


def test_it_decides_as_the_model_does_and_counts_each_label_once(model, store):
    (X, y, keys), monitor = table(600, 1), Monitor(model, store)
    said = monitor.decide(X, keys)
    assert said.to_records() == model.decide(X).to_records()
    assert monitor.status().verdict == "untested"
    assert monitor.label(keys[:400], y[:400]) == Receipt(new=400)
    assert monitor.label(keys.astype(int), y) == Receipt(new=200, repeated=400)
    assert monitor.decide(X.to_dict("records"), keys.tolist()).to_records() == said.to_records()
    status = Monitor(model, store).status()
    assert (status.verdict, status.rows, status.labelled) == ("kept", 600, 600)
    assert (status.answers, status.misses) == (said.accepted.sum(), wrong(model, said, y).sum())
    assert {miss.key for miss in status.latest_misses} <= set(keys[wrong(model, said, y)])
    assert sum(period.misses for period in status.periods) == status.misses


def test_a_broken_promise_pauses_every_monitor_and_a_correction_lifts_that(model, store, tmp_path):
    (X, y, keys), monitor = table(400, 1), Monitor(model, store)
    demur.save(model, tmp_path / "m.demur")
    other = Monitor(demur.load(tmp_path / "m.demur"), store)
    said = monitor.decide(X[:300], keys[:300])
    monitor.label(keys[:300], y[:300] * 10)
    for rows in (slice(300, None), slice(5)):
        stopped = other.decide(X[rows], keys[rows])
        assert {why.kind for why in stopped.reason} == {"paused"}
        assert np.isnan(stopped.prediction).all()
        assert np.isinf(stopped.lower).all()
    assert (other.status().verdict, other.status().paused) == ("broken", True)
    assert Monitor(model, store, pause=False).decide(X[:50]).accepted.any()
    assert other.label(keys[:300], y[:300]) == Receipt(corrected=300)
    assert counts(monitor) == (said.accepted.sum(), wrong(model, said, y[:300]).sum())
    assert monitor.decide(X[300:], keys[300:]).to_records() == model.decide(X[300:]).to_records()
    assert monitor.status().rows == 450


def test_a_key_cannot_name_another_row(model, store):
    (X, y, keys), monitor = table(40, 1), Monitor(model, store)
    monitor.decide(X[:20], keys[:20])
    for others in (monitor, Monitor(fitted(tolerance=5), store)):
        with pytest.raises(ValueError, match="already names another row"):
            others.decide(X[20:], [*keys[21:], keys[0]])
    with pytest.raises(ValueError, match="already names another row"):
        monitor.decide(X[20:22], ["twice", "twice"])
    with pytest.raises(ValueError, match="two true values"):
        monitor.label([keys[0]] * 2, [1.0, 2.0])
    with pytest.raises(ValueError, match="No decision"):
        monitor.label(keys[20:], y[20:])
    with pytest.warns(demur.DemurWarning, match="Left out 20"):
        assert monitor.label(keys, y).unmatched == tuple(keys[20:])
    assert (monitor.status().rows, monitor.status().labelled) == (20, 20)


def test_any_text_is_a_key_or_a_cell(model, store):
    keys = ["'); DROP TABLE demur_labels; --", "a\0b", "\ud800", "é" * 9000, "é" * 9001, "K", "k", "%s :x ?"]
    rows, monitor = [{"size": 2.0, "town": "York", "note": key} for key in keys], Monitor(model, store)
    assert monitor.decide(rows, keys).accepted.all()
    assert monitor.label(keys, [">999", *[120] * 7]).new == 8
    assert [(miss.key, miss.truth) for miss in monitor.status().latest_misses] == [(keys[0], ">999")]
    assert monitor.labelled()["price"].to_pylist() == [">999", *["120"] * 7]


def test_a_late_label_reaches_the_model_that_answered_and_no_other(model, store):
    (X, y, keys), old, new = table(200, 1), Monitor(model, store), Monitor(fitted(tolerance=5), store)
    said = old.decide(X, keys)
    new.label(keys, y)
    new.decide(X, keys)
    assert (counts(old), counts(new)) == ((said.accepted.sum(), wrong(model, said, y).sum()), (0, 0))
    assert new.labelled()["price"].to_pylist() == y.tolist()


def test_what_a_failed_block_decided_is_not_recorded(model, store):
    monitor = Monitor(model, store)
    with pytest.raises(ZeroDivisionError), monitor.recording(table(5, 1)[0]):
        _ = 1 / 0
    assert monitor.status().rows == 0


def test_an_adaptive_model_learns_the_labels_and_goes_on_after_a_restart(adaptive, store, monkeypatch):
    monkeypatch.setattr(learning, "_SAVE_AFTER", 200)
    (X, y, keys), monitor, twin = table(450, 1), Monitor(adaptive, store), copy.deepcopy(adaptive)
    for rows in np.split(np.arange(400), 5):
        said = monitor.decide(X.iloc[rows], keys.iloc[rows])
        monitor.label(keys.iloc[rows], y.iloc[rows] + 2)
        twin.update(X.iloc[rows], y.iloc[rows] + 2, said)
    assert (monitor.model.ledger_, adaptive.ledger_.rows) == (twin.ledger_, 0)
    updates = []
    update = AdaptiveRegressor.update
    monkeypatch.setattr(AdaptiveRegressor, "update", lambda *a, **k: updates.append(update(*a, **k)))
    for start in (adaptive, copy.deepcopy(monitor.model)):
        again = Monitor(start, store)
        assert (again.id, again.model.ledger_) == (monitor.id, twin.ledger_)
        assert again.decide(X[400:]).prediction == pytest.approx(twin.decide(X[400:]).prediction, nan_ok=True)
    assert len(updates) == 2  # each went on from the stored file, and learned only the last batch


def test_an_adaptive_model_forgets_a_label_that_is_corrected(adaptive, file, tmp_path, monkeypatch):
    monkeypatch.setattr(learning, "_SAVE_AFTER", 50)
    (X, y, keys), typo, right = table(120, 1), Monitor(adaptive, file), Monitor(adaptive, tmp_path / "b.db")
    for monitor, slip in ((typo, 1000), (right, 0)):
        monitor.decide(X, keys)
        monitor.label(keys[:60], y[:60])
        monitor.label(keys[60:], y[60:] + slip)
    assert typo.status().paused
    typo.label(keys, y)
    assert (typo.model.ledger_, counts(typo)) == (right.model.ledger_, counts(right))
    assert typo.model.predict(X) == pytest.approx(right.model.predict(X))


def test_an_adaptive_limit_with_segments_keeps_its_ledgers(file):
    model, (X, y, keys) = fitted(AdaptiveRegressor, 500, at_least=125, each="town"), table(200, 1)
    said = (monitor := Monitor(model, file)).decide(X, keys)
    monitor.label(keys, y)
    assert monitor.model.ledgers_ == copy.deepcopy(model).update(X, y, said).ledgers_
    assert counts(monitor) == (monitor.model.ledger_.answers, monitor.model.ledger_.misses)


@pytest.mark.parametrize("kind", ["segment", "side", "target", "together"])
def test_the_watch_names_the_part_that_broke(kind, file):
    (X, y, keys), (train, values, _) = table(900, 1), table(2000, 0)
    if kind == "segment":
        model, part = fitted(rows=2000, tolerance=6, each="town"), "Hull"
        y = y + 50 * ((X["town"] == "Hull") & (X.index % 4 == 0))
    elif kind == "side":
        model, part = fitted(LimitChecker, 2000, at_least=115), "fails"
        y = y + 50 * (X.index % 3 == 0)
    else:
        both = pd.DataFrame({"a": values, "b": 300 - values})
        model = SelectiveRegressor(LeastSquares(), tolerance=6, together=kind == "together").fit(train, both)
        y, part = (
            pd.DataFrame({"b": 350 - y, "a": y}),
            "b: all answers" if kind == "target" else "all answers",
        )
    monitor = Monitor(model, file)
    said = monitor.decide(X, keys)
    if kind in ("target", "together"):
        monitor.label(keys, y.assign(b=np.nan))
        assert counts(monitor)[0] == (said.accepted[:, 0].sum() if kind == "target" else 0)
        assert monitor.decide(X, keys).to_records() == said.to_records()
    monitor.label(keys, y)
    status = monitor.status()
    assert [own.label for own in status.parts if own.broken and own.label != "all answers"] == [part] * (
        kind != "together"
    )
    assert (status.verdict, bool(status.latest_misses)) == ("broken", True)
    assert not monitor.decide(X).accepted.any()


def test_sorted_files_raise_no_false_alarm(model, file):
    X, y, keys = table(1500, 1)
    order = np.argsort(wrong(model, model.decide(X), y), kind="stable")
    (monitor := Monitor(model, file)).decide(X.iloc[order], keys.iloc[order])
    monitor.label(keys.iloc[order], y.iloc[order])
    assert monitor.status().verdict == "kept"


def test_one_bad_group_is_one_miss_to_the_watch(file, tmp_path):
    frame = sales(1500, 0).drop(columns=["ref", "day"]).assign(lot=np.arange(1500) // 3)
    frame.to_csv(tmp_path / "train.csv", index=False)
    source = demur.LabelledFile(tmp_path / "train.csv", "price", groups="lot")
    monitor, (X, y, keys) = (
        Monitor(SelectiveRegressor(LeastSquares(), tolerance=6, copies=False).fit(source), file),
        table(400, 1),
    )
    for rows, lot, verdict in ((slice(200), 7, "untested"), (slice(200, None), np.arange(200) + 8, "broken")):
        monitor.decide(X[rows].assign(lot=lot), keys[rows])
        monitor.label(keys[rows], y[rows] + 50)
        assert monitor.status().verdict == verdict
    assert monitor.labelled().column_names == ["size", "town", "lot", "price"]


def test_the_draw_is_blind_to_the_answer_and_lists_what_has_no_label(model, file):
    (X, y, keys), monitor = table(3000, 1), Monitor(model, file, measure=0.3)
    X = X.assign(size=X["size"] * np.tile([1, 1, 50], 1000))
    with monitor.recording(X, keys) as recorded:
        drawn, answered = recorded.measure, recorded.decisions.accepted
    for rows in (answered, ~answered):
        assert drawn[rows].mean() == pytest.approx(0.3, abs=6 * 0.46 / np.sqrt(rows.sum()))
    monitor.label(keys[:1000], y[:1000])
    assert monitor.to_measure()["key"].to_pylist() == keys[1000:][drawn[1000:]].tolist()
    assert monitor.status().drawn_answers == (drawn & answered)[:1000].sum()


def test_with_no_label_it_shows_the_share_answered_and_the_columns_that_moved(model, file):
    monitor, X = Monitor(model, file), table(1000, 1)[0]
    said = monitor.decide(X)
    status = monitor.status()
    assert (status.moved, status.share_answered) == ([], said.accepted.mean())
    assert status.expected_miss_rate == pytest.approx(1 - said.probability[said.accepted].mean())
    monitor.decide(X.assign(size=X["size"] / 2))
    assert [column.name for column in monitor.status().moved] == ["size"]
    assert "'size'" in str(monitor.status())


def test_rows_of_any_spelling_come_back_as_the_model_read_them(file):
    frame = sales(600, 0)
    model = SelectiveRegressor(LeastSquares()).fit(frame[["size", "town", "day"]], frame["price"])
    german = pa.table({"SIZE": ["1,500"], "town": ["York"], "day": ["02/01/2024"]})
    dated = pd.DataFrame({"size": [1.5], "town": ["York"], "day": pd.to_datetime(["2024-01-02"])})
    monitor = Monitor(model, file)
    said = monitor.decide(spelled(german, ",", True), ["a"])
    monitor.decide(dated, ["a"])
    monitor.decide(dated, ["b"])
    monitor.label(["a", "b"], [117.0, 118.0])
    assert model.decide(monitor.labelled()).prediction == pytest.approx([said.prediction[0]] * 2)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rows_with_no_names_are_recorded_too(form, file):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 4))
    y, X = X.sum(axis=1) + rng.normal(0, 0.1, 700), form(X)
    monitor = Monitor(model := SelectiveRegressor(LeastSquares()).fit(X[:600], y[:600]), file)
    said = monitor.decide(X[600:], np.arange(100))
    with pytest.raises(ValueError, match="another row"):
        monitor.decide(X[:100], np.arange(100))
    monitor.label(range(100), y[600:])
    assert monitor.status().answers == said.accepted.sum() > 0
    assert model.predict(monitor.labelled().drop_columns("y")) == pytest.approx(model.predict(X[600:]))
    assert len(monitor.decide(X[:0])) == 0


def test_an_id_follows_the_promise_and_not_the_file(model, adaptive, file, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        others = [
            copy.deepcopy(model).retarget(coverage=0.5),
            copy.deepcopy(model).calibrate(*table(500, 3)[:2]),
        ]
    ids = []
    for own in (model, adaptive, fitted(tolerance=4, gate=2), *others):
        demur.save(own, tmp_path / "m.demur")
        ids.append(Monitor(own, file).id)
        assert Monitor(demur.load(tmp_path / "m.demur"), file).id == ids[-1]
    assert len(set(ids)) == 5


def test_a_constant_that_the_rows_lack_is_recorded_as_the_model_took_it(file):
    (train, values, _), (X, y, keys) = table(600, 0), table(50, 1)
    model = SelectiveRegressor(LeastSquares()).fit(train.assign(plant="A"), values)
    with pytest.warns(demur.DemurWarning, match="no column 'plant'"):
        said = (monitor := Monitor(model, file)).decide(X, keys)
    monitor.label(keys, y)
    assert model.decide(monitor.labelled()).accepted.tolist() == said.accepted.tolist()


def test_vectors_are_recorded_whole(file):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"embedding": list(vectors := rng.normal(size=(500, 5)))})
    y = vectors.sum(axis=1) + rng.normal(0, 0.1, 500)
    monitor = Monitor(model := SelectiveRegressor(LeastSquares()).fit(X[:480], y[:480]), file)
    monitor.decide(X[480:490], range(10))
    monitor.decide(X[480:].to_dict("records"), range(20))
    monitor.label(range(20), y[480:])
    assert model.predict(monitor.labelled()) == pytest.approx(model.predict(X[480:]), rel=1e-12)


def test_a_category_of_many_levels_has_moved_when_it_collapses(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.random(1500), "depot": [f"d{i}" for i in rng.integers(60, size=1500)]})
    model = SelectiveRegressor(LeastSquares()).fit(X[:1000], X["a"][:1000] + rng.normal(0, 0.1, 1000))
    for name, (rows, moved) in {
        "same": (X[1000:], []),
        "one": (X[1000:].assign(depot="d3"), ["depot"]),
    }.items():
        with Monitor(model, tmp_path / f"{name}.db") as monitor:
            monitor.decide(rows)
            assert [column.name for column in monitor.status().moved] == moved
