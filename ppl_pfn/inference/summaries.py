"""Summaries that combine the chunks of a prediction with its backend. Where chunks share a query, the last counts."""

from collections.abc import Callable, Sequence

import numpy as np

from ppl_pfn.inference.backends import PredictionBackend
from ppl_pfn.inference.log_prob import MAX_REFITS, LogProbRequest, ProbabilityKind, RefitBudget
from ppl_pfn.inference.pipeline import PredictionChunk
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.density import MAX_ERROR, TARGET_ERROR
from ppl_pfn.predictive.quantiles import compute_weighted_quantiles
from ppl_pfn.utils.threads import map_in_threads

MIN_RANKED_DRAWS = 512
CONFIRMATION_TOLERANCE = 0.025
MIN_UNREFINED_TAIL = 0.02  # the probability of a censored row, below which it is refined


def gather(
    chunks: Sequence[PredictionChunk],
    shape: tuple[int, ...],
    compute: Callable[[PredictionChunk], Array],
    in_order: bool = False,
) -> Array:
    """An array of `shape`, (..., query). What draws random numbers, or calls a user's function, must run `in_order`."""
    result = np.empty(shape)
    if result.size:
        for chunk, part in zip(chunks, (map if in_order else map_in_threads)(compute, chunks), strict=True):
            result[..., chunk.query_indices] = part
    return result


def compute_moments(chunks: Sequence[PredictionChunk], backend: PredictionBackend, query_count: int) -> Array:
    """(2, query): the mean and the standard deviation."""

    def compute(chunk: PredictionChunk) -> Array:
        mean, sd = chunk.predictive.compute_moments()
        support = chunk.predictive.support
        # An answer at effort 0 that fails its diagnostics is not worth sampling the posterior for.
        is_analyzed = (chunk.failure_reasons == "") | (chunk.effort > 0)
        if support.high - support.low == np.inf and is_analyzed.any():
            (is_above, is_below), lacks_variance = backend.find_divergent_moments(chunk) & is_analyzed
            with np.errstate(invalid="ignore"):
                mean = mean + np.where(is_above, np.inf, 0) - np.where(is_below, np.inf, 0)
            sd = np.where(lacks_variance.any(axis=0) | is_above | is_below, np.inf, sd)
        return np.stack([mean, sd])

    return gather(chunks, (2, query_count), compute)


def compute_log_prob(
    chunks: Sequence[PredictionChunk],
    backend: PredictionBackend | None,
    values: Array,
    is_censored: Array,
    is_right_censored: bool = False,
) -> tuple[Array, str]:
    """The log probabilities of `values` (point, query), refined by any `backend`; and a failure reason."""

    def estimate(chunk: PredictionChunk) -> Array:
        chunk_values = values[:, chunk.query_indices]
        estimates = chunk.predictive.estimate_log_prob(chunk_values)
        if (is_bound := is_censored[chunk.query_indices]).any():
            cdf = chunk.predictive.cdf(chunk_values)[:, is_bound]
            tails = np.maximum(1 - cdf if is_right_censored else cdf, 1e-16)
            estimates[:2, :, is_bound] = np.log(tails), np.where(tails < MIN_UNREFINED_TAIL, np.inf, 0)
        return estimates

    estimates, budget = gather(chunks, (3, *values.shape), estimate), RefitBudget()
    if backend is None:
        return estimates[0], ""
    kinds: dict[ProbabilityKind, Array] = {
        "mass": (estimates[2] > 0) & ~is_censored,
        "density": (estimates[2] == 0) & ~is_censored,
        "upper tail" if is_right_censored else "lower tail": np.broadcast_to(is_censored, values.shape),
    }
    is_done, imprecise_count = np.zeros(values.shape[1], dtype=bool), 0
    for chunk in reversed(chunks):
        # An answer that is already reported as not reliable is not worth the work.
        indices = chunk.query_indices[~is_done[chunk.query_indices] & (chunk.failure_reasons == "")]
        is_done[chunk.query_indices] = True
        for kind, is_of_kind in kinds.items():
            points, positions = np.nonzero(is_of_kind[:, indices] & (estimates[1][:, indices] > TARGET_ERROR))
            if len(points):
                queries = indices[positions]
                request = LogProbRequest(queries, values[points, queries], estimates[:2, points, queries], kind, budget)
                refined = backend.refine_log_prob(chunk, request)
                # Where the mixture is confirmed it is kept, since it is consistent with the CDF.
                is_confirmed = np.isclose(refined[0], request.estimates[0], rtol=0, atol=CONFIRMATION_TOLERANCE)
                log_probs = np.where(is_confirmed, request.estimates[0], refined[0])
                estimates[0, points, queries] = log_probs
                imprecise_count += int(np.count_nonzero(refined[1] > MAX_ERROR))
    reason = f"the standard error of {imprecise_count:,} of the log probabilities is above {MAX_ERROR:g}"
    reason += f" after the limit of {MAX_REFITS} refits" * (budget.remaining < 0)
    return estimates[0], reason if imprecise_count else ""


def sample_targets(
    chunks: Sequence[PredictionChunk],
    backend: PredictionBackend,
    shape: tuple[int, int],
    has_evidence: bool,
    rng: np.random.Generator,
) -> Array:
    """(draw, query). `has_evidence` says whether a query's inputs inform the latents, which simulation ignores."""
    count, ranked_count = shape[0], max(shape[0], MIN_RANKED_DRAWS)
    joint = backend.sample_joint(ranked_count, rng) if shape[1] > 1 else None
    if joint is None:
        joint = np.zeros((ranked_count, shape[1]))
    elif not has_evidence and all(chunk.effort for chunk in chunks) and not np.isnan(joint).any():
        return joint[:count]
    # An empirical copula: the simulation gives the ranks, and each query's predictive gives the values.
    ranks = np.lexsort((rng.random(joint.shape), joint), axis=0).argsort(axis=0)[:count]
    levels = (ranks + rng.random(ranks.shape)) / ranked_count

    def compute_quantiles(chunk: PredictionChunk) -> Array:
        values, weights = chunk.predictive.draw_values(4 * ranked_count, rng)
        return compute_weighted_quantiles(values, weights, levels[:, chunk.query_indices])

    return gather(chunks, shape, compute_quantiles, in_order=True)
