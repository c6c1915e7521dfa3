"""The commands that answer rows, and take their labels."""

import gc
import ipaddress
import os
import socket
import warnings
from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import asdict
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import demur
from demur.cli.console import Summary, Terminal, count
from demur.cli.options import (
    ExitCode,
    KeepDialect,
    ModelFile,
    NewModel,
    Report,
    Rows,
    Target,
    share_of,
    table,
)
from demur.cli.registry import command

if TYPE_CHECKING:
    from demur.cli.watching import Watching
    from demur.deploy.monitor import Monitor
    from demur.tables.files.opened import Layout

TOKEN = "DEMUR_TOKEN"
_GRACE = 5  # seconds for requests to finish, once the server is told to stop
_PANEL = "The store"
_STORE = "A SQLite file, or a postgresql:// URL."
Store = Annotated[str, Option(help=f"The record of decisions and labels. {_STORE}", metavar="PATH|URL")]
Recording = Annotated[
    str | None,
    Option(help=f"Record each decision, and watch. {_STORE}", metavar="PATH|URL", rich_help_panel=_PANEL),
]
RowKey = Annotated[
    str | None,
    Option(
        help='The column that names each row. By default "key", or else a random key.',
        metavar="COLUMN",
        rich_help_panel=_PANEL,
    ),
]
Measure = Annotated[
    float | None,
    Option(
        help="The share of rows to draw for measuring; 5% by default.",
        metavar="S",
        parser=share_of,
        rich_help_panel=_PANEL,
    ),
]
NoPause = Annotated[
    bool, Option("--no-pause", help="Go on answering when the promise is broken.", rich_help_panel=_PANEL)
]


def _watching(store: str | None, key: str | None, measure: float | None, no_pause: bool) -> "Watching | None":
    from demur.cli.watching import Watching

    if store is None and (key or measure or no_pause):
        raise typer.BadParameter("--key, --measure and --no-pause are for a store. Add --store.")
    return None if store is None else Watching(store, key, measure, not no_pause)


def _levels(text: str | None) -> list[float]:
    levels = [share_of(word) for word in text.split(",")] if text else []
    if 1 in levels:
        raise typer.BadParameter("A quantile lies between 0 and 1. Give them as in 0.1,0.5,0.9.")
    return list(dict.fromkeys(levels))


