"""Refines quantiles so extreme that few particles, or none, determine them."""

import numpy as np
from scipy import special

from ppl_pfn.inference.backends import PredictionBackend
from ppl_pfn.inference.log_prob import LogProbRequest, ProbabilityKind, RefitBudget
from ppl_pfn.inference.pipeline import PredictionChunk
from ppl_pfn.interpreter.link import Link
from ppl_pfn.language.support import REAL
from ppl_pfn.numerics.arrays import Array

MAX_REFINED_TAIL = 4e-4
ANCHOR_TAIL = 0.01  # whose quantile the mixture gives reliably
TARGET_ERROR, MAX_ERROR = 0.12, 0.5  # of a log tail probability
SCORE_TOLERANCE = 0.02
MAX_ITERATIONS = 5


def compute_quantiles(chunk: PredictionChunk, backend: PredictionBackend | None, levels: Array) -> Array:
    """(level, query)"""
    quantiles = chunk.predictive.quantile(levels)
    is_extreme = np.minimum(levels, 1 - levels) < MAX_REFINED_TAIL
    if backend is not None and is_extreme.any():
        for index in np.flatnonzero(is_extreme):
            quantiles[index] = _refine_quantile(chunk, backend, levels[index], quantiles[index])
        quantiles[np.argsort(levels)] = np.sort(quantiles, axis=0)
    return quantiles


def _refine_quantile(chunk: PredictionChunk, backend: PredictionBackend, level: float, quantiles: Array) -> Array:
    """The secant method, on the normal score of the refined tail probability against the value on the link's scale."""
    predictive, support, sign = chunk.predictive, chunk.predictive.support, 1 if level > 0.5 else -1
    kind: ProbabilityKind = "upper tail" if sign > 0 else "lower tail"
    link, target_score = Link(REAL if support.integer else support), special.ndtri(level)
    anchors = predictive.quantile(np.array([0.5 + sign * (0.5 - ANCHOR_TAIL)]))[0]
    anchor_scores, scores = special.ndtri(predictive.cdf(np.stack([anchors, quantiles])))
    # At an atom the CDF jumps past the level, and has no root.
    is_pending = (
        (chunk.failure_reasons == "") & (np.abs(scores - target_score) < 0.1) & (sign * (quantiles - anchors) > 0)
    )
    values, previous, previous_scores = quantiles.copy(), link.forward(anchors).copy(), anchor_scores
    for _ in range(MAX_ITERATIONS):
        if not len(pending := np.flatnonzero(is_pending)):
            break
        unknown = np.zeros((2, len(pending)))
        request = LogProbRequest(
            chunk.query_indices[pending], values[pending], unknown, kind, RefitBudget(0), TARGET_ERROR
        )
        log_tails, errors = backend.refine_log_prob(chunk, request)
        with np.errstate(all="ignore"):
            scores, current = -sign * special.ndtri_exp(log_tails), link.forward(values[pending])
            slopes = (scores - previous_scores[pending]) / (current - previous[pending])
            roots = link.inverse(current + (target_score - scores) / slopes)
        roots = np.clip(np.ceil(roots) if support.integer else roots, support.low, support.high)
        is_usable = (errors < MAX_ERROR) & (slopes > 0) & np.isfinite(roots)
        is_pending[pending] = is_usable & (np.abs(scores - target_score) > SCORE_TOLERANCE) & (roots != values[pending])
        previous[pending], previous_scores[pending] = current, scores
        values[pending] = np.where(is_pending[pending], roots, values[pending])
    return values
