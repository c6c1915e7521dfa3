"""Write reference.md from the docstrings of the public names."""

import inspect
import re
from pathlib import Path

import demur

HEAD = """# Reference

These names, imported from `demur`, are the public interface, and later versions keep them.
Everything else is private, including the submodules.
`make reference` writes this page from the docstrings.
"""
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
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page(), "utf-8")