@command(
    "demur predict model.demur new.csv -o answers.xlsx",
    "cat new.csv | demur predict model.demur -",
    "demur predict model.demur new.csv --store record.db --key sample -o answers.csv",
)
def predict(
    terminal: Terminal,
    layout: "Layout",
    saved: ModelFile,
    file: Annotated[Path, table("New rows")],
    output: Rows = None,
    keep_dialect: KeepDialect = False,
    quantiles: Annotated[
        str | None, Option(help="Add a column for each of these, as in 0.1,0.5,0.9.", metavar="LIST")
    ] = None,
    store: Recording = None,
    key: RowKey = None,
    measure: Measure = None,
    no_pause: NoPause = False,
) -> Summary:
    """Answer or decline each row.

    Writes the input's columns, then prediction, lower, upper, accepted and reason.

    With no -o, they go to standard output as CSV.
    """
    watching, levels = _watching(store, key, measure, no_pause), _levels(quantiles)
    import numpy as np

    from demur.cli import batches, inputs
    from demur.estimators.state import Promising, origin_of, terms

    inputs.check_rows_output(output, [saved.path, file, *(watching.files if watching else [])])
    model = inputs.load_promising(saved) if watching or levels else inputs.load_model(saved)
    source = inputs.open_for(model.schema_, origin_of(model), file, layout)
    dialect = inputs.dialect_for(terminal, model, source, layout, output, keep_dialect)
    width, tally = (
        len(source.names) + len(model.schema_.names),
        batches.Tally(model, terminal.as_json and not output),
    )
    key = batches.key_in(source.names, model.schema_, watching)

    def decided(monitor: "Monitor | None") -> Iterator[Any]:
        for frame in source.batches(min(batches.BATCH_ROWS, batches.BATCH_CELLS // width + 1)):
            X = inputs.as_spelled(frame, layout)
            # The quantiles come first, so that nothing is recorded if the model has none.
            spread = batches.quantiles_of(monitor.model if monitor else model, X, levels) if levels else {}
            decisions, extra = batches.recorded_in(monitor, X, key) if monitor else (model.decide(X), {})
            if spread:
                masks = zip(spread, cycle(batches.paused_in(decisions).T), strict=False)
                spread = {name: np.where(paused, np.nan, spread[name]) for name, paused in masks}
            tally.add(X, decisions, spread | extra)
            progress(count(tally.rows))
            yield frame, decisions.columns_of(batches.RESULTS) | spread | extra

    with watching.monitor(model) if watching else nullcontext() as monitor:
        with terminal.working("Deciding", live=bool(output) or terminal.as_json) as progress:
            inputs.write_rows(terminal, output, decided(monitor), dialect)
        standing = monitor and monitor.status(brief=True)
    inputs.tell_notes(terminal, file, source.notes)
    summary = {"output": output and str(output)} | tally.tell(terminal)
    if output:
        terminal.note(f"Wrote {output}")
    if standing:
        summary |= {"verdict": standing.verdict, "paused": standing.paused}
        if standing.paused or standing.verdict == "broken":
            terminal.warn(f"{standing.headline}. `demur status` says why, and what to do.")
    if isinstance(model, Promising):
        terminal.note(str(promise := (monitor.model if monitor else model).promise_))
        drifted = not (standing and standing.paused) and tally.tell_drift(terminal)
        summary |= {"promise": terms(promise), "drift": drifted}
    return summary


@command(
    "demur serve model.demur",
    "DEMUR_TOKEN=... demur serve model.demur --host 0.0.0.0 --store record.db --key sample",
)
def serve(
    terminal: Terminal,
    saved: ModelFile,
    host: Annotated[str, Option(help="The address to listen on.", metavar="ADDRESS")] = "127.0.0.1",
    port: Annotated[int, Option(help="The port; 0 takes a free one.", metavar="N", min=0, max=65535)] = 8000,
    allow_host: Annotated[
        list[str] | None,
        Option(help="A name that requests may be sent to, as through a proxy.", metavar="NAME"),
    ] = None,
    log: Annotated[
        Path | None, Option(help="Append each decision to this .jsonl file.", metavar="FILE")
    ] = None,
    max_bytes: Annotated[int, Option(help="The largest request.", metavar="N", min=1)] = 2**20,
    store: Recording = None,
    key: RowKey = None,
    measure: Measure = None,
    no_pause: NoPause = False,
) -> Summary:
    """Decide rows over HTTP. If DEMUR_TOKEN is set, requests need it. A replaced MODEL is picked up."""
    watching = _watching(store, key, measure, no_pause)
    from demur._utils import DemurWarning, extras

    uvicorn, *_ = (extras.require(module, "serve") for module in ("uvicorn", "fastapi", "prometheus_client"))
    from demur.deploy.http.app import Settings, app_for
    from demur.deploy.http.served import Served
    from demur.deploy.store.log import Log

    if log and log.suffix.lower() != ".jsonl":
        raise ValueError(f"The log is JSON Lines, so end its name with .jsonl, not as in {log}.")
    token = os.environ[TOKEN].strip() if TOKEN in os.environ else None
    if token == "":
        raise ValueError(f"{TOKEN} is set but empty. Give it a value, or unset it.")
    served = Served(*saved, watching.monitor if watching else None)
    with closing(served), _listening(host, port) as listener:
        address, port = listener.getsockname()[:2]
        loopback = ipaddress.ip_address(address).is_loopback
        if not token and not loopback:
            terminal.warn(
                f"Anyone who can reach {address} can use this model. Set {TOKEN} to require a token."
            )
        hosts = {name.lower() for name in (*(allow_host or ()), host)} if loopback or allow_host else None
        settings = Settings(token, max_bytes, Log(log, key or "key") if log else None, key, hosts)
        app = app_for(served, settings)
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        terminal.note(f"Serving {saved.path} at {url}, with its pages at {url}/{'' if watching else 'docs'}")
        # The answer to a request names the keys that were left out.
        warnings.filterwarnings("ignore", "Left out", DemurWarning)
        config = uvicorn.Config(app, log_level="warning", lifespan="off", timeout_graceful_shutdown=_GRACE)
        gc.freeze()  # or each full collection would keep requests waiting while it visits every module
        uvicorn.Server(config).run([listener])
    return {}


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise OSError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@command("demur label model.demur measured.csv --store record.db --key sample")
def label(
    terminal: Terminal,
    layout: "Layout",
    saved: ModelFile,
    truth: Annotated[Path, Argument(help="A table of keys and true values.", metavar="TRUTH")],
    store: Store,
    key: Annotated[str, Option(help="The column that names each row.", metavar="COLUMN")] = "key",
    target: Target = None,
) -> Summary:
    """Give a store the true values of rows that were decided. Another value for a key is a correction."""
    from demur.cli import inputs, statuses
    from demur.cli.watching import Watching
    from demur.evaluation.joining import target_columns, true_values
    from demur.tables.files.read import open_table

    model = inputs.load_promising(saved)
    source = open_table(truth, layout, expect=[key, *target_columns(model.state_.origin, target)])
    frame = inputs.as_spelled(source.whole(), layout)
    inputs.tell_notes(terminal, truth, source.notes)
    keys, values = true_values(model.state_.origin, frame, key, target)
    with Watching(store).existing(model) as monitor:
        with terminal.working(f"Recording {count(len(keys), 'label')}"):
            receipt = monitor.label(keys, values)
        standing = monitor.status(brief=True)
        terminal.say(
            f"Recorded {count(receipt.new, 'new label')} and {count(receipt.corrected, 'correction')}. "
            f"{receipt.repeated:,} had been counted already."
        )
        terminal.say(f"{standing.headline}. {standing.finding}", "bold")
        summary = asdict(receipt) | {"unmatched": len(receipt.unmatched)}
        if standing.paused:
            summary |= statuses.tell_advice(terminal, standing, saved, monitor)
    return summary | {name: getattr(standing, name) for name in ("verdict", "paused", "answers", "misses")}


@command(
    "demur status model.demur --store record.db --report status.html",
    "demur status model.demur --store record.db --labelled recent.parquet --since-change",
)
def status(
    terminal: Terminal,
    saved: ModelFile,
    store: Store,
    report: Report = None,
    to_measure: Annotated[
        Path | None, Option(help="Write the rows that were drawn, and have no label yet.", metavar="FILE")
    ] = None,
    labelled: Annotated[
        Path | None, Option(help="Write the labelled rows, for `calibrate` or `fit`.", metavar="FILE")
    ] = None,
    since_change: Annotated[
        bool, Option("--since-change", help="Only those from where the promise seems to have broken.")
    ] = False,
    no_pause: Annotated[bool, Option("--no-pause", help="The model is served with --no-pause.")] = False,
) -> Summary:
    """Say whether a model in service keeps its promise, and what to do.

    Exits with 3 if it is broken or paused, and with 4 if there are too few labels to tell. With --to-measure
    or --labelled it exits with 0 once they are written.
    """
    if since_change and not labelled:
        raise typer.BadParameter("--since-change chooses among the labelled rows. Add --labelled FILE.")
    from demur._utils.files import atomic
    from demur.cli import inputs, statuses
    from demur.cli.watching import Watching
    from demur.deploy.status import ledgers

    read = [saved.path, *(watching := Watching(store, pause=not no_pause)).files]
    inputs.check_outputs([report, to_measure, labelled], read, rows=True)
    inputs.check_outputs([report], read)
    inputs.restrict(read)
    for path in (to_measure, labelled):
        inputs.check_rows_output(path, read)
    with watching.existing(inputs.load_promising(saved)) as monitor:
        standing = monitor.status()
        statuses.tell_status(terminal, standing)
        summary = asdict(standing) | statuses.tell_advice(terminal, standing, saved, monitor)
        if standing.adaptive:
            model: Any = monitor.model
            summary |= ledgers(model)
            for label, ledger in {"": model.ledger_, **model.ledgers_}.items():
                terminal.say(f"{label}: {ledger}" if label else f"\n{ledger}")
            terminal.say(model.state_.follower.outlook)
        if report:
            from demur.deploy.status_page import status_page

            with atomic(report) as scratch:
                scratch.write_bytes(status_page(standing, str(saved.path), monitor.store))
            terminal.note(f"Wrote {report}")
        if to_measure:
            statuses.write_stored(terminal, to_measure, monitor.to_measure())
        if labelled:
            statuses.write_stored(terminal, labelled, monitor.labelled(since_change=since_change))
    if to_measure or labelled:
        return summary
    return summary | {
        "status": ExitCode.BROKEN if standing.judgement.is_alarming else ExitCode.of(standing.verdict)
    }


@command(
    "demur refit model.demur --store record.db --train train.csv -o new.demur",
    "demur refit model.demur --labelled recent.csv -o new.demur",
)
def refit(
    terminal: Terminal,
    layout: "Layout",
    saved: ModelFile,
    output: NewModel,
    store: Annotated[
        str | None, Option(help=f"The record of decisions and labels. {_STORE}", metavar="PATH|URL")
    ] = None,
    labelled: Annotated[
        Path | None, Option(help="In place of a store: a random sample of recent rows.", metavar="FILE")
    ] = None,
    train: Annotated[
        Path | None, Option(help="The rows that the model was first fitted to.", metavar="FILE")
    ] = None,
    target: Target = None,
) -> Summary:
    """Make the best next model from the labels that have come, with the options of this one.

    It writes nothing unless it can certify a promise.
    """
    if (store is None) == (labelled is None):
        raise typer.BadParameter("Give --store, or else --labelled FILE.")
    from demur.cli import inputs, promises, statuses
    from demur.cli.watching import Watching
    from demur.deploy.renewing import record_of, renewal_from

    watching = Watching(store) if store else None
    inputs.check_outputs([output], [saved.path, labelled, train, *(watching.files if watching else [])])
    state = (model := inputs.load_certified(saved)).state_

    def read(path: Path) -> tuple[Any, Any]:
        rows = inputs.read_labelled(terminal, model.schema_, state.origin, state.names, path, layout, target)
        return rows.features, rows.y

    first = read(train) if train else (None, None)
    recent = record_of(state, *read(labelled), 0.0, fair=True) if labelled else None
    with terminal.working("Refitting"):
        if recent:
            renewal = renewal_from(model, recent, 0.0, *first)
        elif watching:
            with watching.existing(model) as monitor:
                renewal = monitor.renewal(*first)
    promises.save(terminal, renewal.model, output, force=False)
    return statuses.tell_renewal(terminal, model, renewal, saved.path, output)


@command("demur update model.demur answers.csv measured.csv --key sample")
def update(
    terminal: Terminal,
    layout: "Layout",
    saved: ModelFile,
    answers: Annotated[
        Path, Argument(help="What `demur predict` wrote, or a folder of that.", metavar="ANSWERS")
    ],
    truth: Annotated[Path, Argument(help="A table of keys and true values.", metavar="TRUTH")],
    key: Annotated[str, Option(help="The column that names a row in both.", metavar="COLUMN")],
    target: Target = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write here, and leave MODEL as it is.", metavar="FILE")
    ] = None,
) -> Summary:
    """Teach an adaptive model the true values of rows that it decided. None is counted twice."""
    import numpy as np

    from demur._utils.files import locked
    from demur.cli import inputs
    from demur.deploy.status import ledgers
    from demur.estimators.state import terms

    inputs.check_outputs([output := output or saved.path], [answers, truth])
    with locked(output):
        if not isinstance(model := inputs.load_model(saved), demur.AdaptiveRegressor):
            raise ValueError(f"{saved.path} is not adaptive. Fit with --adaptive, or use `demur calibrate`.")
        joined = inputs.read_joined(terminal, model, answers, truth, key, layout, target)
        if joined.decisions is None or joined.decisions.learned is None:
            raise ValueError(
                f"{answers} has no 'prediction', 'accepted' and 'learned'. "
                "Give the file that `demur predict` wrote with this model."
            )
        before, first = model.ledger_.rows, np.argsort(joined.decisions.learned, kind="stable")
        with terminal.working(f"Learning from {count(len(first))}"):
            model.update(
                joined.X.take(first), joined.y[first], joined.decisions[first], keys=joined.keys[first]
            )
        if (new := model.ledger_.rows - before) or output != saved.path:
            demur.save(model, output)
            terminal.note(f"Wrote {output}")
    learned, again = f"Learned from {count(new, 'new row')}.", len(first) - new
    terminal.say(f"{learned} {again:,} had been counted already." if again else learned)
    terminal.say(str(model.ledger_), "bold")
    for part, ledger in model.ledgers_.items():
        terminal.say(f"{part}: {ledger}")
    paused = (follower := model.state_.follower).paused
    (terminal.warn if paused or follower.paused_parts else terminal.say)(follower.outlook)
    counts = {"learned": new, "repeated": again, "unmatched": joined.unmatched, "paused": paused}
    return {"model": str(output), **counts, "promise": terms(model.promise_), **ledgers(model)}
