"""The one judgement of a promise. It sets a page's headline and its colour, and a command's exit status."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from demur.evaluation.groups import falling_short, ranked
from demur.evaluation.outcome import Outcome
from demur.promises.checks import Check, drifted
from demur.promises.promise import percent

_NAMED = 3


class Caution(NamedTuple):
    """Something that breaks no promise, and that a reader must know before relying on the model."""

    title: str
    detail: str


@dataclass(frozen=True)
class Judgement:
    """`verdict` is "kept", "broken" or "untested". A kept promise is `clear` if nothing speaks against it."""

    verdict: str
    title: str
    detail: str
    clear: bool = False
    cautioned: bool = False

    @property
    def tone(self) -> str:
        """The headline's classes: red, amber, green, or grey."""
        if self.verdict == "broken":
            return "warn bad"
        if self.cautioned:
            return "warn"
        return "good" if self.verdict == "kept" and self.clear else ""

    @property
    def gravity(self) -> tuple[int, bool, bool]:
        """The gravest judgement has the least."""
        return ("broken", "untested", "kept").index(self.verdict), not self.cautioned, self.clear

    def __str__(self) -> str:
        return f"{self.title} {self.detail}"


def judge(outcome: Outcome, cautions: Sequence[Caution] = (), adaptive: bool = False) -> Judgement:
    """The first of the `cautions` is the title, unless the promise broke."""
    overall, promise, verdict = outcome.overall, outcome.promise, outcome.verdict
    if not promise.certified:
        return Judgement(
            verdict, "No promise could be made.", "The model declines every row.", cautioned=True
        )
    parts = list(zip(outcome.claims, outcome.parts, strict=True))
    shortfalls = {
        check.label: f"For {_name(check)}, {_counts(check)}, against {percent(part.reliability)} promised."
        for check, part in parts
        if check.within < part.reliability * check.answered
    }
    counts = f"{overall.within:,} of {overall.answered:,} answers were {promise.right}."
    if verdict == "broken":
        broken = [check for check in ranked(outcome.claims, promise.least_reliability) if check.broken]
        where = [shortfalls.get(check.label, f"It fell short for {_name(check)}.") for check in broken]
        rest = [" ".join(caution) for caution in cautions]
        return Judgement(verdict, "The promise did not hold.", " ".join([*where[:_NAMED], counts, *rest]))
    if not overall.answered:
        cautions = [*cautions, Caution("No row was answered.", "So the promise could not be checked.")]
    if cautions:
        (title, detail), *others = cautions
        rest = [*(" ".join(caution) for caution in others), *([counts] if overall.answered else [])]
        return Judgement(verdict, title, " ".join([detail, *rest]), cautioned=True)
    met = not shortfalls and overall.within >= promise.least_reliability * overall.answered
    counts = " ".join([counts, *list(shortfalls.values())[:_NAMED]])
    if not outcome.labelled.independent:
        title = "Met on the calibration rows, and not" if met else "Not"
        doubt = "Those rows set the promise, so this is not an independent test."
        return Judgement("untested", f"{title} yet tested on new rows.", f"{counts} {doubt}")
    if verdict == "untested":
        return Judgement(verdict, "Too few answers to tell.", f"{counts} More rows would settle it.")
    if not met and adaptive:
        return Judgement(verdict, "Below the promised share, but within the promise's margin.", counts)
    if not met:
        return Judgement(
            verdict, "Below the promise, but within chance.", f"{counts} More rows would settle it."
        )
    if unsure := [_name(check) for check in outcome.claims if check.too_few]:
        counts += f" There are too few to tell for {_some(unsure)}."
    return Judgement(verdict, "The promised accuracy held on new rows.", counts, clear=True)


def cautions_of(outcome: Outcome, by: str) -> Iterator[Caution]:
    """What the rows show of a fixed model, apart from its promise. `by` names the column of the groups."""
    overall, promise = outcome.overall, outcome.promise
    if short := falling_short(outcome.groups, promise):
        names = _some([_name(check) for check in short])
        yield Caution(
            f"It falls short where {by or 'the group'} is {names}.",
            f"For {_name(short[0])}, {_counts(short[0])}. The promise is not for each of these groups.",
        )
    if overall.answered and shows_drift(outcome):
        yield Caution(
            "These rows are not like those that the promise is for.",
            f"It answered {overall.answered:,} of {overall.rows:,} rows, "
            f"and about {promise.coverage:.0%} were expected.",
        )


def shows_drift(outcome: Outcome) -> bool:
    """Whether the share answered is far from the one that a fixed model expects."""
    overall = outcome.overall
    return outcome.labelled.independent and drifted(outcome.promise, overall.answered, overall.rows)


def _name(check: Check) -> str:
    return check.label or "(empty)"


def _counts(check: Check) -> str:
    return f"{check.within:,} of {check.answered:,} answers were right ({check.within / check.answered:.1%})"


def _some(names: list[str]) -> str:
    if len(names) > _NAMED:
        return f"{', '.join(names[:_NAMED])} or {len(names) - _NAMED:,} more"
    return " or ".join(names)
