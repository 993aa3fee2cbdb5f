"""The predictive of one set of particles: a mixture with one component for each particle and quadrature node."""

import functools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ppl_pfn.density.likelihood import Likelihood
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.language.distributions.counts import NegativeBinomial2
from ppl_pfn.language.distributions.location_scale import Cauchy, LocationScale, StudentT
from ppl_pfn.language.distributions.positive import LogNormal
from ppl_pfn.language.functions import logsumexp
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants
from ppl_pfn.numerics.arrays import Array, broadcast_to, zero_non_finite
from ppl_pfn.numerics.qmc import build_lattice
from ppl_pfn.predictive.approximations import ApproximateEvaluator


class TargetGraph:
    """The target's graph, split at the *frontier*: the nodes that parameterise its distribution.

    The nodes upstream of the frontier are computed once for a query. The few after it take a target value or noise.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood, distribution = likelihood, likelihood.distribution
        roots = [distribution.cdf, distribution.log_cdf, distribution.log_sf, likelihood.draw, distribution.tail_index]
        roots += filter(None, (distribution.log_density, distribution.log_mass))
        parameters = [node for term in distribution.terms for node in (term.gate, *term.parameters)]
        nodes = find_ancestors([*roots, *parameters, likelihood.log_weight], set(likelihood.enumerated))
        local_latents = {*likelihood.enumerated, *likelihood.quadrature_latents}
        # The row draws that the distribution integrates in closed form.
        self.noise_draws = [node for node in nodes if node.op == "draw" and node not in local_latents]
        downstream = find_descendants(nodes, [likelihood.observed, *self.noise_draws])
        self.upstream_nodes = [node for node in nodes if node not in downstream]
        self.frontier = {*roots, *(arg for node in downstream for arg in node.args)} - downstream
        self._plans: dict[Node, list[Node]] = {}

    def evaluate(self, root: Node, known: Values, noise: Values | None = None, is_approximate: bool = False) -> Array:
        if root not in self._plans:
            self._plans[root] = find_ancestors([root], self.frontier)
        return (ApproximateEvaluator if is_approximate else Evaluator)(noise).run(self._plans[root], known)[root]

    @cached_property
    def is_single_family(self) -> bool:
        """Whether the distribution is one family, evaluated at the untransformed target."""
        cdf = self.likelihood.distribution.cdf
        return cdf.op == "cdf" and cdf.args[0] is self.likelihood.observed

    @cached_property
    def is_location_scale(self) -> bool:
        """Whether the distribution is one family with a location, and a scale that can be changed independently."""
        likelihood, cdf = self.likelihood, self.likelihood.distribution.cdf
        is_single = self.is_single_family and not likelihood.enumerated and not likelihood.quadrature_latents
        return is_single and isinstance(cdf.attr, LocationScale | LogNormal) and cdf.args[-1] not in cdf.args[:-1]

    @cached_property
    def dispersion_nodes(self) -> list[Node]:
        """The positive parameters of a single family that can be changed independently of its location."""
        likelihood, cdf = self.likelihood, self.likelihood.distribution.cdf
        if self.is_location_scale:
            has_df = type(cdf.attr) is StudentT and cdf.args.count(cdf.args[1]) == 1
            return [cdf.args[-1], cdf.args[1]] if has_df else [cdf.args[-1]]
        is_single = self.is_single_family and not likelihood.enumerated and not likelihood.quadrature_latents
        return (
            [cdf.args[2]]
            if is_single and type(cdf.attr) is NegativeBinomial2 and cdf.args[2] is not cdf.args[1]
            else []
        )

    @cached_property
    def is_smoothable(self) -> bool:
        """Whether a larger scale smooths locally. Under polynomial tails it would multiply the mass of both tails."""
        return self.is_location_scale and not isinstance(self.likelihood.distribution.cdf.attr, StudentT | Cauchy)


get_target_graph = functools.lru_cache(maxsize=4)(TargetGraph)


@dataclass(frozen=True, eq=False)
class Mixture:
    """A `Predictor`. The methods take values (point, query)."""

    graph: TargetGraph
    frontier: Values
    weights: Array  # (quadrature node, particle, query), summing to 1 for each query

    @property
    def particle_weights(self) -> Array:
        return self.weights.sum(axis=0)

    def cdf(self, values: Array) -> Array:
        """Exact for a count, whose masses must sum to it."""
        return self._sum_cdf_terms(values, "pq", is_approximate=not self.graph.likelihood.distribution.log_mass)

    def cdf_by_particle(self, values: Array) -> Array:
        return self._sum_cdf_terms(values, "prq", is_approximate=True)

    def _sum_cdf_terms(self, values: Array, output_axes: str, is_approximate: bool) -> Array:
        terms = self.evaluate(self.graph.likelihood.distribution.cdf, values, is_approximate)
        total = np.einsum(f"pcrq,crq->{output_axes}", terms, self.weights)
        if np.isnan(total.sum()):  # the weight of particles that are invalid at a query goes to the others
            weights = np.where(np.isnan(terms), 0.0, self.weights)
            with np.errstate(all="ignore"):
                weights /= weights.sum(axis=(1, 2), keepdims=True)
            total = np.einsum(f"pcrq,pcrq->{output_axes}", np.nan_to_num(terms), weights)
        return total

    def compute_log_parts(self, values: Array) -> Array:
        return self.estimate_log_parts(values)[0]

    def estimate_log_parts(self, values: Array) -> Array:
        """(2, 2, point, query): `compute_log_parts`, and its variance."""
        distribution, parts = self.graph.likelihood.distribution, np.zeros((2, 2, *values.shape))
        parts[0] = -np.inf
        for index, node in enumerate((distribution.log_mass, distribution.log_density)):
            if node:
                parts[:, index] = self.estimate_log_mean(node, values)
        return parts

    def estimate_log_mean(self, node: Node, values: Array) -> Array:
        """(2, point, query): the log mean exponential of `node`, and its variance if the particles were independent."""
        with np.errstate(all="ignore"):
            terms, weights = self.evaluate(node, values), self.weights
            if (is_invalid := np.isnan(terms)).any():  # the weight of invalid particles goes to the others
                weights = np.where(is_invalid, 0.0, weights)
                weights /= weights.sum(axis=(1, 2), keepdims=True)
            terms = np.where(weights > 0, terms + np.log(weights), -np.inf)
            peaks = zero_non_finite(terms.max(axis=(1, 2)))
            by_particle = np.exp(terms - peaks[:, None, None]).sum(axis=1)
            totals = by_particle.sum(axis=1)
            deviations = by_particle / totals[:, None] - weights.sum(axis=-3)
            variances = np.where(totals > 0, np.einsum("prq,prq->pq", deviations, deviations), np.inf)
            return np.stack([np.log(totals) + peaks, variances])

    def compute_log_terms(self, node: Node, values: Array) -> Array:
        """(point, particle, query): the log of each particle's weighted exponential of `node`."""
        terms = self.evaluate(node, values) + np.log(self.weights)
        return logsumexp(np.where(np.isnan(terms), -np.inf, terms), 1)[:, 0]

    def draw_values(self, count: int, rng: np.random.Generator | None = None) -> tuple[Array, Array]:
        *batch_shape, query_count = self.weights.shape
        shape, draws = (-(-count // math.prod(batch_shape)), *batch_shape), self.graph.noise_draws
        noise, density_ratio = {}, np.ones((*shape, 1))
        if rng is None:
            lattice = special.ndtri(build_lattice(math.prod(shape), len(draws) + 1))[:, 1:].T
            inflation = 1 + 0.4 / max(1, len(lattice))  # importance sampling, so that a small lattice reaches the tails
            for draw, points in zip(draws, lattice, strict=True):
                points = points.reshape(shape[::-1]).T[..., None]
                noise[draw] = inflation * points
                density_ratio = density_ratio * np.exp(-0.5 * (inflation**2 - 1) * points**2)
        else:
            noise = {draw: rng.standard_normal((*shape, query_count)) for draw in draws}
        values = self.graph.evaluate(self.graph.likelihood.draw, self.frontier, noise, is_approximate=rng is None)
        values = broadcast_to(values, (*shape, query_count)).reshape(-1, query_count)
        weights = (density_ratio * self.weights).reshape(-1, query_count)
        if not np.isfinite(values).all():
            values, weights = np.nan_to_num(values), np.where(np.isnan(values), 0.0, weights)
        return values, weights / np.maximum(weights.sum(axis=0), 1e-300)

    def take_first(self, particle_count: int) -> Mixture:
        """The mixture of the first particles, which must hold all the weight."""
        frontier = {node: value[..., :particle_count, :] for node, value in self.frontier.items()}
        return Mixture(self.graph, frontier, self.weights[:, :particle_count])

    def take_queries(self, indices: Array) -> Mixture:
        frontier = {
            node: value[..., indices] if value.shape[-1] > 1 else value for node, value in self.frontier.items()
        }
        return Mixture(self.graph, frontier, self.weights[..., indices])

    def compute_weight_without_moment(self, order: int) -> Array:
        return (self.weights * (self.frontier[self.graph.likelihood.distribution.tail_index] <= order)).sum(axis=(0, 1))

    def evaluate(self, node: Node, values: Array, is_approximate: bool = False) -> Array:
        """(point, quadrature node, particle, query): a node of the target's distribution at `values`."""
        terms = self.graph.evaluate(
            node, self.frontier | {self.graph.likelihood.observed: values[:, None, None]}, None, is_approximate
        )
        return broadcast_to(terms, (len(values), *self.weights.shape))
