"""The model file: what comes back, and what is refused."""

import hashlib
import json
import pickle
import re
import runpy
import subprocess
import sys
import tracemalloc
import zipfile
from functools import cached_property
from numbers import Real
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator

import demur
from demur.deploy.modelfile import archive
from demur.deploy.modelfile.migrations import VERSION
from demur.deploy.modelfile.parts import PARTS, attributes_of, fields_of, part_name

SAVED = Path(__file__).parents[1] / "saved"
NAMES = sorted(file.relative_to(SAVED).with_suffix("").as_posix() for file in SAVED.rglob("*.demur"))
MAKE = runpy.run_path(str(SAVED / "make.py"))
X, Y = MAKE["rows"](70, seed=0)
QUERIES = np.vstack([[[40.0, 0.0]], MAKE["rows"](15, seed=1)[0]]).tolist()
ESTIMATORS = [
    name
    for name in demur.__all__
    if isinstance(kind := getattr(demur, name), type) and issubclass(kind, BaseEstimator)
]


@pytest.fixture
def path(tmp_path):
    demur.save(demur.LeastSquares().fit(X, Y), tmp_path / "model.demur")
    return tmp_path / "model.demur"


def members(path):
    with zipfile.ZipFile(path) as file:
        return json.loads(file.read("header.json")), file.read("arrays.bin")


def rewrite(path, header, data, compression=zipfile.ZIP_STORED, digest=None):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    with zipfile.ZipFile(path, "w", compression) as file:
        file.writestr("header.json", text)
        file.writestr("arrays.bin", data)
        file.writestr("sha256", digest or hashlib.sha256(text + data).hexdigest())


def same_after_saving(model, path):
    before = MAKE["results"](model, QUERIES)
    assert_as_documented(model)
    demur.save(model, path)
    loaded = demur.load(path)
    assert type(loaded) is type(model)
    np.testing.assert_equal(MAKE["results"](loaded, QUERIES), before)
    return loaded


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_public_estimator_gives_identical_results(name, path):
    settings = {"estimator": demur.KernelRidge(), "epsilon": 0.4} if name == "PointwiseRegressor" else {}
    settings |= {"at_least": 10, "reliability": 0.7} if name == "LimitChecker" else {}
    model = getattr(demur, name)(**settings).fit(X, Y)
    assert repr(same_after_saving(model, path)) == repr(model)


@pytest.mark.parametrize("name", MAKE["kinds"]())
def test_every_kind_of_model_gives_identical_results(name, path):
    same_after_saving(MAKE["kinds"]()[name].fit(X, Y), path)


def test_a_loaded_model_can_go_on_learning(path):
    model = demur.KernelRidge(n_centers=12).fit(X[:40], Y[:40])
    loaded = same_after_saving(model, path)
    for one in (model, loaded):
        one.partial_fit(X[40:], Y[40:])
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    demur.save(model.constrained(X[0], 3.0), path)
    assert demur.load(path).predict(X[:1]) == pytest.approx(3.0)


@pytest.mark.parametrize("name", NAMES)
def test_files_from_earlier_releases_decide_as_they_did(name):
    saved = json.loads((SAVED / f"{name}.json").read_text())
    found = MAKE["results"](demur.load(SAVED / f"{name}.demur", trust="wrapped" in name), saved["X"])
    for key, expected in saved["expected"].items():
        if key in ("accepted", "reason"):
            assert found[key] == expected
        else:
            # The bounds of the convex learners come from an iteration that stops at a tolerance.
            np.testing.assert_allclose(found[key], expected, rtol=1e-3 if key == "bound" else 1e-6)


def parts_in(files):
    headers = (zipfile.ZipFile(file).read("header.json").decode() for file in files)
    return {name for text in headers for name in re.findall(r'"part":\["([a-z_]+)"', text)}


def test_the_saved_files_hold_every_part_that_a_model_can(tmp_path):
    """If this fails, add a model with the part to tests/saved/make.py, and run that."""
    for file in SAVED.glob("version-[123]/*.demur"):  # only a migration makes the stand-ins
        demur.save(
            demur.load(file, trust="wrapped" in file.name), tmp_path / f"{file.parent.name}-{file.name}"
        )
    assert set(PARTS) - parts_in([*SAVED.glob("*/*.demur"), *tmp_path.iterdir()]) == {"forest"}


