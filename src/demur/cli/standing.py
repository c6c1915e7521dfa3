"""`demur status`."""

from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from demur._utils.files import atomic
from demur.cli.console import Summary, Voice, count, grid
from demur.cli.inputs import check_outputs, load_promising
from demur.cli.options import ModelFile, Status
from demur.cli.rows_out import check_rows_output
from demur.cli.watching import Watching
from demur.deploy import status as statuses
from demur.deploy.monitor import Monitor
from demur.estimators.adaptive.regressor import AdaptiveRegressor
from demur.tables.files.write import write_table

_PARTS_SHOWN, _MISSES_SHOWN = 12, 5
_EXITS = {"kept": Status.OK, "broken": Status.BROKEN, "untested": Status.UNTESTED}


class Files(NamedTuple):
    report: Path | None
    to_measure: Path | None
    labelled: Path | None
    since_change: bool


def status(voice: Voice, saved: ModelFile, watching: Watching, files: Files) -> Summary:
    inputs = [saved.path, *watching.files]
    check_outputs(files[:3], inputs, rows=True)
    check_outputs([files.report], inputs)
    for path in (files.to_measure, files.labelled):
        check_rows_output(path, inputs)
    with watching.existing(load_promising(saved)) as monitor:
        standing = monitor.status()
        _tell(voice, standing)
        summary = asdict(standing) | tell_advice(voice, standing, saved, monitor)
        if isinstance(model := monitor.model, AdaptiveRegressor):
            summary |= statuses.ledgers(model)
            for label, ledger in {"": model.ledger_, **model.ledgers_}.items():
                voice.say(f"{label}: {ledger}" if label else f"\n{ledger}")
            voice.say(model.state_.follower.outlook)
        if files.report:
            from demur.deploy.status_page import status_page

            with atomic(files.report) as scratch:
                scratch.write_bytes(status_page(standing, str(saved.path), monitor.store))
            voice.note(f"Wrote {files.report}")
        if files.to_measure:
            _write(voice, files.to_measure, monitor.to_measure())
        if files.labelled:
            _write(voice, files.labelled, monitor.labelled(since_change=files.since_change))
    if files.to_measure or files.labelled:
        return summary
    stopped = standing.paused or standing.paused_parts
    return summary | {"status": Status.BROKEN if stopped else _EXITS[standing.judgement.verdict]}


def tell_advice(voice: Voice, standing: statuses.Status, saved: ModelFile, monitor: Monitor) -> Summary:
    advice, commands = standing.advice(str(saved.path), monitor.store)
    commands = [f"{command} --trust" if saved.trust else command for command in commands]
    voice.say("\n" + "\n  ".join([advice, *commands]))
    return {"advice": advice, "commands": commands}


def _tell(voice: Voice, standing: statuses.Status) -> None:
    voice.say(f"{standing.promise}\n")
    voice.say(f"{standing.headline}. {standing.finding}", "bold")
    voice.say(" ".join(standing.signs))
    if standing.answers:
        voice.say(
            f"Of the rows drawn at random, {standing.drawn_misses:,} of "
            f"{count(standing.drawn_answers, 'labelled answer')} missed."
        )
    if len(standing.parts) > 1 and not standing.adaptive:
        parts = sorted(standing.parts, key=lambda part: -part.evidence)[:_PARTS_SHOWN]
        cells = [
            (p.label, f"{p.misses:,} of {p.answers:,}", "broken" if p.broken else f"{int(100 * p.evidence)}%")
            for p in parts
        ]
        voice.say("\n" + grid(("part of the promise", "missed", "way to the alarm"), cells, "<>>"))
    if misses := standing.latest_misses[:_MISSES_SHOWN]:
        cells = [(miss.key, miss.answer, miss.truth) for miss in misses]
        voice.say("\n" + grid(("latest misses", "answer", "true value"), cells, "<>>"))


def _write(voice: Voice, path: Path, rows: pa.Table) -> None:
    write_table(path, [(rows, {})])
    voice.note(f"Wrote {count(len(rows))} to {path}")
