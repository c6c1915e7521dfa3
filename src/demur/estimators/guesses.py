"""The naive guesses that a table allows, and the best of them."""

import numpy as np

from demur._utils import Array
from demur.estimators.model import Model
from demur.promises.baseline import Guess, cluster_mean, last_value, nearest_to
from demur.tables.batch import Batch
from demur.tables.columns.schema import Schema
from demur.tables.links import SharedValues
from demur.tables.units import Units

_SERIES = 20  # columns that are tried as the name of a series


def best_guess(
    model: Model, labelled: Batch, units: Units, rows: Array, novelty: Array, time: Array | None
) -> Guess:
    """For some `rows` of a table. Each may go by what a refit for it could have seen, and by earlier values.

    So it gets nothing from its own unit, nor from a cluster that its `novelty` says is new.
    """
    mean = float(np.mean(model.examples.y if model.examples and not model.level else labelled.y))
    guesses = [Guess("the mean", np.full(len(rows), mean))]
    if time is None and not model.links:
        return guesses[0]
    usable = np.union1d(rows, np.flatnonzero(~np.isin(units.codes, units.codes[rows])))
    batch, rows = labelled[usable], np.searchsorted(usable, rows)
    turn = np.arange(len(batch)) if time is None else np.unique(time[usable], return_inverse=True)[1]

    def add(guess: Guess, known: Array | bool) -> None:
        guesses.append(Guess(guess.name, np.where(known, guess.values[rows], mean)))

    for bit, link in enumerate(model.links):
        codes, known = link.codes(model.schema, batch), novelty >> bit & 1 == 0
        add(cluster_mean(link.name, batch.y, codes, mean), known)
        add(last_value(link.name, batch.y, codes, turn, turn, mean), known)
    for name, codes in series_in(model.schema, batch).items() if time is not None else ():
        add(last_value(name, batch.y, codes, turn, turn, mean), novelty == 0 if name else True)
    return nearest_to(batch.y[rows], guesses)


def series_in(schema: Schema, batch: Batch) -> dict[str, Array]:
    """The ways in which rows in time order may be several series: as one, and by each column of labels."""
    series = {"": np.zeros(len(batch), dtype=int)}
    for i, column in enumerate(schema.columns):
        whole = column.kind == "number" and not (batch.X[:, np.searchsorted(schema.sources, i)] % 1).any()
        if (whole or column.kind == "category") and len(series) <= _SERIES:
            link = SharedValues.of(schema, (i,))
            series[link.name] = link.codes(schema, batch)
    return series
