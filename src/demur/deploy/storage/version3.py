"""Reading format version 3. Most later fields have defaults, and this supplies the rest."""

from dataclasses import replace
from typing import Any

import numpy as np

from demur.deploy.storage.state import build
from demur.estimators.model import Model
from demur.promises.binomial import Binomial
from demur.promises.segmented import Segmented
from demur.tables.columns.cells import label
from demur.tables.columns.column import ENTITY, checksum
from demur.tables.links import SharedValues
from demur.tables.relations import Relations

_MARGIN = 2.5  # by which each p-value was multiplied, where a model's own held-out results calibrated it


def convert(name: str, fields: dict[str, Any]) -> Any:
    """Build today's part from one of version 3, whose own parts are built already."""
    if name == "evidence":
        fields.pop("held_out", None)
        if "entities" in fields["assumptions"]:
            fields["once"] = ("entity",)
    if name == "fitted":
        evidence = fields["evidence"]
        fields["relations"] = Relations(
            fields.pop("seen"),
            fields.pop("calibrated", ()),
            _entities(fields["model"]),
            needs_groups="groups" in evidence.assumptions and bool(evidence.size.max(initial=1) > 1),
        )
        if "loo" in evidence.assumptions:
            fields["request"] = _as_cautious(fields["request"])
    return build(name, fields)


def _entities(model: Model) -> tuple[SharedValues, ...]:
    """Each column of entities counted once. Only the offsets say which of them trained the model."""
    links = []
    for i, column in enumerate(model.schema.columns):
        if column.role == ENTITY:
            levels = model.offsets.levels if model.offsets and model.offsets.column == i else ()
            known = np.array([checksum(label(level)) for level in levels]).reshape(-1, 1)
            links.append(replace(SharedValues.of(model.schema, (i,)), known=known))
    return tuple(links)


def _as_cautious(request: Any) -> Any:
    """The offers that `retarget` finds in such evidence keep their margin, by a smaller chance of error."""
    if isinstance(request, Segmented):
        return replace(request, request=_as_cautious(request.request))
    if isinstance(request, Binomial):
        return replace(request, own_share=1 - (1 - request.own_share) / _MARGIN)
    return request