def test_every_listed_part_exists():
    assert [part_name(home.kind) for home in PARTS.values()] == list(PARTS)


def conforms(value, kind):
    if (inner := re.fullmatch(r"\[(.*)\]", kind)) and "]" not in inner[1]:
        return isinstance(value, tuple) and all(conforms(item, inner[1]) for item in value)
    if len(choices := re.findall(r"\[.*?\]|\w+", kind)) > 1:
        return any(conforms(value, choice) for choice in choices)
    plain = {"array": np.ndarray, "number": Real, "flag": bool | np.bool_, "text": str, "none": type(None)}
    return kind == "value" or (
        isinstance(value, plain[kind]) if kind in plain else part_name(type(value)) == kind
    )


def assert_as_documented(value):
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            assert_as_documented(item)
    elif name := part_name(type(value)):
        stored, arguments = (
            attributes_of(name),
            value.get_params(deep=False) if hasattr(value, "get_params") else (),
        )
        caches = {key for key in vars(value) if isinstance(getattr(type(value), key, None), cached_property)}
        held = {key for key, item in vars(value).items() if item is not None}
        assert held - {"memo", "journal"} <= {*stored.values(), *arguments, *caches}, (
            f"{name} has state that is lost. List it in deploy/modelfile/format/."
        )
        for field, attribute in stored.items():
            if attribute in vars(value):
                assert conforms(getattr(value, attribute), fields_of(name)[field].partition(":")[0]), (
                    name,
                    field,
                )
                assert_as_documented(getattr(value, attribute))


@pytest.mark.parametrize("name", NAMES)
def test_an_old_file_opens_whole_and_saves_again(name, path):
    model, given = (
        demur.load(SAVED / f"{name}.demur", trust="wrapped" in name),
        json.loads((SAVED / f"{name}.json").read_text())["X"],
    )
    assert_as_documented(model)
    demur.save(model, path)
    np.testing.assert_equal(
        MAKE["results"](demur.load(path, trust="wrapped" in name), given), MAKE["results"](model, given)
    )


def test_a_version_1_model_keeps_its_history():
    X, y = MAKE["rows"](140, seed=2)
    with pytest.raises(ValueError, match="trained the model"):
        demur.load(SAVED / "groups.demur").calibrate(X, y)
    fresh = MAKE["rows"](300, seed=9)
    assert demur.load(SAVED / "groups.demur").calibrate(*fresh).promise_.exact
    assert not demur.load(SAVED / "order.demur").calibrate(*fresh).promise_.exact
    assert demur.load(SAVED / "selective.demur").retarget(coverage=1.0).promise_.coverage > 0.9


def test_values_keep_their_type_and_layout(path):
    table = np.arange(24.0).reshape(4, 6)
    model = demur.LeastSquares()
    model.arrays_ = [
        np.asfortranarray(table),
        table[::2, ::-1],
        table.astype(">i4"),
        table[:0],
        np.array(2.0),
    ]
    model.plain_ = {("a", 1): [np.inf, None, True, np.float32(0.1), np.int64(3), np.True_, 2**70, "é\ud800"]}
    model.names_ = np.array([["a", "b"]], dtype=object)
    demur.save(model, path)
    loaded = demur.load(path)
    for before, after in zip(model.arrays_, loaded.arrays_, strict=True):
        np.testing.assert_array_equal(after, before.astype(before.dtype.newbyteorder("=")), strict=True)
    assert loaded.arrays_[0].flags.f_contiguous
    assert repr(loaded.plain_) == repr(model.plain_)
    np.testing.assert_array_equal(loaded.names_, model.names_, strict=True)


def test_the_file_holds_no_cache_and_each_array_once(path):
    wide = np.random.default_rng(0).normal(size=(200, 50))
    model = demur.KernelRidge(1.0, kernel="rbf", length_scale=5.0).fit(wide, wide[:, 0])
    demur.save(model, path)
    first = path.read_bytes()
    model.bound(wide)
    demur.save(model, path)
    assert path.read_bytes() == first
    assert len(first) < 1.5 * wide.nbytes


