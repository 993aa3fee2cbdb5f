"""The modes of a posterior, by Fisher scoring from several starts at once."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ppl_pfn.numerics.arrays import Array, zero_non_finite
from ppl_pfn.numerics.arrowhead import BlockArrowheadMatrix, PrecisionCholesky
from ppl_pfn.targets.base import DifferentiableTarget
from ppl_pfn.targets.batched import MAX_BATCHED_COST, MAX_BATCHED_DIMENSION, TargetBatch
from ppl_pfn.utils.work import must_stop

# The trial steps of a line search: a multiple of the Newton step, and a bound on each coordinate in prior sds.
STEP_LENGTHS = np.array([1, 0.5, 0.15, 0.02, 0.001, 2.5, 1])[:, None]
STEP_BOUNDS = np.array([3, 3, 3, 3, 3, 3, 1e4])[:, None]
SHORT_STEP_BOUNDS = np.array([0.7, 0.1])[:, None]  # these keep the direction, which clipping does not
MIN_STAGED_COST = (
    MAX_BATCHED_COST  # below this, a second call of the target costs more than the trials that it can save
)
SUFFICIENT_GAIN = 0.35  # of the squared Newton decrement; a quadratic log density gains 0.5
DECREMENT_TOLERANCE = 0.01  # of the squared Newton decrement: twice the gain in log density of one more step
MERGE_DISTANCE = 1.0  # squared, in posterior sds
MAX_MERGE_DECREMENT = 50.0
MAX_LOG_MASS_GAP = 14.0  # a mode with less mass than this below the best is dropped
MAX_MODE_COUNT = 64
MIN_MODE_MASS = 3e-5  # below this fraction, even a distant mode hardly changes a latent's variance
MAX_MINOR_MODE_MASS = 0.02
MIN_MINOR_MODE_DISTANCE = 100.0  # squared, in sds of the best mode


@dataclass(frozen=True)
class Modes:
    positions: Array  # (mode, dimension), by decreasing mass
    precision: PrecisionCholesky
    log_densities: Array  # (mode,)
    agreement: float  # the fraction of the starts that reached the first mode
    best_gradient: Array  # (1, dimension): of the log likelihood at the first mode
    best_fisher: BlockArrowheadMatrix

    @property
    def log_masses(self) -> Array:
        """By Laplace's method."""
        return self.log_densities - self.precision.log_determinant

    @property
    def log_evidence(self) -> float:
        return float(np.logaddexp.reduce(self.log_masses))

    def compute_best_sds(self, indices: Array) -> Array:
        """Of the coordinates `indices`, under the Laplace approximation at the first mode."""
        axes = (np.arange(self.positions.shape[1]) == indices[:, None]) * np.ones((len(self.positions), 1, 1))
        return np.linalg.norm(self.precision.whiten_gradient(axes)[0], axis=-1)

    @property
    def is_multimodal(self) -> bool:
        return int(np.count_nonzero(self.log_masses > self.log_evidence + np.log(MIN_MODE_MASS))) > 1

    @property
    def has_minor_modes(self) -> bool:
        """Whether a distant mode of little mass may hold much of a latent's variance."""
        masses = np.exp(self.log_masses - self.log_evidence)
        distances = (self.precision.whiten(self.positions - self.positions[:, None])[0] ** 2).sum(axis=-1)
        is_minor = (masses > MIN_MODE_MASS) & (masses < MAX_MINOR_MODE_MASS)
        return bool((is_minor & (distances > MIN_MINOR_MODE_DISTANCE)).any())


def compute_log_density(log_likelihood: Array, positions: Array) -> Array:
    return log_likelihood - 0.5 * (positions**2).sum(axis=-1)


def find_modes(target: DifferentiableTarget, starts: Array, max_iterations: int) -> Modes:
    return find_modes_by_dataset(TargetBatch([target]), {0: starts}, max_iterations)[0]


