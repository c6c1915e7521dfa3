"""The HTTP interface."""

import asyncio
import base64
import ipaddress
import json
import logging
import math
import os
import secrets
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass
from urllib.parse import urlsplit

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import JSONResponse, Response
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException as Refusal
from starlette.types import ASGIApp, Receive, Scope, Send

from demur import __version__
from demur._utils.files import strict
from demur.deploy.http.metrics import Metrics
from demur.deploy.http.requests import BAD_ROWS, Batcher, body_of, keys_in, labels_in, rows_in
from demur.deploy.http.served import Loaded, Served
from demur.deploy.monitor import Monitor, key_column
from demur.deploy.status import ledgers
from demur.deploy.status_page import status_page
from demur.deploy.store.codec import Row, encodable
from demur.deploy.store.database import WAIT, StoreError
from demur.deploy.store.log import Log
from demur.deploy.store.records import target_names
from demur.estimators.state import Promising, answers_nothing, target_of, terms
from demur.tables.columns.column import CategoryColumn, Column
from demur.tables.columns.scalars import NumberColumn

# What every request passes through: the check of its Host header, the token, and a quiet end.


class Guard:
    """ASGI middleware. With `hosts`, a request must be addressed to one of them or to the loopback.

    A page from any site can reach the loopback through its visitor's browser, under its own host's name.
    """

    def __init__(self, app: ASGIApp, hosts: Collection[str] | None) -> None:
        self._app, self._hosts = app, hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not self._admits(dict(scope["headers"]).get(b"host", b"localhost")):
            detail = "This server answers to localhost. For another name, start it with --allow-host."
            await JSONResponse({"detail": detail}, 400)(scope, receive, send)
            return
        try:
            await self._app(scope, receive, send)
        except asyncio.CancelledError:
            # Only a shutdown that has run out of time cancels a request.
            with suppress(RuntimeError):
                await JSONResponse({"detail": "The server is stopping."}, 503)(scope, receive, send)

    def _admits(self, header: bytes) -> bool:
        if self._hosts is None:
            return True
        try:
            name = urlsplit("//" + header.decode("latin-1")).hostname or ""
            return name == "localhost" or name in self._hosts or ipaddress.ip_address(name).is_loopback
        except ValueError:
            return False


def check_token(request: Request, token: bytes) -> None:
    """A browser cannot send a bearer token, so for reading it may come as the password of any user."""
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    offered, reading = given.strip().encode("latin-1"), request.method == "GET"
    if scheme.lower() == "basic" and reading:
        with suppress(ValueError):
            offered = base64.b64decode(offered).partition(b":")[2]
    elif scheme.lower() != "bearer":
        offered = b""
    if not secrets.compare_digest(offered, token):
        challenge = 'Basic realm="demur", charset="UTF-8"' if request.url.path == "/" else "Bearer"
        raise HTTPException(
            401,
            "Give the token, as Authorization: Bearer TOKEN, or in a browser as the password.",
            {"WWW-Authenticate": challenge},
        )


# The HTTP interface.

_logger = logging.getLogger("demur")
_PATIENCE = 3 * WAIT  # seconds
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


@dataclass
class _Writes:
    """When the record was last written, and when that last failed, by the monotonic clock."""

    done: float = -math.inf
    failed: float = -math.inf

    @property
    def are_failing(self) -> bool:
        """A small write may succeed where a request's does not, so a failure stands for a while."""
        return self.failed > max(self.done, time.monotonic() - _PATIENCE)


