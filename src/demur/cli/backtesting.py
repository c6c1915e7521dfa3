"""`demur backtest`."""

from pathlib import Path
from typing import Any

import pyarrow as pa

import demur
from demur.cli import training
from demur.cli.console import Summary, Voice, grid
from demur.cli.inputs import check_outputs
from demur.cli.options import Status
from demur.cli.promises import leave_promise_to_announce
from demur.estimators.summary import ledger_terms, terms
from demur.tables.files.opened import Layout
from demur.tables.files.write import check_suffix, write_table


def backtest(
    voice: Voice,
    model: Any,
    path: Path,
    layout: Layout,
    columns: dict[str, Any],
    pace: dict[str, Any],
    output: Path | None,
    report: Path | None,
) -> Summary:
    check_outputs([output], [path], rows=True)
    check_outputs([report], [path, output])
    if output:
        check_suffix(output)
    data = training.read(voice, path, layout, columns)
    leave_promise_to_announce()
    with voice.working("Replaying"):
        result = demur.backtest(model, data, **pace)
    table = result.table
    if output:
        write_table(output, [(pa.table(table), {})])
        voice.note(f"Wrote {output}")
    if report:
        result.to_html(report)
        voice.note(f"Wrote {report}")
    periods = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    cells = [
        (
            str(p["from"]),
            f"{p['answered']:.0%}",
            f"{p['within']:.0%}".replace("nan%", "-"),
            f"{p['debt']:.0f}",
            f"{p['allowance']:.0f}",
        )
        for p in periods
    ]
    voice.say(f"\n{result.model.promise_}\n", "bold")
    voice.say(grid(("from", "answered", "right", "debt", "allowance"), cells, "<>>>>"))
    voice.say(f"\n{result}", "bold")
    shares = {"answered": result.answered, "within": result.within, "rows": len(result.y)}
    return shares | {
        "verdict": result.verdict,
        "status": Status.BROKEN if result.verdict == "broken" else Status.OK,
        "promise": terms(result.model.promise_),
        "ledger": ledger_terms(result.ledger),
        "periods": periods,
    }
