"""Several promises, by the name of a target or the value of a segment."""

from collections.abc import Iterator, Mapping
from typing import Any

from demur.promises.clustered import PerNovelty
from demur.promises.policy import Policy
from demur.promises.segmented import PerSegment
from demur.tables.columns.names import listing


class SegmentPromises(Mapping[Any, Any]):
    """Each segment's promise. A value is found however it is spelled, and a number finds its band."""

    def __init__(self, policy: PerSegment) -> None:
        self._policy = policy

    def __getitem__(self, value: object) -> Any:
        return self._policy.promise_for(value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._policy.segments.values)

    def __len__(self) -> int:
        return len(self._policy.policy_of)

    def __repr__(self) -> str:
        return "\n".join(f"{value}: {promise}" for value, promise in self.items())


def promises_of(policy: Policy) -> Mapping[Any, Any]:
    """Those of a policy's parts: its segments, or else its known and new clusters."""
    if isinstance(policy, PerNovelty):
        return {label: part.promise for label, part in zip(policy.labels, policy.policies, strict=True)}
    return SegmentPromises(policy) if isinstance(policy, PerSegment) else {}


class TargetPromises(Mapping[Any, Any]):
    """Each target's promise. With segments, `[name, value]` gives that of one segment."""

    def __init__(self, policies: dict[Any, Any]) -> None:
        self._policies = policies

    def __getitem__(self, key: Any) -> Any:
        name, *values = key if isinstance(key, tuple) else (key,)
        if name not in self._policies:
            raise KeyError(f"There is no target {name!r}. The targets are {listing(list(self))}.")
        policy = self._policies[name]
        if values and not isinstance(policy, PerSegment):
            raise KeyError("The model has no segments. Give only the target's name.")
        return policy.promise_for(*values) if values else policy.promise

    def __iter__(self) -> Iterator[Any]:
        return iter(self._policies)

    def __len__(self) -> int:
        return len(self._policies)

    @property
    def certified(self) -> bool:
        return all(promise.certified for promise in self.values())

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {promise}" for name, promise in self.items())
