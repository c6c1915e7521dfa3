"""Regression that answers a row only under a promise about the true value."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from demur._base import Array, DemurWarning
from demur._base.checks import one_of, positive, seed_from, share
from demur.columns.schema import Schema
from demur.data.cluster import is_lazy
from demur.data.rows import Rows, group_codes
from demur.regressors.base import Regressor
from demur.regressors.blend import BlendedRegressor
from demur.selective.calibration import LEVELS, Calibration, thresholds
from demur.selective.decisions import Decisions, join
from demur.selective.declining import Declining, check_target, take
from demur.selective.foreign import ask, fit_held_out
from demur.selective.gate import Gate, lone_rows
from demur.selective.large import fit_lazy
from demur.selective.lazy import decide_lazily
from demur.selective.promise import Promise
from demur.selective.score import ErrorScale
from demur.selective.units import fingerprints, representatives, set_aside, training_units, units

_HOLDOUT_FROM = 4_000
_BATCH = 32_768
_NOISY = "noisy: the error expected on rows like this is too large for the promise"
_UNCERTIFIED = "uncertified: the model has no promise to answer under"
_KINDS = {
    "holdout": "The guarantee is exact.",
    "loo": "The guarantee is approximate: the same rows trained and calibrated the model.",
    "order": "The guarantee is approximate: it was calibrated on the latest rows, and later ones may differ.",
}


class SelectiveRegressor(Declining):
    """Answer or decline each row, so that a share `reliability` of answers is within a tolerance.

    The promise is about the long run, on rows drawn independently and like the calibration rows.

    Parameters
    ----------
    estimator : regressor, optional
        One of demur's, by default `BlendedRegressor`, or any scikit-learn regressor or pipeline, which
        gets X untouched. Wrap a fitted one in `FrozenEstimator`, and fit on rows that it has not seen.
    tolerance : float, optional
        Answer as many rows as can be certified within this distance of the true value.
    coverage : float, optional
        Or answer this share of rows, and find the tolerance. With neither, it is 0.8.
    relative : bool
        The tolerance is a share of the true value.
    reliability, confidence : float
        The share of answers within the tolerance, and the chance that the promise is true.
    rank_by : "auto", "learned", "bound", "neighbor" or callable
        What orders the rows: the expected error ("auto" too), the pointwise bound, the distance to the
        nearest training row, or your function from X to a score for each row.
    calibration : "auto", "holdout" or "loo"
        "holdout" sets rows aside, and is exact. "loo" trains on them all, and is approximate.
        "auto" is "holdout" from 4,000 independent rows.
    random_state : int

    Attributes
    ----------
    promise_ : Promise
    offers_ : list of Promise
        What `retarget` can choose from, by ascending coverage. They hold all at once.
    threshold_ : float
        A row is answered if its `uncertainty` is at most this.
    estimator_ : the fitted regressor
    """

    _calibration: Calibration

    def __init__(
        self,
        estimator: Any = None,
        *,
        tolerance: float | None = None,
        coverage: float | None = None,
        relative: bool = False,
        reliability: float = 0.9,
        confidence: float = 0.95,
        rank_by: Any = "auto",
        calibration: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.tolerance = tolerance
        self.coverage = coverage
        self.relative = relative
        self.reliability = reliability
        self.confidence = confidence
        self.rank_by = rank_by
        self.calibration = calibration
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None, order: Any = None) -> Self:
        """Fit the model, learn where it errs, and certify a promise.

        Parameters
        ----------
        X : (n, d) array or frame, which may have text columns and gaps
        y : (n,) numbers
        groups : (n,) labels, optional
            Rows of one group stay together and count once. So do copies of a row.
        order : (n,) numbers or dates, optional
            The latest rows calibrate.
        """
        self.__dict__.pop("_origin", None)  # what the command line noted of an earlier training file
        if is_lazy(X):
            fit_lazy(self, X, y, groups, order)
            return self
        schema, y = self._learn_schema(X, y)
        return self._fit(schema, X, y, groups, order)

    def calibrate(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Certify the promise anew, in place, on fresh rows: not trained on, and not chosen by `suggest`."""
        check_is_fitted(self)
        self._check_terms()
        encoded = self._encode(X)
        y = check_target(y, len(encoded.matrix))
        codes = units(encoded.matrix, y, groups)
        fresh = ~np.isin(codes, codes[np.isin(fingerprints(encoded.matrix, y), self._seen)])
        if not fresh.all():
            found = f"{(~fresh).sum()} of these {len(y)} rows, or their groups, trained the model"
            if fresh.sum() < max(1, len(y) // 10):
                raise ValueError(f"{found}. Calibrate on fresh rows.")
            warnings.warn(f"{found}, and are left out of the calibration.", DemurWarning, stacklevel=2)
        self._calibrate_on(X, y, codes, np.flatnonzero(fresh), "holdout")
        return self

    def retarget(self, tolerance: float | None = None, coverage: float | None = None) -> Self:
        """Change the target in place, with no refit, to the nearest entry of `offers_` that meets it."""
        check_is_fitted(self)
        if tolerance is None and coverage is None:
            raise ValueError("Give retarget a tolerance or a coverage.")
        _check_target(tolerance, coverage)
        self.tolerance, self.coverage = tolerance, coverage
        self._commit(*self._calibration.pick(tolerance, coverage))
        return self

    def decide(self, X: Any) -> Decisions:
        """Answer or decline each row of X, each by itself.

        `lower` and `upper` are a conformal interval for the true value, at level `reliability` both
        among answered rows and among those declined as noisy.
        """
        check_is_fitted(self)
        if is_lazy(X):
            return decide_lazily(self, X)
        count = len(X if hasattr(X, "__len__") else np.asarray(X))
        if count <= _BATCH:
            return self._decide(X)
        return join(
            [self._decide(take(X, slice(start, start + _BATCH))) for start in range(0, count, _BATCH)]
        )

    @property
    def offers_(self) -> list[Promise]:
        return [promise for promise, _ in self._calibration.grid]

    def _check_terms(self) -> None:
        _check_target(self.tolerance, self.coverage)
        share("reliability", self.reliability)
        share("confidence", self.confidence)
        one_of("calibration", self.calibration, ("auto", "holdout", "loo"))
        if not callable(self.rank_by):
            one_of("rank_by", self.rank_by, ("auto", "learned", "bound", "neighbor"))

    def _new_estimator(self) -> Any:
        if self.estimator is None:
            return BlendedRegressor(random_state=self.random_state)
        if self.rank_by == "bound" and not isinstance(self.estimator, Regressor):
            raise ValueError("rank_by='bound' needs one of demur's regressors. Use rank_by='learned'.")
        return clone(self.estimator)

    def _fit(self, schema: Schema, X: Any, y: Array, groups: Any = None, order: Any = None) -> Self:
        self._check_terms()
        if order is not None and self.calibration == "loo":
            raise ValueError("order calibrates on the latest rows, so it does not go with calibration='loo'.")
        self._adopt(schema)
        rows = self._encode(X)
        y = check_target(y, len(rows))
        codes = training_units(rows.matrix, y, groups)
        few = self.calibration == "auto" and codes.max() + 1 < _HOLDOUT_FROM
        if order is None and (few or self.calibration == "loo"):
            familiar = ~lone_rows(rows.matrix) & (rows.problems == "")
            index = representatives(codes, seed_from(self.random_state))
            self._certify(y, *self._train(X, rows.matrix, y, codes), familiar, index, "loo")
            return self
        train, held = self._set_aside(X, codes, order)
        part = take(X, train)
        self._train(part, self._encode(part).matrix, y[train], group_codes(codes[train]))
        self._calibrate_on(X, y, codes, held, "holdout" if order is None else "order")
        return self

    def _set_aside(self, X: Any, codes: Array, order: Any = None) -> tuple[Array, Array]:
        """The training and the calibration rows. What counts as familiar is learned again from the first."""
        aside = set_aside(codes, order, seed_from(self.random_state))
        train, held = np.flatnonzero(~aside), np.flatnonzero(aside)
        self._adopt(self._schema.narrowed(take(X, train)))
        return train, held

    def _train(self, X: Any, matrix: Array, y: Array, codes: Array) -> tuple[Array, Array, Array]:
        """Fit the estimator and the score. Return each row's out-of-sample prediction, score and scale."""
        rows, estimator = Rows(matrix, y, np.ones(len(y))), self._new_estimator()
        if isinstance(estimator, Regressor):
            signals = estimator._fit_held_out(rows, codes)
        else:
            signals = fit_held_out(estimator, X, y, codes, seed_from(self.random_state))[:, None]
        self.estimator_ = estimator
        return signals[:, 0], *self._fit_score(X, rows, signals, codes)

    def _fit_score(self, X: Any, rows: Rows, signals: Array, groups: Array) -> tuple[Array, Array]:
        """Learn the gate and the score. Return each row's out-of-sample score and scale."""
        size = 50_000 if self.rank_by == "neighbor" else 2_000
        self._gate, distance = Gate.learn(rows.X, self._schema, groups, size)
        hints = np.column_stack([signals, distance])
        self._error_scale, scale = ErrorScale.learn(rows, hints, groups, seed_from(self.random_state))
        score = self._rank(X, np.ones(len(rows), dtype=bool), signals, distance, scale)
        self._ladder, self._seen = thresholds(score, LEVELS), np.unique(fingerprints(rows.X, rows.y))
        return score, scale

    def _rank(self, X: Any, clear: Array, signals: Array, distance: Array, scale: Array) -> Array:
        if callable(self.rank_by):
            return ask(self.rank_by, X, clear)
        if self.rank_by == "neighbor":
            return distance
        if self.rank_by == "bound":
            # The bound is √leverage times one constant for all rows, which can be infinite.
            return np.sqrt(signals[:, 1])
        if self.relative:
            return scale / np.maximum(np.abs(signals[:, 0]), 1e-6 * scale)
        return scale

    def _assess(self, X: Any) -> tuple[Array, Array, Array, Array]:
        """Each row's prediction, score and scale, and the reason that it is unfamiliar, or ""."""
        rows = self._encode(X)
        matrix, problems = rows.matrix, rows.problems
        if not len(matrix):
            return np.zeros(0), np.zeros(0), np.zeros(0), problems
        matrix = np.clip(matrix, -1e100, 1e100)  # such a row is declined anyway, and must not overflow
        if isinstance(self.estimator_, Regressor):
            signals = self.estimator_._signals(matrix)
        else:
            signals = ask(self.estimator_.predict, X, problems == "")[:, None]
        distance, joint = self._gate.inspect(matrix)
        scale = self._error_scale(matrix, np.column_stack([signals, distance]))
        score = self._rank(X, problems == "", signals, distance, scale)
        joint[np.isinf(signals).any(axis=1) & (joint == "")] = "unfamiliar: outside the training rows' span"
        return signals[:, 0], score, scale, np.where(problems == "", joint, problems)

    def _calibrate_on(self, X: Any, y: Array, codes: Array, held: Array, kind: str) -> None:
        prediction, score, scale, problems = self._assess(take(X, held))
        index = representatives(codes[held], seed_from(self.random_state))
        self._certify(y[held], prediction, score, scale, problems == "", index, kind)
        self._calibration = replace(self._calibration, index=held[index])

    def _certify(
        self,
        y: Array,
        prediction: Array,
        score: Array,
        scale: Array,
        familiar: Array,
        index: Array,
        kind: str,
    ) -> None:
        note = _KINDS[kind] + " Groups and copies of a row count once." * (len(index) < 0.99 * len(y))
        terms = (float(self.reliability), float(self.confidence), kind == "holdout", bool(self.relative))
        draft = Promise(np.inf, 0.0, *terms, rows=len(index), note=note)
        self._calibration = Calibration(
            y[index],
            prediction[index],
            score[index],
            scale[index],
            familiar[index],
            index,
            self._ladder,
            draft,
        )
        self._commit(*self._calibration.certify(self.tolerance, self.coverage))

    def _commit(self, promise: Promise, threshold: float) -> None:
        self.promise_, self.threshold_, self._widths = promise, threshold, self._calibration.widths(threshold)
        if not promise.certified:
            warnings.warn(str(promise), DemurWarning, stacklevel=4)

    def _predict(self, X: Any) -> Array:
        matrix = self._encode(X).matrix
        if not len(matrix):
            return np.zeros(0)
        if isinstance(self.estimator_, Regressor):
            return self.estimator_._predict(np.clip(matrix, -1e100, 1e100))
        return ask(self.estimator_.predict, X, np.ones(len(matrix), dtype=bool))

    def _decide(self, X: Any) -> Decisions:
        prediction, score, scale, reason = self._assess(X)
        familiar = reason == ""
        accepted = familiar & (score <= self.threshold_)
        reason[familiar & ~accepted] = _NOISY if self.promise_.certified else _UNCERTIFIED
        half = np.where(familiar, np.where(accepted, *self._widths) * scale, np.inf)
        answer, score = np.where(accepted, prediction, np.nan), np.where(familiar, score, np.inf)
        return Decisions(answer, accepted, reason, score, prediction - half, prediction + half)


def _check_target(tolerance: float | None, coverage: float | None) -> None:
    if tolerance is not None and coverage is not None:
        raise ValueError("Give a tolerance or a coverage, not both: each one settles the other.")
    if tolerance is not None:
        positive("tolerance", tolerance)
    if coverage is not None:
        share("coverage", coverage, whole=True)
