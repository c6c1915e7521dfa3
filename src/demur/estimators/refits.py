"""Evidence from refits: which rows train each model, and what it said of the others."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice

import numpy as np

from demur._utils import Array
from demur._utils.options import option
from demur._utils.progress import report, watching
from demur._utils.resources import in_waves
from demur.estimators.model import Model
from demur.estimators.training import TrainedModel
from demur.promises.assessment import Assessment
from demur.promises.evidence import Evidence
from demur.solvers.rows import fingerprints, folds, group_codes, sample_positions
from demur.tables.batch import Batch
from demur.tables.encoded import Encoded, reasons
from demur.tables.relations import linked
from demur.tables.source import Sample
from demur.tables.units import Units

# Which rows train a model, and which try it. The ways to calibrate differ in nothing else.

CALIBRATIONS = ("auto", "holdout", "loo")
_HOLDOUT_FROM, _MOST = 4_000, 20_000


@dataclass(frozen=True)
class Split:
    """A model of the rows that `train` marks is to decide the rows `test`, each from another unit."""

    train: Array
    test: Array


def check_calibration(sample: Sample, calibration: str) -> None:
    loo = option("calibration", "loo")
    if not sample.batch.calibrates.any():
        raise ValueError(
            f"No row may calibrate: each is {option('train_only')}, or lacks one of the targets that go "
            "together. Add a random sample of labelled rows."
        )
    if calibration == "loo" and sample.batch.time is not None:
        raise ValueError(f"order calibrates on the latest rows, so it does not go with {loo}.")
    if calibration == "loo" and not sample.whole:
        raise ValueError(f"{loo} needs every row in memory, and is for small data. Use 'auto'.")


def holdout(sample: Sample, units: Units, calibration: str, segmented: bool, seed: int) -> Split | None:
    """Whole units at random, or None if the rows are too few to spare any.

    They are 30%, but no more than 1,000 or, past that, 8% and 20,000. Segments each need rows of their own,
    so they get 30% up to 20,000.
    """
    count, free = units.count, np.flatnonzero(sample.batch.calibrates)
    if calibration == "loo" or (calibration == "auto" and sample.whole and count < _HOLDOUT_FROM):
        return None
    # A sampled row that is set aside takes its whole group out of the training rows.
    most = _MOST * len(sample.batch) / sample.total if units.grouped else _MOST
    wanted = max(1000, min(count if segmented else 0.08 * count, most))
    size, eligible = max(1, round(min(0.3 * count, wanted))), units[free]
    turn = np.random.default_rng(seed).permutation(eligible.count)
    aside = np.isin(units.codes, units.codes[free[turn[eligible.codes] < size]])
    return Split(~aside, one_of_each(units, aside & sample.batch.calibrates, seed))


def later_half(batch: Batch, units: Units, time: Array, seed: int) -> Split:
    """The later half of the units that may calibrate. A unit is as late as its last row."""
    free = np.flatnonzero(batch.calibrates)
    eligible, ranks = units[free], np.argsort(np.argsort(time[free], kind="stable"))
    latest = np.zeros(eligible.count, dtype=int)
    np.maximum.at(latest, eligible.codes, ranks)
    turn = np.argsort(np.argsort(-latest))
    later = np.isin(units.codes, units.codes[free[turn[eligible.codes] < max(eligible.count // 2, 1)]])
    test = one_of_each(units, later & batch.calibrates, seed)
    return Split(~later, test[sample_positions(len(test), _MOST, seed)])


def in_folds(batch: Batch, units: Units, seed: int, most: int | None = None) -> list[Split]:
    """Each unit that may calibrate is tried once. The models learn from about `most` rows, if given."""
    test, splits = one_of_each(units, batch.calibrates, seed), []
    test = test[sample_positions(len(test), _MOST, seed)] if most else test
    parts = min(fold_count(len(batch)), 4) if most else fold_count(len(batch))
    for fold in folds(len(test), parts, seed) if len(test) > 1 else [np.zeros(1, dtype=int)]:
        train = ~np.isin(units.codes, units.codes[test[fold]])
        if most and train.sum() > most:
            train &= np.isin(
                np.arange(len(train)), sample_positions(len(train), most * parts // (parts - 1), seed)
            )
        splits.append(Split(train, test[fold]))
    return splits


def fold_count(rows: int) -> int:
    """A refit that lacks a fold errs more than the model, which costs most answers where rows are few."""
    return 8 if rows <= 500 else 4 if rows <= 1500 else 3


def one_of_each(units: Units, among: Array, seed: int) -> Array:
    """One random row of each unit, `among` those marked."""
    rows = np.flatnonzero(among)
    return rows[units[rows].representatives(seed)]


# Evidence from refits.
#
# The model is a black box here. Each row was decided, as a new row is, by a model that was trained without
# its unit. So no part of a model can let a row's true value reach what is said of that row.

_REFERENCE_ROWS = 5_000
_AT_ONCE = 10_000  # training rows, to which refits take little enough memory to run side by side
_TIED = 3  # rows with the same features, from which a tie in their scores matters


@dataclass(frozen=True)
class Trial:
    """What was said of the rows at `index` without their true values, and why any was `unfamiliar`."""

    index: Array
    rows: Assessment
    unfamiliar: Array

    @classmethod
    def of(cls, model: Model, batch: Batch, index: Array) -> "Trial":
        if not len(index):
            return cls.nothing(model)
        rows, unfamiliar = model.assess(model.read(batch[index].table))
        return cls(index, replace(rows.bare, segment=None), unfamiliar)

    @classmethod
    def nothing(cls, model: Model) -> "Trial":
        none = Batch(matrix := np.zeros((0, len(model.schema.names))), encoded=Encoded.sound(matrix))
        return cls(np.zeros(0, dtype=int), replace(model.assess(none)[0].bare, segment=None), reasons(0))

    @classmethod
    def held_out(cls, trained: TrainedModel, index: Array, batch: Batch, units: Units) -> "Trial":
        """Some of the rows `index` that taught a model, by its own account. They can only fix thresholds."""
        some = fair_rows(units[index], batch.calibrates[index], 0)
        some = some[sample_positions(len(some), _REFERENCE_ROWS, 0)]
        return cls(index[some], trained.held_out[some], reasons(len(some))).tied(trained.model, batch)

    @classmethod
    def join(cls, parts: "Sequence[Trial]") -> "Trial":
        """In the order of the rows."""
        index = np.concatenate([part.index for part in parts])
        rows = Assessment.join([part.rows for part in parts])
        whole = cls(index, rows, np.concatenate([part.unfamiliar for part in parts]))
        return whole[np.argsort(index, kind="stable")]

    def __getitem__(self, some: Array) -> "Trial":
        return Trial(self.index[some], self.rows[some], self.unfamiliar[some])

    def tied(self, model: Model, batch: Batch) -> "Trial":
        """The same, with the model's own scores where features recur. No threshold can part such rows."""
        cells = group_codes(fingerprints(batch.X[self.index]))
        recurs = (np.bincount(cells)[cells] >= _TIED) & (self.rows.novelties == 0)
        return (
            Trial.join([self[~recurs], Trial.of(model, batch, self.index[recurs])]) if recurs.any() else self
        )


