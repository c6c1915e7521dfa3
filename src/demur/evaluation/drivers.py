"""What a whole model goes by: how far each column moves its prediction, and in what way."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from demur._utils import Array
from demur.estimators.mixtures import ColumnGroup, column_groups, mixed, typical_rows
from demur.estimators.model import Model
from demur.evaluation.outcome import Labelled
from demur.solvers.rows import sample_positions
from demur.tables.batch import Batch
from demur.tables.columns.column import CategoryColumn
from demur.tables.columns.scalars import DateColumn, ScalarColumn
from demur.tables.frames import take

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROWS, _PAIRS, _CELLS = 2000, 600, 40_000
_CURVES, _LEAST = 4, 0.05  # the main columns, and the least share of the first one's size that they have
_KNOTS, _LEVELS, _AVERAGED = 21, 12, 60
# From rows, the rows that give each a group's cells, and that group, to the predictions.
Swap = Callable[[Array, Array, ColumnGroup], Array]


@dataclass(frozen=True)
class Driver:
    """A column, or several that move together, or a spectrum. It shows what the model uses, not a cause.

    Attributes
    ----------
    name, columns
    size : float
        The standard deviation of the prediction, in the target's units, as these columns alone vary.
    values, predictions : arrays, empty but for the main columns
        Values of the first column over the range of the rows, and the mean prediction with each.
    bands : dict
        For a spectrum, each band's part of the size. `spectrum` is then the mean of each channel, and `axis`
        has the channels' names.
    """

    name: str
    columns: list[str]
    size: float
    values: Array = field(default_factory=lambda: np.zeros(0))
    predictions: Array = field(default_factory=lambda: np.zeros(0))
    bands: dict[str, float] = field(default_factory=dict)
    spectrum: Array = field(default_factory=lambda: np.zeros(0))
    axis: list[str] = field(default_factory=list)

    def plot(self, ax: "Axes | None" = None, target: str = "the target") -> "Axes":
        """Draw the mean prediction against the first column, or the bands over the mean spectrum."""
        from demur.evaluation.plots import dependence, spectral_bands

        if self.bands:
            return spectral_bands(self.axis, self.spectrum, list(self.bands.values()), ax=ax, target=target)
        if not len(self.values):
            raise ValueError(
                f"{self.name!r} has no curve. Only the main numbers, dates and categories have one."
            )
        return dependence(self.values, self.predictions, ax=ax, column=self.columns[0], target=target)


def drivers_of(model: Model, labelled: Labelled) -> list[Driver]:
    """The largest first: on a sample of the familiar rows or, if they are few, on typical training rows."""
    familiar, schema = labelled.position[labelled.rows.familiar], model.schema
    if model.examples is None or (model.predictor.reads_table and schema.columns[0].kind == "sparse"):
        return []
    rows, groups, rng, offsets = typical_rows(model), column_groups(model), np.random.default_rng(0), {}
    if len(familiar) >= len(rows) and labelled.table is not None:
        batch = model.read(take(labelled.table, familiar[sample_positions(len(familiar), _ROWS, 0)]))
        rows, offsets = model.arranged(batch), model.beyond_features(batch)

    def swap(base: Array, donor: Array, group: ColumnGroup) -> Array:
        donated = np.tile(np.isin(np.arange(len(schema.columns)), group.columns), (len(base), 1))
        mean = model.predictor.predict(mixed(model, rows, base, rows, donor, donated)).clip(*model.range)
        return model.level(mean) if model.level else mean

    pairs = int(np.clip(_CELLS // len(groups), 50, _PAIRS))
    base, donor = np.resize(rng.permutation(len(rows)), pairs), rng.integers(len(rows), size=pairs)
    before = swap(base, base, groups[0])
    sizes = [float(np.sqrt(np.square(swap(base, donor, group) - before).mean() / 2)) for group in groups]
    found, curves = [], 0
    for size, group in sorted(zip(sizes, groups, strict=True), key=lambda pair: -pair[0]):
        driver = Driver(group.name, [schema.columns[i].name for i in group.columns], size)
        if group.bands:
            channels = np.concatenate([band.features for band in group.bands])
            axis, mean = [schema.names[j] for j in channels], rows.X[:, channels].mean(axis=0)
            driver = replace(driver, bands=group.shared(size), spectrum=mean, axis=axis)
        elif curves < _CURVES and size > _LEAST * max(sizes) and (curve := _curve(model, rows, group, swap)):
            driver, curves = replace(driver, values=curve[0], predictions=curve[1]), curves + 1
        found.append(driver)
    found += [Driver(name, [name], float(added.std())) for name, added in offsets.items()]
    return sorted(found, key=lambda driver: -driver.size)


def _curve(model: Model, rows: Batch, group: ColumnGroup, swap: Swap) -> tuple[Array, Array] | None:
    """The partial dependence. Each point takes the group's cells from real rows that have such a value."""
    column = model.schema.columns[group.columns[0]]
    features = rows.X[:, model.schema.sources == group.columns[0]]
    if isinstance(column, CategoryColumn) and column.indicators:
        having = {
            level or "(empty)": np.flatnonzero(flags)
            for level, flags in zip(column.levels[:_LEVELS], features.T, strict=False)
        }
        values, donors = (
            np.array([name for name, own in having.items() if len(own)]),
            list(filter(len, having.values())),
        )
    elif isinstance(column, ScalarColumn):
        filled = features[:, column.features.index(f"{column.name} (empty)")] == 0 if column.gaps else True
        order = np.argsort(features[:, 0], kind="stable")
        if len(order := order[np.broadcast_to(filled, len(order))[order]]) < 2:
            return None
        # The other columns of a group scatter about the first, so each point takes them from several rows.
        width = 1 if len(group.columns) == 1 else max(len(order) // _KNOTS, 1)
        donors = [
            order[start : start + width] for start in np.linspace(0, len(order) - width, _KNOTS).astype(int)
        ]
        values, first = np.unique([features[own, 0].mean() for own in donors], return_index=True)
        values = (86_400 * values).astype("datetime64[s]") if isinstance(column, DateColumn) else values
        donors = [donors[place] for place in first]
    else:
        return None
    base = np.resize(sample_positions(len(rows), _AVERAGED, 1), _AVERAGED)
    donor = np.concatenate([np.resize(own, _AVERAGED) for own in donors] or [base])
    predictions = swap(np.resize(base, len(donor)), donor, group).reshape(-1, _AVERAGED).mean(axis=1)
    return (values, predictions) if len(values) > 1 else None
