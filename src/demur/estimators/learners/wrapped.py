"""A user's own estimator as a learner. It sees the table's own cells, in the training table's columns."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from weakref import WeakValueDictionary

import numpy as np
import scipy
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from demur._utils import Array, Foreign
from demur.estimators.learners.learner import HeldOutFit, Training, ask
from demur.solvers.rows import Rows, Signals, folds, group_codes, others, sample_positions
from demur.solvers.trees.forest import grow_forest
from demur.tables.batch import Batch
from demur.tables.columns.schema import Schema
from demur.tables.frames import in_fitted_order, take, unmasked

# Getting weights and groups to the parts of a user's own estimator, by scikit-learn's metadata routing.

_WEIGHT = "sample_weight"


def fitted(template: Foreign, X: Foreign, y: Array, weight: Array | None, groups: Array | None) -> Foreign:
    """A fitted copy. Its regressors and scorers get the weights, and its splitters the groups."""
    estimator, direct = clone(template), _weight_argument(template)
    given = {} if weight is None else {_WEIGHT: weight}
    if given and not takes_weights(template):
        raise ValueError(f"{type(template).__name__} takes no sample_weight. Leave the weights out.")
    if groups is not None and (_consumes(template, "groups") or _splits_by_group(template)):
        given["groups"] = groups
    if given and _is_unrouted_search(template):
        with config_context(enable_metadata_routing=False):
            return estimator.fit(X, y, **given)
    # Not every estimator supports routing, so it is used only where nothing else will do.
    if not given or (direct and "groups" not in given and not get_config()["enable_metadata_routing"]):
        estimator.fit(X, y, **{str(direct): weight} if given else {})
        return estimator
    with config_context(enable_metadata_routing=True):
        if weight is not None:
            _request_weights(estimator)
        estimator.fit(X, y, **given)
    _forget_requests(estimator, set())
    return estimator


def _forget_requests(value: object, seen: set[int]) -> None:
    """A request points back at its owner, and a model file cannot hold such a loop."""
    if id(value) in seen or isinstance(value, FrozenEstimator | type):
        return
    seen.add(id(value))
    if isinstance(value, BaseEstimator) or type(value).__module__.startswith("sklearn.metrics"):
        vars(value).pop("_metadata_request", None)
        value = vars(value)
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = np.asarray(value).ravel().tolist()
    if isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            _forget_requests(inner, seen)


def takes_weights(template: Foreign) -> bool:
    if _weight_argument(template):
        return True
    if _is_unrouted_search(template):
        return _weight_argument(template.estimator) == _WEIGHT
    with config_context(enable_metadata_routing=True):
        _request_weights(estimator := clone(template))
    regressors = [part for part in _parts(estimator) if hasattr(part, "predict")]
    return _consumes(estimator, _WEIGHT) and any(
        has_fit_parameter(regressor, _WEIGHT) for regressor in regressors
    )


def _splits_by_group(template: Foreign) -> bool:
    """A pipeline does not report the groups that its transformers' splitters want."""
    splitters = (getattr(part, "cv", None) for part in _parts(template))
    return any(get_routing_for_object(splitter).consumes("split", ["groups"]) for splitter in splitters)


def _is_unrouted_search(template: Foreign) -> bool:
    """Whether it is a search over an estimator that has no routing. It then passes on what it is given."""
    from sklearn.model_selection import GridSearchCV, RandomizedSearchCV

    try:
        if isinstance(template, GridSearchCV | RandomizedSearchCV):
            get_routing_for_object(template)
    except NotImplementedError:
        return True
    return False


def _weight_argument(estimator: Foreign) -> str | None:
    """The name by which its `fit` takes weights with no routing, if it does."""
    if isinstance(estimator, FrozenEstimator) or not hasattr(estimator, "steps"):
        return _WEIGHT if has_fit_parameter(estimator, _WEIGHT) else None
    name, last = estimator.steps[-1]
    inner = _weight_argument(last)
    return inner and f"{name}__{inner}"


