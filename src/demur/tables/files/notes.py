"""What a user is told of how a file was read: a code and its facts, worded here alone."""

from functools import partial
from typing import Any, Self

_REMARKS = {
    "format": "{name}",
    "sd file": "SD file; each structure is in 'smiles'",
    "libsvm": "LIBSVM text; absent features are 0",
    "sparse": "LIBSVM text with {features:,} features, kept sparse",
    "folder": "{files}, in order of name",
    "sheet": "sheet {title!r}{others}",
    "catalog": "value labels from {file}",
    "encoding": "encoding {encoding}{otherwise}",
    "delimiter": "separated by {delimiter}",
    "headless": "no header, so the columns are named {first} to {last} (else {flag})",
    "by position": "no header, so the columns are taken to be {names}",
    "above": "skipped {lines} above the table",
    "units": "a row of units below the header ({units})",
    "comments": "skipped {comments} among the rows",
    "empty": "{rows} empty, skipped (first: row {first})",
    "spanning": "a quoted cell spans lines (first: line {first})",
    "unused": "features after x{last} were not in training, and are not used",
}
_LOSSES = {
    "short": "{rows} with too few cells, the rest taken as empty (first: row {first})",
    "long": "{rows} with too many cells, marked unreadable (first: row {first})",
    "footer": "skipped the last {rows}, of totals or means",
    "torn": "skipped the torn part of {lines} (first: line {first})",
    "rare": "skipped the rarest of {count:,} fields: {names}",
    "other files": "skipped the files that are not CSV or Parquet: {names}",
}


class Note(str):
    """It is its own text, and keeps its `code` so that none reads that. It may name a `part` of a folder."""

    code: str
    facts: dict[str, object]

    def __new__(cls, code: str, part: object = None, **facts: object) -> Self:
        text = (_REMARKS | _LOSSES)[code].format(**facts)
        note = super().__new__(cls, f"{part}: {text}" if part else text)
        note.code, note.facts = code, {"part": part, **facts}
        return note

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Note, self.code, **self.facts), ()

    @property
    def is_loss(self) -> bool:
        """Whether cells were left out or mended, which a caller in Python must hear too."""
        return self.code in _LOSSES

    def of_part(self, part: object) -> "Note":
        return Note(self.code, **self.facts | {"part": part})
