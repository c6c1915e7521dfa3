"""What the pages do, in Firefox. The other browser tests use Chromium."""

import csv
import io
import os
import shutil

import numpy as np
import pytest
from evaluation.plant import linear, plant

import demur

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def firefox(downloads):
    binary, driver = shutil.which("firefox"), shutil.which("geckodriver")
    if not (binary and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("firefox and geckodriver are not on PATH")
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = os.path.realpath(binary)
    options.add_argument("-headless")
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(downloads))
    # With its path given, Selenium does not go looking for a driver on the network.
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as session:
        session.set_window_size(500, 800)
        yield session


def opened(firefox, result, folder):
    result.to_html(folder / "page.html")
    firefox.get((folder / "page.html").as_uri())
    return lambda selector: firefox.find_elements("css selector", selector)


def test_the_misses_sort_and_download_and_the_slider_moves(firefox, downloads, tmp_path):
    from selenium.webdriver.support.wait import WebDriverWait

    X, y = plant(1500, 0)
    y += X["load"] * np.random.default_rng(0).normal(size=1500)
    model, X, y = linear().fit(X[:900], y[:900]), X[900:], y[900:]
    result = demur.evaluate(model, X, y, keys=[f"=S{row}" for row in X.index])
    find, keys = opened(firefox, result, tmp_path), result.misses["key"].tolist()
    assert [cell.text for cell in find("#misses tbody bdi")[:3]] == keys[:3]
    assert len(find("#misses tbody tr")) == result.overall.answered - result.overall.within
    for button, first in ((0, result.misses["row"].argmin()), (2, result.misses["actual"].argmin())):
        find("#misses th button")[button].click()
        assert find("#misses tbody bdi")[0].text == keys[first]
    find("#misses a[download]")[0].click()
    saved = downloads / "misses.csv"
    text = WebDriverWait(firefox, 30).until(lambda _: saved.exists() and saved.read_text("utf-8-sig"))
    assert [row["key"] for row in csv.DictReader(io.StringIO(text))] == [f"'{key}" for key in keys]
    find("#slider")[0].send_keys("\ue011")  # Home
    assert find("#command")[0].text.startswith("demur retarget model.demur")


@pytest.mark.parametrize("page", ["report", "backtest", "comparison"])
def test_a_broken_promise_is_red_and_the_page_fits_a_narrow_window(firefox, page, tmp_path):
    (X, y), model = plant(1200, 1), linear(tolerance=2.2).fit(*plant(600, 0))
    y += np.where(X.index >= 600, 4, 0)
    result = {
        "report": lambda: demur.evaluate(model, X, y, by=X["line"]),
        "backtest": lambda: demur.backtest(model, X, y, start=0, step=200),
        "comparison": lambda: demur.compare([model, model], X, y),
    }[page]()
    find = opened(firefox, result, tmp_path)
    assert find("[data-verdict=broken]")[0].value_of_css_property("border-left-color") == "rgb(180, 35, 35)"
    assert not find(".good")
    assert firefox.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert firefox.execute_script("return [...document.images].every((image) => image.naturalWidth > 0)")
