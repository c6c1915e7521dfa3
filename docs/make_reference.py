"""Write reference.md from the docstrings of the public names, and the commands' own help."""

import inspect
import re
from pathlib import Path

import typer.main

import demur
from demur.cli.app import app
from demur.deploy.status import Status
from demur.estimators.explanation import Explanation
from demur.estimators.picks import Shortlist
from demur.evaluation.backtest import Backtest
from demur.evaluation.comparison import Comparison
from demur.evaluation.drivers import Driver
from demur.evaluation.evaluation import Evaluation
from demur.promises.ledger import Ledger, RunningPromise
from demur.promises.limit import LimitPromise

HEAD = """# Reference

These names, imported from `demur`, are the public interface, and later versions keep them.
Everything else is private, including the submodules.
`make reference` writes this page from the docstrings. It ends with [the results that they give](#results) and
[the command line](#the-command-line).
"""
COMMAND_LINE = """## The command line

Results go to standard output, and notes, warnings and progress to standard error. With `--json` the result is
one object, which has `warnings`, and `error` on status 1. No command overwrites an input, except that
`update` replaces its model. A model that was saved from Python works too: give `--target` if its target had
no name.

| exit status | meaning |
|---|---|
| 0 | Done. A model that could certify nothing is saved too, with a warning. |
| 1 | Bad input. One message gives the cause and the remedy. |
| 2 | A mistake in the command itself. |
| 3 | The promise is broken, or the watched model is paused. |
| 4 | There are too few answers to tell. |
| 130 | Stopped by Ctrl-C. |

`predict` adds the columns `prediction`, `lower`, `upper`, `accepted`, `reason` and `probability`, and with a
limit `verdict`. With several targets each name starts with its target's, as in `price_lower`. An input column
of such a name is kept with `_input` added. It warns of drift if the share answered is clearly off the
promised one. An option is described under the first command that takes it."""
RESULTS = (
    LimitPromise,
    RunningPromise,
    Ledger,
    Explanation,
    Shortlist,
    Evaluation,
    Driver,
    Comparison,
    Backtest,
    Status,
)
_PLUMBING = {
    "of",
    "of_columns",
    "entries",
    "columns_of",
    "indexed_as",
    "curve",
    "blanked",
    "rough_quantile",
    "joined",
    "cells",
    "advice",
    "after",
    "forgiving",
}


def signature(function):
    found = inspect.signature(function)
    plain = [own.replace(annotation=own.empty) for own in found.parameters.values() if own.name != "self"]
    return str(found.replace(parameters=plain, return_annotation=found.empty))


def markdown(docstring):
    """NumPy's sections as bold headings over lists, and its examples as code."""
    first, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    parts = [first.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{body.strip()}\n```")
            continue
        lines = []
        for entry in re.split(r"\n(?=\S)", body.strip()):
            head, _, rest = entry.partition("\n")
            name, colon, kind = head.partition(" : ")
            is_name = colon or re.fullmatch(r"[\w, ]+", name)
            lead = ": ".join(filter(None, [f"`{name}`" if is_name else name, kind]))
            lines.append(f"- {lead}. {' '.join(rest.split())}" if rest.strip() else f"- {lead}")
        parts += [f"**{title}**", "\n".join(lines)]
    return "\n\n".join(parts)


def methods(kind):
    for name, member in inspect.getmembers(kind, inspect.isfunction):
        ours = member.__module__.startswith("demur") and not name.startswith(("_", "set_"))
        if ours and name not in _PLUMBING and inspect.getdoc(member):
            yield name, member


def results():
    yield "## Results\n\nThese are returned to you, and are not imported."
    for kind in RESULTS:
        yield from (f"### {kind.__name__}", markdown(inspect.getdoc(kind)))
        for name, function in methods(kind):
            yield f"`{name}{signature(function)}`: {markdown(inspect.getdoc(function))}"


def commands():
    yield COMMAND_LINE
    told = set()
    for name, command in typer.main.get_command(app).commands.items():
        options = {
            " / ".join(p.opts + p.secondary_opts): p.help for p in command.params if p.opts[0][0] == "-"
        }
        examples = command.epilog.split("\n\n")[1:]
        yield from (
            f"### demur {name}",
            inspect.cleandoc(command.help),
            "\n".join(["```sh", *examples, "```"]),
        )
        if new := [f"- `{flag}`: {text}" for flag, text in options.items() if (flag, text) not in told]:
            yield "\n".join(new)
        if shared := [f"`{flag}`" for flag, text in options.items() if (flag, text) in told]:
            yield f"It also takes {', '.join(shared)}."
        told |= set(options.items())


def page():
    parts, told = [HEAD.strip(), ", ".join(f"[`{name}`](#{name.lower()})" for name in demur.__all__)], {}
    for name in demur.__all__:
        value = getattr(demur, name)
        call = "" if value is demur.DemurWarning else signature(value)
        parts += [f"## {name}", f"`{name}{call}`", markdown(inspect.getdoc(value))]
        shared = []
        for method, function in methods(value) if inspect.isclass(value) else ():
            docstring, title = inspect.getdoc(function), f"{name}.{method}"
            if (first := told.setdefault((docstring, signature(function)), title)) != title:
                shared.append(f"[`{method}`](#{first.replace('.', '').lower()})")
            else:
                parts += [f"### {title}", f"`{method}{signature(function)}`", markdown(docstring)]
        if shared:
            parts += [f"### Other methods of {name}", ", ".join(shared)]
    return "\n\n".join([*parts, *results(), *commands()]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page(), "utf-8")
