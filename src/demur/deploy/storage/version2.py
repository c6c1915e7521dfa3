"""Reading format version 2. Most later fields have defaults, and this supplies the rest."""

from dataclasses import replace
from typing import Any

import numpy as np

from demur.deploy.storage import version3
from demur.estimators.adaptive.labels import UNKNOWN
from demur.estimators.fitted import Fitted, Head
from demur.promises.policy import Target


def convert(name: str, fields: dict[str, Any]) -> Any:
    """Build today's part from one of version 2, whose own parts are built already."""
    if name == "counted":
        fields.setdefault("contents", np.full(len(fields["keys"]), UNKNOWN))
    if name == "history":
        count, total = len(fields["truth"]), fields["total"]
        fields = {"position": np.arange(total - count, total), "key": np.full(count, None)} | fields
    if name == "window":
        fields.setdefault("part", np.zeros(len(fields["score"]), dtype=np.int64))
    if isinstance(state := fields.get("fitted"), Head):
        fields["fitted"] = state = Fitted((), (state,))
    if isinstance(state, Fitted) and name == "selective":
        heads = (
            _with_aim(head, target, fields["arguments"])
            for head, target in zip(state.heads, state.names or [None], strict=True)
        )
        fields["fitted"] = replace(state, heads=tuple(heads))
    return version3.convert(name, fields)


def _with_aim(head: Head, target: object, arguments: dict[str, Any]) -> Head:
    """`retarget` kept its request in the estimator's arguments."""
    if head.policy.promise == head.first.promise:
        return head
    tolerance = arguments.get("tolerance")
    if isinstance(tolerance, dict):
        tolerance = tolerance.get(target, head.policy.promise.tolerance)
    return replace(head, aim=Target(tolerance, arguments.get("coverage"), head.policy.promise.reliability))
