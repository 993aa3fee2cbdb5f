"""The sum of a normal and an exponential. No program names it: `density.marginalization` derives it."""

import math

import numpy as np
from scipy import special

from ppl_pfn.language.distributions.family import LOC, SCALE, TINY, Family, FisherTerms, Parameter
from ppl_pfn.language.functions import NUMPY, Library, logsubexp
from ppl_pfn.language.support import POSITIVE
from ppl_pfn.numerics.arrays import Array

MAX_NEWTON_STEPS = 40


def _standardize_value(value: Array, loc: Array, scale: Array, delay: Array) -> tuple[Array, Array]:
    """The value in units of `scale`, and `scale / delay`; both finite."""
    t, ratio = (value - loc) / np.maximum(scale, 1e-100 * delay), scale / np.maximum(delay, TINY)
    return np.clip(t, -1e150, 1e150), np.clip(ratio, 1e-100, 1e100)


def _compute_log_excess(t: Array, ratio: Array, m: Library = NUMPY) -> Array:
    """log(Φ(t) - cdf), which is also log(density * delay), at the standardised `t` and `ratio` = scale / delay."""
    gap = ratio - t
    direct = ratio * (ratio / 2 - t) + m.special.log_ndtr(-m.xp.minimum(gap, 1e3))
    if m is NUMPY and (gap < 1e3).all():  # beyond that, its two terms cancel
        return direct
    far = m.xp.maximum(gap, 1e3)
    return m.xp.where(gap < 1e3, direct, -t * t / 2 - m.xp.log(far * math.sqrt(math.tau)) - (1 / far) ** 2)


class ExGaussian(Family):
    parameters = (LOC, SCALE, Parameter("delay", POSITIVE))  # `delay` is the mean of the exponential
    has_expensive_cdf = True

    def log_prob(self, value: Array, loc: Array, scale: Array, delay: Array, m: Library = NUMPY) -> Array:
        scale, delay = m.xp.maximum(scale, 1e-100 * delay), m.xp.maximum(delay, 1e-100 * scale)
        return _compute_log_excess((value - loc) / scale, scale / delay, m) - m.xp.log(delay)

    def _compute_log_tails(self, value: Array, parameters: tuple[Array, ...]) -> tuple[Array, Array]:
        t, ratio = _standardize_value(value, *parameters)
        log_excess = _compute_log_excess(t, ratio)
        return logsubexp(special.log_ndtr(t), log_excess), np.logaddexp(special.log_ndtr(-t), log_excess)

    def log_cdf(self, value: Array, *parameters: Array) -> Array:
        return self._compute_log_tails(value, parameters)[0]

    def log_sf(self, value: Array, *parameters: Array) -> Array:
        return self._compute_log_tails(value, parameters)[1]

    def cdf(self, value: Array, loc: Array, scale: Array, delay: Array) -> Array:
        t, ratio = _standardize_value(value, loc, scale, delay)
        return np.maximum(special.ndtr(t) - np.exp(_compute_log_excess(t, ratio)), 0)

    def transform_standard_normal(self, noise: Array, loc: Array, scale: Array, delay: Array) -> Array:
        """Newton's method on the nearer log tail, which is concave, so that it converges from any start."""
        parameters, log_level = (np.zeros(()), scale, delay), special.log_ndtr(-np.abs(noise))
        sd = np.hypot(scale, delay)
        draw = scale * (scale / sd) * noise - delay * special.log_ndtr(-noise)
        for _ in range(MAX_NEWTON_STEPS):
            log_tail = np.where(noise < 0, *self._compute_log_tails(draw, parameters))
            step = (
                np.where(noise < 0, -1, 1)
                * (log_tail - log_level)
                * np.exp(log_tail - self.log_prob(draw, *parameters))
            )
            step = np.where(np.isfinite(step), step, 0.0)
            draw = draw + step
            if not (np.abs(step) > 1e-7 * sd).any():
                break
        return loc + draw

    def compute_fisher_terms(self, loc: Array, scale: Array, delay: Array) -> FisherTerms:
        """Of the mean, the log sd and the skewness, as near a normal; and of the edge at a small `scale`."""
        sd = np.hypot(scale, delay)
        fraction = delay / sd
        edge_terms = [(loc, fraction**4 / (scale * sd)), (np.log(scale), fraction**4 * scale / sd)]
        return [(loc + delay, sd**-2), (np.log(sd), 2 - 1.7 * fraction**2), (fraction**3, 2 / 3), *edge_terms]


EX_GAUSSIAN = ExGaussian()
