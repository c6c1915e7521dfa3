"""A memory of the training rows, of bounded size, by which they are known when they come again."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from demur._utils import Array
from demur.solvers.rows import fingerprints
from demur.tables.batch import Batch
from demur.tables.units import Units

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
        if not hits or stats.binom.sf(hits - 1, len(independent), chance) > _LEVEL:
            return Overlap(np.zeros(len(matched), dtype=bool), 0.0, True)
        # False alarms fall on rows at random, so leaving those out biases nothing.
        return Overlap(matched, (hits / len(independent) - chance) / (1 - chance), twins < 0.05)


def _chance_of_twin(units: Units, hashes: Array, growth: float) -> float:
    """An upper limit on the chance that a fresh row equals one of `growth` times as many rows as these."""
    # Good and Turing's estimate, carried to more rows by its slope, which overstates it.
    twins = units.sharing(hashes)[units.representatives(0)]
    share = (twins > 1).mean() + (twins == 2).mean() * (growth - 1)
    return float(min(share + 3 * np.sqrt(2 * share * max(1 - share, 0) / len(twins)), 1.0))
