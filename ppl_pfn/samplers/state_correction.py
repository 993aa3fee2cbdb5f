"""Importance weights that take particles from a Gaussian approximation of the hidden states to the exact posterior.

A particle filter estimates the likelihood without bias, so its noise lowers the ESS and biases nothing (Vihola, Helske
and Franks, 2020).
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.samplers.base import SamplerInfo, SamplerOutput, SamplingResult
from ppl_pfn.samplers.config import SamplerConfig
from ppl_pfn.samplers.weights import WeightedParticles, compute_kish_ess, resample_systematic
from ppl_pfn.targets.posterior import Posterior
from ppl_pfn.utils.work import must_stop

if TYPE_CHECKING:
    from ppl_pfn.interpreter.states.approximate import ApproximateFilter, Approximation

MIN_PATH_COUNT, ROWS_PER_MIN_PATH_COUNT, PATH_GROWTH = 8, 500, 4
TARGET_ERROR = 0.55  # the sd of the log weights, above which the particle filter runs again with more paths
MIN_IMPROVEMENT = 0.8  # a larger ratio of two successive sds shows an error of the approximation, and not noise
DIAGNOSED_COUNT, MAX_DRAW_ERROR = 24, 1.0  # particles that are filtered twice, and the sd of a short series
MIN_WEIGHT = 1e-4  # times the mean weight; lighter particles are dropped


def correct_states(result: SamplingResult, config: SamplerConfig, rng: np.random.Generator) -> SamplingResult:
    """For particles under assumed density filtering. `discretization_error` becomes the sd of the log weights."""
    corrector = StateCorrector(result.posterior, config)
    (particle_sets, info), error = corrector.correct((result.particle_sets, SamplerInfo(resume=result.resume)), rng)
    error = max(result.discretization_error, error)
    return replace(result, particle_sets=particle_sets, discretization_error=error, resume=info.resume)


def diagnose_state_draws(result: SamplingResult, rng: np.random.Generator) -> str:
    """For particles that no filter has weighted, as those of NUTS: why their states cannot be drawn, or no text."""
    states, particles = result.posterior.states, next(iter(result.particle_sets.values()))
    if not states or states.model.method != "approximate":
        return ""
    positions = particles.positions[resample_systematic(particles.weights, DIAGNOSED_COUNT, rng)].repeat(2, axis=0)
    parameters = result.posterior.layout.compute_values(states.model.parameters, positions)
    approximate = cast("ApproximateFilter", states)
    with np.errstate(all="ignore"):
        log_ratios = approximate.estimate_log_ratios(parameters, len(positions), approximate.smoothing_path_count, rng)
        error = np.sqrt(np.mean((log_ratios[::2] - log_ratios[1::2]) ** 2) / 2)
    if error <= MAX_DRAW_ERROR * np.sqrt(1 + len(states.rows) / ROWS_PER_MIN_PATH_COUNT):
        return ""
    return (
        "the latents are those of NUTS, but forecasts and smoothed states come from a particle filter that is too "
        f"noisy (its log likelihood has an sd of {error:.2g})"
    )


@dataclass(frozen=True)
class StateCorrector:
    posterior: Posterior
    config: SamplerConfig
    approximation: Approximation | None = None  # that the particles were sampled under; by default, the filter's own

    def correct(self, output: SamplerOutput, rng: np.random.Generator) -> tuple[SamplerOutput, float]:
        """With the sd of the log weights."""
        particle_sets, info = output
        if not all(particles.ess for particles in particle_sets.values()):
            return output, 0.0
        limit, last_error = self.config.max_path_count, np.inf
        path_count = min(MIN_PATH_COUNT * (1 + len(self.posterior.rows) // ROWS_PER_MIN_PATH_COUNT), limit)
        while True:
            corrected, error = self._reweight_sets(particle_sets, path_count, rng)
            if not TARGET_ERROR < error < MIN_IMPROVEMENT * last_error or path_count == limit or must_stop():
                break
            path_count, last_error = min(PATH_GROWTH * path_count, limit), error

        def resume(rng: np.random.Generator) -> SamplerOutput:
            assert info.resume
            particle_sets, own_info = info.resume(rng)
            return self._reweight_sets(particle_sets, path_count, rng)[0], own_info

        return (corrected, replace(info, resume=resume if info.resume else None)), error

    def _reweight_sets(
        self, particle_sets: dict[str, WeightedParticles], path_count: int, rng: np.random.Generator
    ) -> tuple[dict[str, WeightedParticles], float]:
        states, max_count = cast("ApproximateFilter", self.posterior.states), self.config.draw_counts[1] // 2
        particle_sets = {name: _thin(item, max_count, rng) for name, item in particle_sets.items()}
        weights = np.concatenate([item.weights for item in particle_sets.values()]) / len(particle_sets)
        positions = np.concatenate([item.positions for item in particle_sets.values()])
        used, log_ratios = np.flatnonzero(weights * len(weights) > MIN_WEIGHT), np.full(len(weights), -np.inf)
        parameters = self.posterior.layout.compute_values(states.model.parameters, positions[used])
        log_ratios[used] = states.estimate_log_ratios(parameters, len(used), path_count, rng, self.approximation)
        parts = np.split(log_ratios, np.cumsum([len(item.weights) for item in particle_sets.values()])[:-1])
        corrected = {
            name: _reweight(item, part) for (name, item), part in zip(particle_sets.items(), parts, strict=True)
        }
        return corrected, _estimate_spread(log_ratios, weights)


def _estimate_spread(log_ratios: Array, weights: Array) -> float:
    """The sd of Normal log weights that would lose as much of the ESS."""
    if not np.isfinite(top := log_ratios.max()):
        return np.inf
    ratios = np.exp(log_ratios - top)
    by_ess = np.sqrt(max(np.log(weights @ ratios**2) - 2 * np.log(weights @ ratios), 0))
    # A few particles cannot show a loss of more than their own number, so the quartiles count too.
    low, high = np.quantile(log_ratios.clip(top - 1e6), [0.25, 0.75], weights=weights, method="inverted_cdf")
    return float(max(by_ess, (high - low) / 1.35))


def _thin(particles: WeightedParticles, max_count: int, rng: np.random.Generator) -> WeightedParticles:
    if len(particles.weights) <= max_count:
        return particles
    positions = particles.positions[resample_systematic(particles.weights, max_count, rng)]
    return replace(particles, positions=positions, log_weights=np.zeros(max_count), ess=min(particles.ess, max_count))


def _reweight(particles: WeightedParticles, log_ratios: Array) -> WeightedParticles:
    log_weights = particles.log_weights + log_ratios
    fraction = min(float(compute_kish_ess(log_weights) / compute_kish_ess(particles.log_weights)), 1.0)
    log_mean = float(np.logaddexp.reduce(np.log(particles.weights) + log_ratios))
    return replace(
        particles, log_weights=log_weights, ess=particles.ess * fraction, log_evidence=particles.log_evidence + log_mean
    )
