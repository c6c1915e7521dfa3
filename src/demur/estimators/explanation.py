"""Why a model said what it did of a row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from demur._utils import Array, Foreign
from demur._utils.progress import report
from demur.estimators.decisions import Decisions
from demur.estimators.mixtures import ColumnGroup, column_groups, mixed, typical_rows
from demur.estimators.model import Model
from demur.estimators.scores.causes import Examples
from demur.promises.assessment import Assessment
from demur.tables.batch import Batch
from demur.tables.columns.column import CategoryColumn, Column
from demur.tables.columns.scalars import ScalarColumn
from demur.tables.columns.schema import Schema
from demur.tables.encoded import Fault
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


def credits(model: Model, batch: Batch, groups: list[ColumnGroup]) -> Array:
    """(rows, groups, 2): the effects on the prediction, and on the logarithm of the error expected."""
    typical, rng = typical_rows(model), np.random.default_rng(0)
    group_of = np.zeros(len(model.schema.columns), dtype=int)
    for place, group in enumerate(groups):
        group_of[list(group.columns)] = place
    turns = rng.permuted(np.tile(np.arange(len(groups)), (len(typical), 1)), axis=1)
    turns, starts = np.r_[turns, len(groups) - 1 - turns], np.tile(np.arange(len(typical)), 2)
    # For each path, each step along it and each of the table's columns: whether that is the row's own yet.
    from_row = (turns[:, None, group_of] < np.arange(len(groups) + 1)[:, None]).reshape(-1, len(group_of))
    sources = np.repeat(starts, len(groups) + 1)
    new = novelty(model.links, model.schema, batch) if len(batch) else None
    shares = np.empty((len(batch), len(groups), 2))
    for row in range(len(batch)):
        rows = mixed(model, typical, sources, model.arranged(batch[row : row + 1]), 0 * sources, from_row)
        outputs = _outputs(model, rows, None if new is None else np.full(len(rows), new[row]))
        outputs = outputs.reshape(len(turns), -1, 2)
        shares[row] = np.take_along_axis(np.diff(outputs, axis=1), turns[:, :, None], axis=1).mean(axis=0)
        report("explaining", row + 1, len(batch))
    return shares


def _players(model: Model) -> list[ColumnGroup]:
    """Of very many groups, the least are one."""
    groups = column_groups(model)
    rest = tuple(column for group in groups[_MOST_PLAYERS:] for column in group.columns)
    return groups[:_MOST_PLAYERS] + [ColumnGroup(OTHERS, rest)] * bool(rest)


def _by_name(groups: list[ColumnGroup], amounts: Array) -> dict[str, float]:
    """The largest first."""
    named = (
        pair
        for group, amount in zip(groups, amounts.tolist(), strict=False)
        for pair in group.shared(amount).items()
    )
    return dict(sorted(named, key=lambda pair: -abs(pair[1])))


def _outputs(model: Model, batch: Batch, new: Array | None) -> Array:
    signals = model.signals(batch, new) | {"distance": model.scorer.gate.distance(batch.X)[0]}
    scale = model.scorer.expected_error(batch.X, signals)
    return np.column_stack([signals["prediction"], np.log(scale)])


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
        Columns that move together have one effect, as "a and b", and a spectrum has one for each band.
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
    shares = credits(model, batch[readable], groups := _players(model))
    named = sorted(i for group in groups if not group.bands and group.name != OTHERS for i in group.columns)
    cells = {schema.columns[i].name: schema.cells(X, i) for i in named if schema.columns[i].is_shown}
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
        effects = _by_name(groups, moves)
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
                {name: math.exp(log) for name, log in _by_name(groups, logs).items()},
                near,
                {name: brief(shown[row]) for name, shown in cells.items()},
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
        if (
            column.is_shown
            and index not in schema.in_spectra
            and (
                isinstance(column, ScalarColumn) or (isinstance(column, CategoryColumn) and column.indicators)
            )
        ):
            main.append((column, np.flatnonzero(schema.sources == index)))
        if len(main) == _COMPARED:
            break
    return main


def brief(cell: str) -> str:
    try:
        number = float(cell)
        return (
            (f"{number:.6g}" if abs(number) < 1e5 else f"{number:.0f}")
            if "." in cell and math.isfinite(number)
            else cell
        )
    except ValueError:
        return cell.strip() if len(cell) <= 40 else cell[:39] + "…"
