"""A model's id, by which a record of answers knows who gave them."""

import hashlib
import json

import numpy as np

from demur._utils import Array
from demur.estimators.fitted import Fitted
from demur.estimators.life import State


def model_id(state: State) -> str:
    """A hash of what a model learned, and of the promise that it decides under.

    A hash of its file would change with the file's format, and a stopped model would then start again. So
    what goes in here must stay the same from one release to the next.
    """
    facts: list[object] = [list(map(str, state.names)), state.learned]
    arrays: list[Array] = []
    for model, policy in zip(state.models, state.policies, strict=True):
        facts += [[c.name, c.kind, float(c.fill), float(c.reach)] for c in model.schema.columns]
        arrays.append(np.ravel(policy.promise.least_reliability))
        arrays.append(np.ravel(policy.promise.coverage))
        arrays.append(np.ravel(getattr(policy.promise, "tolerance", ())))
        if limit := getattr(policy.promise, "limit", None):
            arrays.append(np.array([limit.at_least, limit.at_most]))
        if model.examples and not isinstance(state, Fitted):
            arrays += [model.examples.y, model.examples.weights]
        if model.segments:
            facts.append(model.segments.name)
    for head in state.heads if isinstance(state, Fitted) else ():
        rows = head.evidence.rows
        arrays += [rows.prediction, rows.uncertainty, head.policy.rule(rows).accepted]
    digest = hashlib.sha256(json.dumps(facts).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array, "<f8").data)
    # The letter keeps a spreadsheet from reading it as a number.
    return f"m{digest.hexdigest()[:19]}"
