"""Finds the rows that constrain the posterior's support, as the largest draw of `Uniform(0, top)` bounds `top`.

No particle lies where such a row is impossible, so no reweighting recovers the posterior of the other rows.
"""

import numpy as np

from ppl_pfn.language.graph import find_ancestors
from ppl_pfn.numerics.arrays import Array, get_chunk_slices
from ppl_pfn.targets.posterior import Posterior

TEST_POINT_COUNT = 64
PROPOSAL_COUNT = 8  # for each test point
MAX_LOG_RATIO_WITH_ROW, MIN_LOG_RATIO_WITHOUT_ROW = -7.0, -1.5


def find_support_constraining_rows(posterior: Posterior, positions: Array, rng: np.random.Generator) -> Array:
    """(row,), from the posterior draws `positions`."""
    return _find_bounding_rows(posterior, positions) | _find_deciding_rows(posterior, positions, rng)


def _find_bounding_rows(posterior: Posterior, positions: Array) -> Array:
    """(row,): whether the row is the only impossible one at some point near the draws."""
    mean = positions.mean(axis=0)
    # A posterior is skewed away from its bound, so its reflection crosses it.
    test_points = mean - (positions - mean) * np.geomspace(1, 3, len(positions))[:, None]
    is_constraining = np.zeros(len(posterior.rows), dtype=bool)
    for chunk in get_chunk_slices(len(test_points), len(is_constraining)):
        impossible = np.isinf(posterior.compute_row_log_likelihood(test_points[chunk]))
        is_constraining |= impossible[impossible.sum(axis=1) == 1].any(axis=0)
    return is_constraining


def _find_deciding_rows(posterior: Posterior, positions: Array, rng: np.random.Generator) -> Array:
    """(row,): whether the row alone rules out a value of a discontinuous latent, such as a change point.

    A Metropolis proposal for that latent is then accepted without the row, and almost never with it.
    """
    is_deciding = np.zeros(len(posterior.rows), dtype=bool)
    # The latents of a level are integrated out instead, and their hyperparameters jump only through them.
    layout = posterior.layout
    excluded = set(find_ancestors(node for node in layout.indices if {*node.shape} & {*layout.levels}))
    latents = [node for node in posterior.structure.discontinuous_latents if node not in excluded]
    if not latents:
        return is_deciding
    indices = np.concatenate([layout.indices[node].ravel() for node in latents])
    for chunk in get_chunk_slices(len(positions), PROPOSAL_COUNT * len(is_deciding)):
        current = np.repeat(positions[chunk], PROPOSAL_COUNT, axis=0)
        proposals, cells = current.copy(), (np.arange(len(current)), rng.choice(indices, len(current)))
        # Preconditioned Crank-Nicolson steps of all sizes, which leave the prior invariant.
        steps = np.resize(np.geomspace(1, 0.02, PROPOSAL_COUNT), len(current))
        proposals[cells] = np.sqrt(1 - steps**2) * current[cells] + steps * rng.standard_normal(len(current))
        before = np.repeat(posterior.compute_row_log_likelihood(positions[chunk]), PROPOSAL_COUNT, axis=0)
        changes = posterior.compute_row_log_likelihood(proposals).clip(-1e9) - before.clip(-1e9)
        totals = changes.sum(axis=1, keepdims=True)
        is_deciding |= ((totals < MAX_LOG_RATIO_WITH_ROW) & (totals - changes > MIN_LOG_RATIO_WITHOUT_ROW)).any(axis=0)
    return is_deciding
