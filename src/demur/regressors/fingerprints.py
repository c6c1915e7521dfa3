"""Recognising the columns of a molecular fingerprint, or of any other set of bits or counts."""

from demur._utils import Array


def fingerprint_columns(X: Array) -> Array:
    """Which columns are one. None are, unless they are many: the levels of categories are bits too."""
    some = X[:2000]
    counts = ((some >= 0) & (some % 1 == 0)).all(axis=0) & (
        (some.max(axis=0) <= 1) | ((some == 0).mean(axis=0) > 0.2)
    )
    many = counts.sum() >= 500 or (counts.sum() >= 128 and counts.mean() >= 0.95)
    # Each category sets exactly one bit, so every row has the same number.
    return counts & bool(many and (some[:, counts] > 0).sum(axis=1).std() > 2)
