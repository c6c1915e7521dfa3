"""`demur fit`: from a file to a saved model."""

import warnings
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import demur
from demur.cli.console import Summary, Voice, abruptly, count
from demur.cli.inputs import check_outputs, read_by, read_labelled, tell_notes
from demur.cli.promises import announce, columns_table, leave_promise_to_announce, recalibrate
from demur.cli.verdict import report_calibration
from demur.columns.names import find_column, fold
from demur.files.opened import Layout

REGRESSORS = {
    "blend": "BlendedRegressor",
    "kernel": "KernelRidge",
    "linear": "LeastSquares",
    "huber": "HuberSVR",
    "epsilon": "EpsilonSVR",
    "sparse": "SparseKernelRegressor",
}


def regressor(name: str) -> Any:
    return getattr(demur, REGRESSORS[name])(**{"alpha": "auto"} if name == "linear" else {})


def kinds_of(flags: dict[str, list[str] | None]) -> dict[str, str]:
    """Each column's kind, from the columns given for each kind."""
    kinds = {fold(name): (name, kind) for kind, names in flags.items() for name in names or ()}
    for kind, names in flags.items():
        if twice := [name for name in names or () if kinds[fold(name)][1] != kind]:
            raise ValueError(f"{twice[0]!r} is given two types. Drop one of the flags.")
    return dict(kinds.values())


def fit(
    voice: Voice,
    model: Any,
    path: Path,
    layout: Layout,
    columns: dict[str, Any],
    output: Path,
    report: Path | None = None,
    by: str | None = None,
    calibration: Path | None = None,
) -> Summary:
    """`columns` are the arguments of `LabelledFile` that are not in `layout`."""
    check_outputs([output, report], [path, calibration])
    if calibration and calibration.resolve() == path.resolve():
        raise ValueError("--calibration needs rows that the model is not fitted to. Give another file.")
    with voice.working("Reading"):
        data = demur.LabelledFile(path, **columns, **asdict(layout))
    sample, by = data.draw(), by and find_column(data.file.names, by)
    assert sample.origin is not None
    tell_notes(voice, path, [note for note in data.notes if note not in sample.doubts])
    voice.note(columns_table(sample.schema, sample.origin.target))
    fresh = read_labelled(voice, sample.schema, sample.origin, calibration, layout) if calibration else None
    if fresh:
        sample.schema.encode(fresh.features)  # to find the file's faults before the long work
        if sample.whole and not columns.get("order"):
            model.set_params(calibration="loo")  # so that no training row is set aside as well
    step = f"Fitting {type(model.estimator).__name__} to {'about ' * (not sample.whole)}{count(sample.total)}"
    # A stream's temporary copy has to be cleared up, so only then does Ctrl-C wait its turn.
    with voice.working(step), nullcontext() if data.file.spool else abruptly(), warnings.catch_warnings():
        leave_promise_to_announce()
        model.fit(data)
    if fresh:
        recalibrate(voice, model, fresh)
    demur.save(model, output)
    voice.note(f"Wrote {output}")
    if report:
        position = model.parts_.evidence.position
        if fresh:
            frame, features = fresh.frame.take(position), fresh.features.take(position)
        else:
            frame = data.frame.take(np.searchsorted(data.positions, position))
            features = sample.batch[np.searchsorted(sample.batch.position, position)].table
        report_calibration(
            voice, model, output, features, by, read_by(frame, by, layout) if by else None, report
        )
    counts = {"rows": sample.total, "dropped": data.total - sample.total}
    return {"model": str(output), **counts, "report": report and str(report)} | announce(voice, model, output)
