"""Saving and loading: the zip, which must be whole before any of it is trusted, and pickles."""

import hashlib
import json
import os
import pickle
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, BinaryIO
from weakref import WeakKeyDictionary

import numpy as np

from demur import __version__
from demur._utils import Array, Foreign
from demur._utils.files import ANYONE, atomic, locked, private_to
from demur._utils.options import option
from demur._utils.resources import blocks, require_memory
from demur.deploy.modelfile.building import Deferred
from demur.deploy.modelfile.migrations import UPGRADE, VERSION, NewerError, check_version, restored
from demur.deploy.modelfile.packing import Packer, UnknownPartError, Unpacker
from demur.deploy.modelfile.parts import attributes_of, part_name
from demur.estimators.state import Promising, origin_of

# What a model holds that is not demur's, such as a user's estimator. Reading it back can run code.

_PROTOCOL = 5


class UntrustedError(ValueError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what}, so opening it can run code. If you trust whoever made it, give {option('trust', True)}."
        )


def dump_foreign(objects: Mapping[str, object]) -> bytes:
    """A pickle of the `objects`, which are by their places in the model. Each is first read back alone."""
    for place, value in objects.items():
        try:
            pickle.loads(pickle.dumps(value, _PROTOCOL))
        except Exception as error:
            raise TypeError(
                f"Cannot save {place.rpartition(' (')[0]}: this {type(value).__name__} could not be read "
                f"back ({error}). Define each function and class at the top level of a module."
            ) from error
    return pickle.dumps(list(objects.values()), _PROTOCOL)


def load_foreign(content: bytes, version: int, path: str | os.PathLike[str], trust: bool) -> list[object]:
    if not trust:
        raise UntrustedError(f"{path} holds an estimator or function that is not demur's")
    try:
        if version > 3:
            return list(pickle.loads(content))
        import skops.io

        return list(skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content)))
    except AttributeError as error:  # as for a class that only the training script defined
        raise ImportError(error) from error


def unpickled(path: str | os.PathLike[str], trust: bool) -> object:
    from demur.deploy.modelfile.old_pickles import load_pickle

    if not trust:
        raise UntrustedError(f"{path} is not a demur model file. It may be a pickle or a joblib file")
    return load_pickle(path)


# Writing the zip, and refusing one that is not whole before any of it is trusted.

