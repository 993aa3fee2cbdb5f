"""Detects a mean or a variance that diverges through the tails of the latents, which no finite sample shows.

The integrand of a moment, posterior density times |target| ** order, is followed along each coordinate axis. The moment
is infinite if the integrand is not falling where the ray ends, at the limit of floating point. A divergence that begins
only below a posterior density of 1e-16 is ignored: the CDF cannot resolve it, and most log-Normal models have one.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.interpreter.evaluator import Values
from ppl_pfn.numerics.arrays import PARTICLE_AXIS, Array
from ppl_pfn.predictive.conditional import CoordinateEvaluator
from ppl_pfn.predictive.posterior_draws import PooledParticles
from ppl_pfn.predictive.rays import MAX_COORDINATE, Origin, Ray, RayPoints, build_rays, evaluate_rays
from ppl_pfn.targets.marginalized import MarginalizedTarget

ORDERS = np.array([1, 2])
SCREENING_DISTANCES = np.array([0, 6.5, 13, 26, 52, 200])  # in posterior standard deviations
SCREENING_LOG_DENSITY = -20.0  # a ray is screened at its first point below this
SCREENING_SCORES, SCORES = np.array([1.0, 6.0]), np.geomspace(0.5, MAX_COORDINATE, 14)  # of the target's own noise
RESOLVED_LOG_DENSITIES = (-37.0, -8.0)  # the tail in which the integrand must already matter
MIN_LOG_CONTRIBUTION = -4.0  # of the integrand, relative to the predictive's scale
MAX_LOG_MAGNITUDE = 600.0  # beyond this, quantile functions saturate
DISTANCE_COUNT = 96


class TailAnalyzer:
    def __init__(self, pooled: PooledParticles, marginalized: MarginalizedTarget | None) -> None:
        self._origin = Origin.from_particles(pooled)
        self._rays, self._unseen_rays = build_rays(self._origin, marginalized)
        support = pooled.posterior.likelihood.observed.support
        self._signs = np.array([sign for sign, bound in ((1, support.high), (-1, support.low)) if np.isinf(bound)])
        self._full_points: dict[Ray, _EvaluatedPoints] = {}

    def find_divergent(self, queries: Rows, centres: Array, scales: Array, left_out_indices: Array | None) -> Array:
        """(order, side, query): whether the moment of the upper and of the lower tail diverges.

        `centres` and `scales` (query,) are robust summaries of the predictive.
        """
        is_divergent = np.zeros((len(ORDERS), 2, len(queries)), dtype=bool)
        layout = self._origin.layout.layout  # its last level is the unseen one
        has_unseen = any(
            len(labels) - 1 in layout.encode_levels(name, queries) for name, labels in layout.levels.items()
        )
        for screened in filter(None, [self._screened, self._screened_unseen if has_unseen else None]):
            log_density, log_integrand, _ = screened.evaluate(queries, centres, scales, left_out_indices)
            is_suspect = (log_integrand[-1].max(axis=0) > MIN_LOG_CONTRIBUTION) & (log_density > -1e3)
            for ray in dict.fromkeys(screened.rays[point] for point in np.flatnonzero(is_suspect.any(axis=1))):
                is_on_ray = np.array([other is ray for other in screened.rays])
                suspects = np.flatnonzero(
                    is_suspect[is_on_ray].any(axis=0) & (is_divergent[0].sum(axis=0) < len(self._signs))
                )
                for start in range(0, len(suspects), 16):
                    chunk = suspects[start : start + 16]
                    left_out = None if left_out_indices is None else left_out_indices[chunk]
                    profile = self._get_full_points(ray).evaluate(
                        queries.take(chunk), centres[chunk], scales[chunk], left_out
                    )
                    is_divergent[..., chunk] |= _test_divergence(*profile)
        return is_divergent

    @cached_property
    def _screened(self) -> _EvaluatedPoints | None:
        return self._select_screening_points(self._rays)

    @cached_property
    def _screened_unseen(self) -> _EvaluatedPoints | None:
        return self._select_screening_points(self._unseen_rays)

    def _select_screening_points(self, rays: list[Ray]) -> _EvaluatedPoints | None:
        selected = []
        for points in evaluate_rays(rays, SCREENING_DISTANCES):
            is_far = points.log_density < SCREENING_LOG_DENSITY
            is_far[-1] = True
            selected.append(points.take(np.unique(is_far.argmax(axis=0))))
        return _EvaluatedPoints(selected, SCREENING_SCORES, self._signs) if selected else None

    def _get_full_points(self, ray: Ray) -> _EvaluatedPoints:
        if ray not in self._full_points:
            end = 2 * MAX_COORDINATE / max(self._origin.scales[ray.indices].min(), 1e-6)
            points = evaluate_rays([ray], np.append(0, np.geomspace(2, end, DISTANCE_COUNT)))
            self._full_points[ray] = _EvaluatedPoints(points, SCORES, self._signs)
        return self._full_points[ray]


class _EvaluatedPoints:
    """Points of rays that have the same number of variants, ready for queries."""

    def __init__(self, points: Sequence[RayPoints], scores: Array, signs: Array) -> None:
        self._points, self._signs = points, signs
        self.rays = [on_ray.ray for on_ray in points for _ in on_ray.coordinates]  # of each point
        variants = [on_ray.get_variants() for on_ray in points]
        coordinates, self._variant_log_priors = np.concatenate([variant for variant, _ in variants]), variants[0][1]
        origin = self.rays[0].origin
        self._evaluator = CoordinateEvaluator(origin.posterior, origin.layout, np.concatenate(coordinates))
        if origin.posterior.likelihood.observed.support.integer:  # a count's quantiles are slow, and follow its mean
            scores = scores[:1]
        self._scores = (signs[:, None] * scores).reshape(-1, 1, 1, 1)
        self._has_extreme_latent: Array | None = None  # no query changes it

    def evaluate(
        self, queries: Rows, centres: Array, scales: Array, left_out_indices: Array | None
    ) -> tuple[Array, Array, Array]:
        """The log density (point, query), the log integrand (order, side, point, query), and where that is valid."""
        shape, conditional = (len(self.rays), len(queries)), self._evaluator.evaluate(queries)
        graph = conditional.graph
        with np.errstate(all="ignore"):
            by_ray = (on_ray.get_log_density(queries, left_out_indices) for on_ray in self._points)
            log_density = np.concatenate([np.broadcast_to(ray, (len(ray), len(queries))) for ray in by_ray])
            targets = graph.evaluate(
                graph.likelihood.draw, conditional.values, dict.fromkeys(graph.noise_draws, self._scores)
            )
            log_weights = np.log(conditional.node_weights) - 0.5 * self._scores**2
            offsets, log_weights = (
                np.broadcast_to(
                    array, (len(self._scores), len(conditional.node_weights), conditional.particle_count, len(queries))
                ).reshape(-1, len(self.rays), len(self._variant_log_priors), len(queries))
                for array in ((targets - centres) / scales, log_weights)
            )
            log_weights = log_weights + self._variant_log_priors[:, None]
            log_magnitudes = np.log(np.abs(offsets)).clip(max=710)
            log_integrand = np.full((len(ORDERS), 2, *shape), -np.inf)
            for sign in self._signs:
                one_sided = np.where(sign * offsets > 0, log_magnitudes, -np.inf)
                for order in ORDERS:
                    terms = np.fmax.reduce(order * one_sided + log_weights, axis=(0, 2))
                    log_integrand[order - 1, (1 - sign) // 2] = terms + log_density
            is_saturated = ((log_magnitudes > MAX_LOG_MAGNITUDE) & (log_weights > -np.inf)).any(axis=(0, 2))
            if self._has_extreme_latent is None:
                self._has_extreme_latent = self._find_extreme_latents(conditional.values)
        return log_density, log_integrand, ~(is_saturated | self._has_extreme_latent[:, None])

    def _find_extreme_latents(self, values: Values) -> Array:
        """(point,): whether a latent has saturated there, and not at the origin."""
        has_extreme = np.zeros(len(self.rays), dtype=bool)
        for node, value in values.items():
            if node.op == "latent" and value.shape[PARTICLE_AXIS] > 1:
                by_point = np.abs(np.log(np.abs(value))).reshape(-1, len(self.rays), len(self._variant_log_priors))
                is_extreme = (by_point[..., 0] > MAX_LOG_MAGNITUDE) & (by_point[:, :1, 0] <= MAX_LOG_MAGNITUDE)
                has_extreme |= is_extreme.any(axis=0)
        return has_extreme


def _test_divergence(log_density: Array, log_integrand: Array, is_valid: Array) -> Array:
    """(order, side, query), from the points of one ray."""
    # A ray ends where it saturates, or stops at the largest coordinate.
    is_moving = np.diff(log_density.clip(-1e20), axis=0, prepend=np.inf) != 0
    last = np.maximum(np.logical_and.accumulate(is_valid & is_moving).sum(axis=0) - 1, 1)
    end, before_end = (log_integrand[:, :, index, np.arange(len(last))] for index in (last, last - 1))
    low, high = RESOLVED_LOG_DENSITIES
    is_resolved = log_density > low
    is_in_tail = is_resolved & ((log_density < high) | ~np.roll(is_resolved, -1, axis=0))
    is_significant = (is_in_tail & (log_integrand > MIN_LOG_CONTRIBUTION)).any(axis=2)
    return is_significant & (end > MIN_LOG_CONTRIBUTION) & (end > before_end - 0.02)
