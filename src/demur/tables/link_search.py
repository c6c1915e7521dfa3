"""Finding the links among labelled rows, from their values.

Rows are related when they share something that the features do not explain. So each candidate partition is
held out, cluster by cluster, from a quick model, and it is a link if the errors within a cluster agree.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy
from scipy.spatial.distance import cdist

from demur._utils import Array
from demur._utils.progress import report
from demur.solvers.quick import held_out_errors, held_out_ridge, principal_axes, summarised
from demur.solvers.rows import fingerprints, group_codes, sample_positions
from demur.tables.batch import Batch
from demur.tables.columns.column import ENTITY, GAP, CategoryColumn
from demur.tables.columns.infer import as_entity
from demur.tables.columns.scalars import NumberColumn
from demur.tables.columns.schema import Schema
from demur.tables.links import (
    Link,
    NearCopies,
    SharedTruth,
    SharedValues,
    cells_as_numbers,
    partition,
    within,
)
from demur.tables.units import Units, joined

FEWEST_NEW = 30  # clusters: with fewer, no promise about new ones is worth trying for
_FEWEST, _FEWEST_LABELS = 20, 8  # clusters with company; and of numbers whose size says nothing
_COMPANY = 0.1  # the least share of rows that have any
_SEARCHED, _TESTED, _OF_EACH = 20_000, 2_000, 25  # rows: looked at, given to a quick model, and of a cluster
_CANDIDATES, _WIDEST = 8, 60  # those that get a model each; and the columns, for trying all but one
_LEAST_AGREEMENT, _LEAST_Z, _LEAST_GROWTH = 0.2, 3.5, 0.1
_MOST_APART = 2  # links, as each takes refits of its own and a share of the chance of error
_AXES, _PROBES = 16, 500
_SCANS = 8  # near copies in sets that are smaller are one sample's, and larger sets are met again
_VISITS = 30  # the levels of a column with fewer rows each are entities, of which new ones will come


@dataclass(frozen=True)
class Links:
    """The clusters of `once` count once. Those of `apart`, the finest first, are certified known and new.

    The `entities` are the columns whose values are names, of which new ones are to be answered.
    """

    once: tuple[Link, ...] = ()
    apart: tuple[Link, ...] = ()
    entities: tuple[int, ...] = ()

    @property
    def names(self) -> list[str]:
        return [link.name for link in (*self.once, *self.apart)]

    @property
    def remark(self) -> str:
        """For a message that says how few the units are."""
        return "".join(f" Each {link.name} counts once." for link in self.once)

    def typed(self, schema: Schema, batch: Batch) -> Schema:
        columns = {i: as_entity(schema.columns[i], schema.cells(batch.table, i)) for i in self.entities}
        return schema.with_columns(columns)


def find_links(
    schema: Schema, batch: Batch, units: Units, pinned: Collection[int], in_time: bool, copies: bool | None
) -> Links:
    """The links beyond the `units`. The `pinned` columns keep their kind.

    Rows that are `in_time` order share numbers with their neighbours anyway, so then only names link them.
    """
    report("looking for related rows", len(batch))
    some = sample_positions(len(batch), _SEARCHED, 0)
    search, once = _Search(schema, batch[some], units[some].codes, len(some) / len(batch)), list[Link]()
    apart: list[Link] = []
    for link in () if in_time or copies is False else search.samples():
        codes = link.codes(schema, search.batch)
        # A few scans of a sample are all that it gets. A mix that is tried at several ages is met again.
        scans = len(codes) < _SCANS * search.share * _count(codes) and not search.varies_within(link, codes)
        if isinstance(link, NearCopies) and not scans:
            apart.append(link)
        else:
            once.append(link)
            search.units = joined(search.units, codes)
    entities, candidates, apart = search.entities(), [*apart, *search.shared_values(in_time)], []
    for link in search.holding(candidates):
        count = _count(joined(units.codes, link.codes(schema, batch)))
        # Where few rows have company, little is known of known clusters, and little is lost with them.
        if units.count - count < units.count / 4 or _names_nothing_in_new_rows(link, schema):
            once.append(link)
        elif len(apart) < _MOST_APART:
            apart.append(link)
        else:
            break
        if isinstance(link, SharedValues) and count >= FEWEST_NEW and search.is_of_names(link, pinned):
            entities.append(link.columns[0])
    for link in apart:
        # Equal values in two clusters are chance if most are within one, and must not join the clusters.
        inside = SharedTruth(link.columns if isinstance(link, SharedValues) else ())
        counts = (_count(one.codes(schema, search.batch)) for one in (inside, SharedTruth()))
        if any(isinstance(one, SharedTruth) for one in once) and next(counts) < 1.5 * next(counts):
            once = [inside if isinstance(one, SharedTruth) else one for one in once]
    return Links(tuple(once), tuple(apart), tuple(sorted({*entities})))


def _names_nothing_in_new_rows(link: Link, schema: Schema) -> bool:
    return any(schema.columns[i].kind == "ignored" for i in link.columns)


class _Search:
    """`batch` is this `share` of the rows. Of each of its `units`, one row is looked at."""

    def __init__(self, schema: Schema, batch: Batch, units: Array, share: float) -> None:
        self.schema, self.batch, self.units, self.share = schema, batch, units, share
        single = (
            i
            for i, c in enumerate(schema.columns)
            if c.kind in ("number", "date", "category") or c.role == ENTITY
        )
        self._by_row: dict[bytes, Array] = {}  # for some rows, their errors when held out singly
        self._cells = cells_as_numbers(schema, batch.table, tuple(single))
        self._distinct = {i: len(np.unique(values)) for i, values in self._cells.items()}

    @property
    def _rows(self) -> Array:
        return Units(self.units).representatives(0)

    def samples(self) -> Iterator[Link]:
        """The links among the measurements of one sample."""
        schema, batch = self.schema, self.batch
        fine = tuple(
            i
            for i, c in enumerate(schema.columns)
            if c.kind == "vector" or (isinstance(c, NumberColumn) and self._distinct[i] > _FEWEST)
        )
        if not fine or len(self._rows) < 2 * _FEWEST:
            return
        views = list(_views(fine, np.hstack([*schema.identity(batch.table, fine).values()])))
        points = [view.points(schema, batch.table) for view in views]
        for view, placed in zip(views, points, strict=True):
            rows = self._rows
            radius = _gap(placed[rows], _COMPANY * self.share)
            if radius and self._holds(within(radius, placed)[rows], rows):
                yield replace(view, radius=radius)
                break
        rows = self._rows[~batch.truth.censored[self._rows]]
        y, codes = batch.y[rows], group_codes(batch.y[rows])
        fine_grained = self._are_clusters(codes) and len(codes) < _VISITS * _count(codes)
        if fine_grained and any(_alike_where_equal(y, placed[rows]) for placed in points):
            yield SharedTruth()

    def varies_within(self, link: Link, codes: Array) -> bool:
        """Whether most rows differ from their company in a column that the link does not read."""
        rest = [
            values
            for i, values in self._cells.items()
            if i not in link.columns and self.schema.columns[i].features
        ]
        cells = _count(_cells_of(codes, partition(np.column_stack([np.zeros(len(codes)), *rest]))))
        return 2 * cells > len(codes) + _count(codes)

    def shared_values(self, names_only: bool) -> Iterator[SharedValues]:
        """Each column whose values recur, and all columns but one."""
        schema, rows = self.schema, self._rows
        cells = {i: values[rows] for i, values in self._cells.items() if self._distinct[i] > 1}
        recurring = {
            i: codes
            for i, values in cells.items()
            if _FEWEST_LABELS <= self._distinct[i] < len(self.batch)
            and self._are_clusters(codes := partition(values[:, None]), _FEWEST_LABELS)
        }
        numbers = [i for i in recurring if schema.columns[i].kind in ("number", "date")]
        for i in recurring.keys() - numbers:
            if self._are_clusters(recurring[i]):
                yield SharedValues.of(schema, (i,))
        if names_only:
            return
        for i in self._likeliest({i: recurring[i] for i in numbers}):
            # Numbers that name the same clusters go together, as a place's two coordinates do.
            count = _count(recurring[i])
            most = min(2 * count, count + (len(rows) - count) / 5)
            twins = [
                j
                for j in numbers
                if 2 * _count(recurring[j]) > count and _count(_cells_of(recurring[i], recurring[j])) <= most
            ]
            yield SharedValues.of(schema, tuple(twins))
        used = [i for i in cells if schema.columns[i].kind != "ignored"]
        if 2 < len(used) <= _WIDEST:
            hashes = [fingerprints(cells[i], np.full(len(rows), i, np.uint64)) for i in used]
            for i, own in zip(used, hashes, strict=True):
                if self._are_clusters(group_codes(np.sum(hashes, axis=0) - own)):
                    yield SharedValues.of(schema, tuple(j for j in used if j != i))

    def holding(self, candidates: list[Link]) -> Iterator[Link]:
        """From the finest on, those whose errors agree among rows that no link before them has joined."""
        rows, found = self._rows, list[Array]()
        partitions = [(link, group_codes(link.codes(self.schema, self.batch)[rows])) for link in candidates]
        distinct = dict[bytes, tuple[Link, Array]]()
        for link, codes in partitions:
            distinct.setdefault(codes.tobytes(), (link, codes))
        for link, codes in sorted(distinct.values(), key=lambda pair: -_count(pair[1])):
            some = np.arange(len(rows))
            for earlier in found:
                some = some[Units(_cells_of(codes[some], earlier[some])).representatives(0)]
            if self._holds(codes[some], rows[some], link.columns) and (
                self._are_clusters(codes) or self._says_nothing(link, codes)
            ):
                found.append(codes)
                yield link

    def entities(self) -> list[int]:
        """The categories whose levels have few rows each, or are the units over again."""
        rows, found = self._rows, []
        for i, column in enumerate(self.schema.columns):
            if isinstance(column, CategoryColumn) and (count := self._distinct[i]) >= _FEWEST:
                in_one_unit = len(np.unique(self._cells[i][rows])) > 0.7 * len(rows) and count < len(
                    self.batch
                )
                if in_one_unit or (count >= FEWEST_NEW and len(self.batch) <= _VISITS * self.share * count):
                    found.append(i)
        return found

    def is_of_names(self, link: SharedValues, pinned: Collection[int]) -> bool:
        """Whether it is one category, or one column of whole numbers whose size says nothing."""
        if len(link.columns) > 1:
            return False
        column, values = self.schema.columns[index := link.columns[0]], self._cells[index]
        if not isinstance(column, NumberColumn) or index in pinned or column.marks or (values % 1).any():
            return isinstance(column, CategoryColumn)
        return self._says_nothing(link, partition(values[self._rows, None]))

    def _says_nothing(self, link: Link, codes: Array) -> bool:
        """Whether new clusters are predicted as well without the link's own columns."""
        errors = (self._errors(codes, self._rows, without)[1] for without in (link.columns, ()))
        without, with_them = (np.abs(error).mean() for error in errors)
        return bool(without <= 1.03 * with_them)

    def _are_clusters(self, codes: Array, fewest: int = _FEWEST) -> bool:
        sizes = np.bincount(codes)
        company = sizes[sizes > 1]
        return bool(
            len(company) >= fewest
            and company.sum() >= _COMPANY * self.share * len(codes)
            and company.max() <= len(codes) / 2
        )

    def _likeliest(self, partitions: dict[int, Array]) -> list[int]:
        """Of many columns, those in whose clusters a linear model's errors agree most."""
        if len(partitions) <= _CANDIDATES:
            return list(partitions)
        some = sample_positions(len(self._rows), 4 * _TESTED, 0)
        X, y = self.batch.X[self._rows[some]], self.batch.y[self._rows[some]]
        errors = y - held_out_ridge(summarised(X, y), y, np.arange(len(y)), 0)
        return sorted(partitions, key=lambda i: -_Agreement.of(errors, partitions[i][some]).z)[:_CANDIDATES]

    def _holds(self, codes: Array, rows: Array, columns: tuple[int, ...] = ()) -> bool:
        """Whether the errors agree much, or agree somewhat and grow when a row's company is held out too."""
        if not self._are_clusters(codes, _FEWEST_LABELS):
            return False
        some, errors = self._errors(codes, rows)
        own = errors
        if len(columns) == 1 and self.schema.columns[columns[0]].kind in ("number", "date"):
            own = _less_trend(errors, self._cells[columns[0]][rows[some]])
        found = _Agreement.of(own, codes[some])
        if found.steady and found.z >= _LEAST_Z and found.correlation >= _LEAST_AGREEMENT:
            return True
        if found.z < 1 or len(np.unique(codes[some])) < FEWEST_NEW:
            return False
        if (key := (tried := rows[some]).tobytes()) not in self._by_row:
            X, y = self.batch.X[tried], self.batch.y[tried]
            self._by_row[key] = np.abs(held_out_errors(X, y, np.arange(len(tried))))
        by_row = self._by_row[key]
        growth = np.bincount(codes[some], np.abs(errors) - by_row)
        z = growth.sum() / (np.sqrt(growth @ growth) or 1)
        return bool(growth.sum() > _LEAST_GROWTH * by_row.sum() and z >= 2 and z + found.z >= _LEAST_Z + 1)

    def _errors(self, codes: Array, rows: Array, without: tuple[int, ...] = ()) -> tuple[Array, Array]:
        """Some of the rows, by whole clusters, and their errors when their cluster is held out."""
        sizes, rng = np.bincount(codes), np.random.default_rng(0)
        # Those with company tend to come first.
        turn = (2 * rng.permutation(len(sizes)) + (sizes == 1) * (len(sizes) | 1))[codes]
        order = np.lexsort((rng.permutation(len(codes)), turn))
        place = np.arange(len(codes)) - np.searchsorted(turn[order], turn[order])
        some = np.sort(order[place < _OF_EACH][:_TESTED])
        X, y = self.batch.X[rows[some]] * ~np.isin(self.schema.sources, without), self.batch.y[rows[some]]
        return some, held_out_errors(X, y, group_codes(codes[some]))


