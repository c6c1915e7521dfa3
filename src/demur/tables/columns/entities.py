"""Columns that name whom or what a row is about, such as a patient, where one has several rows.

Such rows are not independent, and new rows will have names that training never saw. A category is otherwise:
its levels are few or settled, and each row draws one afresh.
"""

import re

import numpy as np

from demur._utils import Array
from demur.solvers.rows import group_codes
from demur.tables.columns.cells import Cells, label
from demur.tables.columns.debris import ID_NAME

NAMELESS = "\1"  # starts the label of a row that names no entity
FEWEST = 40  # with fewer, no promise about new ones could be certified
_MOST_ROWS = 30  # for each level, on average; a shop or a district has more, and is met again
_ENTITY_NAME = re.compile(
    r"(?:patient|subject|participant|respondent|person|customer|client|user|member|student|employee|player"
    r"|donor|household|animal|mouse|rat|specimen|sample|batch|lot|wafer|serial|mrn|usubjid|subjid|ptid)"
    r"[\W_]?(?:id|no\.?|nr|num|number|code|name|key|#)?",
    re.I,
)
_REPLICATE_NAME = re.compile(
    r"(?:rep|replicate|repeat|repetition|duplicate|aliquot)[\W_]?(?:id|no|number)?", re.I
)


def is_named_as_id(name: str) -> bool:
    return bool(ID_NAME.search(name) or _ENTITY_NAME.fullmatch(name))


def counts_replicates(name: str) -> bool:
    return bool(_REPLICATE_NAME.fullmatch(name))


def entity_labels(cells: Cells, position: Array) -> Array:
    """Text that is equal for the rows of one entity. A row that names none, at `position`, is its own."""
    texts, codes = cells.distinct
    labels = np.array([label(text) for text in texts], dtype=object)[codes]
    gaps = labels == ""
    labels[gaps] = [f"{NAMELESS}{row}" for row in position[gaps]]
    return labels


def names_entities(cells: Cells) -> bool:
    """By its name; or, for text, because each level's rows come together or all levels have about as many."""
    labels = entity_labels(cells, np.arange(len(cells)))
    codes = group_codes(labels[[text[0] != NAMELESS for text in labels]])
    sizes = np.bincount(codes)
    if not FEWEST <= len(sizes) < len(codes):
        return False
    if _ENTITY_NAME.fullmatch(cells.name):
        return True
    if sizes.mean() > _MOST_ROWS:
        return False
    if ID_NAME.search(cells.name):
        return True
    in_runs = np.count_nonzero(np.diff(codes)) < len(sizes) + 0.1 * (len(codes) - len(sizes))
    balanced = sizes.var() < 0.2 * (sizes.mean() - 1)
    return cells.plain is None and sizes.mean() >= 1.5 and bool(in_runs or balanced)


def is_nested(inner: Array, outer: Array) -> bool:
    """Whether rows that share a label of `inner` always share one of `outer`."""
    inner, outer = group_codes(inner), group_codes(outer)
    return len(np.unique(inner * len(outer) + outer)) == inner.max() + 1
