"""Joining true values that came later to the rows that were decided, by a key."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import narwhals as nw
import numpy as np
import pyarrow as pa

from demur._utils import Array, DemurWarning, Foreign
from demur._utils.options import option
from demur.estimators.decisions import COLUMNS, Decisions
from demur.estimators.fitted import model_id
from demur.estimators.record import (
    DECIDED_BY,
    Record,
    holds_decisions,
    labels_for,
    learned_in,
    match_keys,
    recorded,
    result_names,
    warn_of_unmatched,
)
from demur.estimators.state import Promising, State
from demur.tables.columns.cells import Table
from demur.tables.columns.names import fold, listing
from demur.tables.columns.roles import keys_in
from demur.tables.columns.schema import Schema
from demur.tables.columns.targets import truth_in, without_codes
from demur.tables.encoded import Reason
from demur.tables.files.write import KEPT_ASIDE, unguarded
from demur.tables.frames import as_arrow
from demur.tables.source import Origin
from demur.tables.truth import Truth


@dataclass(frozen=True)
class Joined(Record):
    """The decided rows that have a true value. Pass its parts to `evaluate` or to `update`.

    Attributes
    ----------
    X : table
        The rows as they were given to the model.
    y
        Their true values, limits included.
    decisions : Decisions or None
        What was said of them, if the table says.
    keys, positions : (m,) arrays
        Each row's key as text, and its place in the table of answers.
    unmatched : int
        The keys that had a true value and no row.
    """

    y: Truth
    positions: Array
    unmatched: int


def join_truth(
    model: Promising[State],
    answers: Foreign,
    truth: Foreign,
    key: str,
    *,
    target: str | Sequence[str] | None = None,
) -> Joined:
    """Find the true value of each row that a model decided.

    A row that was decided more than once under its key counts once, by its first answer. Where the table
    shows that several models decided, this one's rows are taken.

    Parameters
    ----------
    model : the fitted model that decided them
    answers : table
        The rows with their decisions, as `demur predict` or the server's log has them.
    truth : table
        Keys and true values.
    key : str
        The column that names a row in both.
    target : str or list of them, optional
        The columns of true values, if they are not named as in training.

    Returns
    -------
    Joined

    Raises
    ------
    ValueError
        If a key names two different rows, or has two different true values.

    Examples
    --------
    >>> import numpy as np
    >>> import pyarrow as pa
    >>> from demur import LeastSquares, SelectiveRegressor, join_truth
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 400))
    >>> model = SelectiveRegressor(LeastSquares()).fit(pa.table({"x": x}), x + noise / 10)
    >>> answers = {"sample": ["a", "b", "c"], "x": [0.1, 0.2, 0.3]}
    >>> truth = {"sample": ["c", "a"], "y": [0.35, 0.05]}
    >>> join_truth(model, answers, truth, "sample", target="y").y.value.ravel().tolist()
    [0.05, 0.35]
    """
    state = model.state_
    answers = unguarded(as_arrow(answers))
    labels, keys = true_values(state.origin, truth, key, target), keys_in(answers, key, "the answers")
    rows, y, unmatched = labels_for(keys, *labels)
    if not len(rows):
        raise ValueError("No key has a true value. Give some.")
    warn_of_unmatched(unmatched)
    answers = answers if len(rows) == len(answers) else answers.take(rows)
    if not (ours := _given_by(state, answers)).all():
        rows, y, answers = rows[ours], y[ours], answers.filter(ours)
    X, decisions = split_answers(state.models[0].schema, state.names, answers)
    once = _first_answers(state.models[0].schema, Record(X, keys[rows], decisions))
    if len(once) < len(rows):
        X, decisions, rows, y = X.take(once), decisions and decisions[once], rows[once], y[once]
    return Joined(X, keys[rows], decisions, y, rows, len(unmatched))


def _given_by(state: State, answers: pa.Table) -> Array:
    """Mark the rows that this model may have decided, if some are plainly another's and some are not."""
    names, by_model = {fold(name): name for name in answers.column_names}, np.ones(len(answers), dtype=bool)
    if not holds_decisions(answers.column_names, state.names):
        return by_model
    table = Table(answers)
    by_model &= np.isfinite(learned_in(table)) == (state.learned is not None)
    # An adaptive model's id changes as it learns, and its pauses are its own.
    if state.learned is None and DECIDED_BY in names:
        texts, codes = table.find(DECIDED_BY).distinct
        ours = ("", model_id(state))
        by_model &= np.array([text in ours for text in texts])[codes]
    if state.learned is None and (reason := fold(result_names(state.names, ["reason"])[0])) in names:
        texts, codes = table.find(names[reason]).distinct
        by_model &= ~np.array([Reason.kind_of(text) == "paused" for text in texts])[codes]
    if by_model.all() or not by_model.any():
        return np.ones(len(answers), dtype=bool)
    message = f"Left out {(~by_model).sum():,} rows that another model decided, or that came during a pause."
    warnings.warn(message, DemurWarning, stacklevel=3)
    return by_model


