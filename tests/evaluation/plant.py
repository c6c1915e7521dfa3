"""A small table for the tests of evaluations, and a page read as text."""

import html
import re

import numpy as np
import pandas as pd

from demur import LeastSquares, SelectiveRegressor


def plant(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"load": rng.uniform(0, 10, rows), "line": rng.choice(["A", "B", "C"], rows)})
    return X, pd.Series(50 + 3 * X["load"] + rng.normal(size=rows), name="nox")


def linear(**options):
    return SelectiveRegressor(LeastSquares(), **options)


def page_of(result, folder):
    result.to_html(folder / "page.html")
    return (folder / "page.html").read_text("utf-8")


def text_of(page):
    return html.unescape(re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]*>", "", page))


def headline_of(page):
    """Its classes, and its words."""
    tone, words = re.search(r'id="verdict" class="verdict ?([^"]*)"[^>]*>(.*?)</p>', page, re.S).groups()
    return tone, text_of(words)
