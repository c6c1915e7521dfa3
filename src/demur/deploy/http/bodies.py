"""Reading the JSON of a request, and refusing what is not rows or labels."""

import json
from collections.abc import Collection, Sequence

import numpy as np
from fastapi import HTTPException, Request

from demur._utils import Array, Foreign
from demur.deploy.store.rows import Row, encodable
from demur.tables.columns.names import fold
from demur.tables.records import Records

MOST_ROWS = 10_000
_DEEPEST = 32


async def body_of(request: Request, most: int) -> object:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send JSON, with Content-Type: application/json.")
    too_large = f"A request may have {most:,} bytes at most. Send fewer rows at a time."
    if int(request.headers.get("content-length") or 0) > most:
        raise HTTPException(413, too_large)
    body, message = bytearray(), Row(more_body=True)
    while message.get("more_body"):
        if (message := dict(await request.receive()))["type"] == "http.disconnect":
            raise HTTPException(400, "The client left before its request was whole.")
        body += message.get("body", b"")
        if len(body) > most:
            raise HTTPException(413, too_large)
    try:
        return _tamed(json.loads(body, parse_int=lambda digits: int(digits) if len(digits) < 300 else digits))
    except RecursionError:
        raise HTTPException(400, f"JSON may be nested {_DEEPEST} deep at most. Flatten it.") from None
    except ValueError as error:
        raise HTTPException(400, encodable(f"The request is not JSON: {error}.")) from None


def _tamed(value: object, depth: int = 0) -> object:
    """The same with text that can be written as UTF-8."""
    if depth > _DEEPEST:
        raise RecursionError
    if isinstance(value, dict):
        return {encodable(name): _tamed(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [_tamed(item, depth + 1) for item in value]
    return encodable(value) if isinstance(value, str) else value


def rows_in(given: object, columns: Collection[str]) -> Records:
    """One row, a list, or `{"rows": [...]}`. An object with one of the model's `columns` is a row."""
    if isinstance(given, dict):
        is_row = not isinstance(given.get("rows"), list) or (
            set(map(fold, columns)) & set(map(fold, given)) - {"rows"}
        )
        given = [given] if is_row else given["rows"]
    return Records(_objects(given, "rows, each an object of columns and their values"))


def keys_in(given: object, rows: Records, key: str | None, required: bool) -> list[Foreign]:
    """Those listed beside the rows, or else each row's `key`. None for a row that has none."""
    if isinstance(given, dict) and "rows" in given and isinstance(keys := given.get("keys"), list):
        if len(keys) != len(rows) or not all(isinstance(cell, str | int | float) for cell in keys):
            raise HTTPException(422, "Give one key, a text or a number, for each row.")
        return keys
    if key is None:
        return [None] * len(rows)
    name = next((name for row in rows for name in row if name == key), None)
    name = name or next((name for row in rows for name in row if fold(name) == fold(key)), key)
    keys = [row.get(name) for row in rows]
    if any(isinstance(cell, dict | list) for cell in keys) or (required and None in keys):
        raise HTTPException(422, f"Each row needs its key, a text or a number, as {key!r}.")
    return keys


def labels_in(given: object, key: str, targets: Sequence[str]) -> tuple[list[Foreign], Array]:
    """The keys and true values of one object, a list, or `{"labels": [...]}`. "key" and "y" always serve."""
    wanted = f"labels, each an object with {key!r} and {' or '.join(map(repr, targets))}"
    if isinstance(given, dict):
        given = given["labels"] if isinstance(given.get("labels"), list) else [given]
    labels, keys, values = _objects(given, wanted), [], []
    for label in labels:
        cells = {fold(name): cell for name, cell in label.items()}
        if len(targets) == 1 and "y" in cells:
            cells.setdefault(fold(targets[0]), cells["y"])
        keys.append(cells.get(fold(key), cells.get("key")))
        values.append([cells.get(fold(target)) for target in targets])
        plain = not any(isinstance(cell, dict | list | bool) for cell in (keys[-1], *values[-1]))
        if not (plain and keys[-1] is not None and any(fold(target) in cells for target in targets)):
            raise HTTPException(422, f"Send a list of {wanted}.")
    y = np.array([[np.nan if cell is None else cell for cell in row] for row in values], dtype=object)
    return keys, y.reshape(-1, len(targets)) if len(targets) > 1 else y.ravel()


def _objects(given: object, wanted: str) -> list[Row]:
    if not (isinstance(given, list) and all(isinstance(item, dict) for item in given)):
        raise HTTPException(422, f"Send a list of {wanted}.")
    if len(given) > MOST_ROWS:
        raise HTTPException(413, f"A request may have {MOST_ROWS:,} rows at most. Send fewer at a time.")
    return given
