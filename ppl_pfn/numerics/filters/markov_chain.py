"""The forward algorithm of a finite Markov chain: on probabilities where that is safe, and else on their logarithms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.filters.prefix_scan import scan_prefixes

MAX_SCAN_WORK = 4000  # states cubed, times particles; with more, one step outweighs the interpreter's overhead
MIN_MIXING = 1e-100  # if every state reaches a likely one this easily, what underflows is negligible


def sum_logarithms(log_terms: Array, axis: int | tuple[int, ...] = 0) -> Array:
    """logsumexp, without `axis`."""
    top = np.maximum(log_terms.max(axis=axis, keepdims=True), -1e300)
    return np.log(np.exp(log_terms - top).sum(axis=axis)) + top.squeeze(axis)


@dataclass(frozen=True)
class Arithmetic:
    """A representation of probabilities."""

    encode: Callable[[Array], Array]  # from logarithms
    decode: Callable[[Array], Array]
    multiply: Callable[[Array, Array], Array]
    divide: Callable[[Array, Array], Array]
    sum: Callable[[Array, int | tuple[int, ...]], Array]
    multiply_matrices: Callable[[Array, Array], Array]  # (i, j, *batch) and (j, k, *batch)

    def normalize(self, terms: Array, axis: int | tuple[int, ...] = 0) -> Array:
        """`axis` holds the first axes."""
        return self.divide(terms, self.sum(terms, axis))

    def sum_groups(self, terms: Array, members: Array) -> Array:
        """Over the first axis. `members` is from `list_members`."""
        if members.size == len(terms) and np.array_equal(members.ravel(), np.arange(len(terms))):
            gathered = terms.reshape(*members.shape, *terms.shape[1:])
        else:
            gathered = terms[members]
            gathered[members < 0] = self.encode(np.array(-np.inf))
        return gathered[0] if len(gathered) == 1 else self.sum(gathered, 0)


PROBABILITIES = Arithmetic(
    np.exp, np.log, np.multiply, np.divide, np.add.reduce, partial(np.einsum, "ij...,jk...->ik...")
)
LOGARITHMS = Arithmetic(
    np.asarray, np.asarray, np.add, np.subtract, sum_logarithms, lambda a, b: sum_logarithms(a[:, :, None] + b, 1)
)


def is_mixing(steps: Array) -> bool:
    """Whether `PROBABILITIES` can filter these `steps`, whose largest emission in each row is 1."""
    return not (steps.min(axis=0).max(axis=0) < MIN_MIXING).any()


def filter_chain(steps: Array, arithmetic: Arithmetic) -> Array:
    """p(state before each row | earlier rows) as (state, particle, row). The chain starts in state 0.

    `steps` (state, next state, particle, row) is p(row, next state | state), up to a factor for each row.
    """
    return _scan_chain(np.where(np.arange(len(steps)) == 0, 0.0, -np.inf), steps, arithmetic)


def filter_backwards(steps: Array, arithmetic: Arithmetic) -> Array:
    """p(later rows | state after each row) as (state, particle, row), up to a factor for each row."""
    return _scan_chain(np.zeros(len(steps)), steps.swapaxes(0, 1)[..., ::-1], arithmetic)[..., ::-1]


def list_members(groups: Array, group_count: int) -> Array:
    """(member, group): the indices of the items in each group, padded with -1."""
    order = np.argsort(groups, kind="stable")
    ranks = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    members = np.full((ranks.max() + 1, group_count), -1)
    members[ranks, groups[order]] = order
    return members


def sample_categories(log_weights: Array, rng: np.random.Generator) -> Array:
    """An index along the first axis, for each item of the others."""
    with np.errstate(all="ignore"):
        cumulative = np.exp(log_weights - log_weights.max(axis=0)).cumsum(axis=0)
    return (cumulative[:-1] < (1 - rng.random(cumulative.shape[1:])) * cumulative[-1]).sum(axis=0)


def _scan_chain(log_start: Array, steps: Array, arithmetic: Arithmetic) -> Array:
    def multiply(left: Array, right: Array) -> Array:
        return arithmetic.normalize(arithmetic.multiply_matrices(left, right), (0, 1))

    state_count, _, particle_count, _ = steps.shape
    start = np.repeat(arithmetic.encode(log_start)[None, :, None], particle_count, axis=2)
    is_composed = state_count**3 * particle_count <= MAX_SCAN_WORK
    return scan_prefixes(start, steps, multiply, multiply if is_composed else None)[0]
