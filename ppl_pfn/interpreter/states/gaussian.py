"""What the filters of continuous states share: the state vector, and the transition as a linear system."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl_pfn.data.history import find_indices, find_predecessors, get_history, get_positions
from ppl_pfn.data.rows import Rows
from ppl_pfn.density.states.model import StateModel, count_items
from ppl_pfn.errors import LimitError
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.interpreter.states.base import LeafReader, StateFilter, flatten, take_rows, unflatten
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.numerics.arrays import Array, broadcast_to, zero_non_finite
from ppl_pfn.numerics.filters.backward_information import Potential
from ppl_pfn.numerics.filters.kalman import Gaussian, LinearSystem

MAX_STATE_SIZE = 128
SIGMA_POINT = np.sqrt(3)  # in sds: central differences at this step give the mean of a quadratic function exactly
_ADDENDS = {"+": (0, 1), "-": (0, 1), "where": (1, 2), "draw": (0,)}


@dataclass(frozen=True)
class LinearRow:
    """A linear Gaussian approximation of one row."""

    system: LinearSystem
    likelihood: Potential  # of the predictors


class GaussianFilter(StateFilter):
    """The state holds the earlier values of each source, ordered by their age, as far back as a row reads."""

    def __init__(self, model: StateModel, rows: Rows, get_leaf_values: LeafReader) -> None:
        super().__init__(model, rows, get_leaf_values)
        history, positions = get_history(self.rows), get_positions(self.rows)
        self.sources, ages = list(dict.fromkeys(model.sources.values())), {}
        self.predecessors = {
            leaf: find_indices(find_predecessors(history, leaf.attr)[positions], positions, len(history))
            for leaf in model.sources
        }
        for leaf, earlier in self.predecessors.items():
            ages[leaf] = np.arange(len(positions)) - earlier
            ages[leaf] = np.where(earlier < 0, ages[leaf][earlier >= 0].max(initial=1), ages[leaf])
        depths = {s: max(int(ages[leaf].max()) for leaf in ages if model.sources[leaf] is s) for s in self.sources}
        if (size := sum(depth * count_items([source]) for source, depth in depths.items())) > MAX_STATE_SIZE:
            raise LimitError(
                f"on {rows.origin}, the rows read {size:,} earlier values of hidden states at once, and the limit is "
                f"{MAX_STATE_SIZE}. Use a smaller `lag` or the same `by` throughout, or sines and cosines for a season."
            )
        slots = [(s, age) for age in range(1, max(depths.values()) + 1) for s in self.sources if age <= depths[s]]
        items = [slot for slot in slots for _ in range(count_items(slot[:1]))]
        self.size, self.noise_size = len(items), count_items(model.draws)
        self.kept = np.flatnonzero([age < depths[source] for source, age in items])
        self.starts = {  # (row,): where the value of each leaf begins in the state
            leaf: np.array([items.index((source, age + 1)) for age in range(depths[source])])[ages[leaf] - 1]
            for leaf, source in model.sources.items()
        }
        # With the sources of all rows in one vector: the index of each item of the state, from the row's first source.
        firsts = np.array([items.index((source, 1)) - items.index((source, age)) for source, age in items])
        self.variable_offsets = (
            np.arange(self.size) + firsts - count_items(self.sources) * np.array([a for _, a in items])
        )
        self.outputs = [*model.predictors, *self.sources]
        needed = {*find_ancestors(self.outputs)}
        self._output_nodes = [node for node in model.transition_nodes if node in needed]

    def filter_until(self, values: Values, particle_count: int, row: int) -> Gaussian:
        """The state before `row`, given the earlier rows."""
        raise NotImplementedError

    def approximate_rows(self, values: Values, start: Gaussian, rows: range) -> Sequence[LinearRow]:
        """`start` is the state before the first of `rows`."""
        raise NotImplementedError

    def run_transition(self, values: Values, row: int, states: Array, noise: Array) -> Values:
        """The transition's values (*shape, 1, particle, path) in one row, from (item, particle, path)."""
        known = take_rows(values, self.model.transition_inputs, slice(row, row + 1))
        for leaf, starts in self.starts.items():
            known |= unflatten([leaf], states[starts[row] :, None])
        return Evaluator(unflatten(self.model.draws, noise[:, None])).run(self.model.transition_nodes, known)

    def build_system(self, values: Values, particle_count: int, rows: slice = slice(None)) -> LinearSystem:
        """Of an affine transition. The slopes come from a pass without the constant terms, so they do not cancel."""
        model, row_count = self.model, len(range(len(self.rows))[rows])
        inputs, seeds = take_rows(values, model.transition_inputs, rows), np.eye(self.size + self.noise_size)
        zeros = {node: np.zeros((*map(int, node.shape), 1, 1, 1)) for node in (*model.sources, *model.draws)}
        at_zero = Evaluator(zeros).run(self._output_nodes, inputs | {leaf: zeros[leaf] for leaf in model.sources})
        evaluator, tangents = Evaluator(unflatten(model.draws, seeds[self.size :, :, None, None])), Values()
        for leaf, starts in self.starts.items():
            row_starts = starts[rows] if np.ptp(starts) else starts[:1]
            items = seeds[np.arange(count_items([leaf]))[:, None] + row_starts].swapaxes(1, 2)
            tangents |= unflatten([leaf], items[:, :, None])
        for node in self._output_nodes:
            addends = range(len(node.args)) if node.op == "stack" else _ADDENDS.get(node.op, ())
            args = [
                tangents[arg] if arg in tangents else _create_zeros(arg) if index in addends else inputs[arg]
                for index, arg in enumerate(node.args)
            ]
            tangents[node] = evaluator.compute(node, *args)
        slopes = flatten(
            self.outputs, {node: _create_zeros(node) for node in self.outputs} | tangents, (len(seeds), 1, 1)
        )
        slopes = broadcast_to(slopes, (*slopes.shape[:-1], row_count))
        offsets = flatten(self.outputs, at_zero, (1, particle_count, row_count))
        return LinearSystem(offsets, slopes[:, : self.size], slopes[:, self.size :], model.predictor_count, self.kept)

    def linearize(self, values: Values, row: int, state: Gaussian) -> LinearSystem:
        """One row's transition, by central differences at sigma points of `state` and of the noise."""
        size, count, mean = self.size, self.size + self.noise_size, state.mean[:, 0]
        steps = np.full((count, mean.shape[1]), SIGMA_POINT)
        steps[:size] *= np.fmax(np.sqrt(state.covariance.diagonal().T), 1e-6 * (1 + np.abs(mean)))
        points = steps[..., None] * np.hstack([np.zeros((count, 1)), np.eye(count), -np.eye(count)])[:, None]
        transition_values = self.run_transition(values, row, mean[..., None] + points[:size], points[size:])
        outputs = flatten(self.outputs, transition_values, (1, *points.shape[1:]))[:, 0].swapaxes(1, 2)
        centre, above, below = outputs[:, :1], outputs[:, 1 : count + 1], outputs[:, count + 1 :]
        slopes = zero_non_finite((above - below) / (2 * steps))
        curvature = zero_non_finite(above + below - 2 * centre).sum(axis=1, keepdims=True) / (2 * SIGMA_POINT**2)
        offsets = centre + curvature - (slopes[:, :size] * mean).sum(axis=1, keepdims=True)
        return LinearSystem(offsets, slopes[:, :size], slopes[:, size:], self.model.predictor_count, self.kept)


def _create_zeros(node: Node) -> Array:
    return np.zeros((*map(int, node.shape), 1, 1, 1))