def refitted(
    refit: Callable[[Split], TrainedModel], runs: list[list[Split]], model: Model, batch: Batch
) -> tuple[list[Trial], list[Array]]:
    """A trial for each run of splits, and the mean `levels` of its models.

    They are fitted on all cores, unless a user's own code would have to bear threads.
    """
    splits = [split for run in runs for split in run]
    finished, nothing = count(), Trial.nothing(model)

    unknown = np.full(2 ** len(model.links), np.nan)

    def tell() -> None:
        report("trying it on each fold", next(finished), len(splits), "folds")

    def attempt(split: Split) -> tuple[Trial, Array]:
        found = nothing, unknown
        if len(np.unique(batch.y[split.train])) > 1:
            with watching(None):
                trained = refit(split)
                found = Trial.of(trained.model, batch, split.test), trained.levels
        tell()
        return found

    if splits:
        tell()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the model's own fit has given them
        at_once = not model.reads_table and all(split.train.sum() <= _AT_ONCE for split in splits)
        results = in_waves(attempt, splits) if at_once else list(map(attempt, splits))
    remaining = iter(results)
    by_run = [list(islice(remaining, len(run))) for run in runs]
    trials = [Trial.join([nothing, *(trial for trial, _ in run)]) for run in by_run]
    return trials, [np.mean([levels for _, levels in run] or [unknown], axis=0) for run in by_run]


def evidence_from(
    model: Model,
    batch: Batch,
    units: Units,
    trials: list[Trial],
    reference: Trial | Assessment | None,
    assumptions: tuple[str, ...],
) -> tuple[Evidence, Array]:
    """Also give the place in the batch of each of its rows.

    The first trial is of units, and any others are of the clusters of each of the model's links. With no
    `reference` the first is of folds, whose own scores fix the thresholds.
    """
    (first, *by_link), parts, sizes, borrowed = trials, [], [], []
    clusters = [linked(units, (link,), model.schema, batch) for link in model.links]
    for novelty in range(2 ** len(clusters)):
        coarsest = novelty.bit_length() - 1
        trial = by_link[coarsest] if novelty and by_link and len(by_link[coarsest].index) else first
        borrowed += [novelty] * (trial is not first)
        part, counted = trial[trial.rows.novelties == novelty], clusters[coarsest] if novelty else units
        part = part[counted[part.index].representatives(0)]
        if clusters and not novelty and reference is None:
            # The errors of m rows that were each predicted from the others amount to m − 1.
            part = part[np.delete(np.arange(len(part.index)), clusters[0][part.index].representatives(0))]
        parts.append(part)
        sizes.append(counted.counting(batch.calibrates)[part.index])
    order = np.argsort(np.concatenate([part.index for part in parts]), kind="stable")
    tried, size = Trial.join(parts), np.concatenate(sizes)[order]
    if reference is None:
        reference = tried[sample_positions(len(size), _REFERENCE_ROWS, 0)].tied(model, batch)
    elif isinstance(reference, Trial):
        own = reference[~np.isin(reference.rows.novelties, borrowed)]
        reference = Trial.join([own, tried[np.isin(tried.rows.novelties, borrowed)]])
    if isinstance(reference, Trial):
        reference = model.placed(batch[reference.index], reference.rows)
    rows, why = batch[tried.index], Counter(filter(None, tried.unfamiliar.tolist()))
    evidence = Evidence(
        rows.y,
        model.placed(rows, tried.rows),
        size,
        rows.position,
        reference,
        assumptions,
        far=rows.far,
        clusters={link.name: found.count for link, found in zip(model.links, clusters, strict=True)},
        mixture=np.bincount(first.rows.novelties) if clusters else None,
        unfamiliar=why.most_common(1)[0][0].detail if why else "",
    )
    return evidence, tried.index


def fair_rows(units: Units, calibrates: Array, seed: int) -> Array:
    """One row of each unit that may calibrate, or of every unit if none may."""
    return one_of_each(units, calibrates | ~calibrates.any(), seed)
