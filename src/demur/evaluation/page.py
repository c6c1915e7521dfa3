"""The report as one self-contained HTML file.

Charts with axes are embedded SVG images. Charts of names (reasons, groups, columns) are tables with bars, so
that a name of any length or script wraps, can be searched, and is read out by a screen reader.
"""

import base64
import io
import math
import os
import tempfile
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

import jinja2
import matplotlib.style
import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import BboxTransformTo

from demur._utils import Array
from demur._utils.files import atomic
from demur.evaluation import plots
from demur.evaluation.findings import Findings, in_words
from demur.evaluation.templating import templates_in
from demur.promises.checks import floor
from demur.promises.tolerance import Band, Tolerance, amount
from demur.tables.files.write import write_table

# A fixed salt gives the same bytes for the same findings.
_STYLE = {"svg.hashsalt": "demur", "font.size": 11, "axes.edgecolor": "#aab4bf", "text.color": "#1c2530"}
_MISSING = "–"
_ROWS_LISTED = 5_000  # a browser is slow to sort more; the download has all
WIDTH = 4.4  # inches: on a phone 390 px wide, the text is then 12 px high


def write_page(targets: list[Findings], path: str | os.PathLike[str]) -> None:
    """Write the report on each of the targets."""
    with plain_style():
        parts = [_part(findings) for findings in targets]
    worst = min((findings.results for findings in targets), key=lambda results: results.judgement.gravity)
    render("page.html", path, parts=parts, worst=worst, max_points=plots.MAX_POINTS)


def plain_style() -> AbstractContextManager[None]:
    """The page must look the same whatever style the caller has set; theirs is back on leaving the block."""
    return matplotlib.style.context(["default", _STYLE])


def render(template: str, path: str | os.PathLike[str], **values: object) -> None:
    """Write a page, replacing any file at `path` only once the new one is whole."""
    html = _templates().get_template(template).render(**values)
    with atomic(path) as scratch:
        scratch.write_text(html, encoding="utf-8", errors="replace")


@cache
def _templates() -> jinja2.Environment:
    templates = templates_in()
    templates.filters.update(
        floor=floor,
        number=_number,
        value=_value,
        percent=_percent,
        tolerance=_tolerance,
        error=_error,
        in_words=in_words,
        signed=lambda value, relative: (
            amount(value, relative, "+").replace("-", "−") if math.isfinite(value) else _MISSING
        ),
        paired=lambda checks, share: [(check, share) for check in checks],
        records=_records,
        download=_download,
    )
    return templates


def _part(findings: Findings) -> dict[str, object]:
    curve, markers = _curve(findings)
    coverage = findings.results.promise.coverage
    gaps = [abs(offer.coverage - coverage) + bool(offer.command) for offer in findings.offers]
    start = int(np.argmin(gaps)) if gaps else 0
    return {
        "f": findings,
        "images": {"curve": curve, **_images(findings)},
        "curves": [
            (driver, embedded(driver.plot(_blank(2.9), findings.results.target)))
            for driver in findings.drivers
            if driver.bands or len(driver.values)
        ],
        "markers": markers,
        "start": start,
    }


def _curve(f: Findings) -> tuple[str | None, list[tuple[float, float]]]:
    """Draw the risk-coverage curve, and find each offer on it in percent from the image's left and bottom."""
    known = np.isfinite(f.curve_risk)
    if not known.any():
        return None, []
    coverage, risk = f.curve_coverage[known], f.curve_risk[known]
    ax = plots.risk_coverage(
        coverage, risk, ax=_blank(), target=f.results.target, relative=f.results.relative
    )
    if (promise := f.results.promise).certified:
        ax.axvline(promise.coverage, color=plots.GREY, linestyle="--", linewidth=1)
        ax.annotate(
            "This model",
            (promise.coverage, 1.02),
            xycoords=("data", "axes fraction"),
            ha="center",
            color=plots.GREY,
        )
    # Drawing settles the layout, so it has to come before the positions are read.
    image = embedded(ax)
    to_image = ax.transLimits + BboxTransformTo(ax.get_position())
    order = np.argsort(coverage)
    points = [(o.coverage, np.interp(o.coverage, coverage[order], risk[order])) for o in f.offers]
    return image, [(round(100 * x, 2), round(100 * y, 2)) for x, y in map(to_image.transform, points)]


def _images(f: Findings) -> dict[str, str]:
    heights = {"predicted": 4.0, "probability": 3.6, "penalty": 3.2, "williams": 3.4}
    drawers = plots.drawers(f)
    return {name: embedded(drawers[name](ax=_blank(heights[name]))) for name in heights if name in drawers}


def _blank(height: float = 3.5) -> Axes:
    return Figure(figsize=(WIDTH, height), layout="constrained").add_subplot()


def embedded(ax: Axes) -> str:
    figure, svg = ax.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    figure.savefig(svg, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _records(table: dict[str, Array]) -> list[dict[str, object]]:
    columns = (column[:_ROWS_LISTED].tolist() for column in table.values())
    return [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)]


def _download(table: dict[str, Array]) -> str:
    """The table as the address of a CSV file, in which a spreadsheet takes no key for a formula."""
    with tempfile.TemporaryDirectory() as folder:
        write_table(path := Path(folder, "rows.csv"), [(pa.table(table), {})])
        return "data:text/csv;base64," + base64.b64encode(path.read_bytes()).decode()


def _number(value: float) -> str:
    return amount(value) if math.isfinite(value) else _MISSING


def _value(value: float) -> str:
    """A row's own value, in figures enough to tell it from a limit near by."""
    return _number(value) if abs(value) >= 1e4 or not math.isfinite(value) else f"{value:,.5g}"


def _percent(share: float, decimals: int = 1) -> str:
    """A share as a percentage, never rounded to all or none when it is neither."""
    if not math.isfinite(share):
        return _MISSING
    step, shown = 10.0**-decimals, round(100 * share, decimals)
    if 0 < share < 1 and shown in (0, 100):
        return f">{100 - step:g}%" if shown else f"<{step:g}%"
    return f"{shown + 0.0:,g}%"


def _tolerance(value: Tolerance, relative: bool) -> str:
    band = Band(value, relative)
    return band.short if math.isfinite(band.size) else _MISSING


def _error(value: float, relative: bool) -> str:
    return _percent(value) if relative else _number(value)
