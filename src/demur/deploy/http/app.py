"""The HTTP interface."""

import json
import secrets
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from demur._utils.strict import strict
from demur.deploy.http.served import Log, Served
from demur.estimators.summary import ledger_terms, origin_of, terms
from demur.tables.columns.column import Column
from demur.tables.records import Records

MOST_ROWS = 10_000
_ROW = {"type": "object", "additionalProperties": True}


def app_for(served: Served, token: str | None, most_bytes: int, log: Log | None) -> FastAPI:
    def authorised(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if not secrets.compare_digest((given.credentials if given else "").encode(), (token or "").encode()):
            raise HTTPException(
                401, "Give the token, as Authorization: Bearer TOKEN.", {"WWW-Authenticate": "Bearer"}
            )

    app = FastAPI(
        title="demur", version=version("demur"), summary="Answers or declines each row, under a promise."
    )
    guarded = [Depends(authorised)] if token else []
    body = {
        "required": True,
        "content": {"application/json": {"schema": {"oneOf": [{"type": "array", "items": _ROW}, _ROW]}}},
    }

    @app.post("/decide", dependencies=guarded, openapi_extra={"requestBody": body})
    async def decide(request: Request) -> Response:
        """Send a list of rows, or one row. Each is an object with the columns that `/schema` lists.

        `decisions` has one entry for each row. A row with a bad cell is declined, with its reason.
        """
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HTTPException(415, "Send JSON, with Content-Type: application/json.")
        return await run_in_threadpool(_decide, served, await _limited(request, most_bytes), log)

    @app.get("/promise", dependencies=guarded)
    def promise() -> Response:
        """The promise in words and in figures, and an adaptive model's ledger."""
        model = served.model()
        if not hasattr(model, "promise_"):
            raise HTTPException(404, f"A {type(model).__name__} makes no promise about the true value.")
        ledger = {"ledger": ledger_terms(model.ledger_)} if hasattr(model, "ledger_") else {}
        return _json(terms(model.promise_) | ledger)

    @app.get("/schema", dependencies=guarded)
    def schema() -> Response:
        """The columns that a row needs, with the ranges and levels that training had."""
        origin = origin_of(model := served.model())
        columns = [_described(column) for column in model.schema_.columns if column.kind != "ignored"]
        return _json({"target": origin and origin.target.name, "columns": columns})

    @app.get("/health")
    def health() -> Response:
        """`stale` means that the model file was replaced by one that could not be loaded."""
        served.model()
        return _json({"status": "stale" if served.fault else "ok", "loaded": served.loaded})

    return app


async def _limited(request: Request, most: int) -> bytes:
    too_large = HTTPException(413, f"A request may have {most:,} bytes at most. Send fewer rows at a time.")
    if int(request.headers.get("content-length") or 0) > most:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        if len(body := body + chunk) > most:
            raise too_large
    return bytes(body)


def _decide(served: Served, body: bytes, log: Log | None) -> Response:
    model, rows = served.model(), _rows(body)
    if not rows:
        return _json({"decisions": []})
    # A model that was fitted to an array goes by position unless it is given every name.
    if not model.schema_.named and not {column.name for column in model.schema_.columns} <= set(rows.labels):
        raise HTTPException(422, "The model needs a column that it cannot find. /schema lists them.")
    try:
        decisions = model.decide(rows)
    except (ValueError, TypeError, OverflowError) as error:
        raise HTTPException(422, str(error).encode(errors="replace").decode()) from None
    if log:
        try:
            log.add(rows, decisions)
        except OSError as error:
            raise HTTPException(
                503, f"The decisions could not be logged, and so are withheld: {error.strerror}."
            ) from None
    return _json({"decisions": decisions.to_records()})


def _rows(body: bytes) -> Records:
    try:
        given = json.loads(body, parse_int=lambda digits: int(digits) if len(digits) < 300 else digits)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The request is not JSON: {error}.") from None
    if isinstance(given, dict):
        given = given["rows"] if isinstance(given.get("rows"), list) else [given]
    if not (isinstance(given, list) and all(isinstance(row, dict) for row in given)):
        raise HTTPException(422, "Send a list of rows, each an object of columns and their values.")
    if len(given) > MOST_ROWS:
        raise HTTPException(413, f"A request may have {MOST_ROWS:,} rows at most. Send fewer at a time.")
    return Records(given)


def _described(column: Column) -> dict[str, Any]:
    known = {"levels": [level for level in column.levels if level]} if column.kind == "category" else {}
    known |= {"low": column.low, "high": column.high} if column.kind == "number" else {}  # type: ignore[dict-item]
    return {"name": column.name, "kind": column.kind, "gaps": column.gaps} | known


def _json(content: Any) -> Response:
    return Response(json.dumps(strict(content), allow_nan=False), media_type="application/json")
