"""Adaptive Hamiltonian Monte Carlo (HMC) with many short chains, which share each evaluation and their tuning."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ppl_pfn.numerics.arrays import LOG_ZERO_THRESHOLD, Array
from ppl_pfn.numerics.autocorrelation import compute_autocorrelation_times
from ppl_pfn.samplers.base import REPLICATE_NAMES, SamplerInfo, SamplerOutput
from ppl_pfn.samplers.config import MAX_STORED_VALUES, REPLICATE_COUNT, ChainConfig, SamplerConfig
from ppl_pfn.samplers.dynamics import ChainState, Dynamics
from ppl_pfn.samplers.weights import WeightedParticles
from ppl_pfn.targets.posterior import Posterior
from ppl_pfn.targets.rescaled import find_scaled_effects
from ppl_pfn.utils.work import must_stop

INITIAL_WINDOW_LENGTHS = (4, 6, 9)  # iterations between two fits of the dynamics
WINDOW_LENGTH, SHORT_WINDOW_LENGTH = 14, 8
MIN_TRAJECTORY_LENGTH = 1.7  # in standardised units: a quarter of a Gaussian's period, allowing for the jitter
MIN_JUMP = 0.4  # one minus the lag 1 autocorrelation, of the slowest coordinates
MAX_TUNING_DRAWS, MAX_BRIDGE_DRAWS = 384, 512
MAX_DRIFT = 0.6  # of the mean log density within a window, in its standard deviations
MIN_ITERATIONS = 40
MAX_EXTENSION = 2  # of a run that has converged, as a multiple of its first length
MIN_ESS_PER_CHAIN = 6.0  # in every coordinate; this is an R-hat of about 1.08
MAX_DIVERGENT_FRACTION = 0.02


@dataclass(frozen=True)
class AdaptiveHMC:
    """A `Sampler`. It has converged if the chains agree in every coordinate, and few trajectories diverge."""

    starts: Array  # (particle, dimension); at least one for each chain
    is_stationary: bool = False  # whether `starts` are posterior draws, in which case the warm-up is short
    min_ess: float = 0.0  # in every coordinate; a run that has converged is extended towards it
    report_progress: Callable[[float], None] = lambda _: None

    def __call__(self, target: Posterior, config: SamplerConfig, rng: np.random.Generator, /) -> SamplerOutput:
        chain_count = config.get_chain_count(target)
        chains = _Chains(target, config.chains, self.starts, chain_count, rng, self.report_progress)
        for length in (SHORT_WINDOW_LENGTH,) if self.is_stationary else INITIAL_WINDOW_LENGTHS:
            chains.warm_up(length, replaces_outliers=not self.is_stationary)
        while not self.is_stationary and not chains.warm_up(WINDOW_LENGTH) and not chains.has_spent(0.4):
            pass
        max_length = max(MAX_STORED_VALUES // (target.dimension * chain_count), MIN_ITERATIONS)
        length = int(np.clip(config.get_chain_draw_count(target) // chain_count, MIN_ITERATIONS, max_length))
        run = chains.sample(length)
        while True:
            ess = run.draws[..., 0].size / compute_autocorrelation_times(run.draws)
            is_divergent = run.divergent_fraction > MAX_DIVERGENT_FRACTION
            is_converged = bool(ess.min() > MIN_ESS_PER_CHAIN * chain_count and not is_divergent)
            is_enough = ess.min() > self.min_ess or run.draws.shape[1] >= MAX_EXTENSION * length
            if (is_converged and is_enough) or chains.has_spent(0.8):
                break
            if is_divergent:
                chains.acceptance_rate = (1 + chains.acceptance_rate) / 2
            if not is_converged:  # more draws give better dynamics
                chains.warm_up(SHORT_WINDOW_LENGTH, replaces_outliers=False)
            extension = chains.sample(length if is_divergent else max(length, run.draws.shape[1]) // 2, run.thinning)
            run = extension if is_divergent else run.extend(extension, max_length)
        log_evidence = chains.estimate_log_evidence(run)
        is_possible = bool((run.log_densities[:, -1] > LOG_ZERO_THRESHOLD).all())
        set_ess = float(min(np.quantile(ess, 0.25), 3 * ess.min())) / REPLICATE_COUNT * is_possible
        particle_sets = {
            name: WeightedParticles(
                draws.reshape(-1, target.dimension), np.zeros(draws[..., 0].size), set_ess, log_evidence, is_converged
            )
            for name, draws in zip(REPLICATE_NAMES, np.split(run.draws, REPLICATE_COUNT), strict=True)
        }
        replicator = AdaptiveHMC(run.draws.reshape(-1, target.dimension), True, config.chains.min_draw_ess - ess.min())
        return particle_sets, SamplerInfo(
            is_converged, resume=partial(replicator, target, config) if is_converged else None
        )


@dataclass(frozen=True, eq=False)
class _Run:
    draws: Array  # (chain, iteration, dimension), whitened
    log_densities: Array  # (chain, iteration), in the coordinates of the last dynamics, and of their iterations only
    divergent_fraction: float
    thinning: int = 1  # transitions for each iteration

    def extend(self, later: _Run, max_length: int) -> _Run:
        draws = np.concatenate([self.draws, later.draws], axis=1)
        divergent_fraction = (self.divergent_fraction + later.divergent_fraction) / 2
        if draws.shape[1] <= 1.5 * max_length:
            return _Run(draws, later.log_densities, divergent_fraction, self.thinning)
        return _Run(
            draws[:, ::-2][:, ::-1], later.log_densities[:, ::-2][:, ::-1], divergent_fraction, 2 * self.thinning
        )


class _Chains:
    """The chains' positions, with their current tuning."""

    def __init__(
        self,
        posterior: Posterior,
        config: ChainConfig,
        starts: Array,
        chain_count: int,
        rng: np.random.Generator,
        report_progress: Callable[[float], None],
    ) -> None:
        self._posterior, self._config, self._rng, self._report_progress = posterior, config, rng, report_progress
        self._effects, self._tuning_draws = find_scaled_effects(posterior), starts
        self._positions = starts[rng.permutation(len(starts))[:chain_count]]
        self._step_size, self._trajectory_length = 1.2 * posterior.dimension**-0.25, MIN_TRAJECTORY_LENGTH
        self.acceptance_rate, self._gradient_count = config.acceptance_rate, 0
        self._dynamics: Dynamics

    def has_spent(self, fraction: float) -> bool:
        """Whether the chains have used this fraction of their gradients, or the effort has no work or time left."""
        return self._gradient_count > fraction * self._config.max_gradient_count or must_stop()

    def warm_up(self, length: int, replaces_outliers: bool = True) -> bool:
        """Fits the dynamics to the last draws, and tunes the trajectories. True if the chains are stationary."""
        chosen = self._rng.permutation(len(self._tuning_draws))[:MAX_TUNING_DRAWS]
        self._dynamics = Dynamics.from_draws(self._posterior, self._effects, self._tuning_draws[chosen], self._rng)
        state, states, log_steps = self._dynamics.create_state(self._positions), list[ChainState](), []
        for _ in range(100):
            state, rate, _ = self._advance(state, is_tuned=bool(states))
            self._step_size *= np.exp(1.5 * (rate - self.acceptance_rate) / (1 + len(states) / 8))
            if rate > 0.3 or states:  # until then, only the step size is sought
                states.append(state)
                log_steps.append(np.log(self._step_size))
            if len(states) == length:
                break
        self._step_size = float(np.exp(np.mean(log_steps[length // 2 :]))) if len(states) == length else 1e-3
        run = self._collect((states or [state] * length)[length // 4 :], 0.0)
        draws, log_densities = run.draws, run.log_densities
        is_outlier = _find_outliers(run) & replaces_outliers
        draws, log_densities = draws[~is_outlier], log_densities[~is_outlier]
        self._positions[is_outlier] = draws[self._rng.integers(len(draws), size=is_outlier.sum()), -1]
        self._tuning_draws = draws.reshape(-1, draws.shape[-1])
        jumps = (np.diff(draws, axis=1) ** 2).mean(axis=(0, 1)) / (2 * self._tuning_draws.var(axis=0) + 1e-300)
        # The smallest of very many estimates would show only their noise.
        hyperparameters = jumps[self._dynamics.target.is_hyperparameter]
        jump = min(
            np.sort(distances)[: max(2, len(distances) // 50)].mean()
            for distances in (jumps, hyperparameters)
            if len(distances)
        )
        if length >= 8:
            length_now = self._count_steps() * self._step_size
            self._trajectory_length = max(
                MIN_TRAJECTORY_LENGTH, length_now * min(np.sqrt(MIN_JUMP / (jump + 1e-9)), 1.6)
            )
        early, late = (part.mean() for part in np.array_split(log_densities, 2, axis=1))
        drift = abs(late - early) / log_densities.std()
        return bool(drift < MAX_DRIFT and jump > MIN_JUMP / 2 and not is_outlier.any())

    def sample(self, length: int, thinning: int = 1) -> _Run:
        state, states, divergences = self._dynamics.create_state(self._positions), list[ChainState](), []
        while len(states) < length and (len(states) < 4 or not self.has_spent(1)):
            for _ in range(thinning):
                state, _, divergent_fraction = self._advance(state)
                divergences.append(divergent_fraction)
            states.append(state)
        run = replace(self._collect(states, float(np.mean(divergences))), thinning=thinning)
        self._tuning_draws = run.draws.reshape(-1, self._posterior.dimension)
        return run

    def estimate_log_evidence(self, run: _Run) -> float:
        """The mean comes from other draws than the bridge's, which would otherwise lie too near it."""
        fitted, bridged = np.split(run.draws[:, -run.log_densities.shape[1] :], 2)
        stride = bridged[..., 0].size // MAX_BRIDGE_DRAWS + 1
        fitted, bridged = (
            self._dynamics.target.from_whitened(draws.reshape(-1, draws.shape[-1])[::step])[0]
            for draws, step in ((fitted, 1), (bridged, stride))
        )
        log_densities = np.split(run.log_densities, 2)[1].ravel()[::stride]
        return self._dynamics.estimate_log_evidence(bridged, log_densities, fitted.mean(axis=0), self._rng)

    def _count_steps(self) -> int:
        return int(np.clip(np.ceil(self._trajectory_length / self._step_size), 2, self._config.max_leapfrog_steps))

    def _advance(self, state: ChainState, is_tuned: bool = True) -> tuple[ChainState, float, float]:
        """Also the mean acceptance probability, and the fraction of the trajectories that diverged."""
        step_count = self._count_steps() if is_tuned else min(self._count_steps(), 4)
        state, info = self._dynamics.step(state, self._step_size, step_count, self._rng)
        self._gradient_count += step_count
        self._report_progress(min(self._gradient_count / self._config.max_gradient_count, 1) ** 0.25)
        return state, float(info.acceptance_probabilities.mean()), float(info.is_divergent.mean())

    def _collect(self, states: list[ChainState], divergent_fraction: float) -> _Run:
        positions = np.stack([state.positions for state in states], axis=1)
        draws = self._dynamics.target.to_whitened(positions.reshape(-1, positions.shape[-1])).reshape(positions.shape)
        self._positions = draws[:, -1].copy()
        return _Run(draws, np.stack([state.log_densities for state in states], axis=1), divergent_fraction)


def _find_outliers(run: _Run) -> Array:
    """(chain,): those that have not moved, or that stay far below the others' density, as in a negligible mode."""
    highest, dimension = run.log_densities.max(axis=1), run.draws.shape[-1]
    is_low = highest < np.quantile(run.log_densities[:, -1], 0.75) - 10 - 4 * np.sqrt(dimension / 2)
    is_outlier = is_low | (run.draws[:, 0] == run.draws[:, -1]).all(axis=1)
    return is_outlier & ~is_outlier.all()
