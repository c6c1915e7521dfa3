"""The command line: arguments, progress and messages. Numerical libraries load only once a command runs."""

import gc
import signal
import sys


def main() -> None:
    # The imports make many objects and no garbage. Searching them, then and at exit, takes a fifth of a run.
    gc.set_threshold(200_000)
    from demur.cli.app import app

    # Typer prepares every option of every command that it knows.
    asked = [
        one for one in app.registered_commands if [one.callback and one.callback.__name__] == sys.argv[1:2]
    ]
    app.registered_commands = asked or app.registered_commands
    if asked and not {"-h", "--help"} & set(sys.argv):
        _spare_pandas()
    # Unwinding, rather than dying on the spot, removes a file that is half written.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="demur")
    finally:
        gc.freeze()


class _WithoutPandas:
    """An importer that has no pandas."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _spare_pandas() -> None:
    """Arrow imports pandas to see whether its first array is a Series. If it cannot, it waits to be asked."""
    import pyarrow as pa

    sys.meta_path.insert(0, finder := _WithoutPandas())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)
