"""Which rows train a model, and which try it. The ways to calibrate differ in nothing else."""

from dataclasses import dataclass

import numpy as np

from demur._utils import Array
from demur._utils.options import option
from demur.solvers.folds import folds
from demur.solvers.rows import sample_positions
from demur.tables.batch import Batch
from demur.tables.sources.source import Sample
from demur.tables.units import Units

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
    for fold in (
        folds(len(test), 4 if most else fold_count(len(batch)), seed)
        if len(test) > 1
        else [np.zeros(1, dtype=int)]
    ):
        train = ~np.isin(units.codes, units.codes[test[fold]])
        if most and train.sum() > most:
            train &= np.isin(np.arange(len(train)), sample_positions(len(train), most * 4 // 3, seed))
        splits.append(Split(train, test[fold]))
    return splits


def fold_count(rows: int) -> int:
    """A refit that lacks a fold errs more than the model, which costs most answers where rows are few."""
    return 8 if rows <= 500 else 6 if rows <= 1200 else 4


def one_of_each(units: Units, among: Array, seed: int) -> Array:
    """One random row of each unit, `among` those marked."""
    rows = np.flatnonzero(among)
    return rows[units[rows].representatives(seed)]
