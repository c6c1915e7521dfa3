"""How much each column moves a row's prediction and expected error, as Shapley values.

A background row becomes the row in question one column at a time, in a random order and in its reverse, and
each column is credited with the change that it makes. So the credits add up exactly, and only their split is
estimated.
"""

import narwhals as nw
import numpy as np

from demur._utils import Array, Foreign
from demur._utils.progress import report
from demur.estimators.model import Model
from demur.tables.batch import Batch, take
from demur.tables.encoded import Encoded
from demur.tables.given import alike
from demur.tables.links import novelty

_MOST_PLAYERS = 100
OTHERS = "(other columns)"


def credits(model: Model, batch: Batch) -> tuple[list[str], Array]:
    """The columns' names, and (rows, columns, 2): the effects on the prediction and on ln expected error."""
    assert model.examples is not None
    names, player_of = _players(model)
    count, rng = len(model.examples.background), np.random.default_rng(0)
    turns = rng.permuted(np.tile(np.arange(len(names)), (count, 1)), axis=1)
    turns, starts = np.r_[turns, len(names) - 1 - turns], np.tile(np.arange(count), 2)
    # For each path, each step along it and each of the table's columns: whether that is the row's own yet.
    from_row = (turns[:, None, player_of] < np.arange(len(names) + 1)[:, None]).reshape(-1, len(player_of))
    sources = np.repeat(starts, len(names) + 1)
    new = novelty(model.links, model.schema, batch) if len(batch) else None
    shares = np.empty((len(batch), len(names), 2))
    for row in range(len(batch)):
        matrix = np.where(from_row[:, model.schema.sources], batch.X[row], model.examples.background[sources])
        table = matrix
        if model.predictor.reads_table:
            table = _mixed(model, take(batch.table, [row]), from_row, sources)
        mixed = Batch(table, encoded=Encoded.sound(matrix))
        outputs = _outputs(model, mixed, None if new is None else np.full(len(matrix), new[row]))
        outputs = outputs.reshape(len(turns), -1, 2)
        shares[row] = np.take_along_axis(np.diff(outputs, axis=1), turns[:, :, None], axis=1).mean(axis=0)
        report("explaining", row + 1, len(batch))
    return names, shares


def _players(model: Model) -> tuple[list[str], Array]:
    """The names, and for each of the table's columns which of them it plays under."""
    assert model.examples is not None
    schema, examples = model.schema, model.examples
    reach = np.bincount(schema.sources, examples.reach + 1e-9, len(schema.columns))
    # A user's own estimator may read a column that demur ignores.
    used = np.flatnonzero((reach > 0) | model.predictor.reads_table)
    alone = np.sort(used[np.argsort(-reach[used], kind="stable")[:_MOST_PLAYERS]])
    names = [schema.columns[i].name for i in alone] + ([OTHERS] if len(alone) < len(used) else [])
    player_of = np.full(len(schema.columns), len(names) - 1)
    player_of[alone] = np.arange(len(alone))
    return names, player_of


def _outputs(model: Model, batch: Batch, new: Array | None) -> Array:
    signals = model.signals(batch, new) | {"distance": model.scorer.gate.distance(batch.X)[0]}
    scale = model.scorer.expected_error(batch.X, signals)
    return np.column_stack([signals["prediction"], np.log(scale)])


def _mixed(model: Model, row: Foreign, from_row: Array, sources: Array) -> Foreign:
    """The same mixtures as a table of the type that the estimator was given."""
    assert model.examples is not None
    background, row = model.examples.table, model.schema.arranged(row)
    frame = nw.from_native(background, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return np.where(from_row, np.asarray(row), np.asarray(background)[sources])
    row = nw.from_native(row, eager_only=True)
    columns = {}
    for j, name in enumerate(frame.columns):
        cells = [*frame[name].to_list(), row[name].item(0) if name in row.columns else frame[name].item(0)]
        both = nw.new_series(name, cells, backend=frame.implementation)
        columns[name] = nw.maybe_reset_index(both[np.where(from_row[:, j], len(frame), sources)])
    return alike(nw.from_dict(columns, backend=frame.implementation).to_native(), background)
