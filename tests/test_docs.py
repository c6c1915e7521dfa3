"""The code in the README and the manual runs, and their links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest
from commands import run

from demur.cli.demo import write_tables

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return "\n".join(
        re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    )


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    """Python blocks run in order. Then come the `console` blocks' commands, which may use their files."""
    monkeypatch.chdir(tmp_path)
    write_tables(Path("demur-demo"))
    Path("page.py").write_text(blocks(page, "python"), "utf-8")
    runpy.run_path("page.py", run_name="__main__")
    for command in re.findall(r"^\$ demur (.*)", blocks(page, "console"), re.MULTILINE):
        run(command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], link
