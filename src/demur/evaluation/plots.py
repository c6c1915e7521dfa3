"""The report's plots, each drawn from plain arrays onto Matplotlib axes."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from demur._utils import Array
from demur._utils.axes import BLUE, GREY, ORANGE, labelled, legend, literal, name_rows
from demur.evaluation.findings import Findings
from demur.promises.limit import LimitPromise
from demur.promises.tolerance import Band, Tolerance

MAX_POINTS = 20_000
_MAX_VECTOR_POINTS = 2_000
# Prices read better as 1,500,000 than as 1.5 with "1e6" in a corner.
_IN_FULL = "{x:,.10g}"


def drawers(f: Findings) -> dict[str, Callable[..., Axes]]:
    """The plots for which there are data, by name. Each takes `ax`."""
    results = f.results
    promise, available = results.promise, dict[str, Callable[..., Axes]]()
    if len(f.curve_risk):
        available["risk_coverage"] = partial(
            risk_coverage, f.curve_coverage, f.curve_risk, target=results.target, relative=results.relative
        )
    if len(f.actual):
        band: dict[str, Any] = {}
        if isinstance(promise, LimitPromise):
            band = {"limits": (promise.limit.at_least, promise.limit.at_most)}
        elif promise.certified:
            band = {"tolerance": promise.tolerance, "relative": promise.relative}
        available["predicted"] = partial(
            predicted_actual, f.actual, f.predicted, f.accepted, target=results.target, **band
        )
    if f.chances:
        available["probability"] = partial(
            probability, f.chances.estimated, f.chances.observed, f.chances.rows
        )
    if results.reasons:
        available["reasons"] = partial(reasons, *zip(*results.reasons, strict=True))
    if f.groups:
        shares = [(g.label, g.answered / g.rows, g.within / (g.answered or np.nan)) for g in f.groups]
        available["groups"] = partial(
            groups, *zip(*shares, strict=True), reliability=promise.least_reliability
        )
    if f.alphas is not None and f.scores is not None and np.isfinite(f.scores).sum() > 1:
        available["penalty"] = partial(
            criterion_path, f.alphas, f.scores, alpha=f.alpha, criterion=f.criterion
        )
    if f.drivers:
        sizes = ((driver.name, driver.size) for driver in f.drivers[:15])
        available["importance"] = partial(importance, *zip(*sizes, strict=True))
    if f.leverage is not None and f.standardized_residuals is not None and len(f.leverage):
        available["williams"] = partial(
            williams, f.leverage, f.standardized_residuals, limit=f.leverage_limit
        )
    return available


def risk_coverage(
    coverage: ArrayLike,
    risk: ArrayLike,
    *,
    ax: Axes | None = None,
    label: str | None = None,
    target: str = "",
    relative: bool = False,
) -> Axes:
    """Plot the error among answered rows against the share of rows answered. Named curves can share axes."""
    ax = labelled(ax, "Share of rows answered")
    name, style = literal(target or "the answers")
    kind = "Typical relative error" if relative else "Typical error (RMSE)"
    ax.set_ylabel(f"{kind}\nof {name}", **style)
    x, y = _thinned(np.asarray(coverage, float), np.asarray(risk, float))
    ax.plot(x, y, linewidth=2, color=BLUE if label is None else None, label=label)
    ax.update_datalim([(0, 0)])
    ax.set_xlim(0, 1.02)
    ax.set_ylim(0, 1.08 * ax.dataLim.ymax or 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(PercentFormatter(1) if relative else _IN_FULL)
    if label is not None:
        for text in ax.legend(frameon=False).get_texts():
            shown, style = literal(text.get_text())
            text.set(text=shown, **style)
    return ax


def predicted_actual(
    actual: ArrayLike,
    predicted: ArrayLike,
    accepted: ArrayLike,
    *,
    ax: Axes | None = None,
    tolerance: Tolerance | None = None,
    relative: bool = False,
    limits: Sequence[float] = (),
    target: str = "value",
) -> Axes:
    """Plot predictions against true values, with the declined rows marked and the tolerance shaded."""
    ax, (name, style) = labelled(ax, ""), literal(target)
    ax.set_xlabel(f"Actual {name}", **style)
    ax.set_ylabel(f"Predicted {name}", **style)
    x, y, answered = _thinned(
        np.asarray(actual, float), np.asarray(predicted, float), np.asarray(accepted, bool)
    )
    _scatter(ax, x, y, ~answered, ("Answered", "Declined"))
    ax.xaxis.set_major_formatter(_IN_FULL)
    ax.yaxis.set_major_formatter(_IN_FULL)
    # One wild prediction, rightly declined, must not squash every other row into a corner.
    span = np.concatenate([x, y[answered]])
    span = span[np.isfinite(span)]
    if span.size:
        low, high = span.min(), span.max()
        width = high - low or abs(high) or 1.0
        near = y[(y > low - width / 2) & (y < high + width / 2)]
        low, high = near.min(initial=low) - width / 25, near.max(initial=high) + width / 25
        line = np.array([low, np.clip(0, low, high), high])
        ax.plot(line, line, color=GREY, linewidth=1)
        if tolerance is not None and np.isfinite((band := Band(tolerance, relative)).size):
            unit = np.abs(line) if relative else 1.0
            under, over = (side * unit if np.isfinite(side) else high - low for side in band.sides)
            ax.fill_between(
                line, line - under, line + over, color=BLUE, alpha=0.13, linewidth=0, label="Tolerance"
            )
        for limit in filter(np.isfinite, limits):
            for draw in (ax.axhline, ax.axvline):
                draw(limit, color=GREY, linestyle="--", linewidth=1)
        ax.set(xlim=(low, high), ylim=(low, high))
        if hidden := np.count_nonzero((y < low) | (y > high)):
            note = f"{hidden:,} declined off the scale"
            ax.text(0.98, 0.02, note, transform=ax.transAxes, ha="right", va="bottom", color=ORANGE)
    legend(ax)
    return ax


def probability(estimated: Array, observed: Array, rows: Array, *, ax: Axes | None = None) -> Axes:
    """Plot the share that was right against its estimated chance, with Wilson's 95% intervals."""
    ax, z = labelled(ax, "Estimated chance of being right", "Share that was right"), 1.96
    half = z * np.sqrt(observed * (1 - observed) / rows + (z / rows) ** 2 / 4)
    low, high = ((observed + z**2 / rows / 2 + side * half) / (1 + z**2 / rows) for side in (-1, 1))
    ax.vlines(estimated, low, high, color=BLUE, alpha=0.4, linewidth=2)
    ax.plot(estimated, observed, "o", color=BLUE)
    ends = max(min(low.min(), estimated.min()) - 0.03, -0.01), 1.01
    ax.plot(ends, ends, color=GREY, linewidth=1)
    ax.set(xlim=ends, ylim=ends)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return ax


