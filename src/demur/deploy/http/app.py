"""The HTTP interface."""

import json
import logging
import os
from collections.abc import Collection
from dataclasses import asdict, dataclass

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST

from demur import __version__
from demur._utils.strict import strict
from demur.deploy.http.bodies import body_of, keys_in, labels_in, rows_in
from demur.deploy.http.desk import BAD_ROWS, Desk
from demur.deploy.http.guard import Guard, check_token
from demur.deploy.http.metrics import Metrics
from demur.deploy.http.served import Loaded, Served
from demur.deploy.monitor import Monitor, key_column
from demur.deploy.status import ledgers
from demur.deploy.status_page import status_page
from demur.deploy.store.database import StoreError
from demur.deploy.store.labelled import target_names
from demur.deploy.store.log import Log
from demur.deploy.store.rows import Row, encodable
from demur.estimators.adaptive.regressor import AdaptiveRegressor
from demur.estimators.life import Promising
from demur.estimators.summary import target_of, terms
from demur.tables.columns.column import Column

_logger = logging.getLogger("demur")
_OBJECT = {"type": "object", "additionalProperties": True}
_JSON = {"application/json": {"schema": {"oneOf": [{"type": "array", "items": _OBJECT}, _OBJECT]}}}
_TAKES_OBJECTS = {"requestBody": {"required": True, "content": _JSON}}
_PAGE_HEADERS = {"Cache-Control": "no-store", "Content-Security-Policy": "frame-ancestors 'none'"}


@dataclass(frozen=True)
class Settings:
    """`key` is the field that names each row, if one must. `hosts` is as for `Guard`."""

    token: str | None
    most_bytes: int
    log: Log | None
    key: str | None
    hosts: Collection[str] | None


def app_for(served: Served, settings: Settings) -> FastAPI:
    app = FastAPI(
        title="demur", version=__version__, summary="Answers or declines each row, under a promise."
    )
    app.add_middleware(Guard, hosts=settings.hosts)
    app.add_exception_handler(StoreError, _unavailable)

    async def authorised(request: Request) -> None:
        check_token(request, os.fsencode(settings.token or ""))

    # The first only tells OpenAPI's pages of the token.
    guarded = [Depends(HTTPBearer(auto_error=False)), Depends(authorised)] if settings.token else []
    metrics = Metrics()
    desk = Desk(served, settings.log, settings.key or "key")

    @app.post("/decide", dependencies=guarded, openapi_extra=_TAKES_OBJECTS)
    async def decide(request: Request) -> Response:
        """Send a list of rows, or one row. Each is an object with the columns that `/schema` lists.

        `decisions` has one entry for each row. A row with a bad cell is declined, with its reason. With a
        store, `keys` names each row, and `measure` says whether it was drawn to be measured.
        """
        with metrics.seconds.time():
            loaded, given = served.last, await body_of(request, settings.most_bytes)
            rows = rows_in(given, [column.name for column in loaded.saved.schema_.columns])
            if not rows:
                return _json({"decisions": []} | ({"keys": [], "measure": []} if loaded.monitor else {}))
            key = key_column(loaded.saved.schema_, settings.key)
            keys = keys_in(given, rows, key, bool(settings.key)) if loaded.monitor else []
            try:
                answer = await desk.decide(rows, keys)
            except BAD_ROWS as error:
                raise HTTPException(422, encodable(str(error))) from None
            metrics.count(answer["decisions"])
            return Response(json.dumps(answer, allow_nan=False), media_type="application/json")

    @app.post("/labels", dependencies=guarded, openapi_extra=_TAKES_OBJECTS)
    async def labels(request: Request) -> Response:
        """Send true values: a list of objects, or one, each with a row's key and the target by its name."""
        given = await body_of(request, settings.most_bytes)
        return await run_in_threadpool(_label, served, given, settings.key or "key")

    @app.get("/", dependencies=guarded, response_class=Response)
    def page() -> Response:
        """A page that says whether the promise is holding, and what to do."""
        monitor = _monitor(served.current())
        html = status_page(monitor.status(), str(served.path), monitor.store, served.fault)
        return Response(html, media_type="text/html", headers=_PAGE_HEADERS)

    @app.get("/status", dependencies=guarded)
    def status() -> Response:
        """The figures behind the page."""
        return _json(asdict(_monitor(served.current()).status()))

    @app.get("/metrics", dependencies=guarded, response_class=Response)
    def scrape() -> Response:
        """For Prometheus."""
        monitor = served.current(wait=True).monitor
        text = metrics.text(bool(served.fault), monitor.status(brief=True) if monitor else None)
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    @app.get("/promise", dependencies=guarded)
    def promise() -> Response:
        """The promise in words and in figures, and an adaptive model's ledger."""
        if (loaded := served.current(wait=True)).monitor:
            loaded.monitor.status(brief=True)  # it may have labels to learn
        if not isinstance(model := loaded.model, Promising):
            raise HTTPException(404, f"A {type(model).__name__} makes no promise about the true value.")
        return _json(terms(model.promise_) | (ledgers(model) if isinstance(model, AdaptiveRegressor) else {}))

    @app.get("/schema", dependencies=guarded)
    def schema() -> Response:
        """The columns that a row needs, with the ranges and levels that training had."""
        model = served.current().model
        columns = [_described(column) for column in model.schema_.columns if column.kind != "ignored"]
        return _json({"target": target_of(model), "columns": columns})

    @app.get("/health")
    def health() -> Response:
        """`ok`; `paused` or `broken`, with the way back; or `stale`, if a new model file cannot be loaded."""
        loaded = served.current(wait=True)
        body: Row = {"status": "stale" if served.fault else "ok", "loaded": loaded.time}
        if loaded.monitor:
            body["verdict"] = (standing := loaded.monitor.status(brief=True)).verdict
            if standing.cautions:
                body |= {"cautions": [caution.title for caution in standing.cautions]}
                body["status"] = "partly paused" if standing.paused_parts else body["status"]
            if standing.paused or standing.verdict == "broken":
                # No token guards this, so it names no file and no column.
                advice, commands = standing.advice("MODEL", "STORE", named=False)
                body["status"] = "paused" if standing.paused else "broken"
                body |= {"stale": bool(served.fault), "advice": advice, "commands": commands}
        return _json(body)

    return app


def _monitor(loaded: Loaded) -> Monitor:
    if loaded.monitor is None:
        raise HTTPException(404, "This server keeps no store. Start it with --store.")
    return loaded.monitor


def _label(served: Served, given: object, key: str) -> Response:
    monitor = _monitor(served.current())
    keys, y = labels_in(given, key, target_names(monitor.model.state_))
    try:
        receipt = monitor.label(keys, y)
    except BAD_ROWS as error:
        raise HTTPException(422, encodable(str(error))) from None
    status = monitor.status(brief=True)
    return _json(asdict(receipt) | {"verdict": status.verdict, "paused": status.paused})


def _unavailable(_: Request, error: Exception) -> Response:
    _logger.warning("%s", error)
    detail = "The record cannot be read or written, so nothing is given out. The server's output says why."
    return _json({"status": "unavailable", "detail": detail}, 503)


def _described(column: Column) -> Row:
    entry: Row = {"name": column.name, "kind": column.kind, "gaps": column.gaps}
    if column.kind == "category":
        entry["levels"] = [level for level in column.levels if level]
    if column.kind == "number":
        entry |= {"low": column.low, "high": column.high}
    return entry


def _json(content: object, status: int = 200) -> Response:
    return Response(json.dumps(strict(content), allow_nan=False), status, media_type="application/json")