def _consumes(estimator: Foreign, name: str) -> bool:
    with config_context(enable_metadata_routing=True):
        try:
            return has_fit_parameter(estimator, name) or bool(
                get_routing_for_object(estimator).consumes("fit", [name])
            )
        except NotImplementedError:
            return False


def _parts(value: object) -> Iterator[Foreign]:
    """An estimator and all those in it, a search's candidates included. A frozen one is never fitted."""
    if isinstance(value, BaseEstimator) and not isinstance(value, FrozenEstimator):
        yield value
        value = value.get_params(deep=False)
    if isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _parts(inner)


def _request_weights(estimator: Foreign) -> None:
    """Settle each request that the user has left open: a transformer gets no weights, and the rest do."""
    for part in list(_parts(estimator)):
        for method in ("fit", "score"):
            ask = getattr(part, f"set_{method}_request", None)
            if ask and _WEIGHT in signature(ask).parameters and _is_open(part, method):
                ask(sample_weight=hasattr(part, "predict"))
        if isinstance(scoring := getattr(part, "scoring", None), Mapping):
            part.scoring = {name: _weighed(scorer) for name, scorer in scoring.items()}
        elif isinstance(scoring, list | tuple | set):
            part.scoring = {name: _weighed(name) for name in scoring}
        elif scoring is not None or type(part).__name__ == "RFECV":  # which scores by no estimator's request
            part.scoring = _weighed(scoring or "r2")


def _is_open(part: Foreign, method: str) -> bool:
    asked = getattr(part, "_metadata_request", None)
    return asked is None or getattr(asked, method).requests.get(_WEIGHT) is None


def _weighed(scoring: Foreign) -> Foreign:
    scorer = deepcopy(get_scorer(scoring))
    if (
        hasattr(scorer, "set_score_request")
        and get_routing_for_object(scorer).score.requests.get(_WEIGHT, False) is None
    ):
        scorer.set_score_request(sample_weight=True)
    return scorer


# A user's own estimator as a learner. It sees the table's own cells, in the training table's columns.


def _predict(estimator: Foreign, X: Foreign) -> Foreign:
    # A frozen model was trained elsewhere, perhaps with its columns in another order.
    named = hasattr(estimator, "feature_names_in_")
    return estimator.predict(unmasked(in_fitted_order(estimator, X) if named else X))


@dataclass(frozen=True)
class Probe:
    """A few training rows, and what an estimator said of them under these `versions` of its libraries."""

    table: Foreign
    predictions: Array
    tolerance: float
    versions: tuple[str, ...]

    @classmethod
    def taken(cls, estimator: Foreign, batch: Batch) -> "Probe | None":
        """None if the estimator does not repeat itself, as one that samples does not."""
        table, tolerance = (
            take(batch.table.given, sample_positions(len(batch), 8, 0)),
            1e-3 * float(batch.y.std()),
        )
        first, second = (np.asarray(_predict(estimator, table), float).ravel() for _ in range(2))
        probe = cls(table, first, tolerance, _versions(estimator))
        _checked[id(probe)] = probe
        return probe if np.array_equal(first, second) else None

    def check(self, estimator: Foreign) -> None:
        """Refuse to go on if the estimator says otherwise here."""
        if id(self) in _checked:
            return
        answers = np.asarray(_predict(estimator, self.table), float).ravel()
        if not np.allclose(answers, self.predictions, rtol=1e-6, atol=self.tolerance):
            changed = [
                pinned for pinned in self.versions if pinned not in _versions(estimator)
            ] or self.versions
            raise ValueError(
                f"The {type(estimator).__name__} in this model does not predict here what it did when it was "
                "fitted, so the promise would not hold. Restore the code that it calls, with: "
                f"pip install {' '.join(changed)}, or fit the model again."
            )
        _checked[id(self)] = self


# Kept apart from the probes themselves, so that no copy carries a verdict to another machine.
_checked = WeakValueDictionary[int, Probe]()


