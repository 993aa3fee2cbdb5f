"""SMC from the prior, followed by importance sampling that adapts to its particles and to the known modes.

SMC finds mass that no mode search does, such as a plateau or a long ridge. Importance sampling weighs separate regions
far more precisely, and keeps the narrow modes that SMC passes by.
"""

from dataclasses import dataclass, replace

import numpy as np

from ppl_pfn.samplers.base import IMPORTANCE_NAME, SamplerOutput
from ppl_pfn.samplers.config import MAX_ADAPTIVE_DIMENSION, SamplerConfig
from ppl_pfn.samplers.importance import LaplaceImportanceSampler, add_smc_proposal
from ppl_pfn.samplers.smc import TemperedSMC
from ppl_pfn.samplers.weights import merge_particles
from ppl_pfn.targets.base import DifferentiableTarget
from ppl_pfn.utils.work import must_stop

MISSED_MODE_LOG_EVIDENCE = 2.0  # a shortfall that shows a missed mode
MIN_COMBINED_ESS = 20.0


@dataclass(frozen=True)
class HybridSampler:
    """A `Sampler`. It returns the importance sample alone if that converges, and else the SMC replicates with it."""

    smc: TemperedSMC
    importance: LaplaceImportanceSampler
    first_attempt: SamplerOutput  # of `importance`
    keeps_replicates: bool = False

    def __call__(
        self, target: DifferentiableTarget, config: SamplerConfig, rng: np.random.Generator, /
    ) -> SamplerOutput:
        replicates, _ = self.smc(target, config, rng)
        particle_sets, info = self.first_attempt
        if must_stop():
            return particle_sets | {name: part for name, part in replicates.items() if part.is_complete}, info
        if target.dimension <= MAX_ADAPTIVE_DIMENSION and all(part.ess for part in replicates.values()):
            importance = replace(
                self.importance,
                max_rounds=config.adaptive_rounds,
                is_incremental=True,
                proposal=info.proposal,
                reference=merge_particles(list(replicates.values())),
            )
            particle_sets, info = importance(target, config, rng)
            if info.is_converged and not self.keeps_replicates:
                return particle_sets, info
        particles = particle_sets[IMPORTANCE_NAME]
        if particles.log_evidence > min(part.log_evidence for part in replicates.values()) + MISSED_MODE_LOG_EVIDENCE:
            # SMC has passed by a mode. Markov chains explore it, together with what SMC found.
            unions = [merge_particles([particles, replicate]) for replicate in replicates.values()]
            initial = [replace(union, log_evidence=particles.log_evidence) for union in unions]
            replicates, _ = replace(self.smc, initial=initial)(target, config, rng)
        if info.proposal and min(part.ess for part in (particles, *replicates.values())) > MIN_COMBINED_ESS:
            particles = add_smc_proposal(target, info.proposal, particles, merge_particles([*replicates.values()]), rng)
        return {IMPORTANCE_NAME: particles, **replicates}, replace(info, is_converged=True, resume=None)
