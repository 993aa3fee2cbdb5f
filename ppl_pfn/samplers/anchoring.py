"""Starts that put the location of a peak, a step or a mixture component on an observed row, as k-means++ does."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.samplers.initialization import Probes, take_profile_step
from ppl_pfn.targets.posterior import Posterior
from ppl_pfn.targets.structure import Residual

MAX_ANCHORED_COUNT = 12
RESET_PROBABILITY = 0.65
MIN_SCALE_FRACTION = 0.04  # of the observations' sd, for a component's initial scale
_POSITIVE_KNOTS = np.concatenate([np.geomspace(1e-7, 0.02, 12), np.linspace(0.04, 5, 125), np.geomspace(5.5, 1e3, 24)])
KNOTS = np.concatenate([-_POSITIVE_KNOTS[::-1], _POSITIVE_KNOTS])

type Equation = tuple[Sequence[Node], Callable[[Values], Array]]  # nodes, and a function of them for each row


def find_anchored_starts(
    posterior: Posterior, mode: Array, candidate_count: int, count: int, rng: np.random.Generator
) -> tuple[Array, Probes]:
    """The best `count` candidates, and all of them. Half of the rows are those that `mode` fits worst."""
    structure, dimension = posterior.structure, posterior.dimension
    worst = np.argsort(posterior.compute_row_log_likelihood(mode[None])[0])[: candidate_count // 3]
    rows = np.concatenate([worst, rng.permutation(len(posterior.rows))[: len(worst)]])
    subset = Posterior(posterior.likelihood, posterior.rows.take(rows), posterior.resolution, posterior.layout)
    locations = _solve(subset, mode, [(item.nodes, partial(_compute_residual, item)) for item in structure.residuals])
    if not len(indices := np.flatnonzero(~np.isnan(locations).all(axis=0))):
        return np.zeros((0, dimension)), Probes.create_empty(dimension)
    # A candidate moves one coordinate to a row, all to the same row, or each to a different row.
    kind_count = 3 if len(indices) > 1 else 1
    kinds, chosen = np.arange(candidate_count) % kind_count, np.arange(candidate_count) // kind_count % len(rows)
    chosen_rows = np.where(
        kinds[:, None] == 2, rng.integers(len(rows), size=(candidate_count, dimension)), chosen[:, None]
    )
    anchors = np.take_along_axis(locations, chosen_rows, axis=0)
    is_moved = (kinds[:, None] > 0) | (rng.choice(indices, (candidate_count, 1)) == np.arange(dimension))
    is_anchored = is_moved & ~np.isnan(anchors)

    # The mode's widths, weights and scales can be those of a missing peak or an empty component, so most are reset.
    latents = [*structure.nonlinear_latents, *structure.find_latents([posterior.likelihood.log_weight])]
    is_redrawn = np.isin(np.arange(dimension), structure.get_scalar_indices(latents, MAX_ANCHORED_COUNT))
    resets = np.where(is_redrawn, 0.8 * rng.standard_normal(anchors.shape), mode)
    fractions = MIN_SCALE_FRACTION ** rng.random(len(rows))
    scales = _solve(
        subset,
        mode,
        [
            ([item.scale, item.observed], partial(_compare_scale, item, fractions))
            for item in structure.residuals
            if item.scale
        ],
    )
    resets = np.where(np.isnan(scales[chosen]), resets, scales[chosen])
    resets[:, indices] = mode[indices]
    candidates = np.where(
        is_anchored, anchors, np.where(rng.random((candidate_count, 1)) < RESET_PROBABILITY, resets, mode)
    )

    probes, _ = take_profile_step(posterior, candidates, is_anchored)
    order = np.argsort(-probes.peak_log_densities)
    best = [order[kinds[order] == kind][: -(-count // kind_count)] for kind in range(kind_count)]
    return probes.positions[np.concatenate(best)], probes


def _get_observed(residual: Residual, values: Values) -> Array:
    return np.log(values[residual.observed]) if residual.is_logarithmic else values[residual.observed]


def _compute_residual(residual: Residual, values: Values) -> Array:
    return _get_observed(residual, values) - (values[residual.location] if residual.location else 0)


def _compare_scale(residual: Residual, fractions: Array, values: Values) -> Array:
    assert residual.scale
    return np.log(values[residual.scale] / (fractions * _get_observed(residual, values).std(axis=-1, keepdims=True)))


def _solve(posterior: Posterior, mode: Array, equations: Sequence[Equation]) -> Array:
    """(row, dimension): the value of each coordinate that alone makes the first equation that it can 0, or NaN."""
    structure, roots = posterior.structure, np.full((len(posterior.rows), posterior.dimension), np.nan)
    solved: set[int] = set()
    for nodes, compute in equations:
        for index in structure.get_scalar_indices(structure.find_latents(nodes), MAX_ANCHORED_COUNT).tolist():
            if index not in solved and len(solved) < MAX_ANCHORED_COUNT:
                positions = np.where(np.arange(posterior.dimension) == index, KNOTS[:, None], mode)
                evaluator = Evaluator(posterior.quadrature_rule.noise | posterior.layout.unpack(positions))
                values = compute(evaluator.run(find_ancestors(nodes, posterior.fixed), posterior.fixed))
                roots[:, index] = _interpolate_roots(values, len(posterior.rows))
                solved |= set() if np.isnan(roots[:, index]).all() else {index}
    return roots


def _interpolate_roots(values: Array, row_count: int) -> Array:
    """(row,), from `values` (..., knot, row). Of the items, the one that changes sign nearest 0 counts."""
    values = np.broadcast_to(values.reshape(-1, *values.shape[-2:]), (values[..., 0, 0].size, len(KNOTS), row_count))
    costs = np.where(values[:, 1:] * values[:, :-1] < 0, np.abs(KNOTS[1:, None]), np.inf)
    items, knots = np.unravel_index(costs.reshape(-1, row_count).argmin(axis=0), costs.shape[:2])
    left, right = (values[items, knots + side, np.arange(row_count)] for side in (0, 1))
    return np.where(left * right < 0, KNOTS[knots] + np.diff(KNOTS)[knots] * left / (left - right), np.nan)
