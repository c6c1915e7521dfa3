"""Modelling a skewed, positive target in logs: when that helps, and the way back."""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from demur._utils import Array, Foreign
from demur._utils.options import option
from demur.estimators.learners.learner import HeldOutFit, Predictor
from demur.solvers.quick import held_out_ridge, summarised
from demur.solvers.rows import Rows, Signals, group_codes, sample_positions
from demur.solvers.trees.boosting import boost
from demur.solvers.warp import Warp
from demur.tables.batch import Batch

TARGET_SCALES = ("auto", "linear", "log")
_TRIAL_ROWS, _FEWEST, _SKEW, _GAIN = 1500, 60, 0.8, 0.01
LARGEST_LOG = 300.0


@dataclass(frozen=True)
class WayBack:
    """E[y] = exp(intercept + slope·m) for a prediction m of log y. The plain exp(m) would be too low."""

    intercept: float
    slope: float

    @classmethod
    def learn(cls, held_out: Array, y: Array) -> "WayBack":
        """A gamma regression on the held-out predictions, with a prior that holds the slope near 1."""
        middle, slope = held_out.mean(), 1.0
        apart = held_out - middle
        for _ in range(5):
            ratios = _tamed(np.log(y) - slope * apart - middle)
            pull = apart @ (ratios / ratios.mean() - 1) - 20 * ratios.var() * (slope - 1)
            slope = float(np.clip(slope + pull / (apart @ apart + 20 * ratios.var() + 1e-12), 0.8, 1.2))
        return cls(
            float(np.log(_tamed(np.log(y) - slope * apart - middle).mean()) + (1 - slope) * middle), slope
        )

    def __call__(self, logs: Array) -> Array:
        return np.exp(np.clip(self.intercept + self.slope * logs, -LARGEST_LOG, LARGEST_LOG))


def _tamed(log_ratios: Array) -> Array:
    """The ratios, none so large that it alone would set their mean."""
    ratios = np.exp(log_ratios.clip(-LARGEST_LOG / 3, LARGEST_LOG / 3))
    return np.minimum(ratios, np.median(ratios) * max(np.sqrt(len(ratios)), 10))


@dataclass(frozen=True)
class FittedInLogs:
    """A `regressor_` that was fitted to log y. This predicts in the target's own units."""

    regressor_: Foreign
    way_back: WayBack

    def predict(self, X: Foreign) -> Array:
        return self.way_back(self.regressor_.predict(X))

    def __getattr__(self, name: str) -> Foreign:
        """The regressor's fitted attributes."""
        if name.startswith("_") or not name.endswith("_") or name == "regressor_":
            raise AttributeError(
                f"The target was modelled in logs. Ask regressor_ for {name}, "
                "or fit with target_scale='linear'."
            )
        return getattr(self.regressor_, name)


@dataclass(frozen=True)
class LogPredictor:
    inner: Predictor
    way_back: WayBack

    @property
    def reads_table(self) -> bool:
        return self.inner.reads_table

    @property
    def estimator(self) -> FittedInLogs:
        return FittedInLogs(self.inner.estimator, self.way_back)

    def predict(self, batch: Batch) -> Array:
        return self.way_back(self.inner.predict(batch))

    def signals(self, batch: Batch, leverage: bool) -> Signals:
        signals = self.inner.signals(batch, leverage)
        return signals | {"prediction": self.way_back(signals["prediction"])}

    def assumptions(self, batch: Batch) -> tuple[str, ...]:
        assumptions = self.inner.assumptions(batch)
        if "frozen" in assumptions:
            raise ValueError(f"A frozen model cannot be fitted to logs. Leave out {option('target_scale')}.")
        return assumptions


def from_logs(learned: HeldOutFit, logs: Array) -> HeldOutFit:
    """The same in the target's units."""
    way_back = WayBack.learn(held_out := learned.signals["prediction"], np.exp(logs))
    signals = learned.signals | {"prediction": way_back(held_out)}
    return replace(learned, predictor=LogPredictor(learned.predictor, way_back), signals=signals)


def log_floor(target_scale: str, batch: Batch, groups: Array, relative: bool, seed: int) -> float | None:
    """If the target is to be in logs, the least value to take one of. Rows beyond a sample may be smaller."""
    if target_scale == "log" and batch.y.min() <= 0:
        raise ValueError(
            f"{option('target_scale', 'log')} needs every true value above 0, "
            f"and {(batch.y <= 0).sum():,} are not. "
            "Leave it out."
        )
    if target_scale == "log" or (target_scale == "auto" and _helps(batch, groups, relative, seed)):
        return float(batch.y.min()) / 2
    return None


def _helps(batch: Batch, groups: Array, relative: bool, seed: int) -> bool:
    """Whether two quick models, one smooth and one of trees, have less held-out error in logs."""
    if batch.y.min() <= 0 or groups.max() < _FEWEST or scipy.stats.skew(batch.y / batch.y.max()) < _SKEW:
        return False
    some = sample_positions(len(batch), _TRIAL_ROWS, seed)
    rows, groups = Rows(batch.X[some], batch.y[some], np.ones(len(some))), group_codes(groups[some])
    if groups.max() < 3 or not np.ptp(rows.y):
        return False
    logs = np.log(rows.y)
    X = rows.X[:, np.argsort(-np.abs((logs - logs.mean()) @ rows.X) / rows.scaling()[1], kind="stable")[:60]]
    Z = summarised(Warp.over(X)(X), logs)
    options = {"folds": 3, "rounds": 40, "rate": 0.2, "depth": 5, "feature_share": 0.3, "seed": seed}
    predictions = []
    for target in (rows.y, logs):
        smoothed = held_out_ridge(Z, target, groups, seed)
        trees = boost(Rows(X, target, rows.w), groups, **options)[1]  # type: ignore[arg-type]
        predictions.append([trees, smoothed, (trees + smoothed) / 2])
    predictions[1] = [WayBack.learn(predicted, rows.y)(predicted) for predicted in predictions[1]]
    linear, logged = (
        np.abs((np.array(tried) - rows.y) / (rows.y if relative else 1)).mean(axis=1).min()
        for tried in predictions
    )
    return bool(logged < (1 - _GAIN) * linear)
