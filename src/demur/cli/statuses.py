"""How a model in service stands, as text."""

from pathlib import Path

import pyarrow as pa

from demur.cli.console import Summary, Terminal, count, grid
from demur.cli.options import ModelFile
from demur.deploy.monitor import Monitor
from demur.deploy.status import Status
from demur.tables.files.write import write_table

_PARTS_SHOWN, _MISSES_SHOWN = 12, 5


def tell_advice(terminal: Terminal, standing: Status, saved: ModelFile, monitor: Monitor) -> Summary:
    advice, commands = standing.advice(str(saved.path), monitor.store)
    commands = [f"{command} --trust" if saved.trust else command for command in commands]
    terminal.say("\n" + "\n  ".join([advice, *commands]))
    return {"advice": advice, "commands": commands}


def tell_status(terminal: Terminal, standing: Status) -> None:
    terminal.say(f"{standing.promise}\n")
    terminal.say(f"{standing.headline}. {standing.finding}", "bold")
    terminal.say(" ".join(standing.signs))
    if standing.answers:
        terminal.say(
            f"Of the rows drawn at random, {standing.drawn_misses:,} of "
            f"{count(standing.drawn_answers, 'labelled answer')} missed."
        )
    if len(standing.parts) > 1 and not standing.adaptive:
        parts = sorted(standing.parts, key=lambda part: -part.evidence)[:_PARTS_SHOWN]
        cells = [
            (p.label, f"{p.misses:,} of {p.answers:,}", "broken" if p.broken else f"{int(100 * p.evidence)}%")
            for p in parts
        ]
        terminal.say("\n" + grid(("part of the promise", "missed", "way to the alarm"), cells, "<>>"))
    if misses := standing.latest_misses[:_MISSES_SHOWN]:
        cells = [(miss.key, miss.answer, miss.truth) for miss in misses]
        terminal.say("\n" + grid(("latest misses", "answer", "true value"), cells, "<>>"))


def write_stored(terminal: Terminal, path: Path, rows: pa.Table) -> None:
    write_table(path, [(rows, {})])
    terminal.note(f"Wrote {count(len(rows))} to {path}")
