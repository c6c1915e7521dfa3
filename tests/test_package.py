"""What the package declares agrees with what it holds."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import demur

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = [line for extra in SETTINGS["project"]["optional-dependencies"].values() for line in extra]
NEEDED = [*SETTINGS["project"]["dependencies"], *EXTRAS]


def imported(folder):
    nodes = [node for path in folder.rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    modules = {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"demur"}
    known = packages_distributions()
    return {canonicalize_name(known[module][0]) for module in modules if module in known}


def declared(lines):
    return {canonicalize_name(Requirement(line).name) for line in lines}


def test_the_dependencies_are_those_that_the_source_imports():
    assert imported(ROOT / "src") | declared([*EXTRAS, "tzdata", "lightgbm"]) == declared(NEEDED)


def test_make_installs_what_the_tests_import():
    available = declared([*NEEDED, *SETTINGS["dependency-groups"]["test"]])
    assert imported(ROOT / "tests") - {"distributed"} <= available


def test_every_requirement_has_a_plain_pin_that_meets_it():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(r'[\w.-]+==[\w.]+(; python_version \S+ "[\d.]+")?', line) for line in lines)
    here = (pin for pin in map(Requirement, lines) if not pin.marker or pin.marker.evaluate())
    pins = {canonicalize_name(pin.name): str(pin.specifier).removeprefix("==") for pin in here}
    for line in NEEDED + [line for group in SETTINGS["dependency-groups"].values() for line in group]:
        requirement = Requirement(line)
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier


def test_every_public_name_loads_and_is_in_the_reference():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    for name in demur.__all__:
        assert getattr(demur, name).__name__ == name
        assert f"`{name}" in reference
