"""The HTML page and its plots, from made-up findings."""

import base64
import io
import os
import re
import subprocess
import sys
import warnings
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

from demur.evaluation import plots
from demur.evaluation.drivers import Driver
from demur.evaluation.findings import Findings, Offer, Results
from demur.evaluation.page import write_page
from demur.evaluation.verdict import Cause
from demur.promises.checks import Check
from demur.promises.promise import Promise
from demur.promises.verdict import Caution, Verdict

AWKWARD = '</script><em id="x">R&D\'s $\\nope{$ {{ 7 * 7 }} 価格'
PROMISE = Promise(6.1, 0.8, 0.9, 0.95, exact=True, relative=False, rows=100)
NOTHING = np.array([])
BARE = {
    "offers": [],
    "groups": [],
    "reasons": [],
    "misses": {},
    "warnings": [],
    "cause": None,
    "drivers": [],
    "columns": [],
    "notes": [],
    "curve_coverage": NOTHING,
    "curve_risk": NOTHING,
    "actual": NOTHING,
    "predicted": NOTHING,
    "accepted": NOTHING,
    **dict.fromkeys(["group_column", "criterion", "alphas", "scores", "alpha"]),
    **dict.fromkeys(["leverage", "standardized_residuals", "leverage_limit"]),
}


def tally(label, rows, answered, within, rmse_answered, rmse_all, broken):
    return Check(label, rows, answered, within, rmse_answered, rmse_all, answered, 0.5, broken)


def findings(name="strength", **changes):
    rng = np.random.default_rng(0)
    actual = rng.uniform(10, 70, 100)
    misses = {"key": [name], "row": [7], "actual": [1.0], "prediction": [9.0], "error": [8.0]}
    results = Results(
        name,
        replace(PROMISE, note=name),
        Verdict("kept", False, (Caution(name, name),), detail=name),
        tally("all", 100, 80, 75, 3.2, 4.9, False),
        misses={heading: np.array(cells) for heading, cells in misses.items()},
        key=name,
        cause=Cause("noise", name),
        command=name,
        reasons=[(name, 20)],
        warnings=[name],
    )
    made = Findings(
        replace(results, **{field: changes.pop(field) for field in vars(results) if field in changes}),
        evidence=f"From {name}.",
        group_column=name,
        groups=[tally(name, 90, 80, 60, 3.2, 4.1, True), tally("rare", 10, 0, 0, np.nan, 9.0, False)],
        offers=[Offer(c, t, f"demur retarget {name} -c {c}") for c, t in [(0.2, 3), (0.8, 6.1), (1, 9.5)]],
        curve_coverage=np.linspace(0.05, 1, 20),
        curve_risk=np.linspace(1, 2.2, 20) ** 2,
        actual=actual,
        predicted=actual + rng.normal(0, 3, 100),
        accepted=np.arange(100) < 80,
        criterion=name,
        alphas=np.logspace(-3, 1, 5),
        scores=np.array([1.0, -1, -2, 0, 3]),
        alpha=0.1,
        drivers=[
            Driver(name, [name], 1.2, np.array([name, "b"]), np.array([1.0, 2])),
            Driver(name, [name], 1.0, bands={name: 1.0}, spectrum=np.arange(4.0), axis=[name] * 4),
            Driver("noise", ["noise"], 0.0),
        ],
        leverage=rng.uniform(0, 0.3, 100),
        standardized_residuals=rng.normal(size=100),
        leverage_limit=0.25,
        columns=[(name, "number", name)],
        notes=[name],
        model=name,
    )
    return replace(made, **changes)


class Page(HTMLParser):
    def __init__(self, found, folder):
        super().__init__()
        self.tags, self.text, self.path = [], "", folder / "report.html"
        write_page([found], self.path)
        self.html = self.path.read_text(encoding="utf-8")
        self.feed(self.html)
        self.sections = [attrs["id"] for tag, attrs in self.tags if tag == "section"]

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.lasttag not in ("style", "script"):
            self.text += data


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        warnings.simplefilter("ignore", DeprecationWarning)  # old Matplotlib's use of pyparsing
        return Page(findings(AWKWARD), tmp_path_factory.mktemp("awkward"))


@pytest.fixture
def ax():
    return Figure().add_subplot()


def test_names_stay_text(awkward, tmp_path):
    plain = Page(findings("plain-name"), tmp_path)
    assert [tag for tag, _ in awkward.tags] == [tag for tag, _ in plain.tags]
    assert awkward.text == plain.text.replace("plain-name", AWKWARD)


def test_page_is_whole_and_self_contained(awkward):
    expected = (
        "remedy promise warnings results groups importance tradeoff predicted reasons misses file specialists"
    )
    assert awkward.sections == expected.split()
    assert not re.search(r"https?:|url\(|@import", awkward.html)
    links = [attrs["src"] for _, attrs in awkward.tags if "src" in attrs]
    assert [attrs["href"][:14] for _, attrs in awkward.tags if "href" in attrs] == ["data:text/csv;"]
    assert len(links) == 6
    for link in links:
        svg = base64.b64decode(link.removeprefix("data:image/svg+xml;base64,"))
        assert ElementTree.fromstring(svg).tag.endswith("svg")
        assert not re.search(rb'href="(?!#|data:)', svg)


def test_empty_sections_are_left_out(tmp_path):
    page = Page(findings(**BARE), tmp_path)
    assert page.sections == ["promise", "results", "specialists"]
    assert "None" not in page.text


