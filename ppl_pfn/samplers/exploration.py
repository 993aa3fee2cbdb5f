"""The search for every mode: Fisher scoring from new starts, for as long as they find new mass."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.qmc import sample_antithetic_normal
from ppl_pfn.samplers.anchoring import find_anchored_starts
from ppl_pfn.samplers.config import LOW_COST_THRESHOLD, MAX_ADAPTIVE_DIMENSION, SamplerConfig
from ppl_pfn.samplers.initialization import (
    MAX_SCANNED_COUNT,
    MAX_SCANNED_VECTOR_SIZE,
    Probes,
    build_scan_grids,
    find_likelihood_starts,
    find_prior_starts,
    scan_axes,
)
from ppl_pfn.samplers.mode_search import Modes, find_modes, find_modes_by_dataset
from ppl_pfn.samplers.periodogram import find_periodogram_starts
from ppl_pfn.samplers.relabelling import find_permuted_starts, find_quantile_starts
from ppl_pfn.samplers.weights import WeightedParticles
from ppl_pfn.targets.base import DifferentiableTarget, MarginalTarget
from ppl_pfn.targets.batched import TargetBatch
from ppl_pfn.targets.finite_differences import FiniteDifferenceTarget
from ppl_pfn.targets.markov import MarkovPosterior
from ppl_pfn.targets.pattern_search import PatternSearchTarget
from ppl_pfn.targets.posterior import Posterior
from ppl_pfn.targets.structure import ModelStructure
from ppl_pfn.utils.work import must_stop

MIN_AGREEMENT = 0.5
MAX_SCANNED_ROWS_PER_DIMENSION = 50  # of finite hidden states; with more, the data leave no plateau beside a mode
ODE_START_FACTOR = 5  # oscillations make many modes, and the solver takes more starts in about the same time
MIN_DENSITY_GAIN = 1.0  # in log density, for a mode to count as a new best one
NOISE_SHIFT = -1.2  # in prior sds: a shorter lengthscale only fits better together with less noise
MAX_IDENTIFIED_SD = 0.5  # in prior sds

type Proposals = dict[int, tuple[list[Array], Probes]]  # by data set index: starts, and the positions evaluated


@dataclass(frozen=True, eq=False)
class SearchProblem:
    posterior: Posterior
    rng: np.random.Generator
    pilot: WeightedParticles  # prior draws
    known_modes: Array
    get_extra_starts: Callable[[], Array] | None = None


@dataclass(frozen=True, eq=False)
class Exploration:
    modes: Modes
    probes: Probes
    starts_disagree: bool
    used_extra_starts: bool = False
    extra_starts_found_best_mode: bool = False


def get_search_target(posterior: Posterior) -> DifferentiableTarget:
    return PatternSearchTarget(posterior) if posterior.structure.discontinuous_latents else posterior


def explore_posterior(
    posterior: Posterior,
    config: SamplerConfig,
    rng: np.random.Generator,
    pilot: WeightedParticles,
    known_modes: Array,
    get_extra_starts: Callable[[], Array] | None = None,
    scans_ridges: bool = True,
) -> Exploration:
    problem = SearchProblem(posterior, rng, pilot, known_modes, get_extra_starts)
    if isinstance(posterior, MarkovPosterior) and not posterior.structure.discontinuous_latents:
        return _explore_labellings(problem, config, scans_ridges)
    return explore_posteriors([problem], config, scans_ridges)[0]


def _explore_labellings(problem: SearchProblem, config: SamplerConfig, scans_ridges: bool) -> Exploration:
    """For finite hidden states. Starts from labelled rows replace some of those from the prior."""
    posterior, search = problem.posterior, config.search
    starts = problem.known_modes if len(problem.known_modes) else find_quantile_starts(posterior)
    config = replace(config, search=replace(search, start_count=search.start_count // 2))
    scans_ridges &= len(posterior.rows) < MAX_SCANNED_ROWS_PER_DIMENSION * posterior.dimension
    (exploration,) = explore_posteriors([replace(problem, known_modes=starts)], config, scans_ridges)
    if not len(permuted := find_permuted_starts(posterior, exploration.modes.positions[0])):
        return exploration
    starts = np.concatenate([exploration.modes.positions, permuted])
    return replace(exploration, modes=find_modes(posterior, starts, search.max_iterations))


def explore_posteriors(
    problems: Sequence[SearchProblem], config: SamplerConfig, scans_ridges: bool = True
) -> list[Exploration]:
    """One posterior, or several with the same shape signature. The graph selects the heuristics that supply starts."""
    first, search = problems[0].posterior, config.search
    structure, is_cheap = first.structure, first.cost < LOW_COST_THRESHOLD
    start_count = search.start_count // (2 if structure.is_generalized_linear and not is_cheap else 1)
    if structure.has_ode and first.dimension <= MAX_ADAPTIVE_DIMENSION:
        start_count *= ODE_START_FACTOR
    batch = TargetBatch([get_search_target(problem.posterior) for problem in problems])
    starts = {
        index: np.concatenate(
            [problem.known_modes, find_prior_starts(problem.posterior, problem.pilot, start_count, problem.rng)]
        )
        for index, problem in enumerate(problems)
    }
    initial = find_modes_by_dataset(batch, starts, search.max_iterations)
    candidate_count = config.get_candidate_count(first.cost * (len(first.sparsity.seed_vectors) + 4))
    latents = dict.fromkeys([*structure.nonlinear_latents, *structure.ridge_latents * scans_ridges])
    scanned = structure.get_scalar_indices(latents, MAX_SCANNED_VECTOR_SIZE)[:MAX_SCANNED_COUNT]

    def propose_own_starts(index: int, modes: Modes, round_index: int) -> tuple[list[Array], Probes]:
        posterior, rng = problems[index].posterior, problems[index].rng
        mode, probes = modes.positions[0], Probes.create_empty(posterior.dimension)
        starts = [find_periodogram_starts(posterior, mode, search.start_count * (8 if is_cheap else 1), rng)]
        if len(scanned):
            is_wide = bool(structure.nonlinear_latents)
            point_count = int(np.clip(candidate_count // len(scanned), 12, 2 * candidate_count // 5)) if is_wide else 7
            grids = build_scan_grids(modes, scanned, point_count, is_wide)
            peaks, probes = scan_axes(posterior, np.tile(mode, (len(scanned), 1)), scanned, grids, rng)
            starts.append(peaks[: search.start_count])
        if structure.residuals:
            anchored, candidates = find_anchored_starts(posterior, mode, candidate_count, search.start_count, rng)
            starts, probes = [*starts, anchored], probes + candidates
        if is_cheap and initial[index].agreement < MIN_AGREEMENT and not round_index:
            starts.append(find_prior_starts(posterior, problems[index].pilot, 4 * search.start_count, rng))
        return starts, probes

    def propose_starts(modes: Mapping[int, Modes], round_index: int) -> Proposals:
        estimates = find_likelihood_starts(batch, modes)
        proposals = {index: propose_own_starts(index, found, round_index) for index, found in modes.items()}
        return {index: ([estimates[index], *starts], probes) for index, (starts, probes) in proposals.items()}

    found, probes = _search_repeatedly(batch, initial, config, propose_starts)
    explorations, extra_starts = [], {}
    for index, problem in enumerate(problems):
        starts_disagree = initial[index].agreement < MIN_AGREEMENT or _is_better(found[index], initial[index])
        pilot = Probes.from_values(problem.pilot.positions, problem.pilot.log_weights)
        explorations.append(Exploration(found[index], probes[index] + pilot, starts_disagree))
        if problem.get_extra_starts and (starts_disagree or _may_have_missed_mode(structure, found[index])):
            extra_starts[index] = np.concatenate([found[index].positions, problem.get_extra_starts()])
    for index, modes in find_modes_by_dataset(batch, extra_starts, search.max_iterations).items():
        is_better = _is_better(modes, found[index])
        explorations[index] = replace(
            explorations[index], modes=modes, used_extra_starts=True, extra_starts_found_best_mode=is_better
        )
    return explorations


def _may_have_missed_mode(structure: ModelStructure, modes: Modes) -> bool:
    """A search that misses a narrow mode ends on a plateau, where the data leave a latent of the curve at its prior."""
    if structure.may_be_multimodal or not structure.may_have_narrow_modes:
        return structure.may_be_multimodal
    dimension = modes.positions.shape[1]
    if len(modes.positions) > 1 or dimension > MAX_ADAPTIVE_DIMENSION or structure.discontinuous_latents:
        return True
    indices = structure.get_scalar_indices([*structure.nonlinear_latents, *structure.location_latents], dimension)
    return not (modes.compute_best_sds(indices) < MAX_IDENTIFIED_SD).all()


def explore_hyperparameters(
    marginal: MarginalTarget, config: SamplerConfig, rng: np.random.Generator, posterior: Posterior, known_modes: Array
) -> Exploration:
    """The same for a `marginal` target of `posterior`, where every evaluation costs a linear solve or a quadrature."""
    search, structure, target = config.search, posterior.structure, FiniteDifferenceTarget(marginal)
    axes, indices = np.arange(target.dimension), marginal.hyperparameter_indices
    kernel_indices = np.flatnonzero(np.isin(indices, structure.get_scalar_indices(structure.kernel_latents, len(axes))))
    draws = sample_antithetic_normal(rng, 8 * search.marginal_start_count, target.dimension)
    draws[::4] *= rng.uniform(0, 0.5, (len(draws[::4]), 1))  # where the truth lies under a vague prior
    pilot = Probes.from_values(draws, target.compute_log_likelihood(draws))
    start_count = max(search.marginal_start_count - len(known_modes), 1)
    starts = np.concatenate([known_modes, draws[np.argsort(-pilot.log_likelihood)[:start_count]]])
    modes = find_modes(target, starts, search.max_iterations)
    # A kernel's coordinate is also scanned with each of the other coordinates shifted.
    pairs = [(index, other) for index in kernel_indices[:2] for other in np.setdiff1d(axes, kernel_indices)[:4]]
    scanned, shifted = np.array([*zip(axes, -np.ones_like(axes), strict=True), *pairs]).T
    offsets = NOISE_SHIFT * (shifted[:, None] == axes)

    def propose_starts(by_dataset: Mapping[int, Modes], round_index: int) -> Proposals:
        modes = by_dataset[0]
        grids = build_scan_grids(modes, scanned, 11 if config.is_expensive(target) else 21, is_wide=False)
        peaks, probes = scan_axes(target, modes.positions[0] + offsets, scanned, grids)
        starts = [peaks[: search.marginal_start_count]]
        if structure.nonlinear_latents or structure.periodic_nodes:
            (mode,), _ = marginal.sample_conditional(modes.positions[:1], np.zeros((1, 1, len(marginal.block_indices))))
            starts.append(find_periodogram_starts(posterior, mode, search.start_count, rng)[:, indices])
            if structure.residuals:
                count = search.candidate_counts[0]
                starts.append(
                    find_anchored_starts(posterior, mode, count, search.marginal_start_count, rng)[0][:, indices]
                )
        return {0: (starts, probes)}

    found, probes = _search_repeatedly(TargetBatch([target]), {0: modes}, config, propose_starts)
    return Exploration(found[0], probes[0] + pilot, modes.agreement < MIN_AGREEMENT)


def _search_repeatedly(
    batch: TargetBatch,
    initial: Mapping[int, Modes],
    config: SamplerConfig,
    propose_starts: Callable[[Mapping[int, Modes], int], Proposals],
) -> tuple[dict[int, Modes], dict[int, Probes]]:
    """The keys are data set indices. A data set leaves the search after a round that finds no better mode."""
    modes, active = dict(initial), initial
    all_probes = {index: Probes.create_empty(result.positions.shape[1]) for index, result in initial.items()}
    for round_index in range(config.search.max_rounds):
        if not active or must_stop():
            break
        all_starts = {}
        for index, (starts, probes) in propose_starts(active, round_index).items():
            all_probes[index] += probes
            if sum(map(len, starts)):
                all_starts[index] = np.concatenate([modes[index].positions, *starts])
        found = find_modes_by_dataset(batch, all_starts, config.search.max_iterations)
        active = {index: result for index, result in found.items() if _is_better(result, modes[index])}
        modes |= found
    return modes, all_probes


def _is_better(modes: Modes, previous: Modes) -> bool:
    has_more_mass = modes.log_masses[0] > previous.log_masses[0] + MIN_DENSITY_GAIN
    return bool(has_more_mass and modes.log_densities[0] > previous.log_densities[0])
