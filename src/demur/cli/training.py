"""`demur fit`: from a file to a saved model."""

import shlex
import warnings
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa

import demur
from demur._utils import Array
from demur.cli.console import Summary, Voice, abruptly, count
from demur.cli.inputs import Labelled, check_outputs, read_by, read_labelled, read_pool, tell_notes
from demur.cli.promises import announce, columns_table, leave_promise_to_announce, recalibrate
from demur.cli.verdict import report_calibration
from demur.estimators.certified import Certified
from demur.tables.columns.column import KINDS
from demur.tables.columns.names import find_column, fold
from demur.tables.files.labelled import LabelledFile
from demur.tables.files.opened import Layout


def typing_of(types: SimpleNamespace) -> dict[str, Any]:
    """The arguments of `LabelledFile` for the flags that type columns."""
    flags = {kind: getattr(types, "ignore" if kind == "ignored" else kind) for kind in KINDS}
    return {"kinds": kinds_of(flags), "missing": types.missing or (), "keep_codes": types.keep_codes}


def kinds_of(flags: dict[str, list[str] | None]) -> dict[str, str]:
    """Each column's kind, from the columns given for each kind."""
    kinds = {fold(name): (name, kind) for kind, names in flags.items() for name in names or ()}
    for kind, names in flags.items():
        if twice := [name for name in names or () if kinds[fold(name)][1] != kind]:
            raise ValueError(f"{twice[0]!r} is given two types. Drop one of the flags.")
    return dict(kinds.values())


def read(voice: Voice, path: Path, layout: Layout, columns: dict[str, Any]) -> LabelledFile:
    """`columns` are the arguments of `LabelledFile` that are not in `layout`."""
    with voice.working("Reading"):
        data = demur.LabelledFile(path, **columns, **asdict(layout))
    sample = data.draw()
    tell_notes(voice, path, [note for note in data.notes if note not in sample.doubts])
    voice.note(columns_table(sample.schema, sample.origin))
    return data


def fit(
    voice: Voice,
    model: Any,
    path: Path,
    layout: Layout,
    columns: dict[str, Any],
    denied: dict[str, bool],
    output: Path,
    report: Path | None = None,
    by: str | None = None,
    calibration: Path | None = None,
    like: Path | None = None,
) -> Summary:
    check_outputs([output, report], [path, calibration, like, extra := columns.get("train_only")])
    if calibration and calibration.resolve() == path.resolve():
        raise ValueError("--calibration needs rows that the model is not fitted to. Give another file.")
    if extra and extra.resolve() == path.resolve():
        raise ValueError("--train-only takes more rows, in a file of their own. Give another file.")
    data = read(voice, path, layout, columns)
    sample, by = data.draw(), by and find_column(data.names, by)
    fresh = (
        read_labelled(voice, sample.schema, sample.origin, sample.names, calibration, layout)
        if calibration
        else None
    )
    pool = read_pool(voice, sample.schema, sample.origin, like, layout)
    if fresh:
        sample.schema.encode(fresh.features)  # to find the file's faults before the long work
        if sample.whole and not columns.get("order"):
            model.set_params(calibration="loo")  # so that no training row is set aside as well
    rows_read = count(sample.total) if sample.whole else f"about {count(sample.total)}"
    step = f"Fitting {type(model.estimator).__name__} to {rows_read}"
    # A stream's temporary copy has to be cleared up, so only then does Ctrl-C wait its turn.
    with voice.working(step), nullcontext() if data.file.spool else abruptly(), warnings.catch_warnings():
        leave_promise_to_announce()
        model.fit(data, **denied, **{} if fresh or pool is None else {"like": pool})
    if fresh:
        recalibrate(voice, model, fresh, pool, denied)
    demur.save(model, output)
    voice.note(f"Wrote {output}")
    if report:
        rows = [_calibration_rows(data, fresh, head.evidence.position) for head in model.state_.heads]
        labels = [read_by(frame, by, layout) if by else None for frame, _ in rows]
        report_calibration(
            voice,
            model,
            output,
            [features for _, features in rows],
            by,
            labels,
            report,
            fresh.positions if fresh else None,
        )
    counts = {"rows": sample.total, "dropped": data.total - sample.total}
    summary = {"model": str(output), **counts, "report": report and str(report)} | announce(
        voice, model, output
    )
    adaptive = not isinstance(model, Certified)
    if adaptive or any(policy.promise.stretches for policy in model.state_.policies):
        order = ["--order", columns["order"]] if columns.get("order") else []
        job = shlex.join([str(path), "--target", sample.target.name, *order])
        voice.note(
            "\nTo see how it would have fared over time: "
            f"demur backtest {job}{' --adaptive' if adaptive else ''}"
        )
        if not adaptive:
            voice.note(
                "For a promise that holds through drift: "
                f"demur fit {job} --adaptive -o {shlex.quote(str(output))}"
            )
        voice.note("Add the flags that you gave here for the model and the promise.")
    return summary


def _calibration_rows(
    data: LabelledFile, fresh: Labelled | None, position: Array
) -> tuple[pa.Table, pa.Table]:
    """The rows at these positions as the file has them, and their features."""
    if fresh:
        return fresh.frame.take(position), fresh.features.take(position)
    batch = data.draw().batch
    return data.frame.take(np.searchsorted(data.positions, position)), batch[
        np.searchsorted(batch.position, position)
    ].table
