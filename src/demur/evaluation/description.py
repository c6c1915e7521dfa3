"""A fitted model in a few words, for the terminal and the reports. It needs no scikit-learn."""

import math
import os
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from demur._utils import Foreign
from demur.estimators.learners.logs import FittedInLogs
from demur.estimators.learners.monotone import MonotoneTrees
from demur.promises.promise import Promise


def describe(model: Foreign) -> str:
    """The model in one line."""
    inner = getattr(model, "estimator_", None)
    inner = next(iter(inner.values())) if isinstance(inner, dict) else inner
    return type(model).__name__ + ("" if inner is None else f" around {regressor_name(inner)}")


def views_of(model: Foreign) -> list[str]:
    """The pretreatments of spectra that a model uses, with the target's name if it has several."""
    inner = getattr(model, "estimator_", model)
    each = {f"{name}: ": one for name, one in inner.items()} if isinstance(inner, dict) else {"": inner}
    return [name + view for name, one in each.items() for view in getattr(one, "views_", ())]


def regressor_name(estimator: Foreign) -> str:
    if isinstance(estimator, FittedInLogs):
        return f"{regressor_name(estimator.regressor_)}, in logs"
    return "monotone boosted trees" if isinstance(estimator, MonotoneTrees) else type(estimator).__name__


class Flags(NamedTuple):
    """The user's own flags, as each of the commands that a report prints must repeat them.

    `fit` is empty for a model that was not fitted on the command line.
    """

    fit: Sequence[str] = ()
    adaptive: Sequence[str] = ()
    refit: Sequence[str] = ()
    retarget: Sequence[str] = ()


def retarget_command(path: str | os.PathLike[str], offer: Promise, *flags: str) -> str:
    output = "new.demur" if os.path.basename(path) != "new.demur" else "newer.demur"
    coverage = f"{math.floor(1e4 * offer.coverage + 1e-6) / 1e4:g}"
    return shlex.join(["demur", "retarget", os.fspath(path), *flags, "--coverage", coverage, "-o", output])
