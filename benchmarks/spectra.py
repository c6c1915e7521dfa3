"""The default model beside a tuned PLS on spectra, and what its gate makes of a faulty instrument.

The error is the RMSE over four folds. PLS chooses its pretreatment (none, the standard normal variate, and
first and second Savitzky–Golay derivatives of each over 7, 15 or 31 channels) and up to 25 components by five
folds of its training rows. Repeated spectra count once. The simulated kinds have known faults and physics.
"""

import numpy as np
import pandas as pd
from common import arguments, parallel, show
from scipy.signal import savgol_filter
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import KFold

import demur

TARGETS = {"corn": ["moisture", "oil", "protein", "starch"], "wheat": ["protein"], "tecator": ["fat"]}
KINDS = ["raman", "scattered", "saturated", "noisy", "few", "coarse"]


def measured(data, name, target):
    table = pd.read_csv(data / "spectra" / f"{name}.csv.gz").drop_duplicates()
    return table.iloc[:, : 700 if name == "corn" else 100].to_numpy(), table[target].to_numpy()


def simulated(kind, seed=0):
    """Mixtures of eight components with five bands each. The target is a minor one's amount."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    rows, channels = {"few": (48, 400), "coarse": (200, 24), "raman": (160, 1200)}.get(kind, (160, 256))
    axis, amounts = np.linspace(0, 1, channels), rng.random((rows, 8)) * [0.3, *[1] * 7]
    widths = rng.uniform(0.002, 0.006, (8, 5, 1)) if kind == "raman" else rng.uniform(0.02, 0.1, (8, 5, 1))
    pure = (rng.random((8, 5, 1)) / (1 + ((axis - rng.random((8, 5, 1))) / widths) ** 2)).sum(axis=1)
    X = amounts @ pure
    X = 2 * np.tanh(X / 2) if kind == "saturated" else X
    X = X * rng.lognormal(0, 0.15 if kind == "scattered" else 0.005, (rows, 1))
    X = X + rng.normal(0, 0.01 if kind == "raman" else 0.1, (rows, 3)) @ axis ** np.arange(3)[:, None]
    X = X + rng.normal(0, {"noisy": 0.05, "raman": 0.02}.get(kind, 0.002), X.shape)
    return X, 100 * amounts[:, 0] + rng.normal(0, 0.2, rows)


def pretreated(X):
    for base in (X, (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)):
        yield base
        for window in (w for w in (7, 15, 31) if w < X.shape[1]):
            yield from (savgol_filter(base, window, 2, deriv=order) for order in (1, 2))


def pls_path(X, y, new):
    """The predictions with each number of components."""
    model = PLSRegression(min(25, len(X) - 2, X.shape[1] - 2), scale=False).fit(X, y)
    return y.mean() + np.cumsum(model.transform(new) * model.y_loadings_, axis=1)


def tuned_pls(X, y, new):
    tried = []
    for view, unseen in zip(pretreated(X), pretreated(new), strict=True):
        parts = list(KFold(5, shuffle=True, random_state=0).split(X))
        errors = [np.square(pls_path(view[a], y[a], view[b]) - y[b, None]).sum(axis=0) for a, b in parts]
        errors = sum(error[: min(map(len, errors))] for error in errors)
        tried.append((errors.min(), errors.argmin(), view, unseen))
    _, components, view, unseen = min(tried, key=lambda one: one[0])
    return pls_path(view, y, unseen)[:, components]


def faults(X):
    """The same spectra: shifted by a channel, with a spike, and ten times as rough."""
    rng, noise = np.random.default_rng(0), np.diff(X - X.mean(axis=0), 2).std() / np.sqrt(6)
    spiked = X + (np.arange(X.shape[1]) == X.shape[1] // 3) * X.std(axis=0).mean()
    return np.c_[X[:, 1:], 2 * X[:, -1] - X[:, -2]], spiked, X + rng.normal(0, 10 * noise, X.shape)


def compared(X, y):
    """The two errors, and the shares of sound and of faulty spectra that pass the gate."""
    ours, theirs, passed = np.empty(len(y)), np.empty(len(y)), []
    for train, test in KFold(4, shuffle=True, random_state=0).split(X):
        model = demur.SelectiveRegressor().fit(X[train], y[train])
        ours[test], theirs[test] = model.predict(X[test]), tuned_pls(X[train], y[train], X[test])
        passed.append([np.isfinite(model.uncertainty(new)).mean() for new in (X[test], *faults(X[test]))])
    ours, theirs = (float(np.sqrt(np.mean(np.square(said - y)))) for said in (ours, theirs))
    return [ours, theirs, ours / theirs, *np.mean(passed, axis=0).tolist()]


def main():
    args = arguments(__doc__)
    real = {
        f"{name}, {t}": measured(args.data, name, t) for name, targets in TARGETS.items() for t in targets
    }
    header = ["spectra", "RMSE", "PLS's", "ratio", "sound pass", "shifted", "spiked", "rough"]
    for cases in (real, {kind: simulated(kind) for kind in KINDS}):
        found = parallel(compared, cases.values())
        show(header, [[name, *line] for name, line in zip(cases, found, strict=True)])
        print(f"Geometric mean of the ratios: {np.exp(np.log([line[2] for line in found]).mean()):.3f}\n")


if __name__ == "__main__":
    main()
