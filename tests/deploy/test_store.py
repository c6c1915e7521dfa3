"""The store's files, versions and writers."""

import multiprocessing
import os
import shutil
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa

import demur
from demur import LeastSquares, Monitor, SelectiveRegressor
from demur._utils.files import locked
from demur.deploy.store import database
from demur.deploy.store.database import Database, shown

ROWS = 10


@pytest.fixture(scope="module")
def model():
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    return SelectiveRegressor(LeastSquares(), tolerance=0.3).fit(x[:, None], x + noise / 10)


def write_until_killed(model, store, name, acknowledged):
    monitor, rng = Monitor(model, store), np.random.default_rng(0)
    with open(acknowledged, "ab", buffering=0) as file:
        for batch in range(2000):
            x, keys = rng.normal(size=ROWS), [f"{name}-{batch}-{row}" for row in range(ROWS)]
            monitor.decide(x[:, None], keys)
            file.write(f"decisions {name}-{batch}\n".encode())
            monitor.label(keys, x + (np.arange(ROWS) == 0) * (batch % 3 == 0))
            file.write(f"labels {name}-{batch}\n".encode())


def test_writers_that_are_killed_lose_nothing_that_was_acknowledged(model, store, tmp_path):
    context, rng = multiprocessing.get_context("forkserver"), np.random.default_rng(0)
    context.set_forkserver_preload(["demur.deploy.monitor", "demur.estimators.selective", "pandas"])
    (acknowledged := tmp_path / "acknowledged").touch()
    writers = {
        f"w{i}": context.Process(target=write_until_killed, args=(model, store, f"w{i}", acknowledged))
        for i in range(4)
    }
    try:
        for writer in writers.values():
            writer.start()
        for name, writer in writers.items():
            while f"labels {name}-2\n" not in acknowledged.read_text() and writer.is_alive():
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.1))
            writer.kill()
    finally:
        for writer in writers.values():
            writer.kill()
            writer.join()
    assert [writer.exitcode for writer in writers.values()] == [-signal.SIGKILL] * 4
    with Database(store).reading() as connection:
        kept = {
            kind: connection.execute(sa.select(table.c.key)).scalars().all()
            for kind, table in (("decisions", database.decisions), ("labels", database.labels))
        }
    for kind, batch in map(str.split, acknowledged.read_text().splitlines()):
        assert {f"{batch}-{row}" for row in range(ROWS)} <= set(kept[kind])
    status = Monitor(model, store).status()
    assert (status.rows, status.labelled) == (len(kept["decisions"]), len(kept["labels"]))
    assert status.rows % ROWS == status.labelled % ROWS == 0
    assert (status.parts[0].answers, status.parts[0].misses) == (status.answers, status.misses)


def test_monitors_that_open_a_new_store_and_send_the_same_labels_at_once_count_them_once(model, store):
    def work(_):
        monitor = Monitor(model, store)
        monitor.decide(np.linspace(-1, 1, 50)[:, None], range(50))
        return monitor.label(range(50), np.linspace(-1, 1, 50)).new

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(work, range(4))) == [0, 0, 0, 50]
    assert Monitor(model, store).status().rows == 50


def test_a_migration_runs_once_and_whole_and_a_newer_store_is_refused(model, store, monkeypatch):
    def add_column(connection):
        connection.exec_driver_sql("ALTER TABLE demur_labels ADD COLUMN note TEXT")

    def fail(connection):
        connection.exec_driver_sql("SELECT * FROM nowhere")

    Monitor(model, store).decide([[0.5]])
    with monkeypatch.context() as patch:
        patch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, add_column, fail])
        with pytest.raises(OSError, match="nowhere"):
            Monitor(model, store)
        database.MIGRATIONS.pop()
        assert [Monitor(model, store).status().rows for _ in range(2)] == [1, 1]
    with pytest.raises(ValueError, match="Upgrade demur"):
        Monitor(model, store)


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_store_opens_with_new_tables_and_its_model_still_paused(version, tmp_path, store):
    saved = Path(__file__).parents[1] / "saved"
    old = sqlite3.connect(tmp_path / "old.db")
    old.executescript((saved / f"store-{version}.sql").read_text())
    old.close()
    source, tables = sa.create_engine(f"sqlite:///{tmp_path}/old.db"), sa.MetaData()
    tables.reflect(source)
    address = store.replace("postgresql", "postgresql+psycopg") if "://" in store else f"sqlite:///{store}"
    with source.connect() as old, sa.create_engine(address, poolclass=sa.NullPool).begin() as copy:
        for table in tables.sorted_tables:
            for column in table.c:
                column.type = column.type.as_generic()
            table.create(copy)
            for row in old.execute(table.select()).mappings():
                copy.execute(table.insert(), dict(row))
    with Monitor(demur.load(saved / "command-line.demur"), store) as monitor:
        status = monitor.status()
        assert (status.verdict, status.paused, status.rows, status.misses) == ("broken", True, 12, 12)
        assert (status.late_misses, len(status.latest_misses)) == (12, 12)
        rows = monitor.labelled()
        assert monitor.label(range(12), monitor.model.predict(rows)).corrected == 12
        assert not monitor.status().paused
    with Database(store).reading() as connection:
        for table in database.about.metadata.sorted_tables:
            assert [c["name"] for c in sa.inspect(connection).get_columns(table.name)] == table.c.keys()


