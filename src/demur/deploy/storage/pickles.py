"""The state of a pickled estimator: the model file's tree and bytes, beside whatever is not demur's."""

import json
from functools import cached_property
from typing import Any

import numpy as np

from demur.deploy.storage.migrations import VERSION, check_version, restored
from demur.deploy.storage.parts import attributes_of, part_name
from demur.deploy.storage.state import Packer, Unpacker

_FORMAT = "demur format"


def state_of(estimator: object) -> dict[str, Any]:
    """A subclass is packed as the class of demur's that it extends."""
    name = next(filter(None, map(part_name, type(estimator).__mro__)), None)
    if name is None:
        return dict(vars(estimator))
    packer, packed = Packer(), {*attributes_of(name).values(), "_metadata_request"}
    tree = json.dumps({"part": [name, packer.fields(name, estimator, name)]})
    private = {
        key: value
        for key, value in vars(estimator).items()
        if key[0] == "_" and key not in packed and not _is_cache(type(estimator), key)
    }
    data = np.frombuffer(b"".join(packer.chunks), np.uint8)
    foreign = list(packer.foreign.values())
    return {_FORMAT: VERSION, "tree": tree, "data": data, "foreign": foreign, "private": private}


def _is_cache(kind: type, attribute: str) -> bool:
    return isinstance(getattr(kind, attribute, None), cached_property)


def attributes_from(state: dict[str, Any]) -> dict[str, Any]:
    if _FORMAT not in state:
        return state
    version = check_version(state[_FORMAT], "This pickle")
    stored = Unpacker(np.array(state["data"]), state["foreign"])(json.loads(state["tree"]))
    return {**vars(restored(stored, version)), **state["private"]}
