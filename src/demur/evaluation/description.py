"""A fitted model in a few words, for the terminal and the reports. It needs no scikit-learn."""

import math
import os
import shlex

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


def retarget_command(path: str | os.PathLike[str], offer: Promise) -> str:
    output = "new.demur" if os.path.basename(path) != "new.demur" else "newer.demur"
    return shlex.join(
        [
            "demur",
            "retarget",
            os.fspath(path),
            "--coverage",
            f"{math.floor(1e4 * offer.coverage + 1e-6) / 1e4:g}",
            "-o",
            output,
        ]
    )
