"""The predictive density where a thinned mixture is too coarse: under a narrow likelihood, or far in a tail."""

from functools import cached_property

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.conditional import CoordinateEvaluator
from ppl_pfn.predictive.line_sampling import LineSampler
from ppl_pfn.predictive.posterior_draws import PooledParticles
from ppl_pfn.predictive.query_layout import QueryLayout
from ppl_pfn.predictive.thinning import build_mixture
from ppl_pfn.samplers.weights import compute_kish_ess, log_mean_exp, normalize_log_weights, resample_systematic

TARGET_ERROR = 0.05  # the standard error of a log density, above which a more expensive estimator is tried
MAX_ERROR = 0.2  # above this, so few terms dominate that the standard error itself is not reliable
MAX_ELEMENTS = 2**16  # particles times quadrature nodes
MAX_CHUNK_ELEMENTS = 2**19
MIN_LINE_COUNT = 16
MIN_LINE_ESS_FRACTION = 0.12  # below this, more lines in the same direction would not help
MAX_CHEAP_LINE_COST = 32.0  # up to which all the line particles may be used
LINE_PARTICLE_COUNT = 1024  # from which the directions are estimated
MAX_CHEAP_COST = 3000.0  # of the posterior, up to which lines through fitted latents also reduce moderate errors


