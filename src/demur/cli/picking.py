"""Commands that pick rows from a pool."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import demur
from demur.cli.console import Summary, Voice, count
from demur.cli.inputs import as_spelled, load_certified, load_model, open_for, tell_notes
from demur.cli.options import ModelFile
from demur.cli.rows_out import check_rows_output, dialect_for, write_rows
from demur.estimators.declining import Declining
from demur.estimators.state import origin_of
from demur.tables.files.opened import Layout, OpenFile


def _pool(voice: Voice, model: Declining, file: Path, layout: Layout) -> tuple[OpenFile, pa.Table]:
    source = open_for(model.schema_, origin_of(model), file, layout)
    pool = source.whole()
    tell_notes(voice, file, source.notes)
    return source, pool


def suggest(
    voice: Voice,
    saved: ModelFile,
    file: Path,
    layout: Layout,
    n: int,
    limit: dict[str, Any],
    output: Path | None,
    keep_dialect: bool = False,
) -> Summary:
    check_rows_output(output, [saved.path, file])
    model = load_model(saved)
    source, pool = _pool(voice, model, file, layout)
    if n > len(pool):
        raise ValueError(f"Cannot pick {count(n)} from a pool of {len(pool):,}. Lower -n.")
    with voice.working(f"Picking {n:,} of {count(len(pool))}"):
        picked = np.asarray(demur.suggest(model, as_spelled(pool, layout), n, **limit))
    dialect = dialect_for(voice, model, source, layout, output, keep_dialect)
    write_rows(voice, output, [(pool.take(picked), {"pool_row": picked + 1})], dialect)
    if output:
        voice.note(f"Wrote {output}")
    voice.warn(
        "These rows are not a random sample. Once labelled they may train a model, but not calibrate it."
    )
    return {"output": output and str(output), "pool": len(pool), "pool_rows": (picked + 1).tolist()}


def shortlist(
    voice: Voice,
    saved: ModelFile,
    file: Path,
    layout: Layout,
    terms: dict[str, Any],
    output: Path | None,
    keep_dialect: bool,
) -> Summary:
    check_rows_output(output, [saved.path, file])
    model = load_certified(saved)
    source, pool = _pool(voice, model, file, layout)
    with voice.working(f"Screening {count(len(pool))}"):
        picks = demur.shortlist(model, as_spelled(pool, layout), **terms)
    results = {"pool_row": picks.rows + 1, "prediction": picks.prediction, "probability": picks.probability}
    write_rows(
        voice,
        output,
        [(pool.take(picks.rows), results)],
        dialect_for(voice, model, source, layout, output, keep_dialect),
    )
    if output:
        voice.say(str(picks), "bold")
        voice.note(f"Wrote {output}")
    else:
        voice.note(str(picks))
    claim = {"text": str(picks), "precision": picks.precision, "exact": picks.exact}
    return {
        "output": output and str(output),
        "pool": len(pool),
        "pool_rows": (picks.rows + 1).tolist(),
    } | claim
