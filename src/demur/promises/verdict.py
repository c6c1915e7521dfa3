"""Whether a promise held: the one verdict that the terminal, the pages, JSON and the exit status show."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

# For each stage, its title on a table of labelled rows, and in service.
_TITLES = {
    "broken": ("The promise did not hold.", "The promise is broken."),
    "paused and broken": ("", "The promise is broken, and the model is paused."),
    "paused": ("", "The model has paused itself."),
    "no promise": ("No promise could be made.", ""),
    "calibrated": ("Met on the calibration rows, and not yet tested on new rows.", ""),
    "calibrated short": ("Not yet tested on new rows.", ""),
    "too few": ("Too few answers to tell.", "Too few labels to tell."),
    "within margin": (
        "Below the promised share, but within the promise's margin.",
        "Below the promised share, but within its margin.",
    ),
    "within chance": (
        "Below the promise, but within chance.",
        "Below the promised share, but within chance.",
    ),
    "held": ("The promised accuracy held on new rows.", "The promise is holding."),
}
_ADVICE = {
    "broken": "Do not rely on its answers until it has been fitted again.",
    "no promise": "Ask for less, or label more rows.",
    "calibrated": "Test it on new labelled rows before you rely on it.",
    "calibrated short": "Test it on new labelled rows before you rely on it.",
    "too few": "Label more rows, and test it again.",
    "within margin": "Go on labelling its answers. It pauses itself if the margin runs out.",
    "within chance": "Label more rows, which would settle it.",
    "held": "Use it on rows like these, and test it again if they change.",
}


class Caution(NamedTuple):
    """Something that breaks no promise, and that a reader must know before relying on the model."""

    title: str
    detail: str
    remedy: str = ""


class Counted(Protocol):
    """Labelled answers after their test, whether that was made once or runs on."""

    @property
    def broken(self) -> bool: ...

    @property
    def enough(self) -> bool:
        """Whether they leave no room for a large shortfall."""


def finding_of(wholes: Sequence[Counted], parts: Sequence[Counted]) -> str:
    """A promise is "broken" if any part is. It is "kept" if each whole has answers enough to show that."""
    if any(counted.broken for counted in (*wholes, *parts)):
        return "broken"
    return "kept" if all(whole.enough for whole in wholes) else "untested"


@dataclass(frozen=True)
class Verdict:
    """What the counts say, and all that qualifies it. `detail` gives the grounds in sentences.

    Attributes
    ----------
    finding : as `finding_of` gives it
    short : whether some part is below its promised share, if only by chance
    independent : false for the rows that set the promise, which cannot show that it is kept
    promised : false if the model could certify nothing
    in_service, paused : whether the counts are a store's, and whether the model now declines every row
    """

    finding: str
    short: bool
    cautions: tuple[Caution, ...] = ()
    adaptive: bool = False
    independent: bool = True
    promised: bool = True
    in_service: bool = False
    paused: bool = False
    partly_paused: bool = False
    detail: str = ""

    @property
    def stage(self) -> str:
        """The first that applies, from the gravest."""
        stages = {
            "paused and broken": self.paused and self.finding == "broken",
            "broken": self.finding == "broken",
            "paused": self.paused,
            "no promise": not self.promised,
            "calibrated short": not self.independent and self.short,
            "calibrated": not self.independent,
            "too few": self.finding == "untested",
            "within margin": self.short and self.adaptive,
            "within chance": self.short,
        }
        return next((stage for stage, applies in stages.items() if applies), "held")

    @property
    def word(self) -> str:
        """For programs: "kept", "broken" or "untested"."""
        return self.finding if self.independent or self.finding == "broken" else "untested"

    @property
    def title(self) -> str:
        """Whether the promise held, and then the first caution unless that is the lesser news."""
        verdict = _TITLES[self.stage][self.in_service]
        if not self.cautions or self.finding == "broken" or self.paused:
            return verdict
        return f"{verdict} {self.cautions[0].title.removesuffix('.')}."

    @property
    def advice(self) -> str:
        """What to do, after a test on a table of labelled rows."""
        remedies = [caution.remedy for caution in self.cautions if caution.remedy]
        own = [] if remedies and self.stage == "held" else [_ADVICE[self.stage]]
        return " ".join(dict.fromkeys([*own, *remedies] if self.stage == "broken" else [*remedies, *own]))

    @property
    def is_alarming(self) -> bool:
        """Whether a page is red, and a command exits with 3."""
        return self.finding == "broken" or self.paused or self.partly_paused

    @property
    def tone(self) -> str:
        """The headline's classes: red, amber, green, or grey."""
        if self.is_alarming:
            return "warn bad"
        return "warn" if self.cautions or not self.promised else "good" if self.stage == "held" else ""

    @property
    def gravity(self) -> tuple[int, bool, bool]:
        """The gravest verdict has the least."""
        return ("broken", "untested", "kept").index(self.word), not self.cautions, self.stage == "held"

    def because(self, *sentences: str) -> Self:
        return replace(self, detail=" ".join(filter(None, sentences)))

    def __str__(self) -> str:
        return f"{self.title} {self.detail}"


def renewal_commands(model: str, *source: str) -> list[str]:
    """Those that make the next model from a `source` of labels, and put it in the place of this one."""
    new = "newer.demur" if model.endswith("new.demur") else "new.demur"
    return [shlex.join(["demur", "refit", model, *source, "-o", new]), shlex.join(["mv", new, model])]
