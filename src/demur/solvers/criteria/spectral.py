"""The criteria that need only a spectrum. Each gives a score for each penalty, and lower is better."""

from dataclasses import replace

import numpy as np
from scipy import special
from scipy.linalg import blas

from demur._utils import Array
from demur.solvers.linalg.spectrum import Spectrum

_TINY = np.finfo(float).tiny


def grid(spectrum: Spectrum, floor: float) -> Array:
    """Penalties from next to none up to one that leaves next to no fit, evenly spaced in the logarithm."""
    return spectrum.once("grid", np.array(floor), lambda: _grid(spectrum, floor))


def _grid(spectrum: Spectrum, floor: float) -> Array:
    values = spectrum.k**spectrum.power
    if not len(values) or values.max() <= floor:
        return np.array([max(floor, 1.0)])
    rows = max(spectrum.n, len(values))
    low = max(floor, 1e-7 * (spectrum.k.sum() / rows) ** spectrum.power)
    return np.geomspace(low, max(100 * values.max(), 10 * low), 64)


def gcv(spectrum: Spectrum, alphas: Array) -> Array:
    """n·RSS / (n − tr H)²."""
    freedom = spectrum.freedom(alphas)
    rows = spectrum.n + spectrum.centered
    return np.divide(
        rows * spectrum.rss(alphas), freedom**2, out=np.full(len(alphas), np.inf), where=freedom > 0
    )


def evidence(spectrum: Spectrum, alphas: Array) -> Array:
    """−ln p(y) when the penalty is a Gaussian prior, at the best noise variance."""
    n = max(spectrum.n, 1)
    fit = n * (np.log(2 * np.pi * np.maximum(spectrum.objective(alphas) / n, _TINY)) + 1)
    volume = spectrum.once(
        "volume", alphas, lambda: np.log(np.maximum(spectrum.left(alphas), _TINY)).sum(axis=1)
    )
    return (fit - volume) / 2


def regret(spectrum: Spectrum, alphas: Array, floor: float) -> Array:
    """The mean squared distance, on the training rows, from each fit to the Gaussian process's mean.

    That mean averages the "rkhs" fits by their evidence. If the process is true, this is the posterior
    expectation of a fit's error, less a constant, whichever penalty made the fit.
    """
    process = replace(spectrum, power=1)
    priors = grid(process, floor if spectrum.power == 1 else 0.0)
    gap = spectrum.left(alphas) - np.einsum(
        "i,ij->j", special.softmax(-evidence(process, priors)), process.left(priors)
    )
    return spectrum.total(np.square(gap, out=gap)) / max(spectrum.n, 1)


def noise(spectrum: Spectrum, alphas: Array) -> Array:
    """The noise variance, estimated as RSS / (n − tr H)."""
    return spectrum.rss(alphas) / np.maximum(spectrum.freedom(alphas), _TINY)


def _pilot(spectrum: Spectrum, floor: float) -> Array:
    alphas = grid(spectrum, floor)
    return alphas[[np.argmin((evidence if spectrum.power == 1 else gcv)(spectrum, alphas))]]


def pilot_noise(spectrum: Spectrum, floor: float) -> float:
    """SIC's noise variance, one for the whole path. A fresh estimate at each would make it pick the least."""
    # SIC falls towards −∞ wherever the fresh estimate exceeds s². So s² is the greatest estimate among the
    # weaker penalties that leave nearly as many degrees of freedom.
    alphas, pilot = grid(spectrum, floor), _pilot(spectrum, floor)
    near = (alphas <= pilot) & (spectrum.freedom(alphas) >= 0.7 * spectrum.freedom(pilot))
    return float(noise(spectrum, np.append(alphas[near], pilot)).max())


def fresh_noise(spectrum: Spectrum, alphas: Array, floor: float) -> Array:
    """RSIC's: the estimate at each penalty, but no less than the pilot's, as interpolation would give 0."""
    return np.maximum(noise(spectrum, alphas), noise(spectrum, _pilot(spectrum, floor)))


def sic(spectrum: Spectrum, alphas: Array, variance: float) -> Array:
    """cᵀKc − 2cᵀy + 2s²·tr L, where c = Ly: unbiased for ‖f̂ − f‖² − ‖f‖² when s² is the noise variance."""
    k, u, gain = spectrum.k, spectrum.u, spectrum.filter(alphas)
    return (k * (gain * u) ** 2 - 2 * gain * (u**2 - variance)).sum(axis=1)


def first_valley(scores: Array) -> slice:
    """The path from the strongest penalty, through its first minimum, to the peak beyond.

    SIC's own noise grows as the penalty falls, so what lies beyond is deep by chance alone.
    """
    rising = np.diff(scores) >= 0
    peaks = np.flatnonzero(rising[:-1] & ~rising[1:]) + 1
    return slice(peaks[-1] if len(peaks) else 0, None)


def gammas(spectrum: Spectrum) -> Array:
    """RSIC's γ. The reference is blind to eigenvalues under √γ, so √γ goes as low as the pilot's penalty."""
    top = max(spectrum.k.max(), 1e-100)
    low = min(1e-4 * top, _pilot(replace(spectrum, power=1), 0.0)[0])
    return np.geomspace(max(low, 1e-20 * top) ** 2, 10 * top**2, 19)


def rsic(spectrum: Spectrum, alphas: Array, variance: float | Array) -> Array:
    """SIC against a reference fit that is itself regularised, by the γ of least estimated squared error.

    `variance` is one noise variance, or one for each penalty.
    """
    k, squares = spectrum.k, spectrum.u**2
    if not len(k):
        return np.zeros(len(alphas))
    s2, reference = np.broadcast_to(variance, len(alphas))[:, None], k / (k**2 + gammas(spectrum)[:, None])

    # With h = k·l, C = h·l − 2g·h and B = 2l − 2g·h. Every sum is then linear in the reference g, so one
    # matrix product serves all pairs of α and γ.
    def terms() -> tuple[Array, Array]:
        gain = spectrum.filter(alphas)
        hat = k * gain
        difference = (hat - 2) * gain  # C − B
        return np.vstack([gain, hat * gain, difference * (hat + 2) * gain]), np.vstack(
            [hat, difference * hat]
        )

    plain, crossed = spectrum.once("rsic", alphas, terms)
    gain, fit, apart = np.split(np.c_[spectrum.total(plain), plain.sum(axis=1)][:, :, None], 3)
    products = blas.dgemm(1.0, crossed.T, np.vstack([reference * squares, reference]).T, trans_a=1)
    hat, joint = products.reshape(2, len(alphas), 2, -1)
    # The second axis of each holds the sum against u², and then the plain sum.
    B, between = 2 * gain - 2 * hat, apart - 4 * joint
    error = (B[:, 0] - s2 * B[:, 1]) ** 2 + 4 * s2 * between[:, 0] - 2 * s2**2 * between[:, 1]
    scores = fit[:, 0] - 2 * hat[:, 0] + 2 * s2 * hat[:, 1]
    return scores[np.arange(len(alphas)), error.argmin(axis=1)]
