"""`demur backtest`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa

import demur
from demur._utils import Foreign
from demur.cli import training
from demur.cli.console import Summary, Voice, grid
from demur.cli.inputs import check_outputs
from demur.cli.promises import leave_promise_to_announce
from demur.cli.verdict import STATUS, verdicts_grid
from demur.estimators.state import ledger_terms, terms
from demur.evaluation.listing import verdict_table
from demur.tables.files.opened import Layout
from demur.tables.files.write import check_suffix, write_table


def backtest(
    voice: Voice,
    model: Foreign,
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
    periods = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    cells = [
        (
            label,
            f"{period['answered']:.0%}",
            f"{period['within']:.0%}".replace("nan%", "-"),
            f"{period['spare']:,}",
            "paused" if period["paused"] else "",
        )
        for label, period in zip(result.labels, periods, strict=True)
    ]
    voice.say(f"\n{result.model.promise_}\n", "bold")
    voice.say(
        grid((f"from {result.order or 'row'}", "answered", "right", "misses to spare", ""), cells, "<>>><")
    )
    if verdicts := verdict_table(result.outcome):
        voice.say("\n" + verdicts_grid(verdicts))
    voice.say(f"\n{result}", "bold")
    command = _with_adaptive(path.name, columns, model) if result.cause and not result.adaptive else ""
    if command:
        voice.say(
            "Try a model that learns from each true value, adding your other flags:\n"
            f"  {_with_adaptive(str(path), columns, model)}"
        )
    for warning in result.outcome.warnings:
        voice.warn(warning)
    if report:
        result.to_html(report, warnings=voice.warnings, command=command)
        voice.note(f"Wrote {report}")
    return {
        "answered": result.answered,
        "within": result.within,
        "rows": len(result.y),
        "verdict": result.verdict,
        "headline": str(result.judgement),
        "status": STATUS[result.verdict],
        "promise": terms(result.model.promise_),
        "claims": [asdict(check) for check in result.claims],
        "ledger": ledger_terms(result.ledger),
        "periods": periods,
    }


def _with_adaptive(file: str, columns: dict[str, Any], model: Foreign) -> str:
    """The same backtest of an adaptive model. Of the promise it has only the limits."""
    flags = {"--target": columns["target"], "--order": columns["order"]}
    flags |= {f"--{name.replace('_', '-')}": model.get_params().get(name) for name in ("at_least", "at_most")}
    given = [word for flag, value in flags.items() if value is not None for word in (flag, str(value))]
    return shlex.join(["demur", "backtest", file, *given, "--adaptive"])
