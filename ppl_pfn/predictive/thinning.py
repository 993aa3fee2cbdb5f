"""Stratified thinning: reduces the particles of each query to the few that its predictive needs."""

import numpy as np
from scipy import special

from ppl_pfn.interpreter.evaluator import Values
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import PARTICLE_AXIS, Array, broadcast_to, clamp, zero_non_finite
from ppl_pfn.predictive.conditional import ConditionalPredictive
from ppl_pfn.predictive.mixture import Mixture
from ppl_pfn.predictive.quantiles import invert_weighted_cdf

SPACING_WINDOW = 4  # strata on each side, over which the local spacing of the locations is measured


def build_mixture(conditional: ConditionalPredictive, weights: Array, max_particles: int | None = None) -> Mixture:
    """The mixture with `weights` (query or 1, particle), thinned to `max_particles` for each query."""
    graph, weights = conditional.graph, np.atleast_2d(weights)
    frontier = {node: conditional.values[node] for node in graph.frontier}
    if max_particles is None or conditional.particle_count <= max_particles:
        shape = (conditional.query_count, conditional.particle_count)
        return Mixture(graph, frontier, conditional.node_weights * broadcast_to(weights, shape).T)
    locations, scales = conditional.location
    if graph.likelihood.observed.support.integer:  # on the log scale, a rate near 0 has an unbounded scale
        scales = np.minimum(scales, 1)
    with np.errstate(invalid="ignore"):
        keys = locations + 1e-3 * scales
    indices, stratum_weights = _select_strata(keys.T, weights, max_particles)
    frontier = {node: _take_particles(value, indices) for node, value in frontier.items()}
    for node in graph.dispersion_nodes:
        _match_dispersion(node, conditional, frontier, weights, stratum_weights)
    if graph.is_smoothable:
        _smooth_components(conditional, frontier)
    node_weights = _take_particles(conditional.node_weights, indices)
    return Mixture(graph, frontier, node_weights * broadcast_to(stratum_weights[:, None], indices.shape))


def _match_dispersion(
    scale: Node, conditional: ConditionalPredictive, frontier: Values, weights: Array, stratum_weights: Array
) -> None:
    """Strata follow the locations, so their scales are a random subsample. This gives them the mean log of all."""
    if conditional.values[scale].shape[PARTICLE_AXIS] == 1:
        return
    with np.errstate(all="ignore"):
        log_scales = np.log(frontier[scale][0])
        mean = np.vecdot(stratum_weights, log_scales.T)
        shift = np.vecdot(weights, np.log(conditional.values[scale][0]).T) - mean
        # Widely dispersed scales belong to different modes, which one factor does not correct.
        variance = np.vecdot(stratum_weights, (log_scales - mean).T ** 2)
        frontier[scale] = frontier[scale] * np.exp(zero_non_finite(shift / (1 + 4 * variance)))


def _smooth_components(conditional: ConditionalPredictive, frontier: Values) -> None:
    """Raises each scale to the local spacing of the locations, as the bandwidth of a kernel density estimate.

    The spacing is the smaller of the two one-sided ones, so that no component spreads into the gap between two modes.
    """
    loc, scale = conditional.graph.likelihood.distribution.cdf.args[-2:]
    locations, window = frontier[loc], SPACING_WINDOW
    if locations.shape[PARTICLE_AXIS] <= 2 * window:
        return
    with np.errstate(all="ignore"):
        spacings = zero_non_finite(np.abs(locations[:, window:] - locations[:, :-window]) / (0.75 * window))
    strata, last = np.arange(locations.shape[PARTICLE_AXIS]), spacings.shape[PARTICLE_AXIS] - 1
    below, above = (spacings[:, np.clip(strata - offset, 0, last)] for offset in (window, 0))
    frontier[scale] = np.maximum(frontier[scale], np.minimum(below, above))


def _select_strata(keys: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """One particle index (stratum, query) from each stratum of `keys` (query, particle), and the strata's weights.

    The error is O(1 / count), against O(1 / sqrt(count)) for a random subsample. The strata narrow in the tails.
    """
    query_count, particle_count = keys.shape
    bounds = special.ndtr(1.3 * special.ndtri(np.arange(count + 1) / count))
    order = _argsort_approximately(keys)
    flat_order = order + particle_count * np.arange(query_count)[:, None] if len(weights) > 1 else order
    # Equal weights sum to exactly a half, where rounding, and so the other queries, would choose the particle.
    levels = (bounds[None, :-1] + bounds[None, 1:]) / 2 * (1 - 1e-7)
    indices = invert_weighted_cdf(np.take(weights, flat_order), levels)
    return np.take(order, indices.T), np.diff(bounds)


def _argsort_approximately(keys: Array) -> Array:
    """`argsort` along the last axis, three times faster: each index replaces the lowest bits of its key.

    It may overwrite `keys`.
    """
    mask = 2 ** keys.shape[-1].bit_length() - 1
    tagged = np.ascontiguousarray(keys)
    if not np.isfinite(tagged).all():
        tagged = clamp(tagged, -1e300, 1e300)
    bits = tagged.view(np.int64)
    bits &= ~mask
    bits |= np.arange(keys.shape[-1])
    tagged.sort(axis=-1)
    return bits & mask


def _take_particles(value: Array, indices: Array) -> Array:
    if value.shape[PARTICLE_AXIS] == 1:
        return value
    flat_indices = indices * value.shape[-1] + np.arange(value.shape[-1])
    return np.take(value.reshape(*value.shape[:PARTICLE_AXIS], -1), flat_indices, axis=-1)
