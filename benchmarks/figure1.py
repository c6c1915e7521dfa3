"""Figure 1 of El-Yaniv and Wiener: test rows ranked by the bound, against the nearest neighbour's distance.

The best model is the fit to the whole table. Features are scaled to [−1, 1], as in LIBSVM's scaled files,
which matters only to the neighbour.
"""

import numpy as np
from common import IMAGES, LIBSVM, arguments, matrix, parallel, show
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter
from PIL import Image
from scipy.spatial.distance import cdist

from demur import LeastSquares

COVERAGE = np.linspace(0.05, 1, 20)
MEASURES = ("distance to the best model", "test MSE")
STYLES = ({"label": "bound", "color": "tab:red"}, {"label": "nearest neighbour", "color": "k", "ls": "--"})


def run(args, name):
    """Mean losses of the accepted rows: (trials, measures, rankings, coverages)."""
    X, y = matrix(args.data, name)
    X = 2 * (X - X.min(axis=0)) / np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), 1) - 1
    best, rng, curves = LeastSquares().fit(X, y).predict(X), np.random.default_rng(args.seed), []
    for _ in range(args.trials):
        train, test = np.split(rng.permutation(len(y))[: args.train + args.test], [args.train])
        model = LeastSquares().fit(X[train], y[train])
        prediction = model.predict(X[test])
        # Any σ above 1 gives the same ranking.
        scores = model.bound(X[test], risk_bound=2.0), cdist(X[test], X[train]).min(axis=1)
        orders = [np.argsort(score, kind="stable") for score in scores]
        counts = np.maximum(np.round(COVERAGE * len(test)).astype(int), 1)
        losses = np.abs(prediction - best[test]), np.square(prediction - y[test])
        curves.append([[np.cumsum(loss[order])[counts - 1] / counts for order in orders] for loss in losses])
    return np.array(curves)


def error(values):
    return values.std(axis=0, ddof=1) / np.sqrt(len(values))


def draw(results, path):
    columns = min(5, len(results))
    bands = -(-len(results) // columns)
    figure = Figure((2.9 * columns, 4.6 * bands), layout="constrained")
    axes = figure.subplots(2 * bands, columns, squeeze=False)
    for i, (name, curves) in enumerate(results.items()):
        band, column = divmod(i, columns)
        for m, measure in enumerate(MEASURES):
            ax = axes[2 * band + m, column]
            for curve, style in zip(curves[:, m].swapaxes(0, 1), STYLES, strict=True):
                ax.errorbar(COVERAGE, curve.mean(axis=0), error(curve), elinewidth=0.7, **style)
            ax.set(yscale="log", title="" if m else name, xlabel="coverage" if m else "")
            ax.set_ylabel("" if column else measure)
            ax.tick_params(which="both", labelsize=8)
            ax.yaxis.set_major_formatter("{x:g}")
            ax.yaxis.set_minor_formatter(_Plain(minor_thresholds=(1.5, 0.6)))
    axes[0, 0].legend(frameon=False, fontsize=9)
    for ax in axes.flat:
        ax.set_visible(ax.has_data())
    figure.savefig(path, dpi=100)
    Image.open(path).convert("RGB").quantize(64).save(path, optimize=True)


class _Plain(LogFormatter):
    """Label the same ticks as a log axis does, but as plain numbers."""

    def __call__(self, x, pos=None):
        return f"{x:g}" if super().__call__(x, pos) else ""


def compare(curves):
    """The ratio of the areas under the two curves, and who wins by two paired standard errors."""
    ours, theirs = curves.mean(axis=2).T
    gap, margin = (ours - theirs).mean(), 2 * error(ours - theirs)
    return [ours.mean() / theirs.mean(), "bound" if gap < -margin else "neighbour" if gap > margin else "tie"]


def main():
    args = arguments(__doc__, sets=LIBSVM, train=30, test=200, trials=200, seed=0, image="")
    results = dict(zip(args.sets, parallel(run, [(args, name) for name in args.sets]), strict=True))
    IMAGES.mkdir(parents=True, exist_ok=True)
    draw(results, args.image or IMAGES / "figure1.png")
    header = [f"{m}: {part}" for m in MEASURES for part in ("area, bound / neighbour", "winner", "rises")]
    rows = [[name] for name in results]
    for row, curves in zip(rows, results.values(), strict=True):
        for measure in curves.swapaxes(0, 1):
            steps = np.diff(measure[:, 0])
            row += [*compare(measure), "yes" if (steps.mean(axis=0) >= -2 * error(steps)).all() else "no"]
    show(
        ["set", *header], [*rows, ["the paper's five", "", "bound on 5", "yes", "", "bound on 4, tie", "yes"]]
    )


if __name__ == "__main__":
    main()
