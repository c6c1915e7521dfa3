"""Which rows train a model, and which are set aside to calibrate it."""

import numpy as np

from demur._utils import Array
from demur._utils.options import option
from demur.tables.batch import Batch
from demur.tables.sources.source import Sample
from demur.tables.units import Units

CALIBRATIONS = ("auto", "holdout", "loo")
_HOLDOUT_FROM, _MOST = 4_000, 20_000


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


def set_aside(sample: Sample, units: Units, calibration: str, segmented: bool, seed: int) -> Array:
    """Mark the rows that must not train: none, if each training row is to calibrate by its held-out result.

    They are whole units at random: 30%, but no more than 1,000 or, past that, 8% and 20,000. Segments each
    need rows of their own, so they get 30% up to 20,000.
    """
    count, free = units.count, np.flatnonzero(sample.batch.calibrates)
    if calibration == "loo" or (calibration == "auto" and sample.whole and count < _HOLDOUT_FROM):
        return np.zeros(len(units.codes), dtype=bool)
    # A sampled row that is set aside takes its whole group out of the training rows.
    most = _MOST * len(sample.batch) / sample.total if units.grouped else _MOST
    wanted = max(1000, min(count if segmented else 0.08 * count, most))
    size, eligible = max(1, round(min(0.3 * count, wanted))), units[free]
    turn = np.random.default_rng(seed).permutation(eligible.count)
    return np.isin(units.codes, units.codes[free[turn[eligible.codes] < size]])


def later_half(batch: Batch, units: Units, time: Array) -> Array:
    """Mark the later half of the units that may calibrate. A unit is as late as its last row."""
    free = np.flatnonzero(batch.calibrates)
    eligible, ranks = units[free], np.argsort(np.argsort(time[free], kind="stable"))
    latest = np.zeros(eligible.count, dtype=int)
    np.maximum.at(latest, eligible.codes, ranks)
    turn = np.argsort(np.argsort(-latest))
    return np.isin(units.codes, units.codes[free[turn[eligible.codes] < max(eligible.count // 2, 1)]])
