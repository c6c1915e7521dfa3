"""The settings that every page is rendered with. Users' text is escaped, and a missing value is an error."""

import jinja2


def templates_in(*packages: str) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, (*packages, "demur.evaluation")))),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["commas"] = "{:,}".format
    return templates
