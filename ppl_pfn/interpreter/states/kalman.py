"""The exact filter of linear Gaussian states."""

from collections.abc import Sequence

import numpy as np

from ppl_pfn.interpreter.evaluator import Values
from ppl_pfn.interpreter.states.base import flatten, take_rows
from ppl_pfn.interpreter.states.gaussian import GaussianFilter, LinearRow
from ppl_pfn.interpreter.states.panels import run_by_panel
from ppl_pfn.interpreter.states.particle_filter import sample_paths
from ppl_pfn.numerics.arrays import Array, broadcast_to
from ppl_pfn.numerics.filters.backward_information import Potential
from ppl_pfn.numerics.filters.kalman import MAX_SCANNED_SIZE, Gaussian, LinearSystem, filter_measurements
from ppl_pfn.numerics.filters.small_matrices import create_identity


class KalmanFilter(GaussianFilter):
    @property
    def is_sequential(self) -> bool:
        return self.size > MAX_SCANNED_SIZE

    @property
    def row_size(self) -> int:
        return 20 * self.size**3 if not self.is_sequential else 3 * self.size**2 + 100

    def filter(self, values: Values, particle_count: int) -> Array:
        return run_by_panel(self._filter_rows, values, self.inputs, self.panels, particle_count)

    def _filter_rows(self, values: Values, particle_count: int, row_count: int) -> Array:
        system, targets, variances, noise_variances = self.build_measurements(values, particle_count, slice(row_count))
        joint = filter_measurements(system, targets, variances).predictors
        count = len(targets)
        result = np.empty((2 * count, *system.offsets.shape[2:]))
        for index in range(count):
            result[index] = joint.mean[index, 0]
            result[count + index] = np.sqrt(joint.covariance[index, index] + noise_variances[index])
            joint = joint.condition(index, targets[index], variances[index]) if index + 1 < count else joint
        return result

    def sample(
        self, parameters: Sequence[Array], particle_indices: Array, rows: Array, rng: np.random.Generator
    ) -> Values:
        return sample_paths(self, parameters, particle_indices, rows, int(rows.min()), 1, rng)

    def filter_until(self, values: Values, particle_count: int, row: int) -> Gaussian:
        return filter_measurements(*self.build_measurements(values, particle_count, slice(row))[:3]).state

    def approximate_rows(self, values: Values, start: Gaussian, rows: range) -> Sequence[LinearRow]:
        window = slice(rows.start, rows.stop)
        system, targets, variances, _ = self.build_measurements(values, start.mean.shape[-1], window)
        precisions = create_identity(len(targets), 2) / variances
        shifts = (targets / variances)[:, None]
        return [LinearRow(system.take(i), Potential(shifts[..., i], precisions[..., i])) for i in range(len(rows))]

    def build_measurements(
        self, values: Values, particle_count: int, rows: slice = slice(None)
    ) -> tuple[LinearSystem, Array, Array, Array]:
        """The system, the targets, their variances with inf where a target is missing, and the variances as such."""
        system, predictors = self.build_system(values, particle_count, rows), self.model.predictors
        targets, scales = (
            flatten(predictors, dict(zip(predictors, measured, strict=True)))[:, 0]
            for measured in self._take_measurements(values, rows)
        )
        is_missing, row_count = np.isnan(targets), system.offsets.shape[-1]
        variances = noise_variances = np.where(scales > 0, scales**2, np.nan)
        if is_missing.any():
            targets, variances = np.where(is_missing, 0.0, targets), np.where(is_missing, np.inf, variances)
        targets, variances = (broadcast_to(array, (*array.shape[:2], row_count)) for array in (targets, variances))
        return system, targets, variances, noise_variances

    def _take_measurements(self, values: Values, rows: slice) -> list[list[Array]]:
        return [
            [take_rows(values, [pair[side]], rows)[pair[side]] for pair in self.model.measurements] for side in (0, 1)
        ]
