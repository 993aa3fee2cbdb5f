"""The transformer's part in inference: the whole answer at effort 0, and starts for the mode search above it."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.network.backend import Backend
from ppl_pfn.network.encoding import ProgramEncoder
from ppl_pfn.network.layers import Layers
from ppl_pfn.network.passes import ForwardPass, generate_passes
from ppl_pfn.network.predictor import DirectPredictor
from ppl_pfn.network.proposal import Proposal
from ppl_pfn.network.query_decoder import LinkMixture
from ppl_pfn.network.target_coding import find_target_coding
from ppl_pfn.network.weights_file import Weights
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.sources import DIRECT_NAME, PROPOSAL_NAME, SamplerPredictive
from ppl_pfn.samplers.base import PRIOR_NAME, SamplingResult
from ppl_pfn.samplers.weights import WeightedParticles, compute_kish_ess
from ppl_pfn.targets.posterior import Posterior

# The constants of effort 0 were chosen on generated programs.
MAX_PASS_COUNT, PARTIAL_PASS_COUNT = 12, 2  # the second is for programs with latents that have no slot
SUFFICIENT_PRIOR_ESS, SUFFICIENT_ESS, MIN_USEFUL_ESS = 256.0, 128.0, 8.0
EXTRA_DRAW_BUDGET, MAX_EXTRA_DRAWS = 8e5, 768  # array elements, and draws, beyond those that the next pass reads
MIN_KEPT_COUNT, NEGLIGIBLE_LOG_WEIGHT = 64, 10.0
DIRECT_NOMINAL_ESS, MAX_ESS_FOR_DIRECT = 12.0, 50.0  # above the second, the direct predictive would get about 1%
START_DRAW_COUNTS, START_ROW_COUNT, START_COUNT = (128, 64), 96, 8


class _DrawBatch(NamedTuple):
    draws: Array  # (draw, parameter)
    log_likelihood: Array
    source: Proposal | None  # None is the prior


@dataclass(frozen=True, eq=False)
class AmortizedResult:
    sampling: SamplingResult  # the draws of all passes, with their exact importance weights
    is_from_network: bool  # false where the prior's draws are enough
    direct_pass: ForwardPass | None  # whose query decoder answers too

    def predict_directly(self, queries: Rows, weighted_draws: SamplerPredictive) -> dict[str, SamplerPredictive]:
        """The query decoder's predictive, if it takes part."""
        if not self.direct_pass:
            return {}
        with np.errstate(all="ignore"):
            mixture, trials = self.direct_pass.predict_mixture(queries)
            is_finite = np.isfinite(sum(mixture) + 1 / mixture.scales).all(axis=1, keepdims=True)
        mixture = LinkMixture(*(np.where(is_finite, array, 1 / array.shape[1]) for array in mixture))
        predictor = DirectPredictor(self.direct_pass.encoder.coding, mixture, trials, weighted_draws.predictor)
        ess = DIRECT_NOMINAL_ESS * is_finite.reshape(len(queries), -1).all(axis=1)
        return {DIRECT_NAME: SamplerPredictive(predictor, ess, weighted_draws.log_evidence)}


def run_network(weights: Weights, posterior: Posterior, rng: np.random.Generator) -> AmortizedResult:
    """No derivative is taken, and no draw is moved or rejected: the network alone chooses where the program runs."""
    encoder = ProgramEncoder(posterior, find_target_coding(posterior.likelihood))
    passes = generate_passes(Layers(Backend(), weights.parameters), weights.architecture, encoder, rng)
    with np.errstate(all="ignore"):
        last_pass = next(passes)
        particles = prior_particles = _pool_draws(
            posterior, [_DrawBatch(last_pass.draws, last_pass.log_likelihood, None)]
        )
        if not encoder.used_dimension or particles.ess >= SUFFICIENT_PRIOR_ESS:
            return AmortizedResult(SamplingResult(posterior, 0, {PRIOR_NAME: particles}), False, None)
        if encoder.has_slot_for_all and last_pass.proposal:
            particles, last_pass = _run_proposal_passes(last_pass, passes, rng)
        else:  # importance weights are of no use while some latents keep their prior
            *_, last_pass = last_pass, *itertools.islice(passes, PARTIAL_PASS_COUNT - 1)
        is_needed = particles.ess < MAX_ESS_FOR_DIRECT or particles is prior_particles
        # Reading `output` also computes it once, before threads request it.
        has_direct = is_needed and not last_pass.encoded.has_interior_atoms and last_pass.output
    sampling = SamplingResult(posterior, 0, {PRIOR_NAME if particles is prior_particles else PROPOSAL_NAME: particles})
    return AmortizedResult(sampling, True, last_pass if has_direct else None)


