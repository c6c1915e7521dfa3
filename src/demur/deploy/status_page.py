"""A status as one self-contained page, in the report's style."""

from functools import cache

import jinja2

from demur.deploy.status import Status


def status_page(status: Status, model: str, store: str, fault: str = "") -> bytes:
    """`model` and `store` go into its commands. `fault` says why a server has not taken up a new file."""
    advice, commands = status.advice(model, store)
    values = {"s": status, "model": model, "advice": advice, "commands": commands, "fault": fault}
    return _template().render(values).encode(errors="replace")


@cache
def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, ("demur.deploy", "demur.evaluation")))),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        commas="{:,}".format,
        percent="{:.1%}".format,
        when=lambda moment: moment[:16].replace("T", " "),
    )
    return templates.get_template("status.html")
