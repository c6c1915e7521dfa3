"""`demur serve`."""

import ipaddress
import os
import socket
from pathlib import Path
from typing import Any

from demur._utils import extras
from demur.cli.console import Summary, Voice
from demur.cli.options import ModelFile

TOKEN = "DEMUR_TOKEN"
_ROWS_SHOWN = 10


def serve(voice: Voice, saved: ModelFile, host: str, port: int, log: Path | None, most_bytes: int) -> Summary:
    uvicorn, _ = (extras.require(module, "serve") for module in ("uvicorn", "fastapi"))
    from demur.deploy.http.app import app_for
    from demur.deploy.http.served import Log, Served

    if log and log.suffix.lower() != ".jsonl":
        raise ValueError(f"The log is JSON Lines, so end its name with .jsonl, not as in {log}.")
    if (token := os.environ.get(TOKEN)) is not None and not token.strip():
        raise ValueError(f"{TOKEN} is set but empty. Give it a value, or unset it.")
    app = app_for(Served(*saved), token, most_bytes, Log(log) if log else None)
    with _listening(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if not token and not ipaddress.ip_address(address).is_loopback:
            voice.warn(f"Anyone who can reach {address} can use this model. Set {TOKEN} to require a token.")
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        voice.note(f"Serving {saved.path} at {url}, with its pages at {url}/docs")
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
    return {}


def _listening(host: str, port: int) -> Any:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise OSError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
