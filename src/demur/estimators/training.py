"""From labelled rows to a `Model`. All that reads a true value happens here, so a refit repeats all of it.

The held-out results in here only teach the score and the distribution. No promise rests on them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from demur._utils import Array, Foreign
from demur._utils.options import Spectrum
from demur._utils.progress import report
from demur.estimators.arguments import ANY_VALUE, Range, range_of
from demur.estimators.learners.learner import HeldOutFit, Learner, Training
from demur.estimators.learners.logs import from_logs, log_floor
from demur.estimators.model import Model, with_distribution
from demur.estimators.scores.causes import Causes, Examples
from demur.estimators.scores.forecaster import MOST_FEATURES, Forecaster, Goal
from demur.estimators.scores.scorer import Ranking, Scorer
from demur.promises.assessment import Assessment
from demur.solvers.rows import Rows, sample_positions
from demur.solvers.tobit import Tobit
from demur.solvers.trees.growth import LEAF
from demur.tables.batch import Batch
from demur.tables.columns.column import ENTITY, RELATION, CategoryColumn
from demur.tables.columns.learning import with_effects
from demur.tables.columns.schema import Schema
from demur.tables.link_search import FEWEST_NEW
from demur.tables.links import Link
from demur.tables.streams import Remainder
from demur.tables.units import Units, joined

_FORECAST_ROWS = 12_000
_AS_NEW = 0.25  # the share of the clusters that teach the score what a new one is like

# From a schema, the sample's rows and what prepares a batch as those were, to all the training rows.
Streamer = Callable[[Schema, Rows, Callable[[Batch], Batch]], Remainder]


@dataclass(frozen=True)
class Plan:
    """The parts of a fit, and the settings of the steps between them.

    Unless `shuffled`, the rows are tested for time order. Unless `independent`, they are searched for links.
    The model aims its answers at a `goal`, and `window` lets it answer with the centre of the likeliest one.
    """

    learner: Learner
    ranking: Ranking
    calibration: str = "auto"
    copies: bool | None = None
    gate: float = 1.0
    exempt: tuple[str | int, ...] = ()
    each: str | int | None = None
    target_range: Foreign = None
    seed: int = 0
    together: bool = False
    shuffled: bool = False
    independent: bool = False
    target_scale: str = "linear"
    goal: Goal | None = None
    window: bool = False
    spectrum: Spectrum = "auto"


@dataclass(frozen=True)
class TrainedModel:
    """A model, its `training` rows, and what it says of those at `index` when they are `held_out`.

    `saw_all` says that the other rows trained it too.
    """

    model: Model
    training: Training
    index: Array
    held_out: Assessment
    saw_all: bool

    @property
    def levels(self) -> Array:
        """The error that it expects of a typical row of each novelty, or NaN."""
        novelty, kinds = self.held_out.novelties, 2 ** len(self.model.links)
        counts = np.bincount(novelty, minlength=kinds)
        return np.exp(
            np.bincount(novelty, np.log(self.held_out.scale), kinds) / np.where(counts, counts, np.nan)
        )


def train(
    plan: Plan,
    schema: Schema,
    batch: Batch,
    units: Units,
    links: tuple[Link, ...],
    stream: Streamer | None = None,
) -> TrainedModel:
    """Fit to these rows, whose ranges and levels the schema has. It knows the clusters of the `links`."""
    limits = range_of(plan.target_range, batch.truth)
    batch = batch.with_truth(batch.truth.within(*limits))
    schema = schema.loosened(plan.gate, plan.exempt).allowing(batch.table)
    if any(column.role in (ENTITY, RELATION) for column in schema.columns):
        batch = replace(batch, table=schema.arranged(batch.table))
    units, novelty = _some_as_new(units, links, schema, batch, plan.seed)
    if units.grouped:
        batch = replace(batch, group=units.codes)
    batch = batch.with_encoding(replace(schema, effects={}).encode(batch.table))
    schema = schema.with_spectra(plan.spectrum, batch.X)
    floor = log_floor(plan.target_scale, batch, units.codes, plan.ranking.relative, plan.seed)
    tobit, batch = with_limits_imputed(batch)
    tried = [i for link in links for i in link.columns]
    schema, prepared = with_effects(schema, _in_logs(floor, batch), units.codes, plan.seed, tried)
    everything = stream(schema, prepared.rows, partial(_prepare, tobit, floor, limits)) if stream else None
    training = Training(prepared, units, plan.seed, schema, everything)
    learned = plan.learner.fit(training)
    if floor is not None:
        learned = from_logs(learned, prepared.rows.y[learned.index])
        training = replace(training, batch=replace(prepared, imputed=batch.imputed))
    if novelty is not None:
        learned = replace(learned, signals=learned.signals | {"novelty": novelty[learned.index]})
    trained = _forecasting(
        scored(learned, replace(plan.ranking, proportional=floor is not None), training, limits), plan.goal
    )
    model = replace(trained.model, links=tuple(link.remembering(schema, batch) for link in links))
    return replace(
        trained, model=model, held_out=replace(trained.held_out, novelty=learned.signals.get("novelty"))
    )


def scored(
    learned: HeldOutFit, ranking: Ranking, training: Training, limits: Range = ANY_VALUE
) -> TrainedModel:
    """Learn where a predictor errs."""
    index, schema = learned.index, training.schema
    learned = replace(
        learned, signals=learned.signals | {"prediction": learned.signals["prediction"].clip(*limits)}
    )
    batch = training.batch if len(index) == len(training.batch) else training.batch[index]
    report("learning where the model errs", len(index))
    scorer, held_out = Scorer.learn(
        ranking, schema, batch, learned, training.units[index].codes, training.seed
    )
    return TrainedModel(
        Model(schema, learned.predictor, scorer, range=limits), training, index, held_out, learned.saw_all
    )


def explainable(trained: TrainedModel) -> Model:
    """The model with what its reasons and explanations need. No decision depends on that."""
    model, held_out, batch = trained.model, trained.held_out, trained.training.batch
    taught, scorer = batch if len(trained.index) == len(batch) else batch[trained.index], model.scorer
    everyone = batch if trained.saw_all else taught
    prediction = everyone.y if trained.saw_all else held_out.prediction
    if scorer.ranking.by in ("auto", "learned"):
        score = scorer.ranking(taught, {"prediction": held_out.prediction}, held_out.scale)
        scorer = replace(scorer, causes=Causes.learn(model.schema, taught.X, score))
    return replace(
        model, scorer=scorer, examples=Examples.keep(everyone, prediction, model.predictor.reads_table)
    )


def with_limits_imputed(batch: Batch) -> tuple[Tobit | None, Batch]:
    tobit = Tobit.fit(batch.X, *batch.truth.ends) if batch.truth.censored.any() else None
    return tobit, _imputed(tobit, batch)


def tries_new(link: Link, schema: Schema, clusters: int) -> bool:
    """Whether new clusters are worth trying. A category may be closed to new levels."""
    columns = (schema.columns[i] for i in link.columns)
    return clusters >= FEWEST_NEW and (
        len(link.columns) > 1 or all(not isinstance(c, CategoryColumn) or c.open for c in columns)
    )


def _some_as_new(
    units: Units, links: tuple[Link, ...], schema: Schema, batch: Batch, seed: int
) -> tuple[Units, Array | None]:
    """Units that hold out some clusters whole and the others by row, and each row's novelty then."""
    if not links:
        return units, None
    rng, rows, codes = np.random.default_rng(seed), np.arange(len(batch)), units.codes
    clusters = [link.codes(schema, batch) for link in links]
    for link, cluster in zip(links, clusters, strict=True):
        if tries_new(link, schema, count := cluster.max() + 1):
            whole = rng.permutation(count) < _AS_NEW / len(links) * count
            tried = joined(codes, np.where(whole[cluster], cluster, -1 - rows))
            codes = tried if np.bincount(tried).max() <= len(rows) / 2 else codes
    units = replace(units, codes=codes, grouped=True)
    return units, np.sum(
        [(units.sharing(cluster) == 1) * (1 << j) for j, cluster in enumerate(clusters)], axis=0
    )


