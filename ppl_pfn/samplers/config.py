"""The tuning constants of each effort. Work is counted in array elements, never in seconds, so that a seed repeats."""

from dataclasses import dataclass

import numpy as np

from ppl_pfn.targets.base import Target
from ppl_pfn.targets.posterior import Resolution

PRIOR_DRAW_COUNT = 256
REPLICATE_COUNT = 2
MAX_STORED_VALUES = 20_000_000  # in one set of particles
LOW_COST_THRESHOLD = 1000.0  # below this cost of a particle, the interpreter's overhead is most of the time
CHAIN_COUNTS = ((1.2e4, 32), (6e4, 16), (np.inf, 8))  # by the cost of a particle, up to which each applies
MAX_ADAPTIVE_DIMENSION = 12  # above this, a mixture proposal needs too many components, and differences too many points


@dataclass(frozen=True)
class SearchConfig:
    pilot_count: int  # prior draws, of which the best become starts
    start_count: int
    max_iterations: int  # of Fisher scoring
    max_rounds: int  # of data-driven starts; a round follows only if the last found a new mode
    candidate_counts: tuple[int, int]  # for each data-driven heuristic
    marginal_start_count: int  # where each step costs a finite difference stencil of linear solves


@dataclass(frozen=True)
class SMCConfig:
    particle_counts: tuple[int, int]  # in each replicate
    max_sweeps: int  # at one temperature
    final_sweeps: int  # at the posterior; the particles are collected from these
    max_leapfrog_steps: int
    max_temperatures: int
    marginal_work_factor: float  # hyperparameters that effort 1 has not settled often have a narrow mode


@dataclass(frozen=True)
class ChainConfig:
    draw_counts: tuple[int, int]  # of all the chains together
    min_draw_ess: float  # in every coordinate, of a run and its replicate together
    acceptance_rate: float
    max_leapfrog_steps: int
    max_gradient_count: int  # for each chain


@dataclass(frozen=True)
class SamplerConfig:
    """A pair of counts is (minimum, maximum): cheap programs get the maximum, at about the cost of expensive ones."""

    work: float  # for one pass over the SMC particles
    max_work: tuple[float, int]  # of the whole effort: a fixed amount, plus this many evaluations of the likelihood
    draw_counts: tuple[int, int]
    marginal_draw_counts: tuple[int, int]
    laplace_rounds: int  # of importance sampling, with one component for each mode
    adaptive_rounds: int  # of importance sampling, with components added
    search: SearchConfig
    smc: SMCConfig
    chains: ChainConfig
    min_quadrature_factor: int
    min_simulation_factor: int  # the quadrature factor of a simulator
    max_resolution: Resolution
    approximates_priors_under_laplace: bool
    max_path_count: int  # of the particle filter that corrects an approximation of hidden states

    def get_work_limit(self, target: Target) -> float:
        return self.max_work[0] + self.max_work[1] * target.cost

    def get_draw_count(self, target: Target) -> int:
        (minimum, maximum), dimension = self.draw_counts, max(target.dimension, 1)
        affordable = int(np.clip(8 * self.work / max(target.cost, 1), minimum, maximum))
        needed = max(maximum // 2, maximum * dimension // 8)
        return min(affordable, needed, max(minimum // 4, MAX_STORED_VALUES // dimension))

    def get_marginal_draw_count(self, target: Target) -> int:
        minimum, maximum = self.marginal_draw_counts
        minimum = max(minimum, minimum * target.dimension // 5)
        return int(np.clip(2.5 * self.work / target.cost, minimum, max(minimum, maximum))) // 4 * 4

    def get_particle_count(self, target: Target, work_factor: float = 1.0, is_discontinuous: bool = False) -> int:
        work = self.work * work_factor
        # Kernels seldom cross between the modes of a discrete latent, so their weights depend on the particle count.
        limits = np.array(self.smc.particle_counts) * (3 if is_discontinuous and target.cost < 0.02 * work else 1)
        return int(np.clip(work / REPLICATE_COUNT / target.cost, *limits)) // 8 * 8

    def get_chain_count(self, target: Target) -> int:
        """Enough to share the interpreter's overhead; each further chain needs its own warm-up."""
        return next(count for max_cost, count in CHAIN_COUNTS if target.cost < max_cost)

    def get_chain_draw_count(self, target: Target) -> int:
        return int(np.clip(300 * self.work / target.cost, *self.chains.draw_counts))

    def get_candidate_count(self, cost: float) -> int:
        return int(np.clip(4 * self.work / cost, *self.search.candidate_counts))

    def is_expensive(self, target: Target) -> bool:
        """Whether SMC would take many times the budget even with the fewest particles."""
        return target.cost * REPLICATE_COUNT * self.smc.particle_counts[0] > 10 * self.work


SAMPLER_CONFIGS = {
    1: SamplerConfig(
        work=3e5,
        max_work=(1e10, 30_000),
        draw_counts=(256, 2048),
        marginal_draw_counts=(160, 1024),
        laplace_rounds=2,
        adaptive_rounds=5,
        search=SearchConfig(PRIOR_DRAW_COUNT, 6, 24, 3, (48, 96), 3),
        smc=SMCConfig((32, 192), 4, 8, 5, 60, 1.0),
        chains=ChainConfig((512, 1024), 300, 0.8, 32, 6_000),
        min_quadrature_factor=1,
        min_simulation_factor=1,
        max_resolution=Resolution(2, 512),
        approximates_priors_under_laplace=False,
        max_path_count=128,
    ),
    2: SamplerConfig(
        work=9e5,
        max_work=(2e10, 60_000),
        draw_counts=(1024, 8192),
        marginal_draw_counts=(480, 4096),
        laplace_rounds=3,
        adaptive_rounds=7,
        search=SearchConfig(1024, 16, 60, 4, (96, 256), 4),
        smc=SMCConfig((64, 512), 12, 32, 10, 200, 2.0),
        chains=ChainConfig((1536, 3072), 600, 0.88, 64, 20_000),
        min_quadrature_factor=1,
        min_simulation_factor=2,
        max_resolution=Resolution(4, 1024),
        approximates_priors_under_laplace=True,
        max_path_count=128,
    ),
    3: SamplerConfig(
        work=3e6,
        max_work=(4e10, 120_000),
        draw_counts=(4096, 16384),
        marginal_draw_counts=(1600, 8192),
        laplace_rounds=4,
        adaptive_rounds=9,
        search=SearchConfig(2048, 32, 150, 6, (192, 512), 6),
        smc=SMCConfig((128, 1536), 24, 96, 20, 500, 1.0),
        chains=ChainConfig((4096, 8192), 1000, 0.93, 128, 60_000),
        min_quadrature_factor=2,
        min_simulation_factor=6,
        max_resolution=Resolution(8, 1024),
        approximates_priors_under_laplace=True,
        max_path_count=128,
    ),
}
