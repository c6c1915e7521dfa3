"""`export`: write a model's whole decision as ONNX, once it has been seen to decide alike."""

import json
import os

import numpy as np
from sklearn.utils.validation import check_is_fitted

from demur._utils import Array, extras
from demur._utils.files import atomic, private_to, strict
from demur.estimators.certified import Certified
from demur.estimators.decisions import Decisions
from demur.estimators.model import Model
from demur.estimators.state import Promising, terms
from demur.tables.columns.column import GAP, CategoryColumn
from demur.tables.columns.scalars import NumberColumn
from demur.tables.columns.vectors import VectorColumn
from demur.tables.frames import as_rows
from demur.tables.links import SharedValues

AGREEMENT = 0.999


def export(model: Certified, path: str | os.PathLike[str]) -> float:
    """Write an ONNX model that answers or declines each row as this one does.

    A model that was fitted to an array has one input, `X`, of doubles. One fitted to a frame has an input for
    each column: doubles with NaN for a gap, or text with "" for a gap. The outputs are `prediction`,
    `accepted`, `lower`, `upper`, `uncertainty`, `probability`, `familiar`, a code as `reason`, and with a
    limit `verdict`. The outputs `promise` and `metadata` are text that never changes.
    The file holds training rows.

    Parameters
    ----------
    model : SelectiveRegressor or LimitChecker
    path : str or path-like
        It ends in ``.onnx``.

    Returns
    -------
    float
        The share of 3,000 trial rows, ordinary and strange, on which ONNX Runtime gave the same decision.

    Raises
    ------
    ValueError
        If a part cannot be carried over, or that share is under 99.9%. Nothing is then written.

    Examples
    --------
    >>> import tempfile, numpy as np, demur
    >>> X = np.random.default_rng(0).random((200, 3))
    >>> model = demur.SelectiveRegressor(demur.LeastSquares()).fit(X[:, :2], X.sum(axis=1))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     demur.export(model, f"{folder}/model.onnx") >= 0.999
    True
    """
    onnx, runtime = (extras.require(module, "onnx") for module in ("onnx", "onnxruntime"))
    from demur.deploy.onnx.decision import REASONS, graph_of, output_name
    from demur.deploy.onnx.graph import NotPortableError

    pass

    if isinstance(model, Promising) and not isinstance(model, Certified):
        raise NotPortableError("an AdaptiveRegressor's ledger, which each label changes")
    if not isinstance(model, Certified):
        raise ValueError(
            f"export takes a SelectiveRegressor or a LimitChecker, not a {type(model).__name__}."
        )
    check_is_fitted(model)
    if not os.fspath(path).lower().endswith(".onnx"):
        raise ValueError(f"An ONNX file's name ends in .onnx, and {path} does not. Choose another.")
    metadata = _metadata(model) | {"reasons": REASONS}
    texts = {"promise": str(model.promise_), "metadata": json.dumps(metadata, allow_nan=False)}
    made = (graph := graph_of(model.state_, texts)).model()
    properties = {key: json.dumps(value) for key, value in metadata.items()}
    onnx.helper.set_model_props(made, properties | {"promise": texts["promise"]})
    made.doc_string = texts["promise"]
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
    outputs = dict(
        zip((output.name for output in session.get_outputs()), session.run(None, fed), strict=True)
    )
    outputs["reason"] = np.array(REASONS)[outputs[output_name("reason", graph.takes)]]
    if (name := output_name("probability", graph.takes)) in outputs:
        outputs["probability"] = outputs[name]
    if (share := _agreement(model.decide(X), outputs)) < AGREEMENT:
        raise ValueError(
            f"In ONNX Runtime the model decided only {share:.2%} of the trial rows alike, so nothing was "
            "written. Its arithmetic is too delicate to move: fit with a larger alpha, or use `demur serve`."
        )
    with private_to(model.state_.origin.readers), atomic(path) as scratch:
        scratch.write_bytes(content)
    return share


def _metadata(model: Certified) -> dict[str, object]:
    state = model.state_
    levels = {
        column.name: column.levels for column in model.schema_.columns if isinstance(column, CategoryColumn)
    }
    targets = state.names or state.origin.target_names
    return {"targets": list(targets), "levels": levels, "terms": strict(terms(model.promise_))}


