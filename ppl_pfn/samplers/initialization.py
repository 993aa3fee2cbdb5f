"""Starts for the mode search: from the prior, and from the data, for the modes that no prior draw comes near."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ppl_pfn.numerics.arrays import Array, zero_non_finite
from ppl_pfn.numerics.arrowhead import BlockArrowheadMatrix, PrecisionCholesky
from ppl_pfn.samplers.mode_search import Modes, compute_log_density, factorize, search_line
from ppl_pfn.samplers.weights import WeightedParticles
from ppl_pfn.targets.base import DifferentiableTarget, Target
from ppl_pfn.targets.batched import TargetBatch

WEAK_PRIOR_WEIGHT = 1e-6
MIN_STEP_GAIN, MIN_TOTAL_GAIN = 0.5, 2.0  # in log likelihood, of the ascent under the weak prior
MAX_ASCENT_STEPS = 12
MAX_SCANNED_COUNT, MAX_SCANNED_VECTOR_SIZE = 8, 6
TAIL_SCORES = np.array([2.3, 3.5, 5.5])  # in sds of the Laplace approximation
PROFILE_STEP_LENGTHS = np.array([1.0, 0.3])[:, None]


@dataclass(frozen=True, eq=False)
class Probes:
    """Positions at which a search has evaluated the likelihood."""

    positions: Array
    log_likelihood: Array
    peak_log_densities: Array  # of the conditional mode that a position was drawn around, or else its own

    @staticmethod
    def from_values(positions: Array, log_likelihood: Array) -> Probes:
        return Probes(positions, log_likelihood, compute_log_density(log_likelihood, positions))

    @staticmethod
    def create_empty(dimension: int) -> Probes:
        return Probes.from_values(np.zeros((0, dimension)), np.zeros(0))

    def __getitem__(self, index: Array) -> Probes:
        return Probes(self.positions[index], self.log_likelihood[index], self.peak_log_densities[index])

    def __add__(self, other: Probes) -> Probes:
        return Probes(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


def find_prior_starts(target: Target, pilot: WeightedParticles, count: int, rng: np.random.Generator) -> Array:
    """The best prior draws, and the best of some near the prior's median, where the truth lies under a vague prior."""
    central = pilot.positions[: 8 * count]
    central = central * 10 ** rng.uniform(-3, -0.5, (len(central), 1))
    central = central[np.argsort(-target.compute_log_likelihood(central))[: count // 3]]
    return np.concatenate([pilot.positions[np.argsort(-pilot.log_weights)[: count - len(central)]], central])


def find_likelihood_starts(batch: TargetBatch, modes: Mapping[int, Modes]) -> dict[int, Array]:
    """Each data set's maximum likelihood estimate, by ascent from its best mode, if it fits much better than that does.

    A prior far from the data makes a mode in which a large noise scale absorbs the conflict.
    """
    dataset_indices, active = np.array([*modes]), np.arange(len(modes))
    positions = np.stack([found.positions[0] for found in modes.values()])
    gradient = np.concatenate([found.best_gradient for found in modes.values()])
    fisher = BlockArrowheadMatrix.concatenate([found.best_fisher for found in modes.values()])
    initial = np.array([found.log_densities[0] for found in modes.values()]) + 0.5 * (positions**2).sum(axis=1)
    log_likelihood = initial.copy()
    for _ in range(MAX_ASCENT_STEPS):
        precision = factorize(fisher.scale(1 / WEAK_PRIOR_WEIGHT))
        whitened = precision.whiten_gradient((gradient / WEAK_PRIOR_WEIGHT - positions[active])[:, None])
        is_active = 0.5 * WEAK_PRIOR_WEIGHT * (whitened[:, 0] ** 2).sum(axis=1) > MIN_STEP_GAIN
        if not len(active := active[is_active]):
            break
        target, steps = batch.select(dataset_indices[active]), precision.unwhiten(whitened)[is_active, 0]
        trials, values = search_line(target, positions[active], steps, np.full(len(active), np.inf), WEAK_PRIOR_WEIGHT)
        is_improved = values > log_likelihood[active] + MIN_STEP_GAIN / 2
        if not len(active := active[is_improved]):
            break
        positions[active], log_likelihood[active] = trials[is_improved], values[is_improved]
        _, gradient, fisher = batch.select(dataset_indices[active]).compute_value_grad_fisher(positions[active])
    is_start = log_likelihood > initial + MIN_TOTAL_GAIN
    return {index: positions[offset : offset + is_start[offset]] for offset, index in enumerate(modes)}


def build_scan_grids(modes: Modes, indices: Array, point_count: int, is_wide: bool) -> Array:
    """(line, point) for the coordinates `indices`: over the prior, and in the tails of the best mode.

    A grid that `is_wide` also approaches the prior's median geometrically, and goes far into its tails.
    """
    sds = modes.compute_best_sds(indices)
    tails = modes.positions[0, indices, None] + sds[:, None] * np.concatenate([-TAIL_SCORES, TAIL_SCORES])
    extremes = np.append(np.geomspace(1e-4, 0.1, max(point_count // 10, 2)), [8, 16]) if is_wide else np.zeros(0)
    grid = np.concatenate([np.linspace(-1, 1, point_count) * (4.5 + is_wide), extremes, -extremes])
    return np.sort(np.concatenate([np.tile(grid, (len(indices), 1)), tails.clip(-1e3, 1e3)], axis=1), axis=1)


def scan_axes(
    target: DifferentiableTarget, origins: Array, indices: Array, grids: Array, rng: np.random.Generator | None = None
) -> tuple[Array, Probes]:
    """The local maxima of the density along coordinate `indices[i]` through `origins[i]`, by decreasing density.

    Also returns all the points. With `rng` it is a profile: at each point the other coordinates take one Newton step,
    and are also drawn once from their conditional Laplace approximation, which shows where a ridge widens.
    """
    lines = np.repeat(origins[:, None], grids.shape[1], axis=1)
    is_scanned = np.broadcast_to((np.arange(target.dimension) == indices[:, None])[:, None], lines.shape)
    lines = np.where(is_scanned, grids[..., None], lines).reshape(-1, target.dimension)
    if rng:
        probes, precision = take_profile_step(target, lines, is_scanned.reshape(lines.shape))
        draws = probes.positions + precision.unwhiten(rng.standard_normal((len(lines), 1, target.dimension)))[:, 0]
        draws = target.symmetry.sort_exchangeable(zero_non_finite(draws))
        log_likelihood = target.compute_log_likelihood(draws)
        # A draw far below its expected density shows that the conditional is not Gaussian.
        peaks = np.minimum(probes.peak_log_densities, compute_log_density(log_likelihood, draws) + target.dimension / 2)
        probes += Probes(draws, log_likelihood, peaks)
    else:
        probes = Probes.from_values(lines, target.compute_log_likelihood(lines))
    densities = np.full((len(grids), grids.shape[1] + 2), -np.inf)
    densities[:, 1:-1] = probes.peak_log_densities[: len(lines)].reshape(grids.shape)
    is_peak = (densities[:, 1:-1] > densities[:, :-2]) & (densities[:, 1:-1] >= densities[:, 2:])
    # A peak at one of the two grid points around an origin is the mode that is already known.
    ranks = (grids < origins[np.arange(len(origins)), indices, None]).sum(axis=1, keepdims=True) - np.arange(
        grids.shape[1]
    )
    maxima = probes[np.flatnonzero(is_peak & ((ranks < 0) | (ranks > 1)))]
    return maxima.positions[np.argsort(-maxima.peak_log_densities)], probes


def take_profile_step(
    target: DifferentiableTarget, positions: Array, is_fixed: Array
) -> tuple[Probes, PrecisionCholesky]:
    """One Fisher scoring step in the coordinates that are not fixed, where it raises the density; and its precision."""
    _, gradient, fisher = target.compute_value_grad_fisher(positions)
    is_fixed = is_fixed | ~fisher.sparsity.seed_vectors.any(axis=0)  # a discontinuous coordinate has no derivative
    precision = PrecisionCholesky(fisher.add_diagonal(1e10 * is_fixed * (1 + fisher.get_diagonal())))
    steps = precision.unwhiten(precision.whiten_gradient(((gradient - positions) * ~is_fixed)[:, None]))
    offsets = (np.append(PROFILE_STEP_LENGTHS, [[0]], axis=0) * zero_non_finite(steps)).clip(-3, 3)
    trials = target.symmetry.sort_exchangeable(positions[:, None] + offsets).reshape(-1, target.dimension)
    probes = Probes.from_values(trials, target.compute_log_likelihood(trials))
    best = probes.peak_log_densities.reshape(len(positions), -1).argmax(axis=1)
    return probes[np.arange(len(positions)) * offsets.shape[1] + best], precision