def find_modes_by_dataset(batch: TargetBatch, starts: Mapping[int, Array], max_iterations: int) -> dict[int, Modes]:
    """`starts` has increasing data set indices as its keys. Only searches on the same data set can merge."""
    if not starts:
        return {}
    sizes = np.array([len(dataset_starts) for dataset_starts in starts.values()])
    dataset_indices, ends = np.repeat([*starts], sizes), sizes.cumsum()
    # (search, peer): the searches on the same data set, padded with the last of them.
    peers = (ends - sizes).repeat(sizes)[:, None] + np.arange(sizes.max())
    is_peer = peers < ends.repeat(sizes)[:, None]
    peers = np.where(is_peer, peers, ends.repeat(sizes)[:, None] - 1)
    target = batch.select(dataset_indices)
    positions = target.symmetry.sort_exchangeable(np.concatenate([*starts.values()]))
    active, start_counts = np.arange(len(positions)), np.ones(len(positions))
    with np.errstate(all="ignore"):
        log_likelihood, gradient, fisher = target.compute_value_grad_fisher(positions)
        log_densities = compute_log_density(log_likelihood, positions)
        for _ in range(max_iterations):
            current, precision, active_peers = positions[active], factorize(fisher[active]), peers[active]
            whitened = precision.whiten_gradient((gradient[active] - current)[:, None])
            decrements = (whitened[:, 0] ** 2).sum(axis=1)
            offsets = precision.whiten(positions[active_peers] - current[:, None])
            # A search also joins a higher one that its short Newton step would reach.
            is_reached = ((offsets - whitened) ** 2).sum(axis=-1) < MERGE_DISTANCE
            is_reached &= (decrements < MAX_MERGE_DECREMENT)[:, None]
            is_reached &= log_densities[active_peers] > log_densities[active, None]
            is_near = (((offsets**2).sum(axis=-1) < MERGE_DISTANCE) | is_reached) & is_peer[active]
            _merge_searches(active, active_peers, is_near, log_densities, start_counts)
            is_active = (decrements > DECREMENT_TOLERANCE) & (start_counts[active] > 0)
            if not is_active.any() or must_stop():
                break
            active = active[is_active]
            steps = precision.unwhiten(whitened)[is_active, 0]
            sufficient = log_densities[active] + SUFFICIENT_GAIN * decrements[is_active]
            target = batch.select(dataset_indices[active])
            trials, trial_densities = search_line(target, current[is_active], steps, sufficient)
            is_improved = trial_densities > log_densities[active] + 1e-4
            if not is_improved.any():
                break
            active = active[is_improved]
            positions[active], log_densities[active] = trials[is_improved], trial_densities[is_improved]
            scales = (1 + np.abs(fisher[active].get_diagonal())) ** -0.5
            target = batch.select(dataset_indices[active])
            _, gradient[active], fisher[active] = target.compute_value_grad_fisher(positions[active], scales)
        return {
            index: _collect_modes(
                positions[span], gradient[span], fisher[span], log_densities[span], start_counts[span]
            )
            for index, span in zip(starts, map(slice, ends - sizes, ends, strict=True), strict=True)
        }


def factorize(fisher: BlockArrowheadMatrix) -> PrecisionCholesky:
    """Each matrix's factor is the same, to the last bit, whichever data sets share the batch."""
    return PrecisionCholesky(fisher, is_batch_invariant=fisher.sparsity.dimension <= MAX_BATCHED_DIMENSION)


def search_line(
    target: DifferentiableTarget, positions: Array, steps: Array, sufficient: Array, prior_weight: float = 1.0
) -> tuple[Array, Array]:
    """The best trial along each of `steps`, and its log density with the log prior times `prior_weight`.

    An expensive target accepts the Newton step, with no other trial, where that reaches the log density `sufficient`.
    """
    steps = zero_non_finite(steps)[:, None]
    short = SHORT_STEP_BOUNDS * steps / np.maximum(np.abs(steps).max(axis=-1, keepdims=True), 1)
    offsets = np.concatenate([(STEP_LENGTHS * steps).clip(-STEP_BOUNDS, STEP_BOUNDS), short], axis=1)
    trials = target.symmetry.sort_exchangeable(positions[:, None] + offsets)
    values, is_needed = -0.5 * prior_weight * (trials**2).sum(axis=-1), np.ones(trials.shape[:2], dtype=bool)
    if target.cost > MIN_STAGED_COST:
        values[:, 0] += target.compute_log_likelihood(trials[:, 0])
        is_done = values[:, 0] > sufficient
        is_needed[:, 0], is_needed[is_done], values[is_done, 1:] = False, False, -np.inf
    if is_needed.any():
        values[is_needed] += target.compute_log_likelihood(trials[is_needed])
    return trials[np.arange(len(trials)), values.argmax(axis=1)], values.max(axis=1)


def _merge_searches(active: Array, peers: Array, is_near: Array, log_densities: Array, start_counts: Array) -> None:
    """Searches that meet continue as the highest, which takes their `start_counts`. `is_near` is (active, peer)."""
    is_near = is_near & (start_counts[peers] > 0)
    for index in np.flatnonzero(is_near.sum(axis=1) > 1).tolist():
        if start_counts[active[index]]:
            merged = [peer for peer in peers[index][is_near[index]].tolist() if start_counts[peer]]
            if len(merged) > 1:
                total, start_counts[merged] = start_counts[merged].sum(), 0
                start_counts[merged[log_densities[merged].argmax()]] = total


def _collect_modes(
    positions: Array, gradient: Array, fisher: BlockArrowheadMatrix, log_densities: Array, start_counts: Array
) -> Modes:
    kept = np.flatnonzero(start_counts > 0)
    precision = PrecisionCholesky(fisher[kept])
    if len(kept) > 1:
        log_masses = np.nan_to_num(log_densities[kept] - precision.log_determinant, nan=-np.inf)
        order = np.argsort(-log_masses, kind="stable")[:MAX_MODE_COUNT]
        kept = kept[order[log_masses[order] >= log_masses.max() - MAX_LOG_MASS_GAP]]
        precision = PrecisionCholesky(fisher[kept])
    agreement, best = start_counts[kept[0]] / len(start_counts), kept[:1]
    return Modes(positions[kept], precision, log_densities[kept], agreement, gradient[best], fisher[best])
