"""Cuts each query's range into bins at the quantiles of the linear pool, and bins every sampler's predictive.

The network works on bins alone. Support, tails and units then come from the program.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ppl_pfn.language.support import Support
from ppl_pfn.numerics.arrays import Array, pad_first_axis
from ppl_pfn.predictive.pooling import (
    compute_evidence_gaps,
    compute_pool_weights,
    compute_pooled_ess,
    concatenate_draws,
)
from ppl_pfn.predictive.quantiles import compute_weighted_quantiles
from ppl_pfn.predictive.sources import Predictor, SamplerPredictive

BINS = 24
EDGE_DRAW_COUNT = 256
_EDGE_LEVELS = special.ndtr(np.linspace(-2.5, 2.5, BINS - 1))
MIN_PROBABILITY = 1e-9  # of a bin's probability, inside a logarithm


@dataclass(frozen=True, eq=False)
class Binned:
    """Bin b holds the values above edge b - 1, up to and including edge b."""

    names: tuple[str, ...]  # the sampler slot of each source
    predictors: tuple[Predictor, ...]
    support: Support
    edges: Array  # (edge, query), in order; where a query needs fewer, its last repeats
    probabilities: Array  # (source, bin, query)
    dispersion: Array  # (source, query): the mean chi-squared divergence of a particle's distribution from its source's
    ess: Array  # (source, query)
    evidence_gaps: Array  # (source,): the difference of each log evidence from the largest
    invalid: Array  # (query,): where no particle of some source gives a distribution
    thinned_ess: Array  # (source, 1)
    draws: tuple[tuple[Array, Array], ...]  # values and weights (draw, query) of each source; none for a small support

    @cached_property
    def pool_weights(self) -> Array:
        """(source, query), of the linear pool that the diagnostics assess. An answer has weights of its own."""
        return compute_pool_weights(self.ess, -self.evidence_gaps)

    @cached_property
    def pooled_ess(self) -> Array:
        """(query,)"""
        return compute_pooled_ess(self.pool_weights, self.ess)

    @cached_property
    def pooled(self) -> Array:
        """(bin, query)"""
        return np.einsum("sq,sbq->bq", self.pool_weights, self.probabilities)

    @cached_property
    def divergences(self) -> Array:
        """(source, query): the KL divergence of each source from the pool."""
        return np.maximum(compute_kl_divergence(self.probabilities, self.pooled), 0)

    @cached_property
    def error(self) -> Array:
        """(query,): the pool's KL divergence from the exact answer, estimated from sampling noise and disagreement."""
        weights = self.pool_weights
        noise = (weights**2 * self.dispersion / (2 * np.clip(self.ess, 0.5, self.thinned_ess))).sum(axis=0)
        return np.maximum(noise, (weights * self.divergences).sum(axis=0))


def compute_kl_divergence(p: Array, q: Array) -> Array:
    """Over the bins of (..., bin, query)."""
    return (p * np.log((p + MIN_PROBABILITY) / (q + MIN_PROBABILITY))).sum(axis=-2)


def bin_probabilities(cdf: Array, total: Array | float = 1.0) -> Array:
    """From the CDF (edge, ...) at the edges."""
    probabilities = np.empty((len(cdf) + 1, *cdf.shape[1:]))
    probabilities[0], probabilities[-1] = cdf[0], total - cdf[-1]
    np.subtract(cdf[1:], cdf[:-1], out=probabilities[1:-1])
    return np.maximum(probabilities, 0, out=probabilities)


def bin_predictives(predictives: Mapping[str, SamplerPredictive], support: Support) -> Binned:
    predictors = tuple(predictive.predictor for predictive in predictives.values())
    ess = np.stack([predictive.ess for predictive in predictives.values()])
    gaps = compute_evidence_gaps([predictive.log_evidence for predictive in predictives.values()])
    draws: tuple[tuple[Array, Array], ...] = ()
    if support.finite and support.high - support.low < BINS:
        edges = np.tile(np.arange(support.low, max(support.high, support.low + 1))[:, None], ess.shape[1])
    else:
        draws = tuple(predictor.draw_values(EDGE_DRAW_COUNT // len(predictors)) for predictor in predictors)
        edges = _compute_edges(draws, np.sqrt(compute_pool_weights(ess, -gaps) + 1e-4), support)
    totals, dispersion = [], []
    for predictor in predictors:
        weights = predictor.particle_weights
        by_particle = bin_probabilities(predictor.cdf_by_particle(edges), weights)
        totals.append(by_particle.sum(axis=1))
        by_particle /= np.sqrt(np.maximum(weights, 1e-300))
        squares = np.einsum("brq,brq->bq", by_particle, by_particle)
        dispersion.append(np.fmax((squares / (totals[-1] + MIN_PROBABILITY)).sum(axis=0) - 1, 0))
    probabilities = np.where(np.isnan(np.array(totals)), 1.0, totals)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return Binned(
        names=tuple(predictives),
        predictors=predictors,
        support=support,
        edges=edges,
        probabilities=probabilities,
        dispersion=np.stack(dispersion),
        ess=ess,
        evidence_gaps=gaps,
        invalid=np.isnan(np.sum(totals, axis=(0, 1))),
        thinned_ess=np.array([[predictive.thinned_ess] for predictive in predictives.values()]),
        draws=draws,
    )


def _compute_edges(draws: tuple[tuple[Array, Array], ...], source_weights: Array, support: Support) -> Array:
    values, weights = concatenate_draws(draws, source_weights)
    edges = compute_weighted_quantiles(values.clip(-1e300, 1e300), weights, _EDGE_LEVELS[:, None])
    # A value that takes several edges is an atom. An edge just below gives it a bin of its own.
    below = edges - (1 if support.integer else 1e-10 * (np.abs(edges) + edges[-1] - edges[0]) + 1e-300)
    edges = np.sort(np.where(_find_repeats(edges), below, edges), axis=0)
    edges = np.sort(np.where(_find_repeats(edges), edges[-1], edges), axis=0)
    return edges[: 1 + (edges < edges[-1]).sum(axis=0).max()]


def _find_repeats(edges: Array) -> Array:
    return edges == pad_first_axis(edges, 0, np.inf)[2:]
