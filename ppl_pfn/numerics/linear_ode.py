"""Solves y' = A y + b by the matrix exponential, whose cost does not grow with the time or with stiffness."""

import numpy as np

from ppl_pfn.numerics.arrays import Array, get_chunk_slices
from ppl_pfn.numerics.filters.small_matrices import create_identity, multiply
from ppl_pfn.numerics.ode_solver import BatchDynamics, Solution, solve_initial_value_problems

MAX_STATE_SIZE = 6
MAX_WORK_PER_LANE = 2000  # outputs times the cube of the state size; with more, stepping through them is faster
MAX_NORM = 2.0**20  # of A t; each squaring doubles the rounding error
TAYLOR_NORM, TAYLOR_DEGREE = 0.25, 10
PROBE_SCALE = 2.0**100  # a state this large gives a column of A with no rounding error from b


def is_exponential_faster(state_size: int, outputs_per_lane: float) -> bool:
    return state_size <= MAX_STATE_SIZE and outputs_per_lane * state_size**3 <= MAX_WORK_PER_LANE


def solve_linear_problems(dynamics: BatchDynamics, initial: Array, lanes: Array, times: Array) -> Solution:
    """As `solve_initial_value_problems`, for `dynamics` that are affine in the state and do not read the time.

    SciPy's `expm` takes about ten times as long on a batch of small matrices.
    """
    size, solution = len(initial), Solution(np.empty((len(initial), len(times))), np.zeros(len(times)))
    with np.errstate(all="ignore"):
        matrices = _extract_matrices(dynamics, *initial.shape)
        norms = np.abs(matrices[:size, :size]).sum(axis=0).max(axis=0)[lanes] * times
        homogeneous = np.concatenate([initial, np.ones((len(matrices) - size, initial.shape[1]))])
        is_solvable = norms <= MAX_NORM
        squaring_counts = np.frexp(norms / TAYLOR_NORM)[1].clip(0)
        outputs = np.flatnonzero(is_solvable)[np.argsort(squaring_counts[is_solvable], kind="stable")]
        for chunk in get_chunk_slices(len(outputs), 3 * len(matrices) ** 2):
            own = outputs[chunk]
            exponentials = _exponentiate(matrices.take(lanes[own], axis=-1) * times[own], squaring_counts[own])
            states = (exponentials[:size] * homogeneous.take(lanes[own], axis=-1)).sum(axis=1)
            solution.states[:, own] = np.where(np.isfinite(states), states, np.nan)
    if not is_solvable.all():
        stepped = solve_initial_value_problems(dynamics, initial, lanes[~is_solvable], times[~is_solvable])
        solution.states[:, ~is_solvable], solution.step_counts[~is_solvable] = stepped.states, stepped.step_counts
    return solution


def _extract_matrices(dynamics: BatchDynamics, size: int, lane_count: int) -> Array:
    """(item, item, lane): A, or [[A, b], [0, 0]] if any b is not 0."""
    probes = PROBE_SCALE * np.eye(size + 1, size)[..., None].repeat(lane_count, axis=-1)
    columns = np.stack([dynamics.compute_derivative(np.zeros(lane_count), probe) for probe in probes], axis=1)
    columns[:, :size] = (columns[:, :size] - columns[:, size:]) / PROBE_SCALE
    return np.pad(columns, [(0, 1), (0, 0), (0, 0)]) if columns[:, size].any() else columns[:, :size]


def _exponentiate(matrices: Array, squaring_counts: Array) -> Array:
    """Scaling and squaring of `matrices` (item, item, output). `squaring_counts` (output,) is in increasing order."""
    scaled, identity = matrices * 0.5**squaring_counts, create_identity(len(matrices), 1)
    result = identity + scaled / TAYLOR_DEGREE
    for degree in range(TAYLOR_DEGREE - 1, 0, -1):
        result = multiply(scaled, result)
        result *= 1 / degree
        result += identity
    for start in np.searchsorted(squaring_counts, np.arange(squaring_counts[-1]), side="right"):
        result[..., start:] = multiply(result[..., start:], result[..., start:])
    return result
