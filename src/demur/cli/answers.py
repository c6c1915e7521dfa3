"""`demur predict`."""

from collections import Counter
from collections.abc import Iterator
from operator import add
from pathlib import Path

import numpy as np
import pyarrow as pa

from demur.cli.console import Summary, Voice, count, grid
from demur.cli.inputs import as_spelled, load_model, open_for, tell_notes
from demur.cli.options import ModelFile
from demur.cli.rows_out import Batch, check_rows_output, dialect_for, write_rows
from demur.estimators.decisions import Decisions, tally
from demur.estimators.declining import Declining
from demur.estimators.fitted import Fitted
from demur.estimators.life import Promising
from demur.estimators.summary import origin_of, terms
from demur.evaluation.drift import Drift, drift_by_target
from demur.tables.files.opened import Layout

RESULTS = ("verdict", "prediction", "lower", "upper", "accepted", "reason", "probability", "learned")
_DRIFT_ROWS = 1_000_000  # the first rows, which are tested for drift
_JSON_ROWS = 1_000_000
_BATCH_CELLS, _BATCH_ROWS = 2_000_000, 65_536


def predict(
    voice: Voice,
    saved: ModelFile,
    file: Path,
    layout: Layout,
    output: Path | None,
    keep_dialect: bool = False,
) -> Summary:
    check_rows_output(output, [saved.path, file])
    model = load_model(saved)
    source = open_for(model.schema_, origin_of(model), file, layout)
    dialect = dialect_for(voice, source, layout, output, keep_dialect)
    width, tally = len(source.names) + len(model.schema_.names), _Tally(model, voice.as_json and not output)

    def decided() -> Iterator[Batch]:
        for frame in source.batches(min(_BATCH_ROWS, _BATCH_CELLS // width + 1)):
            tally.add(X := as_spelled(frame, layout), decisions := model.decide(X))
            progress(count(tally.rows))
            yield frame, decisions.columns_of(RESULTS)

    with voice.working("Deciding", live=bool(output) or voice.as_json) as progress:
        write_rows(voice, output, decided(), dialect)
    tell_notes(voice, file, source.notes)
    summary = {"output": output and str(output)} | tally.tell(voice)
    if output:
        voice.note(f"Wrote {output}")
    if isinstance(model, Promising):
        voice.note(str(model.promise_))
        summary |= {"promise": terms(model.promise_), "drift": tally.tell_drift(voice)}
    return summary


class _Tally:
    """What `predict` has decided so far. If `keeps`, it keeps the decisions too."""

    def __init__(self, model: Declining, keeps: bool) -> None:
        self.state = model.state_ if isinstance(model, Promising) else None
        self.names, self.keeps = self.state.names if self.state else (), keeps
        self.labels = [f"{name}: " for name in self.names] or [""]
        self.rows, self.answered = 0, np.zeros(len(self.labels), dtype=int)
        self.reasons, self.unreadable, self.records = Counter[str](), "", list[Summary]()
        self.drift = [Drift(p.promise) for p in self.state.policies] if isinstance(self.state, Fitted) else []

    def add(self, X: pa.Table, decisions: Decisions) -> None:
        for (kind, column), number in tally(decisions.reason).items():
            self.reasons[f"{kind}: {column!r}" if column else kind] += number
        unreadable = (why.detail for why in decisions.reason.flat if why and why.kind == "unreadable")
        self.unreadable = self.unreadable or next(unreadable, "")
        self.answered += decisions.accepted.sum(axis=0)
        if isinstance(self.state, Fitted) and self.rows < _DRIFT_ROWS:
            self.drift = list(map(add, self.drift, drift_by_target(self.state, X, decisions)))
        self.rows += len(X)
        if self.keeps and self.rows <= _JSON_ROWS:
            self.records.extend(decisions.to_records())

    def tell(self, voice: Voice) -> Summary:
        rows, totals = self.rows, self.answered.tolist()
        for label, answered in zip(self.labels, totals, strict=True):
            voice.note(
                f"{label}Answered {answered:,} of {count(rows)}"
                + (f" ({answered / rows:.0%})." if rows else ".")
            )
        if self.reasons:
            voice.note(
                grid(
                    ("declined", "reason"), [(f"{n:,}", why) for why, n in self.reasons.most_common(8)], "><"
                )
            )
        if self.unreadable:
            voice.warn(f"Some rows could not be read, the first because {self.unreadable}.")
        if self.keeps and rows > _JSON_ROWS:
            voice.warn(f"--json includes the decisions only up to {_JSON_ROWS:,} rows. Write these with -o.")
        summary: Summary = {"rows": rows, "reasons": dict(self.reasons)}
        summary["answered"] = (
            dict(zip(map(str, self.names), totals, strict=True)) if self.names else totals[0]
        )
        return summary | ({"decisions": self.records} if self.keeps and rows <= _JSON_ROWS else {})

    def tell_drift(self, voice: Voice) -> bool:
        if trained := max((own.trained for own in self.drift), default=0):
            voice.note(
                f"{trained:,} of these rows trained the model, or equal one that did. "
                "The promise is for new rows."
            )
        for own, label in zip(self.drift, self.labels, strict=False):
            warn_of_drift(voice, own, label)
        return any(self.drift)


def warn_of_drift(voice: Voice, found: Drift, name: str) -> bool:
    if not found.promise.certified:
        voice.warn(f"{name}This model has no certified promise, so it declines every row. See `demur show`.")
    if found:
        voice.warn(
            f"{name}{found} Label a random sample of them, and run `demur evaluate` or `demur calibrate`."
        )
    return bool(found)
