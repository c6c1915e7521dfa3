"""The seconds to a first answer with nothing compiled, and to `demur predict` with no cache."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import show, timed

from demur.cli.demo import write_tables

FIT, PREDICT = (
    "fit train.csv --target strength -o model.demur",
    "predict model.demur unseen.csv -o answers.csv",
)


def seconds(folder, cache, line):
    options = {
        "cwd": folder,
        "env": os.environ | {"NUMBA_CACHE_DIR": str(folder / cache)},
        "capture_output": True,
    }
    return timed(
        lambda: subprocess.run([sys.executable, "-m", "demur", *line.split()], check=True, **options)
    )[0]


def main():
    with tempfile.TemporaryDirectory() as name:
        write_tables(folder := Path(name))
        steps = [
            ("fit, cold", "a", FIT),
            ("predict, no cache", "b", PREDICT),
            ("fit, warm", "a", FIT),
            ("demo, warm", "a", "demo"),
        ]
        show(["work", "seconds"], [[label, seconds(folder, cache, line)] for label, cache, line in steps])


if __name__ == "__main__":
    main()
