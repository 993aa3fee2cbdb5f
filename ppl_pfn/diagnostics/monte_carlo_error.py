"""Diagnostics of posterior draws: their effective sample size by batch means, and the mass in their tails."""

import numpy as np

from ppl_pfn.numerics.arrays import Array, get_chunk_slices
from ppl_pfn.predictive.posterior_draws import BATCHES_PER_SET, PooledParticles
from ppl_pfn.predictive.quantiles import compute_weighted_quantiles

MIN_SET_COUNT = 4  # from which the variance between independent particle sets is estimated too
TAIL_LEVEL, MAX_TAIL_MASS = 0.005, 0.025


def compute_max_tail_mass(reference: PooledParticles, pooled: PooledParticles) -> float:
    """The largest mass of `reference` beyond a `TAIL_LEVEL` quantile of any parameter of `pooled`."""
    levels = np.array([[TAIL_LEVEL], [1 - TAIL_LEVEL]])
    low, high = compute_weighted_quantiles(pooled.positions, pooled.weights[:, None], levels)
    return float(np.max(reference.weights @ np.stack([reference.positions < low, reference.positions > high])))


def compute_draw_ess(draws: Array, batch_indices: Array) -> Array:
    """(scalar,): the ESS of the mean of `draws` (draw, scalar), at most their number.

    Draws of one batch count as correlated, which covers repeated particles, common ancestors and slow chains.
    """
    if len(chunks := get_chunk_slices(draws.shape[1], len(draws) // 16)) > 1:
        return np.concatenate([compute_draw_ess(draws[:, chunk], batch_indices) for chunk in chunks])
    with np.errstate(all="ignore"):
        scores = (draws - draws.mean(axis=0)) / draws.std(axis=0)
        ess = np.fmin(_compute_clustered_ess(scores, batch_indices), len(draws))
        set_indices = batch_indices // BATCHES_PER_SET
        # The weight of a mode, for one, is shared by all the batches of a set.
        if len(draws) ** 2 / (np.bincount(set_indices) ** 2).sum() > MIN_SET_COUNT - 0.5:
            ess = np.fmin(ess, _compute_clustered_ess(scores, set_indices))
    return ess


def _compute_clustered_ess(scores: Array, cluster_indices: Array) -> Array:
    order = np.argsort(cluster_indices, kind="stable")
    _, starts, sizes = np.unique(cluster_indices[order], return_index=True, return_counts=True)
    means = np.add.reduceat(scores[order], starts) / len(scores)
    return (
        (1 - ((sizes / len(scores)) ** 2).sum()) / (means**2).sum(axis=0) if len(sizes) > 1 else np.ones(len(means.T))
    )
