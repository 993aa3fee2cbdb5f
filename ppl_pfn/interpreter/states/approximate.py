"""Assumed density filtering: after each row, the state's distribution is replaced by the Gaussian with its moments."""

from collections.abc import Callable, Sequence

import numpy as np

from ppl_pfn.interpreter.evaluator import Values
from ppl_pfn.interpreter.states.base import take_particles, take_rows
from ppl_pfn.interpreter.states.gaussian import GaussianFilter, LinearRow
from ppl_pfn.interpreter.states.panels import run_by_panel
from ppl_pfn.interpreter.states.particle_filter import run_particle_filter, sample_paths, split_particles
from ppl_pfn.numerics.arrays import Array, broadcast_to
from ppl_pfn.numerics.filters.backward_information import Potential
from ppl_pfn.numerics.filters.kalman import Filtered, Gaussian, LinearSystem, create_start, filter_rows
from ppl_pfn.numerics.filters.moment_matching import build_normal_rule, match_moments
from ppl_pfn.numerics.filters.small_matrices import create_identity, factorize, multiply, transpose, whiten

SMOOTHING_PATH_COUNT = 24  # of the particle filter that one path is selected from
WARM_UP_ROW_COUNT = 32  # that the particle filter runs over before the first requested row, to forget its start

# From the values that depend on no state and the particle count, to the rows' approximations and the log likelihood.
type Approximation = Callable[[Values, int], tuple[list[LinearRow], Array]]


class ApproximateFilter(GaussianFilter):
    @property
    def row_size(self) -> int:
        assert self.observation
        return 3 * self.size**2 + len(build_normal_rule(self.model.predictor_count)[1]) * self.observation.size

    @property
    def smoothing_path_count(self) -> int:
        """A linearised transition guides the paths less well."""
        return SMOOTHING_PATH_COUNT * (1 if self.model.is_affine else 3)

    def filter(self, values: Values, particle_count: int) -> Array:
        return run_by_panel(self._filter_rows, values, self.inputs, self.panels, particle_count)[:-1]

    def compute_log_rows(self, values: Values, particle_count: int) -> Array:
        return run_by_panel(self._filter_rows, values, self.inputs, self.panels, particle_count)[-1]

    def sample(
        self, parameters: Sequence[Array], particle_indices: Array, rows: Array, rng: np.random.Generator
    ) -> Values:
        first_row = max(int(rows.min()) - WARM_UP_ROW_COUNT, 0)
        return sample_paths(self, parameters, particle_indices, rows, first_row, self.smoothing_path_count, rng)

    def estimate_log_ratios(
        self,
        parameters: Sequence[Array],
        particle_count: int,
        path_count: int,
        rng: np.random.Generator,
        approximation: Approximation | None = None,
    ) -> Array:
        """(particle,): of a particle filter's unbiased estimate of the likelihood, to its approximation."""
        log_ratios, no_rows = np.empty(particle_count), np.zeros(0, dtype=int)
        for chunk in split_particles(self, particle_count, 0, path_count, 0):
            values, count = self.prepare(take_particles(parameters, chunk)), len(log_ratios[chunk])
            linear_rows, log_likelihood = (approximation or self._approximate)(values, count)
            run = run_particle_filter(
                self, values, create_start(self.size, count), linear_rows, path_count, no_rows, rng
            )
            log_ratios[chunk] = run.log_likelihood - log_likelihood
        return np.where(np.isfinite(log_ratios), log_ratios, -np.inf)

    def filter_until(self, values: Values, particle_count: int, row: int) -> Gaussian:
        return self._run(values, create_start(self.size, particle_count), range(row))[0].state

    def approximate_rows(self, values: Values, start: Gaussian, rows: range) -> Sequence[LinearRow]:
        linear_rows = list[LinearRow]()
        self._run(values, start, rows, linear_rows)
        return linear_rows

    def _filter_rows(self, values: Values, particle_count: int, row_count: int) -> Array:
        """The predictors' mean, their Cholesky factor, and the rows' log likelihood."""
        filtered, log_rows = self._run(values, create_start(self.size, particle_count), range(row_count))
        factor = factorize(filtered.predictors.covariance).reshape(-1, *log_rows.shape)
        return np.concatenate([filtered.predictors.mean[:, 0], factor, log_rows[None]])

    def _approximate(self, values: Values, particle_count: int) -> tuple[list[LinearRow], Array]:
        start, linear_rows = create_start(self.size, particle_count), list[LinearRow]()
        return linear_rows, self._run(values, start, range(len(self.rows)), linear_rows)[1].sum(axis=1)

    def _run(
        self, values: Values, start: Gaussian, rows: range, linear_rows: list[LinearRow] | None = None
    ) -> tuple[Filtered, Array]:
        """With log p(row | earlier rows) as (particle, row). Appends each row's approximation to `linear_rows`."""
        observation, count, particle_count = self.observation, self.model.predictor_count, start.mean.shape[-1]
        assert observation
        window, identity = slice(rows.start, rows.stop), create_identity(count, 1)
        whole = self.build_system(values, particle_count, window) if self.model.is_affine else None
        log_rows, systems = np.empty((len(rows), particle_count)), list[LinearSystem]()

        def predict(row: int, state: Gaussian) -> Gaussian:
            systems[:] = [whole.take(row - rows.start) if whole else self.linearize(values, row, state)]
            return systems[0].propagate(state)

        def update(row: int, joint: Gaussian) -> Gaussian:
            factor, inputs = (
                factorize(joint.covariance, count),
                take_rows(values, observation.inputs, slice(row, row + 1)),
            )

            def compute_log_likelihood(points: Array, particles: Array | slice) -> Array:
                predictors = joint.mean[:count, :, particles, None] + multiply(
                    factor[:count, :, particles, None], points
                )
                particle_inputs = dict(zip(inputs, take_particles(inputs.values(), particles), strict=True))
                return broadcast_to(observation.evaluate(particle_inputs, predictors), predictors.shape[2:])

            moments, log_rows[row - rows.start] = match_moments(compute_log_likelihood, count, particle_count)
            if linear_rows is not None:
                inverse = whiten(factor[:count], identity)
                potential = _divide_by_prior(moments).pull_back(-multiply(inverse, joint.mean[:count]), inverse)
                linear_rows.append(LinearRow(systems[0], potential))
            change = multiply(multiply(factor, moments.covariance - identity), transpose(factor))
            return Gaussian(joint.mean + multiply(factor, moments.mean), joint.covariance + change)

        return filter_rows(predict, update, start, rows, count), log_rows.T


def _divide_by_prior(posterior: Gaussian) -> Potential:
    """The log-concave likelihood that takes a standard normal prior to the mean, and at most to the covariance."""
    if len(posterior.mean) == 1:
        precision = 1 / np.clip(posterior.covariance, 1e-30, 1)
    else:
        variances, axes = np.linalg.eigh(np.nan_to_num(np.moveaxis(posterior.covariance, -1, 0)))
        precision = np.moveaxis(axes / np.clip(variances, 1e-30, 1)[:, None] @ axes.mT, 0, -1)
    return Potential(multiply(precision, posterior.mean), precision - create_identity(len(precision), 1))
