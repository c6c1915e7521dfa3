"""From stored parts to objects. A fitted estimator decides without scikit-learn, until it needs it."""

import inspect
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from demur._utils.portable import Portable
from demur.deploy.modelfile.packing import ROUTED, Stored, UnknownPartError
from demur.deploy.modelfile.parts import PARTS, attributes_of, class_at
from demur.solvers.trees.forest import Packed


def build(part: Stored) -> Any:
    """Make a part through its constructor, which checks its arguments and supplies those that are absent."""
    name, fields = part.name, part.fields
    if name not in PARTS:
        raise UnknownPartError(name[:60])
    attributes, is_estimator = attributes_of(name), "arguments" in PARTS[name].fields
    settings = [fields.pop(key, {}) for key in ("arguments", "extras", "requests") if is_estimator]
    if unknown := fields.keys() - attributes.keys():
        raise UnknownPartError(f"{name}.{min(unknown)}"[:60])
    state = {attributes[field]: value for field, value in fields.items()}
    if not is_estimator:
        return Packed(**state).unpacked() if (kind := PARTS[name].kind) is Packed else kind(**state)
    unfitted = partial(_estimator, name, *settings)
    estimator = _deferred(name)(unfitted) if state and "sklearn" not in sys.modules else unfitted()
    vars(estimator).update(state)
    return estimator


def _estimator(name: str, arguments: dict[str, Any], extras: dict[str, Any], requests: dict[str, Any]) -> Any:
    from sklearn import config_context

    estimator = (kind := PARTS[name].kind)(**arguments)
    with config_context(enable_metadata_routing=True):
        for method in requests.keys() & ROUTED:
            getattr(estimator, f"set_{method}_request")(**requests[method])
    for key in extras:
        shadowed = inspect.getattr_static(kind, key, None)
        if key.startswith("__") or callable(shadowed) or hasattr(shadowed, "__get__"):
            raise ValueError(f"it replaces {kind.__name__}.{key}")
    vars(estimator).update(extras)
    return estimator


class Deferred:
    """A fitted estimator in a process that has not imported scikit-learn, which takes a second.

    It has the fitted attributes, and the methods of the class that its part `decides` with. Asked for
    anything else, it turns into the estimator itself. `isinstance` takes it for that all along.
    """

    _address: str
    __copy__ = Portable.__copy__

    def __init__(self, unfitted: Callable[[], object]) -> None:
        self._unfitted = unfitted

    def __getattr__(self, name: str) -> Any:
        return getattr(_completed(self), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return class_at(self._address) if "sklearn" in sys.modules else type(self)

    def __repr__(self) -> str:
        return repr(_completed(self))

    def __dir__(self) -> list[str]:
        return dir(_completed(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _completed(self).__reduce_ex__(protocol)


def _completed(deferred: Deferred) -> Any:
    """The same object as an instance of its public class. Threads may do this at once."""
    if unfitted := (attributes := vars(deferred)).get("_unfitted"):
        attributes.update(vars(estimator := unfitted()) | attributes)
        vars(object)["__class__"].__set__(deferred, type(estimator))
        attributes.pop("_unfitted", None)
    return deferred


@cache
def _deferred(name: str) -> type:
    part = PARTS[name]
    bases = (Deferred, class_at(part.decides)) if part.decides else (Deferred,)
    return type(part.address.rpartition(".")[2], bases, {"__module__": "demur", "_address": part.address})
