"""A ridge model for each of several targets."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._utils import Array
from demur._utils.resources import blocks, threaded
from demur.tables.columns.targets import Name


@dataclass(frozen=True)
class Targets:
    """The fitted `models`. Those in one of the `shares` were measured on the same rows."""

    models: tuple[Any, ...]
    shares: tuple[tuple[int, ...], ...]
    names: tuple[Name, ...] = ()

    def attributes(self) -> dict[str, Any]:
        """The fitted attributes of the whole, shaped as scikit-learn shapes them."""
        names = [name for name in vars(self.models[0]) if name.endswith("_") and not name.endswith("_in_")]
        values: dict[str, Any] = {
            name: tuple(getattr(model, name) for model in self.models) for name in names
        }
        values |= {
            name: np.array(values[name])
            for name in ("alpha_", "intercept_", "objective_", "coef_")
            if name in values
        }
        if "dual_coef_" in values and len(self.shares) == 1:
            values["dual_coef_"] = np.column_stack(values["dual_coef_"])
            values |= {name: values[name][0] for name in ("kernel_", "length_scale_")}
        return values

    def predict(self, X: Array) -> Array:
        predictions = np.empty((len(X), len(self.models)))
        for share in self.shares:
            predictions[:, share] = _predict([self.models[j] for j in share], X)
        return predictions


def _predict(models: list[Any], X: Array) -> Array:
    basis, intercepts = models[0].core.basis(), [model.intercept_ for model in models]
    if basis is None:
        return X @ np.column_stack([model.coef_ for model in models]) + intercepts
    coef = np.column_stack([model.dual_coef_ for model in models])
    return (
        np.concatenate(threaded(lambda some: basis(X[some]) @ coef, blocks(len(X), len(basis), 2**22)))
        + intercepts
    )


def same_rows(Y: Array, weights: Array, names: tuple[Name, ...]) -> tuple[tuple[int, ...], ...]:
    """The columns of Y, gathered by the rows on which they are known."""
    shares: dict[bytes, list[int]] = {}
    for j, known in enumerate(~np.isnan(Y.T) & (weights > 0)):
        if not known.any():
            raise ValueError(f"The target {names[j]!r} has no value in any row. Leave it out.")
        shares.setdefault(known.tobytes(), []).append(j)
    return tuple(map(tuple, shares.values()))
