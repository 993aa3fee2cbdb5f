"""The likelihood of the other latents, with one scalar effect for each level of a category integrated by quadrature.

Given the other latents, the levels are independent. Unlike Laplace's method, this suits any prior, and groups whose few
rows only bound their effect.
"""

import numpy as np
from scipy import special

from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.interpreter.quantile_table import get_quantile_table
from ppl_pfn.language.functions import logsumexp
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.numerics.arrays import Array, get_chunk_slices
from ppl_pfn.targets.posterior import Posterior
from ppl_pfn.targets.symmetry import Symmetry

_POSITIVE_NODES = np.array([0.5, 1.5, 2.7, 4.2, 6.5, 11.0, 20.0, 37.0])
INITIAL_NODES = np.concatenate([-_POSITIVE_NODES[::-1], _POSITIVE_NODES])
BISECTION_ROUNDS, BISECTIONS_PER_ROUND = 7, 4
NODE_COUNT = len(INITIAL_NODES) + BISECTION_ROUNDS * BISECTIONS_PER_ROUND
MAX_LOG_DROP = 8.0  # across one cell; a steeper interpolant could miss the mass beside a step


def find_level_effect(posterior: Posterior) -> Node | None:
    """The largest continuous latent with one item for each level of a category."""
    latents = [node for node in posterior.varying if node.op == "latent" and not node.support.integer]
    effects = [node for node in latents if len(node.shape) == 1 and node.shape[0] in posterior.codes]
    return max(effects, key=lambda node: posterior.layout.indices[node].size, default=None)


class LevelQuadratureTarget:
    """A `MarginalTarget`. Each integrand is interpolated log-linearly between nodes that bisection has placed."""

    symmetry = Symmetry()

    def __init__(self, posterior: Posterior, effect: Node) -> None:
        self._posterior, self.block_indices = posterior, posterior.layout.indices[effect]
        self.hyperparameter_indices = np.delete(np.arange(posterior.dimension), self.block_indices)
        self.dimension = len(self.hyperparameter_indices)
        self.cost = NODE_COUNT * (posterior.cost + 30 * len(self.block_indices))
        has_shared_search = effect.attr.has_expensive_cdf and not any(arg.shape for arg in effect.args)
        is_searched = has_shared_search and not get_quantile_table(effect)
        self._integrand = _SharedQuantilePosterior(posterior, effect) if is_searched else posterior
        levels = posterior.codes[str(effect.shape[0])]
        self._order = np.argsort(levels, kind="stable")
        self._starts = np.searchsorted(levels[self._order], np.arange(len(self.block_indices)))

    def compute_log_likelihood(self, positions: Array) -> Array:
        results = []
        for chunk in get_chunk_slices(len(positions), 2 * len(self._posterior.rows)):
            log_masses = _interpolate(*self._choose_nodes(positions[chunk]))[2]
            results.append(logsumexp(log_masses, -1).sum(axis=(1, 2)))
        return np.concatenate(results) + self._compute_log_factor(positions)

    def _compute_log_factor(self, positions: Array) -> Array:
        """The prior's factor reads no level's effect."""
        complete = np.zeros((len(positions), self._posterior.dimension))
        complete[:, self.hyperparameter_indices] = positions
        return self._posterior.compute_log_factor(complete)

    def sample_conditional(self, positions: Array, noise: Array) -> tuple[Array, Array]:
        return self.sample_joint(positions, noise)[:2]

    def sample_joint(self, positions: Array, noise: Array) -> tuple[Array, Array, Array]:
        """The results of `sample_conditional` and `compute_log_likelihood`, at the cost of the first.

        It inverts each interpolant's CDF. The weights correct the error of the quadrature too.
        """
        complete = np.empty((*noise.shape[:2], self._posterior.dimension))
        complete[..., self.hyperparameter_indices] = positions[:, None]
        log_proposal, log_marginal = np.empty(noise.shape[:2]), np.empty(len(positions))
        for chunk in get_chunk_slices(len(positions), 2 * len(self._posterior.rows) + noise[0].size):
            nodes, log_values = self._choose_nodes(positions[chunk])
            left, rises, log_masses = _interpolate(nodes, log_values)
            totals = logsumexp(log_masses, -1)
            masses, log_marginal[chunk] = np.exp(log_masses - totals), totals.sum(axis=(1, 2))
            cumulative, levels = masses.cumsum(axis=-1), special.ndtr(noise[chunk].mT)  # (particle, level, draw)
            cells = (cumulative[..., None, :-1] < levels[..., None]).sum(axis=-1)
            start, width, left, rise, mass, end = (
                np.take_along_axis(array, cells, -1)
                for array in (nodes, np.diff(nodes), left, rises, masses, cumulative)
            )
            fraction = np.log1p(np.clip(1 - (end - levels) / mass, 0, 1) * np.expm1(rise)) / rise
            effects = start + fraction * width
            complete[chunk][..., self.block_indices] = effects.mT
            log_proposal[chunk] = (left + fraction * rise - _compute_log_prior(effects)).sum(axis=1)
        log_factor = self._compute_log_factor(positions)
        log_proposal += log_factor[:, None]
        complete = self._posterior.symmetry.sort_exchangeable(complete.reshape(-1, self._posterior.dimension))
        log_weights = self._posterior.compute_log_likelihood(complete) - log_proposal.ravel()
        return complete, np.where(np.isfinite(log_weights), log_weights, -np.inf), log_marginal + log_factor

    def _choose_nodes(self, positions: Array) -> tuple[Array, Array]:
        """Sorted nodes (particle, level, node), and the log integrand there."""
        nodes = np.broadcast_to(INITIAL_NODES, (len(positions), len(self.block_indices), len(INITIAL_NODES)))
        log_values = self._compute_log_integrand(positions, nodes)
        for _ in range(BISECTION_ROUNDS):
            widths, densities = np.diff(nodes), np.exp(log_values - log_values.max(axis=-1, keepdims=True))
            # A cell's error is about its mass, times the change of slope at its ends, times its width.
            curvatures = np.abs(np.diff(np.diff(log_values) / widths, prepend=0, append=0))
            relative_errors = np.minimum(np.maximum(curvatures[..., 1:], curvatures[..., :-1]) * widths, 4)
            errors = widths * (np.maximum(densities[..., 1:], densities[..., :-1]) * relative_errors + 1e-200)
            cells = np.argpartition(-errors, BISECTIONS_PER_ROUND)[..., :BISECTIONS_PER_ROUND]
            midpoints = np.take_along_axis(nodes[..., :-1] + widths / 2, cells, -1)
            nodes = np.concatenate([nodes, midpoints], axis=-1)
            log_values = np.concatenate([log_values, self._compute_log_integrand(positions, midpoints)], axis=-1)
            order = nodes.argsort(axis=-1, kind="stable")
            nodes, log_values = (np.take_along_axis(array, order, -1) for array in (nodes, log_values))
        return nodes, log_values

    def _compute_log_integrand(self, positions: Array, nodes: Array) -> Array:
        complete = np.empty((len(positions), nodes.shape[-1], self._posterior.dimension))
        complete[..., self.hyperparameter_indices], complete[..., self.block_indices] = positions[:, None], nodes.mT
        terms = self._integrand.compute_row_log_likelihood(complete.reshape(-1, self._posterior.dimension))
        sorted_terms = np.maximum(terms[:, self._order], -1e30)
        by_level = np.add.reduceat(sorted_terms, self._starts, axis=1)
        return by_level.reshape(len(positions), -1, len(self.block_indices)).mT + _compute_log_prior(nodes)