def _forecasting(trained: TrainedModel, goal: Goal | None) -> TrainedModel:
    """Add a distribution for each row, and aim the answers at the goal."""
    model, rows, training = trained.model, trained.held_out, trained.training
    batch, units, seed = training.batch[trained.index], training.units[trained.index], training.seed
    report("learning what is likely", len(rows))
    # Of many features, the forests read those that the expected error depends on most.
    forest, width = model.scorer.error_scale.forest, batch.X.shape[1]
    uses = np.bincount(forest.feature[forest.cut != LEAF], minlength=width)[:width]
    features = np.sort(np.argsort(-uses, kind="stable")[:MOST_FEATURES])
    # Of many rows, whole groups teach them, and the rest are as good as held out.
    share = round(units.count * min(_FORECAST_ROWS / len(rows), 1))
    teaches = np.isin(units.codes, sample_positions(units.count, max(share, 2), seed))
    some, rest = np.flatnonzero(teaches), np.flatnonzero(~teaches)
    forecaster, likely = Forecaster.learn(
        batch.X[some], batch.rows.y[some], rows[some], features, model.range, units[some].codes, seed
    )
    parts = [with_distribution(rows[some], likely)]
    if len(rest):
        parts.append(with_distribution(rows[rest], forecaster(batch.X[rest], rows[rest])))
    if goal:
        goal, parts[0] = goal.settled(parts[0], batch.truth[some], forecaster.common_values)
        parts[1:] = map(goal, parts[1:])
    held_out = Assessment.join(parts)[np.argsort(np.r_[some, rest])]
    return replace(trained, model=replace(model, forecaster=forecaster, goal=goal), held_out=held_out)


def _prepare(tobit: Tobit | None, floor: float | None, limits: Range, batch: Batch) -> Batch:
    return _in_logs(floor, _imputed(tobit, batch.with_truth(batch.truth.within(*limits))))


def _in_logs(floor: float | None, batch: Batch) -> Batch:
    return batch if floor is None else replace(batch, imputed=np.log(np.maximum(batch.rows.y, floor)))


def _imputed(tobit: Tobit | None, batch: Batch) -> Batch:
    if tobit is None or not (censored := batch.truth.censored).any():
        return batch
    values = batch.y.copy()
    values[censored] = tobit.impute(batch.X[censored], *batch.truth[censored].ends)
    return replace(batch, imputed=values)
