"""`demur serve`."""

import gc
import ipaddress
import os
import socket
import warnings
from contextlib import closing
from pathlib import Path

from demur._utils import DemurWarning, extras
from demur.cli.console import Summary, Voice
from demur.cli.options import ModelFile
from demur.cli.watching import Watching

TOKEN = "DEMUR_TOKEN"
_GRACE = 5  # seconds for requests to finish, once the server is told to stop


def serve(
    voice: Voice,
    saved: ModelFile,
    address: tuple[str, int],
    log: Path | None,
    most_bytes: int,
    watching: Watching | None,
    names: list[str],
) -> Summary:
    """`names` are the hosts that requests may be addressed to, besides the loopback."""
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
    with closing(served), _listening(*address) as listener:
        host, port = listener.getsockname()[:2]
        loopback = ipaddress.ip_address(host).is_loopback
        if not token and not loopback:
            voice.warn(f"Anyone who can reach {host} can use this model. Set {TOKEN} to require a token.")
        hosts = {name.lower() for name in (*names, address[0])} if loopback or names else None
        key = watching.key if watching else None
        settings = Settings(token, most_bytes, Log(log) if log else None, key, hosts)
        app = app_for(served, settings)
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        voice.note(f"Serving {saved.path} at {url}, with its pages at {url}/{'' if watching else 'docs'}")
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
