"""Reading the joblib files from before release 0.3, which name classes and attributes as their code did.

Each of demur's objects is read as a `Stored` part. An estimator, which may lie within a user's own, is then
migrated with all that it holds.
"""

import os
import pickle
from typing import Any

from joblib.numpy_pickle import NumpyUnpickler
from joblib.numpy_pickle_utils import _validate_fileobject_and_memmap

from demur.deploy.modelfile.migrations import PART_OF_CLASS, from_1, of_attributes, restored
from demur.deploy.modelfile.packing import Stored
from demur.solvers.sparse import Sparse
from demur.tables.encoded import Reason
from demur.tables.frames import Records

_UNCHANGED = {kind.__name__: kind for kind in (Sparse, Reason, Records)}
_PARTS = PART_OF_CLASS | {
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


class _StandIn(Stored):
    of_release_1 = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        name = type(self).__name__
        state = {key: value for key, value in state.items() if key != "_sklearn_version"}
        routing, part = state.pop("_metadata_request", None), _PARTS.get(name)
        stored = from_1(Stored(name, state)) if self.of_release_1 or not part else of_attributes(part, state)
        if "arguments" not in stored.fields:
            vars(self).update(vars(stored))
            return
        estimator = restored(stored, 2)
        vars(self).update(vars(estimator), **{"_metadata_request": routing} if routing else {})
        self.__class__ = type(estimator)


class _Unpickler(NumpyUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("demur."):
            return super().find_class(module, name)
        if name in _UNCHANGED:
            return _UNCHANGED[name]
        if name not in _PARTS and name != "Calibration":
            raise pickle.UnpicklingError(f"it holds a {name}, which is no part of a model")
        return type(name, (_StandIn,), {"of_release_1": module.startswith("demur.selective.")})


def load_pickle(path: str | os.PathLike[str]) -> Any:
    """This runs whatever code the file names."""
    with open(path, "rb") as raw, _validate_fileobject_and_memmap(raw, os.fspath(path), None) as (file, _):
        return _Unpickler(os.fspath(path), file, ensure_native_byte_order=True).load()
