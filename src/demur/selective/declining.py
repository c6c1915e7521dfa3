"""What the two declining regressors share: reading a table, and the views of a decision."""

from typing import Any

import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from demur._base import Array
from demur.columns.encoded import Encoded
from demur.columns.schema import Schema
from demur.data.cluster import is_lazy, lazy_call, no_rows
from demur.selective.decisions import Decisions


def take(X: Any, index: Any) -> Any:
    """Some rows of an array or frame, still of the type given."""
    if isinstance(X, Encoded):
        return X[index]
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame[index].to_native() if isinstance(frame, nw.DataFrame) else np.asarray(X)[index]


def check_target(y: Any, rows: int | None = None) -> Array:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = column_or_1d(check_array(y, dtype=np.float64, ensure_2d=False, input_name="y"), warn=True)
    if rows is not None and len(y) != rows:
        raise ValueError(f"X has {rows} rows and y has {len(y)}. Give one value of y for each row.")
    return y


class Declining(RegressorMixin, BaseEstimator):
    """A regressor that answers some rows and declines the rest."""

    _schema: Schema

    def decide(self, X: Any) -> Decisions:
        raise NotImplementedError

    def predict(self, X: Any) -> Array:
        """Predict every row, declined or not, so that scikit-learn's tools work."""
        check_is_fitted(self)
        if is_lazy(X):
            self._encode(no_rows(X))
            return lazy_call(self, "predict", X, "prediction")
        return self._predict(X)

    def accept(self, X: Any) -> Array:
        """Whether each row is answered."""
        return self.decide(X).accepted

    def uncertainty(self, X: Any) -> Array:
        """The score by which rows are declined: lower is surer, and an unfamiliar row has inf."""
        return self.decide(X).uncertainty

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def _predict(self, X: Any) -> Array:
        raise NotImplementedError

    def _learn_schema(self, X: Any, y: Any) -> tuple[Schema, Array]:
        schema = Schema.infer(X)
        self._adopt(schema)
        return schema, check_target(y, len(X) if hasattr(X, "__len__") else None)

    def _adopt(self, schema: Schema) -> None:
        # A fit that fails from here on must not leave an old model behind a new schema.
        for stale in ("estimator_", "feature_names_in_"):
            self.__dict__.pop(stale, None)
        self._schema, self.n_features_in_ = schema, len(schema.columns)
        if schema.named:
            self.feature_names_in_ = np.array([column.name for column in schema.columns], dtype=object)

    def _encode(self, X: Any) -> Encoded:
        if isinstance(X, Encoded):
            return X
        if not hasattr(self, "_schema"):
            check_is_fitted(self)
        try:
            return self._schema.encode(X)
        except ValueError as error:
            raise ValueError(
                str(error).replace("but the model is", f"but {type(self).__name__} is")
            ) from None