@dataclass(frozen=True)
class _Agreement:
    """The `correlation` of errors within a cluster, and how many standard errors, `z`, it is from 0."""

    correlation: float = 0.0
    z: float = 0.0
    steady: bool = False

    @classmethod
    def of(cls, errors: Array, codes: Array) -> "_Agreement":
        """With e the standardised ranks, a cluster of m rows has t = ((Σe)² − Σe²)/(m − 1).

        The correlation is Σt/Σm. By chance t has mean 0 and variance 2m/(m − 1). It is `steady` if it also
        stands out against the clusters' own scatter, so that it is not the work of one or two.
        """
        ranks, sizes = scipy.stats.rankdata(errors), np.bincount(codes)
        if not (many := sizes > 1).any() or not np.ptp(ranks):
            return cls()
        e, m = (ranks - ranks.mean()) / ranks.std(), sizes[many]
        t = (np.bincount(codes, e) ** 2 - np.bincount(codes, e * e))[many] / (m - 1)
        steady = t.sum() > min(2.5, 0.55 * np.sqrt(len(t))) * np.sqrt(t @ t)
        return cls(t.sum() / m.sum(), t.sum() / np.sqrt((2 * m / (m - 1)).sum()), steady)


def _count(codes: Array) -> int:
    return int(codes.max()) + 1