def test_a_store_is_one_private_file_and_other_files_are_left_alone(model, tmp_path):
    with Monitor(model, tmp_path / "a?b#.db") as monitor:
        monitor.decide([[0.5]])
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [("a?b#.db", 0o600)]
    (data := tmp_path / "data.csv").write_text("x,y\n1,2\n" * 50)
    for address, message in (
        (data, "not a database"),
        (tmp_path / "no" / "s.db", "no folder"),
        ("mysql://u:secret@localhost/d", "^A store is a file"),
        (":memory:", "outlast"),
        ("host=db password=secret", "^A store is a file"),
        ("user:secret@db/lab", "^A store is a file"),
    ):
        with pytest.raises((OSError, ValueError), match=message):
            Monitor(model, address)
    assert data.read_text() == "x,y\n1,2\n" * 50


def test_a_password_is_never_shown(model, postgres):
    assert shown("postgresql://me:secret@localhost/d?password=secret") == "postgresql://me@localhost/d"
    with pytest.raises(OSError, match="does not exist") as error:
        Monitor(model, postgres.replace("demur@", "demur:secret@") + "/absent")
    assert "secret" not in str(error.value)


def test_a_lock_admits_one_at_a_time_and_leaves_no_file(tmp_path):
    (total := tmp_path / "total").write_text("0")

    def add(_):
        for _ in range(25):
            with locked(total):
                with locked(total):
                    before = int(total.read_text())
                time.sleep(0.001)
                total.write_text(str(before + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(4)))
    assert (total.read_text(), os.listdir(tmp_path)) == ("100", ["total"])


def test_a_copy_of_a_live_store_is_whole_and_a_removed_one_takes_nothing(model, tmp_path):
    with Monitor(model, path := tmp_path / "live.db") as monitor:
        monitor.decide(np.zeros((30, 1)))
        with Monitor(model, shutil.copy(path, tmp_path / "copy.db")) as copy:
            assert copy.status().rows == 30
        path.unlink()
        with pytest.raises(OSError, match="removed or replaced"):
            monitor.decide([[0.5]])
    hollow = sqlite3.connect(tmp_path / "old.db")
    hollow.executescript("PRAGMA journal_mode = WAL; CREATE TABLE demur_store (version)")
    with pytest.raises(OSError, match="-wal file"):
        Monitor(model, shutil.copy(tmp_path / "old.db", tmp_path / "hollow.db"))
    hollow.close()


def decide_later(monitor, closed):
    closed.wait()
    monitor.decide(np.zeros((7, 1)))


@pytest.mark.filterwarnings("ignore:This process.*multi-threaded")
def test_a_forked_worker_has_connections_of_its_own(model, store):
    forks = multiprocessing.get_context("fork")
    with Monitor(model, store) as monitor:
        monitor.decide([[0.5]])
        (worker := forks.Process(target=decide_later, args=(monitor, closed := forks.Event()))).start()
    closed.set()
    worker.join()
    with Monitor(model, store) as monitor:
        assert monitor.status().rows == 8


def test_a_database_that_is_not_utf8_serves(model, postgres):
    url = sa.make_url(f"{postgres}/postgres").set(drivername="postgresql+psycopg")
    with sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as connection:
        connection.exec_driver_sql("CREATE DATABASE plain ENCODING 'SQL_ASCII' TEMPLATE template0")
    with Monitor(model, f"{postgres}/plain") as monitor:
        monitor.decide([[0.5]], ["Zoë"])
        assert monitor.label(["Zoë"], [0.5]).new == 1


@pytest.mark.parametrize("shift", [0, 0.25])
def test_the_watch_is_the_same_in_whatever_order_the_labels_come(model, tmp_path, monkeypatch, shift):
    monkeypatch.setattr("demur.deploy.store.judging.BLOCK", 70)
    monkeypatch.setattr("demur.deploy.monitor._LABELS", 150)
    monkeypatch.setattr("demur.deploy.monitor._BREATH", 0)
    rng = np.random.default_rng(0)
    x, keys = rng.normal(size=900).clip(-2, 2), np.arange(900)
    y, found = x + rng.normal(0, 0.15, 900) + shift * (keys >= 600), []
    with Monitor(model, tmp_path / "decided.db") as monitor:
        for day in np.split(keys, 3):
            monitor.decide(x[day, None], day)
    for order, pieces in (
        (keys, 1),
        (keys[::-1], 9),
        (rng.permutation(900), 20),
        (np.argsort(-abs(y - x)), 9),
    ):
        with Monitor(model, shutil.copy(tmp_path / "decided.db", tmp_path / f"{len(found)}.db")) as monitor:
            for some in np.array_split(order, pieces):
                monitor.label(some, y[some])
            status = monitor.status()
        found.append((status.paused, status.changed_at, status.late_misses, status.parts))
    assert found == [found[0]] * 4
    assert found[0][0] == bool(shift)


def test_good_labels_cannot_hide_the_misses_of_drawn_rows(model, tmp_path):
    rng = np.random.default_rng(0)
    x, keys = rng.normal(size=4000).clip(-2, 2), np.arange(4000)
    bad = rng.random(4000) < 0.35
    with Monitor(model, tmp_path / "s.db") as monitor:
        with monitor.recording(x[:, None], keys) as recorded:
            sent = recorded.measure | ~bad
        monitor.label(keys[sent], (x + bad)[sent])
        assert "drawn rows" in str(status := monitor.status())
    assert status.paused
