"""Which columns are explained as one, and rows that are mixed from two others along those lines.

A model is only fit to be asked about rows that could be real. So columns that move together are changed
together, and a spectrum is changed whole.
"""

from dataclasses import dataclass
from typing import NamedTuple

import narwhals as nw
import numpy as np

from demur._utils import Array, Foreign
from demur.estimators.model import Model
from demur.estimators.scores.causes import Examples
from demur.solvers.rows import Rows, fingerprints, group_codes, sample_positions
from demur.tables.batch import Batch
from demur.tables.columns.column import CategoryColumn
from demur.tables.columns.scalars import ScalarColumn
from demur.tables.columns.schema import Schema
from demur.tables.encoded import Encoded
from demur.tables.frames import alike

_TOGETHER = 0.9  # the correlation from which two columns move together
_ROWS, _BANDS, _NAMED = 600, 14, 3
_LABELS = 40  # columns that are tried as settling others


class SpectralBand(NamedTuple):
    """Neighbouring channels, as features, and their `share` of all that their spectrum does."""

    name: str
    features: Array
    share: float


@dataclass(frozen=True)
class ColumnGroup:
    """The schema's `columns`, the leading one first. If they are a spectrum, it has `bands`."""

    name: str
    columns: tuple[int, ...]
    bands: tuple[SpectralBand, ...] = ()

    def shared(self, amount: float) -> dict[str, float]:
        """An amount by name: its own, or its bands'."""
        return {band.name: band.share * amount for band in self.bands} or {self.name: amount}


def column_groups(model: Model) -> list[ColumnGroup]:
    """Every column that the model may read is in one. Those that count most in its examples come first."""
    assert model.examples is not None
    schema, examples = model.schema, model.examples
    reach = np.bincount(schema.sources, examples.reach + 1e-9, len(schema.columns))
    groups = [
        ColumnGroup(
            _span(schema, run), tuple(np.unique(schema.sources[run]).tolist()), _bands(schema, examples, run)
        )
        for run in schema.channels
    ]
    # A user's own estimator may read a column that demur ignores.
    plain = [
        i
        for i in np.flatnonzero((reach > 0) | model.predictor.reads_table).tolist()
        if i not in schema.in_spectra
    ]
    labels, settling = _moving_together(schema, examples, plain)
    for label in np.unique(labels[plain]):
        members = np.flatnonzero(labels == label).tolist()
        members.sort(key=lambda i: (i not in settling, -reach[i]))
        groups.append(ColumnGroup(_joined([schema.columns[i].name for i in members]), tuple(members)))
    return sorted(groups, key=lambda group: -reach[list(group.columns)].sum())