HEADER, ARRAYS, DIGEST = "header.json", "arrays.bin", "sha256"
# Parsed JSON can take thirty times the room of its text.
MAX_HEADER = 16 * 2**20
# How a pickle starts: plain, or in one of joblib's compressions.
_PICKLES = (b"\x80", b"\x78", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x5d\x00", b"\x04\x22\x4d\x18")
# For each model that was loaded: its file, and that file's digest when it was last read or written.
_sources = WeakKeyDictionary[object, tuple[str, str]]()


def save(model: Foreign, path: str | os.PathLike[str]) -> None:
    """Write a model to a file. Any file at `path` stays whole until the new one is.

    The file of a kernel model holds training rows, so share it only as you would share the data.

    Parameters
    ----------
    model : estimator
        If it holds an estimator or a function of your own, that is pickled, and `load` needs `trust=True`.
    path : str or path-like
        By convention it ends in ``.demur``.

    Raises
    ------
    TypeError
        If the model holds something that could not be read back, such as a lambda.
    FileExistsError
        If `path` holds something other than a model, and its name does not end in ``.demur``. Or if an
        adaptive model was loaded from it, and another process has updated it since.

    Examples
    --------
    >>> import tempfile, demur
    >>> model = demur.LeastSquares().fit([[0], [1], [2]], [1, 3, 5])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     demur.save(model, f"{folder}/line.demur")
    ...     demur.load(f"{folder}/line.demur").predict([[3]]).round(6)
    array([7.])
    """
    if not _is_estimator(model):
        raise TypeError(f"save takes a model and then a path, not a {type(model).__name__} first.")
    check_replaceable(path)
    header, chunks, digest = serialised(model)
    readers = origin.readers if (origin := origin_of(model)) else ANYONE
    source, before = _sources.get(model, ("", ""))
    if source != os.path.realpath(path):
        with private_to(readers):
            _write(path, header, chunks, digest)
        return
    with locked(path), private_to(readers):
        if os.path.exists(path) and _digest_in(path) != before:
            raise FileExistsError(
                f"{path} has been updated since this model was loaded from it, and saving would lose those "
                "labels. Load it again, and repeat the update."
            )
        _write(path, header, chunks, digest)
        _sources[model] = source, digest


def _is_estimator(model: object) -> bool:
    if isinstance(model, Deferred):
        return True
    from sklearn.base import BaseEstimator

    return isinstance(model, BaseEstimator)


def serialised(model: Foreign) -> tuple[bytes, list[memoryview], str]:
    """The header, the arrays' bytes, and the digest of both."""
    packer = Packer()
    tree = packer.pack(model, type(model).__name__)
    fields = {"format": "demur", "version": VERSION, "written_by": __version__, "model": tree}
    if packer.foreign:
        fields["foreign"] = packer.pack(np.frombuffer(dump_foreign(packer.foreign), np.uint8), "")
    header = json.dumps(fields, allow_nan=False, separators=(",", ":")).encode()
    if len(header) > MAX_HEADER:
        raise ValueError(
            f"The model's names and category levels take over {MAX_HEADER >> 20} MB, which is too much for a "
            "model file. Leave out the columns with the most levels."
        )
    digest = hashlib.sha256(header)
    for chunk in packer.chunks:
        digest.update(chunk)
    return header, packer.chunks, digest.hexdigest()


def _write(path: str | os.PathLike[str], header: bytes, chunks: list[memoryview], digest: str) -> None:
    # A bare ZipInfo has a fixed date, so the same model gives the same bytes.
    with atomic(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(HEADER), header)
        with archive.open(zipfile.ZipInfo(ARRAYS), "w", force_zip64=True) as member:
            for chunk in chunks:
                member.write(chunk)
        archive.writestr(zipfile.ZipInfo(DIGEST), digest)


def _digest_in(path: str | os.PathLike[str]) -> str:
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as archive:
        return _read(archive, DIGEST, 64).tobytes().decode()
    return ""


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """Refuse a file that is someone's data: one that is not empty, not a model and not named as one."""
    if not os.path.isfile(path) or not os.path.getsize(path) or os.path.realpath(path).endswith(".demur"):
        return
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if HEADER in archive.namelist():
            return
    raise FileExistsError(
        f"{path} is not a demur model, so it is not overwritten. Choose another name, or delete it."
    )


def load(path: str | os.PathLike[str], *, trust: bool = False) -> Foreign:
    """Read a model that `save` wrote. Unless you `trust` the file, no code that it names is run.

    Parameters
    ----------
    path : str or path-like
    trust : bool
        Also open a model that holds a foreign estimator or function, and a joblib file of any release.
        Whoever made such a file can run code on this machine.

    Returns
    -------
    estimator
        It makes the same decisions as the one that was saved.

    Raises
    ------
    ValueError
        If the file is not a model, is damaged or altered, needs `trust`, or needs a newer demur.
    MemoryError
        If the model is larger than the free memory.

    Examples
    --------
    >>> import tempfile, demur
    >>> from sklearn.linear_model import Ridge
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     demur.save(demur.SelectiveRegressor(Ridge()), f"{folder}/wrapped.demur")
    ...     demur.load(f"{folder}/wrapped.demur", trust=True)
    SelectiveRegressor(estimator=Ridge())
    """
    if not os.path.isfile(path):
        raise FileNotFoundError(f"There is no model file {path}. Check its name and folder.")
    with open(path, "rb") as file:
        if not (start := file.read(8)).startswith((b"PK", *_PICKLES)):
            raise ValueError(f"{path} is not a demur model. Give a file from `demur fit` or `demur.save`.")
        try:
            model, digest = (
                _unzipped(file, path, trust) if start.startswith(b"PK") else (unpickled(path, trust), "")
            )
            if not _is_estimator(model):
                raise ValueError("it holds no estimator")
        except UnknownPartError as error:
            raise ValueError(
                f"{path} has a part, {str(error)!r}, that only a newer demur could know. {UPGRADE}"
            ) from None
        except (MemoryError, NewerError, UntrustedError):
            raise
        except ImportError as error:
            raise ImportError(
                f"{path} needs code that is not here ({error}). Install or import that first. "
                "A class from a training script must be moved to a module before the model is saved."
            ) from error
        # zipfile, json and the parts' constructors have between them a dozen ways to reject bad bytes.
        except Exception as error:
            raise ValueError(
                f"{path} is damaged, or is not a demur model ({str(error)[:200] or 'it ends early'}). "
                "Copy it again, or fit the model again."
            ) from error
    if isinstance(model, Promising) and model.__sklearn_is_fitted__() and model.state_.learned is not None:
        _sources[model] = os.path.realpath(path), digest
    return model


def _unzipped(file: BinaryIO, path: str | os.PathLike[str], trust: bool) -> tuple[object, str]:
    """The model and its digest. Nothing is built until the file is known to be whole."""
    size = os.fstat(file.fileno()).st_size
    with zipfile.ZipFile(file) as archive:
        if HEADER not in archive.namelist():
            raise ValueError("it has no header")
        fields = json.loads(header := _read(archive, HEADER, min(size, MAX_HEADER)).tobytes())
        if fields["format"] != "demur" or type(fields["version"]) is not int or fields["version"] < 1:
            raise ValueError("its header is not demur's")
        version = check_version(fields["version"], path)
        if archive.namelist() != [HEADER, ARRAYS, DIGEST]:
            raise ValueError("it has members missing or added")
        data, digest = _read(archive, ARRAYS, size), hashlib.sha256(header)
        digest.update(data.data)
        if _read(archive, DIGEST, 64).tobytes() != digest.hexdigest().encode():
            raise ValueError("it was changed after it was saved")
    held = (
        load_foreign(Unpacker(data)(fields["foreign"]).tobytes(), version, path, trust)
        if "foreign" in fields
        else []
    )
    return restored(Unpacker(data, held)(fields["model"]), version), digest.hexdigest()


def _read(archive: zipfile.ZipFile, name: str, limit: int) -> Array:
    member = archive.getinfo(name)
    # With no compression, a small file cannot unpack into a large one.
    if member.compress_type != zipfile.ZIP_STORED or member.compress_size != member.file_size:
        raise ValueError(f"{name} is compressed, which demur never does")
    if member.file_size > limit:
        raise ValueError(f"{name} is too large, at {member.file_size:,} bytes")
    require_memory(member.file_size / 8, "Loading this model", "Use a machine with more memory.")
    data = np.empty(member.file_size, np.uint8)
    with archive.open(member) as stream:
        for block in blocks(len(data), 1):
            data[block] = np.frombuffer(stream.read(block.stop - block.start), np.uint8)
    return data


# The state of a pickled estimator: the model file's tree and bytes, beside whatever is not demur's.

_FORMAT = "demur format"


def state_of(estimator: object) -> dict[str, Any]:
    """A subclass is packed as the class of demur's that it extends."""
    name = next(filter(None, map(part_name, type(estimator).__mro__)), None)
    if name is None:
        return dict(vars(estimator))
    packer, packed = Packer(), {*attributes_of(name).values(), "_metadata_request"}
    tree = json.dumps({"part": [name, packer.fields(name, estimator, name)]})
    private = {
        key: value
        for key, value in vars(estimator).items()
        if key[0] == "_" and key not in packed and not _is_cache(type(estimator), key)
    }
    data = np.frombuffer(b"".join(packer.chunks), np.uint8)
    foreign = list(packer.foreign.values())
    return {_FORMAT: VERSION, "tree": tree, "data": data, "foreign": foreign, "private": private}


def _is_cache(kind: type, attribute: str) -> bool:
    return isinstance(getattr(kind, attribute, None), cached_property)


def attributes_from(state: dict[str, Any]) -> dict[str, Any]:
    if _FORMAT not in state:
        return state
    version = check_version(state[_FORMAT], "This pickle")
    stored = Unpacker(np.array(state["data"]), state["foreign"])(json.loads(state["tree"]))
    return {**vars(restored(stored, version)), **state["private"]}
