"""A column of entities: it groups the rows, and gives each entity that training had an offset of its own."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from demur._utils import Array, Foreign
from demur.solvers.rows import group_codes
from demur.tables.batch import Batch
from demur.tables.columns.cells import label
from demur.tables.columns.entities import FEWEST, NAMELESS, entity_labels, is_nested
from demur.tables.columns.infer import as_entity
from demur.tables.columns.schema import Schema

_LEAST_SHARE = 0.05  # of the errors' variance, for which offsets are worth having


def settle_entities(schema: Schema, batch: Batch, wanted: bool) -> Schema:
    """Keep the columns of entities that fit into one grouping, and read the others as categories.

    Patients within hospitals are held out by hospital. Patients who each see many doctors cannot be held out
    by both, and the groups that the user gave come first.
    """
    if not wanted:
        return schema.without_entities(batch.table)
    if batch.group is not None:
        schema = schema.with_columns(_spelling_the_groups(schema, batch))
    labels = {i: entity_labels(schema.cells(batch.table, i), batch.position) for i in schema.entities}
    if not labels:
        return schema
    outer = min(labels.values(), key=lambda cells: len(set(cells))) if batch.group is None else batch.group
    kept = [i for i, inner in labels.items() if is_nested(inner, outer) or is_nested(outer, inner)]
    schema = schema.without_entities(batch.table, kept)
    return (
        schema if any(column.features for column in schema.columns) else schema.without_entities(batch.table)
    )


def _spelling_the_groups(schema: Schema, batch: Batch) -> dict[int, Foreign]:
    """The categories that are the groups over again.

    As features they would make every new group unfamiliar.
    """
    assert batch.group is not None
    spelled, others = {}, sum(bool(column.features) for column in schema.columns) > 1
    for i, column in enumerate(schema.columns):
        if others and column.kind == "category" and len(column.levels) >= FEWEST:
            cells = schema.cells(batch.table, i)
            if is_nested(entities := entity_labels(cells, batch.position), batch.group) and is_nested(
                batch.group, entities
            ):
                spelled[i] = as_entity(cells)
    return spelled


def grouped(schema: Schema, batch: Batch) -> Batch:
    """The rows, in the groups of their coarsest column of entities unless their own groups are coarser."""
    if not schema.entities:
        return batch
    index = min(schema.entities, key=lambda i: schema.columns[i].width or 0)
    if (cells := schema.optional_cells(batch.table, index)) is None:
        return batch
    labels = entity_labels(cells, batch.position)
    if batch.group is not None and is_nested(labels, batch.group):
        return batch
    return replace(batch, group=labels)


@dataclass(frozen=True)
class Offsets:
    """A random intercept: what is added to the prediction for each entity of the schema's `column`."""

    column: int
    levels: tuple[str, ...]
    shifts: Array

    @classmethod
    def learn(cls, schema: Schema, batch: Batch, held_out: Array, fitted: Array) -> "Offsets | None":
        """From the predictions for the training rows: with their entity `held_out`, and as `fitted`.

        The first errors say how far an entity's mean error can be trusted. The offset is that share of the
        second ones, so that it adds nothing that the model has learned already.
        """
        index = max(schema.entities, key=lambda i: schema.columns[i].width or 0)
        labels, y = entity_labels(schema.cells(batch.table, index), batch.position), batch.rows.y
        codes, errors = group_codes(labels), y - held_out
        sizes = np.bincount(codes)
        means = np.bincount(codes, errors) / sizes
        within = np.square(errors - means[codes]).sum() / max(len(codes) - len(sizes), 1)
        between = errors.var() - within
        if len(codes) - len(sizes) < FEWEST or between <= _LEAST_SHARE * errors.var():
            return None
        shifts = np.bincount(codes, y - fitted) * between / (sizes * between + within)
        levels = labels[np.unique(codes, return_index=True)[1]]
        named = np.array([level[0] != NAMELESS for level in levels], dtype=bool)
        return cls(index, tuple(levels[named]), shifts[named])

    @cached_property
    def _by_level(self) -> dict[str, float]:
        return dict(zip(self.levels, self.shifts.tolist(), strict=True))

    def __call__(self, schema: Schema, batch: Batch) -> Array:
        """0 for a new entity, and for every row of a table that lacks the column."""
        if (cells := schema.optional_cells(batch.table, self.column)) is None:
            return np.zeros(len(batch))
        texts, codes = cells.distinct
        return np.array([self._by_level.get(label(text), 0.0) for text in texts])[codes]
