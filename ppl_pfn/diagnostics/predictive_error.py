"""Diagnostics of each query: the error of the samplers' linear pool, and the distance of the answer from that pool."""

import numpy as np

from ppl_pfn.diagnostics.thresholds import MIN_ESS, DiagnosticThresholds
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.binning import MIN_PROBABILITY, Binned, compute_kl_divergence
from ppl_pfn.predictive.distribution import Predictive, compute_weighted_moments
from ppl_pfn.predictive.pooling import concatenate_draws
from ppl_pfn.targets.posterior import Posterior

MAX_WEIGHT_RATIO = 4.0  # of a source's mixture weight to its pool weight
MAX_DIVERGENCE = 0.005  # of an answer from the pool, in nats
MAX_BIN_RATIO = 1.5
MAX_MOMENT_SHIFT = 0.05  # of the mean and of the sd, in the pool's standard deviations


def diagnose_queries(binned: Binned, posterior: Posterior, thresholds: DiagnosticThresholds) -> Array:
    """(query,): the failure reason of each pool, or an empty string. A NaN fails."""
    min_ess = thresholds.min_discontinuous_ess if posterior.structure.discontinuous_latents else MIN_ESS
    low_ess = f"the ESS is below {min_ess:g}"
    high_error = (
        f"the estimated error is above {thresholds.max_error:g} nats, "
        "as where the posterior has several modes or a narrow ridge"
    )
    reasons = np.array(["", high_error, low_ess], dtype=object)  # fixed-width text would take 400 bytes a query
    return reasons[np.where(binned.pooled_ess >= min_ess, ~(binned.error <= thresholds.max_error), 2)]


def build_verified_predictive(
    binned: Binned, mixture_weights: Array, bin_logit_offsets: Array, must_match_pool: Array
) -> tuple[Predictive, Array]:
    """The predictive from a combiner's output, and the queries (query,) at which the pool replaces that output.

    The other diagnostics assess the pool only. So the output must be finite and, where `must_match_pool` (query,)
    holds, within the pool's own error of it.
    """
    with np.errstate(all="ignore"):
        # Sources with no weight in the pool have not been assessed.
        max_weights = np.where(must_match_pool, MAX_WEIGHT_RATIO * binned.pool_weights + 1e-12, np.inf)
        mixture_weights = np.minimum(mixture_weights / mixture_weights.sum(axis=0), max_weights)
        predictive = Predictive(binned, mixture_weights, bin_logit_offsets)
        is_valid = (predictive.mixture_weights >= 0).all(axis=0) & np.isfinite(np.log(predictive.bin_ratios)).all(
            axis=0
        )
        is_rejected = ~is_valid
        if must_match_pool.any():
            is_rejected |= must_match_pool & ~(_match_bins(binned, predictive) & _match_moments(binned, predictive))
    if is_rejected.any():
        mixture_weights = np.where(is_rejected, binned.pool_weights, mixture_weights)
        predictive = Predictive(binned, mixture_weights, np.where(is_rejected, 0.0, bin_logit_offsets))
    return predictive, is_rejected


def _match_bins(binned: Binned, predictive: Predictive) -> Array:
    """(query,). The KL divergence bounds the bulk, and the ratios bound the tails and the rare classes."""
    max_divergence = np.minimum(4 * binned.error + 2e-4, MAX_DIVERGENCE)
    ratios = np.concatenate(
        [(predictive.probabilities + MIN_PROBABILITY) / (binned.pooled + MIN_PROBABILITY), predictive.bin_ratios]
    )
    is_bounded = ((ratios < MAX_BIN_RATIO) & (ratios > 1 / MAX_BIN_RATIO)).all(axis=0)
    return is_bounded & (compute_kl_divergence(binned.pooled, predictive.probabilities) <= max_divergence)


def _match_moments(binned: Binned, predictive: Predictive) -> Array | bool:
    """(query,). A bin's probability does not bound the moments of a source that lies far inside an outer bin."""
    if not binned.draws:
        return True
    values, pool_weights = concatenate_draws(binned.draws, binned.pool_weights)
    weights = concatenate_draws(binned.draws, predictive.mixture_weights)[1]
    ratios = predictive.bin_ratios

    upper_ratios = np.where(values > binned.edges[-1], ratios[-1], 1.0)
    weights *= np.where(values <= binned.edges[0], ratios[0], upper_ratios)
    pool_mean, pool_sd = compute_weighted_moments(values, pool_weights)
    mean, sd = compute_weighted_moments(values, weights / weights.sum(axis=0))
    mean_shift, sd_shift = np.abs(mean - pool_mean), np.abs(sd - pool_sd)
    shift = np.maximum(mean_shift, sd_shift)
    return ~(shift > MAX_MOMENT_SHIFT * pool_sd + 1e-12 * np.abs(pool_mean))