def _first_answers(schema: Schema, record: Record) -> Array:
    """The place of one row for each key."""
    X, keys, said, codes = record.X, record.keys, record.decisions, match_keys(record.keys, record.keys)
    if not len(shared := np.flatnonzero(np.bincount(codes)[codes] > 1)):
        return np.arange(len(codes))
    _, first, group = np.unique(codes[shared], return_index=True, return_inverse=True)
    hashes = schema.row_hashes(X.take(shared))
    if len(clashes := shared[hashes != hashes[first[group]]]):
        raise ValueError(
            f"The key {keys[clashes[0]]!r} names two different rows of the answers, so its true value could "
            "be for either. If the keys start again, as each day, join the date to them."
        )
    answered = (
        np.zeros(len(codes), bool) if said is None else said.accepted.reshape(len(codes), -1).any(axis=1)
    )
    order = np.argsort(~answered, kind="stable")
    return np.sort(order[np.unique(codes[order], return_index=True)[1]])


def target_columns(origin: Origin, given: str | Sequence[str] | None) -> list[str]:
    """The columns of true values: as `given`, or else as in training."""
    given = [given] if isinstance(given, str) else list(given or ())
    if given and len(given) != len(origin.targets):
        if len(origin.targets) == 1:
            raise ValueError(f"The model has one target. Give {option('target')} once.")
        order = listing(origin.target_names)
        raise ValueError(f"The model's targets are {order}. Give {option('target')} for each, in that order.")
    if not (columns := given or origin.target_names):
        raise ValueError(
            f"This model does not record its target's name. Give the column with {option('target')}."
        )
    return columns


def true_values(
    origin: Origin, table: Foreign, key: str, target: str | Sequence[str] | None
) -> tuple[Array, Truth]:
    """The keys that have a true value, and those values."""
    table = unguarded(as_arrow(table))
    truth, strays = truth_in(table, origin.targets, target_columns(origin, target))
    truth, keys = without_codes(truth, origin.targets), keys_in(table, key, "the true values")
    known = truth.known & (keys != "")
    if strays:
        unread = (
            f"{len(strays):,} true values that cannot be read: {listing(list(dict.fromkeys(strays)), 3)}."
        )
        remedy = "Write each as the training values were, or as a limit such as '>15'."
        if not known.any():
            raise ValueError(f"There are only {unread} {remedy}")
        warnings.warn(f"Left out {unread} {remedy}", DemurWarning, stacklevel=3)
    return keys[known], truth[known]


def split_answers(
    schema: Schema, targets: Sequence[Foreign], table: Foreign
) -> tuple[Foreign, Decisions | None]:
    """The rows as they were given, and what was said of them if the table has that too."""
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame) or not holds_decisions(
        names := list(map(str, frame.columns)), targets
    ):
        return table, None
    results = set(map(fold, result_names(targets, COLUMNS)))
    inputs = {name: name.removesuffix(KEPT_ASIDE) for name in names if name.endswith(KEPT_ASIDE)}
    inputs = {name: old for name, old in inputs.items() if fold(old) in results}
    features = {fold(column.name) for column in schema.columns}
    if set(map(fold, result_names(targets, ["accepted"]))) & features - set(map(fold, inputs.values())):
        return table, None  # the model has features of these names, and these are they
    said_columns = [name for name in frame.columns if fold(str(name)) in results]
    return frame.drop(said_columns).rename(inputs).to_native(), recorded(table, table, targets)
