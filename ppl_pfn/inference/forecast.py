"""Predicts the target of a series: each path gives a query's exact distribution, and a gap is among the latents."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ppl_pfn.data.history import find_earlier_positions, get_history, get_positions
from ppl_pfn.data.rows import Rows
from ppl_pfn.density.gaps import find_unknown_draws
from ppl_pfn.density.likelihood import Likelihood, derive_conditional, get_series
from ppl_pfn.inference.draws import select_result
from ppl_pfn.inference.log_prob import LogProbRequest
from ppl_pfn.inference.missing_values import cover_queries
from ppl_pfn.inference.options import RandomStream
from ppl_pfn.inference.pipeline import EffortResult, PredictionChunk
from ppl_pfn.inference.row_values import RowValue
from ppl_pfn.numerics.arrays import Array, zero_non_finite
from ppl_pfn.predictive.conditional import ConditionalPredictive, CoordinateEvaluator
from ppl_pfn.predictive.paths import Paths, accumulate_evidence, sample_paths, sample_series_values
from ppl_pfn.predictive.query_layout import QueryLayout
from ppl_pfn.predictive.sources import SamplerPredictive
from ppl_pfn.predictive.thinning import build_mixture
from ppl_pfn.samplers.weights import compute_kish_ess, normalize_log_weights, resample_systematic
from ppl_pfn.targets.posterior import Posterior

MIN_PATH_COUNT, MAX_PATH_COUNT = 1024, 8192  # at effort 1
PATH_BUDGET = 2**21  # paths times queries times quadrature nodes, above which the paths are fewer
COMPONENT_BUDGET = 2**15  # likewise, above which a query's mixture is thinned
MIN_COMPONENT_COUNT = 1024
MIN_SIBLING_COUNT = 200
GP_PATH_COST = 64  # of one query, against one with no GP


@dataclass(frozen=True, eq=False)
class Forecast:
    """A `PredictionBackend`, for the queries of `value`, whose name is the program's target."""

    value: RowValue

    def predict(self) -> list[PredictionChunk]:
        value, is_gap = self.value, self._find_gaps()
        chunks = value.escalation.escalate_effort(np.flatnonzero(~is_gap), self._predict_chunks)
        if is_gap.any():
            draws = replace(value, queries=value.queries.take(is_gap)).draws
            chunk = draws.build_chunk(value.node.support, value.escalation)
            chunks.append(replace(chunk, query_indices=np.flatnonzero(is_gap)))
        return chunks

    def sample_joint(self, count: int, rng: np.random.Generator) -> Array | None:
        value = self.value
        draws, fitted = select_result(value.escalation).pooled.resample(count, rng), value.escalation.rows
        layout = draws.posterior.layout
        return sample_series_values(layout, draws.positions, value.name, False, fitted, value.queries, rng).values

    def refine_log_prob(self, chunk: PredictionChunk, request: LogProbRequest) -> Array:
        return request.estimates

    def find_divergent_moments(self, chunk: PredictionChunk) -> Array:
        return np.zeros((2, 2, len(chunk.query_indices)), dtype=bool)

    def _find_gaps(self) -> Array:
        """(query,): whether later fitted rows inform the query's own draws."""
        queries, fitted = self.value.queries, self.value.escalation.rows
        program, positions = get_series(self.value.escalation.likelihood).program, get_positions(queries)
        if not find_unknown_draws(program, program.lagged.values(), program.drawn_columns):
            return np.zeros(len(queries), dtype=bool)
        earlier = find_earlier_positions(fitted, [leaf.attr for leaf in program.lag_leaves])
        return np.isin(positions, earlier) & np.isnan(get_history(queries).target[positions])

    def _predict_chunks(self, result: EffortResult, query_indices: Array) -> Iterator[PredictionChunk]:
        value, posterior, particle_sets = self.value, result.sampling.posterior, result.sampling.particle_sets
        queries, effort = value.queries.without_target(), max(result.sampling.effort, 1)
        likelihood = cover_queries(derive_conditional(posterior.likelihood), queries, value.are_queries_fitted)
        rng = value.escalation.options.create_rng(RandomStream.FORECAST, effort)
        evaluated, parents = dict[str, _PathEvaluator](), dict[str, Array]()
        node_count = Posterior(likelihood, queries.take(slice(0)), posterior.resolution).quadrature_rule.count
        cost = len(queries) * node_count * (GP_PATH_COST if likelihood.processes else 1)
        path_count = effort * int(np.clip(PATH_BUDGET // cost, MIN_PATH_COUNT, MAX_PATH_COUNT)) // len(particle_sets)
        for name, particles in particle_sets.items():
            parents[name] = resample_systematic(particles.weights, path_count, rng)
            positions = particles.positions[parents[name]]
            paths = sample_paths(posterior.layout, positions, posterior.rows, queries, rng, conditional=likelihood)
            evaluated[name] = _PathEvaluator(paths, likelihood, posterior, queries, path_count * node_count)
        component_count = effort * max(COMPONENT_BUDGET // (len(queries) * node_count), MIN_COMPONENT_COUNT)
        for indices in _split_queries(query_indices, path_count * node_count):
            predictives = {}
            for name, particles in particle_sets.items():
                log_weights = evaluated[name].get_log_weights(indices)
                conditional, weights = evaluated[name].evaluate(indices), normalize_log_weights(log_weights)
                correlation = _estimate_sibling_correlation(conditional, parents[name])
                ess = compute_kish_ess(log_weights) / (
                    1 + correlation * max(path_count / max(particles.ess, 1e-9) - 1, 0)
                )
                mixture = build_mixture(conditional, weights, component_count // len(particle_sets))
                predictives[name] = SamplerPredictive(mixture, ess, particles.log_evidence)
            yield result.pool_predictives(queries.take(indices), indices, predictives)


class _PathEvaluator:
    def __init__(self, paths: Paths, likelihood: Likelihood, fitted: Posterior, queries: Rows, width: int) -> None:
        self._paths, self._queries, layout = paths, queries, QueryLayout(paths.layout)
        posterior = Posterior(likelihood, queries.take(slice(0)), fitted.resolution, paths.layout)
        coordinates = np.pad(paths.positions, ((0, 0), (0, layout.dimension - paths.layout.dimension)))
        self._evaluator = CoordinateEvaluator(posterior, layout, coordinates)
        self._log_weights: Array | None = None
        if likelihood.program.evidence_inputs:
            log_evidence = np.zeros((len(coordinates), len(queries)))
            for indices in _split_queries(np.arange(len(queries)), width):
                log_evidence[:, indices] = self.evaluate(indices).log_evidence
            self._log_weights = accumulate_evidence(log_evidence, queries).T

    def evaluate(self, indices: Array) -> ConditionalPredictive:
        known = {node: value[..., indices] for node, value in self._paths.values.items()}
        return self._evaluator.evaluate(self._queries.take(indices), known)

    def get_log_weights(self, indices: Array) -> Array:
        """(query or 1, path)"""
        return np.zeros((1, len(self._paths.positions))) if self._log_weights is None else self._log_weights[indices]


def _estimate_sibling_correlation(conditional: ConditionalPredictive, parents: Array) -> Array:
    """(query,): of two paths of one particle. Only that fraction of the variance is limited by the particles' ESS."""
    pairs = np.flatnonzero(parents[1:] == parents[:-1])
    if len(pairs) < MIN_SIBLING_COUNT:
        return np.ones(conditional.query_count)
    with np.errstate(all="ignore"):
        locations, scales = conditional.location
        unit = np.nanmedian(scales[::16], axis=0)
        features = np.stack(
            [(locations - np.nanmedian(locations[::16], axis=0)) / unit, 2**0.5 * np.log(scales / unit)]
        )
        features = np.arcsinh(zero_non_finite(features))  # so that a few extreme paths do not decide
        differences = features[:, pairs] - features[:, pairs + 1]
        within = (differences**2).mean(axis=1).sum(axis=0) / 2
        correlation = 1 - within / features.var(axis=1).sum(axis=0)
    return np.clip(np.nan_to_num(correlation, nan=1.0) + 2 / np.sqrt(len(pairs)), 0, 1)


def _split_queries(indices: Array, width: int) -> list[Array]:
    return np.array_split(indices, -(-len(indices) // max(2**19 // width, 4)))
