"""Evaluates particles at query rows: the distribution of the target, conditional on each particle."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.interpreter.link import Link
from ppl_pfn.interpreter.quadrature import build_staggered_rule
from ppl_pfn.language.functions import logsumexp
from ppl_pfn.language.graph import find_descendants
from ppl_pfn.language.support import REAL
from ppl_pfn.numerics.arrays import BATCH_RANK, COMPONENT, Array, broadcast_to
from ppl_pfn.predictive.mixture import TargetGraph, get_target_graph
from ppl_pfn.predictive.query_layout import QueryLayout
from ppl_pfn.predictive.row_subsets import compute_shared_values
from ppl_pfn.samplers.weights import normalize_log_weights
from ppl_pfn.targets.posterior import Posterior


class CoordinateEvaluator:
    """Evaluates points (particle, coordinate) of a `QueryLayout`."""

    def __init__(self, posterior: Posterior, layout: QueryLayout, coordinates: Array) -> None:
        self.graph, self.particle_count = get_target_graph(posterior.likelihood), len(coordinates)
        self._layout, self._rule = layout.layout, posterior.quadrature_rule
        if posterior.adaptive_quadrature:
            factor = posterior.resolution.quadrature_factor
            self._rule = build_staggered_rule(posterior.likelihood, factor, len(coordinates))
        self.width = self._rule.count * len(coordinates)  # the number of array elements for one query
        self._evaluator = Evaluator(layout.unpack(coordinates) | self._rule.noise)
        self._shared_values: Values | None = None  # cached, since no row changes them

    def evaluate(self, rows: Rows, overrides: Values | None = None) -> ConditionalPredictive:
        nodes = self.graph.upstream_nodes
        if (shared := self._shared_values) is None:
            shared = self._shared_values = compute_shared_values(self._evaluator, self._layout, nodes, rows)
        if overrides:
            changed = find_descendants(nodes, overrides)
            shared = {node: value for node, value in shared.items() if node not in changed} | overrides
        values = self._evaluator.run(nodes, self._layout.get_leaf_values(nodes, rows) | self._rule.values | shared)
        return ConditionalPredictive(self.graph, values, self.particle_count, len(rows))


class PredictiveEvaluator(CoordinateEvaluator):
    """Particles, extended with prior draws for an unseen level of each category and for each GP's residual.

    All queries share these draws, so that an answer does not depend on the other queries.
    """

    def __init__(self, posterior: Posterior, positions: Array, rng: np.random.Generator) -> None:
        layout = QueryLayout.from_fitted(posterior.layout)
        super().__init__(posterior, layout, layout.embed(positions, posterior.layout, rng))


@dataclass(frozen=True, eq=False)
class ConditionalPredictive:
    """The distribution of the target for every particle and query."""

    graph: TargetGraph
    values: Values
    particle_count: int
    query_count: int

    @cached_property
    def _log_weights(self) -> Array:
        log_weights = self.values[self.graph.likelihood.log_weight]
        return np.where(log_weights < np.inf, log_weights, -np.inf)

    @cached_property
    def log_evidence(self) -> Array:
        """(particle or 1, query or 1): the log density of the query's inputs."""
        with np.errstate(all="ignore"):
            return logsumexp(self._log_weights, COMPONENT)[0]

    @cached_property
    def node_weights(self) -> Array:
        """(quadrature node, particle or 1, query or 1), conditional on the query's inputs."""
        if len(self._log_weights) == 1:
            return np.ones(self._log_weights.shape)
        return np.moveaxis(normalize_log_weights(np.moveaxis(self._log_weights, COMPONENT, -1)), -1, COMPONENT)

    @cached_property
    def location(self) -> tuple[Array, Array]:
        """The location and the scale (particle, query) of each distribution, on the scale of the target's link."""
        with np.errstate(all="ignore"):
            locations, scales = self._compute_node_locations()
            if len(self.node_weights) > 1:
                weights = self.node_weights * np.isfinite(locations + scales)
                weights = weights / weights.sum(axis=0)
                locations, scales = np.where(weights > 0, locations, 0.0), np.where(weights > 0, scales, 0.0)
                mean = (weights * locations).sum(axis=0, keepdims=True)
                locations, scales = mean, np.sqrt((weights * (scales**2 + (locations - mean) ** 2)).sum(axis=0))[None]
        shape = (self.particle_count, self.query_count)
        return broadcast_to(locations[0], shape), broadcast_to(scales[0], shape)

    def _compute_node_locations(self) -> tuple[Array, Array]:
        likelihood, graph = self.graph.likelihood, self.graph
        distribution, support = likelihood.distribution, likelihood.observed.support
        has_family_support = graph.is_single_family and distribution.cdf.attr.values == support
        if distribution.terms and not likelihood.is_likelihood_free and (support.integer or has_family_support):
            locations = scales = np.full((1, 1, 1), np.nan)
            for term in distribution.terms:
                location, precision = term.family.compute_fisher_terms(
                    *(self.values[node] for node in term.parameters)
                )[0]
                scale = np.array(1 / np.sqrt(precision), ndmin=BATCH_RANK, copy=None)
                is_active = self.values[term.gate] != 0
                if not is_active.all():
                    location, scale = np.where(is_active, location, locations), np.where(is_active, scale, scales)
                locations, scales = location, scale
            return locations, scales
        link = Link(REAL if distribution.log_mass else support)
        low, high = (
            link.forward(graph.evaluate(likelihood.draw, self.values, dict.fromkeys(graph.noise_draws, score)))
            for score in (-np.ones((1, 1, 1)), np.ones((1, 1, 1)))
        )
        return (low + high) / 2, np.abs(high - low) / 2
