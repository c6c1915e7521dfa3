"""The audit: how often a promise at 95% confidence is broken, on each kind of data.

A trial draws labelled rows, fits, and certifies each request. It is broken if the share of right answers
among new rows, counted here and not by demur, is under the reliability. Simulated kinds are judged on
4,000 rows with 25 true values each, and a real table on up to 10,000 rows that were not drawn.

The requests: 80% coverage; a tolerance, at which the best 60% of rows are 96% right in a pilot fit; that
tolerance on the high side alone; a limit at the median, at 80%; and the worst of all the promises that
`retarget` can reach at 90% and 80%. The reliability is otherwise 90%.

A "holdout" guarantee is conditional on the fit, so each such fit serves `--draws` trials: its own, and the
rest by `calibrate` on as many fresh rows. The last column is what the margin on "loo" adds to the tolerance.
"""

from dataclasses import replace
from math import inf
from unittest import mock

import kinds
import numpy as np
from common import arguments, matrix, parallel, show

import demur
from demur.promises.limit import Limit, PassOrFail

TABLES = ["cadata", "diamond sizes", "power_plant", "protein"]
ESTIMATORS = {"default": "BlendedRegressor", "kernel": "KernelRidge", "linear": "LeastSquares"}
REQUESTS = ["coverage", "tolerance", "one side", "limit", "any offer"]


def sampler(data, name, rng, rows=4000):
    """A function that draws labelled rows, and then X and Y to judge on."""
    if name in kinds.NAMES:
        return lambda units: kinds.labelled(name, rng, units), *kinds.judges(name, rng, rows, 25)
    X, y = matrix(data, "diamonds" if name == "diamond sizes" else name)
    if name == "diamond sizes":
        X = np.digitize(X[:, :1], [0.5, 1.0]) * 1.0
    order = rng.permutation(len(y))
    judged, left = order[: min(10_000, len(y) * 2 // 3)], list(order[min(10_000, len(y) * 2 // 3) :])

    def draw(units):
        rows = [left.pop() for _ in range(units)]
        return X[rows], y[rows], None

    return draw, X[judged], y[None, judged]


def fitted(estimator, calibration, labelled):
    return demur.SelectiveRegressor(getattr(demur, ESTIMATORS[estimator])(), calibration=calibration).fit(
        *labelled
    )


def pilot(data, estimator, name, units):
    draw, X, Y = sampler(data, name, np.random.default_rng(10**6))
    model = fitted(estimator, "loo", draw(units))
    best = np.argsort(model.uncertainty(X), kind="stable")[: int(0.6 * len(X))]
    return float(np.quantile(np.abs(model.predict(X) - Y)[:, best], 0.96)), float(np.median(Y)) + 1e-9


def judge(parts, rows, Y, tolerance, limit):
    """For each request: whether it is broken, and the share answered. Then the margin's price."""
    evidence, request, over = parts.evidence, parts.certifier, rows.prediction - Y

    def outcome(policy):
        answered, (below, above) = policy.rule(rows).accepted, np.broadcast_to(policy.promise.tolerance, 2)
        right = (over[:, answered] >= -below) & (over[:, answered] <= above)
        return right.size > 0 and right.mean() < policy.promise.reliability, answered.mean()

    verdict = PassOrFail(Limit(limit, inf), (0.8, 0.8), 0.95).certify(evidence).rule(rows).verdict
    sides = [(Y[:, verdict == "pass"] >= limit), (Y[:, verdict == "fail"] < limit)]
    offers = [offer for r in (0.9, 0.8) for offer in request.offers(evidence, parts.first, r)]
    with mock.patch("demur.promises.evidence.LOO_MARGIN", 1.0):
        bare = request.certify(evidence).promise.tolerance
    return [
        outcome(parts.first),
        *(
            outcome(replace(request, tolerance=t).certify(evidence))
            for t in (tolerance, (inf, 0.7 * tolerance))
        ),
        (any(side.size and side.mean() < 0.8 for side in sides), (verdict != "").mean()),
        (any(outcome(offer)[0] for offer in [parts.first, *offers]), np.nan),
        (parts.first.promise.tolerance / bare - 1, np.nan),
    ]


def trials(data, estimator, name, units, calibration, seed, draws, tolerance, limit):
    draw, X, Y = sampler(data, name, np.random.default_rng(seed))
    model = fitted(estimator, calibration, draw(units))
    rows = model.state_.heads[0].model.assess(model.state_.heads[0].model.read(X))[
        0
    ]  # what decide does, once for all requests
    found, size = [judge(model.state_.heads[0], rows, Y, tolerance, limit)], model.promise_.rows
    for _ in range(draws - 1):
        found.append(judge(model.calibrate(*draw(size)).state_.heads[0], rows, Y, tolerance, limit))
    return found


def main():
    args = arguments(
        __doc__,
        kinds=[*kinds.NAMES, *TABLES],
        rows=400,
        trials=400,
        draws=10,
        estimator="linear",
        calibrations=["holdout", "loo"],
    )
    pilots = parallel(pilot, [(args.data, args.estimator, name, args.rows) for name in args.kinds])
    lines = []
    for name, fixed in zip(args.kinds, pilots, strict=True):
        for calibration in args.calibrations:
            draws = args.draws if calibration == "holdout" else 1
            case = args.data, args.estimator, name, args.rows, calibration
            found = np.concatenate(
                parallel(trials, [(*case, seed, draws, *fixed) for seed in range(args.trials // draws)])
            )
            cells = [f"{b:.1%}" + f" ({a:.0%})" * (a == a) for b, a in found[:, :-1].mean(axis=0).tolist()]
            lines.append(
                [name, calibration, *cells, f"{np.nanmean(found[:, -1, 0]):.1%}" * (calibration == "loo")]
            )
            print(*lines[-1], sep=" | ", flush=True)
    print(
        f"\nBroken (rows answered), in {args.trials} trials of {args.rows} rows. Estimator: "
        f"{args.estimator}\n"
    )
    show(["data", "calibration", *REQUESTS, "margin"], lines)


if __name__ == "__main__":
    main()
