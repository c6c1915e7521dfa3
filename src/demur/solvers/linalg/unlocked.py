"""SciPy's LAPACK without the interpreter's lock, which its own wrappers hold. So threads can overlap.

Each routine reads the lower triangle of a square matrix. One in Fortran order is overwritten.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache

import numpy as np

from demur._utils import Array

_NAME_OF = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_ADDRESS_OF = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# LAPACK may be built for integers of 32 bits or of 64. Little-endian, a wide one reads the same as either.
_INTEGER = np.int64 if sys.byteorder == "little" else np.intc


def factorise(A: Array) -> Array | None:
    """The Cholesky factor L, or None if A is not positive definite."""
    A = _square(A)
    if _call("dpotrf", b"L", len(A), A, max(len(A), 1)):
        return None
    for start in range(0, len(A), 64):
        A[:start, start : start + 64] = 0.0
        A[start : start + 64, start : start + 64] = np.tril(A[start : start + 64, start : start + 64])
    return A


def invert_factor(L: Array) -> Array:
    """L⁻¹."""
    _call("dtrtri", b"L", b"N", len(L := _square(L)), L, max(len(L), 1))
    return L


def invert(L: Array) -> Array:
    """The lower triangle of (LLᵀ)⁻¹."""
    _call("dpotri", b"L", len(L := _square(L)), L, max(len(L), 1))
    return L


def reduce_to_tridiagonal(A: Array) -> tuple[Array, Array, Array, Array]:
    """In A's own precision: the reflectors, the diagonal, the entries beside it, and the reflectors' τ."""
    A = _square(A, np.float32 if A.dtype == np.float32 else np.float64)
    n, name = len(A), "ssytrd" if A.dtype == np.float32 else "dsytrd"
    d, e, tau, work = (np.zeros(size, A.dtype) for size in (n, n - 1, n - 1, 64 * n))
    _call(name, b"L", n, A, n, d, e, tau, work, len(work))
    return A, d, e, tau


def _square(A: Array, dtype: type = np.float64) -> Array:
    assert A.shape == (len(A), len(A))
    return np.require(A, dtype, ["F", "W", "A"])


@cache
def _routine(name: str) -> Callable[..., None]:
    from scipy.linalg import cython_lapack

    capsule = cython_lapack.__pyx_capi__[name]
    signature = _NAME_OF(capsule)
    pointers = [ctypes.c_void_p] * (signature.count(b",") + 1)
    return ctypes.CFUNCTYPE(None, *pointers)(_ADDRESS_OF(capsule, signature))


def _call(name: str, *arguments: bytes | int | Array) -> int:
    """Fortran takes everything by its address. Give the routine's status."""
    held = [np.array(one, _INTEGER) if isinstance(one, int) else one for one in (*arguments, 0)]
    _routine(name)(*(one if isinstance(one, bytes) else one.ctypes.data for one in held))
    return int(held[-1])
