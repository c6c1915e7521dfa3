"""What a model holds that is not demur's, such as a user's estimator. Reading it back can run code."""

import os
from collections.abc import Mapping

from demur._utils.options import option
from demur.tables.columns.names import listing


class UntrustedError(ValueError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what}, so opening it can run code. If you trust whoever made it, give {option('trust', True)}."
        )


def dumps(objects: Mapping[str, object]) -> bytes:
    """`objects` are by their places in the model. Each is read back, as skops cannot restore a lambda."""
    import skops.io

    for place, value in objects.items():
        try:
            loads(skops.io.dumps([value]), "", trust=True)
        except Exception as error:
            raise TypeError(
                f"Cannot save {place.rpartition(' (')[0]}: this {type(value).__name__} could not be read "
                f"back ({error}). Define each function and class at the top level of a module."
            ) from error
    return bytes(skops.io.dumps(list(objects.values())))


def loads(content: bytes, path: str | os.PathLike[str], trust: bool) -> list[object]:
    import skops.io

    unknown = skops.io.get_untrusted_types(data=content)
    if not trust:
        which = f", with {listing(unknown, 4)}" if unknown else ""
        raise UntrustedError(f"{path} holds an estimator or function that is not demur's{which}")
    return list(skops.io.loads(content, trusted=unknown))


def unpickled(path: str | os.PathLike[str], trust: bool) -> object:
    from demur.deploy.storage.old_pickles import load_pickle

    if not trust:
        raise UntrustedError(f"{path} is not a demur model file. It may be a pickle or a joblib file")
    return load_pickle(path)