def _agreement(ours: Decisions, theirs: dict[str, Array]) -> float:
    """The same verdict and reason. The answer and the ends may be off by a small share of the interval."""
    same = (ours.accepted == theirs["accepted"]) & (np.isfinite(ours.uncertainty) == theirs["familiar"])
    same &= ours.entries.get("verdict", "") == theirs.get("verdict", "")
    kinds = np.vectorize(lambda reason: reason.kind if reason else "", [object])
    same &= kinds(ours.reason) == theirs["reason"]
    finite = np.isfinite(ours.lower) & np.isfinite(ours.upper)
    width = np.subtract(ours.upper, ours.lower, out=np.zeros(finite.shape), where=finite)
    for name, share in (("prediction", 1e-3), ("lower", 0.02), ("upper", 0.02)):
        same &= np.isclose(ours.entries[name], theirs[name], rtol=1e-6, atol=share * width, equal_nan=True)
    if ours.probability is not None:
        same &= np.isclose(ours.probability, theirs["probability"], rtol=0, atol=0.01, equal_nan=True)
    return float(same.reshape(len(same), -1).all(axis=1).mean())


# Rows on which to try an exported model: ordinary ones, odd mixtures, far values, gaps and new levels.

_ROWS = 3_000


def trial_rows(model: Model) -> dict[str, Array]:
    """Each column, made from the gate's reference rows."""
    rng, schema, gate = np.random.default_rng(0), model.schema, model.scorer.gate
    free = np.isinf(gate.unit)
    known = gate.reference * np.where(free, 0, gate.unit) + gate.mean
    rows, odd = rng.integers(len(known), size=_ROWS), np.arange(_ROWS) >= 0.6 * _ROWS
    # About two cells of an odd row are changed, however wide the table.
    rate, columns = min(2 / len(schema.columns), 0.4), {}
    # A spectrum stays one if it is mixed with another, and not if each channel moves by itself.
    mixed, curves = 0.9 * known[rows] + 0.1 * known[rng.permutation(rows)], np.r_[(-1, *schema.channels)]
    for index, column in enumerate(schema.columns):
        features, changed = np.flatnonzero(schema.sources == index), odd & (rng.random(_ROWS) < rate)
        if isinstance(column, NumberColumn):
            low, high = column.low or 0.0, column.high or 0.0
            values = rng.uniform(low, high, _ROWS) if free[features[0]] else known[rows, features[0]]
            # Whole numbers stay whole, and the rest move a little, so that few rows are training rows.
            whole = np.abs(values - values.round()) < 1e-4
            values = np.where(whole, values.round(), values + rng.normal(0, 0.01, _ROWS) * (high - low))
            values = mixed[:, features[0]] if features[0] in curves else values
            strange = np.r_[
                np.full(3, np.nan),
                np.inf,
                1e30,
                column.missing,
                rng.uniform(2 * low - high, 2 * high - low, 30),
            ]
            columns[column.name] = np.where(changed, rng.choice(strange, _ROWS), values)
        elif isinstance(column, VectorColumn):
            strange = rng.choice([np.nan, np.inf, 2 * (column.high or 0.0)], (_ROWS, 1))
            columns[column.name] = np.where(changed[:, None], strange, mixed[:, features[: column.width]])
        elif isinstance(column, CategoryColumn) and column.numbered:
            numbers = np.array([float(level or "nan") for level in column.levels])
            columns[column.name] = rng.choice(numbers, _ROWS) + 0.5 * changed
        else:
            segments = model.segments.values if model.segments and model.segments.column == index else ("",)
            own = column.levels if isinstance(column, CategoryColumn) else ()
            levels = np.array(own or [str(value) for value in segments], dtype=object)
            hot = features[: len(features) - 2 * column.learned]
            usual = (
                levels[known[rows][:, hot].argmax(axis=1)]
                if len(hot) and not free[hot[0]]
                else rng.choice(levels, _ROWS)
            )
            columns[column.name] = np.where(
                changed, rng.choice(np.r_[levels, ["", "never seen"] * len(levels)], _ROWS), usual
            ).astype(object)
    for link in model.links:  # a third of the rows are from known clusters
        if isinstance(link, SharedValues) and link.known is not None:
            values = link.known[rng.integers(len(link.known), size=_ROWS // 3)]
            for index, cells in zip(link.columns, values.T, strict=True):
                if schema.columns[index].kind == "number":
                    columns[schema.columns[index].name][: len(cells)] = np.where(cells == GAP, np.nan, cells)
    return columns
