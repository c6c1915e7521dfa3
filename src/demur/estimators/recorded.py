"""Decisions as they come back: from `decide`, as its records, or as columns of a file of answers."""

from collections.abc import Mapping, Sequence

import numpy as np

from demur._utils import Array, Foreign
from demur.estimators.decisions import Decisions, side_by_side
from demur.tables.batch import count_rows
from demur.tables.columns.cells import Cells, Table, label
from demur.tables.columns.infer import spell
from demur.tables.columns.names import fold
from demur.tables.columns.spelling import Speller
from demur.tables.columns.targets import Name
from demur.tables.encoded import reasons
from demur.tables.given import beside, index_of
from demur.tables.records import Records, as_rows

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
    given = as_rows(beside(X, "decisions", given))
    if isinstance(given, Records) and targets:
        given = Records(map(_flattened, given))
    if isinstance(given, np.ndarray) or not holds_decisions((table := Table(given)).names, targets):
        raise ValueError(
            "decisions must be what decide returned, or a table with its accepted and prediction."
        )
    prefixes = [f"{target}_" for target in targets] or [""]
    return _one_each(side_by_side([_read(table, prefix) for prefix in prefixes], tuple(targets)), X)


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


def _read(table: Table, prefix: str) -> Decisions:
    accepted, prediction = _booleans(table.find(f"{prefix}accepted")), _numbers(table, f"{prefix}prediction")
    if not np.isfinite(prediction[accepted]).all():
        raise ValueError("Each answered row needs its prediction. Give the decisions as they were written.")
    learned, unknown = _learned(table), np.full(len(accepted), np.nan)
    answer = np.where(accepted, prediction, np.nan)
    return Decisions(answer, accepted, reasons(len(accepted)), unknown, unknown, unknown, learned=learned)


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
