"""`demur serve` as a real process on the loopback address, and the places where services run."""

import json
import os
import re
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import numpy as np
import pytest
from commands import run, sales, summary
from prometheus_client.parser import text_string_to_metric_families
from threadpoolctl import threadpool_info, threadpool_limits

import demur
from demur import LimitChecker
from demur._utils import resources
from demur.deploy.store.database import Database

TOKEN = {"Authorization": "Bearer open sesame"}
ROW = {"size": 2.0, "town": "York", "day": "2024-01-05"}


@contextmanager
def serving(folder, *flags):
    """The client's `server` is the process. It must stop when told to, and print no traceback."""
    command = [sys.executable, "-m", "demur", "serve", "m.demur", "--port", "0", "--log", "log.jsonl", *flags]
    environment = os.environ | {"DEMUR_TOKEN": "open sesame\n"}
    with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
            with httpx.Client(base_url=url, headers=TOKEN, timeout=60, trust_env=False) as client:
                client.server = server
                yield client
            server.terminate()
            assert "Traceback" not in server.communicate(timeout=60)[1]
        finally:
            server.kill()


def half_a_request(client):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port))
    headers = (
        f"Authorization: {TOKEN['Authorization']}\r\nContent-Type: application/json\r\nContent-Length: 99"
    )
    connection.sendall(f"POST /decide HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n[".encode())
    client.get("/health")
    return connection


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    sales(400, 0).to_csv(folder / "train.csv", index=False)
    run(f"fit {folder}/train.csv --target price --model linear -o {folder}/m.demur")
    return folder


@pytest.fixture(scope="module")
def client(folder):
    with serving(
        folder, "--max-bytes", "50000", "--store", "s.db", "--allow-host", "Models.Example"
    ) as client:
        yield client


def test_it_decides_as_python_does_and_describes_itself(client, folder):
    rows, model = (
        [ROW, ROW | {"size": "big"}, ROW | {"town": {"a": 1}}, {"size": 9.5}],
        demur.load(folder / "m.demur"),
    )
    found = client.post("/decide", json=rows).json()["decisions"]
    assert found == model.decide(rows).to_records()
    assert [one["reason"].partition(":")[0] for one in found] == [
        "",
        "unreadable",
        "unfamiliar",
        "unfamiliar",
    ]
    assert client.post("/decide", json=ROW).json()["decisions"] == [pytest.approx(found[0])]
    assert client.get("/promise").json()["text"] == str(model.promise_)
    assert [column["name"] for column in client.get("/schema").json()["columns"]] == list(ROW)
    assert "/decide" in client.get("/openapi.json").json()["paths"]
    assert client.get("/docs").status_code == 200


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"{", {}, 400),
        (b"\xff\xfe\x00", {}, 400),
        (b"[" * 20_000, {}, 400),
        (b'{"size": 1, "day": 1, "town": ' + b"[" * 600 + b"]" * 600 + b"}", {}, 400),
        (b'{"rows": []}', {}, 200),
        (b'{"rows": [], "size": 1}', {}, 422),
        (b"[]", {"Host": "other.example"}, 400),
        (b"[]", {"Host": "localhost.other.example:80"}, 400),
        (b"[]", {"Host": "models.example:443"}, 200),
        (b"[]", {"Host": "[::1]:80"}, 200),
        (b"[]", {"Authorization": "Basic Om9wZW4gc2VzYW1l"}, 401),
        (b"[1, 2]", {}, 422),
        (b'{"size": 1}', {}, 422),
        (b"[" + b"{}," * 20_000 + b"{}]", {}, 413),
        (iter([b" " * 30_000] * 2), {}, 413),
        (b"[]", {"Content-Type": "text/plain"}, 415),
        (b"[]", {"Authorization": "Bearer guess"}, 401),
        (b"[]", {"Authorization": ""}, 401),
        (b'{"size": 1e999, "town": "\\ud800", "day": NaN}', {}, 200),
    ],
    ids=range(19),
)
def test_a_bad_request_gets_a_4xx(client, body, headers, status):
    assert (
        client.post(
            "/decide", content=body, headers={"Content-Type": "application/json"} | headers
        ).status_code
        == status
    )
    assert client.get("/health", headers={"Authorization": ""}).json()["status"] == "ok"


