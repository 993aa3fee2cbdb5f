"""Solves many initial value problems at once, each with its own step sizes and its own choice of method."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from ppl_pfn.numerics.arrays import Array, get_chunk_slices
from ppl_pfn.numerics.ode_steps import (
    END_FACTOR,
    EXPLICIT,
    IMPLICIT,
    MAX_STEP_COUNT,
    TIME_RESOLUTION,
    Cursor,
    Dynamics,
    Method,
    attempt_step,
    create_cursor,
    is_singular,
    reflect_rounding_errors,
)

ROUND_LENGTH = 16  # steps between the removals of finished lanes
MIN_TRIAL_STEP_COUNT = 48  # with fewer steps ahead, the other method is not tried
FIRST_CHECKPOINT = 128  # progress is assessed at this step count, and at each doubling of it
# Between checkpoints, the time grows by more than this after a fast transient, and the peak does in a divergence.
MIN_GEOMETRIC_GROWTH = 3.0
MAX_PROJECTED_STEP_COUNT = 4 * MAX_STEP_COUNT


class BatchDynamics(Dynamics, Protocol):
    def take(self, lanes: Array) -> Self: ...


@dataclass(frozen=True)
class Solution:
    states: Array  # (item, output); NaN past the time at which a lane diverged or was abandoned
    # (output,): the lane's steps until then. Infinite where it was abandoned, and 0 where it diverged.
    step_counts: Array


def solve_initial_value_problems(dynamics: BatchDynamics, initial: Array, lanes: Array, times: Array) -> Solution:
    """Output i is the state of lane `lanes[i]` at `times[i]`, which is at least 0. `initial` is (item, lane)."""
    with np.errstate(all="ignore"):
        return _Integration(dynamics, initial, lanes, times).run()


class _Integration:
    def __init__(self, dynamics: BatchDynamics, initial: Array, lanes: Array, times: Array) -> None:
        self._dynamics, self._lanes, self._times = dynamics, lanes, times
        self._solution = Solution(np.where(times == 0, initial[:, lanes], np.nan), np.zeros(len(times)))
        self._pending = np.flatnonzero((times > 0) & (times < np.inf))
        self._horizon = np.zeros(initial.shape[1])
        np.maximum.at(self._horizon, lanes[self._pending], times[self._pending])
        self._cursor = create_cursor(dynamics, initial.copy(), self._horizon)
        derivative = dynamics.compute_derivative(TIME_RESOLUTION * self._cursor.step_size, initial)
        self._is_active = (self._horizon > 0) & np.isfinite(initial + derivative).all(axis=0)
        self._is_stiff = np.zeros(len(self._horizon), dtype=bool)

    def run(self) -> Solution:
        cursor, horizon = self._cursor, self._horizon
        checkpoint, checkpoint_values = FIRST_CHECKPOINT // 2, np.zeros((2, len(horizon)))
        is_abandoned = np.zeros(len(horizon), dtype=bool)
        for step_count in range(ROUND_LENGTH, MAX_STEP_COUNT + 1, ROUND_LENGTH):
            groups = [np.flatnonzero(self._is_active & (self._is_stiff == is_stiff)) for is_stiff in (False, True)]
            for lanes, method, other in zip(groups, (EXPLICIT, IMPLICIT), (IMPLICIT, EXPLICIT), strict=True):
                if len(lanes):
                    self._advance(lanes, method, step_count)
                    self._try_method(lanes[self._is_active[lanes]], other, step_count)
            if step_count == checkpoint:
                is_slow = cursor.time * MAX_PROJECTED_STEP_COUNT < horizon * step_count
                values = np.array([cursor.time, cursor.peak])
                is_steady = (values < MIN_GEOMETRIC_GROWTH * checkpoint_values).all(axis=0)
                is_abandoned |= self._is_active & is_slow & is_steady
                self._is_active &= ~is_abandoned
                checkpoint, checkpoint_values = 2 * checkpoint, values
            if not self._is_active.any():
                break
        is_unsolved = (is_abandoned | self._is_active)[self._lanes[self._pending]]
        self._solution.step_counts[self._pending[is_unsolved]] = np.inf
        return self._solution

    def _get_cursor(self, lanes: Array) -> Cursor:
        return Cursor(*(field[..., lanes] for field in self._cursor))

    def _advance(self, lanes: Array, method: Method, step_count: int) -> None:
        """One round of steps, and the outputs that it passes."""
        dynamics, cursor, horizon = self._dynamics.take(lanes), self._get_cursor(lanes), self._horizon[lanes]
        history, end = list[Cursor](), horizon * END_FACTOR
        is_running = np.ones(len(lanes), dtype=bool)
        while len(history) < ROUND_LENGTH and is_running.any():
            history.append(cursor)
            cursor = attempt_step(method, dynamics, cursor, horizon, horizon * is_running)
            is_running = cursor.time < end
        for field, values in zip(self._cursor, cursor, strict=True):
            field[..., lanes] = values
        self._is_active[lanes] = is_running & ~is_singular(cursor, horizon)

        reached, positions = np.zeros(len(self._horizon)), np.zeros(len(self._horizon), dtype=int)
        reached[lanes], positions[lanes] = np.where(is_running, cursor.time, np.inf), np.arange(len(lanes))
        is_passed = END_FACTOR * self._times[self._pending] <= reached[self._lanes[self._pending]]
        passed, self._pending = self._pending[is_passed], self._pending[~is_passed]
        self._solution.step_counts[passed] = step_count - ROUND_LENGTH + len(history)
        if not len(passed):
            return
        # A shorter step from the start of an accepted one has the method's full order, and does not move later steps.
        times, states = np.array([item.time for item in history]), np.array([item.state for item in history])
        for chunk in get_chunk_slices(len(passed), 4 * len(cursor.state)):
            outputs = passed[chunk]
            columns, output_times = positions[self._lanes[outputs]], self._times[outputs]
            steps = np.maximum((times[:, columns] < END_FACTOR * output_times).sum(axis=0) - 1, 0)
            start_times, start_states = times[steps, columns], np.ascontiguousarray(states[steps, :, columns].T)
            results, _ = method.take_step(dynamics.take(columns), start_times, start_states, output_times - start_times)
            self._solution.states[:, outputs] = reflect_rounding_errors(np, results, cursor.peak[columns])

    def _try_method(self, lanes: Array, method: Method, step_count: int) -> None:
        """Lanes change to `method` where it passes the error test with a step that is long enough to save work."""
        remaining = self._horizon[lanes] - self._cursor.time[lanes]
        lanes = lanes[remaining > MIN_TRIAL_STEP_COUNT * self._cursor.step_size[lanes]]
        if not len(lanes) or step_count == ROUND_LENGTH:
            return
        cursor, horizon = self._get_cursor(lanes), self._horizon[lanes]
        cursor = cursor._replace(step_size=method.trial_factor * cursor.step_size)
        trial = attempt_step(method, self._dynamics.take(lanes), cursor, horizon, horizon)
        self._is_stiff[lanes[trial.time - cursor.time > 0.99 * cursor.step_size]] = method is IMPLICIT
