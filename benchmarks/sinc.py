"""Learning the sinc function: the true RKHS error and each criterion against the penalty, for four learners.

The error is cᵀKc − 2cᵀz, with z the noise-free values: the squared RKHS distance to the truth, less a
constant. The kernel is Gaussian, of length scale ½: a wider one can barely form the ripples of sinc.
"""

import matplotlib
import numpy as np
from common import IMAGES, arguments, parallel, show

from demur import EpsilonSVR, HuberSVR, KernelRidge, SparseKernelRegressor

matplotlib.use("Agg")
import matplotlib.pyplot as plt

ALPHAS = np.logspace(-1.5, 1.5, 10)
FIXED = {"kernel": "precomputed", "fit_intercept": False}


def learners(noise):
    """Each learner, with its criteria and the noise variance that each is told."""
    sic = {"SIC, noise known": {"criterion": "sic", "noise_variance": noise**2}, "SIC": {"criterion": "sic"}}
    basic = {"BASIC": {"criterion": "basic"}}
    return [
        (KernelRidge, {}, sic),
        (HuberSVR, {"threshold": 1.345 * noise}, sic | basic),
        (EpsilonSVR, {"epsilon": 0.612 * noise}, basic),
        (SparseKernelRegressor, {}, basic),
    ]


def trial(rows, noise, seed):
    x = np.linspace(-np.pi, np.pi, rows)
    K, z = np.exp(-2 * np.subtract.outer(x, x) ** 2), np.sinc(x)
    y = z + noise * np.random.default_rng(seed).standard_normal(rows)
    curves = {}
    for learner, options, criteria in learners(noise):
        c = np.array([learner(alpha, **options, **FIXED).fit(K, y).dual_coef_ for alpha in ALPHAS])
        curves[learner, "true error"] = (c * (c @ K - 2 * z)).sum(axis=1)
        for label, how in criteria.items():
            model = learner(ALPHAS, random_state=seed, **how, **options, **FIXED)
            curves[learner, label] = model.fit(K, y).path_.scores
    return curves


def main():
    image = str(IMAGES / "sinc.png")
    args = arguments(__doc__, data=False, rows=50, noise=0.2, trials=500, seed=0, image=image)
    runs = parallel(trial, [(args.rows, args.noise, args.seed + i) for i in range(args.trials)])
    curves = {key: np.array([run[key] for run in runs]) for key in runs[0]}
    figure, axes = plt.subplots(2, 2, figsize=(9, 6.5), sharex=True, layout="constrained")
    colours = {"true error": "black", "SIC, noise known": "C0", "SIC": "C2", "BASIC": "C1"}
    table = []
    for ax, (learner, _, criteria) in zip(axes.flat, learners(args.noise), strict=True):
        truth = curves[learner, "true error"]
        at = truth.mean(axis=0).argmin()
        for offset, label in enumerate(["true error", *criteria]):
            values = curves[learner, label]
            style = {"color": colours[label], "label": label, "capsize": 2, "elinewidth": 0.7}
            ax.errorbar(ALPHAS * 1.07**offset, values.mean(axis=0), values.std(axis=0), **style)
        for label in criteria:
            scores = curves[learner, label]
            gap = scores - truth
            bias = [
                f"{g.mean():+.3f} ± {g.std(ddof=1) / np.sqrt(len(g)):.3f}" for g in (gap[:, at], gap[:, 0])
            ]
            regret = truth[np.arange(len(truth)), scores.argmin(axis=1)] - truth.min(axis=1)
            table.append([learner.__name__, label, ALPHAS[at], truth[:, at].mean(), *bias, np.median(regret)])
        ax.set(xscale="log", title=learner.__name__)
        ax.set_yscale("symlog", linthresh=5, linscale=3)
        ax.yaxis.set_major_locator(matplotlib.ticker.FixedLocator([-100, -10, -4, -2, 0, 2, 4, 10, 100]))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.legend(frameon=False)
    figure.supxlabel("penalty α")
    figure.supylabel("RKHS error less a constant (mean ± deviation; linear within ±5)")
    figure.savefig(args.image, dpi=100)
    print("Targets: no bias beyond two standard errors (±) at the best α, and a median regret up to 0.3.\n")
    show(
        ["learner", "criterion", "best α", "true error", "bias there", "bias at least α", "median regret"],
        table,
    )


if __name__ == "__main__":
    main()
