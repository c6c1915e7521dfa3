"""A status as one self-contained page, in the report's style."""

from datetime import datetime
from functools import cache

import jinja2

from demur.deploy.status import Status, readable
from demur.evaluation.templating import templates_in


def status_page(status: Status, model: str, store: str, fault: str = "") -> bytes:
    """`model` and `store` go into its commands. `fault` says why a server has not taken up a new file."""
    advice, commands = status.advice(model, store)
    values = {"s": status, "model": model, "advice": advice, "commands": commands, "fault": fault}
    return _template().render(values).encode(errors="replace")


@cache
def _template() -> jinja2.Template:
    templates = templates_in("demur.deploy")
    templates.filters.update(
        percent="{:.1%}".format,
        when=lambda moment: f"{datetime.fromisoformat(moment):%d %b %Y, %H:%M}".lstrip("0"),
        readable=readable,
    )
    return templates.get_template("status.html")
