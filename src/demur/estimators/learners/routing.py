"""Getting weights and groups to the parts of a user's own estimator, by scikit-learn's metadata routing."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from inspect import signature

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from demur._utils import Array, Foreign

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