def test_a_truncated_file_is_refused(path):
    whole = path.read_bytes()
    for size in [*range(0, len(whole), 97), len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="not a demur model"):
            demur.load(path)


def test_a_changed_byte_is_refused_or_harmless(path):
    whole, expected, refused = path.read_bytes(), demur.load(path).predict(X), 0
    for at in [*range(60), *range(60, len(whole), 53), *range(len(whole) - 260, len(whole))]:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :])
        try:
            np.testing.assert_array_equal(demur.load(path).predict(X), expected)
        except ValueError:
            refused += 1
    assert refused > len(whole) // 53


def test_an_edit_in_a_zip_tool_is_refused(path):
    header, data = members(path)
    digest = zipfile.Path(path, "sha256").read_text()
    header["model"]["part"][1]["intercept"] = 0.0
    rewrite(path, header, data, digest=digest)
    with pytest.raises(ValueError, match="changed after it was saved"):
        demur.load(path)


def test_a_newer_file_says_to_upgrade(path):
    header, data = members(path)
    for change in ({"version": VERSION + 1}, {"model": {"part": ["QuantileRegressor", {}]}}):
        rewrite(path, header | change, data)
        with pytest.raises(ValueError, match="Upgrade demur"):
            demur.load(path)


def test_a_pickle_is_not_opened(path):
    path.write_bytes(pickle.dumps(demur.LeastSquares()))
    with pytest.raises(ValueError, match="not a demur model"):
        demur.load(path)


def holding(value, name="coef_"):
    return {"part": ["least_squares", {"extras": {"dict": [[name, value]]}}]}


def array(**changes):
    return holding({"array": {"dtype": "<f8", "shape": [2], "order": "C", "offset": 0} | changes})


@pytest.mark.parametrize(
    "tree",
    [
        array(dtype="|O"),
        array(shape=[10**6, 10**6]),
        array(shape=[-1]),
        array(offset=-64),
        array(offset=2**40),
        holding({"scalar": ["|O", 1]}),
        holding({"cells": {"shape": [10**12], "values": []}}),
        holding(1, "predict"),
        holding(1, "__class__"),
        {"part": ["builtins.print", {}]},
        {"part": ["rows", {"features": 1, "targets": 1, "weights": 1}]},
        {"part": ["least_squares", {"predict": 1}]},
        None,
    ],
)
def test_a_header_outside_the_format_is_refused(path, tree):
    header, data = members(path)
    rewrite(path, header | {"model": array()}, data)
    assert demur.load(path).coef_.shape == (2,)
    rewrite(path, header | {"model": tree}, data)
    with pytest.raises(ValueError, match=r"damaged|newer"):
        demur.load(path)


@pytest.mark.parametrize("fault", ["compressed", "long header", "deep header", "false size"])
def test_an_oversized_file_is_refused_in_little_memory(path, fault):
    header, data = members(path)
    if fault == "compressed":
        rewrite(path, header, bytes(50 * 2**20), zipfile.ZIP_DEFLATED)
    elif fault == "false size":
        whole = bytearray(path.read_bytes())
        entry = whole.rindex(b"arrays.bin") - 46
        whole[entry + 20 : entry + 28] = (2**31).to_bytes(4, "little") * 2
        path.write_bytes(whole)
    else:
        rewrite(path, b"[" * (archive.MAX_HEADER + 1 if fault == "long header" else 100_000), data)
    tracemalloc.start()
    with pytest.raises(ValueError, match="damaged"):
        demur.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23


def test_a_process_killed_while_saving_leaves_the_old_file(path):
    script = """
import sys, time, zipfile, numpy, demur
write = zipfile._ZipWriteFile.write
def stall(self, chunk):
    write(self, chunk)
    if len(chunk) > 10**5:
        print("midway", flush=True)
        time.sleep(60)
zipfile._ZipWriteFile.write = stall
model = demur.LeastSquares()
model.coef_ = numpy.ones(10**5)
demur.save(model, sys.argv[1])
"""
    before = path.read_bytes()
    with subprocess.Popen([sys.executable, "-c", script, path], stdout=subprocess.PIPE, text=True) as saver:
        assert saver.stdout.readline() == "midway\n"
        saver.kill()
    assert path.read_bytes() == before