class _SharedQuantilePosterior(Posterior):
    """Searches once for each distinct quantile of the effect: levels with similar data get the same nodes."""

    def __init__(self, posterior: Posterior, effect: Node) -> None:
        vars(self).update(vars(posterior))
        self._effect, self._parents = effect, find_ancestors(effect.args, posterior.fixed)

    def _create_evaluator(self, positions: Array) -> tuple[Evaluator, Values]:
        evaluator, known = super()._create_evaluator(positions)
        effect, values = self._effect, evaluator.run(self._parents, known)
        noise = evaluator.noise[effect]
        parameters = np.stack([np.broadcast_to(values[arg].ravel(), len(positions)) for arg in effect.args])
        # Adjacent positions differ in the effect alone, so a count of the changes identifies their parameters.
        groups = np.append(0, (parameters[:, 1:] != parameters[:, :-1]).any(axis=0).cumsum())
        keys = groups + 1j * noise[:, 0, :, 0]
        _, first, inverse = np.unique(keys.ravel(), return_index=True, return_inverse=True)
        quantiles = Evaluator({effect: noise.ravel()[first]}).latent(effect, *parameters[:, first % len(positions)])
        return evaluator, values | {effect: quantiles[inverse].reshape(noise.shape)}


def _compute_log_prior(effects: Array) -> Array:
    return -0.5 * (effects**2 + np.log(2 * np.pi))


def _interpolate(nodes: Array, log_values: Array) -> tuple[Array, Array, Array]:
    """For each cell: the log interpolant at its left end, its rise across the cell, and the log of its integral."""
    rises = np.diff(log_values).clip(-MAX_LOG_DROP, MAX_LOG_DROP)
    rises = np.where(np.abs(rises) < 1e-9, 1e-9, rises)
    left = np.maximum(log_values[..., 1:], log_values[..., :-1]) - np.maximum(rises, 0)
    return left, rises, left + np.log(np.diff(nodes) * np.expm1(rises) / rises)
