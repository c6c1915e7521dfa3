"""The command line: arguments, progress and messages. Numerical libraries load only once a command runs."""

import gc
import signal
import sys


def main() -> None:
    # The imports make many objects and no garbage. Searching them, then and at exit, takes a fifth of a run.
    gc.set_threshold(200_000)
    from demur.cli.app import app

    # Unwinding, rather than dying on the spot, removes a file that is half written.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="demur")
    finally:
        gc.freeze()
