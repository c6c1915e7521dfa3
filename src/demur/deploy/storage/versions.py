"""The versions of the format, and what builds today's parts from each."""

from demur.deploy.storage import version1, version2, version3
from demur.deploy.storage.state import Builder, build

VERSION = 4
UPGRADE = "Upgrade demur: run `pip install .` in a newer clone."
_BUILDERS: dict[int, Builder] = {
    1: version1.convert,
    2: version2.convert,
    3: version3.convert,
    VERSION: build,
}


class NewerError(ValueError):
    """What was stored needs a later demur."""


def builder_for(version: int, what: object) -> Builder:
    if version > VERSION:
        raise NewerError(
            f"{what} is in format version {version}, and this demur reads up to {VERSION}. {UPGRADE}"
        )
    return _BUILDERS[version]
