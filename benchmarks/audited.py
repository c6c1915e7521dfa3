"""The tables that the audit writes to a file: every kind of column, and every way that rows mislead.

Each takes a generator and a number of units, and gives a `Case`.
"""

from dataclasses import dataclass
from functools import partial

import kinds
import numpy as np
import pandas as pd
from common import frame

NEW, DRAWS = 3000, 20
WORDS = [
    a + b for a in ("al", "bo", "cu", "de", "fi", "go", "hu", "ka") for b in ("ran", "mit", "sol", "ven")
]
TABLES = ["cadata", "diamonds", "power_plant", "protein"]


@dataclass
class Case:
    """A table with a column y; new rows, and (draws, rows) true values for them; flags; a pool for --like."""

    labelled: pd.DataFrame
    new: pd.DataFrame
    truth: np.ndarray
    flags: str = ""
    pool: pd.DataFrame | None = None


def features(rng, n):
    return pd.DataFrame(rng.uniform(size=(n, 3)), columns=list("abc"))


def values(rng, X, draws=None, extra=0.0):
    mean = 20 + 10 * X["a"] + 3 * np.sin(6 * X["b"]) + extra
    noise = rng.standard_normal((draws or 1, len(X))) * (0.3 + 2 * X["c"].to_numpy())
    return mean.to_numpy() + (noise if draws else noise[0])


def with_column(make, rng, n):
    """`make` gives a column and what it adds to the target."""
    X, (column, extra) = features(rng, n + NEW), make(rng, n + NEW)
    X = X.assign(more=column)
    return Case(
        X[:n].assign(y=values(rng, X[:n], None, extra[:n])), X[n:], values(rng, X[n:], DRAWS, extra[n:])
    )


def meaningless_levels(rng, n):
    return [f"desk {i}" for i in rng.integers(60, size=n)], np.zeros(n)


def real_levels(rng, n):
    level = rng.zipf(1.5, n) % 80
    return [f"town {i}" for i in level], 2 * np.sin(level)


def text(rng, n):
    words = rng.integers(len(WORDS), size=(n, 6))
    return [" ".join(WORDS[i] for i in row) for row in words], 1.0 * (words == 0).any(axis=1)


def dates(rng, n):
    day = rng.integers(700, size=n)
    return (np.datetime64("2022-01-03") + day).astype(str), 1.0 * (day % 7 > 4)


def gaps(rng, n):
    value = rng.normal(size=n)
    return np.where(rng.random(n) < 0.2, np.nan, value), value


def molecules(rng, n):
    cores, ends = ["c1ccccc1", "C1CCCCC1", "c1ccncc1"], ["O", "N", "Cl", "Br", "S", "C#N", "C(=O)O", "OC"]
    core, length, end = rng.integers(3, size=n), rng.integers(1, 11, n), rng.integers(8, size=n)
    return [cores[i] + "C" * j + ends[k] for i, j, k in zip(core, length, end, strict=True)], 0.3 * length


