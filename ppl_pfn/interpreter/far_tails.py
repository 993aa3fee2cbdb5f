"""Quantiles of a prior where its tail probability underflows.

There most quantile functions jump to the end of the support, at a prior density of only exp(-710). Data that gain more
than that would find a false mode on the plateau, so these quantiles are found from the logarithm of the tail.
"""

import numpy as np
from scipy import special

from ppl_pfn.interpreter.link import Link
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import Array

MAX_SCORE = 37.0  # of noise whose tail probability is a normal float
MAX_LINKED, GRID_SIZE, REFINEMENT_COUNT = 690.0, 48, 10


def repair_far_tails(node: Node, values: Array, noise: Array, parameters: tuple[Array, ...]) -> Array:
    """`values` are the latent's quantiles at standard normal `noise`."""
    family, support = node.attr, node.support
    if family.rank or support.integer or not np.abs(noise).max(initial=0) > MAX_SCORE:
        return values
    is_saturated = ~(np.abs(values) < 1e299) | (values <= support.low + 1e-299) | (values >= support.high - 2e-16)
    if not (is_far := is_saturated & (np.abs(noise) > MAX_SCORE)).any():
        return values
    scores, *arguments = (np.broadcast_to(array, values.shape)[is_far] for array in (noise, *parameters))
    last_values = family.transform_standard_normal(np.sign(scores) * MAX_SCORE, *arguments)
    is_real = np.isinf(support.low) and np.isinf(support.high)
    to_linked, from_linked = (np.arcsinh, np.sinh) if is_real else (Link(support).forward, Link(support).inverse)
    repaired, start = values[is_far], to_linked(last_values)
    for sign, compute_log_tail in ((1, family.log_sf), (-1, family.log_cdf)):
        # Where the last exact quantile is at the end already, there is no jump.
        if (chosen := (sign * scores > 0) & (np.abs(start) < MAX_LINKED - 20)).any():
            near, step = start[chosen], sign * MAX_LINKED - start[chosen]
            log_tail, chosen_arguments = (
                special.log_ndtr(-np.abs(scores[chosen])),
                [array[chosen] for array in arguments],
            )
            for _ in range(REFINEMENT_COUNT):
                step = step / GRID_SIZE
                grid = from_linked(near + step * np.arange(1, GRID_SIZE)[:, None])
                near = near + step * (compute_log_tail(grid, *chosen_arguments) > log_tail).sum(axis=0)
            repaired[chosen] = from_linked(near)
    values = values.copy()
    values[is_far] = repaired
    return values
