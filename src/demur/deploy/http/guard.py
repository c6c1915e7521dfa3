"""What every request passes through: the check of its Host header, the token, and a quiet end."""

import asyncio
import base64
import ipaddress
import secrets
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send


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
