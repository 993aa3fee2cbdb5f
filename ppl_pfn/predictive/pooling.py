"""The linear pool of the samplers: its weights and its ESS."""

from collections.abc import Sequence

import numpy as np

from ppl_pfn.numerics.arrays import Array, clamp
from ppl_pfn.samplers.weights import normalize_log_weights


def compute_pool_weights(ess: Array, log_evidences: Sequence[float] | Array) -> Array:
    """(source, query), in proportion to `ess`. A source with a much lower evidence has missed a mode, and gets less."""
    penalties = 0.5 * np.maximum(compute_evidence_gaps(log_evidences) - 1.5, 0)
    return normalize_log_weights((np.log(ess + 0.1) - penalties[:, None]).T).T


def compute_pooled_ess(pool_weights: Array, ess: Array) -> Array:
    """(query,), from arrays (source, query)."""
    return 1 / (pool_weights**2 / (ess + 1e-9)).sum(axis=0)


def compute_evidence_gaps(log_evidences: Sequence[float] | Array) -> Array:
    """(source,): the difference of each log evidence from the largest, at most 100."""
    finite = clamp(np.asarray(log_evidences), -1e300, 1e300)
    return np.minimum(finite.max() - finite, 100)


def concatenate_draws(draws: Sequence[tuple[Array, Array]], source_weights: Array) -> tuple[Array, Array]:
    """The values and weights (draw, query) of a mixture, from each source's and `source_weights` (source, query)."""
    weights = [draw_weights * factor for (_, draw_weights), factor in zip(draws, source_weights, strict=True)]
    return np.concatenate([values for values, _ in draws]), np.concatenate(weights)
