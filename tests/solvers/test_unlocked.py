"""LAPACK by its addresses gives what NumPy does."""

import numpy as np
import pytest
from scipy.linalg import eigvalsh_tridiagonal

from demur.solvers.linalg import unlocked


@pytest.mark.parametrize("size", [1, 2, 70, 150])
@pytest.mark.parametrize("order", "CF")
def test_each_routine_agrees_with_numpy(size, order):
    A = np.random.default_rng(size).normal(size=(size, size))
    A = A @ A.T + np.eye(size)
    lower = unlocked.factorise(A.copy(order))
    np.testing.assert_allclose(lower, np.linalg.cholesky(A), atol=1e-10)
    np.testing.assert_allclose(unlocked.invert_factor(lower.copy(order)), np.linalg.inv(lower), atol=1e-10)
    np.testing.assert_allclose(unlocked.invert(lower.copy(order)), np.tril(np.linalg.inv(A)), atol=1e-10)
    assert unlocked.factorise(-A) is None
    for kind, tolerance in ((np.float64, 1e-10), (np.float32, 1e-3)):
        _, d, e, _ = unlocked.reduce_to_tridiagonal(A.astype(kind, order))
        assert d.dtype == kind
        np.testing.assert_allclose(eigvalsh_tridiagonal(d, e), np.linalg.eigvalsh(A), atol=tolerance)
