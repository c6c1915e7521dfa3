"""Whether the promise was met, in the few words that open a report."""

from typing import NamedTuple

from demur.evaluation.findings import Findings


class Headline(NamedTuple):
    """`tone` is "good", "warn" or ""."""

    tone: str
    title: str
    detail: str


def headline(f: Findings) -> Headline:
    found, promise = f.overall, f.promise
    counts = f"{found.within:,} of {found.answered:,} answers were {promise.right}."
    if not promise.certified:
        return Headline("warn", "No promise could be made.", "The model declines every row.")
    if f.broken:
        parts = [claim.label for claim in f.claims if claim.broken]
        where = "" if found.broken else f" It fell short for {', '.join(parts[:3])}."
        advice = "Do not rely on it until the model has been calibrated again."
        return Headline("warn", "The promise did not hold.", f"{counts}{where} {advice}")
    if not found.answered:
        return Headline("warn", "No row was answered.", "So the promise could not be checked.")
    if f.drift:
        shares = (
            f"It answered {found.answered:,} of {found.rows:,} rows, "
            f"and about {promise.coverage:.0%} were expected."
        )
        return Headline(
            "warn", "These rows are not like those that the promise is for.", f"{shares} {counts}"
        )
    met = found.within >= promise.least_reliability * found.answered
    if not f.independent:
        doubt = "Those rows set the promise, so this is not an independent test."
        title = "Met on the calibration rows, and not" if met else "Not"
        return Headline("", f"{title} yet tested on new rows.", f"{counts} {doubt}")
    if found.too_few:
        return Headline("", "Too few answers to tell.", f"{counts} More rows would settle it.")
    if not met:
        return Headline("", "Below the promise, but within chance.", f"{counts} More rows would settle it.")
    return Headline("good", "The promised accuracy held on new rows.", counts)
