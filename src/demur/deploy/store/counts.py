"""A model's running totals, kept for each hour in which it decided."""

from collections import Counter, defaultdict

import sqlalchemy as sa

from demur.deploy.store.schema import COUNTS, hours

HOUR = 3600
_NAMES = (*COUNTS, "expected")
_ADD = (
    hours.update()
    .where(hours.c.model == sa.bindparam("of"), hours.c.hour == sa.bindparam("at"))
    .values({name: hours.c[name] + sa.bindparam(f"more_{name}") for name in _NAMES})
)


class Changes:
    """Amounts to add to the totals, in the transaction that causes them."""

    def __init__(self) -> None:
        self._hours = defaultdict[int, Counter[str]](Counter)

    def at(self, time: float) -> Counter[str]:
        return self._hours[int(time // HOUR)]

    def write(self, connection: sa.Connection, model: str) -> None:
        for hour, amounts in self._hours.items():
            more = {f"more_{name}": amounts[name] for name in _NAMES}
            if not connection.execute(_ADD, {"of": model, "at": hour} | more).rowcount:
                first = {name: amounts[name] for name in _NAMES}
                connection.execute(hours.insert(), {"model": model, "hour": hour} | first)


def by_hour(connection: sa.Connection, model: str) -> dict[int, Counter[str]]:
    counted = connection.execute(hours.select().where(hours.c.model == model).order_by(hours.c.hour))
    return {row["hour"]: Counter({name: row[name] for name in _NAMES}) for row in counted.mappings()}
