import gc
import os
import shutil

import pytest


@pytest.fixture(scope="session", autouse=True)
def compiled_loops():
    """Small jobs start on the plain versions, whose last digits differ. No test may straddle the change."""
    from demur._utils import compiled

    compiled._steps_left = 0
    gc.freeze()  # the modules that collecting the tests has imported need not be searched for garbage
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def browser():
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        give_up("Chromium is not on PATH")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        give_up("playwright is not installed")
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)
