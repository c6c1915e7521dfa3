"""Commands that write rows: `demur predict` and `demur suggest`."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import demur
from demur._utils import Array
from demur._utils.options import option
from demur.cli.console import Summary, Voice, count, grid
from demur.cli.inputs import as_spelled, check_outputs, load_model, open_for, tell_notes
from demur.estimators.decisions import tally
from demur.estimators.several import heads_of
from demur.estimators.summary import origin_of, terms
from demur.promises.checks import drift_sentence, drifted
from demur.tables.files.opened import PLAIN, Dialect, Layout, OpenFile
from demur.tables.files.write import check_suffix, write_table

RESULTS = ("verdict", "prediction", "lower", "upper", "accepted", "reason", "learned")
_LOOKED_FOR = 1_000_000  # the first rows, among which training rows are looked for
_JSON_ROWS = 1_000_000
_BATCH_CELLS, _BATCH_ROWS = 2_000_000, 65_536
Batch = tuple[pa.Table, dict[str, Array]]


def predict(
    voice: Voice, path: Path, file: Path, layout: Layout, output: Path | None, keep_dialect: bool = False
) -> Summary:
    _check(output, [path, file])
    model = load_model(path)
    source = open_for(model.schema_, origin_of(model), file, layout)
    dialect = _dialect(voice, source, layout, output, keep_dialect)
    width = len(source.names) + len(model.schema_.names)
    heads = heads_of(model.parts_) if hasattr(model, "parts_") else ()
    rows, reasons, example = 0, Counter[str](), ""
    records: list[Summary] = []
    # For each target: the rows answered, the rows that trained the model, and those of them answered.
    counts = np.zeros((max(len(heads), 1), 3), dtype=int)

    def decided() -> Iterator[Batch]:
        nonlocal rows, example
        for frame in source.batches(min(_BATCH_ROWS, _BATCH_CELLS // width + 1)):
            decisions = model.decide(X := as_spelled(frame, layout))
            for (kind, column), number in tally(decisions.reason).items():
                reasons[f"{kind}: {column!r}" if column else kind] += number
            unreadable = (why.detail for why in decisions.reason.flat if why and why.kind == "unreadable")
            example, accepted = (
                example or next(unreadable, ""),
                decisions.accepted.reshape(len(frame), len(counts)).T,
            )
            counts[:, 0] += accepted.sum(axis=1)
            for head, own, total in zip(heads if rows < _LOOKED_FOR else (), accepted, counts, strict=False):
                known = head.seen.feature_overlap(head.model.read(X).X).rows
                total[1:] += known.sum(), own[known].sum()
            rows += len(frame)
            if voice.as_json and not output and rows <= _JSON_ROWS:
                records.extend(decisions.to_records())
            progress(count(rows))
            yield frame, decisions.columns_of([name for name in RESULTS if name in decisions.entries])

    with voice.working("Deciding", live=bool(output) or voice.as_json) as progress:
        _write(voice, output, decided(), dialect)
    tell_notes(voice, file, source.notes)
    names = [f"{name}: " for name in model.parts_.names] if len(heads) > 1 else [""]
    for name, answered in zip(names, counts[:, 0], strict=True):
        voice.note(
            f"{name}Answered {answered:,} of {count(rows)}" + (f" ({answered / rows:.0%})." if rows else ".")
        )
    if reasons:
        voice.note(grid(("declined", "reason"), [(f"{n:,}", why) for why, n in reasons.most_common(8)], "><"))
    if example:
        voice.warn(f"Some rows could not be read, the first because {example}.")
    if output:
        voice.note(f"Wrote {output}")
    totals = counts[:, 0].tolist()
    summary: Summary = {"output": output and str(output), "rows": rows, "reasons": dict(reasons)}
    summary["answered"] = (
        dict(zip(map(str, model.parts_.names), totals, strict=True)) if len(heads) > 1 else totals[0]
    )
    if voice.as_json and not output and rows <= _JSON_ROWS:
        summary["decisions"] = records
    elif voice.as_json and not output:
        voice.warn(f"--json includes the decisions only up to {_JSON_ROWS:,} rows. Write these with -o.")
    if hasattr(model, "promise_"):
        voice.note(str(model.promise_))
        if trained := counts[:, 1].max():
            voice.note(
                f"{trained:,} of these rows trained the model, or equal one that did. "
                "The promise is for new rows."
            )
        drift = [
            warn_of_drift(voice, head.policy.promise, answered - both, rows - known, name)
            for head, name, (answered, known, both) in zip(heads, names, counts.tolist(), strict=False)
        ]
        summary |= {"promise": terms(model.promise_), "drift": any(drift)}
    return summary


def warn_of_drift(voice: Voice, promise: Any, answered: int, rows: int, name: str) -> bool:
    if not promise.certified:
        voice.warn(f"{name}This model has no certified promise, so it declines every row. See `demur show`.")
    if drift := drifted(promise, answered, rows):
        advice = "Label a random sample of them, and run `demur evaluate` or `demur calibrate`."
        voice.warn(f"{name}{drift_sentence(promise, answered, rows)} {advice}")
    return drift


def suggest(
    voice: Voice,
    path: Path,
    file: Path,
    layout: Layout,
    n: int,
    output: Path | None,
    keep_dialect: bool = False,
) -> Summary:
    _check(output, [path, file])
    model = load_model(path)
    source = open_for(model.schema_, origin_of(model), file, layout)
    pool = source.whole()
    tell_notes(voice, file, source.notes)
    if n > len(pool):
        raise ValueError(f"Cannot pick {count(n)} from a pool of {len(pool):,}. Lower -n.")
    with voice.working(f"Picking {n:,} of {count(len(pool))}"):
        picked = np.asarray(demur.suggest(model, as_spelled(pool, layout), n))
    dialect = _dialect(voice, source, layout, output, keep_dialect)
    _write(voice, output, [(pool.take(picked), {"pool_row": picked + 1})], dialect)
    if output:
        voice.note(f"Wrote {output}")
    voice.warn(
        "These rows are not a random sample. Once labelled they may train a model, but not calibrate it."
    )
    return {"output": output and str(output), "pool": len(pool), "pool_rows": (picked + 1).tolist()}


def _check(output: Path | None, inputs: list[Path]) -> None:
    check_outputs([output], inputs, rows=True)
    if output:
        check_suffix(output)


def _dialect(voice: Voice, source: OpenFile, layout: Layout, output: Path | None, keep: bool) -> Dialect:
    """The input's dialect if it is asked for. If not, offer it where a spreadsheet would need it."""
    if check_suffix(output) in (".xlsx", ".parquet") if output else voice.as_json:
        return PLAIN
    own = source.own_dialect(layout.decimal)
    if keep:
        return own
    if found := ["semicolons"] * (own.delimiter == ";") + ["decimal commas"] * (own.decimal == ","):
        voice.note(
            f"The input has {' and '.join(found)}, and the output will not. For a spreadsheet that expects "
            f"them, add {option('keep_dialect', True)}, or write .xlsx."
        )
    return PLAIN


def _write(voice: Voice, output: Path | None, batches: Iterable[Batch], dialect: Dialect) -> None:
    """Standard output holds either the rows or the JSON summary."""
    if output or not voice.as_json:
        write_table(output, batches, dialect)
    else:
        deque(batches, maxlen=0)
