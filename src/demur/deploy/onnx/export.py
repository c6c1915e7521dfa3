"""`export`: write a model's whole decision as ONNX, once it has been seen to decide alike."""

import json
import os
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from demur._utils import Array, extras
from demur._utils.files import atomic
from demur.estimators.certified import Certified
from demur.estimators.decisions import Decisions
from demur.estimators.life import Promising
from demur.tables.records import as_rows

AGREEMENT = 0.999
_MOST_BYTES = 2**31 - 2**20


def export(model: Any, path: str | os.PathLike[str]) -> float:
    """Write an ONNX model that answers or declines each row as this one does.

    A model that was fitted to an array has one input, `X`, of doubles. One fitted to a frame has an input for
    each column: doubles with NaN for a gap, or text with "" for a gap. The outputs are `prediction`,
    `accepted`, `lower`, `upper`, `uncertainty`, `familiar`, and with a limit `verdict`. The promise is in the
    metadata. The file holds training rows.

    Returns
    -------
    float
        The share of 3,000 trial rows, ordinary and strange, on which ONNX Runtime gave the same decision.

    Raises
    ------
    ValueError
        If a part cannot be carried over, or that share is under 99.9%. Nothing is then written.
    """
    onnx, runtime = (extras.require(module, "onnx") for module in ("onnx", "onnxruntime"))
    from demur.deploy.onnx.decision import graph_of
    from demur.deploy.onnx.graph import NotPortableError
    from demur.deploy.onnx.trial import trial_rows

    if isinstance(model, Promising) and not isinstance(model, Certified):
        raise NotPortableError("an AdaptiveRegressor's ledger, which each label changes")
    if not isinstance(model, Certified):
        raise ValueError(
            f"export takes a SelectiveRegressor or a LimitChecker, not a {type(model).__name__}."
        )
    check_is_fitted(model)
    if not os.fspath(path).lower().endswith(".onnx"):
        raise ValueError(f"An ONNX file's name ends in .onnx, and {path} does not. Choose another.")
    made = graph_of(model.state_).model()
    onnx.helper.set_model_props(made, _metadata(model))
    made.doc_string = str(model.promise_)
    if made.ByteSize() > _MOST_BYTES:
        raise NotPortableError("over 2 GB", "Fit with fewer centres (n_centers).")
    content, columns = made.SerializeToString(), trial_rows(model.state_.models[0])
    options = runtime.SessionOptions()
    options.log_severity_level = 3
    session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    X = as_rows(columns) if model.schema_.named else np.column_stack(list(columns.values()))
    fed = (
        {given.name: columns[given.name] for given in session.get_inputs()}
        if model.schema_.named
        else {"X": X}
    )
    found = dict(zip((output.name for output in session.get_outputs()), session.run(None, fed), strict=True))
    if (share := _agreement(model.decide(X), found)) < AGREEMENT:
        raise ValueError(
            f"In ONNX Runtime the model decided only {share:.2%} of the trial rows alike, "
            "so nothing was written. "
            "Its arithmetic is too delicate to move: fit with a larger alpha, or use `demur serve`."
        )
    with atomic(path) as scratch:
        scratch.write_bytes(content)
    return share


def _metadata(model: Certified) -> dict[str, str]:
    state = model.state_
    levels = {column.name: column.levels for column in model.schema_.columns if column.kind == "category"}
    targets = state.names or ([state.origin.target.name] if state.origin else [])
    return {
        "promise": str(model.promise_),
        "targets": json.dumps(list(targets)),
        "levels": json.dumps(levels),
    }


def _agreement(ours: Decisions, theirs: dict[str, Array]) -> float:
    """The same verdict, with the same answer and interval to a thousandth and a fiftieth of its width."""
    same = (ours.accepted == theirs["accepted"]) & (np.isfinite(ours.uncertainty) == theirs["familiar"])
    same &= ours.entries.get("verdict", "") == theirs.get("verdict", "")
    finite = np.isfinite(ours.lower) & np.isfinite(ours.upper)
    width = np.subtract(ours.upper, ours.lower, out=np.zeros(finite.shape), where=finite)
    for name, share in (("prediction", 1e-3), ("lower", 0.02), ("upper", 0.02)):
        same &= np.isclose(ours.entries[name], theirs[name], rtol=1e-6, atol=share * width, equal_nan=True)
    return float(same.reshape(len(same), -1).all(axis=1).mean())
