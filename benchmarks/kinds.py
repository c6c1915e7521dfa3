"""Kinds of data on which a promise is easy to get wrong.

Each takes a generator and a number of rows, and gives X and a function that draws y for it. Calling that
many times judges a promise with next to no error of its own.
"""

import numpy as np


def _mean(X):
    return 10 + np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + X[:, 3]


def _noisy(rng, X, noise=None):
    noise = noise or rng.standard_normal
    return lambda: _mean(X) + 0.5 * np.exp(X[:, 4] / 2) * noise(len(X))


def continuous(rng, n):
    return (X := rng.normal(size=(n, 5))), _noisy(rng, X)


def few_distinct(rng, n):
    """Three cells, whose scores tie. The last is far noisier."""
    cell = rng.choice(3, n, p=[0.4, 0.35, 0.25])
    return cell[:, None] * 1.0, lambda: 10 + cell + np.array([0.3, 0.5, 2.0])[cell] * rng.standard_normal(n)


def nearly_tied(rng, n):
    """The same with a column that breaks the ties and says nothing."""
    X, draw = few_distinct(rng, n)
    return np.c_[X, rng.normal(size=n)], draw


def no_signal(rng, n):
    return rng.normal(size=(n, 3)), lambda: 10 + rng.standard_normal(n)


def zero_inflated(rng, n):
    X = rng.integers(0, 3, (n, 3)) * 1.0
    return X, lambda: (rng.random(n) > 0.3) * (2 + X.sum(axis=1) / 3 + 0.3 * rng.standard_normal(n))


def capped(rng, n):
    X = rng.integers(0, 4, (n, 3)) * 1.0
    return X, lambda: np.minimum(X.sum(axis=1) + 1.5 * rng.standard_normal(n), 5)


def integer(rng, n):
    X = rng.integers(0, 3, (n, 3)) * 1.0
    return X, lambda: rng.poisson(np.exp(0.3 * X.sum(axis=1))) * 1.0


def heavy_tailed(rng, n):
    return (X := rng.normal(size=(n, 5))), _noisy(rng, X, lambda size: rng.standard_t(2, size))


def wide(rng, n):
    return (X := rng.normal(size=(n, 80))), _noisy(rng, X)


KINDS = {
    kind.__name__.replace("_", " "): kind
    for kind in (
        continuous,
        few_distinct,
        nearly_tied,
        no_signal,
        zero_inflated,
        capped,
        integer,
        heavy_tailed,
        wide,
    )
}
NAMES = [*KINDS, "copied", "copied integer", "unequal groups"]


def labelled(name, rng, units):
    """X, y and groups, from this many independent units."""
    if name == "unequal groups":
        group = np.repeat(np.arange(units), rng.choice([1, 2, 20], units, p=[0.6, 0.3, 0.1]))
        X = rng.normal(size=(units, 5))[group] + 0.1 * rng.normal(size=(len(group), 5))
        return X, _noisy(rng, X, lambda n: _shared(rng, group))(), group
    X, draw = KINDS[{"copied": "continuous", "copied integer": "integer"}.get(name, name)](rng, units)
    rows = rng.permutation(np.repeat(np.arange(units), 3 if name.startswith("copied") else 1))
    return X[rows], draw()[rows], None


def judges(name, rng, rows, draws):
    """New rows, one from each unit, and (draws, rows) true values for them."""
    if name == "unequal groups":
        X, size = rng.normal(size=(rows, 5)) * np.hypot(1, 0.1), rng.choice([1, 20], rows, p=[0.9, 0.1])
        draw = _noisy(rng, X, lambda n: rng.standard_normal(n) * np.hypot(np.where(size > 2, 2, 1), 0.4))
    else:
        X, draw = KINDS[{"copied": "continuous", "copied integer": "integer"}.get(name, name)](rng, rows)
    return X, np.array([draw() for _ in range(draws)])


def _shared(rng, group):
    """Noise that a group has in common, twice as much in a large one, and a little of each row's own."""
    sizes = np.bincount(group)
    return (rng.standard_normal(len(sizes)) * np.where(sizes > 2, 2, 1))[group] + 0.4 * rng.standard_normal(
        len(group)
    )
