"""What Prometheus reads: this server's own work, and the store's totals for its model."""

from collections import Counter as Tally
from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from demur.deploy.status import Status
from demur.deploy.store.codec import Row
from demur.deploy.store.records import each

_FLAGS = {
    "stale": "1 if the model's file was replaced by one that is not in use.",
    "declining": "1 if the model has no certified promise, and so answers nothing.",
    "unavailable": "1 if the record cannot be written.",
}
# They are gauges, as a correction can lower them and a new model starts again.
_TOTALS = {
    "rows": "Rows that the model has decided.",
    "answered": "Answers that it has given.",
    "answers": "Its answers that have a label.",
    "misses": "Its labelled answers that missed.",
    "paused": "1 if it declines every row.",
    "expected_miss_rate": "The share of its answers that it expects to miss.",
}


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self.seconds = Histogram("demur_decide_seconds", "Time to answer /decide.", registry=self._registry)
        self._decisions = Counter(
            "demur_decisions", "What this server has said.", ["outcome"], registry=self._registry
        )
        self.failures = Counter(
            "demur_failed_requests", "Requests that it refused or failed.", ["code"], registry=self._registry
        )

    def count(self, records: Sequence[Row]) -> None:
        kinds = Tally(why.partition(":")[0] for record in records for why in each(record["reason"]))
        for kind, number in kinds.items():
            self._decisions.labels(kind or "answered").inc(number)

    def text(self, flags: dict[str, bool], status: Status | None) -> bytes:
        return generate_latest(self._registry) + generate_latest(_Gauges(flags, status))


class _Gauges(Collector):
    def __init__(self, flags: dict[str, bool], status: Status | None) -> None:
        self._flags, self._status = flags, status

    def collect(self) -> Iterator[Metric]:
        for name, raised in self._flags.items():
            yield GaugeMetricFamily(f"demur_{name}", _FLAGS[name], int(raised))
        if (status := self._status) is None:
            return
        yield GaugeMetricFamily("demur_broken", "1 if the promise is broken.", status.verdict == "broken")
        yield GaugeMetricFamily("demur_cautions", "What is amiss, short of an alarm.", len(status.cautions))
        for name, text in _TOTALS.items():
            if (value := getattr(status, name)) is not None:
                yield GaugeMetricFamily(f"demur_{name}", text, value)
        evidence = GaugeMetricFamily("demur_evidence", "From 0 to the alarm at 1.", labels=["part"])
        for part in [] if status.adaptive else status.parts:
            evidence.add_metric([part.label], part.evidence)
        yield evidence
