"""scikit-learn's own checks, on the public classes themselves."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from demur import KernelRidge, LeastSquares

# Each estimator, with the checks that it is expected to fail and why.
ESTIMATORS = [
    (LeastSquares(), {}),
    (LeastSquares("auto"), {}),
    (KernelRidge(), {}),
    (
        KernelRidge(kernel="precomputed"),
        {
            "check_fit_score_takes_y": "partial_fit cannot add rows to a square kernel matrix",
            "check_estimators_dtypes": "rounding a kernel matrix to integers leaves it indefinite",
        },
    ),
    (KernelRidge(kernel="rbf", length_scale=8.0, n_centers=25), {}),
]
EXPECTED = {repr(estimator): failures for estimator, failures in ESTIMATORS}


@pytest.mark.filterwarnings("ignore::demur.DemurWarning")
@parametrize_with_checks(
    [estimator for estimator, _ in ESTIMATORS], expected_failed_checks=lambda model: EXPECTED[repr(model)]
)
def test_scikit_learn_check(estimator, check):
    check(estimator)
