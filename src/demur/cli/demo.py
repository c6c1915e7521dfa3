"""`demur demo`: the other commands, run on the diabetes study that scikit-learn ships."""

import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.datasets import load_diabetes

from demur.cli import answers, training, verdict
from demur.cli.console import Summary, Voice
from demur.estimators.selective import SelectiveRegressor
from demur.files.opened import Layout
from demur.files.write import write_table
from demur.regressors.blend import BlendedRegressor

TARGET, BY = "progression", "sex"
_NAMES = ("age", "sex", "bmi", "blood_pressure", "cholesterol", "ldl", "hdl", "hdl_ratio", "ltg", "glucose")
_FILES = ("train.csv", "unseen.csv", "model.demur", "answers.csv", "report.html")


def tour(voice: Voice, folder: Path) -> Summary:
    train, unseen, model, answered, report = (folder / name for name in _FILES)
    if folder.name != "demur-demo" and (taken := [name for name in _FILES if (folder / name).exists()]):
        raise ValueError(f"The demo would overwrite {folder / taken[0]}. Give -o a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    X, y = load_diabetes(return_X_y=True, scaled=False)
    table = pa.table([*X.T, y], names=[*_NAMES, TARGET])
    first, second = np.split(np.random.default_rng(0).permutation(len(y)), [round(0.7 * len(y))])
    write_table(train, [(table.take(first), {})])
    write_table(unseen, [(table.take(second), {})])
    voice.say(
        f"{len(y)} diabetes patients (Efron and others, 2004), and how far the disease went in a year.\n"
        f"demur learns from {len(first)} of them, and is then tested on the other {len(second)}."
    )

    def heading(*words: object) -> None:
        voice.say(f"\n$ demur {shlex.join(map(str, words))}", "cyan")

    heading("fit", train, "--target", TARGET, "-o", model)
    fitted = training.fit(
        voice, SelectiveRegressor(BlendedRegressor()), train, Layout(), {"target": TARGET}, model
    )
    heading("predict", model, unseen, "-o", answered)
    predicted = answers.predict(voice, model, unseen, Layout(), answered)
    heading("evaluate", model, unseen, "--by", BY, "--report", report)
    evaluated = verdict.evaluate(voice, model, unseen, Layout(), BY, report)
    voice.say(f"\nOpen {report} in a browser for the full report.")
    return {"status": evaluated.pop("status"), "fit": fitted, "predict": predicted, "evaluate": evaluated}
