"""The bars of an explanation."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from demur._utils.axes import BLUE, GREY, ORANGE, labelled, name_rows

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
