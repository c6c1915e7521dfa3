"""Putting a model to work: `demur explain` and `export`."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

import demur
from demur.cli.console import Summary, Voice, count
from demur.cli.inputs import as_spelled, check_outputs, load_model, open_for, tell_notes
from demur.cli.options import ModelFile
from demur.estimators.state import Promising, origin_of
from demur.tables.files.opened import Layout

_ROWS_SHOWN = 10


def explain(
    voice: Voice, saved: ModelFile, file: Path, layout: Layout, rows: list[int] | None, neighbors: int
) -> Summary:
    if not isinstance(model := load_model(saved), Promising):
        raise ValueError(
            f"{saved.path} holds a {type(model).__name__}, which has no expected error to explain."
        )
    source = open_for(model.schema_, origin_of(model), file, layout)
    frame = source.whole()
    tell_notes(voice, file, source.notes)
    if rows and max(rows) > len(frame):
        raise ValueError(f"{file} has {count(len(frame), 'data row')}, so there is no row {max(rows):,}.")
    if not rows and len(frame) > _ROWS_SHOWN:
        voice.note(f"These are the first {_ROWS_SHOWN} of {count(len(frame))}. Choose others with --row.")
    rows = rows or list(range(1, min(len(frame), _ROWS_SHOWN) + 1))
    with voice.working(f"Explaining {count(len(rows))}"):
        explained = model.explain(as_spelled(frame.take(np.array(rows, dtype=int) - 1), layout), neighbors)
    summaries = []
    for place, row in enumerate(rows):
        for target, explanations in (explained if isinstance(explained, dict) else {None: explained}).items():
            name = f"Row {row}" if target is None else f"Row {row}, {target}"
            voice.say(f"\n{name}. {explanations[place].text(first_row=1)}")
            near = [one._replace(row=one.row + 1)._asdict() for one in explanations[place].neighbors]
            summaries.append(
                {"row": row, "target": target} | asdict(explanations[place]) | {"neighbors": near}
            )
    return {"rows": summaries}


def export(voice: Voice, saved: ModelFile, output: Path) -> Summary:
    check_outputs([output], [saved.path], rows=True)
    with voice.working("Exporting"):
        agreement = demur.export(load_model(saved), output)
    voice.say(f"Wrote {output}. In ONNX Runtime it decided {agreement:.2%} of the trial rows alike.")
    voice.note("The file holds training rows. Share it only as you would share the table.")
    return {"output": str(output), "agreement": agreement}
