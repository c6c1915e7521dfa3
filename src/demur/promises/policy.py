"""What the flow asks of a certifier, and of the policy that it returns."""

from dataclasses import dataclass
from math import ceil, inf
from typing import Any, Protocol

import numpy as np

from demur._base import Array, DemurWarning
from demur.data.encoded import Reason, reasons
from demur.promises.evidence import Evidence
from demur.promises.promise import Promise
from demur.scores.scorer import Assessment

NOISY = Reason("noisy", "the error expected on rows like this is too large for the promise")
UNCERTIFIED = Reason("uncertified", "the model has no promise to answer under")


class UncertifiedWarning(DemurWarning):
    """It says only what the promise itself does."""


@dataclass(frozen=True)
class Ruling:
    """Which rows are answered, why the other familiar ones are not, and each interval's width in scales."""

    accepted: Array
    reason: Array
    width: Array


class Policy(Protocol):
    """Thresholds and the promise that they keep, as plain data."""

    @property
    def promise(self) -> Any: ...

    def rule(self, rows: Assessment) -> Ruling: ...

    def hits(self, rows: Assessment, y: Array) -> Array:
        """Whether each row's answer would be right."""


class Certifier(Protocol):
    """A request, made before the evidence was seen."""

    def certify(self, evidence: Evidence) -> Policy: ...

    def shortfalls(self, policy: Any, evidence: Evidence) -> list[str]:
        """Where a certified policy is not what was asked for."""


@dataclass(frozen=True)
class Threshold:
    """Answers a row whose score is at most `threshold`. `widths` are for answered rows and for noisy ones."""

    promise: Promise
    threshold: float
    widths: tuple[float, float]

    @classmethod
    def on(cls, evidence: Evidence, promise: Promise, threshold: float) -> "Threshold":
        answered = evidence.rows.uncertainty <= threshold
        sides = (answered, evidence.rows.familiar & ~answered)
        inside, outside = (conformal_width(evidence[side], promise.reliability) for side in sides)
        return cls(promise, threshold, (inside, outside))

    def rule(self, rows: Assessment) -> Ruling:
        accepted = rows.uncertainty <= self.threshold
        reason = reasons(len(rows), NOISY if self.promise.certified else UNCERTIFIED)
        return Ruling(accepted, reason, np.where(accepted, *self.widths))

    def hits(self, rows: Assessment, y: Array) -> Array:
        return self.promise.kept(y, rows.prediction)


def conformal_width(evidence: Evidence, level: float) -> float:
    """The half-width, in units of each row's scale, that holds a share `level` of true values."""
    ratios = np.abs(evidence.y - evidence.rows.prediction) / evidence.rows.scale
    rank = ceil((len(ratios) + 1) * level - 1e-9)
    return float(np.sort(ratios)[rank - 1]) if rank <= len(ratios) else inf
