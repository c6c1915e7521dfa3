"""Where words go: results to standard output, and notes, warnings and progress to standard error."""

import json
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

# Text from a user's file must not be able to steer their terminal.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_LOG_SECONDS = 10
Summary = dict[str, Any]
Flags = dict[str, tuple[str, ...]]


class Terminal:
    """One command's output. `as_json` replaces the results by a summary; `quiet` drops notes and progress.

    `flags` has the words that were typed for each option, for the commands that it prints.
    """

    def __init__(self, as_json: bool = False, quiet: bool = False, flags: Flags | None = None) -> None:
        self.as_json, self.quiet, self.flags = as_json, quiet, flags or {}
        self.warnings: list[str] = []
        self._out, self._err = (
            Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
            for stderr in (False, True)
        )

    def say(self, text: str = "", style: str | None = None) -> None:
        if not self.as_json:
            self._out.print(_printable(text, self._out), style=style)

    def state(self, claim: object, lead: str = "") -> None:
        """A claim's first line in bold, and plainly all that qualifies it."""
        first, _, rest = str(claim).partition("\n")
        self.say(lead + first, "bold")
        if rest:
            self.say(rest)

    def note(self, text: str) -> None:
        if not self.quiet:
            self._err.print(_printable(text, self._err))

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            self._err.print(_printable(f"Warning: {text}", self._err), style="yellow")

    def fail(self, text: str) -> None:
        self._err.print(_printable(f"Error: {text}", self._err), style="red")

    def finish(self, summary: Summary) -> None:
        if self.as_json:
            from demur._utils.files import strict  # its package loads NumPy, which --help must not

            print(json.dumps(strict(summary | {"warnings": self.warnings}), indent=2))

    @contextmanager
    def working(self, text: str, live: bool = True) -> Iterator[Callable[[str], None]]:
        """Show that work goes on, and yield a function that says how far it has got."""
        from demur._utils.progress import Step, watching  # its package loads NumPy, which --help must not

        live = live and self._err.is_terminal and not self.quiet
        if not live:
            self.note(f"{text}...")
        columns = (
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TimeElapsedColumn(),
        )
        bar = Progress(*columns, console=self._err, transient=True, redirect_stdout=False)
        with bar if live else nullcontext():
            if live:
                # `abruptly` leaves no chance to bring a hidden cursor back.
                self._err.show_cursor()
            task = bar.add_task(text, total=None)
            logged = time.monotonic()

            def progress(done: str) -> None:
                nonlocal logged
                share = done.share if isinstance(done, Step) else None
                # A bar that is full would stop the clock, and one with no total pulses.
                bar.tasks[0].total = None if share is None else 1.001
                bar.update(task, description=f"{text}: {done}", completed=share or 0)
                if not live and time.monotonic() - logged > _LOG_SECONDS:
                    logged = time.monotonic()
                    self.note(f"{text}: {done}")

            with watching(progress):
                yield progress


@contextmanager
def abruptly() -> Iterator[None]:
    """Let Ctrl-C end the process at once, even inside LAPACK. For work that leaves nothing to clear up."""
    main = threading.current_thread() is threading.main_thread()
    handled = [s for s in (signal.SIGINT, signal.SIGTERM) if main and callable(signal.getsignal(s))]
    sys.stdout.flush()
    before = {number: signal.signal(number, signal.SIG_DFL) for number in handled}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def grid(header: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> str:
    """Columns of text that never wrap. `align` has < or > for each."""
    lines = [header, *([" ".join(cell.split()) for cell in row] for row in rows)]
    widths = [min(max(map(cell_len, column)), 40) for column in zip(*lines, strict=True)]

    def pad(cell: str, width: int, side: str) -> str:
        space = " " * (width - cell_len(cell))
        return cell + space if side == "<" else space + cell

    return "\n".join("  " + "  ".join(map(pad, line, widths, align)).rstrip() for line in lines)


def count(number: int, noun: str = "row") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _printable(text: str, console: Console) -> str:
    text = _CONTROL.sub("?", text)
    if not console.encoding.startswith("utf"):
        text = text.replace("±", "+/-")
    return text.encode(console.encoding, "replace").decode(console.encoding)
