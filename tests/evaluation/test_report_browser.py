"""The report of each kind of promise, as a reader meets it in a browser on a phone."""

import base64
import io
import re
from math import inf

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from commands import run

import demur
from demur import LeastSquares, LimitChecker, SelectiveRegressor

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")
PHONE = {"width": 390, "height": 660}


def homes(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"area": rng.uniform(0, 10, rows), "town": rng.choice(["Bath", "Hull", "York"], rows)})
    return X, pd.Series(100 + 5 * X["area"] + (1 + X["area"] / 3) * rng.normal(size=rows), name="price")


def linear(**options):
    return SelectiveRegressor(LeastSquares(), **options)


def opened(browser, result, folder, **options):
    result.to_html(folder / "report.html")
    tab = browser.new_page(viewport=PHONE, **options)
    tab.on("pageerror", lambda error: pytest.fail(str(error)))
    tab.goto((folder / "report.html").as_uri())
    return tab


def on_first_screen(tab, selector):
    box = tab.locator(selector).bounding_box()
    return box["y"] + box["height"] <= PHONE["height"]


def drawing(tab, section):
    return base64.b64decode(tab.get_attribute(f"{section} img", "src").partition(",")[2]).decode()


@pytest.fixture(scope="module")
def plain():
    return linear(tolerance=6).fit(*homes(900, 0))


@pytest.mark.parametrize("kind", ["relative", "one side", "each", "limit", "like", "together", "over time"])
def test_the_first_screen_has_the_target_the_promise_and_the_verdict(browser, kind, tmp_path):
    (X, y), (new, truth) = homes(900, 0), homes(1500, 1)
    if kind == "together":
        y, truth = (pd.DataFrame({"price": v, "rent": v / 9 + np.cos(v * 99)}) for v in (y, truth))
    model = {
        "relative": linear(relative=True),
        "one side": linear(tolerance=(inf, 5)),
        "each": linear(each="town"),
        "limit": LimitChecker(LeastSquares(), at_least=125, reliability=0.9),
        "like": linear(),
        "together": linear(together=True),
        "over time": demur.AdaptiveRegressor(LeastSquares(), tolerance=9),
    }[kind]
    if kind == "over time":
        result = demur.backtest(model, X, y)
    else:
        result = demur.evaluate(
            model.fit(X, y, like=new if kind == "like" else None), new, truth, by=new["town"]
        )
    tab = opened(browser, result, tmp_path)
    assert "price" in tab.locator("h1").first.inner_text()
    assert "accuracy held" in tab.inner_text("#verdict")
    assert "90%" in tab.inner_text("#promise .sentence")
    assert on_first_screen(tab, "#verdict")
    assert on_first_screen(tab, "#promise .sentence")
    assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    image = tab.locator("img").first
    points = re.search(
        r'width="([\d.]+)pt"',
        drawing(tab, {"over time": "#time", "limit": "#predicted"}.get(kind, "#tradeoff")),
    )
    assert 11 * image.bounding_box()["width"] / float(points[1]) >= 12
    if kind != "over time":
        assert "Actual price" in drawing(tab, "#predicted")
    if kind not in ("over time", "limit"):
        assert ("relative error" in drawing(tab, "#tradeoff")) == (kind == "relative")
        assert tab.locator("#results .big").last.inner_text().endswith("%") == (kind == "relative")


def test_the_slider_starts_at_the_promise_and_agrees_after_back(browser, plain, tmp_path):
    tab = opened(browser, demur.evaluate(plain, *homes(1500, 1)), tmp_path)
    assert (tab.inner_text("#tolerance"), tab.is_visible("#current")) == ("±6", True)
    assert f"about {tab.inner_text('#coverage')} of rows" in tab.inner_text("#promise .sentence")
    tab.press("#slider", "Home")
    tab.goto("about:blank")
    tab.go_back()
    shown = tab.locator("#offers tbody tr").nth(int(tab.input_value("#slider"))).locator("td").nth(1)
    assert shown.text_content() == tab.inner_text("#tolerance")
    assert not tab.is_visible("#williams")


@pytest.mark.parametrize(("change", "words"), [("far", "not like those"), ("dearer", "did not hold")])
def test_a_bad_result_is_never_green_and_its_offers_come_with_a_warning(
    browser, plain, change, words, tmp_path
):
    X, y = homes(1500, 1)
    X.loc[75:, "area"] += 99 * (change == "far")
    tab = opened(browser, demur.evaluate(plain, X, y + 5 * (change == "dearer")), tmp_path)
    assert words in tab.inner_text("#verdict.warn")
    assert not tab.locator(".good").count()
    assert "Do not rely on these offers" in tab.inner_text("#tradeoff")


def test_groups_sort_and_give_reasons_and_the_worst_is_named(browser, plain, tmp_path):
    X, y = homes(1500, 1)
    X.loc[X.index[X["town"] == "York"][:20], "area"] = 500
    tab = opened(browser, demur.evaluate(plain, X, y + 4 * (X["town"] == "Hull"), by=X["town"]), tmp_path)
    assert "Hull" in tab.inner_text("#worst")
    assert "20 declined: unlike the training rows" in tab.inner_text("#groups tr:has-text('York')")
    for heading, first in [("Group", "Bath"), ("Group", "York"), ("Within tolerance", "Hull")]:
        tab.click(f"#groups button:has-text('{heading}')")
        assert tab.locator("#groups tbody bdi").first.inner_text() == first


def test_rows_are_named_by_their_place_in_the_file(browser, plain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = homes(300, 1)
    X.loc[[40, 70], "area"], y[40], y[:5] = [1, 500], 160, np.nan
    X.assign(price=y).to_csv("new.csv", index=False)
    demur.save(plain, "m.demur")
    run("evaluate m.demur new.csv --target price --report report.html")
    tab = browser.new_page()
    tab.goto((tmp_path / "report.html").as_uri())
    assert [tab.locator(f"#{name} td").first.inner_text() for name in ("misses", "oddities")] == ["41", "71"]


def test_the_dark_theme_darkens_the_plots_too(browser, plain, tmp_path):
    tab = opened(browser, demur.evaluate(plain, *homes(300, 1)), tmp_path, color_scheme="dark")
    for shot in (tab.screenshot(), tab.locator("#predicted img").screenshot()):
        pixels = matplotlib.image.imread(io.BytesIO(shot))[..., :3].mean(axis=2)
        assert np.median(pixels) < 0.2 < 0.7 < pixels.max()
