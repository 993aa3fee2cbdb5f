"""The interface of every sampler, and the records that sampling returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ppl_pfn.samplers.config import SamplerConfig
from ppl_pfn.samplers.mode_search import Modes
from ppl_pfn.samplers.proposal import MixtureProposal
from ppl_pfn.samplers.weights import WeightedParticles
from ppl_pfn.targets.marginalized import MarginalizedTarget
from ppl_pfn.targets.posterior import Posterior
from ppl_pfn.targets.symmetry import Symmetry

# The keys of `SamplingResult.particle_sets`. `Diagnostics.runs` shows them.
PRIOR_NAME, IMPORTANCE_NAME, REPLICATE_NAMES = "prior", "newton", ("island 1", "island 2")
CHAIN_STRATEGY_NAME = "HMC"


@dataclass(frozen=True, eq=False)
class SamplerInfo:
    is_converged: bool = True  # whether the sampler's own diagnostics pass
    modes: Modes | None = None
    proposal: MixtureProposal | None = None  # the last of an importance sampler
    is_adapted: bool = False  # whether its first proposal was not enough
    resume: Resumption | None = None


type SamplerOutput = tuple[dict[str, WeightedParticles], SamplerInfo]
# Gives an independent replicate for posterior draws, with no new search and no new tuning.
type Resumption = Callable[[np.random.Generator], SamplerOutput]


class Sampler[Target](Protocol):
    """Returns one set of particles, or several independent ones. Further arguments are bound by keyword."""

    def __call__(self, target: Target, config: SamplerConfig, rng: np.random.Generator, /) -> SamplerOutput: ...


@dataclass(frozen=True, eq=False)
class SamplingResult:
    posterior: Posterior
    effort: int
    particle_sets: dict[str, WeightedParticles]
    marginalized: MarginalizedTarget | None = None  # for leave-one-out
    has_minor_modes: bool = False  # whether the mode search found distant modes of little mass
    strategy: str = ""  # the name of the row of the selection table that gave the particles
    discretization_error: float = 0.0  # of quadrature and inducing points: its sd in the log likelihood
    used_extra_starts: bool = False  # whether `get_extra_starts` was called
    extra_starts_found_best_mode: bool = False
    labels: Symmetry = field(default_factory=Symmetry)  # the exchangeable ones; each particle's are in random order
    is_over_work_limit: bool = False  # whether the samplers skipped steps that no diagnostic replaces
    is_resumable: bool = False  # whether a sampler's own diagnostics cover every latent, so that replicates suffice
    resume: Resumption | None = None  # a saved fit has none, and its replicates start again
    # By the name of a target, what a higher effort starts from. Its labels are sorted.
    reusable: dict[str, SamplerOutput] = field(default_factory=dict)
