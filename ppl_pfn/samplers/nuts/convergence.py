"""ArviZ's rank-normalised diagnostics, each the worst over the latents."""

from collections.abc import Iterable

import numpy as np
from arviz_stats.base import array_stats

from ppl_pfn.numerics.arrays import Array


def stack_sites(sites: Iterable[Array], chain_count: int, draw_count: int) -> Array:
    """(chain, draw, scalar)"""
    count = chain_count * draw_count
    tables = [site.reshape(count, -1) for site in sites]
    # The data can leave a discrete latent only one value. A continuous one that never moves is stuck.
    tables = [table if table.dtype.kind == "f" else table[:, np.ptp(table, axis=0) > 0] for table in tables]
    table = np.concatenate([np.zeros((count, 0)), *tables], axis=1)
    return table.reshape(chain_count, draw_count, table.shape[1])


def compute_r_hat(draws: Array) -> float:
    """The larger of the split R-hats of the ranks and of the folded ranks, so it also sees chains of unequal width."""
    if not draws.size:
        return 1.0
    with np.errstate(all="ignore"):
        r_hats = array_stats.rhat(draws, chain_axis=0, draw_axis=1)
    return float(np.max(np.where(np.isnan(r_hats), np.inf, r_hats), initial=1.0))


def compute_chain_ess(draws: Array) -> float:
    """The bulk ESS, from 1 to the number of draws; antithetic chains can make the estimate larger than that."""
    count = draws.shape[0] * draws.shape[1]
    moving = draws[..., np.ptp(draws, axis=(0, 1)) > 0]  # some chains alone may miss a rare discrete value
    if not moving.size:
        return 1.0 if draws.size else float(count)
    return float(np.clip(np.nan_to_num(array_stats.ess(moving, chain_axis=0, draw_axis=1)).min(), 1, count))