def _joined(names: list[str]) -> str:
    if len(names) > _NAMED:
        names = [*names[: _NAMED - 1], f"{len(names) - _NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _span(schema: Schema, features: Array) -> str:
    return f"{schema.names[features[0]]} to {schema.names[features[-1]]}"


def _moving_together(schema: Schema, examples: Examples, among: list[int]) -> tuple[Array, set[int]]:
    """A label for each column, and those whose level settles another column. Numbers also join by rank."""
    codes = examples.codes[sample_positions(len(examples.y), _ROWS, 0)].astype(float)
    labels = np.arange(len(schema.columns))
    firsts = np.searchsorted(schema.sources, labels)
    # Few rows can agree by chance.
    least = max(_TOGETHER, np.tanh(5 / np.sqrt(max(len(codes) - 3, 1))))

    def join(columns: Array) -> None:
        labels[np.isin(labels, labels[columns])] = labels[columns[0]]

    numbers = np.array([i for i in among if isinstance(schema.columns[i], ScalarColumn)], dtype=int)
    ranks = np.array([_ranks(codes[:, j]) for j in firsts[numbers]]).reshape(len(numbers), len(codes))
    for alike_in_rank in np.abs(ranks @ ranks.T) >= least:
        if alike_in_rank.sum() > 1:
            join(numbers[alike_in_rank])
    categories = [i for i in among if isinstance(c := schema.columns[i], CategoryColumn) and c.indicators]
    whole = [i for i in numbers.tolist() if not (examples.background[:, firsts[i]] % 1).any()]
    settling = set[int]()
    judged = np.r_[firsts[numbers], np.flatnonzero(np.isin(schema.sources, categories))].astype(int)
    for i in sorted(categories + whole, key=lambda i: -examples.reach[schema.sources == i].sum())[:_LABELS]:
        left = _left_by(group_codes(fingerprints(codes[:, schema.sources == i])), codes[:, judged])
        within, total = (np.bincount(schema.sources[judged], part, len(labels)) for part in left)
        # A whole number may be an amount, so it must settle another column outright, as a name would.
        settled = np.flatnonzero(within < (1e-3 if i in whole else 1 - least**2) * total)
        if (settled != i).any():
            join(np.r_[i, settled])
            settling.add(i)
    return labels, settling


def _left_by(levels: Array, values: Array) -> tuple[Array, Array]:
    """Each column's variance within the levels, and in all. Both are 0 unless most rows share a level."""
    shared = np.bincount(levels)[levels] > 1
    levels, values = group_codes(levels[shared]), values[shared]
    if (spare := len(levels) - levels.max(initial=0) - 1) < max(len(shared) / 2, 10):
        return np.zeros(values.shape[1]), np.zeros(values.shape[1])
    members = levels == np.arange(levels.max() + 1)[:, None]
    means = members @ values / members.sum(axis=1, keepdims=True)
    return np.square(values - means[levels]).sum(axis=0) / spare, values.var(axis=0)


def _ranks(values: Array) -> Array:
    """About their mean, and of length 1."""
    ordered = np.sort(values)
    ranks = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right") - float(len(values))
    return ranks / (np.linalg.norm(ranks) or 1)


def _bands(schema: Schema, examples: Examples, channels: Array) -> tuple[SpectralBand, ...]:
    """Each band's share goes by its selectivity: what it alone explains of the target, over what it leaves.

    Crediting the model's own terms would not do. They are large and cancel, as they take off a baseline.
    """
    from demur.solvers.line import EvidenceRidge

    some = sample_positions(len(examples.y), _ROWS, 0)
    y, bands, ratios = examples.y[some], np.array_split(channels, min(_BANDS, len(channels) // 4)), []
    spectra = examples.codes[some] * examples.step
    # With its level left in, a peak's flanks would tell more than the peak.
    spectra -= np.median(spectra[:, channels], axis=1, keepdims=True)
    for band in bands:
        rows = Rows(spectra[:, band], y, np.ones(len(y)))
        left = np.square(EvidenceRidge(rows).errors(np.arange(len(y)))).mean() / (y.var() or 1)
        ratios.append(float(max(1 - left, 1e-6) / max(left, 1e-4)))
    return tuple(
        SpectralBand(_span(schema, band), band, ratio / sum(ratios))
        for band, ratio in zip(bands, ratios, strict=True)
    )


def typical_rows(model: Model) -> Batch:
    """A few training rows, spread evenly through the predictions."""
    assert model.examples is not None
    matrix, table = model.examples.background, model.examples.table
    return Batch(matrix if table is None else table, encoded=Encoded.sound(matrix))


def mixed(model: Model, bases: Batch, base: Array, donors: Batch, donor: Array, donated: Array) -> Batch:
    """The rows `base`, with the cells marked `donated` (rows, columns) from the rows `donor`.

    A user's own estimator gets a table like that of the `bases`, so both must be arranged for it.
    """
    matrix = np.where(donated[:, model.schema.sources], donors.X[donor], bases.X[base])
    if not model.predictor.reads_table:
        return Batch(matrix, encoded=Encoded.sound(matrix))
    table = _mixed_table(model.schema, bases.table.given, base, donors.table.given, donor, donated)
    return Batch(table, encoded=Encoded.sound(matrix))


def _mixed_table(
    schema: Schema, bases: Foreign, base: Array, donors: Foreign, donor: Array, donated: Array
) -> Foreign:
    frame = nw.from_native(bases, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return np.where(donated, np.asarray(donors)[donor], np.asarray(bases)[base])
    donors, columns = nw.from_native(donors, eager_only=True), {}
    places = {column.name: i for i, column in enumerate(schema.columns)}
    for j, name in enumerate(frame.columns):
        given = donors[name].to_list() if name in donors.columns else [frame[name].item(0)] * len(donors)
        both = nw.new_series(name, [*frame[name].to_list(), *given], backend=frame.implementation)
        chosen = np.where(donated[:, places.get(str(name).strip(), j)], len(frame) + donor, base)
        columns[name] = nw.maybe_reset_index(both[chosen])
    return alike(nw.from_dict(columns, backend=frame.implementation).to_native(), bases)
