"""Local time. People and machines keep to the clock on the wall, which daylight saving moves against UTC.

A column's zone is a name from the tz database, a fixed offset such as "+05:30", `OWN`, or "" for UTC.
Instants and offsets are in days.
"""

import math
from collections import defaultdict
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np

from demur._utils import Array
from demur.tables.columns.cells import EPOCH

OWN = "own"  # the rows come from several zones, and each keeps to its own clock
_MINUTE = 1 / 1440
_AREAS = ("Europe/", "America/", "Australia/", "Asia/", "Pacific/", "Atlantic/", "Africa/")


def find_zone(instants: Array, offsets: Array, name: str = "") -> str:
    """The zone that was given by `name`, or else one that has these offsets at these instants."""
    known = np.isfinite(instants) & np.isfinite(offsets)
    instants, offsets = instants[known], offsets[known]
    if "/" in name and _is_known(name):
        return name
    if len(minutes := np.unique(np.round(offsets / _MINUTE))) < 2:
        ahead = int(minutes.sum())
        return f"{'-' if ahead < 0 else '+'}{abs(ahead) // 60:02}:{abs(ahead) % 60:02}" if ahead else ""
    # The rows on each side of a change say the most.
    order = np.argsort(instants)
    changes = np.flatnonzero(np.diff(offsets[order]))[:100]
    some = order[np.r_[changes, changes + 1, : len(order) : len(order) // 100 + 1]]
    # Zones that agree so far may part later. The rules that most of them share are the likeliest.
    later, by_rules = instants.max() + np.arange(0, 730, 7), defaultdict(list)
    for zone in sorted(available_timezones()):
        pairs = zip(instants[some].tolist(), offsets[some].tolist(), strict=True)
        if zone.startswith(_AREAS) and all(abs(_offset(ZoneInfo(zone), at) - o) < _MINUTE for at, o in pairs):
            by_rules[offsets_in(zone, later).tobytes()].append(zone)
    alike = max(by_rules.values(), key=len, default=[OWN])
    return next((candidate for area in _AREAS for candidate in alike if candidate.startswith(area)), OWN)


def _is_known(name: str) -> bool:
    try:
        return bool(ZoneInfo(name))
    except (ZoneInfoNotFoundError, ValueError):
        return False


def as_tzinfo(zone: str) -> tzinfo | None:
    return ZoneInfo(zone) if "/" in zone else datetime.strptime(zone or "Z", "%z").tzinfo


def as_moment(instant: float, offset: float = math.nan) -> datetime:
    """To the millisecond, and with no zone if the offset is NaN."""
    moment = EPOCH + timedelta(milliseconds=round(min(max(instant, -719_000), 2_932_000) * 86_400_000))
    if math.isnan(offset):
        return moment
    return moment.replace(tzinfo=UTC).astimezone(timezone(timedelta(minutes=round(offset / _MINUTE))))


def _offset(zone: tzinfo | None, instant: float) -> float:
    return (as_moment(instant, 0.0).astimezone(zone).utcoffset() or timedelta()) / timedelta(days=1)


def offsets_in(zone: str, instants: Array) -> Array:
    # Clocks change on the quarter hour.
    quarters, codes = np.unique(np.floor(instants * 96 + 1e-6), return_inverse=True)
    rules = as_tzinfo(zone)
    return np.array([_offset(rules, quarter / 96) for quarter in quarters.tolist()])[codes]


def local_times(zone: str, instants: Array, offsets: Array) -> Array:
    """The clock in a column's zone. `offsets` are the cells' own, and NaN where they have none."""
    if zone == OWN:
        return instants + np.nan_to_num(offsets)
    ours = offsets_in(zone, instants)
    if "/" in zone:
        return instants + ours
    # One offset may be all that a season showed. An hour's change is daylight saving, but UTC is no clock.
    return instants + np.where((np.abs(offsets - ours) < 61 * _MINUTE) & (offsets != 0), offsets, ours)
