"""Draws continuous states forwards, each row's noise given the later rows under a linear Gaussian approximation.

Where that is exact, so is each path. Otherwise paths get importance weights and are resampled, which makes this a
twisted particle filter (Guarniero, Johansen and Lee, 2017), with an unbiased estimate of the likelihood.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl_pfn.density.states.model import count_items
from ppl_pfn.interpreter.evaluator import Values
from ppl_pfn.interpreter.states.base import count_particles, flatten, take_particles, take_rows, unflatten
from ppl_pfn.interpreter.states.gaussian import GaussianFilter, LinearRow
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.filters.backward_information import NoiseConditional, Potential, step_backwards
from ppl_pfn.numerics.filters.kalman import Gaussian, LinearSystem, create_start
from ppl_pfn.numerics.filters.markov_chain import sample_categories, sum_logarithms
from ppl_pfn.numerics.filters.small_matrices import factorize, multiply

MAX_STORED_VALUES = 2**24  # for one chunk of particles
MAX_ROW_VALUES = 2**15  # particles times paths
MIN_RUN_COUNT = 1024  # of the particle filter; beyond it, the draws of one particle share runs
MIN_ESS_FRACTION = 0.6  # of the paths, below which they are resampled


@dataclass(frozen=True)
class FilterRun:
    log_likelihood: Array  # (particle,), where there are several paths
    log_weights: Array  # (path, particle), after the last row
    records: dict[int, Array]  # by row: the recorded values (item, particle, path)
    ancestry: dict[int, tuple[Array, Array]]  # by row: the particles that were resampled before it, and the ancestors

    def trace_paths(self, particles: Array, rng: np.random.Generator) -> Array:
        """(item, draw, recorded row): one path for each of `particles`, selected by the final weights."""
        traced, paths = [], sample_categories(self.log_weights[:, particles], rng)
        for row in sorted({*self.records, *self.ancestry}, reverse=True):
            if row in self.records:
                traced.append(self.records[row][:, particles, paths])
            if row in self.ancestry:
                resampled, ancestors = self.ancestry[row]
                is_moved = np.isin(particles, resampled)
                paths[is_moved] = ancestors[np.searchsorted(resampled, particles[is_moved]), paths[is_moved]]
        return np.stack(traced[::-1], axis=-1)


def sample_paths(
    states: GaussianFilter,
    parameters: Sequence[Array],
    particle_indices: Array,
    rows: Array,
    first_row: int,
    path_count: int,
    rng: np.random.Generator,
) -> Values:
    """`StateFilter.sample`. The filter gives the state before `first_row`, and a draw is one of `path_count` paths."""
    count, recorded = count_particles(parameters), list(states.model.recorded.values())
    start = create_start(states.size, count)
    for chunk in states.split_particles(count) if first_row else ():
        chunk_start = states.filter_until(
            states.prepare(take_particles(parameters, chunk)), len(range(count)[chunk]), first_row
        )
        start.mean[..., chunk], start.covariance[..., chunk] = chunk_start.mean, chunk_start.covariance
    distinct, inverse = np.unique(rows, return_inverse=True)
    items = np.empty((count_items(recorded), 1, len(particle_indices), len(distinct)))
    particles, runs = _share_runs(particle_indices, -(-len(particle_indices) // MIN_RUN_COUNT) if path_count > 1 else 1)
    for chunk in split_particles(states, len(particles), first_row, path_count, len(distinct) * len(items)):
        chunk_start = Gaussian(start.mean[..., particles[chunk]], start.covariance[..., particles[chunk]])
        values = states.prepare(take_particles(parameters, particles[chunk]))
        linear_rows = states.approximate_rows(values, chunk_start, range(first_row, len(states.rows)))
        draws = np.flatnonzero((runs >= chunk.start) & (runs < chunk.stop))
        run = run_particle_filter(states, values, chunk_start, linear_rows, path_count, distinct, rng)
        items[:, 0, draws] = run.trace_paths(runs[draws] - chunk.start, rng)
    return unflatten(recorded, items[..., inverse])


def _share_runs(particle_indices: Array, max_count: int) -> tuple[Array, Array]:
    """The particle of each run of the filter, and the run of each draw. Up to `max_count` draws share one."""
    order = np.argsort(particle_indices, kind="stable")
    is_first = (
        np.arange(len(order)) - np.searchsorted(particle_indices[order], particle_indices[order])
    ) % max_count == 0
    return particle_indices[order][is_first], (np.cumsum(is_first) - 1)[np.argsort(order)]


def split_particles(
    states: GaussianFilter, count: int, first_row: int, path_count: int, item_count: int
) -> list[slice]:
    """`item_count` values are recorded for each path."""
    width = states.size + states.noise_size + 1
    row_values = width * (width + len(states.outputs)) + (path_count > 1) * path_count
    stored = (len(states.rows) - first_row) * row_values + item_count * path_count + len(states.rows)
    size = max(min(MAX_STORED_VALUES // stored, MAX_ROW_VALUES // path_count), 1)
    size = -(-count // -(-count // size))  # even chunks
    return [slice(start, start + size) for start in range(0, count, size)]


def run_particle_filter(
    states: GaussianFilter,
    values: Values,
    start: Gaussian,
    linear_rows: Sequence[LinearRow],
    path_count: int,
    rows: Array,
    rng: np.random.Generator,
) -> FilterRun:
    """Over the last rows, which `linear_rows` approximate, from the state `start` before them.

    It records `model.recorded` at the sorted indices `rows`.
    """
    model, shape, first_row = states.model, (start.mean.shape[-1], path_count), len(states.rows) - len(linear_rows)
    factor = factorize(start.covariance)
    first = LinearSystem(start.mean, np.zeros((states.size, 0, 1)), factor, 0, states.kept[:0])
    conditionals, potentials = _pass_backwards([LinearRow(first, linear_rows[0].likelihood), *linear_rows], states.size)
    noise, log_weights = conditionals[0].sample(np.zeros((0, *shape)), rng.standard_normal((states.size, *shape)))
    current = (start.mean[..., None] + multiply(factor[..., None], noise[:, None]))[:, 0]
    log_likelihood, recorded, is_recorded = np.zeros(shape[0]), list(model.recorded.values()), {*rows.tolist()}
    records, ancestry = dict[int, Array](), dict[int, tuple[Array, Array]]()
    stop = len(states.rows) if path_count > 1 else rows[-1] + 1
    for row, conditional, potential in zip(range(first_row, stop), conditionals[1:], potentials, strict=False):
        if path_count > 1:  # the weights anticipate the later rows
            log_lookahead = potential.evaluate_logarithm(current)
            particles, ancestors, log_means = _resample(np.fmax(log_weights + log_lookahead, -np.inf), rng)
            log_likelihood[particles] += log_means
            log_weights[particles] = -log_lookahead[particles[:, None], ancestors]
            current[:, particles] = current[:, particles[:, None], ancestors]
            if len(particles) and len(rows):
                ancestry[row] = particles, ancestors.astype(np.int16)
        noise, log_ratios = conditional.sample(current, _sample_mirrored((states.noise_size, *shape), rng))
        row_values = states.run_transition(values, row, current, noise)
        current = np.concatenate([flatten(states.sources, row_values, (1, *shape))[:, 0], current[states.kept]])
        if row in is_recorded:
            records[row] = flatten(recorded, row_values, (1, *shape))[:, 0]
        if path_count > 1 and (observation := states.observation):
            inputs = take_rows(values, observation.inputs, slice(row, row + 1))
            log_weights += log_ratios + observation.evaluate(inputs, flatten(model.predictors, row_values))
    log_weights = np.fmax(log_weights, -np.inf).T
    log_likelihood += sum_logarithms(log_weights) - np.log(path_count)
    return FilterRun(log_likelihood, log_weights, records, ancestry)


def _sample_mirrored(shape: tuple[int, int, int], rng: np.random.Generator) -> Array:
    """Standard normal noise in antithetic pairs of paths, which cancel the skewness that an approximation lacks."""
    half = rng.standard_normal((*shape[:2], (shape[2] + 1) // 2))
    return np.concatenate([half, -half], axis=2)[..., : shape[2]]


def _pass_backwards(rows: Sequence[LinearRow], size: int) -> tuple[list[NoiseConditional], list[Potential]]:
    """For each row, the distribution of its noise, and the likelihood of the state after it."""
    particle_count = rows[0].system.offsets.shape[-1]
    conditionals, potentials = (
        [],
        [Potential(np.zeros((size, 1, particle_count)), np.zeros((size, size, particle_count)))],
    )
    for row in reversed(rows):
        conditional, potential = step_backwards(row.system, row.likelihood, potentials[-1])
        conditionals.append(conditional)
        potentials.append(potential)
    return conditionals[::-1], potentials[-2::-1]


def _resample(log_weights: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """The particles whose paths have too low an ESS, systematic ancestors for those, and their log mean weights."""
    top, path_count = log_weights.max(axis=1, keepdims=True), log_weights.shape[1]
    weights = np.exp(log_weights - top)
    totals = weights.sum(axis=1)
    particles = np.flatnonzero(totals**2 < MIN_ESS_FRACTION * path_count * np.einsum("pm,pm->p", weights, weights))
    cumulative = weights[particles].cumsum(axis=1)
    counts = np.floor(cumulative * (path_count / cumulative[:, -1:]) + rng.random((len(particles), 1))).astype(int)
    counts[:, -1] = path_count
    counts = np.diff(np.minimum(counts, path_count), axis=1, prepend=0)
    ancestors = (np.repeat(np.arange(counts.size), counts.ravel()) % path_count).reshape(counts.shape)
    return particles, ancestors, top[particles, 0] + np.log(totals[particles] / path_count)
