"""Digits that LeastSquares shares with NIST's certified coefficients, fitted whole and in chunks."""

import re
import sys

import numpy as np
from common import arguments, show

from demur import LeastSquares

TARGETS = {"Filip": 7}  # its powers are rounded before any solver sees them


def problem(path):
    """The design matrix, the target, the certified coefficients, and whether the first is an intercept."""
    text = path.read_text()
    first, last = map(int, re.search(r"Data +\(lines (\d+) to (\d+)\)", text).groups())
    table = np.loadtxt(text.splitlines()[first - 1 : last])
    certified = dict(re.findall(r"^ +B(\d+) +(\S+) +\S+ *$", text, re.MULTILINE))
    y, X, intercept = table[:, 0], table[:, 1:], "0" in certified
    if X.shape[1] == 1:
        X = X ** np.arange(1, len(certified) - intercept + 1)
    return X, y, np.array(list(certified.values()), dtype=float), intercept


def digits(model, certified):
    """The log relative error of the worst coefficient, at most the 15 digits certified."""
    found = np.r_[model.intercept_, model.coef_][-len(certified) :]
    return float(-np.log10(max(np.abs(found / certified - 1).max(), 1e-15)))


def main():
    args = arguments(__doc__, chunk=5)
    rows = []
    for path in sorted((args.data / "nist").glob("*.dat")):
        X, y, certified, intercept = problem(path)
        whole, chunked = (
            LeastSquares(fit_intercept=intercept).fit(X, y),
            LeastSquares(fit_intercept=intercept),
        )
        for start in range(0, len(y), args.chunk):
            chunked.partial_fit(X[start : start + args.chunk], y[start : start + args.chunk])
        found, target = [digits(whole, certified), digits(chunked, certified)], TARGETS.get(path.stem, 10)
        rows.append(
            [path.stem, *(f"{v:.1f}" for v in found), target, "yes" if min(found) >= target else "NO"]
        )
    show(["problem", "digits, whole", f"digits, {args.chunk} rows at a time", "target", "met"], rows)
    sys.exit(not rows or any(row[-1] == "NO" for row in rows))


if __name__ == "__main__":
    main()
