"""The sampling strategies that the selection table chooses among. Each binds a sampler to a target."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.samplers.base import IMPORTANCE_NAME, SamplerInfo, SamplerOutput
from ppl_pfn.samplers.config import (
    LOW_COST_THRESHOLD,
    MAX_ADAPTIVE_DIMENSION,
    MAX_STORED_VALUES,
    REPLICATE_COUNT,
    SamplerConfig,
)
from ppl_pfn.samplers.exploration import Exploration, explore_hyperparameters, explore_posterior, get_search_target
from ppl_pfn.samplers.hybrid import HybridSampler
from ppl_pfn.samplers.importance import MIN_ESS_FRACTION, LaplaceImportanceSampler, draw_from_prior
from ppl_pfn.samplers.initialization import Probes
from ppl_pfn.samplers.kernels.base import Kernel
from ppl_pfn.samplers.kernels.gradient_free import GradientFreeKernel
from ppl_pfn.samplers.kernels.hmc import HMCKernel
from ppl_pfn.samplers.kernels.manifold import ManifoldRandomWalkKernel
from ppl_pfn.samplers.rao_blackwellized import JointImportanceSampler, RaoBlackwellizedSampler
from ppl_pfn.samplers.smc import TemperedSMC
from ppl_pfn.samplers.state_correction import TARGET_ERROR, StateCorrector
from ppl_pfn.samplers.variational import recenter_mode
from ppl_pfn.samplers.weights import WeightedParticles, merge_particles, resample_systematic
from ppl_pfn.targets.base import MarginalTarget
from ppl_pfn.targets.exact_gp import ExactGPTarget, is_exact_gp_affordable
from ppl_pfn.targets.finite_differences import FiniteDifferenceTarget
from ppl_pfn.targets.gaussian_block import find_gaussian_block
from ppl_pfn.targets.level_quadrature import LevelQuadratureTarget, find_level_effect
from ppl_pfn.targets.marginalized import MarginalizedTarget
from ppl_pfn.targets.markov import MarkovPosterior
from ppl_pfn.targets.posterior import Posterior

JOINT = "joint"  # the key of the posterior itself among the reusable outputs
STATES = "states"  # likewise, of Laplace's method for hidden states
MAX_HYPERPARAMETER_COUNT = 32  # with more, gradients are worth more than marginalisation
MAX_LEVEL_HYPERPARAMETER_COUNT = 7  # every point of a finite difference stencil costs a quadrature
MIN_HMC_DIMENSION = 7  # with fewer smooth coordinates, gradient-free proposals jump further in the same time
MIN_CHAIN_START_ESS_FRACTION = 0.1  # of an importance sample that Markov chains can start from
GAUSSIAN_ESS_FRACTION = 0.68  # the Laplace proposal keeps more of its draws on a nearly Gaussian posterior
MIN_MISSED_LOG_MASS = -4.0  # relative to the evidence
GP_MAX_ESS_RATIO = 8.0  # the many weights of a large GP carry nearly all the uncertainty of its predictions
RECENTERED_DRAW_COUNT = 1536
MIN_CONDITIONAL_DRAW_COUNT, MIN_STORED_DRAW_COUNT = 1024, 160  # in each replicate; the second if memory is short


@dataclass(eq=False)
class SamplingContext:
    """One effort's work on one posterior. What several strategies need is computed once."""

    posterior: Posterior
    config: SamplerConfig
    rng: np.random.Generator
    report_progress: Callable[[float], None]
    force_smc: bool
    previous: dict[str, SamplerOutput]  # a lower effort's `reusable`
    has_previous_resolution: bool
    exact_outputs: dict[str, SamplerOutput]  # of exact GP targets, which stay valid when the resolution is refined
    get_extra_starts: Callable[[], Array] | None
    reusable: dict[str, SamplerOutput] = field(default_factory=dict)
    exploration: Exploration | None = None  # of the posterior itself, once `importance_sampler` has needed it
    prepared_exploration: Exploration | None = None  # from a search together with other data sets
    approximation: SamplerOutput | None = None  # of the last marginal target, for Markov chains to correct

    @cached_property
    def pilot(self) -> WeightedParticles:
        count = self.config.search.pilot_count
        return draw_from_prior(self.posterior, min(count, max(count, self.draw_count) // 4), self.rng)

    @cached_property
    def draw_count(self) -> int:
        return self.config.get_draw_count(self.posterior)

    @property
    def is_smc_expensive(self) -> bool:
        return self.config.is_expensive(self.posterior) or self.posterior.structure.has_ode

    @cached_property
    def gaussian_marginal(self) -> MarginalizedTarget | None:
        return self.marginalize()

    @cached_property
    def level_marginal(self) -> LevelQuadratureTarget | None:
        effect = find_level_effect(self.posterior)
        target = LevelQuadratureTarget(self.posterior, effect) if effect else None
        return target if target and target.dimension <= MAX_LEVEL_HYPERPARAMETER_COUNT else None

    def marginalize(self, approximated_families: tuple[type, ...] = ()) -> MarginalizedTarget | None:
        block = None if self.posterior.is_large else find_gaussian_block(self.posterior, approximated_families)
        target = MarginalizedTarget(self.posterior, block) if block else None
        return target if target and target.dimension <= MAX_HYPERPARAMETER_COUNT else None

    @cached_property
    def importance_sampler(self) -> LaplaceImportanceSampler:
        known_modes = self._get_previous_modes(JOINT, self.posterior.dimension)
        self.exploration = self.prepared_exploration or explore_posterior(
            self.posterior, self.config, self.rng, self.pilot, known_modes, self.get_extra_starts
        )
        sampler = self._create_importance_sampler(JOINT, self.exploration, self.draw_count)
        if self.is_smc_expensive:
            return replace(sampler, max_rounds=self.config.adaptive_rounds, is_incremental=True)
        return sampler

    @cached_property
    def importance_output(self) -> SamplerOutput:
        self.reusable[JOINT] = output = self.importance_sampler(self.posterior, self.config, self.rng)
        return output

    @property
    def is_search_conclusive(self) -> bool:
        """Whether the mode search leaves SMC nothing to find, or SMC is too expensive to try."""
        assert self.exploration
        posterior, is_expensive = self.posterior, self.is_smc_expensive
        if self.force_smc:
            return False
        if (
            isinstance(posterior, MarkovPosterior)
            and posterior.has_many_rows
            and not posterior.structure.nonlinear_latents
        ):
            return True  # the search has visited each labelling, which SMC weighs poorly
        if posterior.dimension <= MAX_ADAPTIVE_DIMENSION:
            # A proposal that adapts to its own draws stops short of the end of a curved ridge, with even weights.
            particle_sets, info = self.importance_output
            is_non_gaussian = info.is_adapted or particle_sets[IMPORTANCE_NAME].ess_fraction < GAUSSIAN_ESS_FRACTION
            may_have_ridge = posterior.structure.nonlinear_latents and is_non_gaussian
            return is_expensive or not (self.exploration.modes.is_multimodal or may_have_ridge)
        return not self.exploration.starts_disagree and (is_expensive or not posterior.structure.may_be_multimodal)

    def sample_around_mean(self) -> SamplerOutput | None:
        """Importance sampling again, where a proposal has too many dimensions to adapt to its own draws."""
        sampler = self.importance_sampler
        if len(sampler.modes.positions) > 1 or not (modes := recenter_mode(self.posterior, sampler.modes, self.rng)):
            return None
        count = max(self.draw_count, min(RECENTERED_DRAW_COUNT, MAX_STORED_VALUES // self.posterior.dimension))
        sampler = LaplaceImportanceSampler(modes, sampler.probes, count, max_rounds=1, is_expensive=True)
        return sampler(self.posterior, self.config, self.rng)

    def sample_joint_smc(self) -> SamplerOutput:
        return self._create_joint_smc(is_non_gaussian=False)(self.posterior, self.config, self.rng)

    def sample_joint_hybrid(self) -> SamplerOutput:
        particles, posterior = self.importance_output[0][IMPORTANCE_NAME], self.posterior
        assert self.exploration
        smc = self._create_joint_smc(self.exploration.starts_disagree or particles.ess_fraction < MIN_ESS_FRACTION)
        is_close = self.is_search_conclusive and particles.ess_fraction > MIN_CHAIN_START_ESS_FRACTION
        if is_close and posterior.cost > LOW_COST_THRESHOLD and not self.exploration.starts_disagree:
            smc = replace(smc, initial=[particles] * REPLICATE_COUNT)
        sampler = HybridSampler(smc, self.importance_sampler, self.importance_output, self.force_smc)
        self.reusable[JOINT] = output = sampler(posterior, self.config, self.rng)
        return output

    def recover_missed_modes(self, output: SamplerOutput) -> SamplerOutput:
        """For SMC's `output` on a discontinuous posterior: searches for modes, and weighs any that has no particle."""
        posterior, particles = self.posterior, merge_particles(list(output[0].values()))
        starts = particles.positions[resample_systematic(particles.weights, 2, self.rng)]
        starts = np.concatenate([self._get_previous_modes(JOINT, posterior.dimension), starts])
        self.exploration = explore_posterior(
            posterior, self.config, self.rng, self.pilot, starts, self.get_extra_starts
        )
        modes = self.exploration.modes
        distances = (modes.precision.whiten(particles.positions[::4] - modes.positions[:, None]) ** 2).sum(axis=-1)
        has_particle = distances.min(axis=1) < 4 * posterior.dimension + 20
        if not (~has_particle & (modes.log_masses > particles.log_evidence + MIN_MISSED_LOG_MASS)).any():
            return output
        target, smc = get_search_target(posterior), self._create_joint_smc(is_non_gaussian=False)
        importance = LaplaceImportanceSampler(modes, Probes.create_empty(target.dimension), self.draw_count, 1)
        sampler = HybridSampler(smc, importance, importance(target, self.config, self.rng), self.force_smc)
        self.reusable[JOINT] = output = sampler(target, self.config, self.rng)
        return output

    def correct_approximation(self) -> SamplerOutput:
        """Markov chains on the posterior itself, from the particles of an approximate marginal target."""
        assert self.approximation
        smc = replace(self._create_joint_smc(is_non_gaussian=False), initial=list(self.approximation[0].values()))
        return smc(self.posterior, self.config, self.rng)

    def sample_gaussian_marginal(self, target: MarginalizedTarget, key: str) -> SamplerOutput:
        count = 8 * self.config.search.marginal_start_count
        if not target.block.is_exact:
            spread = np.linspace(0, 1.5, count // 3)[:, None] if target.dimension else np.zeros((1, 1))
            target = target.warm_start(spread * self.rng.standard_normal((len(spread), target.dimension)))
        return self.sample_marginal(ExactGPTarget(target) if is_exact_gp_affordable(target) else target, key)

    def sample_marginal(self, target: MarginalTarget, key: str) -> SamplerOutput:
        output = self.exact_outputs.get(key) or self._sample_hyperparameters(target, key)
        self.reusable[key] = output
        if isinstance(target, ExactGPTarget):
            self.exact_outputs[key] = output
        max_count = max(MAX_STORED_VALUES // (REPLICATE_COUNT * self.posterior.dimension), MIN_STORED_DRAW_COUNT)
        sampler = RaoBlackwellizedSampler(output, min(max(self.draw_count, MIN_CONDITIONAL_DRAW_COUNT), max_count))
        if self.posterior.likelihood.processes and self.config.is_expensive(target):
            sampler = replace(sampler, max_ess_ratio=GP_MAX_ESS_RATIO)
        elif target.dimension > MAX_ADAPTIVE_DIMENSION and not self.posterior.structure.discontinuous_latents:
            sampler = replace(sampler, max_ess_ratio=1.0)  # so many scales, as of a horseshoe, decide the prediction
        particle_sets, info = sampler(target, self.config, self.rng)
        # A GP factorises its kernel again for each distinct draw of the hyperparameters.
        is_resumable = output[1].resume and info.is_converged and not self.posterior.likelihood.processes
        if is_resumable and isinstance(target, MarginalizedTarget | LevelQuadratureTarget):
            info = replace(info, resume=partial(JointImportanceSampler(output), target, self.config))
        return particle_sets, info

    def sample_laplace_states(self) -> SamplerOutput | None:
        """It has converged if a particle filter's importance weights are even."""
        from ppl_pfn.targets.laplace_states import LaplaceStateTarget, supports_laplace

        if not supports_laplace(self.posterior):
            return None
        pilot = np.linspace(0, 1.5, 8)[:, None] * self.rng.standard_normal((8, self.posterior.dimension))
        target = LaplaceStateTarget(
            self.posterior, np.concatenate([self._get_previous_modes(STATES, pilot.shape[1]), pilot])
        )
        self.reusable[STATES] = output = self._sample_hyperparameters(target, STATES)
        (particle_sets, info), error = StateCorrector(self.posterior, self.config, target.approximate).correct(
            output, self.rng
        )
        return particle_sets, replace(
            info, is_converged=error <= TARGET_ERROR and all(item.ess for item in particle_sets.values())
        )

    def _sample_hyperparameters(self, target: MarginalTarget, key: str) -> SamplerOutput:
        config, rng, structure = self.config, self.rng, self.posterior.structure
        if not target.dimension:
            positions = np.zeros((REPLICATE_COUNT, 0))
            log_evidence = np.repeat(target.compute_log_likelihood(positions[:1]), REPLICATE_COUNT)
            return {IMPORTANCE_NAME: WeightedParticles.from_importance_weights(positions, log_evidence)}, SamplerInfo()
        count = config.get_particle_count(
            target, config.smc.marginal_work_factor, bool(structure.discontinuous_latents)
        )
        smc = TemperedSMC([GradientFreeKernel(target)], count, max(0.5, target.dimension / 4), self.report_progress)
        if structure.discontinuous_latents or (target.dimension > MAX_ADAPTIVE_DIMENSION and key != STATES):
            return smc(target, config, rng)
        differentiable = FiniteDifferenceTarget(target)
        exploration = self._explore_marginal(target, key)
        importance = self._create_importance_sampler(key, exploration, config.get_marginal_draw_count(target))
        importance = replace(importance, max_rounds=config.adaptive_rounds - 1, is_incremental=True)
        output = importance(differentiable, config, rng)
        is_conclusive = config.is_expensive(target) or not (
            exploration.modes.is_multimodal or structure.may_be_multimodal
        )
        if output[1].is_converged and is_conclusive and not self.force_smc:
            return output
        return HybridSampler(smc, importance, output, self.force_smc)(differentiable, config, rng)

    def _explore_marginal(self, target: MarginalTarget, key: str) -> Exploration:
        known_modes = self._get_previous_modes(key, target.dimension)
        info = self.previous[key][1] if key in self.previous else None
        if (
            info
            and info.modes
            and info.is_converged
            and self.has_previous_resolution
            and self.config.is_expensive(target)
        ):
            return Exploration(info.modes, Probes.create_empty(target.dimension), starts_disagree=False)
        if self.exploration:
            known_modes = np.concatenate(
                [known_modes, self.exploration.modes.positions[:, target.hyperparameter_indices]]
            )
        return explore_hyperparameters(target, self.config, self.rng, self.posterior, known_modes)

    def _get_previous_modes(self, key: str, dimension: int) -> Array:
        modes = self.previous[key][1].modes if key in self.previous else None
        return modes.positions if modes and modes.positions.shape[1] == dimension else np.zeros((0, dimension))

    def _create_importance_sampler(self, key: str, exploration: Exploration, count: int) -> LaplaceImportanceSampler:
        """It starts from a lower effort's proposal, unless the search has found more mass since."""
        sampler = LaplaceImportanceSampler(exploration.modes, exploration.probes, count, self.config.laplace_rounds)
        particle_sets, info = self.previous.get(key, ({}, SamplerInfo()))
        if not info.modes or info.modes.positions.shape[1] != exploration.modes.positions.shape[1]:
            return sampler
        if abs(exploration.modes.log_masses[0] - info.modes.log_masses[0]) > 1:
            return sampler
        reference = None if len(particle_sets) == 1 else list(particle_sets.values())[-1]
        return replace(sampler, proposal=info.proposal, reference=reference, is_incremental=True)

    def _create_joint_smc(self, is_non_gaussian: bool) -> TemperedSMC:
        posterior, config = self.posterior, self.config
        kernels: list[Kernel] = [GradientFreeKernel(posterior)]
        sweep_multiplier = max(1.0, posterior.dimension / 4)  # gradient-free proposals slow down with the dimension
        if posterior.sparsity.seed_vectors.sum() >= MIN_HMC_DIMENSION:
            kernels, sweep_multiplier = [*kernels, HMCKernel(posterior, config.smc.max_leapfrog_steps)], 0.5
        elif is_non_gaussian and posterior.cost < LOW_COST_THRESHOLD:
            kernels.append(ManifoldRandomWalkKernel(posterior))
        count = config.get_particle_count(posterior, is_discontinuous=bool(posterior.structure.discontinuous_latents))
        return TemperedSMC(kernels, count, sweep_multiplier, self.report_progress)
