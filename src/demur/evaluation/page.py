"""The report as one self-contained HTML file.

Charts with axes are embedded SVG images. Charts of names (reasons, groups, columns) are tables with bars, so
that a name of any length or script wraps, can be searched, and is read out by a screen reader.
"""

import base64
import io
import math
import os
from contextlib import AbstractContextManager
from typing import Any

import jinja2
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import BboxTransformTo

from demur._utils.files import atomic
from demur.evaluation import plots
from demur.evaluation.findings import Findings
from demur.evaluation.gather import in_words
from demur.evaluation.headline import headline
from demur.promises.checks import floor
from demur.promises.tolerance import Band, Tolerance

# A fixed salt gives the same bytes for the same findings.
_STYLE = {"svg.hashsalt": "demur", "font.size": 11, "axes.edgecolor": "#aab4bf", "text.color": "#1c2530"}
_MISSING = "–"
WIDTH = 4.4  # inches: on a phone 390 px wide, the text is then 12 px high


def write_page(targets: list[Findings], path: str | os.PathLike[str]) -> None:
    """Write the report on each of the targets."""
    with plain_style():
        parts = [_part(findings) for findings in targets]
    render("page.html", path, parts=parts, max_points=plots.MAX_POINTS)


def plain_style() -> AbstractContextManager[None]:
    """The page must look the same whatever style the caller has set; theirs is back on leaving the block."""
    return matplotlib.style.context(["default", _STYLE])


def render(template: str, path: str | os.PathLike[str], **values: Any) -> None:
    """Write a page, replacing any file at `path` only once the new one is whole."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("demur.evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        commas="{:,}".format,
        floor=floor,
        number=_number,
        percent=_percent,
        tolerance=_tolerance,
        error=_error,
        in_words=in_words,
    )
    html = templates.get_template(template).render(**values)
    with atomic(path) as scratch:
        scratch.write_text(html, encoding="utf-8", errors="replace")


def _part(findings: Findings) -> dict[str, Any]:
    curve, markers = _curve(findings)
    gaps = [
        abs(offer.coverage - findings.promise.coverage) + bool(offer.command) for offer in findings.offers
    ]
    start = int(np.argmin(gaps)) if gaps else 0
    return {
        "f": findings,
        "headline": headline(findings),
        "images": {"curve": curve, **_images(findings)},
        "markers": markers,
        "start": start,
    }


def _curve(f: Findings) -> tuple[str | None, list[tuple[float, float]]]:
    """Draw the risk-coverage curve, and find each offer on it in percent from the image's left and bottom."""
    known = np.isfinite(f.curve_risk)
    if not known.any():
        return None, []
    coverage, risk = f.curve_coverage[known], f.curve_risk[known]
    ax = plots.risk_coverage(coverage, risk, ax=_blank(), target=f.target, relative=f.relative)
    if f.promise.certified:
        ax.axvline(f.promise.coverage, color=plots.GREY, linestyle="--", linewidth=1)
        ax.annotate(
            "This model",
            (f.promise.coverage, 1.02),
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
    heights = {"predicted": 4.0, "penalty": 3.2, "williams": 3.4}
    drawers = plots.drawers(f)
    return {name: embedded(drawers[name](ax=_blank(heights[name]))) for name in heights if name in drawers}


def _blank(height: float = 3.5) -> Axes:
    return Figure(figsize=(WIDTH, height), layout="constrained").add_subplot()


def embedded(ax: Axes) -> str:
    figure, svg = ax.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    figure.savefig(svg, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _number(value: float) -> str:
    """Three significant figures, or the whole number where that is longer."""
    if not math.isfinite(value):
        return _MISSING
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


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