def test_its_log_feeds_evaluate_and_update_and_a_new_model_drops_no_request(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(f"fit {folder}/train.csv --target price --model linear --adaptive -o m.demur")
    new = sales(200, 1)
    new[["ref", "price"]].to_csv("truth.csv", index=False)
    with serving(tmp_path) as client, ThreadPoolExecutor(4) as pool:
        said = client.post("/decide", json=new.drop(columns="price").to_dict("records")).json()["decisions"]
        asked = [pool.submit(client.post, "/decide", json=ROW) for _ in range(150)]
        ledger = summary("update m.demur log.jsonl truth.csv --key ref")["ledger"]
        assert {answer.result().status_code for answer in asked} == {200}
        assert ledger["answers"] == sum(one["accepted"] for one in said)
        assert client.get("/promise").json()["ledger"]["rows"] == 200
        assert client.post("/labels", json=[]).status_code == 404
        for replace in (lambda path: path.write_bytes(b"PK"), lambda path: demur.save(LimitChecker(), path)):
            replace(tmp_path / "m.demur")
            assert [client.get("/health").json()["status"] for _ in range(2)] == ["stale"] * 2
            assert client.post("/decide", json=ROW).json()["decisions"][0]["learned"] == 200
        with half_a_request(client):
            client.server.terminate()
            client.server.wait(60)


def test_requests_that_wait_together_are_answered_as_each_would_be_alone(client, folder):
    new, model = sales(120, 2).drop(columns="price").to_dict("records"), demur.load(folder / "m.demur")
    client.post("/decide", json=ROW | {"key": "taken"})
    bodies = [row | {"key": row["ref"]} for row in new]
    bodies[::10] = [{"size": 1.0}] * 12
    bodies[5::10] = [body | {"key": "taken"} for body in bodies[5::10]]
    before = client.get("/status").json()["rows"]
    half_a_request(client).close()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda body: client.post("/decide", json=body), bodies))
    for place, (body, answer) in enumerate(zip(bodies, answers, strict=True)):
        assert answer.status_code == (200 if place % 5 else 422)
        if place % 5:
            assert answer.json()["keys"] == [body["key"]]
            assert answer.json()["decisions"] == [pytest.approx(model.decide(body).to_records()[0])]
    assert client.get("/status").json()["rows"] == before + 96


def test_names_that_differ_in_case_are_one_column_and_a_field_called_rows_is_a_field(client, folder):
    shouted = {name.upper(): cell for name, cell in ROW.items()}
    first, second = client.post("/decide", json=[ROW | {"note": 1}, shouted | {"Note": 2}]).json()[
        "decisions"
    ]
    assert first == second
    assert first["accepted"]
    lines = [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()[-2:]]
    assert lines[0].keys() == lines[1].keys()
    assert client.post("/decide", json=ROW | {"rows": []}).json()["decisions"] == [pytest.approx(first)]


def test_an_answer_that_cannot_be_recorded_is_withheld_and_is_in_neither_record(client, folder):
    def records():
        return client.get("/status").json()["rows"], (folder / "log.jsonl").read_text()

    client.post("/decide", json=ROW)
    before = records()
    (folder / "log.jsonl").rename(folder / "aside")
    (folder / "log.jsonl").mkdir()
    assert client.post("/decide", json=ROW).status_code == 503
    (folder / "log.jsonl").rmdir()
    (folder / "aside").rename(folder / "log.jsonl")
    with closing(sqlite3.connect(folder / "s.db", isolation_level=None)) as store:
        store.execute(
            "CREATE TRIGGER full BEFORE INSERT ON demur_decisions BEGIN SELECT RAISE(FAIL, ''); END"
        )
        assert client.post("/decide", json=ROW).status_code == 503
        store.execute("DROP TRIGGER full")
    assert records() == before


@pytest.mark.parametrize(
    "body",
    [[1], {"price": 1}, {"key": "a"}, {"key": "unknown", "price": 1}, {"key": "b", "price": "lots"}],
    ids=str,
)
def test_a_bad_label_is_refused(client, body):
    client.post("/decide", json={"rows": [ROW], "keys": ["b"]})
    assert client.post("/labels", json=body).status_code == 422
    assert client.post("/labels", json={"key": "b", "price": 120}).json()["corrected"] == 0


