"""What was said of which key, and what came true. The store, the log and a file of answers only hold it."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from demur._utils import Array, DemurWarning, Foreign
from demur.estimators.decisions import COLUMNS, Decisions, side_by_side
from demur.tables.columns.cells import Cells, Table, label
from demur.tables.columns.infer import spell
from demur.tables.columns.names import fold, listing
from demur.tables.columns.spelling import Speller
from demur.tables.columns.targets import Name
from demur.tables.encoded import Reason, reasons
from demur.tables.frames import (
    Records,
    as_rows,
    beside,
    count_rows,
    index_of,
)
from demur.tables.truth import Truth


@dataclass(frozen=True)
class Record:
    """Rows as they were given to a model, the key of each as text, and what was said of them."""

    X: Foreign
    keys: Foreign
    decisions: Foreign


# Decisions as they come back: from `decide`, as its records, or as columns of a file of answers.

_ABSENT = {"lower": -math.inf, "upper": math.inf, "uncertainty": math.inf}  # strict JSON has no infinity
DECIDED_BY = "decided_by"  # the column of a log that has the model's id
_NEEDED = ("accepted", "prediction")


def result_names(targets: Sequence[Name], results: Sequence[str]) -> list[str]:
    return [f"{target}_{name}" for target in targets for name in results] or list(results)


def holds_decisions(names: Sequence[str], targets: Sequence[Name]) -> bool:
    return set(map(fold, result_names(targets, _NEEDED))) <= set(map(fold, names))


def recorded(given: Foreign, X: Foreign, targets: Sequence[Name] = ()) -> Decisions:
    """What was said of the rows of X. From a table, only `accepted`, `prediction` and `learned` are read."""
    if isinstance(given, Decisions):
        if given.index is not None and (index := index_of(X)) is not None and not index.equals(given.index):
            places = given.to_frame("pandas").assign(place=range(len(given)))["place"]
            given = given[np.asarray(beside(X, "decisions", places))]
        return _one_each(given, X)
    return _one_each(read_decisions(beside(X, "decisions", given), targets), X)


def read_decisions(given: Foreign, targets: Sequence[Name], whole: bool = False) -> Decisions:
    """The inverse of `to_records` and `to_frame`. Unless it is to be `whole`, only the answers are read."""
    if isinstance(given := as_rows(given), Records) and targets:
        given = Records(map(_flattened, given))
    if isinstance(given, np.ndarray) or not holds_decisions((table := Table(given)).names, targets):
        raise ValueError(
            "decisions must be what decide returned, or a table with its accepted and prediction."
        )
    prefixes = [f"{target}_" for target in targets] or [""]
    return side_by_side([_read(table, prefix, whole) for prefix in prefixes], tuple(targets))


def _one_each(decisions: Decisions, X: Foreign) -> Decisions:
    if len(decisions) != (rows := count_rows(X)):
        raise ValueError(f"decisions must have one value for each of the {rows} rows, not {len(decisions)}.")
    return decisions


def _flattened(record: Mapping[str, Foreign]) -> dict[str, Foreign]:
    nested = {name: cell for name, cell in record.items() if isinstance(cell, Mapping)}
    return {
        **record,
        **{f"{target}_{name}": value for name in nested for target, value in nested[name].items()},
    }


def _read(table: Table, prefix: str, whole: bool) -> Decisions:
    accepted, prediction = _booleans(table.find(f"{prefix}accepted")), _numbers(table, f"{prefix}prediction")
    if not np.isfinite(prediction[accepted]).all():
        raise ValueError("Each answered row needs its prediction. Give the decisions as they were written.")
    learned, unknown = _learned(table), np.full(len(accepted), np.nan)
    answer = np.where(accepted, prediction, np.nan)
    said = Decisions(answer, accepted, reasons(len(accepted)), unknown, unknown, unknown, learned=learned)
    rest = [name for name in COLUMNS if whole and name not in (*_NEEDED, "learned")]
    columns = {name: _entries(table, prefix, name) for name in rest if prefix + name in table.names}
    return Decisions.of_columns(said.entries | columns)


def _entries(table: Table, prefix: str, name: str) -> Array:
    if name not in ("reason", "verdict"):
        return np.where(np.isnan(values := _numbers(table, prefix + name)), _ABSENT.get(name, np.nan), values)
    texts, codes = table.find(prefix + name).distinct
    cells = (Reason(*text.partition(": ")[::2]) if text and name == "reason" else text for text in texts)
    return np.fromiter(cells, object, len(texts))[codes]


def learned_in(table: Table) -> Array:
    """How many labels the model had as it decided each row. NaN where it was not adaptive."""
    return _numbers(table, "learned") if "learned" in map(fold, table.names) else np.full(table.rows, np.nan)


def _learned(table: Table) -> Array | None:
    if not (adaptive := np.isfinite(learned := learned_in(table))).any():
        return None
    if not adaptive.all():
        raise ValueError(
            f"{(~adaptive).sum():,} of these decisions have no 'learned', so a fixed model gave them and an "
            "adaptive one the rest. Give one model's decisions."
        )
    return learned.astype(np.int64)


def _booleans(cells: Cells) -> Array:
    texts, codes = cells.distinct
    if odd := set(map(label, texts)) - {"true", "false", "1", "0"}:
        raise ValueError(
            f"{cells.name!r} must be True or False, not {min(odd)!r}. Give it as it was written."
        )
    return np.array([label(text) in ("true", "1") for text in texts], dtype=bool)[codes]


def _numbers(table: Table, name: str) -> Array:
    column = spell(cells := table.find(name), Speller(table, table.decimal), "number")
    assert column is not None
    return column.values(cells)


# Labels, matched to decisions by their keys.


def labels_for(decided: Array, keys: Array, truth: Truth) -> tuple[Array, Truth, tuple[str, ...]]:
    """The places of the `decided` keys that have a label, those labels, and the keys that none has."""
    keys, truth = once_each(keys[truth.known], truth[truth.known])
    rows = np.flatnonzero((places := match_keys(keys, decided)) >= 0)
    unmatched = tuple(keys[np.bincount(places[rows], minlength=len(keys)) == 0])
    if unmatched and not len(rows):
        raise ValueError(
            f"No decision has any of these keys: {listing(unmatched, 5)}. "
            "Give the keys that the rows were decided under."
        )
    return rows, truth[places[rows]], unmatched


def warn_of_unmatched(keys: Sequence[str]) -> None:
    if keys:
        message = f"Left out {len(keys):,} true values whose key no decision has: {listing(keys, 5)}."
        warnings.warn(message, DemurWarning, stacklevel=3)


def match_keys(known: Array, keys: Array) -> Array:
    """The first place of each key among the `known`, or -1."""
    import pyarrow as pa
    import pyarrow.compute as pc

    ours, theirs = (pa.array(texts, pa.large_string()) for texts in (known, keys))
    return np.array(pc.index_in(theirs, value_set=ours).fill_null(-1), np.int64)


def once_each(keys: Array, truth: Truth) -> tuple[Array, Truth]:
    """Each key once, with its true values. A target that one of its rows lacks may be in another."""
    first, known = match_keys(keys, keys), ~np.isnan(truth.value)
    rows, targets = np.nonzero(known)
    merged = np.full((2, *known.shape), np.nan)
    merged[:, first[rows], targets] = ends = np.array([truth.value[known], truth.other_end[known]])
    if len(clashes := rows[(merged[:, first[rows], targets] != ends).any(axis=0)]):
        raise ValueError(f"There are two true values for the key {keys[clashes[0]]!r}. Keep one.")
    once = first == np.arange(len(keys))
    return keys[once], Truth.between(*merged[:, once])
