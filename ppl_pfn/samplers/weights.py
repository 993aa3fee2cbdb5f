"""Weighted particles: normalisation, effective sample size (ESS), resampling and tempering."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl_pfn.language.functions import logsumexp
from ppl_pfn.numerics.arrays import LOG_ZERO_THRESHOLD, Array
from ppl_pfn.numerics.pareto import estimate_pareto_k

MIN_TAIL_WEIGHT = 4.0  # times the mean weight; below this, the shape of the weights' tail is immaterial


@dataclass(frozen=True, eq=False)
class WeightedParticles:
    positions: Array  # (particle, dimension), in whitened coordinates
    log_weights: Array  # (particle,), up to a constant
    ess: float
    log_evidence: float
    is_complete: bool = True  # false if the sampler stopped before it reached the posterior

    @staticmethod
    def from_importance_weights(positions: Array, log_weights: Array) -> WeightedParticles:
        ess, log_evidence = float(compute_kish_ess(log_weights)), float(log_mean_exp(log_weights))
        return WeightedParticles(positions, log_weights, ess, log_evidence)

    @cached_property
    def weights(self) -> Array:
        return normalize_log_weights(self.log_weights)

    @property
    def ess_fraction(self) -> float:
        """Kish's ESS of the weights alone, as a fraction of the particles."""
        return float(compute_kish_ess(self.log_weights)) / len(self.log_weights)

    @cached_property
    def distinct_ess(self) -> float:
        """At most `ess`. Adjacent particles that share a coordinate, as after resampling, count as one."""
        is_new = np.append(True, (self.positions[1:] != self.positions[:-1]).all(axis=1))
        return min(self.ess, float(1 / (np.add.reduceat(self.weights, np.flatnonzero(is_new)) ** 2).sum()))

    @cached_property
    def pareto_k(self) -> float:
        """The tail shape of the weights, or -inf if they are nearly uniform."""
        if self.weights.max() * len(self.weights) < MIN_TAIL_WEIGHT:
            return -np.inf
        return float(estimate_pareto_k(self.log_weights))


def normalize_log_weights(log_weights: Array) -> Array:
    """Weights that sum to 1 along the last axis; uniform ones where all are 0."""
    maximum = log_weights.max(axis=-1, keepdims=True)
    if np.isfinite(maximum).all():
        weights = np.exp(log_weights - maximum)
    else:
        with np.errstate(invalid="ignore"):
            weights = np.where(maximum > -np.inf, np.exp(log_weights - maximum), 1.0)
    return weights / weights.sum(axis=-1, keepdims=True)


def compute_kish_ess(log_weights: Array) -> Array:
    """Along the last axis; 0 where all weights are 0."""
    return (log_weights.max(axis=-1) > LOG_ZERO_THRESHOLD) / (normalize_log_weights(log_weights) ** 2).sum(axis=-1)


def log_mean_exp(log_weights: Array) -> Array:
    with np.errstate(all="ignore"):
        return logsumexp(log_weights, -1)[..., 0] - np.log(log_weights.shape[-1])


def merge_particles(particle_sets: Sequence[WeightedParticles]) -> WeightedParticles:
    """The union, with each set weighted in proportion to its evidence."""
    with np.errstate(divide="ignore"):
        log_weights = np.concatenate([np.log(part.weights) + part.log_evidence for part in particle_sets])
    return WeightedParticles(
        np.concatenate([part.positions for part in particle_sets]),
        log_weights,
        sum(part.ess for part in particle_sets),
        float(log_mean_exp(np.array([part.log_evidence for part in particle_sets]))),
    )


def resample_systematic(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """`count` indices, in increasing order."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(count) + rng.uniform(1e-9, 1 - 1e-9)) / count * cumulative[-1])


def find_tempering_exponent(log_likelihood: Array, min_ess: Array | float, max_exponent: Array | float = 1.0) -> Array:
    """The largest power of the likelihoods (..., particle), up to `max_exponent`, whose ESS is at least `min_ess`."""
    centered = log_likelihood - np.maximum(log_likelihood.max(axis=-1, keepdims=True), -1e308)
    # The exponent is near the inverse of a typical gap, however many orders of magnitude the gaps span.
    gaps = np.sort(np.where(centered > -np.inf, -centered, np.nan), axis=-1)
    rank = np.clip(np.broadcast_to(min_ess, centered.shape[:-1]), 0, centered.shape[-1] - 1).astype(int)
    gap = np.fmax(np.take_along_axis(gaps, rank[..., None], -1), 1e-3)
    exponents = np.minimum(np.geomspace(1 / 8, 64, 32) / gap, np.asarray(max_exponent)[..., None])
    is_allowed = compute_kish_ess(exponents[..., None] * centered[..., None, :]) >= np.asarray(min_ess)[..., None]
    return np.maximum(exponents[..., 0], (exponents * is_allowed).max(axis=-1))


def temper_weights(log_weights: Array, min_ess: float) -> Array:
    """Normalised weights, flattened until their ESS is at least `min_ess`."""
    if compute_kish_ess(log_weights) >= min_ess:
        return normalize_log_weights(log_weights)
    return normalize_log_weights(find_tempering_exponent(log_weights, min_ess) * log_weights)
