"""Line sampling: a conditional Monte Carlo estimate of the predictive density.

Each particle is replaced by the posterior restricted to a line through it, and the value's likelihood is integrated
along that line. This is unbiased for any direction. It is exact with one latent, or for a Gaussian posterior and a
linear predictor, however narrow the likelihood is and however far out the value lies.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import special

from ppl_pfn.data.rows import Rows
from ppl_pfn.language.functions import logsumexp
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import COMPONENT, PARTICLE_AXIS, Array, zero_non_finite
from ppl_pfn.numerics.line_integral import GridInterpolant, find_resolved, integrate_peaks
from ppl_pfn.predictive.conditional import ConditionalPredictive, CoordinateEvaluator
from ppl_pfn.predictive.query_layout import QueryLayout, find_level_indices
from ppl_pfn.targets.posterior import Posterior

_GRID = np.linspace(-7.5, 7.5, 81)
OFFSETS = 0.3 * np.sinh(_GRID)  # along a line, in its standard deviations: dense near the particle, and out to 270
MIN_FRESH_VARIANCE = 0.1  # the fraction of the location's variance from which the unfitted coordinates get a line
MAX_CHUNK_ELEMENTS = 2**17
MIN_UNRESOLVED_MASS, MIN_UNRESOLVED_LOG_RATIO, MAX_UNRESOLVED_LINE_FRACTION = 0.02, 1.6, 0.2


class UnresolvedModeError(Exception):
    """Lines cross a narrow, distant mode. Then neither lines nor particles show their own error between the modes."""


@dataclass(frozen=True, eq=False)
class LineSampler:
    """For one query. The particles are equally weighted and in random order."""

    posterior: Posterior
    query: Rows
    layout: QueryLayout  # restricted to the query's levels
    positions: Array  # (particle, parameter), in the posterior's layout
    coordinates: Array  # (particle, coordinate): the same particles in `layout`
    fitted_indices: Array  # (coordinate,): the parameter of each, or -1

    def propose_directions(self, conditional: ConditionalPredictive, include_fitted: bool) -> Iterator[Array]:
        """Vectors of the parameters followed by the unfitted coordinates, the cheapest to evaluate first."""
        dimension, is_fresh = self.posterior.dimension, self.fitted_indices < 0
        locations, scales = (zero_non_finite(part[:, 0]) for part in conditional.location)
        ranks = np.argsort(np.argsort(locations if np.ptp(locations) else scales))
        scores = special.ndtri((ranks + 0.5) / len(ranks))
        covariance = scores @ self._points / len(scores)
        for node in self.posterior.structure.discontinuous_latents:  # interpolation would fill in their jumps
            covariance[self.posterior.layout.indices[node]] = 0
            is_fresh = is_fresh & ~np.isin(np.arange(len(is_fresh)), self.layout.layout.indices[node])
        covariance[dimension:] *= is_fresh[self.fitted_indices < 0]
        if (variance := covariance[dimension:] @ covariance[dimension:]) > MIN_FRESH_VARIANCE:
            yield np.append(np.zeros(dimension), covariance[dimension:] / np.sqrt(variance))
        if not include_fitted or not covariance[:dimension].any():
            return
        yield self._rescale(covariance)
        # In a hierarchy a line through all latents leaves the curved ridge, and one through the level's own does not.
        layout = self.layout.layout
        level_indices = np.hstack(
            [np.zeros(0, dtype=int), *(find_level_indices(layout, name).ravel() for name in layout.levels)]
        )
        level_indices = level_indices[
            (self.fitted_indices[level_indices] >= 0) & (covariance[self.fitted_indices[level_indices]] != 0)
        ]
        if len(level_indices):
            gradient = np.linalg.lstsq(self.coordinates - self.coordinates.mean(axis=0), scores)[0][level_indices]
            direction = np.zeros(len(covariance))
            direction[self.fitted_indices[level_indices]] = gradient / (np.linalg.norm(gradient) + 1e-300)
            yield self._rescale(direction)

    def estimate(self, direction: Array, line_count: int, node: Node, values: Array) -> Array:
        """(line, value): each line's estimate of the log of E[p(inputs | latents) exp(`node` at the value)]."""
        log_density = self._compute_log_density(direction, line_count, OFFSETS) + np.log(np.cosh(_GRID))
        log_density -= np.logaddexp.reduce(log_density, axis=1, keepdims=True)
        if _has_unresolved_mode(log_density):
            raise UnresolvedModeError
        is_fresh, dimension = self.fitted_indices < 0, self.posterior.dimension
        restricted = direction[np.where(is_fresh, dimension + np.cumsum(is_fresh) - 1, self.fitted_indices)]
        coordinates = self.coordinates[:line_count, None] + OFFSETS[:, None] * restricted
        evaluator = CoordinateEvaluator(self.posterior, self.layout, coordinates.reshape(-1, len(restricted)))
        graph, on_grid = evaluator.graph, evaluator.evaluate(self.query).values
        constants = {item: on_grid[item] for item in {*graph.frontier, graph.likelihood.log_weight}}
        interpolants = {
            item: GridInterpolant(value.reshape(*value.shape[:PARTICLE_AXIS], line_count, -1).astype(float))
            for item, value in constants.items()
            if value.shape[PARTICLE_AXIS] > 1
        }
        density = GridInterpolant(log_density)
        # Near an extremum of a parameter two peaks can share a cell, so the cells are subdivided.
        subdivision = 1 if all(interpolant.is_monotone for interpolant in interpolants.values()) else 4
        grid = np.tile(np.arange((len(_GRID) - 1) * subdivision + 1.0)[:, None], (line_count, 1, 1))
        log_envelope = density.evaluate(grid / subdivision)[..., 0]

        def compute_log_integrand(targets: Array, positions: Array) -> Array:
            known, positions = constants | {graph.likelihood.observed: targets[None, None]}, positions / subdivision
            for item, interpolant in interpolants.items():
                value = interpolant.evaluate(positions)
                known[item] = value.reshape(*value.shape[:-3], -1, positions.shape[-1])
            terms = graph.evaluate(node, known) + known[graph.likelihood.log_weight]
            if len(terms) > 1:
                terms = logsumexp(np.where(terms < np.inf, terms, -np.inf), COMPONENT)
            terms = np.broadcast_to(terms[0], (positions[..., 0].size, len(targets)))
            terms = terms.reshape(*positions.shape[:2], -1) + density.evaluate(positions) - np.log(subdivision)
            return np.where(terms < np.inf, terms, -np.inf)

        def integrate(targets: Array) -> Array:
            integrand = compute_log_integrand(targets, grid)
            integrals = logsumexp(integrand, 1)[:, 0]
            if (is_narrow := ~find_resolved(integrand)).any():
                narrow_integrand = partial(compute_log_integrand, targets[is_narrow])
                integrals[:, is_narrow] = integrate_peaks(narrow_integrand, integrand[..., is_narrow], log_envelope)
            # An integrand that still rises at the end of a line is not covered.
            return np.where(integrand[:, [0, -1]].max(axis=1) < integrand.max(axis=1), integrals, -np.inf)

        size = max(1, MAX_CHUNK_ELEMENTS // (grid.size * self.posterior.quadrature_rule.count))
        return np.hstack([integrate(values[start : start + size]) for start in range(0, len(values), size)])

    @cached_property
    def _points(self) -> Array:
        return np.hstack([self.positions, self.coordinates[:, self.fitted_indices < 0]])

    def _compute_log_density(self, direction: Array, line_count: int, offsets: Array) -> Array:
        """(line, offset): the log posterior, up to a constant for each line."""
        starts, dimension = self._points[:line_count], self.posterior.dimension
        log_density = -offsets * (starts @ direction)[:, None] - 0.5 * offsets**2 * (direction @ direction)
        if direction[:dimension].any():
            positions = starts[:, None, :dimension] + offsets[:, None] * direction[:dimension]
            log_likelihood = self.posterior.compute_log_likelihood(positions.reshape(-1, dimension))
            log_density += log_likelihood.reshape(log_density.shape)
        return log_density.clip(-1e29)

    def _rescale(self, direction: Array) -> Array:
        """To about one standard deviation of the posterior along a line."""
        steps = 4.0 ** -np.arange(9)
        log_density = self._compute_log_density(direction, 3, np.concatenate([[0], steps, -steps]))
        curvatures = np.median(2 * log_density[:, :1] - log_density[:, 1:10] - log_density[:, 10:], axis=0)
        index = np.argmax(np.append(curvatures[:-1] < 4, True))
        return direction * steps[index] / np.sqrt(np.clip(curvatures[index], 0.25, 4))


def _has_unresolved_mode(log_masses: Array) -> bool:
    """Whether lines cross a second mode that is narrower than its cell, so that `log_masses` (line, cell) are wrong."""
    inner, neighbours = log_masses[:, 2:-2], np.maximum(log_masses[:, :-4], log_masses[:, 4:])
    is_spike = (inner > neighbours + MIN_UNRESOLVED_LOG_RATIO) & (inner > np.log(MIN_UNRESOLVED_MASS))
    return bool(is_spike.any(axis=1).mean() > MAX_UNRESOLVED_LINE_FRACTION)