def propose_starts(weights: Weights, posterior: Posterior, rng: np.random.Generator) -> Array:
    """(start, parameter): the best draws that one pass with few draws and rows proposes."""
    encoder = ProgramEncoder(posterior, find_target_coding(posterior.likelihood), START_ROW_COUNT)
    passes = generate_passes(
        Layers(Backend(), weights.parameters), weights.architecture, encoder, rng, START_DRAW_COUNTS
    )
    with np.errstate(all="ignore"):
        *_, last = itertools.islice(passes, 2)
        log_densities = last.log_likelihood - (last.draws**2).sum(axis=1) / 2
    return last.draws[np.argsort(-log_densities)[:START_COUNT]]


def _run_proposal_passes(
    first_pass: ForwardPass, passes: Iterator[ForwardPass], rng: np.random.Generator
) -> tuple[WeightedParticles, ForwardPass]:
    """The weighted draws, and the last pass whose layers have run."""
    posterior, last_pass = first_pass.encoder.posterior, first_pass
    batches = [_DrawBatch(first_pass.draws, first_pass.log_likelihood, None)]
    for index, current in enumerate(itertools.islice(passes, MAX_PASS_COUNT), 1):
        ess = float(compute_kish_ess(current.log_weights))
        batches.append(_extend_draws(current, ess, rng))
        if ess >= MIN_USEFUL_ESS and (particles := _pool_draws(posterior, batches)).ess >= SUFFICIENT_ESS:
            return particles, last_pass
        if index < MAX_PASS_COUNT:
            last_pass = current
    return _pool_draws(posterior, batches), last_pass


def _extend_draws(current: ForwardPass, ess: float, rng: np.random.Generator) -> _DrawBatch:
    """The draws of a pass, whose ESS is `ess`, and more from the same proposal."""
    posterior = current.encoder.posterior
    extra_count = int(min(EXTRA_DRAW_BUDGET / posterior.cost, MAX_EXTRA_DRAWS)) // 128 * 128
    if not extra_count or ess < MIN_USEFUL_ESS or not current.source:
        return _DrawBatch(current.draws, current.log_likelihood, current.source)
    extra = current.source.sample_draws(extra_count, rng)
    log_likelihood = np.concatenate([current.log_likelihood, posterior.compute_log_likelihood(extra)])
    return _DrawBatch(np.concatenate([current.draws, extra]), log_likelihood, current.source)


def _pool_draws(posterior: Posterior, batches: list[_DrawBatch]) -> WeightedParticles:
    """Multiple importance sampling with the balance heuristic. The prior's draws bound the weights."""
    draws = np.concatenate([batch.draws for batch in batches])
    # The prior's draws are sorted, which multiplies their density by the number of permutations.
    prior_log_ratios = np.full(len(draws), -posterior.structure.symmetry.log_permutation_count)
    log_densities = [
        math.log(len(batch.draws) / len(draws))
        - (batch.source.compute_log_ratios(draws) if batch.source else prior_log_ratios)
        for batch in batches
    ]
    log_weights = np.concatenate([batch.log_likelihood for batch in batches]) - np.logaddexp.reduce(log_densities)
    kept = log_weights >= min(np.sort(log_weights)[-MIN_KEPT_COUNT], log_weights.max() - NEGLIGIBLE_LOG_WEIGHT)
    particles = WeightedParticles.from_importance_weights(draws, log_weights)
    return replace(particles, positions=draws[kept], log_weights=log_weights[kept])
