"""Which rows count once, and which a model has seen. Every step that counts labelled rows asks this."""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from demur._utils import Array, Foreign
from demur._utils.options import option
from demur.solvers.rows import fingerprints, group_codes
from demur.tables.batch import Batch
from demur.tables.columns.cells import label
from demur.tables.columns.column import ENTITY, CategoryColumn, checksum
from demur.tables.columns.schema import Schema
from demur.tables.links import Link, SharedValues
from demur.tables.units import Units, joined, units_of

# A memory of the training rows, of bounded size, by which they are known when they come again.

_BITS_EACH, _MOST_BITS, _MOST_PROBES = 48, 2**25, 8
_STIRS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_LEVEL = 1e-3  # the chance of taking fresh rows for training rows


@dataclass(frozen=True)
class Bloom:
    """A Bloom filter of 64-bit hashes: each sets `probes` of the `bits`. Filters merge with `+`.

    The hashes are `stirred` first. Those of a few small whole numbers have equal halves, and their probes
    would otherwise fall together.
    """

    bits: Array
    probes: int
    stirred: bool = False

    @classmethod
    def of(cls, hashes: Array, capacity: int) -> "Bloom":
        size = int(np.clip(_BITS_EACH * capacity, 2**13, _MOST_BITS))
        bloom = cls(np.zeros(size // 8, np.uint8), int(np.clip(0.7 * size / capacity, 1, _MOST_PROBES)), True)
        for byte, bit in bloom.places(hashes):
            np.bitwise_or.at(bloom.bits, byte, bit)
        return bloom

    def __add__(self, other: "Bloom") -> "Bloom":
        return replace(self, bits=self.bits | other.bits)

    def places(self, hashes: Array) -> list[tuple[Array, Array]]:
        for factor in _STIRS if self.stirred else ():
            hashes = (hashes ^ (hashes >> np.uint64(29))) * factor
        start, stride = (hashes >> np.uint64(32)).astype(np.int64), hashes.astype(np.uint32).astype(np.int64)
        spots = ((start + probe * stride) % (8 * len(self.bits)) for probe in range(self.probes))
        return [(spot >> 3, (1 << (spot & 7)).astype(np.uint8)) for spot in spots]

    def holds(self, hashes: Array) -> Array:
        return np.all([self.bits[byte] & bit for byte, bit in self.places(hashes)], axis=0)

    @property
    def false_alarms(self) -> float:
        return float((np.bitwise_count(self.bits).mean() / 8) ** self.probes)


def hashes_of(X: Array, y: Array) -> tuple[Array, Array]:
    """Each row's hash without its target, and with it."""
    features = fingerprints(X)
    return features, fingerprints(y, features)


@dataclass(frozen=True)
class Overlap:
    """The rows that equal a training row, if chance cannot explain so many, and the share past chance."""

    rows: Array
    share: float
    separable: bool  # few of `rows` are there by chance


@dataclass(frozen=True)
class Seen:
    """`bloom` holds both `hashes_of` each training row.

    A fresh row equals one of them with the chance `twins`, if that is known, or in its features alone
    `feature_twins`. `checksum` adds the hashes of all the rows given, which knows that table again however
    coarse it is.
    """

    bloom: Bloom
    twins: float | None = 0.0
    feature_twins: float = 0.0
    checksum: int = 0

    @classmethod
    def learn(cls, X: Array, y: Array, units: Units, train: Array, whole: Bloom | None, total: int) -> "Seen":
        """Remember the rows `train`. If they are a sample of `total` rows, `whole` holds them all."""
        features, labelled = hashes_of(X, y)
        bloom = whole or Bloom.of(np.r_[features[train], labelled[train]], 2 * len(train))
        units, growth = units[train], total / len(y) if whole else 1.0
        twins = (_chance_of_twin(units, hashes[train], growth) for hashes in (labelled, features))
        return cls(bloom, next(twins), next(twins), int(labelled.sum()))

    @classmethod
    def of(cls, batch: Batch, units: Units) -> "Seen":
        return cls.learn(batch.X, batch.y, units, np.arange(len(batch)), None, len(batch))

    def overlap(self, X: Array, y: Array, units: Units) -> Overlap:
        """Look for training rows among labelled ones."""
        hashes, twins = hashes_of(X, y)[1], self.twins
        if int(hashes.sum()) == self.checksum:
            return Overlap(np.ones(len(y), dtype=bool), 1.0, True)
        if twins is None:
            twins = _chance_of_twin(units, hashes, max(8 * len(self.bloom.bits) / _BITS_EACH / len(y), 1))
        return self._beyond(twins, self.bloom.holds(hashes), units.representatives(0))

    def feature_overlap(self, X: Array) -> Overlap:
        return self._beyond(self.feature_twins, self.bloom.holds(fingerprints(X)), np.arange(len(X)))

    def _beyond(self, twins: float, matched: Array, independent: Array) -> Overlap:
        chance, hits = twins + (1 - twins) * self.bloom.false_alarms, int(matched[independent].sum())
        if not hits or scipy.stats.binom.sf(hits - 1, len(independent), chance) > _LEVEL:
            return Overlap(np.zeros(len(matched), dtype=bool), 0.0, True)
        # False alarms fall on rows at random, so leaving those out biases nothing.
        return Overlap(matched, (hits / len(independent) - chance) / (1 - chance), twins < 0.05)


def _chance_of_twin(units: Units, hashes: Array, growth: float) -> float:
    """An upper limit on the chance that a fresh row equals one of `growth` times as many rows as these."""
    # Good and Turing's estimate, carried to more rows by its slope, which overstates it.
    twins = units.sharing(hashes)[units.representatives(0)]
    share = (twins > 1).mean() + (twins == 2).mean() * (growth - 1)
    return float(min(share + 3 * np.sqrt(2 * share * max(1 - share, 0) / len(twins)), 1.0))


# Which rows count once, and which a model has seen. Every step that counts labelled rows asks this.


@dataclass(frozen=True)
class Relations:
    """What a fit found out about its rows.

    Attributes
    ----------
    seen, calibrated : memories of the rows that trained the model, and of each set that has calibrated it
    once : the links whose clusters count once. The promise is for new ones
    apart : the links whose known and new clusters each have a promise. A new one counts once
    groups : checksums of the labels of the groups that trained it, if it was given any
    needs_groups : whether other rows must be given theirs, since no column has them
    """

    seen: Seen
    calibrated: tuple[Seen, ...] = ()
    once: tuple[Link, ...] = ()
    apart: tuple[Link, ...] = ()
    groups: Array | None = None
    needs_groups: bool = False

    def remembering(self, once: tuple[Link, ...], schema: Schema, trained: Batch) -> "Relations":
        """The same, knowing the groups of the rows that `trained` the model, and their clusters."""
        groups = None if trained.group is None else np.unique(_checksums(trained.group))
        return replace(
            self,
            once=tuple(link.remembering(schema, trained) for link in once),
            groups=groups if _has_groups(trained) else None,
            needs_groups=_has_groups(trained) and not spelling(schema, trained),
        )

    def calibrated_on(self, schema: Schema, batch: Batch, units: Units) -> "Relations":
        needs_groups = _has_groups(batch) and not (self.once and spelling(schema, batch))
        return replace(self, calibrated=(*self.calibrated, Seen.of(batch, units)), needs_groups=needs_groups)

    def check_groups(self, groups: Foreign) -> None:
        if groups is None and self.needs_groups:
            raise ValueError(
                f"The earlier rows had groups. Give these theirs with {option('groups')}, "
                f"or {option('groups', False)} if they are independent."
            )

    def units(self, schema: Schema, batch: Batch, copies: bool | None) -> Units:
        """The rows that count once when a promise is tested."""
        units = linked(units_of(schema, batch, copies), self.once, schema, batch)
        for link in self.apart:
            codes = np.where(
                link.is_new(schema, batch), link.codes(schema, batch), -1 - np.arange(len(batch))
            )
            units = replace(units, codes=joined(units.codes, codes), grouped=True)
        return units

    def fresh(
        self, schema: Schema, batch: Batch, copies: bool | None, testing: bool
    ) -> tuple[Array, tuple[str, ...]]:
        """Mark the rows that the model has not seen, nor any of their unit, and give a note on the rest.

        For `testing` the promise, rows that calibrated it have been seen too.
        """
        units = linked(units_of(schema, batch, copies), self.once, schema, batch)
        memories = (self.seen, *self.calibrated) if testing else (self.seen,)
        overlaps = [seen.overlap(batch.X, batch.y, units) for seen in memories]
        did, remedy = (
            ("trained the model or calibrated it", "Evaluate")
            if testing
            else ("trained the model", "Calibrate")
        )
        if not all(overlap.separable for overlap in overlaps):
            raise ValueError(
                f"About {max(overlap.share for overlap in overlaps):.0%} of these rows {did}, and they "
                f"cannot be told from those that are equal by chance. {remedy} on fresh rows alone."
            )
        known = {f"equal rows that {did}": np.any([overlap.rows for overlap in overlaps], axis=0)}
        if copies is not False and (replicates := self.seen.feature_overlap(batch.X)).separable:
            known["have the features of rows that trained the model"] = replicates.rows
        if self.groups is not None and batch.group is not None:
            known["are in groups that trained the model"] = np.isin(_checksums(batch.group), self.groups)
        for link in self.once:
            known[f"share their {link.name} with rows that trained the model"] = ~link.is_new(schema, batch)
        fresh = ~np.isin(units.codes, units.codes[np.any([*known.values()], axis=0)])
        if fresh.all():
            return fresh, ()
        finding = (
            f"{(~fresh).sum():,} of these {len(fresh):,} rows {max(known, key=lambda how: known[how].sum())}"
        )
        if fresh.sum() < (1 if testing else max(1, len(fresh) // 10)):
            raise ValueError(f"{finding}, so they say nothing of new rows. {remedy} on fresh rows.")
        return fresh, (f"{finding}, and are left out.",)

    def unit_hashes(self, schema: Schema, X: Foreign) -> Array:
        """For each row a hash of the coarsest cluster that counts once for it, in any table, or 0."""
        hashes = np.zeros(len(batch := Batch(X)), dtype=np.uint64)
        for link, always in [*((link, True) for link in self.once), *((link, False) for link in self.apart)]:
            if isinstance(link, SharedValues):
                own = link.hashes(schema, X)
                hashes = np.where((own != 0) & (always or link.is_new(schema, batch)), own, hashes)
        return hashes


def linked(units: Units, links: tuple[Link, ...], schema: Schema, batch: Batch) -> Units:
    """The units, with the clusters of these links joined."""
    for link in links:
        units = replace(units, codes=joined(units.codes, link.codes(schema, batch)), grouped=True)
    return units


def _has_groups(batch: Batch) -> bool:
    return batch.group is not None and len(set(batch.group.tolist())) < len(batch)


def _checksums(groups: Array) -> Array:
    labels, codes = np.unique(groups, return_inverse=True)
    return np.array([checksum(label(text)) for text in labels.tolist()], dtype=np.uint32)[codes]


def spelling(schema: Schema, batch: Batch) -> tuple[SharedValues, ...]:
    """A link on the column of names that is the given groups over again, if there is one."""
    if batch.group is None:
        return ()
    groups = group_codes(batch.group)
    for i, column in enumerate(schema.columns):
        if (
            isinstance(column, CategoryColumn) and len(column.levels) > groups.max()
        ) or column.role == ENTITY:
            codes = (link := SharedValues.of(schema, (i,))).codes(schema, batch)
            if np.array_equal(codes, groups):
                return (link,)
    return ()
