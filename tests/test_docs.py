"""The code in the README and the manual runs, and their links lead somewhere."""

import doctest
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import stand_ins
from commands import run

import demur
from demur.cli.demo import write_tables

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def wording(text):
    """Figures differ a little between machines, so only their places count."""
    return "".join(re.sub(r"[-+]?\d[\d,]*(\.\d*)?", " # ", text).split())


def shows(shown, printed):
    """Whether this was printed, "..." standing for anything."""
    return re.search(".*".join(map(re.escape, map(wording, shown.split("...")))), wording(printed))


def test_an_output_that_is_no_longer_printed_is_caught():
    assert shows("Answers 80% ... ±6.1", "Answers 79% of rows\nwithin ±5")
    assert not shows("Answers 80% of mixes", "Answers 79% of rows")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "python" in dict(blocks(p))], ids=lambda page: page.name
)
def test_the_code_runs_and_prints_what_is_shown(page, tmp_path, monkeypatch, capsys):
    """A `text` block shows what the `python` or `console` block before it prints."""
    monkeypatch.chdir(tmp_path)
    write_tables(Path("demur-demo"))
    if page.name in stand_ins.BY_PAGE:
        name, make = stand_ins.BY_PAGE[page.name]
        make(np.random.default_rng(0)).to_csv(name, index=False)
    names, printed = {"__name__": "__main__"}, ""
    for language, text in blocks(page):
        assert language in ("python", "console", "text", "sh")
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
            printed = capsys.readouterr().out
        elif language == "console":
            printed = "".join(run(line.removeprefix("$ demur ")).output for line in text.splitlines())
        elif language == "text":
            assert shows(text, printed), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], link


@pytest.mark.parametrize("name", demur.__all__)
def test_every_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(getattr(demur, name), name, module=False, globs={}):
        runner.run(example)
    assert runner.tries
    assert not runner.failures


def test_the_reference_is_that_of_the_docstrings():
    made = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["page"]()
    assert (ROOT / "docs" / "reference.md").read_text("utf-8") == made, "Run `make reference`."
