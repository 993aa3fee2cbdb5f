"""Starts for chains on a posterior that is too large for Fisher scoring."""

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.targets.fixed_scales import MAX_TESTED_SIZE, find_scale_coordinates
from ppl_pfn.targets.posterior import Posterior
from ppl_pfn.utils.deadline import is_timed_out

INITIAL_SD = 0.3  # in prior sds
ROUND_COUNT, ITERATIONS_PER_ROUND, MEMORY_LENGTH = 2, 25, 5


def find_chain_starts(posterior: Posterior, count: int, rng: np.random.Generator) -> Array:
    """Fits the small latents with the large ones at their prior medians, and then the large ones.

    The second stage leaves bounded latents where they are, since a scale's joint mode is far from its mass. Each chain
    begins it at a random point of its own, so that the chains can show several modes.
    """
    is_small, is_bounded = np.zeros((2, posterior.dimension), dtype=bool)
    for node, indices in posterior.layout.indices.items():
        is_small[indices] = indices.size <= MAX_TESTED_SIZE
        is_bounded[indices] = np.isfinite([node.support.low, node.support.high]).any()
    is_scale = find_scale_coordinates(posterior)
    start = posterior.symmetry.sort_exchangeable(1e-3 * is_small * rng.standard_normal((1, posterior.dimension)))
    start, sds = _ascend(posterior, start, is_small & ~is_scale)
    starts = posterior.symmetry.sort_exchangeable(start + INITIAL_SD * sds * rng.standard_normal((count, len(sds))))
    is_free = ~(is_scale | (is_small & is_bounded))
    starts, sds = _ascend(posterior, starts, is_free)
    jitter = rng.standard_normal(starts.shape) * sds * np.where(is_free, 1, INITIAL_SD)
    return posterior.symmetry.sort_exchangeable(starts + jitter)


def _ascend(posterior: Posterior, positions: Array, is_free: Array) -> tuple[Array, Array]:
    """By L-BFGS on the sum of the log densities. Also the conditional sds (dimension,) at the first result."""
    from scipy import optimize  # slow to import, and needed only here

    def estimate_sds() -> Array:
        return (1 + posterior.compute_fisher(positions[:1]).get_diagonal()[0]) ** -0.5

    def move(steps: Array) -> Array:
        moved = positions.copy()
        moved[:, is_free] += steps.reshape(len(moved), -1) * sds[is_free]
        return moved

    def compute_loss(steps: Array) -> tuple[float, Array]:
        values, gradients = posterior.compute_value_and_grad(trials := move(steps))
        return float(0.5 * (trials**2).sum() - values.sum()), ((trials - gradients) * sds)[:, is_free].ravel()

    sds, options = estimate_sds(), {"maxiter": ITERATIONS_PER_ROUND, "maxcor": MEMORY_LENGTH}
    for _ in range(ROUND_COUNT):
        if is_timed_out() or not is_free.any():
            break
        steps = np.zeros(len(positions) * is_free.sum())
        positions = move(optimize.minimize(compute_loss, steps, jac=True, method="L-BFGS-B", options=options).x)
        sds = estimate_sds()
    return positions, sds