class DensityEstimator:
    """The methods take pairs: a query's index, and a value at which to evaluate `node` of the target's distribution.

    They return (2, pair): the log of the node's posterior mean exponential, and its standard error.
    """

    def __init__(self, pooled: PooledParticles, rng: np.random.Generator) -> None:
        self._posterior, self._rng = pooled.posterior, rng
        self._positions, self._weights = pooled.positions, pooled.weights
        max_count = max(512, min(8192, MAX_ELEMENTS // self._posterior.quadrature_rule.count))
        if len(self._positions) > max_count:
            self._positions = self._positions[resample_systematic(pooled.weights, max_count, rng)]
            self._weights = np.full(max_count, 1 / max_count)
        self._variance_inflation = max(1, 1 / (self._weights @ self._weights) / (pooled.ess + 1e-9))
        self._layout = QueryLayout.from_fitted(self._posterior.layout)
        self._coordinates = self._layout.embed(self._positions, self._posterior.layout, rng)
        self._evaluator = CoordinateEvaluator(self._posterior, self._layout, self._coordinates)
        self._line_indices = rng.permutation(resample_systematic(self._weights, LINE_PARTICLE_COUNT, rng))

    def estimate_from_particles(self, queries: Rows, query_indices: Array, values: Array, node: Node) -> Array:
        """`average`, with an infinite error where no particle gives a possible value any density."""
        estimates = self.average(queries, query_indices, values, node)
        if (is_zero := estimates[0] == -np.inf).any():
            is_possible = self._find_possible(queries, query_indices[is_zero], values[is_zero], node)
            estimates[1, is_zero] = np.where(is_possible, np.inf, 0.0)
        return estimates

    def refine_by_lines(self, query: Rows, values: Array, node: Node, averages: Array, target_error: float) -> Array:
        """For one query, whose `averages` (2, value) from all particles are not precise enough."""
        if self._posterior.adaptive_quadrature:  # a rule that is staggered between particles is not smooth along a line
            return averages
        with np.errstate(all="ignore"):
            refined = self._sample_lines(query, values, node, averages.copy(), target_error)
            # Lines can all misjudge a narrow mode, and particles a gap, so a contradiction is left unresolved.
            is_distant = np.abs(refined[0] - averages[0]) > 3 * np.hypot(averages[1], refined[1])
        return np.stack([refined[0], np.where((averages[1] < MAX_ERROR) & is_distant, np.inf, refined[1])])

    def average(self, queries: Rows, query_indices: Array, values: Array, node: Node) -> Array:
        """From all particles."""
        log_means, variances = _average(self._evaluator, self._weights, queries, query_indices, values, node)
        return np.stack([log_means, np.sqrt(variances * self._variance_inflation)])

    def estimate_ratios(self, row: Rows, queries: Rows, node: Node) -> Array:
        """(2, query): at each target, relative to that of `row`, for particles whose posterior includes that row."""
        with np.errstate(all="ignore"):
            divisor = self._compute_log_terms(row, node)[:, 0]
            log_weights = np.where(divisor > -np.inf, np.log(self._weights) - divisor, -np.inf)
            size = max(1, MAX_CHUNK_ELEMENTS // self._evaluator.width)
            chunks = (queries.take(slice(start, start + size)) for start in range(0, len(queries), size))
            terms = np.concatenate([self._compute_log_terms(chunk, node).T + log_weights for chunk in chunks])
            variances = ((normalize_log_weights(terms) - self._weights) ** 2).sum(axis=1) * self._variance_inflation
        return np.stack([np.logaddexp.reduce(terms, axis=1), np.sqrt(variances)])

    def compute_log_input_density(self, query: Rows) -> float:
        """The log predictive density of those inputs of `query` that are evidence."""
        with np.errstate(divide="ignore"):
            return float(
                np.logaddexp.reduce(self._evaluator.evaluate(query).log_evidence[:, 0] + np.log(self._weights))
            )

    def _compute_log_terms(self, rows: Rows, node: Node) -> Array:
        """(particle, row): `node` at the targets of `rows`, with the local latents integrated out."""
        conditional = self._evaluator.evaluate(rows.without_target())
        return build_mixture(conditional, np.ones(conditional.particle_count)).compute_log_terms(
            node, rows.target[None]
        )[0]

    @cached_property
    def _dispersed_evaluator(self) -> CoordinateEvaluator:
        coordinates = self._rng.standard_normal((128, self._layout.dimension)) * np.linspace(0.5, 4, 128)[:, None]
        return CoordinateEvaluator(self._posterior, self._layout, coordinates)

    def _find_possible(self, queries: Rows, query_indices: Array, values: Array, node: Node) -> Array:
        """(pair,): whether latents far out in the prior give the value a positive density."""
        weights = np.full(self._dispersed_evaluator.particle_count, 1 / self._dispersed_evaluator.particle_count)
        return _average(self._dispersed_evaluator, weights, queries, query_indices, values, node)[0] > -np.inf

    def _sample_lines(self, query: Rows, values: Array, node: Node, estimates: Array, target_error: float) -> Array:
        layout, indices = self._layout.restrict(query)
        sampler = LineSampler(
            self._posterior,
            query,
            layout,
            self._positions[self._line_indices],
            self._coordinates[np.ix_(self._line_indices, indices)],
            self._layout.find_fitted_indices(self._posterior.layout)[indices],
        )
        include_fitted = self._posterior.cost < MAX_CHEAP_COST or estimates[1].max() > MAX_ERROR
        conditional = CoordinateEvaluator(self._posterior, layout, sampler.coordinates).evaluate(query)
        log_input_density = log_mean_exp(conditional.log_evidence[:, 0])
        for direction in sampler.propose_directions(conditional, include_fitted):
            pairs, line_count = np.flatnonzero(estimates[1] > target_error), MIN_LINE_COUNT
            # Lines through unfitted coordinates need no likelihood of the data.
            cost = layout.dimension + self._posterior.cost * direction[: self._posterior.dimension].any()
            max_line_count = LINE_PARTICLE_COUNT if cost < MAX_CHEAP_LINE_COST else 128
            while len(pairs) and line_count <= max_line_count:
                by_line = sampler.estimate(direction, line_count, node, values[pairs]).T
                ess = compute_kish_ess(by_line)
                # Few lines can understate a skewed distribution's variance, so their error counts double.
                variances = np.maximum(1 / ess - 1 / line_count, 0)
                errors = np.sqrt(variances) * (1 + (line_count == MIN_LINE_COUNT))
                is_better = errors < np.minimum(estimates[1, pairs], 1)
                refined = np.stack([log_mean_exp(by_line) - log_input_density, errors])
                estimates[:, pairs[is_better]] = refined[:, is_better]
                pairs = pairs[(estimates[1, pairs] > target_error) & (ess > MIN_LINE_ESS_FRACTION * line_count)]
                line_count *= 8
            if estimates[1].max() <= target_error:
                break
        return estimates


def _average(
    evaluator: CoordinateEvaluator, weights: Array, queries: Rows, query_indices: Array, values: Array, node: Node
) -> Array:
    """(2, pair): the log mean and its variance."""
    estimates = np.empty((2, len(values)))
    size, order = max(1, MAX_CHUNK_ELEMENTS // evaluator.width), np.argsort(query_indices, kind="stable")
    for start in range(0, len(values), size):
        pairs = order[start : start + size]
        distinct, inverse = np.unique(query_indices[pairs], return_inverse=True)
        conditional = evaluator.evaluate(queries.take(distinct))
        with np.errstate(divide="ignore"):
            mixture = build_mixture(conditional, normalize_log_weights(np.log(weights) + conditional.log_evidence.T))
        estimates[:, pairs] = mixture.take_queries(inverse).estimate_log_mean(node, values[None, pairs])[:, 0]
    return estimates
