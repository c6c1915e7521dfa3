"""Summaries of weighted rows [features, y] that merge with `+`, in any order.

Each is centred on its own mean, and a merge adds the scatter between the two means, so a large offset
costs no digits.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from demur._utils import Array


def _center(table: Array, w: Array) -> Array:
    """Centre the table and scale its rows by √w, in place. Return the mean."""
    first = table[0].copy()
    table -= first  # leaves a constant column exactly zero
    rest = w @ table / w.sum()
    table -= rest
    if (w != 1).any():
        table *= np.sqrt(w)[:, None]
    return first + rest


@dataclass(frozen=True)
class _Summary:
    count: int
    weight: float
    mean: Array

    def _pooled(self, other: "_Summary") -> tuple[int, float, Array, Array]:
        """The joint count, weight and mean, and a row that carries the scatter between the means."""
        weight, gap = self.weight + other.weight, other.mean - self.mean
        between = gap * np.sqrt(self.weight * other.weight / weight)
        return self.count + other.count, weight, self.mean + gap * (other.weight / weight), between


@dataclass(frozen=True)
class Moments(_Summary):
    """The scatter matrix itself: the fastest summary, for features that a penalty will tame."""

    scatter: Array

    @classmethod
    def of(cls, features: Array, y: Array, w: Array) -> "Moments":
        """Summarise a block, overwriting `features`."""
        target = y.reshape(len(y), -1).copy()
        mean = np.append(_center(features, w), _center(target, w))
        cross = target.T @ features
        scatter = np.block([[features.T @ features, cross.T], [cross, target.T @ target]])
        return cls(len(y), float(w.sum()), mean, scatter)

    def __add__(self, other: "Moments") -> "Moments":
        count, weight, mean, between = self._pooled(other)
        scatter = np.outer(between, between)
        scatter += self.scatter
        scatter += other.scatter
        return Moments(count, weight, mean, scatter)

    def about(self, centered: bool) -> Array:
        return self.scatter if centered else self.scatter + self.weight * np.outer(self.mean, self.mean)


@dataclass(frozen=True)
class Triangle(_Summary):
    """R with RᵀR the scatter matrix: it keeps the digits that squaring would lose."""

    root: Array

    @classmethod
    def of(cls, features: Array, y: Array, w: Array) -> "Triangle":
        table = np.column_stack([features, y])
        mean = _center(table, w)
        return cls(len(y), float(w.sum()), mean, _root(table))

    def __add__(self, other: "Triangle") -> "Triangle":
        count, weight, mean, between = self._pooled(other)
        return Triangle(count, weight, mean, _householder(np.vstack([self.root, other.root, between])))

    def about(self, centered: bool) -> Array:
        return self.root if centered else np.vstack([self.root, np.sqrt(self.weight) * self.mean])


def _root(table: Array) -> Array:
    """Use Cholesky where it provably keeps ten digits, being several times faster; else Householder."""
    rows, width = table.shape
    if rows > 16 * width:
        scatter = table.T @ table
        size = np.sqrt(scatter.diagonal())
        if size.all():
            values = linalg.eigvalsh(scatter / np.outer(size, size), check_finite=False)
            if values[0] > 1e-6 * values[-1]:
                return np.linalg.cholesky(scatter).T
    return _householder(table)


def _householder(table: Array) -> Array:
    return np.asarray(np.linalg.qr(table, "r"))
