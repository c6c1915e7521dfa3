"""`demur fit`: from a file to a saved model."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import demur
from demur._base import Array
from demur.cli import large
from demur.cli.console import Summary, Voice, abruptly, count
from demur.cli.inputs import Labelled, check_outputs, dropped, encode, read_labelled, tell_notes
from demur.cli.options import Tolerance
from demur.cli.promises import announce, columns_table, recalibrate, unannounced
from demur.cli.verdict import report_calibration
from demur.columns.column import Column
from demur.columns.encoded import Fault
from demur.columns.names import find_column, listing
from demur.columns.roles import gap_code, giveaways, read_labels, read_numbers, read_order
from demur.columns.schema import Schema
from demur.files.opened import Layout, OpenFile
from demur.files.read import open_table
from demur.selective.large import SAMPLE, fit_stream
from demur.selective.regressor import SelectiveRegressor
from demur.storage import save
from demur.storage.origin import Origin

REGRESSORS = {
    "blend": "BlendedRegressor",
    "kernel": "KernelRidge",
    "linear": "LeastSquares",
    "huber": "HuberSVR",
    "epsilon": "EpsilonSVR",
    "sparse": "SparseKernelRegressor",
}


@dataclass(frozen=True)
class Roles:
    """The columns that the flags name. `kinds` lists those given each type, and `missing` the gap codes."""

    target: str
    group: str | None
    order: str | None
    by: str | None
    kinds: dict[str, list[str]]
    missing: tuple[float, ...] = ()

    def among(self, names: list[str]) -> "Roles":
        """The same, spelled as the file spells them."""
        target = find_column(names, self.target)
        group, order, by = (name and find_column(names, name) for name in (self.group, self.order, self.by))
        kinds = {kind: [find_column(names, name) for name in some] for kind, some in self.kinds.items()}
        typed = [
            name for kind, some in kinds.items() for name in set(some) if (kind, name) != ("number", target)
        ]
        if target in (group, order, *typed):
            raise ValueError(
                f"{target!r} is the target, so it can have no other role or type. Drop that flag."
            )
        if twice := [name for name in typed if typed.count(name) > 1]:
            raise ValueError(f"{twice[0]!r} is given two types. Drop one of the flags.")
        return replace(self, target=target, group=group, order=order, by=by, kinds=kinds)


def unfitted(
    regressor: str,
    tolerance: Tolerance | None,
    coverage: float | None,
    relative: bool,
    reliability: float,
    confidence: float,
    holdout: bool,
) -> SelectiveRegressor:
    settings = {"alpha": "auto"} if regressor == "linear" else {}
    return SelectiveRegressor(
        getattr(demur, REGRESSORS[regressor])(**settings),
        tolerance=tolerance.value if tolerance else None,
        coverage=coverage,
        relative=relative or bool(tolerance and tolerance.relative),
        reliability=reliability,
        confidence=confidence,
        calibration="holdout" if holdout else "auto",
    )


def fit(
    voice: Voice,
    model: Any,
    path: Path,
    layout: Layout,
    roles: Roles,
    output: Path,
    report: Path | None = None,
    calibration: Path | None = None,
    scheduler: str | None = None,
) -> Summary:
    check_outputs([output, report], [path, calibration])
    if calibration and calibration.resolve() == path.resolve():
        raise ValueError("--calibration needs rows that the model is not fitted to. Give another file.")
    source = open_table(path, layout)
    roles = roles.among(source.names)
    with voice.working("Reading"):
        frame, total = _read(source, roles, scheduler)
    streamed = scheduler is not None or total > len(frame)
    schema, target, rows, matrix = _examine(frame, layout, roles)
    used, notes = round(total * len(rows.y) / len(frame)), rows.notes
    if total > len(frame):
        notes = [f"in a sample of {count(len(frame))}, {note.partition(' (data row')[0]}" for note in notes]
        notes.insert(0, f"{count(total)}, read in batches; a sample of {len(frame):,} settled the columns")
    elif scheduler:
        notes.append(f"{count(total)} fit in memory, so the cluster is not needed")
    notes = [*source.notes, *notes]
    tell_notes(voice, path, notes)
    voice.note(columns_table(schema, target))
    doubts = _doubts(model, schema, target, matrix, rows.y, len(frame))
    for doubt in doubts:
        voice.warn(doubt)
    model._origin = Origin(target, tuple(source.names), used, (*notes, *doubts), roles.group)
    fresh = None
    if calibration:
        model._adopt(schema)
        fresh = read_labelled(voice, model, calibration, layout, None, None)
        fresh.encoded(model)  # to find the file's faults before the long work
        if not (streamed or roles.order):
            model.calibration = "loo"  # so that no training row is set aside as well
    step = f"Fitting {type(model.estimator).__name__} to {'about ' * (total > len(frame))}{count(used)}"
    # A stream's temporary copy has to be cleared up, so only then does Ctrl-C wait its turn.
    with voice.working(step), unannounced(voice, model), nullcontext() if source.spool else abruptly():
        if streamed:
            with large.passes_over(source, total, partial(_usable, target, layout), scheduler) as passes:
                fit_stream(model, schema, rows.features, rows.y, used, passes)
        else:
            model._fit(schema, rows.features, rows.y, *_structure(rows.frame, layout, roles))
    if fresh:
        recalibrate(voice, model, fresh)
    save(model, output)
    voice.note(f"Wrote {output}")
    if report:
        if streamed and roles.by:
            voice.warn(
                "The report has no results by group, as the rows were not kept. Use `demur evaluate --by`."
            )
        seen = fresh or (None if streamed else rows)
        report_calibration(voice, model, output, seen, roles.by, report)
    summary = {"model": str(output), "rows": used, "dropped": total - used, "report": report and str(report)}
    return summary | announce(voice, model, output)


def _read(source: OpenFile, roles: Roles, scheduler: str | None) -> tuple[pa.Table, int]:
    """The whole table if it is small enough, else a sample of it; and its number of rows."""
    batches, rows = [], 0
    for batch in () if scheduler else source.batches(65_536):
        batches.append(batch)
        if (rows := rows + len(batch)) > SAMPLE:
            break
    if not scheduler and rows <= SAMPLE:
        return replace(source, read=lambda _: iter(batches)).whole(), rows
    if roles.group or roles.order:
        raise ValueError(
            f"--group and --order work on one machine, up to {SAMPLE:,} rows. Instead, move some whole "
            "groups (one row of each) or the latest rows to a second file, and give it with --calibration."
        )
    batches.clear()
    return large.sample(source, SAMPLE)


def _examine(frame: pa.Table, layout: Layout, roles: Roles) -> tuple[Schema, Column, Labelled, Array]:
    """Type the columns. Return them, the target, and the usable rows with their matrix."""
    if not len(frame):
        raise ValueError("The table has names but no rows of data. Give it some rows.")
    if frame.num_columns < 2:
        raise ValueError(
            "The table has only the target. Add columns to predict it from, or give --delimiter."
        )
    y, target = read_numbers(frame, roles.target, decimal=layout.decimal, missing=roles.missing)
    rows = np.flatnonzero(np.isfinite(y))
    notes = dropped(np.flatnonzero(~np.isfinite(y)), f"with no readable {roles.target!r}")
    features = frame.drop_columns([roles.target]).take(rows)
    # New rows come from new groups and later times, so as features these would make every row unfamiliar.
    aside = {name: role for role, name in (("groups", roles.group), ("orders", roles.order)) if name}
    asked = {name: kind for kind, names in roles.kinds.items() for name in names if name != roles.target}
    kinds = dict.fromkeys(aside, "ignored") | asked
    schema = Schema.infer(
        features, kinds=kinds, decimal=layout.decimal, day_first=layout.day_first, missing=roles.missing
    )
    columns = [
        replace(column, note=f"{aside[column.name]} the rows")
        if column.name in aside.keys() - asked
        else column
        for column in schema.columns
    ]
    schema = replace(schema, columns=tuple(columns))
    encoded = encode(schema, features, layout)
    problems, good = encoded.problems, encoded.problems == ""
    if not good.any():
        raise ValueError(f"No row can be read. The first is {problems[0]}. Mend that column, or --ignore it.")
    if not good.all():
        first = problems[~good][0].partition(": ")[2]
        notes += dropped(rows[~good], f"that could not be read, the first because {first}")
    rows = rows[good]
    usable = Labelled(frame.take(rows), features.filter(good), layout, y[rows], target.name, None, notes)
    return schema, target, usable, encoded.matrix[good]


def _usable(target: Column, layout: Layout, schema: Schema, frame: pa.Table) -> tuple[Array, Array]:
    y = read_numbers(frame, target.name, like=target, decimal=layout.decimal)[0]
    rows = encode(schema, frame, layout)
    good = np.isfinite(y) & (rows.faults == Fault.NONE)
    return (rows.matrix, y) if good.all() else (rows.matrix[good], y[good])


def _doubts(model: Any, schema: Schema, target: Column, matrix: Array, y: Array, total: int) -> list[str]:
    doubts = [
        f"{name!r} all but gives the target away. If it will not be known when you predict, --ignore it."
        for name in giveaways(schema, matrix, y)
    ]
    firsts = np.searchsorted(schema.sources, range(len(schema.columns)))
    numbers = {
        c.name: matrix[:, j] for c, j in zip(schema.columns, firsts, strict=True) if c.kind == "number"
    }
    codes = {name: gap_code(values) for name, values in ({target.name: y} | numbers).items()}
    for code in sorted({code for code in codes.values() if code is not None}):
        names = listing([name for name in codes if codes[name] == code], 4)
        doubts.append(
            f"{code:.10g} in {names} may stand for a missing value. If so, add --missing {code:.10g}."
        )
    if len(y) < 0.9 * total:
        doubts.append(
            f"{1 - len(y) / total:.0%} of the rows were dropped. The promise is for rows like the rest."
        )
    if target.unit == "%" and model.relative:
        doubts.append("The tolerance is a share of the true value. For 2 percentage points, give 0.02.")
    elif target.unit == "%":
        doubts.append(f"{target.name!r} is read as a fraction, so 2% is 0.02 in tolerances and predictions.")
    return doubts


def _structure(frame: pa.Table, layout: Layout, roles: Roles) -> tuple[Array | None, Array | None]:
    """The rows' groups and their order."""
    groups = read_labels(frame, roles.group) if roles.group else None
    if not roles.order:
        return groups, None
    return groups, read_order(frame, roles.order, decimal=layout.decimal, day_first=layout.day_first)
