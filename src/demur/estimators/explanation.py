"""Why a model said what it did of a row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import narwhals as nw
import numpy as np

from demur._utils import Array, Foreign
from demur._utils.progress import report
from demur.estimators.decisions import Decisions
from demur.estimators.model import Model
from demur.estimators.scores.causes import Examples
from demur.promises.assessment import Assessment
from demur.tables.batch import Batch
from demur.tables.columns.column import CategoryColumn, Column
from demur.tables.columns.scalars import ScalarColumn
from demur.tables.columns.schema import Schema
from demur.tables.encoded import Encoded, Fault
from demur.tables.frames import alike, take
from demur.tables.links import novelty

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# How much each column moves a row's prediction and expected error, as Shapley values.
#
# A background row becomes the row in question one column at a time, in a random order and in its reverse, and
# each column is credited with the change that it makes. So the credits add up exactly, and only their split
# is estimated.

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
            table = _mixed(model, take(batch.table.given, [row]), from_row, sources)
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


# Why a model said what it did of a row.

_SHOWN, _MOST_ROWS = 5, 10_000
_COMPARED = 6  # columns
_LEVELS = (0.05, 0.5, 0.95)
AIM = "(aiming at the tolerance)"


class Neighbor(NamedTuple):
    """A training row: its position from 0, its label in a pandas index or its key, and its true value."""

    row: int
    key: Foreign
    value: float
    distance: float


@dataclass(frozen=True, repr=False)
class Explanation:
    """What the model goes by in one row, which need not be what causes what. It prints as a short table.

    Attributes
    ----------
    prediction, accepted, reason
        The prediction is given even where the row is declined. It is NaN if the model cannot read the row.
    baseline, effects
        The prediction for typical training rows, and what each column adds, largest first. They add up to it.
        An answer that is moved from the mean, to be within tolerance more often, has that as an effect too.
    expected_error, typical_error, factors
        The size of error expected here and on typical rows, and what each column multiplies the second by.
    probability, quantiles
        The estimated chance that the answer is right, and the true value's quantiles at 0.05, 0.5 and 0.95.
        They are NaN and empty for an unfamiliar row, and for a model from before version 0.3.
    neighbors : list of `.row`, `.key`, `.value` and `.distance`
        The most similar training rows, nearest first.
    cells : each column's cell, as text
    comparables : dict of lists
        For each of the columns that the model goes by most, the neighbours' cells as text. They are rounded.
    """

    prediction: float
    accepted: bool
    reason: str
    baseline: float
    effects: dict[str, float]
    expected_error: float
    typical_error: float
    factors: dict[str, float]
    neighbors: list[Neighbor]
    cells: dict[str, str]
    comparables: dict[str, list[str]]
    probability: float
    quantiles: dict[float, float]

    def text(self, first_row: int = 0) -> str:
        """As it prints, with the training rows numbered from `first_row`."""
        lines = ["Answered." if self.accepted else f"Declined, {self.reason}."]
        if not math.isnan(self.probability):
            tense = "it is" if self.accepted else "an answer would be"
            lines[0] += f" The estimated chance that {tense} right is {min(self.probability, 0.99):.0%}"
            lines[0] += " or more." if self.probability > 0.99 else "."
        if self.effects:
            digits = max(0, 1 - math.floor(math.log10(self.expected_error)))
            number = f"{{:,.{digits}f}}".format if digits < 8 else "{:.4g}".format
            lines.append(
                f"Prediction {number(self.prediction)}, where a typical row has {number(self.baseline)}:"
            )
            lines += self._listed(
                {
                    n: f"+{number(e)}" if e >= 0 else number(e)
                    for n, e in self.effects.items()
                    if float(number(e).replace(",", ""))
                }
            )
            if self.quantiles:
                low, middle, high = map(number, self.quantiles.values())
                lines.append(
                    f"The true value is from {low} to {high} with an estimated chance of 90%. "
                    f"Its median is {middle}."
                )
            lines.append(
                f"Expected error {number(self.expected_error)}, "
                f"where a typical row has {number(self.typical_error)}:"
            )
            lines += self._listed({n: f"×{f:.2f}" for n, f in self.factors.items() if abs(f - 1) >= 0.005})
        if self.neighbors:
            lines += ["Most similar training rows, beside this one:", *self._side_by_side(first_row)]
        return "\n".join(lines)

    def _side_by_side(self, first_row: int) -> list[str]:
        names = [
            f"row {near.row + first_row}" if near.key is None else str(near.key) for near in self.neighbors
        ]
        columns = [
            ["", "this row:", *(f"{name}:" for name in names)],
            ["true value", "?", *(f"{near.value:,.7g}" for near in self.neighbors)],
            *([name, self.cells.get(name) or "(empty)", *cells] for name, cells in self.comparables.items()),
        ]
        columns = [[" ".join(cell.split()) for cell in column] for column in columns]
        first, *rest = (max(map(len, column)) for column in columns)
        return [
            "  ".join(["", name.ljust(first), *map(str.rjust, cells, rest)])
            for name, *cells in zip(*columns, strict=True)
        ]

    def __repr__(self) -> str:
        return self.text()

    def plot(self, axes: "Sequence[Axes] | None" = None) -> "Sequence[Axes]":
        """Draw the effects on the first of two Matplotlib axes and the factors on the second. Return both."""
        from demur._utils.axes import explanation

        effects, factors = (
            {self._named(name): value for name, value in by_column.items()}
            for by_column in (self.effects, self.factors)
        )
        return explanation(effects, factors, axes)

    def _named(self, name: str) -> str:
        return f"{name} = {self.cells[name] or '(empty)'}" if name in self.cells else name

    def _listed(self, values: dict[str, str]) -> list[str]:
        shown = [(name, value) for name, value in values.items() if name != AIM][:_SHOWN]
        shown += [(AIM, values[AIM])] if AIM in values else []
        width = max((len(value) for _, value in shown), default=0)
        return [f"  {value:>{width}}  {self._named(name)}" for name, value in shown]


class Explanations(list[Explanation]):
    def __repr__(self) -> str:
        return (
            str(self[0]) if len(self) == 1 else "\n\n".join(f"Row {i}. {one}" for i, one in enumerate(self))
        )

    def plot(self, row: int = 0, axes: "Sequence[Axes] | None" = None) -> "Sequence[Axes]":
        return self[row].plot(axes)


def explained(
    model: Model, X: Foreign, rows: Assessment, decisions: Decisions, neighbors: int
) -> Explanations:
    if not isinstance(neighbors, Integral) or neighbors < 0:
        raise ValueError(f"neighbors must be a whole number from 0, not {neighbors!r}.")
    if (examples := model.examples) is None:
        raise ValueError(
            "This model is from demur's first release, which kept no rows to explain by. Fit it again."
        )
    if len(rows) > _MOST_ROWS:
        raise ValueError(
            f"explain takes at most {_MOST_ROWS:,} rows, not {len(rows):,}. Pick those of interest."
        )
    batch, schema, explanations = model.read(X), model.schema, Explanations()
    if not len(batch):
        return explanations
    # A user's own estimator is not asked about a row with a faulty cell, as that could make it raise.
    readable = batch.encoded.faults < (1 if model.predictor.reads_table else Fault.UNREADABLE)
    names, shares = credits(model, batch[readable])
    cells = {
        c.name: schema.cells(X, i) for i, c in enumerate(schema.columns) if c.name in names and c.is_shown
    }
    order, distances = examples.nearest(batch.X, neighbors)
    compared = _main_columns(schema, examples)
    quantiles, aims = [], np.zeros(len(batch))
    if (likely := rows.distribution) is not None:
        quantiles = likely.blanked(batch.encoded.faults == Fault.UNREADABLE).quantile(_LEVELS).tolist()
        aims = rows.prediction - likely.mean if model.goal and model.goal.window else aims
    added = model.beyond_features(batch) | {AIM: aims}
    errors = model.scorer.stated_error(rows)
    keys = [None] * len(examples.y) if examples.key is None else examples.key.tolist()
    for row, place in enumerate(np.cumsum(readable) - 1):
        moves, logs = shares[place].T if readable[row] else np.zeros((2, 0))
        prediction, error = (
            float(values[row]) if readable[row] else math.nan for values in (rows.prediction, errors)
        )
        moves = moves * model.level.factor if model.level else moves
        effects = dict(zip(names, moves.tolist(), strict=False))
        effects |= {name: float(move[row]) for name, move in added.items() if effects and move[row]}
        near = [
            Neighbor(int(examples.position[i]), keys[i], float(examples.y[i]), float(d))
            for i, d in zip(order[row], distances[row], strict=True)
            if batch.encoded.faults[row] < Fault.UNREADABLE
        ]
        explanations.append(
            Explanation(
                prediction,
                bool(decisions.accepted[row]),
                str(decisions.reason[row]),
                prediction - sum(effects.values()),
                dict(sorted(effects.items(), key=lambda pair: -abs(pair[1]))),
                error,
                error / math.exp(logs.sum()),
                {names[j]: math.exp(logs[j]) for j in np.argsort(-np.abs(logs), kind="stable")},
                near,
                {name: _brief(shown[row]) for name, shown in cells.items()},
                {c.name: examples.cells(c, features, order[row, : len(near)]) for c, features in compared},
                math.nan if decisions.probability is None else float(decisions.probability[row]),
                dict(zip(_LEVELS, quantiles[row], strict=True)) if quantiles and rows.familiar[row] else {},
            )
        )
    return explanations


def _main_columns(schema: Schema, examples: Examples) -> list[tuple[Column, Array]]:
    """Those that count most in finding similar rows, if their cells can be told from their features."""
    reach = np.sqrt(np.bincount(schema.sources, examples.reach**2, len(schema.columns)))
    main: list[tuple[Column, Array]] = []
    for index in np.argsort(-reach, kind="stable").tolist():
        column = schema.columns[index]
        if column.is_shown and (
            isinstance(column, ScalarColumn) or (isinstance(column, CategoryColumn) and column.indicators)
        ):
            main.append((column, np.flatnonzero(schema.sources == index)))
        if len(main) == _COMPARED:
            break
    return main


def _brief(cell: str) -> str:
    try:
        number = float(cell)
        return (
            (f"{number:.6g}" if abs(number) < 1e5 else f"{number:.0f}")
            if "." in cell and math.isfinite(number)
            else cell
        )
    except ValueError:
        return cell.strip() if len(cell) <= 40 else cell[:39] + "…"