def test_nothing_certified_promises_nothing(tmp_path):
    none = tally("all", 100, 0, 0, np.nan, 4.9, False)
    promise = replace(PROMISE, certified=False, tolerance=np.inf, coverage=0)
    verdict = Verdict("untested", False, promised=False)
    found = findings(promise=promise, judgement=verdict, overall=none, accepted=np.zeros(100, bool))
    text = Page(found, tmp_path).text
    assert "What was asked" in text
    assert not re.search(r"\b(nan|inf|Exact|held|falls short)\b", text)


@pytest.mark.parametrize(
    ("tolerance", "relative", "shown"),
    [(12345, False, "±12,345"), (6.10123456, False, "±6.11"), (0.07, True, "±7% of the true value")],
)
def test_tolerance_is_never_rounded_down(tmp_path, tolerance, relative, shown):
    promise = replace(PROMISE, tolerance=tolerance, relative=relative)
    assert f"Answers within {shown}" in Page(findings(**BARE, promise=promise), tmp_path).text


def test_page_neither_reads_nor_changes_the_callers_style(awkward, tmp_path):
    with matplotlib.rc_context({"axes.facecolor": "black", "font.size": 30}):
        assert Page(findings(AWKWARD), tmp_path).html == awkward.html
        assert matplotlib.rcParams["font.size"] == 30


def test_pyplot_is_imported_only_to_make_axes():
    code = (
        "import sys; from demur.evaluation import page, plots; assert 'matplotlib.pyplot' not in sys.modules;"
        "assert plots.risk_coverage([1], [2]).lines"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env={**os.environ, "MPLBACKEND": "agg"})


def test_curves_share_axes(ax):
    plots.risk_coverage([0.5, 1], [1, 2], ax=ax, label="ours")
    assert plots.risk_coverage([0.5, 1], [3, 8], ax=ax, label="theirs") is ax
    assert [list(line.get_ydata()) for line in ax.lines] == [[1, 2], [3, 8]]
    assert ax.get_ylim()[1] > 8


def test_declined_rows_are_marked_and_do_not_set_the_scale(ax):
    plots.predicted_actual([1, 2, 3], [1.1, 2.2, 1e6], [True, True, False], ax=ax, tolerance=0.5)
    answered, declined, _ = ax.collections
    assert answered.get_offsets().tolist() == [[1, 1.1], [2, 2.2]]
    assert declined.get_offsets().tolist() == [[3, 1e6]]
    assert ax.get_ylim()[1] < 4
    assert ax.texts[0].get_text() == "1 declined off the scale"


@pytest.mark.parametrize("plot", [plots.reasons, plots.importance])
def test_bars_draw_any_name_quietly(ax, plot):
    plot(["$\\nope{$", "価格", "x" * 200 + "end", "same", "same"], [5, 4, 3, 2, 1], ax=ax)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        ax.figure.savefig(io.BytesIO(), format="png")
    assert [bar.get_width() for bar in ax.patches] == [5, 4, 3, 2, 1]
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert labels[0] == "$\\nope{$"
    assert len(labels[2]) == 40
    assert labels[2].endswith("end")


def test_groups_draw_both_shares_and_the_promise(ax):
    plots.groups(["a", "b"], [0.8, 0], [0.95, np.nan], ax=ax, reliability=0.9)
    np.testing.assert_equal([bar.get_width() for bar in ax.patches], [0.8, 0, 0.95, np.nan])
    assert ax.lines[0].get_xdata()[0] == 0.9


def test_path_shows_a_zero_penalty_and_negative_scores(ax):
    plots.criterion_path([0, 0.1, 10], [-1, -3, 2], ax=ax, alpha=0.1)
    assert ax.lines[0].get_xydata().tolist() == [[0, -1], [0.1, -3], [10, 2]]
    assert ax.get_xlim()[0] <= 0
    assert ax.get_ylim()[0] < -3


def test_thinning_keeps_outliers(ax):
    leverage, residuals = np.full(100_000, 0.1), np.zeros(100_000)
    leverage[1], residuals[2] = 0.9, -5
    ordinary, marked = plots.williams(leverage, residuals, ax=ax, limit=0.5).collections
    assert len(ordinary.get_offsets()) == plots.MAX_POINTS
    assert ordinary.get_rasterized()
    assert marked.get_offsets().tolist() == [[0.9, 0], [0.1, -5]]


def test_slider_shows_each_offer_on_the_curve(browser, awkward):
    tab, errors = browser.new_page(viewport={"width": 375, "height": 800}), []
    tab.on("pageerror", lambda error: errors.append(error))
    tab.goto(awkward.path.as_uri())
    assert tab.inner_text("#tolerance") == "±6.1"
    assert tab.evaluate("document.documentElement.scrollWidth") <= 375
    for key, percent, tolerance, coverage in [("ArrowRight", "100%", "±9.5", 1), ("Home", "20%", "±3", 0.2)]:
        tab.press("#slider", key)
        assert (tab.inner_text("#coverage"), tab.inner_text("#tolerance")) == (percent, tolerance)
        assert tab.inner_text("#command") == f"demur retarget {AWKWARD} -c {coverage}"
        marker = tab.locator("#marker").screenshot(style="#marker { opacity: 0 }")
        pixels = matplotlib.image.imread(io.BytesIO(marker))[6:-6, 6:-6, :3]
        assert np.abs(pixels - matplotlib.colors.to_rgb(plots.BLUE)).max(axis=2).min() < 0.1
    assert not errors


def test_offers_are_a_table_without_javascript(browser, awkward):
    tab = browser.new_page(java_script_enabled=False)
    tab.goto(awkward.path.as_uri())
    assert not tab.is_visible("#slider")
    assert "±9.5" in tab.inner_text("#offers")
