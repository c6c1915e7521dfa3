"""`demur serve` as a real process on the loopback address, and the places where services run."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from commands import run, sales, summary
from threadpoolctl import threadpool_info, threadpool_limits

import demur
from demur._utils import resources

TOKEN = {"Authorization": "Bearer open sesame"}
ROW = {"size": 2.0, "town": "York", "day": "2024-01-05"}


@contextmanager
def serving(folder, *flags):
    command = [sys.executable, "-m", "demur", "serve", "m.demur", "--port", "0", "--log", "log.jsonl", *flags]
    environment = os.environ | {"DEMUR_TOKEN": "open sesame"}
    with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
            with httpx.Client(base_url=url, headers=TOKEN, timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    sales(400, 0).to_csv(folder / "train.csv", index=False)
    run(f"fit {folder}/train.csv --target price --model linear -o {folder}/m.demur")
    return folder


@pytest.fixture(scope="module")
def client(folder):
    with serving(folder, "--max-bytes", "50000") as client:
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
        (b"[1, 2]", {}, 422),
        (b'{"size": 1}', {}, 422),
        (b"[" + b"{}," * 20_000 + b"{}]", {}, 413),
        (iter([b" " * 30_000] * 2), {}, 413),
        (b"[]", {"Content-Type": "text/plain"}, 415),
        (b"[]", {"Authorization": "Bearer guess"}, 401),
        (b"[]", {"Authorization": ""}, 401),
        (b'{"size": 1e999, "town": "\\ud800", "day": NaN}', {}, 200),
    ],
    ids=range(11),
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
        asked = [pool.submit(client.post, "/decide", json=ROW) for _ in range(300)]
        ledger = summary("update m.demur log.jsonl truth.csv --key ref")["ledger"]
        assert {answer.result().status_code for answer in asked} == {200}
        assert ledger["answers"] == sum(one["accepted"] for one in said)
        assert client.get("/promise").json()["ledger"]["rows"] == 200
        (tmp_path / "m.demur").write_bytes(b"PK, and no more")
        assert client.get("/health").json()["status"] == "stale"
        assert client.post("/decide", json=ROW).json()["decisions"][0]["learned"] == 200
    assert summary(f"evaluate {folder}/m.demur log.jsonl --truth truth.csv --key ref")["rows"] == 200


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
