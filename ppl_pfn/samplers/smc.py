"""Sequential Monte Carlo with adaptive tempering, in independent replicates. The kernels are an argument."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl_pfn.numerics.arrays import LOG_ZERO_THRESHOLD, Array
from ppl_pfn.samplers.base import REPLICATE_NAMES, SamplerInfo, SamplerOutput
from ppl_pfn.samplers.config import REPLICATE_COUNT, SamplerConfig, SMCConfig
from ppl_pfn.samplers.kernels.base import Kernel, SMCState
from ppl_pfn.samplers.weights import (
    WeightedParticles,
    find_tempering_exponent,
    log_mean_exp,
    normalize_log_weights,
    resample_systematic,
    temper_weights,
)
from ppl_pfn.targets.base import Target
from ppl_pfn.utils.work import must_stop

MIN_ESS_FRACTION = 0.5  # at each temperature increment
INITIAL_OVERSAMPLING = 3  # no later move finds a narrow mode as cheaply as a prior draw does
WARMUP_ROUNDS = 3  # of chains that start from given particles


@dataclass(frozen=True)
class TemperedSMC:
    """A `Sampler`. With `initial` particles, one set for each replicate, it runs Markov chains from them instead."""

    kernels: Sequence[Kernel]
    particle_count: int
    sweep_multiplier: float = 1.0
    report_progress: Callable[[float], None] = lambda _: None
    initial: Sequence[WeightedParticles] = ()

    def __call__(self, target: Target, config: SamplerConfig, rng: np.random.Generator, /) -> SamplerOutput:
        mutator = _Mutator(self.kernels, config.smc, self.sweep_multiplier, rng)
        initialize = self._warm_up if self.initial else self._temper
        state, log_evidence = initialize(target, config.smc, mutator, rng)
        sweep_count, history = max(4, round(config.smc.final_sweeps * self.sweep_multiplier)), []
        for sweep_index in range(sweep_count):
            state = mutator.sweep(state)
            history.append(state.positions)
            self.report_progress(0.7 + 0.3 * (sweep_index + 1) / sweep_count)
            if must_stop():
                break
        chains = np.stack(history[:: -max(1, sweep_count // 8)], axis=2)  # (replicate, particle, sweep, dimension)
        replicates = {
            name: WeightedParticles(
                chains[index].reshape(-1, target.dimension),
                np.zeros(chains[index, ..., 0].size),
                compute_chain_ess(chains[index]) * (state.log_likelihood[index] > LOG_ZERO_THRESHOLD).all(),
                float(log_evidence[index]),
                is_complete=bool(state.inverse_temperature[index, 0] == 1),
            )
            for index, name in enumerate(REPLICATE_NAMES)
        }
        return replicates, SamplerInfo(is_converged=all(replicate.is_complete for replicate in replicates.values()))

    def _temper(
        self, target: Target, config: SMCConfig, mutator: _Mutator, rng: np.random.Generator
    ) -> tuple[SMCState, Array]:
        count, log_evidence = self.particle_count, np.zeros(REPLICATE_COUNT)
        positions = rng.standard_normal((REPLICATE_COUNT, INITIAL_OVERSAMPLING * count, target.dimension))
        state = SMCState.from_positions(target, target.symmetry.sort_exchangeable(positions), 0.0)
        for _ in range(config.max_temperatures):
            min_ess = MIN_ESS_FRACTION * np.minimum(np.isfinite(state.log_likelihood).sum(axis=1), 2 * count)
            remaining = 1 - state.inverse_temperature[:, 0]
            increment = find_tempering_exponent(state.log_likelihood, min_ess, np.maximum(remaining, 1e-300))
            log_weights = increment[:, None] * state.log_likelihood
            log_evidence += log_mean_exp(log_weights)
            parents = np.stack([resample_systematic(row, count, rng) for row in normalize_log_weights(log_weights)])
            state = replace(
                state,
                positions=np.take_along_axis(state.positions, parents[..., None], 1),
                log_likelihood=np.take_along_axis(state.log_likelihood, parents, 1),
                inverse_temperature=np.where(increment >= remaining, 1.0, state.inverse_temperature[:, 0] + increment)[
                    :, None
                ],
            )
            state = mutator.decorrelate(state)
            self.report_progress(0.7 * float(state.inverse_temperature.min()) ** 0.25)
            if state.inverse_temperature.min() == 1 or must_stop():
                break
        return state, log_evidence

    def _warm_up(
        self, target: Target, _: SMCConfig, mutator: _Mutator, rng: np.random.Generator
    ) -> tuple[SMCState, Array]:
        count = self.particle_count
        positions = [
            start.positions[resample_systematic(temper_weights(start.log_weights, count / 2), count, rng)]
            for start in self.initial
        ]
        state = SMCState.from_positions(target, np.stack(positions), 1.0)
        for _round in range(WARMUP_ROUNDS):
            state = mutator.decorrelate(state)
        return state, np.array([start.log_evidence for start in self.initial])


class _Mutator:
    """Applies the kernels in turn, and holds their current tuning."""

    def __init__(
        self, kernels: Sequence[Kernel], config: SMCConfig, multiplier: float, rng: np.random.Generator
    ) -> None:
        self._kernels, self._rng, self._sweep_indices = list(kernels), rng, itertools.count()
        self._max_sweeps = round(config.max_sweeps * multiplier)
        self._max_autocorrelation = 1.1 / np.sqrt(config.max_sweeps)

    def sweep(self, state: SMCState) -> SMCState:
        sweep_index = next(self._sweep_indices)
        for index, kernel in enumerate(self._kernels):
            if kernel.is_scheduled(state, sweep_index):
                state, info = kernel.step(state, self._rng)
                self._kernels[index] = kernel.adapt(info)
        return state

    def decorrelate(self, state: SMCState) -> SMCState:
        start, variance = state.positions, state.positions.var(axis=1) + 1e-300
        self._kernels = [kernel.prepare(state, self._rng) for kernel in self._kernels]
        for _ in range(self._max_sweeps):
            state = self.sweep(state)
            autocorrelation = 1 - ((state.positions - start) ** 2).mean(axis=1) / (2 * variance)
            if np.quantile(autocorrelation.mean(axis=0), 0.9) < self._max_autocorrelation or must_stop():
                break
        return state


def compute_chain_ess(chains: Array) -> float:
    """By batch means over adjacent `chains` (particle, sweep, dimension), which share their ancestors."""
    means = chains.reshape(len(chains) // 4, -1, chains.shape[-1]).mean(axis=1)
    sizes = len(means) * chains.var(axis=(0, 1)) / (means.var(axis=0, ddof=1) + 1e-300)
    return float(min(np.quantile(sizes, 0.25), chains[..., 0].size))
