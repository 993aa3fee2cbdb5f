"""The components of a row: every setting of its finite local latents, times the points of a rule for the others."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import special

from ppl_pfn.density.likelihood import Likelihood
from ppl_pfn.density.simulated import SCORES
from ppl_pfn.interpreter.evaluator import Values
from ppl_pfn.language.builder import get_fixed_size
from ppl_pfn.language.distributions.location_scale import LOG_ROOT_TAU
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.qmc import build_lattice


@dataclass(frozen=True)
class QuadratureRule:
    count: int
    values: Values  # of the enumerated draws, and of the rule's weight
    noise: Values  # of the sampled draws


@functools.lru_cache(maxsize=4)
def build_quadrature_rule(likelihood: Likelihood, quadrature_factor: int) -> QuadratureRule:
    """`quadrature_factor` multiplies the number of points in the rule."""
    if not likelihood.parts:
        return _build_product_rule(likelihood, quadrature_factor)
    # A row belongs to one part, so the parts share the component axis. A shorter rule repeats, with divided weights.
    rules = [_build_product_rule(part, quadrature_factor) for part in likelihood.parts]
    count, values, noise = max(rule.count for rule in rules), Values(), Values()
    weight_nodes = {node.attr: node for node in likelihood.nodes if node.op == "rule_weight"}
    for part_index, rule in enumerate(rules):
        indices = np.arange(count) % rule.count
        values |= {node: value[..., indices, :, :] for node, value in rule.values.items()}
        noise |= {node: value[..., indices, :, :] for node, value in rule.noise.items()}
        if node := weight_nodes.get(part_index):
            values[node] = values.get(node, 0.0) - np.log(np.bincount(indices)[indices, None, None])
    return QuadratureRule(count, values, noise)


def _build_product_rule(likelihood: Likelihood, quadrature_factor: int) -> QuadratureRule:
    ranges = [
        np.arange(draw.support.low, draw.support.high + 1)
        for draw in likelihood.enumerated
        for _ in range(get_fixed_size(draw.shape))
    ]
    points, log_weights = _build_nodes(
        sum(get_fixed_size(draw.shape) for draw in likelihood.quadrature_latents), likelihood, quadrature_factor
    )
    settings = np.stack([axis.ravel() for axis in np.meshgrid(*ranges, np.arange(len(points)), indexing="ij")])
    point = settings[-1].astype(int)
    values = _split_by_draw(settings[:-1], likelihood.enumerated)
    values |= {node: log_weights[point, None, None] for node in likelihood.nodes if node.op == "rule_weight"}
    return QuadratureRule(len(point), values, _split_by_draw(points[point].T, likelihood.quadrature_latents))


def build_trapezoid_nodes(quadrature_factor: int) -> Array:
    """For one local latent. The trapezoid rule converges geometrically on smooth integrands that decay like these."""
    return np.linspace(-5.5, 5.5, 40 * quadrature_factor)


def build_trapezoid_rule(likelihood: Likelihood, points: Array, steps: Array | float) -> QuadratureRule:
    """The rule for one local latent at `points` (component, particle, row), which are `steps` apart."""
    log_weights = np.log(steps) - LOG_ROOT_TAU - 0.5 * points**2
    values = {node: log_weights for node in likelihood.nodes if node.op == "rule_weight"}
    return QuadratureRule(len(points), values, dict.fromkeys(likelihood.quadrature_latents, points))


def build_staggered_rule(likelihood: Likelihood, quadrature_factor: int, particle_count: int) -> QuadratureRule:
    """The rule, shifted differently for each particle: on one grid, narrow distributions would sum to a comb."""
    points = build_trapezoid_nodes(quadrature_factor)[:, None, None]
    step = points[1] - points[0]
    return build_trapezoid_rule(likelihood, points + step * (build_lattice(particle_count, 2)[:, 1:] - 0.5), step)


def _build_nodes(dimensions: int, likelihood: Likelihood, quadrature_factor: int) -> tuple[Array, Array]:
    """Points (point, dimension) and log weights that integrate over standard normal noise."""
    if not dimensions:
        return np.zeros((1, 0)), np.zeros(1)
    if dimensions == 1 and not likelihood.is_likelihood_free:
        points = build_trapezoid_nodes(quadrature_factor)
        return points[:, None], special.log_softmax(-0.5 * points**2)
    count = (64 if dimensions == 1 else 192) * quadrature_factor
    points, log_weights = special.ndtri(build_lattice(count, dimensions)), np.full(count, -np.log(count))
    if likelihood.is_tabulated:
        return np.vstack([SCORES[:, None], points]), np.append(np.full(len(SCORES), -np.inf), log_weights)
    return points, log_weights


def _split_by_draw(table: Array, draws: list[Node]) -> Values:
    """From (scalar, component) to the value of each draw."""
    values, start = {}, 0
    for draw in draws:
        size = get_fixed_size(draw.shape)
        values[draw] = table[start : start + size].reshape(*map(int, draw.shape), -1, 1, 1)
        start += size
    return values