def _versions(estimator: Foreign) -> tuple[str, ...]:
    parts = [estimator, *estimator.get_params().values()]
    modules = {type(part).__module__.partition(".")[0] for part in parts if hasattr(part, "fit")} | {
        "sklearn"
    }
    versions = {name: getattr(sys.modules.get(name), "__version__", "") for name in sorted(modules)}
    return tuple(
        f"{name.replace('sklearn', 'scikit-learn')}=={version}"
        for name, version in versions.items()
        if version
    )


@dataclass(frozen=True)
class WrappedPredictor:
    estimator: Foreign
    probe: Probe | None = None
    reads_table = True

    def predict(self, batch: Batch) -> Array:
        return self._ask(batch, np.ones(len(batch), dtype=bool))

    def signals(self, batch: Batch, leverage: bool) -> Signals:
        return {"prediction": self._ask(batch, batch.encoded.faults == 0)}

    def _ask(self, batch: Batch, wanted: Array) -> Array:
        if self.probe:
            self.probe.check(self.estimator)
        return ask(partial(_predict, self.estimator), batch.table.given, wanted)

    def assumptions(self, batch: Batch) -> tuple[str, ...]:
        inside = [self.estimator, *self.estimator.get_params().values()]
        if not any(isinstance(part, FrozenEstimator) and hasattr(part, "predict") for part in inside):
            return ()
        batch = batch[(batch.encoded.faults == 0) & ~batch.truth.censored]
        batch = batch[sample_positions(len(batch), 2000, 0)]
        if len(batch) > 9 and _has_memorised(batch, self.predict(batch)):
            raise ValueError(
                "The frozen model seems to have been trained on these rows: it follows their noise. "
                "A promise from them would be false. Give rows that it has not seen, or pass it "
                "unfitted."
            )
        return ("frozen",)


def _has_memorised(batch: Batch, prediction: Array) -> bool:
    """Whether a model seems to have been trained on these rows.

    It then has next to no error, or it leans towards each row's own noise: where it departs from what it
    predicts for the neighbouring rows, the true value lies further still the same way.
    """
    errors = batch.y - prediction
    if (np.abs(errors) <= 1e-4 * batch.y.std()).mean() > 0.95:
        return True
    rows = Rows(batch.X, prediction, np.ones(len(errors)))
    lean = prediction - grow_forest(rows, np.arange(len(rows)), trees=60, min_leaf=2)[1]
    if not (np.ptp(lean) and np.ptp(errors)):
        return False
    return bool(scipy.stats.spearmanr(lean, errors).statistic > 0.3 + 2 / np.sqrt(len(errors)))


@dataclass(frozen=True)
class WrappedLearner:
    template: Foreign

    @property
    def weighs(self) -> bool:
        return takes_weights(self.template)

    def check(self, schema: Schema) -> None:
        """It may read columns that demur cannot."""

    def pinned(self, schema: Schema) -> list[int]:
        return []

    def takes_new_levels(self, schema: Schema, batch: Batch, column: int) -> bool:
        """An encoder may refuse them, which only a try can show."""
        batch = batch[sample_positions(len(batch), 2000, 0)]
        levels = schema.cells(batch.table, column).distinct[1]
        batch, new = replace(batch, table=schema.arranged(batch.table)), levels == levels[0]
        try:
            with warnings.catch_warnings(action="ignore"):
                self._fitted(batch[~new]).predict(batch[new])
        except (ValueError, KeyError):
            return False
        return True

    def fit(self, training: Training) -> HeldOutFit:
        batch = training.batch
        training.warn_if_sampled(self.template, len(batch))
        predictions = np.empty(len(batch))
        for test in folds(training.units.codes, 5, training.seed):
            predictions[test] = self._fitted(batch[others(len(batch), test)]).predict(batch[test])
        estimator = self._fitted(batch).estimator
        predictor = WrappedPredictor(estimator, Probe.taken(estimator, batch))
        return HeldOutFit(predictor, np.arange(len(batch)), {"prediction": predictions})

    def _fitted(self, batch: Batch) -> WrappedPredictor:
        groups = None if batch.group is None else group_codes(batch.group)
        return WrappedPredictor(
            fitted(self.template, unmasked(batch.table.given), batch.rows.y, batch.weight, groups)
        )