def test_labels_pause_it_and_the_commands_on_its_page_bring_it_back(folder, tmp_path, monkeypatch, browser):
    monkeypatch.chdir(tmp_path)
    run(f"fit {folder}/train.csv --target price --model linear -o m.demur")
    new = sales(900, 1)
    new["ref"] = "<img src=x onerror=alert(1)>" + new["ref"]
    new.loc[300:, "price"] += 15

    def send(rows):
        said = client.post("/decide", json=rows.drop(columns="price").to_dict("records")).json()["decisions"]
        return said, client.post("/labels", json=rows[["ref", "price"]].to_dict("records")).json()

    with serving(tmp_path, "--store", "s.db", "--key", "ref") as client:
        assert client.post("/decide", json=ROW).status_code == 422
        assert send(new[:300])[1]["verdict"] == "kept"
        assert send(new[300:350])[1]["paused"]
        assert all(one["reason"].startswith("paused") for one in send(new[350:])[0])
        health = client.get("/health", headers={"Authorization": ""}).json()
        assert (health["status"], "refit" in health["commands"][0]) == ("paused", True)
        for path in ("/", "/metrics", "/status"):
            assert client.get(path, headers={"Authorization": ""}).status_code == 401
        families = text_string_to_metric_families(client.get("/metrics").text)
        metrics = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
        assert [metrics[name,] for name in ("demur_paused", "demur_rows")] == [1, 900]
        assert metrics["demur_decisions_total", "paused"] == 550

        login = {"username": "anyone", "password": "open sesame"}
        tab, asked = browser.new_page(viewport={"width": 390, "height": 660}, http_credentials=login), []
        tab.on("request", lambda request: asked.append(request.url))
        tab.goto(f"{client.base_url}/")
        assert "The promise is broken, and the model is paused" in tab.inner_text("#verdict")
        assert tab.inner_text("#misses tbody th") in set(new["ref"])
        assert tab.evaluate("document.images.length + document.documentElement.scrollWidth") == 390
        assert asked == [f"{client.base_url}/"]
        run("status m.demur --store s.db --report status.html", 3)
        pages = (tmp_path / "status.html").read_text(), client.get("/").text
        assert len({re.sub(r"as of [^<]*", "", page) for page in pages}) == 1
        assert re.fullmatch(r"In service, as of \d\d:\d\d UTC on \d+ \w+ \d{4}", tab.text_content("#as-of"))
        assert float(tab.inner_text("#since-change .big").strip("%")) > 50
        refit, move = tab.locator("#advice code").all_inner_texts()
        run(refit.removeprefix("demur "))
        subprocess.run(move, shell=True, check=True)
        assert client.get("/health").json()["status"] == "ok"
        said, _ = send(sales(100, 2).assign(price=lambda rows: rows["price"] + 15))
        assert sum(one["accepted"] for one in said) > 60
        tab.reload()
        assert "bad" not in tab.get_attribute("#verdict", "class")
        tab.close()
        client.server.kill()
    assert summary("status m.demur --store s.db --labelled all.csv")["labelled"] == 100


def test_a_model_that_answers_nothing_is_not_taken_up_and_is_never_ok(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sales(25, 1).to_csv("few.csv", index=False)
    run(f"fit {folder}/train.csv --target price --model linear -o m.demur")
    with serving(tmp_path) as client:
        run("fit few.csv --target price --model linear --tolerance 2 --force -o m.demur")
        assert client.get("/health").json()["status"] == "stale"
        assert client.get("/promise").json()["certified"]
    with serving(tmp_path, "--store", "s.db") as client:
        assert client.get("/health").json()["status"] == "declining"
        assert "demur_declining 1" in client.get("/metrics").text
        assert "It answers nothing" in client.get("/").text


def test_a_writer_that_hangs_fails_requests_and_shows(folder, tmp_path, store):
    (tmp_path / "m.demur").write_bytes((folder / "m.demur").read_bytes())
    with serving(tmp_path, "--store", store) as client, Database(store).writing():
        assert client.post("/decide", json=ROW).status_code == 503
        assert client.get("/health").json()["status"] == "unavailable"
        metrics = client.get("/metrics").text
        assert 'demur_failed_requests_total{code="503"} 1' in metrics
        assert "demur_unavailable 1" in metrics


def test_threads_that_predict_at_once_leave_blas_as_it_was():
    X = np.random.default_rng(0).normal(size=(3000, 3))
    model = demur.KernelRidge(1.0, kernel="rbf", length_scale=1.0).fit(X[:600], X[:600, 0])
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(6) as pool:
        before = threadpool_info()
        found = list(pool.map(model.predict, [X[: 1000 + 50 * i] for i in range(40)]))
        assert threadpool_info() == before
    assert all((own[:1000] == found[0]).all() for own in found)


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/", {"memory.max": 2**30, "memory.current": 2**29}),
        (
            "0::/a/b",
            {"a/memory.max": 2**29, "a/memory.current": 0, "a/b/memory.max": "max", "a/b/memory.current": 0},
        ),
        (
            "4:memory:/gone",
            {
                "memory/memory.limit_in_bytes": 2**30,
                "memory/memory.usage_in_bytes": 2**30,
                "memory/memory.stat": f"total_inactive_file {2**29}",
            },
        ),
    ],
)
def test_the_memory_guard_reads_a_containers_limit(own, files, tmp_path, monkeypatch):
    for name, content in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "own")
    with pytest.raises(MemoryError, match=r"0\.5 GB is free"):
        demur.KernelRidge().fit(X := np.arange(7000.0)[:, None], X[:, 0])


def test_it_runs_where_nothing_can_be_written(folder):
    # Root can write anywhere, so each of Numba's places for a cache is made to refuse.
    code = """
from numba.core import caching
def refuse(self): raise PermissionError
for name, kind in vars(caching).items():
    if name.endswith("CacheLocator"): kind.ensure_cache_path = refuse
import demur
print(demur.load("m.demur").decide(%r).accepted)
"""
    done = subprocess.run([sys.executable, "-c", code % ROW], cwd=folder, capture_output=True, text=True)
    assert done.stdout == "[ True]\n", done.stderr
