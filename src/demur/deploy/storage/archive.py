"""Writing the zip, and refusing one that is not whole before any of it is trusted."""

import hashlib
import json
import os
import zipfile
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from demur._utils import Array
from demur._utils.files import atomic
from demur._utils.resources import blocks, require_memory
from demur.deploy.storage import version1
from demur.deploy.storage.state import Packer, UnknownPartError, build, unpack

VERSION = 2
_BUILDERS = {1: version1.convert, VERSION: build}
HEADER, ARRAYS, DIGEST = "header.json", "arrays.bin", "sha256"
# Parsed JSON can take thirty times the room of its text.
MAX_HEADER = 16 * 2**20
_UPGRADE = "Upgrade demur: run `pip install .` in a newer clone."


class _NewerError(Exception):
    """The header gives a later version of the format."""


def save(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a model to a file that holds no code. Any file at `path` stays whole until the new one is.

    The file of a kernel model holds training rows, so share it only as you would share the data.

    Parameters
    ----------
    model : estimator
        Any demur estimator that is built from demur's own parts.
    path : str or path-like
        By convention it ends in ``.demur``.

    Raises
    ------
    TypeError
        If the model holds a foreign estimator or a callable. Use joblib or skops for those.
    FileExistsError
        If `path` holds something other than a model, and its name does not end in ``.demur``.
    """
    if not isinstance(model, BaseEstimator):
        raise TypeError(f"save takes a model and then a path, not a {type(model).__name__} first.")
    check_replaceable(path)
    packer = Packer()
    tree = packer.pack(model, type(model).__name__)
    fields = {"format": "demur", "version": VERSION, "written_by": version("demur"), "model": tree}
    header = json.dumps(fields, allow_nan=False, separators=(",", ":")).encode()
    if len(header) > MAX_HEADER:
        raise ValueError(
            f"The model's names and category levels take over {MAX_HEADER >> 20} MB, which is too much for a "
            "model file. Leave out the columns with the most levels, or use joblib.dump."
        )
    digest = hashlib.sha256(header)
    # A bare ZipInfo has a fixed date, so the same model gives the same bytes.
    with atomic(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(HEADER), header)
        with archive.open(zipfile.ZipInfo(ARRAYS), "w", force_zip64=True) as member:
            for chunk in packer.chunks:
                digest.update(chunk)
                member.write(chunk)
        archive.writestr(zipfile.ZipInfo(DIGEST), digest.hexdigest())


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


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator
        It makes the same decisions as the one that was saved.

    Raises
    ------
    ValueError
        If the file is not a model, is damaged or altered, or needs a newer demur.
    MemoryError
        If the model is larger than the free memory.
    """
    if not os.path.isfile(path):
        raise FileNotFoundError(f"There is no model file {path}. Check its name and folder.")
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise ValueError(f"{path} is not a demur model. Give a file from `demur fit` or `demur.save`.")
        try:
            with zipfile.ZipFile(file) as archive:
                model = unpack(*_contents(archive, os.fstat(file.fileno()).st_size), {})
            if not isinstance(model, BaseEstimator):
                raise ValueError("it holds no estimator")
        except _NewerError as error:
            raise ValueError(
                f"{path} is in format version {error}, and this demur reads up to {VERSION}. {_UPGRADE}"
            ) from None
        except UnknownPartError as error:
            raise ValueError(
                f"{path} has a part, {str(error)!r}, that only a newer demur could know. {_UPGRADE}"
            ) from None
        except MemoryError:
            raise
        # zipfile, json and the parts' constructors have between them a dozen ways to reject bad bytes.
        except Exception as error:
            raise ValueError(
                f"{path} is damaged, or is not a demur model ({str(error)[:200] or 'it ends early'}). "
                "Copy it again, or fit the model again."
            ) from error
    return model


def _contents(archive: zipfile.ZipFile, size: int) -> tuple[Any, Array, Any]:
    """The model's tree, its arrays' bytes and its version's builder, once they are known to be whole."""
    if HEADER not in archive.namelist():
        raise ValueError("it has no header")
    header = _read(archive, HEADER, min(size, MAX_HEADER)).tobytes()
    fields = json.loads(header)
    if fields["format"] != "demur" or type(fields["version"]) is not int or fields["version"] < 1:
        raise ValueError("its header is not demur's")
    if fields["version"] > VERSION:
        raise _NewerError(fields["version"])
    if archive.namelist() != [HEADER, ARRAYS, DIGEST]:
        raise ValueError("it has members missing or added")
    data, digest = _read(archive, ARRAYS, size), hashlib.sha256(header)
    digest.update(data.data)
    if _read(archive, DIGEST, 64).tobytes() != digest.hexdigest().encode():
        raise ValueError("it was changed after it was saved")
    return fields["model"], data, _BUILDERS[fields["version"]]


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