def _cells_of(first: Array, second: Array) -> Array:
    """Codes for the rows that share both."""
    return group_codes(first * len(second) + second)


def _less_trend(errors: Array, values: Array) -> Array:
    """Less what the errors at the two values on either side explain, which is a curve that was missed."""
    places = np.unique(values, return_inverse=True)[1]
    sums, counts = (
        scipy.ndimage.convolve1d(np.bincount(places, of) * 1.0, [1, 1, 0, 1, 1], mode="constant")
        for of in (errors, None)
    )
    beside = (sums / np.maximum(counts, 1))[places]
    return errors - max(errors @ beside / (beside @ beside or 1), 0) * beside


def _views(columns: tuple[int, ...], values: Array) -> Iterator[NearCopies]:
    """Ways to place the rows. Scans of one sample differ most along a spectrum's first two axes."""
    empty = values == GAP
    center = np.median(np.where(empty, values.max(axis=0), values), axis=0)
    apart = np.where(empty, 0.0, values.clip(-1e100, 1e100) - center)
    unit = np.where(apart.any(axis=0), apart.std(axis=0), np.inf)
    if values.shape[1] <= _AXES:
        yield NearCopies(columns, center, np.diag(1 / unit), 0.0)
        return
    axes = principal_axes(apart / unit, _AXES) / unit[:, None]
    for first in (0, 2):
        yield NearCopies(columns, center, np.ascontiguousarray(axes[:, first:]), 0.0)


