"""What the presets of the flow share. They decide from `state_`, and never from their arguments."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from sklearn.utils import Tags

from demur._utils import Foreign
from demur._utils.options import Seed, Spectrum, one_of, option, seed_from
from demur.estimators import fitting
from demur.estimators.arguments import Columns, TargetRange, check_gate, plain_names
from demur.estimators.declining import require_fitted
from demur.estimators.fitted import FixedPromise
from demur.estimators.learners.logs import TARGET_SCALES
from demur.estimators.learners.monotone import MonotoneLearner, check_monotone
from demur.estimators.learners.own import learner_for
from demur.estimators.refits import CALIBRATIONS
from demur.estimators.scores.scorer import Ranking
from demur.estimators.training import Plan
from demur.promises.policy import Certifier
from demur.regressors.base import TableEstimator
from demur.regressors.blend import BlendedRegressor
from demur.tables.columns.codes import check_codes
from demur.tables.columns.targets import Name
from demur.tables.partitions import is_lazy
from demur.tables.source import InMemory, Source
from demur.tables.streams import OnDask


def source_of(X: Foreign, keep_codes: bool, missing: Iterable[float], **columns: Foreign) -> Source:
    codes = check_codes(missing)
    if not isinstance(X, Source):
        if columns["y"] is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        return (OnDask if is_lazy(X) else InMemory)(X, columns, keep_codes, codes)
    arguments = columns | {"keep_codes": keep_codes or None, "missing": codes or None}
    if given := [name for name, value in arguments.items() if value is not None]:
        raise ValueError(f"A LabelledFile names its own columns and codes, so leave out {given[0]}.")
    return X


class Certified(FixedPromise, TableEstimator):
    """A model with a fixed promise. A subclass gives the certifiers and the ranking."""

    estimator: Foreign
    calibration: str
    copies: bool | None
    each: str | int | None
    gate: float
    exempt: Columns
    target_range: TargetRange
    target_scale: str
    monotone: Mapping[Foreign, int] | None
    spectrum: Spectrum
    random_state: Seed

    def fit(
        self,
        X: Foreign,
        y: Foreign = None,
        groups: Foreign = None,
        order: Foreign = None,
        *,
        sample_weight: Foreign = None,
        train_only: Foreign = None,
        like: Foreign = None,
        missing: Iterable[float] = (),
        keep_codes: bool = False,
    ) -> Self:
        """Fit the model, learn where it errs, and certify a promise.

        Parameters
        ----------
        X : (n, d) array or frame, in memory or on Dask, or a `LabelledFile`
            It may have text columns and gaps. A row with a cell that cannot be read is left out.
        y : (n,) numbers, or (n, k) for several targets, with NaN where one was not measured
            A value that is known only to lie beyond a limit is text, such as ">15".
        groups : (n,) labels or False, optional
            Rows of one group stay together and count once. Other related rows, such as a patient's, are
            found from the values. False says that the rows are independent, and skips that search.
        order : (n,) numbers or dates, or False, optional
            The promise is then what held on later stretches of rows. By default the rows are tested for time
            order, and False says that their order means nothing.
        sample_weight : (n,) numbers, optional
            They shape the fit. The promise is per row all the same. Weight 0 leaves a row out.
        train_only : (n,) booleans, optional
            Rows that train but must not calibrate, such as the picks of `suggest` or old history.
        like : (m, d) array or frame, optional
            Unlabelled rows. The promise is then for rows like them, and is approximate.
        missing : numbers
            Codes that stand for a missing value, in X and in y. Without it, a number is a gap only if it
            cannot be real, as -200 cannot among amounts. One in y that could be either is refused.
        keep_codes : bool
            Read every other number as itself, however much it looks like a code.
        """
        plan = replace(self._plan(), shuffled=order is False, independent=groups is False)
        groups, order = (None if given is False else given for given in (groups, order))
        columns = {"groups": groups, "order": order, "sample_weight": sample_weight, "train_only": train_only}
        self.state_ = fitting.fit(
            source_of(X, keep_codes, missing, y=y, **columns), plan, self._requests, like
        )
        return self

    def calibrate(
        self,
        X: Foreign,
        y: Foreign,
        groups: Foreign = None,
        *,
        like: Foreign = None,
        order: Literal[False] | None = None,
    ) -> Self:
        """Certify the promise anew, in place, on fresh rows: not trained on, and not chosen by `suggest`.

        A model that had `groups` or a pool needs them again, or False in their place. The rows are tested
        for time order as they stand, unless `order` is False.
        """
        require_fitted(self)
        if order is not None and order is not False:
            raise ValueError("calibrate takes the rows in the order given. Sort them, and leave out order.")
        plan = replace(self._plan(), shuffled=order is False)
        self.state_ = fitting.calibrate(
            self.state_, plan, self._requests, self._read(X).table, y, groups, like
        )
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _requests(self, names: Sequence[Name]) -> Sequence[Certifier]:
        """A request for each of several targets, or for a lone one if there are no names."""
        raise NotImplementedError

    def _ranking(self) -> Ranking:
        return Ranking("learned", False)

    def _plan(self) -> Plan:
        if self.copies not in (None, True, False):
            raise ValueError(f"copies must be True, False or None, not {self.copies!r}.")
        if not isinstance(self.each, str | int | np.integer | None):
            raise ValueError("each must be the name or the number of one column of X, or 'prediction'.")
        learner, scale = (
            learner_for(self.estimator, self.random_state),
            one_of("target_scale", self.target_scale, TARGET_SCALES),
        )
        is_default = type(learner.template) is BlendedRegressor
        if directions := check_monotone(self.monotone):
            if not is_default:
                raise ValueError(
                    f"{option('monotone')} chooses the regressor itself. Leave the regressor out, "
                    "or give one "
                    "that has constraints of its own."
                )
            learner = MonotoneLearner(directions)
        return Plan(
            learner,
            self._ranking(),
            one_of("calibration", self.calibration, CALIBRATIONS),
            None if self.copies is None else bool(self.copies),
            check_gate(self.gate),
            plain_names(self.exempt),
            int(self.each) if isinstance(self.each, np.integer) else self.each,
            self.target_range,
            seed_from(self.random_state),
            target_scale="linear" if scale == "auto" and not is_default else scale,
            spectrum=self.spectrum,
        )
