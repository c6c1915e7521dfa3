"""How a model in service stands, as text."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from demur.cli.console import Summary, Terminal, count, grid
from demur.cli.options import ModelFile
from demur.deploy.monitor import Monitor
from demur.deploy.status import Status
from demur.estimators.state import Promising, terms
from demur.promises.promise import percent
from demur.tables.files.write import write_table

if TYPE_CHECKING:
    from demur.estimators.renewal import Renewal

_PARTS_SHOWN, _MISSES_SHOWN = 12, 5


def tell_advice(terminal: Terminal, standing: Status, saved: ModelFile, monitor: Monitor) -> Summary:
    advice, commands = standing.advice(str(saved.path), monitor.store)
    commands = [
        f"{command} --trust" if saved.trust and command.startswith("demur") else command
        for command in commands
    ]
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


def tell_renewal(
    terminal: Terminal, old: Promising[Any], renewal: "Renewal", served: Path, output: Path
) -> Summary:
    new, cells = renewal.model, list[tuple[str, ...]]()
    for j, name in enumerate([f"{name}: " for name in old.state_.names] or [""]):
        both = old.state_.policies[j].promise, new.state_.policies[j].promise
        cells.append((f"{name}rows answered", *(f"{promise.coverage:.0%}" for promise in both)))
        if hasattr(both[0], "band"):
            cells.append((f"{name}tolerance", *(p.band.short if p.certified else "-" for p in both)))
        cells.append((f"{name}right, at least", *(percent(promise.least_reliability) for promise in both)))
        cells.append((f"{name}rows that certified it", *(f"{promise.rows:,}" for promise in both)))
    terminal.say(f"It tried {count(len(renewal.tried), 'way')}, and chose {renewal.way}.\n")
    terminal.say(grid(("", "old, as promised", "new"), cells, "<>>"))
    terminal.state(new.promise_, "\n")
    move = shlex.join(["mv", str(output), str(served)])
    terminal.say(
        f"\nTo put it in service, move it over the old file. A running server takes it up.\n  {move}"
    )
    promises = {"old": terms(old.promise_), "promise": terms(new.promise_)}
    return {"model": str(output), "way": renewal.way, "tried": renewal.tried, **promises}


def write_stored(terminal: Terminal, path: Path, rows: pa.Table) -> None:
    write_table(path, [(rows, {})])
    terminal.note(f"Wrote {count(len(rows))} to {path}")
