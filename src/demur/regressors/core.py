"""What the rest of demur may ask of a regressor. Every matrix here is already validated."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from demur._utils import Array, Foreign
from demur.solvers.bounds.rules import RiskBound
from demur.solvers.kernels.kernel import Basis
from demur.solvers.rows import Rows, Stream

LARGE = 50_000  # the rows from which `fit_large` is used
# For each row the "prediction", and by name whatever else says how far off it may be, such as the "leverage".
Signals = dict[str, Array]


@dataclass(frozen=True)
class Reach:
    """The pointwise bound, which any convex learner has.

    `slack(confidence, risk_bound)` is how far above the optimum the best model's objective may be.
    `reach(X, slack)` is how far below and above each prediction such models go.
    `within(X, epsilon, slack)` is whether both are under epsilon, which can be faster to tell.
    """

    predict: Callable[[Array], Array]
    slack: Callable[[float, RiskBound], float]
    reach: Callable[[Array, float], tuple[Array, Array]]
    within: Callable[[Array, float, float], Array]


@dataclass(frozen=True)
class Core(Reach):
    """The operations of one of demur's regressors.

    Attributes
    ----------
    validate : from what a user gives to a matrix
    signals : of a matrix. The leverage may be left out if it is dear and the second argument is false
    fit_held_out : fits rows in groups, and gives each row's signals as if its group had been unseen
    leverage, covariance : h(x), and bands of h(x, x′), as in `linalg.spectrum.Solution`
    basis : gives the fitted centres, or None for a linear model
    left_out : the signals of some training rows, each without its group, from the factorisation; or None
    fit_stream : fits a stream, and gives the signals of some of its rows, each as if unseen; or None
    fit_large : fits a stream, given a sample of it in groups. It sets some of that aside, and gives their
        places and signals. Or None
    with_rows : gives a regressor that has learned more rows, with no new factorisation; or None
    forget : drops what only `partial_fit` needs
    hurried : inside this, fits search for length scales by neighbourhoods, and for the penalty on a sample
    max_rows : the most rows that it takes, if there is a limit
    costly_leverage : whether its other signals are so good that a score should not wait for the leverage
    fixed_centers : whether its class is the span of the centres, so that h vanishes far from them
    """

    validate: Callable[[Foreign], Array]
    signals: Callable[[Array, bool], Signals]
    fit: Callable[[Rows], None]
    fit_held_out: Callable[[Rows, Array], Signals]
    leverage: Callable[[Array], Array]
    covariance: Callable[[Array], Callable[[slice], Array]]
    basis: Callable[[], Basis | None]
    left_out: Callable[[Rows, Array, Array], Signals] | None = None
    fit_stream: Callable[[Stream, Rows], Signals] | None = None
    fit_large: Callable[[Stream, Rows, Array], tuple[Array, Signals]] | None = None
    with_rows: Callable[[Rows], Any] | None = None
    forget: Callable[[], None] = lambda: None
    hurried: Callable[[], AbstractContextManager[None]] = nullcontext
    max_rows: int | None = None
    costly_leverage: bool = False
    fixed_centers: bool = False
