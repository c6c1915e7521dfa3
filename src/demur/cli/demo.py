"""`demur demo`: what the product does, on the strength of concrete."""

import shlex
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import demur
from demur._utils import Array
from demur._utils.files import atomic
from demur.cli.console import Summary, Terminal
from demur.cli.options import ExitCode
from demur.deploy.monitor import PAUSED
from demur.deploy.status import Status
from demur.estimators.state import terms
from demur.tables.files.write import write_table

TARGET, LIMIT, COVERAGE, WEAKER = "strength", 30, 0.7, 0.8
_FILES = (
    "train.csv",
    "unseen.csv",
    "NOTICE.txt",
    "model.demur",
    "limit.demur",
    "answers.csv",
    "report.html",
    "record.db",
)


def write_tables(folder: Path) -> None:
    """Rows to learn from and rows to test on. Tests of the same mix at the same age stay together."""
    data = files(__package__) / "demo_data"
    table = pyarrow.csv.read_csv(pa.BufferReader((data / "concrete.csv").read_bytes()))
    mixes = np.unique(np.column_stack(table.drop_columns(TARGET).columns), axis=0, return_inverse=True)[
        1
    ].ravel()
    turn = np.random.default_rng(0).permutation(len(table))[mixes]
    order, cut = np.argsort(turn, kind="stable"), np.count_nonzero(turn < 0.75 * len(table))
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in (("train.csv", order[:cut]), ("unseen.csv", order[cut:])):
        write_table(folder / name, [(table.take(rows), {})])
    with atomic(folder / "NOTICE.txt") as scratch:
        scratch.write_bytes((data / "NOTICE.txt").read_bytes())


def _watched(model: demur.SelectiveRegressor, new: pa.Table, truth: Array, store: Path) -> Status:
    """Put the model in service on a fresh store, ten rows at a time, until it is stopped."""
    for suffix in ("", "-wal", "-shm"):
        store.with_name(store.name + suffix).unlink(missing_ok=True)
    with demur.Monitor(model, store) as monitor:
        for start in range(0, len(new), 10):
            keys = np.arange(start, min(start + 10, len(new)))
            if monitor.decide(new.take(keys), keys=keys).reason[0] == PAUSED:
                break
            monitor.label(keys, truth[keys])
        return monitor.status()


def tour(terminal: Terminal, folder: Path) -> Summary:
    train, unseen, _, saved, limited, answers, report, store = (folder / name for name in _FILES)
    if folder.name != "demur-demo" and (taken := [name for name in _FILES if (folder / name).exists()]):
        raise ValueError(f"The demo would overwrite {folder / taken[0]}. Give -o a new folder.")
    write_tables(folder)
    data, new = demur.LabelledFile(train, TARGET), demur.read_table(unseen)
    truth = new[TARGET].to_numpy()
    terminal.say(
        "How strong will this concrete be? "
        "The data are crushing tests in MPa (copyright I-Cheng Yeh, 1998).\n"
        f"demur learns from {data.total} of them, and is then tested on {len(new)} that it has not seen."
    )

    def heading(title: str, *words: object) -> None:
        terminal.say(f"\n{title}", "bold")
        terminal.say(f"$ demur {shlex.join(map(str, words))}", "cyan")

    heading("1. A promise", "fit", train, "--target", TARGET, "--coverage", COVERAGE, "--copies", "-o", saved)
    with terminal.working("Fitting"):
        demur.save(model := demur.SelectiveRegressor(coverage=COVERAGE, copies=True).fit(data), saved)
    terminal.say(str(model.promise_))

    heading("2. Was it kept, and what did declining gain?", "evaluate", saved, unseen, "--report", report)
    outcome, said = demur.evaluate(model, new, truth), model.decide(new)
    write_table(
        answers,
        [(new, said.columns_of(("prediction", "lower", "upper", "accepted", "reason", "probability")))],
    )
    errors = model.predict(new) - truth
    answered, declined = (np.sqrt(np.mean(errors[rows] ** 2)) for rows in (said.accepted, ~said.accepted))
    terminal.say(outcome.sentence)
    terminal.say(
        f"The typical error (RMSE) is {answered:.1f} MPa on the rows answered, "
        f"and {declined:.1f} MPa on those declined."
    )

    heading(
        f"3. Pass or fail at {LIMIT} MPa",
        "fit",
        train,
        "--target",
        TARGET,
        "--at-least",
        LIMIT,
        "--copies",
        "-o",
        limited,
    )
    with terminal.working("Fitting"):
        demur.save(checker := demur.LimitChecker(at_least=LIMIT, copies=True).fit(data), limited)
    terminal.say(str(checker.promise_))
    table = demur.evaluate(checker, new, truth).verdicts
    for verdict, plural in (("pass", "passes"), ("fail", "fails")):
        right, given = table[verdict][verdict], sum(table[verdict].values())
        terminal.say(f"On the unseen rows, {right} of its {given} {plural} were right.")

    row = int(np.where(np.isfinite(said.uncertainty), said.uncertainty, 0).argmax())
    heading("4. Why was this row declined?", "explain", saved, unseen, "--row", row + 1)
    terminal.say(model.explain(new.slice(row, 1), 3)[0].text(first_row=1))

    heading("5. What is likely for that row?", "predict", saved, unseen, "--quantiles", "0.05,0.5,0.95")
    likely = model.distribution(new.slice(row, 1))
    low, middle, high = likely.quantile([0.05, 0.5, 0.95])[0]
    terminal.say(
        f"About {middle:.0f} MPa, and nine times in ten from {low:.0f} to {high:.0f}. Its chance of reaching "
        f"{LIMIT} MPa is about {likely.probability(at_least=LIMIT)[0]:.0%}. "
        f"It turned out at {truth[row]:.0f}."
    )

    heading("6. Catching a broken promise", "status", saved, "--store", store)
    terminal.say(
        f"Suppose that a poor cement makes every mix {1 - WEAKER:.0%} weaker, and that no column shows it."
    )
    status = _watched(model, new, WEAKER * truth, store)
    terminal.say(
        f"The watch raises its alarm after {status.answers} labelled answers, "
        f"of which {status.misses} missed. "
        "The model then declines every row, until it is calibrated again."
        if status.paused
        else f"The watch has not raised its alarm after {status.answers} labelled answers."
    )

    outcome.target = TARGET
    with terminal.working("Drawing the report"):
        outcome.to_html(report, model_file=str(saved))
    terminal.say(f"\nOpen {report} in a browser for the full report. Each row's decision is in {answers}.")
    counts = {"rows": len(new), "answered": outcome.overall.answered}
    return {
        "status": ExitCode.BROKEN if outcome.verdict == "broken" else ExitCode.OK,
        "fit": {"model": str(saved), "promise": terms(model.promise_)},
        "predict": {"output": str(answers), **counts},
        "evaluate": {"verdict": outcome.verdict, "report": str(report), **asdict(outcome.overall)},
        "watch": {"verdict": status.verdict, "answers": status.answers, "misses": status.misses},
        "limit": {"model": str(limited), "promise": terms(checker.promise_)},
    }
