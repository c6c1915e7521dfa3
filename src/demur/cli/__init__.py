"""The command line: arguments, progress and messages. Numerical libraries load only once a command runs."""

import signal
import sys


def main() -> None:
    from demur.cli.app import app

    # Unwinding, rather than dying on the spot, removes a file that is half written.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    app(prog_name="demur")