def reasons(labels: Sequence[str], counts: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot how many rows were declined for each reason."""
    ax = labelled(ax, "Rows declined")
    ax.barh(name_rows(ax, labels), counts, height=0.6, color=ORANGE)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return ax


def groups(
    labels: Sequence[str],
    answered: ArrayLike,
    within: ArrayLike,
    *,
    ax: Axes | None = None,
    reliability: float | None = None,
) -> Axes:
    """Plot how often each group was answered, and how often its answers were within the tolerance."""
    ax = labelled(ax, "Share")
    rows = name_rows(ax, labels)
    ax.barh(rows - 0.19, answered, height=0.36, color="#aab4bf", label="Answered")
    ax.barh(rows + 0.19, within, height=0.36, color=BLUE, label="Within tolerance")
    if reliability is not None:
        ax.axvline(reliability, color=ORANGE, linestyle="--", label="Promised")
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    legend(ax)
    return ax


def criterion_path(
    alphas: ArrayLike,
    scores: ArrayLike,
    *,
    ax: Axes | None = None,
    alpha: float | None = None,
    criterion: str | None = None,
) -> Axes:
    """Plot the tuning criterion against the penalty."""
    ax = labelled(ax, "Penalty (alpha)")
    name, style = literal(criterion or "criterion")
    ax.set_ylabel(f"Score by {name} (lower is better)", **style)
    x = np.asarray(alphas, float)
    if (x > 0).all():
        ax.set_xscale("log")
    elif (x > 0).any():
        # A penalty of zero has no place on a logarithmic axis.
        ax.set_xscale("symlog", linthresh=x[x > 0].min())
    ax.plot(x, np.asarray(scores, float), color=BLUE, linewidth=2, marker="o", markersize=3)
    if alpha is not None:
        ax.axvline(alpha, color=ORANGE, linestyle="--", label=f"Chosen: {alpha:.3g}")
    legend(ax)
    return ax


def importance(labels: Sequence[str], sizes: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot how far each column moves the prediction."""
    ax = labelled(ax, "Moves the prediction by, in its own units")
    ax.barh(name_rows(ax, labels), sizes, height=0.6, color=BLUE)
    ax.xaxis.set_major_formatter(_IN_FULL)
    return ax


def dependence(
    values: Array, predictions: Array, *, ax: Axes | None = None, column: str, target: str
) -> Axes:
    """Plot the mean prediction against a column's values, which may be levels or dates."""
    ax, (name, style) = labelled(ax, ""), literal(column)
    predicted = f"Mean predicted\n{literal(target)[0]}"
    if values.dtype.kind == "U":
        order = np.argsort(-predictions, kind="stable")
        ax.plot(predictions[order], name_rows(ax, values[order].tolist()), "o", color=BLUE)
        name, predicted = predicted.replace("\n", " "), name
    else:
        ax.plot(values, predictions, color=BLUE, linewidth=2, marker="o", markersize=3)
        ax.yaxis.set_major_formatter(_IN_FULL)
    ax.set_xlabel(name, **style)
    ax.set_ylabel(predicted, **style)
    if values.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(4))
        ax.xaxis.set_major_formatter(_IN_FULL)
    return ax