def app_for(served: Served, settings: Settings) -> FastAPI:
    app = FastAPI(
        title="demur", version=__version__, summary="Answers or declines each row, under a promise."
    )
    app.add_middleware(Guard, hosts=settings.hosts)
    metrics, writes = Metrics(), _Writes()

    @app.exception_handler(StoreError)
    def unavailable(request: Request, error: Exception) -> Response:
        _logger.warning("%s", error)
        if request.method == "POST":
            metrics.failures.labels("503").inc()
            writes.failed = time.monotonic()
        return _unavailable()

    @app.exception_handler(Refusal)
    async def refused(request: Request, error: Refusal) -> Response:
        metrics.failures.labels(str(error.status_code)).inc()
        return await http_exception_handler(request, error)

    @app.exception_handler(Exception)
    def failed(request: Request, error: Exception) -> Response:
        metrics.failures.labels("500").inc()
        return _json({"detail": "The server failed. Its output says why."}, 500)

    async def authorised(request: Request) -> None:
        check_token(request, os.fsencode(settings.token or ""))

    # The first only tells OpenAPI's pages of the token.
    guarded = [Depends(HTTPBearer(auto_error=False)), Depends(authorised)] if settings.token else []
    batcher = Batcher(served, settings.log)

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
                answer = await asyncio.wait_for(batcher.decide(rows, keys), _PATIENCE)
            except TimeoutError:
                raise StoreError(f"A request was not answered within {_PATIENCE} seconds.") from None
            except BAD_ROWS as error:
                raise HTTPException(422, encodable(str(error))) from None
            metrics.count(answer["decisions"])
            writes.done = time.monotonic()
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
        loaded, status, unwritable = served.current(wait=True), None, writes.are_failing
        try:
            status = loaded.monitor.status(brief=True) if loaded.monitor else None
        except StoreError:
            unwritable = True
        flags = {
            "stale": bool(served.fault),
            "declining": answers_nothing(loaded.saved),
            "unavailable": unwritable,
        }
        text = metrics.text(flags, status)
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    @app.get("/promise", dependencies=guarded)
    def promise() -> Response:
        """The promise in words and in figures, and an adaptive model's ledger."""
        if (loaded := served.current(wait=True)).monitor:
            loaded.monitor.status(brief=True)  # it may have labels to learn
        if not isinstance(model := loaded.model, Promising):
            raise HTTPException(404, f"A {type(model).__name__} makes no promise about the true value.")
        return _json(terms(model.promise_) | ({} if model.state_.learned is None else ledgers(model)))

    @app.get("/schema", dependencies=guarded)
    def schema() -> Response:
        """The columns that a row needs, with the ranges and levels that training had."""
        model = served.current().model
        columns = [_described(column) for column in model.schema_.columns if column.kind != "ignored"]
        return _json({"target": target_of(model), "columns": columns})

    @app.get("/health")
    def health() -> Response:
        """`ok` only while it answers rows under a promise that holds. Otherwise it says what is amiss."""
        loaded = served.current(wait=True)
        if writes.are_failing:
            return _unavailable()
        body: Row = {"status": "stale" if served.fault else "ok", "loaded": loaded.time}
        if loaded.monitor:
            if time.monotonic() > writes.done + WAIT:
                loaded.monitor.probe()
                writes.done = time.monotonic()
            body["verdict"] = (standing := loaded.monitor.status(brief=True)).verdict
            if standing.cautions:
                body |= {"cautions": [caution.title for caution in standing.cautions]}
                body["status"] = "partly paused" if standing.paused_parts else "degraded"
            if standing.paused or standing.verdict == "broken":
                # No token guards this, so it names no file.
                advice, commands = standing.advice("MODEL", "STORE")
                body["status"] = "paused" if standing.paused else "broken"
                body |= {"stale": bool(served.fault), "advice": advice, "commands": commands}
        return _json(body | ({"status": "declining"} if answers_nothing(loaded.saved) else {}))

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


def _unavailable() -> Response:
    detail = "The record cannot be read or written, so nothing is given out. The server's output says why."
    return _json({"status": "unavailable", "detail": detail}, 503)


def _described(column: Column) -> Row:
    entry: Row = {"name": column.name, "kind": column.kind, "gaps": getattr(column, "gaps", False)}
    if isinstance(column, CategoryColumn):
        entry["levels"] = [level for level in column.levels if level]
    if isinstance(column, NumberColumn):
        entry |= {"low": column.low, "high": column.high}
    return entry


def _json(content: object, status: int = 200) -> Response:
    return Response(json.dumps(strict(content), allow_nan=False), status, media_type="application/json")
