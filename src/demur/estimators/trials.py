"""Evidence from refits.

The model is a black box here. Each row was decided, as a new row is, by a model that was trained without its
unit. So no part of a model can let a row's true value reach what is said of that row.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice

import numpy as np

from demur._utils import Array
from demur._utils.progress import report, watching
from demur._utils.resources import in_waves
from demur.estimators.model import Model
from demur.estimators.splits import Split, one_of_each
from demur.estimators.training import Trained
from demur.promises.assessment import Assessment
from demur.promises.evidence import Evidence
from demur.solvers.rows import fingerprints, group_codes, sample_positions
from demur.tables.batch import Batch
from demur.tables.encoded import Encoded, reasons
from demur.tables.relations import linked
from demur.tables.units import Units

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
    def held_out(cls, trained: Trained, index: Array, batch: Batch, units: Units) -> "Trial":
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
    refit: Callable[[Split], Trained], runs: list[list[Split]], model: Model, batch: Batch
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
