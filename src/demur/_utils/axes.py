"""What every plot shares: its colours, its frame, and a user's text drawn as it was typed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes

from demur._utils import Array

BLUE, ORANGE, GREY = "#1d5f99", "#c2570c", "#5b6672"
_MAX_LABEL = 40


def labelled(ax: Axes | None, xlabel: str, ylabel: str = "") -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(layout="constrained")
    ax.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(True, color=GREY, alpha=0.15)
    return ax


def legend(ax: Axes) -> None:
    """Put the legend above the axes, where it hides no data."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=3,
            frameon=False,
            borderpad=0,
            handletextpad=0.3,
            handlelength=1.1,
            columnspacing=0.8,
        )


def name_rows(ax: Axes, labels: Sequence[str]) -> Array:
    """Label one bar position per name, the first on top; equal names keep separate positions."""
    rows = np.arange(len(labels))
    literals = [literal(label) for label in labels]
    ax.set_yticks(rows, [text for text, _ in literals])
    for tick, (_, style) in zip(ax.get_yticklabels(), literals, strict=True):
        tick.set(**style)
    ax.set_ylim(max(len(rows), 1) - 0.4, -0.6)
    ax.grid(False, axis="y")
    return rows


def literal(label: object) -> tuple[str, dict[str, Any]]:
    """Return a user's text on one short line, and the properties that draw it as typed.

    A character that the configured fonts lack is spelled as its escape: unlike an empty box, that keeps
    names distinct, and it draws without a warning.
    """
    fonts = [
        font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
        for family in font_manager.FontProperties().get_family()
    ]
    text = "".join(
        char if any(font.get_char_index(ord(char)) for font in fonts) else ascii(char)[1:-1]
        for char in " ".join(str(label).split())
    )
    if len(text) > _MAX_LABEL:
        # Long names often differ only at the end.
        text = f"{text[: _MAX_LABEL - 13]}…{text[-12:]}"
    return text, {"parse_math": False, "usetex": False}


# The bars of an explanation.

_BARS = 8


def explanation(
    effects: dict[str, float], factors: dict[str, float], axes: Sequence[Axes] | None = None
) -> Sequence[Axes]:
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(2, layout="constrained")[1]
    panels = ((effects, 0.0, "Added to the prediction"), (factors, 1.0, "Factor on the expected error"))
    for ax, (values, none, title) in zip(axes, panels, strict=True):
        lengths = np.array(list(values.values())[:_BARS]) - none
        rows = name_rows(labelled(ax, title), list(values)[:_BARS])
        ax.barh(rows, lengths, left=none, color=[ORANGE if length > 0 else BLUE for length in lengths])
        ax.axvline(none, color=GREY, linewidth=1)
    return axes