def spectral_bands(
    axis: Sequence[str], spectrum: Array, sizes: Sequence[float], *, ax: Axes | None = None, target: str
) -> Axes:
    """Plot each band's size as a bar, under the mean spectrum, which is drawn to no scale."""
    ax, (name, style) = labelled(ax, ""), literal(target)
    ax.set_ylabel(f"Moves predicted\n{name} by", **style)
    edges = np.cumsum([0, *map(len, np.array_split(spectrum, len(sizes)))]) - 0.5
    ax.bar(edges[:-1], sizes, 0.94 * np.diff(edges), align="edge", color=BLUE, alpha=0.6, label="Bands")
    height = (spectrum - spectrum.min()) / (np.ptp(spectrum) or 1)
    ax.plot((max(sizes) or 1) * (0.1 + height), color=ORANGE, linewidth=2, label="Mean spectrum")
    ticks, stem = (
        np.linspace(0, len(axis) - 1, 5).round().astype(int),
        re.sub(r"[\d.]+\]?$", "", axis[0]),
    )
    ax.set_xticks(
        ticks, [literal(axis[tick].removeprefix(stem).rstrip("]"))[0] for tick in ticks], parse_math=False
    )
    ax.set_xlabel(literal(stem.rstrip(" _["))[0], **style)
    legend(ax)
    return ax


