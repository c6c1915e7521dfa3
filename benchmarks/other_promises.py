"""The audit, continued: segments, targets that go together, chosen rows, shifted pools, and limits.

The first three are simulated, and judged on 4,000 rows with 25 true values each. A pool is a real table drawn
with odds exp(tilt·z), z being the standardised column with which the errors grow most; it is judged on 6,000
such rows. A limit is at a table's median, beside the rows that a 95% conformal interval would decide,
and those of them whose verdict passes the same binomial test, with no margin.
"""

import kinds
import numpy as np
from common import arguments, matrix, parallel, show
from scipy import stats

import demur


def linear(**options):
    return demur.SelectiveRegressor(demur.LeastSquares(), **options)


def short(right):
    return bool(right.size) and right.mean() < 0.9


def segments(rng, calibration):
    """Four segments, the last three times as noisy. Any one that falls short breaks the promise."""

    def draw(rows, draws):
        X, Y = kinds.judges("continuous", rng, rows, draws)
        segment = rng.choice(4, rows, p=[0.35, 0.3, 0.2, 0.15])
        return np.c_[X, segment], Y + 2 * (segment == 3) * rng.normal(size=Y.shape)

    (X, (y,)), (new, Y) = draw(1000 if calibration == "loo" else 2000, 1), draw(4000, 25)
    said = (model := linear(each=5, calibration=calibration).fit(X, y)).decide(new)
    errors = {s: np.abs(said.prediction - Y)[:, said.accepted & (new[:, 5] == s)] for s in model.promises_}
    return any(short(own <= model.promises_[s].tolerance) for s, own in errors.items()), said.accepted.mean()


def together(rng, calibration):
    """Two targets, the second measured on 70% of the rows."""
    (X, Y), (new, truth) = kinds.judges("continuous", rng, 500, 2), kinds.judges("continuous", rng, 4000, 26)
    Y[1, rng.random(500) < 0.3] = np.nan
    said = (model := linear(together=True, calibration=calibration).fit(X, Y.T)).decide(new)
    right = [np.abs(said.prediction[:, j] - truth[j::2]) <= model.promises_[j].tolerance for j in (0, 1)]
    return short((right[0] & right[1])[:, said.accepted[:, 0]]), said.accepted.mean()


def chosen_rows(rng, calibration):
    """300 random rows, and 100 of the quietest kind that only train, with weights."""
    (X, (y,)), (new, Y) = kinds.judges("continuous", rng, 1300, 1), kinds.judges("continuous", rng, 4000, 25)
    rows = np.r_[np.arange(300), 300 + np.argsort(X[300:, 4])[:100]]
    model = linear(calibration=calibration)
    said = model.fit(X[rows], y[rows], train_only=rows >= 300, sample_weight=1 + (rows >= 300)).decide(new)
    return short(
        (np.abs(said.prediction - Y) <= model.promise_.tolerance)[:, said.accepted]
    ), said.accepted.mean()


def simulated(case, calibration, seed):
    return case(np.random.default_rng(seed), calibration)


def pool(data, name, tilt, seed):
    (X, y), rng = matrix(data, name), np.random.default_rng(seed)
    errors = np.abs(y - demur.LeastSquares().fit(X, y).predict(X))
    Z = np.clip((X - X.mean(axis=0)) / X.std(axis=0), -2.5, 2.5)
    slopes = Z.T @ (errors - errors.mean())
    z = Z[:, np.abs(slopes).argmax()] * np.sign(slopes[np.abs(slopes).argmax()])
    train, rest = np.split(rng.permutation(len(y)), [1500])
    odds = np.exp(tilt * z[rest])
    drawn, found = rng.choice(rest, 8000, p=odds / odds.sum()), []
    for like in (None, X[drawn[:2000]]):
        said = (model := linear(coverage=0.9).fit(X[train], y[train], like=like)).decide(X[drawn[2000:]])
        right = (np.abs(said.prediction - y[drawn[2000:]]) <= model.promise_.tolerance)[said.accepted]
        found += [short(right), said.accepted.mean()]
    return *found, model.promise_.effective_rows


def limit(data, name, seed):
    (X, y), rng = matrix(data, name), np.random.default_rng(seed)
    train, test = np.split(rng.permutation(len(y))[:5000], [min(1000, int(0.7 * len(y)))])
    level = float(np.median(y))
    checker = demur.LimitChecker(at_least=level).fit(X[train], y[train])
    said, met = checker.decide(X[test]), y[test] >= level
    # The interval is the same model's, from the same held-out errors.
    evidence, rows = (
        checker.state_.heads[0].evidence,
        checker.state_.heads[0].model.assess(checker.state_.heads[0].model.read(X[test]))[0],
    )
    width = np.quantile(
        np.abs(evidence.y - evidence.rows.prediction) / evidence.rows.scale, 0.95, method="higher"
    )

    def clear(rows, side):
        return rows.familiar & (side * (rows.prediction - level) > width * rows.scale)

    def certified(side):
        wrong = ((evidence.y >= level) != (side > 0))[clear(evidence.rows, side)]
        return stats.binom.cdf(wrong.sum(), len(wrong), 0.05) <= 0.025

    shares = np.array([clear(rows, side).mean() for side in (1, -1)])
    right = ((said.verdict == "pass") == met)[said.accepted].sum() / len(met)
    return said.accepted.mean(), right, shares.sum(), shares @ [certified(1), certified(-1)]


def main():
    args = arguments(
        __doc__,
        only=["simulated", "pools", "limits"],
        trials=100,
        pools=["diamonds", "cadata", "protein", "kin-8nm"],
        tilt=1.0,
        pool_trials=20,
        limits=["concrete", "power_plant", "cadata", "abalone", "kin-8nm", "protein"],
        splits=2,
    )
    if "simulated" in args.only:
        cases = [(case, way) for case in (segments, together, chosen_rows) for way in ("holdout", "loo")]
        found = [
            np.mean(parallel(simulated, [(*case, s) for s in range(args.trials)]), axis=0) for case in cases
        ]
        lines = [
            [case.__name__, way, f"{b:.1%}", f"{a:.0%}"]
            for (case, way), (b, a) in zip(cases, found, strict=True)
        ]
        show(["promise", "calibration", "broken", "answered"], lines)
    if "pools" in args.only:
        jobs = ([(args.data, name, args.tilt, s) for s in range(args.pool_trials)] for name in args.pools)
        found = [np.mean(parallel(pool, some), axis=0) for some in jobs]
        lines = [
            [name, *(f"{v:.0%}" for v in own[:4]), f"{own[4]:.0f}"]
            for name, own in zip(args.pools, found, strict=True)
        ]
        show(["table", "plain: broken", "answered", "like: broken", "answered", "effective rows"], lines)
    if "limits" in args.only:
        found = [
            np.mean(parallel(limit, [(args.data, n, s) for s in range(args.splits)]), axis=0)
            for n in args.limits
        ]
        for own in found:
            own[1] /= own[0] or np.nan
        lines = [[name, *(f"{v:.1%}" for v in own)] for name, own in zip(args.limits, found, strict=True)]
        show(["table", "decided", "rightly", "by the interval", "and certified"], lines)


if __name__ == "__main__":
    main()
