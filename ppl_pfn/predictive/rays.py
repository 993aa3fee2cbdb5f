"""Rays from a typical posterior draw into the tails, and the log posterior density along them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.language.distributions.bounded import Uniform
from ppl_pfn.language.distributions.family import DF
from ppl_pfn.language.distributions.location_scale import LocationScale
from ppl_pfn.language.distributions.positive import Exponential, Gamma, HalfNormal, LogNormal
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.posterior_draws import PooledParticles
from ppl_pfn.predictive.query_layout import QueryLayout, find_level_indices
from ppl_pfn.targets.gaussian_block import GAUSSIAN, is_linear
from ppl_pfn.targets.marginalized import MarginalizedTarget
from ppl_pfn.targets.posterior import Posterior

MAX_COORDINATE = 37.0  # the prior density there is 1e-297 of its peak
MAX_SHARED_AXES = 24
LIGHT_TAILED = (*GAUSSIAN, HalfNormal, Exponential, Gamma, LogNormal, Uniform)
UNSEEN_SCORES = np.array([2.0, 4.0, 8.0, 16.0, 32.0, -2.0, -4.0, -8.0, -16.0, -32.0])


@dataclass(frozen=True, eq=False)
class Origin:
    posterior: Posterior
    layout: QueryLayout
    coordinates: Array  # (coordinate,)
    scales: Array  # (coordinate,): the posterior standard deviations

    @staticmethod
    def from_particles(pooled: PooledParticles) -> Origin:
        layout = QueryLayout.from_fitted(pooled.posterior.layout)
        indices = layout.find_fitted_indices(pooled.posterior.layout)
        squares = (pooled.positions - pooled.weights @ pooled.positions) ** 2
        variances = pooled.weights @ squares + 1e-300
        is_typical = pooled.weights > 0.1 * (pooled.weights @ pooled.weights)
        position = pooled.positions[np.where(is_typical, squares @ (1 / variances), np.inf).argmin()]
        return Origin(
            pooled.posterior, layout, np.append(position, 0.0)[indices], np.append(np.sqrt(variances), 1.0)[indices]
        )

    @cached_property
    def is_fitted(self) -> Array:
        return self.layout.find_fitted_indices(self.posterior.layout) >= 0


@dataclass(frozen=True, eq=False)
class Ray:
    """It moves one shared parameter, or the same parameter of every level of `category`."""

    origin: Origin
    indices: Array  # of the coordinates that move
    sign: int
    category: str | None = None
    # If set, the ray moves a hyperparameter, and is for the unseen level of this category, at each of UNSEEN_SCORES.
    unseen_category: str | None = None
    # With the group effects fixed, a ray in their scale would leave the funnel of the posterior.
    marginalized: MarginalizedTarget | None = None

    def get_coordinates(self, distances: Array) -> Array:
        """(point, coordinate), at `distances` in posterior standard deviations."""
        origin = self.origin
        coordinates = np.tile(origin.coordinates, (len(distances), 1))
        moved = origin.coordinates[self.indices] + self.sign * distances[:, None] * origin.scales[self.indices]
        # Data can pull a latent past the usual limit.
        limits = np.maximum(MAX_COORDINATE, np.abs(self.origin.coordinates[self.indices]) + 10)
        coordinates[:, self.indices] = moved.clip(-limits, limits)
        return coordinates


@dataclass(frozen=True, eq=False)
class RayPoints:
    ray: Ray
    coordinates: Array  # (point, coordinate); the first point is the origin
    row_log_likelihood: Array  # (point, row), relative to the origin
    log_density: Array  # (point, level or 1), relative to the origin

    def take(self, which: Array) -> RayPoints:
        arrays = {name: getattr(self, name)[which] for name in ("coordinates", "row_log_likelihood", "log_density")}
        return replace(self, **arrays)

    def get_variants(self) -> tuple[Array, Array]:
        """The coordinates (point, variant, coordinate), and the log prior density (variant,) of each variant."""
        if self.ray.unseen_category is None:
            return self.coordinates[:, None], np.zeros(1)
        indices = find_level_indices(self.ray.origin.layout.layout, self.ray.unseen_category)[-1]
        coordinates = np.repeat(self.coordinates[:, None], len(UNSEEN_SCORES), axis=1)
        coordinates[..., indices] = UNSEEN_SCORES[:, None]
        return coordinates, -0.5 * len(indices) * UNSEEN_SCORES**2

    def get_log_density(self, queries: Rows, left_out_indices: Array | None) -> Array:
        """(point, query or 1), where each query may be the observed row at one of `left_out_indices`."""
        layout, ray = self.ray.origin.layout.layout, self.ray
        log_density = self.log_density[:, layout.encode_levels(ray.category, queries) if ray.category else [0]]
        if ray.unseen_category:
            is_unseen = (
                layout.encode_levels(ray.unseen_category, queries) == len(layout.levels[ray.unseen_category]) - 1
            )
            return np.where(is_unseen, log_density, -np.inf)
        return log_density if left_out_indices is None else log_density - self.row_log_likelihood[:, left_out_indices]


def build_rays(origin: Origin, marginalized: MarginalizedTarget | None) -> tuple[list[Ray], list[Ray]]:
    """The rays for all queries, and the further ones for queries with an unseen level."""
    layout = origin.layout.layout
    # The weight of the components without a moment, as under a Student-t with few degrees of freedom, is tested apart.
    terms = layout.likelihood.distribution.terms
    tail_latents = set(find_ancestors(term.parameters[0] for term in terms if term.family.parameters[0] is DF))
    unproven = {
        node: indices
        for node, indices in layout.indices.items()
        if node not in tail_latents and not _has_finite_moments(layout, node)
    }
    shared = [
        indices.ravel()
        for node, indices in sorted(unproven.items(), key=lambda item: item[1].size)
        if not any(isinstance(axis, str) for axis in node.shape) and not node.support.finite
    ]
    axes = np.concatenate([np.zeros(0, dtype=int), *shared])[:MAX_SHARED_AXES, None]
    rays = [Ray(origin, axis, sign) for axis in axes for sign in (1, -1)]
    parameters = origin.layout.find_fitted_indices(origin.posterior.layout)
    hyperparameter_rays = [
        replace(ray, unseen_category=name, marginalized=marginalized)
        for name in layout.levels
        for ray in rays
        if marginalized is None or parameters[ray.indices[0]] in marginalized.hyperparameter_indices
    ]
    unproven_indices = {index for indices in unproven.values() for index in indices.ravel().tolist()}
    for name in layout.levels:
        columns = [column for column in find_level_indices(layout, name).T if column[0] in unproven_indices][
            :MAX_SHARED_AXES
        ]
        rays += [Ray(origin, column, sign, category=name) for column in columns for sign in (1, -1)]
    return rays, hyperparameter_rays


def _has_finite_moments(layout: ParameterLayout, latent: Node) -> bool:
    """Whether the graph proves that no ray of `latent` diverges: the target is affine in it, or in its exponential."""
    target = layout.likelihood.draw
    if target.op != "draw":
        return False
    nodes = find_ancestors(target.args)
    moved = find_descendants(nodes, [latent])
    for node in moved - {latent}:
        if not is_linear(node, [index for index, arg in enumerate(node.args) if arg in moved]):
            return False
    parameters = [parameter for parameter, arg in zip(target.attr.parameters, target.args, strict=True) if arg in moved]
    if isinstance(target.attr, LocationScale) and isinstance(latent.attr, LIGHT_TAILED):
        return all(parameter.name in ("loc", "scale") for parameter in parameters)
    return isinstance(latent.attr, GAUSSIAN) and all(
        parameter.link or parameter.name == "loc" for parameter in parameters
    )


def evaluate_rays(rays: list[Ray], distances: Array) -> list[RayPoints]:
    """`distances` starts with 0."""
    if not rays:
        return []
    origin, marginalized = rays[0].origin, rays[0].marginalized
    coordinates = np.stack([ray.get_coordinates(distances) for ray in rays])
    positions = coordinates[..., origin.is_fitted].reshape(len(rays) * len(distances), origin.posterior.dimension)
    if marginalized:
        terms = marginalized.compute_log_likelihood(positions[:, marginalized.hyperparameter_indices])[:, None]
    else:
        terms = origin.posterior.compute_row_log_likelihood(positions)
    terms = np.maximum(terms, -1e29).reshape(len(rays), len(distances), terms.shape[-1])
    points = []
    for ray, on_ray, row_terms in zip(rays, coordinates, terms - terms[:, :1], strict=True):
        log_density = -0.5 * (on_ray[:, ray.indices] ** 2 - origin.coordinates[ray.indices] ** 2)
        if ray.category:
            np.add.at(
                log_density.T, origin.posterior.layout.encode_levels(ray.category, origin.posterior.rows), row_terms.T
            )
        else:
            log_density += row_terms.sum(axis=1, keepdims=True)
            if origin.posterior.prior_factor and not marginalized:
                factors = origin.posterior.compute_log_factor(on_ray[:, origin.is_fitted])
                log_density += (factors - factors[0])[:, None]
        points.append(RayPoints(ray, on_ray, row_terms, log_density))
    return points
