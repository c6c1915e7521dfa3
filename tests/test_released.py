"""Every name, argument and flag that a release's user docs showed still works as they showed it."""

import inspect
import json
import re
from pathlib import Path

import pytest
import typer.main

import demur
from demur.cli.app import app

ROOT = Path(__file__).parent.parent
RECORDS = sorted((ROOT / "tests" / "released").glob("*.json"))
each_release = pytest.mark.parametrize(
    "release", [json.loads(path.read_text()) for path in RECORDS], ids=[path.stem for path in RECORDS]
)


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, "required" if p.default is p.empty else repr(p.default)] for p in found]


def signatures():
    found = {}
    for name in demur.__all__:
        if isinstance(value := getattr(demur, name), type) and issubclass(value, Warning):
            continue
        found[name] = parameters(value)
        for member in dir(value) if isinstance(value, type) else ():
            method = inspect.getattr_static(value, member)
            if inspect.isfunction(method) and member[0] != "_" and method.__module__.startswith("demur"):
                found[f"{name}.{member}"] = parameters(method)
    return found


def flags():
    return {
        name: [[p.opts + p.secondary_opts, p.required, str(p.default)] for p in command.params]
        for name, command in typer.main.get_command(app).commands.items()
    }


def documented(python, commands, manual):
    """Of these, what the `manual` shows: the calls that it writes out, their arguments, and flags."""
    words, called = set(re.findall(r"--?[\w-]+|\w+", manual)), set(re.findall(r"(\w+)\(", manual))
    return {
        "python": {
            name: [one for one in arguments if one[0] in words or one[1] != "KEYWORD_ONLY"]
            for name, arguments in python.items()
            if name.rpartition(".")[2] in called
        },
        "commands": {
            name: [flag for flag in own if flag[0][0].startswith("-") and words & set(flag[0])]
            for name, own in commands.items()
        },
    }


@each_release
def test_documented_calls_still_bind_as_they_did(release):
    today = signatures()
    for name, released in release["python"].items():
        now = {parameter: (kind, default) for parameter, kind, default in today[name]}
        by_position = [p for p, kind, _ in released if kind != "KEYWORD_ONLY"]
        assert [p for p in now if now[p][0] != "KEYWORD_ONLY"][: len(by_position)] == by_position, name
        for parameter, _, default in released:
            assert default in ("required", now.pop(parameter)[1]), (name, parameter)
        assert "required" not in [default for _, default in now.values()], name


@each_release
def test_documented_flags_still_work(release):
    today = flags()
    for name, released in release["commands"].items():
        assert [flag for flag in released if flag not in today[name]] == [], name
        required = [flag for flag in today[name] if flag[1] and flag[0][0].startswith("-")]
        assert [flag for flag in required if flag not in released] == [], name


if __name__ == "__main__":
    pages = [ROOT / "README.md", *(page for page in ROOT.glob("docs/*.md") if page.stem != "architecture")]
    print(json.dumps(documented(signatures(), flags(), "".join(page.read_text("utf-8") for page in pages))))
