"""Running the command line in a test, and a small table to run it on."""

import csv
import io
import json
import shlex

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from demur.cli.app import app


def sales(rows, seed):
    rng = np.random.default_rng(seed)
    size, town = rng.uniform(0, 10, rows).round(2), rng.choice(["Leeds", "York", "Hull"], rows)
    price = 100 + 5 * size + 10 * (town == "York") + rng.normal(0, 0.2 + 0.04 * size**2)
    day = (np.datetime64("2024-01-01") + rng.integers(0, 14, rows)).astype(str)
    ids = [f"{seed}{i:05}" for i in range(rows)]
    return pd.DataFrame({"ref": ids, "size": size, "town": town, "day": day, "price": price.round(2)})


def run(line, status=0, stdin=None):
    result = CliRunner().invoke(app, shlex.split(line), input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def summary(line, status=0):
    return json.loads(run(f"{line} --json", status).stdout)


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))
