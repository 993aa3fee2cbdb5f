"""The query decoder's mixture as a distribution of the target."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ppl_pfn.network.backend import Backend
from ppl_pfn.network.query_decoder import (
    LOGISTIC_SCALE,
    NORMAL_COMPONENT_COUNT,
    LinkMixture,
    compute_component_cdfs,
    compute_component_log_densities,
)
from ppl_pfn.network.target_coding import TargetCoding
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.sources import Predictor

_BACKEND = Backend()


@dataclass(frozen=True, eq=False)
class DirectPredictor:
    """A `Predictor` with a single particle. The methods take values (point, query)."""

    coding: TargetCoding
    mixture: LinkMixture  # (query token, component)
    trials: Array  # (query token,)
    weighted_draws: Predictor  # the program's own distributions, which say what moments exist

    @property
    def particle_weights(self) -> Array:
        return np.ones((1, len(self.trials) // self.coding.tokens_per_row))

    def cdf(self, values: Array) -> Array:
        coding = self.coding
        if coding.class_count:
            indices = np.clip(np.floor(values - coding.support.low) + 1, 0, coding.class_count).astype(int)
            return np.take_along_axis(self._class_cdf, indices, axis=0)
        return self._compute_link_cdf(coding.compute_upper_edges(coding.encode_targets(values), self.trials))

    def cdf_by_particle(self, values: Array) -> Array:
        return self.cdf(values)[:, None]

    def compute_log_parts(self, values: Array) -> Array:
        coding, support, parts = self.coding, self.coding.support, np.full((2, *values.shape), -np.inf)
        with np.errstate(all="ignore"):
            if coding.class_count:
                parts[0] = np.log(self.cdf(values) - self.cdf(values - 1))
            else:
                low, high = coding.compute_intervals(coding.encode_targets(values), self.trials)
                is_upper_tail = self._compute_link_cdf(low) > 0.5  # the nearer tail keeps the precision
                below, above = (
                    self._compute_link_cdf(high, sign) - self._compute_link_cdf(low, sign) for sign in (1, -1)
                )
                parts[0] = np.log(np.where(is_upper_tail, -above, below))
                terms = compute_component_log_densities(_BACKEND, self._standardize(low))
                log_density = special.logsumexp(terms, axis=-1, b=self.mixture.weights / self.mixture.scales)
                parts[1] = np.where(low == high, log_density + coding.link.compute_log_derivative(values), -np.inf)
        is_possible = (
            (values >= support.low) & (values <= support.high) & ((values == np.floor(values)) | (not support.integer))
        )
        return np.where(is_possible & ~np.isnan(parts), parts, -np.inf)

    def draw_values(self, count: int, rng: np.random.Generator | None = None) -> tuple[Array, Array]:
        coding, (weights, locations, scales) = self.coding, self.mixture
        if coding.class_count:
            probabilities = np.diff(self._class_cdf, axis=0)
            return np.full(
                probabilities.shape, coding.support.low + np.arange(coding.class_count)[:, None]
            ), probabilities
        shape = (-(-count // weights.shape[1]), *weights.shape)
        if rng:
            scores, densities = rng.standard_normal(shape), np.ones((shape[0], 1, 1))
        else:  # a trapezoid rule, staggered between the components
            offsets = (np.arange(shape[2]) * 0.618 + 0.5) % 1
            scores = np.broadcast_to(((np.arange(shape[0])[:, None] + offsets) / shape[0] * 9 - 4.5)[:, None], shape)
            densities = np.exp(-(scores**2) / 2)
        logistic = LOGISTIC_SCALE * (special.log_ndtr(scores) - special.log_ndtr(-scores))
        linked = locations + scales * np.where(np.arange(shape[2]) < NORMAL_COMPONENT_COUNT, scores, logistic)
        values = coding.decode_targets(linked.swapaxes(1, 2), self.trials)
        weights = (weights * densities / densities.sum(axis=0)).swapaxes(1, 2)
        return values.reshape(-1, shape[1]), weights.reshape(-1, shape[1])

    def compute_weight_without_moment(self, order: int) -> Array:
        return self.weighted_draws.compute_weight_without_moment(order)

    @cached_property
    def _class_cdf(self) -> Array:
        """(class + 1, query), from 0 to 1."""
        continuation = self._compute_link_cdf(np.zeros((1, len(self.trials))), -1).reshape(
            -1, self.coding.tokens_per_row
        )
        return np.pad(1 - np.cumprod(continuation.T, axis=0), ((1, 1), (0, 0)), constant_values=((0, 1), (0, 0)))

    def _standardize(self, linked: Array) -> Array:
        with np.errstate(over="ignore"):
            return (linked[..., None] - self.mixture.locations) / self.mixture.scales

    def _compute_link_cdf(self, linked: Array, sign: int = 1) -> Array:
        """With `sign` -1, the survival function."""
        return np.vecdot(compute_component_cdfs(_BACKEND, sign * self._standardize(linked)), self.mixture.weights)
