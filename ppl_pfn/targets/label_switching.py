"""Finds exchangeable labels, such as those of mixture components: the graph proposes them, and evaluation confirms."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ppl_pfn.language.distributions.vector import Dirichlet
from ppl_pfn.language.graph import Node
from ppl_pfn.language.support import UNIT
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.targets.posterior import Posterior
from ppl_pfn.targets.symmetry import ExchangeableGroup, Symmetry

MAX_LABEL_COUNT, MAX_CANDIDATE_COUNT = 10, 48
PROBE_COUNT = 16


def find_label_symmetry(posterior: Posterior, positions: Array | None = None) -> Symmetry:
    """A group of coordinates whose permutation changes neither the prior nor the likelihood at `positions`.

    By default they are prior draws. Under a vague prior the likelihood can be flat there, so only posterior draws
    give a conclusive result.
    """
    if not posterior.structure.may_have_labels or posterior.symmetry.groups:
        return Symmetry()
    if not (candidates := list(itertools.islice(_propose_groups(posterior), MAX_CANDIDATE_COUNT))):
        return Symmetry()
    if positions is None:
        positions = np.random.default_rng(0).standard_normal((PROBE_COUNT, posterior.dimension))
        positions *= np.geomspace(0.5, 4, PROBE_COUNT)[:, None]
    values = posterior.compute_log_likelihood(positions)
    if not (is_valid := values > -1e15).any():
        return Symmetry()
    probes, values = positions[is_valid], values[is_valid]
    swaps = [np.array([1, 0, *range(2, len(group.indices))]) for group in candidates]
    # One evaluation, of every candidate at one probe, rules out nearly all of them.
    swapped = [group.permute(probes[:1], swap[None]) for group, swap in zip(candidates, swaps, strict=True)]
    is_plausible = np.isclose(posterior.compute_log_likelihood(np.concatenate(swapped)), values[0], 1e-9, 1e-6)
    for group, swap in itertools.compress(zip(candidates, swaps, strict=True), is_plausible):
        cycle = np.roll(np.arange(len(group.indices)), 1)
        if all(  # these two generate every permutation
            np.allclose(posterior.compute_log_likelihood(group.permute(probes, order[None])), values, 1e-9, 1e-6)
            for order in (swap, cycle)
        ):
            return Symmetry((group,))
    return Symmetry()


def _propose_groups(posterior: Posterior) -> Iterator[ExchangeableGroup]:
    """Vectors of one length, and scalars with one prior, in subsets of decreasing size."""
    indices, structure = posterior.layout.indices, posterior.structure
    latents = [node for node in posterior.varying if node in indices and not node.support.integer]
    latents.sort(key=lambda node: node not in structure.location_latents)  # locations separate the labels best
    by_length, by_prior = defaultdict[int, list[Array]](list), defaultdict[object, list[Node]](list)
    simplices = defaultdict[int, list[tuple[tuple[int, ...], float]]](list)
    for node in latents:
        if isinstance(node.attr, Dirichlet) and len(node.shape) == 1:
            if (concentration := posterior.fixed.get(node.args[0])) is not None and not np.ptp(concentration):
                simplices[len(concentration)].append((tuple(indices[node].tolist()), float(concentration.min())))
        elif not node.shape:
            by_prior[node.attr, *(arg.attr if arg.op == "constant" else arg for arg in node.args)].append(node)
        elif isinstance(length := node.shape[0], int) and indices[node].size:
            by_length[length].append(indices[node].reshape(length, -1))
    for nodes in by_prior.values():
        flat = np.array([indices[node] for node in nodes])
        by_length[len(nodes)].append(flat[:, None])
        if len(nodes) in (4, 6):  # two labels with several parameters each, declared in either order
            by_length[2] += [flat.reshape(2, -1), flat.reshape(-1, 2).T]
    weights = [indices[node].reshape(1) for node in latents if not node.shape and node.support.is_within(UNIT)]
    for length, blocks in by_length.items():
        for size in range(len(blocks), 0, -1) if 2 <= length <= MAX_LABEL_COUNT else ():
            for subset in itertools.combinations(blocks, size):
                members = np.concatenate(subset, axis=1)
                if len(np.unique(members)) == members.size:
                    if simplices[length]:
                        yield ExchangeableGroup(members, simplices=tuple(simplices[length]))
                    yield ExchangeableGroup(members)
                    if length == 2:
                        yield from (ExchangeableGroup(members, index) for index in weights if index not in members)
