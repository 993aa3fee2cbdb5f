"""How far each observed row moves a prediction: its value with the row, less its value without.

Dividing each particle's weight by a row's likelihood deletes the row with no new fit. That fails for a row which alone
informs some latent. If the prediction depends on that latent, the row is really deleted; if not, it has little effect,
and the first order of that effect is enough.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from ppl_pfn.analysis.statistic import Statistic
from ppl_pfn.data.rows import Rows
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.options import RandomStream
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.numerics.arrays import Array, get_chunk_slices
from ppl_pfn.predictive.conditional import PredictiveEvaluator
from ppl_pfn.predictive.loo import MIN_LOO_ESS_FRACTION
from ppl_pfn.predictive.row_subsets import RowSubsetEvaluator
from ppl_pfn.predictive.thinning import build_mixture
from ppl_pfn.samplers.weights import normalize_log_weights
from ppl_pfn.utils.deadline import TIMEOUT_REASON, is_timed_out

PARTICLE_COUNTS, PARTICLE_WORK = (768, 2048), 2e7  # the work is particles times rows
# The fraction of a row's log likelihood, in normal scores, that the prediction accounts for, times the particles.
MIN_DEPENDENCE = 41.0


@dataclass(frozen=True, eq=False)
class Influence:
    effects: Array  # (query, row)
    refitted: Array  # (row,) whether it was really deleted
    causes: tuple[str, ...]


def compute_row_influence(
    fit: Fit, prediction: Prediction, statistics: Sequence[Statistic], report_progress: Callable[[float], None]
) -> Influence:
    rows, queries = fit.observed, prediction.queries
    effects, refitted = _reweight_rows(fit, prediction, statistics)
    values, causes = Statistic.evaluate_each(statistics, prediction), list[str]()
    for done, row in enumerate(np.flatnonzero(refitted)):
        if is_timed_out():  # the remaining rows keep their reweighted effects
            refitted[row:] = False
            return Influence(effects, refitted, (*causes, TIMEOUT_REASON))
        without = fit.refit(rows.take(np.arange(len(rows)) != row)).predict_rows(queries)
        causes += without.diagnostics.causes
        effects[:, row] = values - Statistic.evaluate_each(statistics, without)
        report_progress((done + 1) / refitted.sum())
    return Influence(effects, refitted, tuple(causes))


def _reweight_rows(fit: Fit, prediction: Prediction, statistics: Sequence[Statistic]) -> tuple[Array, Array]:
    """The effects (query, row), and the rows (row,) for which they cannot be trusted."""
    rng, rows, queries = fit.options.create_rng(RandomStream.INFLUENCE), fit.observed, prediction.queries
    count = int(np.clip(PARTICLE_WORK // len(rows), *PARTICLE_COUNTS))
    draws = fit.resample_particles(prediction, count, rng)
    posterior, positions = draws.posterior, draws.positions
    values, weights = _compute_statistics(PredictiveEvaluator(posterior, positions, rng), queries, statistics)
    centred = weights * (values - (weights * values).sum(axis=1, keepdims=True))  # (query, particle)
    scores = _compute_normal_scores(values)
    shapes = np.stack([scores, (scores**2 - (scores**2).mean(axis=1, keepdims=True)) / np.sqrt(2)])
    effects, needs_refit = np.zeros((len(queries), len(rows))), np.zeros(len(rows), dtype=bool)
    evaluator = RowSubsetEvaluator(posterior, positions)
    for chunk in get_chunk_slices(len(rows), count // 4 * posterior.quadrature_rule.count):
        log_likelihood = np.maximum(evaluator.compute_log_likelihood(rows.take(chunk)).T, -1e6)  # (row, particle)
        loo_weights = normalize_log_weights(-log_likelihood)
        failed = 1 / np.vecdot(loo_weights, loo_weights) < MIN_LOO_ESS_FRACTION * count
        with np.errstate(all="ignore"):
            reweighted = -(centred @ loo_weights.T) / (weights @ loo_weights.T)
        effects[:, chunk] = np.where(failed, centred @ log_likelihood.T, reweighted)
        if failed.any():
            dependence = ((shapes @ _compute_normal_scores(log_likelihood[failed]).T / count) ** 2).sum(axis=0)
            needs_refit[chunk][failed] = (dependence > MIN_DEPENDENCE / count).any(axis=0)
    return effects, needs_refit | fit.support_constraining_rows


def _compute_statistics(
    evaluator: PredictiveEvaluator, queries: Rows, statistics: Sequence[Statistic]
) -> tuple[Array, Array]:
    """Each particle's statistic, and its weight given the query's inputs: both (query, particle)."""
    values, weights = np.zeros((2, len(queries), evaluator.particle_count))
    for query, statistic in enumerate(statistics):
        conditional = evaluator.evaluate(queries.take(np.array([query])))
        mixture = build_mixture(conditional, np.ones(evaluator.particle_count))
        cdf = np.concatenate([mixture.cdf_by_particle(np.array([[edge]])) for edge in [*statistic.edges, 1e300]])[
            ..., 0
        ]
        valid = cdf[-1] > 0
        values[query] = statistic.from_cdf(cdf[:-1] / np.where(valid, cdf[-1], 1))
        weights[query] = normalize_log_weights(np.where(valid, conditional.log_evidence[:, 0], -np.inf))
    return values, weights


def _compute_normal_scores(series: Array) -> Array:
    """Of the ranks in each series (series, particle), centred. Ties fraction a rank."""
    ranks = [
        np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
        for ordered, values in zip(np.sort(series), series, strict=True)
    ]
    scores = special.ndtri(np.stack(ranks) / (2 * series.shape[1]))
    return scores - scores.mean(axis=1, keepdims=True)
