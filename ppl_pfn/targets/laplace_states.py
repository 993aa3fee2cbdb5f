"""The likelihood of the latents, with continuous hidden states integrated out by Laplace's method."""

import numpy as np

from ppl_pfn.interpreter.evaluator import Values
from ppl_pfn.interpreter.states.approximate import ApproximateFilter
from ppl_pfn.interpreter.states.gaussian import LinearRow
from ppl_pfn.interpreter.states.laplace import Mode, find_mode, has_banded_precision
from ppl_pfn.language.distributions.location_scale import Cauchy, Laplace, StudentT
from ppl_pfn.numerics.arrays import Array, get_chunk_slices
from ppl_pfn.targets.posterior import Posterior

MIN_ROW_COUNT = 100  # with fewer, assumed density filtering is as fast, and closer
MAX_FILTERED_DIMENSION = 12  # with more, the filter needs HMC, whose many small evaluations are slow for any row count
MAX_DIMENSION = 32  # its derivatives are finite differences
NEWTON_STEP_COUNT = 3  # a typical number from a warm start


def supports_laplace(posterior: Posterior) -> bool:
    """Whether the states have one mode, and the latents need no search of their own."""
    states, structure = posterior.states, posterior.structure
    if not isinstance(states, ApproximateFilter) or not states.observation or not has_banded_precision(states):
        return False
    rows = states.observation.likelihood
    is_log_concave = not (rows.enumerated or any(isinstance(t.family, StudentT | Cauchy | Laplace) for t in rows.terms))
    needs_search = structure.nonlinear_latents or structure.discontinuous_latents or posterior.symmetry.groups
    min_row_count = MIN_ROW_COUNT if posterior.dimension <= MAX_FILTERED_DIMENSION else 1
    has_size = len(posterior.rows) >= min_row_count and 0 < posterior.dimension <= MAX_DIMENSION
    return is_log_concave and has_size and not (needs_search or posterior.prior_factor)


class LaplaceStateTarget:
    """A `MarginalTarget` whose block is empty, as the states are no coordinates of the posterior."""

    def __init__(self, posterior: Posterior, pilot: Array) -> None:
        """Newton's method starts from the predictors at the best of the positions `pilot`."""
        assert isinstance(posterior.states, ApproximateFilter)
        self._posterior, self._states = posterior, posterior.states
        self.dimension, self.symmetry = posterior.dimension, posterior.symmetry
        self.hyperparameter_indices, self.block_indices = np.arange(self.dimension), np.arange(0)
        assert self._states.observation
        per_row = 3 * self._states.observation.size + 10 * (self._states.size + 1)
        self.cost = float(NEWTON_STEP_COUNT * per_row * len(posterior.rows))
        self._start: Array | None = None
        modes = self._find_modes(pilot)
        if np.isfinite(modes.log_likelihood.max()):
            self._start = modes.predictors[modes.log_likelihood.argmax()]

    def compute_log_likelihood(self, positions: Array) -> Array:
        chunks = get_chunk_slices(len(positions), len(self._states.rows))
        return np.concatenate([np.zeros(0), *(self._find_modes(positions[chunk]).log_likelihood for chunk in chunks)])

    def sample_conditional(self, positions: Array, noise: Array) -> tuple[Array, Array]:
        return positions.repeat(noise.shape[1], axis=0), np.zeros(noise.shape[:2]).ravel()

    def approximate(self, values: Values, particle_count: int) -> tuple[list[LinearRow], Array]:
        """An `Approximation`."""
        mode = find_mode(self._states, values, particle_count, self._start)
        return mode.list_rows(), mode.log_likelihood

    def _find_modes(self, positions: Array) -> Mode:
        values = self._states.prepare(self._posterior.layout.compute_values(self._states.model.parameters, positions))
        with np.errstate(all="ignore"):
            return find_mode(self._states, values, len(positions), self._start)