def _gap(points: Array, company: float) -> float:
    """The greatest distance that many points have a neighbour within, and few have another just beyond.

    Chance never leaves such a gap: along a mere line, half as far again holds half as many more. 0 if none.
    """
    points = points[np.unique(fingerprints(points), return_index=True)[1]]
    distances = cdist(points[sample_positions(len(points), _PROBES, 0)], points)
    distances[distances == 0] = np.inf
    if len(points) < 2 * _FEWEST or not np.isfinite(
        typical := np.median(distances[:, :: len(points) // 500 + 1])
    ):
        return 0.0
    radii, near = typical * 1.5 ** -np.arange(1, 30, 0.5), np.sort(distances[distances <= typical / 1.5])
    pairs, further = (np.searchsorted(near, reach) for reach in (radii[2:], radii[:-2]))
    nearest = np.searchsorted(np.sort(distances.min(axis=1)), radii[2:])
    gaps = (
        (further <= 1.2 * pairs)
        & (nearest >= max(2 * _FEWEST * min(len(distances) / len(points), 1), _FEWEST / 2))
        & (nearest >= company * len(distances))
        & (pairs <= distances.size / _FEWEST)
    )
    return float(radii[1:-1][gaps.argmax()]) if gaps.any() else 0.0


def _alike_where_equal(y: Array, points: Array) -> bool:
    """Whether rows with one true value lie much nearer each other than rows with the next value do.

    Their errors would agree anyway, and rounding alone makes values equal.
    """
    order = np.lexsort((np.random.default_rng(0).permutation(len(y)), y))
    steps, equal = np.linalg.norm(np.diff(points[order], axis=0), axis=1), np.diff(y[order]) == 0
    inside, across = steps[equal & (steps > 0)], steps[~equal & (steps > 0)]
    if min(len(inside), len(across)) < _FEWEST:
        return False
    test = scipy.stats.mannwhitneyu(across, inside, alternative="greater")
    return bool(
        test.statistic > 0.7 * len(inside) * len(across) and test.pvalue < scipy.stats.norm.sf(_LEAST_Z)
    )
