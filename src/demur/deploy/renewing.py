"""The rows from which a model is renewed: those that first trained it, and those of a store or a file."""

from dataclasses import replace

import numpy as np

from demur._utils import Foreign
from demur._utils.options import option
from demur.deploy.store.codec import columns_for, rows_of, table_of
from demur.deploy.store.records import LabelledRecord
from demur.estimators.certified import Certified
from demur.estimators.renewal import Renewal, renewed
from demur.estimators.state import State, labelled_for
from demur.tables.batch import Batch
from demur.tables.columns.names import fold
from demur.tables.columns.roles import read_keys
from demur.tables.frames import as_rows
from demur.tables.source import is_readable
from demur.tables.truth import Truth


def record_of(state: State, X: Foreign, y: Foreign, time: float, fair: bool) -> LabelledRecord:
    """Labelled rows as a store would hold them."""
    truth = labelled_for(state, X := as_rows(X), y, gaps=True).truth
    rows = [row for row, known in zip(rows_of(state.models[0].schema, X), truth.known, strict=True) if known]
    return LabelledRecord(rows, truth[truth.known], np.full(len(rows), time), np.full(len(rows), fair))


def renewal_from(
    model: Foreign, record: LabelledRecord, since: float | None, X: Foreign, y: Foreign
) -> Renewal:
    """`since` is when the world changed, if it has. X and y are the first training rows, or None."""
    if not isinstance(model, Certified):
        raise ValueError("An adaptive model learns each label as it comes, and needs no refit.")
    if (X is None) != (y is None):
        raise ValueError("Give the first training rows as both X and y, or leave out both.")
    if not record.rows:
        raise ValueError(
            "No decided row has a true value yet. Give some with `demur label` or Monitor.label."
        )
    state, parts = model.state_, [record]
    if X is not None:  # they were no sample of a pool
        parts.insert(0, record_of(state, X, y, -np.inf, fair=not state.heads[0].evidence.pool))
    rows = [row for part in parts for row in part.rows]
    table, group = table_of(rows, columns_for(state, rows)), state.origin.group
    if (group and fold(group) not in map(fold, table.column_names)) or (
        not group and state.heads[0].relations.needs_groups
    ):
        raise ValueError(
            f"The model was fitted with {option('groups')}, and these rows do not say theirs. Send that "
            "column with each row that is decided, or fit again to the labelled rows with their groups."
        )
    groups, times = read_keys(table, group) if group else None, np.concatenate([part.time for part in parts])
    if not (schema := state.models[0].schema).named and schema.columns[0].kind == "number":
        numbers = [table[column.name] for column in schema.columns]
        table = np.column_stack(numbers) if all(str(c.type) == "double" for c in numbers) else table
    ends = (np.concatenate([getattr(part.truth, end) for part in parts]) for end in ("value", "other_end"))
    fair = np.concatenate([part.fair for part in parts])
    batch = Batch(table, group=groups, position=np.arange(len(rows)), train_only=~fair)
    batch = batch.with_truth(Truth.between(*ends))
    readable = is_readable(state.models[0].read(batch.table))
    batch, times = batch[readable], times[readable]
    changed = None if since is None else int(np.count_nonzero(times < since))
    return renewed(model, replace(batch, position=np.arange(len(batch))), int(np.isinf(times).sum()), changed)