def williams(
    leverage: ArrayLike, residuals: ArrayLike, *, ax: Axes | None = None, limit: float | None = None
) -> Axes:
    """Plot standardised residuals against leverage, marking the rows outside the usual limits."""
    ax = labelled(ax, "Leverage (how unusual the row is)", "Standardised residual")
    x, y = np.asarray(leverage, float), np.asarray(residuals, float)
    outside = (np.abs(y) > 3) | (x > (np.inf if limit is None else limit))
    # The two kinds are thinned apart, so that rare outliers stay.
    shown = np.concatenate([*_thinned(np.flatnonzero(~outside)), *_thinned(np.flatnonzero(outside))])
    _scatter(ax, x[shown], y[shown], outside[shown], ("Ordinary", "Worth a look"))
    for level in (-3, 3):
        ax.axhline(level, color=GREY, linestyle="--", linewidth=1)
    if limit is not None:
        ax.axvline(limit, color=GREY, linestyle="--", linewidth=1)
    legend(ax)
    return ax


def over_time(
    periods: dict[str, Array],
    labels: Sequence[str],
    spare: tuple[Array, Array],
    pauses: Sequence[tuple[int, int]],
    *,
    reliability: float,
    order: str,
    axes: Sequence[Axes] | None = None,
) -> Sequence[Axes]:
    """Plot a backtest: the shares answered and right in each period, and the misses to spare after each step.

    Rows are evenly spaced, and the ticks have the `labels` of the periods that start there.
    """
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(2, sharex=True, layout="constrained")[1]
    shares, misses = labelled(axes[0], "", "Share"), labelled(axes[1], "", "Misses to spare")
    edges = np.r_[0, np.cumsum(periods["rows"])]
    shares.stairs(periods["within"], edges, baseline=None, color=BLUE, linewidth=2, label="Right")
    shares.stairs(periods["answered"], edges, baseline=None, color=GREY, linewidth=2, label="Answered")
    shares.axhline(reliability, color=BLUE, linestyle="--", linewidth=1, label="Promised")
    shares.set_ylim(-0.03, 1.03)
    shares.yaxis.set_major_formatter(PercentFormatter(1))
    legend(shares)
    misses.plot(*_thinned(*spare), color=BLUE, linewidth=2)
    misses.axhline(0, color=GREY, linewidth=1)
    ticks = np.unique(np.linspace(0, len(labels) - 1, 4).round().astype(int))
    texts = [literal(labels[tick])[0].replace(" ", "\n") for tick in ticks]
    for ax in (shares, misses):
        for place, (start, end) in enumerate(pauses):
            ax.axvspan(start, end, color=ORANGE, alpha=0.18, linewidth=0, label=None if place else "Paused")
        ax.set_xticks(edges[ticks], texts, parse_math=False, fontsize="small")
        ax.set_xlim(0, edges[-1])
    if max(len(line) for text in texts for line in text.split("\n")) > 10:
        for text in misses.get_xticklabels():
            text.set(rotation=30, horizontalalignment="right")
    name, style = literal(order)
    misses.set_xlabel(name, **style)
    legend(misses)
    return axes


def _thinned(*columns: Array) -> list[Array]:
    rows = len(columns[0])
    if any(len(column) != rows for column in columns):
        raise ValueError(f"The arrays must be equally long, not {[len(column) for column in columns]}.")
    kept = np.linspace(0, rows - 1, min(rows, MAX_POINTS)).round().astype(int)
    return [column[kept] for column in columns]


def _scatter(ax: Axes, x: Array, y: Array, marked: Array, labels: tuple[str, str]) -> None:
    """Draw two kinds of row, told apart by shape as well as colour for the sake of grey print."""
    many = len(x) > _MAX_VECTOR_POINTS
    style: dict[str, Any] = {"s": 7 if many else 16, "alpha": 0.45 if many else 0.7, "rasterized": many}
    ax.scatter(x[~marked], y[~marked], color=BLUE, linewidths=0, label=labels[0], zorder=3, **style)
    if marked.any():
        ax.scatter(x[marked], y[marked], color=ORANGE, marker="x", linewidths=1, label=labels[1], **style)
    ax.locator_params(nbins=4)
