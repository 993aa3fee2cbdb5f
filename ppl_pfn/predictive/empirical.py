"""The predictive of a value that has no density of its own, from equally weighted posterior draws."""

from functools import cached_property

import numpy as np
from scipy import special

from ppl_pfn.language.support import Support
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.distribution import Predictive

ATOM_FRACTION = 0.05  # of the draws, from which a repeated value is an atom and not a resampled particle


class EmpiricalPredictive(Predictive):
    """It has no bins, and overrides every method that a `Prediction` calls."""

    def __init__(self, draws: Array, support: Support) -> None:
        """`draws` is (draw, query)."""
        self.draws, self.support = draws, support

    @cached_property
    def _sorted(self) -> Array:
        """(query, draw)"""
        return np.sort(self.draws.T, axis=1)

    def cdf(self, values: Array) -> Array:
        return np.where(np.isnan(values), np.nan, self._count_up_to(values) / len(self.draws))

    def quantile(self, levels: Array) -> Array:
        return self._sorted[:, np.ceil(levels * len(self.draws)).astype(int) - 1].T

    def compute_moments(self) -> Array:
        with np.errstate(all="ignore"):
            mean, sd = self.draws.mean(axis=0), self.draws.std(axis=0)
        return np.stack([mean, np.where(np.isfinite(mean), sd, np.inf)])

    def draw_values(self, count: int, rng: np.random.Generator | None = None) -> tuple[Array, Array]:
        """All the draws, whatever `count` is."""
        return self.draws, np.broadcast_to(1 / len(self.draws), self.draws.shape)

    def estimate_log_prob(self, values: Array) -> Array:
        """(3, point, query), as `Predictive` gives it. A density is a Gaussian kernel estimate."""
        count = len(self.draws)
        repeats = self._count_up_to(values) - self._count_up_to(np.nextafter(values, -np.inf))
        is_atom = (repeats >= ATOM_FRACTION * count) | self.support.integer
        with np.errstate(all="ignore"):
            log_prob, effective_counts = np.log(repeats / count), repeats.astype(float)
            if not is_atom.all():
                log_density, kernel_ess = np.stack([self._estimate_log_density(point) for point in values], axis=1)
                log_prob = np.where(is_atom, log_prob, log_density)
                effective_counts = np.where(is_atom, effective_counts, kernel_ess)
            errors = np.nan_to_num(effective_counts**-0.5, nan=0.0, posinf=np.inf)
        is_outside = ~np.isfinite(values) | (values < self.support.low) | (values > self.support.high)
        is_outside |= self.support.integer & (values != np.floor(values))
        log_prob = np.where(np.isnan(values), np.nan, np.where(is_outside, -np.inf, log_prob))
        return np.stack([log_prob, np.where(is_outside, 0.0, errors), is_atom])

    def _estimate_log_density(self, values: Array) -> Array:
        """(2, query): the log density at `values` (query,), and the ESS of the kernels there."""
        low, high = self.quantile(np.array([0.25, 0.75]))
        scales = np.where(high > low, np.minimum(self.draws.std(axis=0), (high - low) / 1.34), self.draws.std(axis=0))
        bandwidths = np.maximum(0.9 * scales * len(self.draws) ** -0.2, 1e-100)  # Silverman's rule
        # Reflection in a bound keeps the mass that a kernel would put outside the support.
        points = [
            values,
            *(2 * bound - values for bound in (self.support.low, self.support.high) if np.isfinite(bound)),
        ]
        log_kernels = np.concatenate([-0.5 * ((point - self.draws) / bandwidths) ** 2 for point in points])
        log_total = special.logsumexp(log_kernels, axis=0)
        log_density = log_total - np.log(len(self.draws) * bandwidths * np.sqrt(2 * np.pi))
        return np.stack([log_density, np.exp(2 * log_total - special.logsumexp(2 * log_kernels, axis=0))])

    def _count_up_to(self, values: Array) -> Array:
        counts = [np.searchsorted(draws, points, "right") for draws, points in zip(self._sorted, values.T, strict=True)]
        return np.array(counts).reshape(values.T.shape).T