def replicates(rng, n):
    X, new = features(rng, n // 2), features(rng, NEW)
    table = X.assign(y=values(rng, X)).loc[X.index.repeat(3)].sample(frac=1, random_state=rng)
    noise = 0.2 * rng.standard_normal((DRAWS, NEW))
    return Case(
        table.assign(y=table["y"] + rng.normal(0, 0.2, len(table))), new, values(rng, new, DRAWS) + noise
    )


def entities(known, rng, n):
    own, who = rng.normal(0, 1.5, n // 2), rng.permutation(np.repeat(np.arange(n // 2), 4))
    X, new = features(rng, len(who)).assign(patient_id=[f"P{i}" for i in who]), features(rng, NEW)
    later = rng.integers(n // 2, size=NEW) if known else n + np.arange(NEW)
    extra = own[later] if known else rng.normal(0, 1.5, (DRAWS, NEW))
    new = new.assign(patient_id=[f"P{i}" for i in later])
    return Case(X.assign(y=values(rng, X) + own[who]), new, values(rng, new, DRAWS) + extra)


def wide(width, rng, n):
    """Even noise, under which no row can be surer than another."""
    X = pd.DataFrame(rng.normal(size=(n // 2 + NEW, width))).add_prefix("x")
    mean = 20 + 0.7 * X.iloc[:, :3].sum(axis=1).to_numpy()
    truth = mean + rng.standard_normal((DRAWS, len(X)))
    return Case(X[:-NEW].assign(y=truth[0, :-NEW]), X[-NEW:], truth[:, -NEW:])


def near_copies(rng, n):
    case = replicates(rng, n)
    case.labelled[list("abc")] += rng.normal(0, 0.002, (len(case.labelled), 3))
    return case


def scans(rng, n):
    """Three scans of each sample, each with a baseline of its own, and one reference value."""
    bands = np.exp(-(((np.arange(60) - np.linspace(5, 55, 12)[:, None]) / 4) ** 2))

    def scanned(amounts):
        baseline = rng.normal(0, 0.2, (len(amounts), 1)) + rng.normal(0, 0.01, (len(amounts), 60))
        return pd.DataFrame(amounts @ bands + baseline).add_prefix("nm")

    old, new = rng.uniform(size=(n // 2, 12)), rng.uniform(size=(NEW, 12))
    at, y = rng.permutation(np.repeat(np.arange(n // 2), 3)), 10 + 5 * old[:, 3] + rng.normal(size=n // 2)
    truth = 10 + 5 * new[:, 3] + rng.standard_normal((DRAWS, NEW))
    return Case(scanned(old[at]).assign(y=y[at].round(2)), scanned(new), truth)


def places(columns, known, rng, n):
    """`columns` gives the numbers that name each of so many places, which each add to the target."""
    count = n // 4
    names, own = columns(rng, count + NEW), rng.normal(0, 2.5, count)
    at = rng.permutation(np.repeat(np.arange(count), 6))
    later = rng.integers(count, size=NEW) if known else count + np.arange(NEW)
    X, new = (features(rng, len(i)).assign(**{k: v[i] for k, v in names.items()}) for i in (at, later))
    extra = own[later] if known else rng.normal(0, 2.5, (DRAWS, NEW))
    return Case(X.assign(y=values(rng, X) + own[at]), new, values(rng, new, DRAWS) + extra)


def postcodes(rng, n):
    return {"area": 10_000 + rng.choice(90_000, n, replace=False)}


def sites(rng, n):
    return {name: rng.uniform(40, 50, n).round(4) for name in ("north", "east")}


def runs(rng, n):
    """Each run is measured at five doses, and has an error of its own."""
    X, new = features(rng, n // 3), features(rng, NEW).assign(dose=rng.integers(5, size=NEW))
    table = X.assign(y=values(rng, X)).loc[X.index.repeat(5)].assign(dose=np.tile(np.arange(5), len(X)))
    table["y"] += table["dose"] + rng.normal(0, 0.2, len(table))
    truth = values(rng, new, DRAWS) + new["dose"].to_numpy() + rng.normal(0, 0.2, (DRAWS, NEW))
    return Case(table.sample(frac=1, random_state=rng), new, truth)


def total_losses(rng, n):
    """Returns, of which some are really -100."""
    X, new = features(rng, n), features(rng, NEW)
    y, truth = (
        np.where(rng.random(v.shape) < 0.04, -100, v - 25) for v in (values(rng, X), values(rng, new, DRAWS))
    )
    return Case(X.assign(y=y), new, truth, "--keep-codes")


def censored(rng, n):
    X, new = features(rng, n), features(rng, NEW)
    y = values(rng, X) + 30 * (rng.random(n) < 0.5 * (X["c"] > 0.85))
    truth = values(rng, new, DRAWS) + 30 * (rng.random((DRAWS, NEW)) < 0.5 * (new["c"].to_numpy() > 0.85))
    return Case(X.assign(y=np.where(y > 40, ">40", y.round(3).astype(str))), new, truth)


def missing_codes(rng, n):
    X, new = features(rng, n), features(rng, NEW)
    return Case(
        X.assign(y=np.where(rng.random(n) < 0.15, -200, values(rng, X))), new, values(rng, new, DRAWS)
    )


def time_order(rng, n):
    X, drift = features(rng, n + NEW), np.cumsum(rng.normal(0, 0.15, n + NEW))
    return Case(X[:n].assign(y=values(rng, X[:n]) + drift[:n]), X[n:], values(rng, X[n:], DRAWS) + drift[n:])


def sorted_by_target(rng, n):
    X, new = features(rng, n), features(rng, NEW)
    return Case(X.assign(y=values(rng, X)).sort_values("y"), new, values(rng, new, DRAWS))


def unreached_pool(rng, n):
    X, new = features(rng, n), features(rng, NEW + 1000)
    odd = rng.random(len(new)) < 0.08
    new.loc[odd, "b"] = rng.uniform(1.1, 1.3, odd.sum())
    truth = values(rng, new, DRAWS) + 8 * odd
    return Case(X.assign(y=values(rng, X)), new[:NEW], truth[:, :NEW], pool=new[NEW:])


def skewed(rng, n):
    X, new = features(rng, n), features(rng, NEW)
    return Case(X.assign(y=np.exp(values(rng, X) / 5)), new, np.exp(values(rng, new, DRAWS) / 5))


def ratings(rng, n):
    X, new = features(rng, n), features(rng, NEW)
    return Case(X.assign(y=np.round(values(rng, X) / 3)), new, np.round(values(rng, new, DRAWS) / 3))


def numbers(name, rng, n):
    (X, y, groups), (new, truth) = kinds.labelled(name, rng, n), kinds.judges(name, rng, NEW, DRAWS)
    X, new = (pd.DataFrame(rows).add_prefix("x") for rows in (X, new))
    if groups is None:
        return Case(X.assign(y=y), new, truth)
    return Case(X.assign(y=y, batch=groups), new, truth, "--group batch")


def real(name, data, rng, n):
    X, y = frame(data, name)
    order = rng.permutation(len(y))
    return Case(
        X.iloc[order[:n]].assign(y=y[order[:n]]), X.iloc[order[n : n + 9000]], y[None, order[n : n + 9000]]
    )


def new_runs(data, rng, n):
    """`airfoil`, judged on the runs that were not drawn."""
    X, y = frame(data, "airfoil")
    run = X.groupby(list(X.columns[1:])).ngroup().to_numpy()
    drawn = rng.permutation(run.max() + 1)[run] < 75
    old, new = (rng.permutation(np.flatnonzero(side)) for side in (drawn, ~drawn))
    return Case(X.iloc[old].assign(y=y[old]), X.iloc[new], y[None, new])


def _name(function):
    return function.__name__.replace("_", " ")


SIMULATED = {
    **{name: partial(numbers, name) for name in kinds.NAMES},
    **{
        _name(f): partial(with_column, f)
        for f in (meaningless_levels, real_levels, text, dates, gaps, molecules)
    },
    **{_name(f): f for f in (skewed, ratings, replicates, censored, missing_codes)},
    "new entities": partial(entities, False),
    "known entities": partial(entities, True),
    **{f"{width} even columns": partial(wide, width) for width in (30, 100, 400)},
    **{_name(f): f for f in (near_copies, scans, runs, total_losses)},
    **{
        f"{'known' if known else 'new'} {_name(f)}": partial(places, f, known)
        for f in (postcodes, sites)
        for known in (False, True)
    },
    **{_name(f): f for f in (time_order, sorted_by_target, unreached_pool)},
}
REAL = {**{name: partial(real, name) for name in TABLES}, "new airfoil runs": new_runs}
