"""Permutation symmetries. A posterior has a copy of each mode for each permutation; samplers keep to the sorted one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ppl_pfn.language.distributions.vector import Dirichlet
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class ExchangeableGroup:
    indices: Array  # (member, parameter); members are sorted by their first parameter
    # Coordinates that change sign when two members swap, such as the mixing weight of two components.
    negated: Array = field(default_factory=lambda: np.zeros(0, dtype=int))
    # Symmetric Dirichlet latents over the members: their coordinates, and their concentration.
    simplices: tuple[tuple[tuple[int, ...], float], ...] = ()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ExchangeableGroup):
            return False
        has_same_weights = np.array_equal(self.negated, other.negated) and self.simplices == other.simplices
        return np.array_equal(self.indices, other.indices) and has_same_weights

    def __hash__(self) -> int:
        return hash(self.indices.tobytes())

    def permute(self, positions: Array, order: Array) -> Array:
        """`order` has the axes (..., member), and `positions` has (..., dimension)."""
        permuted = positions.copy()
        permuted[..., self.indices] = np.take_along_axis(positions[..., self.indices], order[..., None], axis=-2)
        if len(self.negated):
            permuted[..., self.negated] *= 1 - 2 * order[..., :1]
        for indices, concentration in self.simplices:
            permuted[..., indices[:-1]] = _permute_simplex(positions[..., indices], concentration, order)
        return permuted


def _permute_simplex(noise: Array, concentration: float, order: Array) -> Array:
    """Stick breaking treats the items unequally, so the simplex is permuted, and its noise is found again."""
    size, dirichlet = noise.shape[-1], Dirichlet()
    concentrations, order = np.full((size, 1, 1, 1), concentration), np.broadcast_to(order, noise.shape)
    result, is_moved = noise[..., :-1].copy(), (order != np.arange(size)).any(axis=-1)
    with np.errstate(all="ignore"):
        simplex = dirichlet.transform_standard_normal(noise[is_moved].T[:, None, :, None], concentrations)
        simplex = np.take_along_axis(simplex, order[is_moved].T[:, None, :, None], axis=0)
        result[is_moved] = dirichlet.compute_noise(simplex, concentrations)[:, 0, :, 0].T.clip(-37, 37)
    return result


@dataclass(frozen=True)
class Symmetry:
    groups: tuple[ExchangeableGroup, ...] = ()

    @property
    def log_permutation_count(self) -> float:
        return sum(math.lgamma(len(group.indices) + 1) for group in self.groups)

    def sort_exchangeable(self, positions: Array) -> Array:
        for group in self.groups:
            positions = group.permute(positions, positions[..., group.indices[:, 0]].argsort(axis=-1))
        return positions

    def permute_exchangeable(self, positions: Array, rng: np.random.Generator) -> Array:
        """A uniformly random copy of each position."""
        for group in self.groups:
            positions = group.permute(positions, rng.random((*positions.shape[:-1], len(group.indices))).argsort(-1))
        return positions

    def mask_unsorted(self, positions: Array, log_likelihood: Array) -> Array:
        for group in self.groups:
            is_sorted = (np.diff(positions[:, group.indices[:, 0]]) >= 0).all(axis=1)
            log_likelihood = np.where(is_sorted, log_likelihood, -1e300)
        return log_likelihood


def find_sort_symmetry(nodes: Sequence[Node], indices: Mapping[Node, Array]) -> Symmetry:
    """Vectors of independent draws that the likelihood's `nodes` use only through `sort`."""
    unsorted = {arg for node in nodes if node.op != "sort" for arg in node.args}
    vectors = [
        node
        for node in nodes
        if node in indices and node not in unsorted and len(node.shape) == 1 and not any(a.shape for a in node.args)
    ]
    return Symmetry(tuple(ExchangeableGroup(indices[node][:, None]) for node in vectors))
