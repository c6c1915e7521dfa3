"""Which rows train a model, and which are set aside to calibrate it."""

import numpy as np

from demur._base import Array
from demur._base.options import option
from demur.data.units import Units
from demur.sources.source import Sample

CALIBRATIONS = ("auto", "holdout", "loo")
_HOLDOUT_FROM, _MOST = 4_000, 20_000


def set_aside(sample: Sample, units: Units, calibration: str, seed: int) -> Array:
    """Mark the calibration rows: none, if each training row is to calibrate by its held-out result.

    They are whole units, at random or the latest: 30%, but no more than 1,000 or, past that, 8% and 20,000.
    """
    time, count, loo = sample.batch.time, units.count, option("calibration", "loo")
    if calibration == "loo" and time is not None:
        raise ValueError(f"order calibrates on the latest rows, so it does not go with {loo}.")
    if calibration == "loo" and not sample.whole:
        raise ValueError(f"{loo} needs every row in memory, and is for small data. Use 'auto'.")
    if calibration == "loo" or (
        calibration == "auto" and sample.whole and time is None and count < _HOLDOUT_FROM
    ):
        return np.zeros(len(units.codes), dtype=bool)
    # A sampled row that is set aside takes its whole group, or all later rows, out of the training rows.
    most = _MOST * len(sample.batch) / sample.total if units.grouped or time is not None else _MOST
    size = max(1, round(min(0.3 * count, max(1000, min(0.08 * count, most)))))
    if time is None:
        return np.random.default_rng(seed).permutation(count)[units.codes] < size
    latest = np.zeros(count, dtype=int)
    np.maximum.at(latest, units.codes, np.argsort(np.argsort(time, kind="stable")))
    return np.argsort(np.argsort(latest))[units.codes] >= count - size
