"""Reading the joblib files from before release 0.3, which name classes and attributes as their code did.

Each of demur's objects is read as a stand-in, which turns into today's part as soon as it has its attributes.
"""

import inspect
import os
import pickle
from typing import Any

from joblib.numpy_pickle import NumpyUnpickler
from joblib.numpy_pickle_utils import _validate_fileobject_and_memmap

from demur.deploy.storage import version1, version2
from demur.deploy.storage.parts import PARTS, fields_of
from demur.solvers.sparse import Sparse
from demur.tables.encoded import Reason
from demur.tables.records import Records

_UNCHANGED = {kind.__name__: kind for kind in (Sparse, Reason, Records)}
_PARTS = version1.PART_OF_CLASS | {
    "AdaptiveRegressor": "adaptive", "Additive": "additive", "Anchor": "anchor", "Assessment": "assessment",
    "Band": "band", "Binomial": "binomial", "Bloom": "bloom", "Causes": "causes", "Correction": "correction",
    "Counted": "counted", "DirectionalKernel": "directional_kernel", "Effect": "effect",
    "Evidence": "evidence", "Examples": "examples", "Extended": "extended", "Fitted": "fitted",
    "Follower": "follower", "History": "history", "Kept": "kept", "Ledger": "ledger", "Limit": "limit",
    "LimitChecker": "limit_checker", "LimitPromise": "limit_promise", "Margins": "margins", "Model": "model",
    "OwnPredictor": "predictor", "PassOrFail": "pass_or_fail", "PerSegment": "per_segment", "Pool": "pool",
    "Ranking": "ranking", "Scorer": "scorer", "Seen": "seen", "Segmented": "segmented",
    "Segments": "segments", "Several": "several", "Spell": "spell", "Stream": "stream", "Survey": "survey",
    "Targets": "targets", "Threshold": "threshold", "Tracker": "tracker", "Window": "window",
    "WrappedPredictor": "wrapped",
}  # fmt: skip
# The fields that 0.2 added under another name than their attribute's.
_FIELDS = {
    ("selective", "parts_"): "fitted", ("limit_checker", "parts_"): "fitted",
    ("fitted", "certifier"): "request", ("error_scale", "names"): "signals", ("examples", "y"): "truth",
    ("evidence", "y"): "truth", ("history", "y"): "levelled", ("seen", "bloom"): "filter",
    ("fitted", "seen"): "seen",
}  # fmt: skip


class _StandIn:
    part_of_release_1 = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        name = type(self).__name__
        state = {key: value for key, value in state.items() if key != "_sklearn_version"}
        if name not in _PARTS:  # the first release's Calibration, which the estimator takes apart
            vars(self).update(state)
            return
        routing = state.pop("_metadata_request", None)
        part = version1.convert(name, state) if self.part_of_release_1 else _convert(_PARTS[name], state)
        vars(self).update(vars(part), **{"_metadata_request": routing} if routing else {})
        self.__class__ = type(part)


def _convert(part: str, state: dict[str, Any]) -> Any:
    known, fields = fields_of(part), dict[str, Any]()
    if "arguments" in known:
        parameters = inspect.signature(PARTS[part].kind).parameters
        fields = {"arguments": {key: state.pop(key) for key in parameters if key in state}, "extras": {}}
    for key, value in state.items():
        field = _FIELDS.get((part, key)) or version1.field_for(key, known)
        if field:
            fields[field] = value
        elif "extras" in fields and key[0] != "_":
            fields["extras"][key] = value
    return version2.convert(part, fields)


class _Unpickler(NumpyUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("demur."):
            return super().find_class(module, name)
        if name in _UNCHANGED:
            return _UNCHANGED[name]
        if name not in _PARTS and name != "Calibration":
            raise pickle.UnpicklingError(f"it holds a {name}, which is no part of a model")
        return type(name, (_StandIn,), {"part_of_release_1": module.startswith("demur.selective.")})


def load_pickle(path: str | os.PathLike[str]) -> Any:
    """This runs whatever code the file names."""
    with open(path, "rb") as raw, _validate_fileobject_and_memmap(raw, os.fspath(path), None) as (file, _):
        return _Unpickler(os.fspath(path), file, ensure_native_byte_order=True).load()
