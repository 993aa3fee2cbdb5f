"""The transitions of finite hidden states, listed from the graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl_pfn.density.states.finite import list_values
from ppl_pfn.density.states.model import StateModel, count_items
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.interpreter.states.base import take_rows, unflatten
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import BATCH_RANK, Array, broadcast_to
from ppl_pfn.numerics.filters.markov_chain import list_members


@dataclass(frozen=True)
class Paths:
    """The ways through a row: a component, and the next state and the predictors that it gives in some row."""

    keys: Array  # (path,), sorted
    components: Array  # (path,), as are the three below
    states: Array
    next_states: Array
    predictors: Array  # the index among the combinations of their values
    by_step: Array  # the `list_members` of each pair of a state and a next state
    by_predictors: Array


@dataclass(frozen=True)
class Transitions:
    paths: Paths
    log_probabilities: Array  # (path, particle or 1, pattern or 1)
    values: Values  # of the graph, at one row of each pattern


class TransitionTable:
    """A *state* holds the last values of each source, as many as its largest lag.

    A *component* is a state and a setting of the row's draws. Rows of one *pattern* have the same transitions.
    """

    def __init__(self, model: StateModel, fixed: Values, row_count: int) -> None:
        """`fixed` holds the values that no latent changes."""
        self._model, depths = model, dict.fromkeys(model.sources.values(), 0)
        for leaf, source in model.sources.items():
            depths[source] = max(depths[source], leaf.attr.steps)
        self._slots = [(source, age) for source, depth in depths.items() for age in range(1, depth + 1)]
        self._state_ranges = list_values([source for source, _ in self._slots])
        self._predictor_ranges = list_values(model.predictors)
        self.state_count = _enumerate(self._state_ranges).shape[1]
        self.predictor_values = _enumerate(self._predictor_ranges)  # (item, combination)
        items = _enumerate([*self._state_ranges, *list_values(model.draws)])[..., None, None]
        self.component_count, self._slot_values = items.shape[1], dict[tuple[Node, int], Array]()
        for source, age in self._slots:
            self._slot_values[source, age], items = unflatten([source], items)[source], items[count_items([source]) :]
        self.enumerated = unflatten(model.draws, items)  # the value of each draw and `lagged` leaf, by component
        self.enumerated |= {leaf: self._slot_values[source, leaf.attr.steps] for leaf, source in model.sources.items()}
        self.patterns = self.pattern_rows = np.arange(row_count)
        by_row = [node for node in model.transition_inputs if node in model.row_nodes]
        if all(node.op == "has_previous" for node in by_row):  # the usual case: only the first rows differ
            codes = sum((fixed[node][0, 0] for node in by_row), np.zeros(row_count))
            _, self.pattern_rows, self.patterns = np.unique(codes, return_index=True, return_inverse=True)
        self._paths: Paths | None = None  # of the last call, which the next one nearly always shares

    def encode_outcomes(self, values: Values) -> tuple[Array, Array]:
        """(component, particle or 1, row or 1): the indices of the next state and of the predictors' values."""
        following = [self._slot_values[source, age - 1] if age > 1 else values[source] for source, age in self._slots]
        predictors = [values[node] for node in self._model.predictors]
        return _encode(following, self._state_ranges), _encode(predictors, self._predictor_ranges)

    def evaluate(self, values: Values) -> Transitions:
        model, shape = self._model, (self.component_count, self.state_count, self.predictor_values.shape[1])
        assert model.log_transition
        known = take_rows(values, model.transition_inputs, self.pattern_rows) | self.enumerated
        values = Evaluator().run(model.transition_nodes, known)
        next_states, predictors = self.encode_outcomes(values)
        keys = (np.arange(shape[0])[:, None, None] * shape[1] + next_states) * shape[2] + predictors
        listed, paths = np.unique(np.where(np.isfinite(keys), keys, 0)).astype(int), self._paths
        if not paths or not np.array_equal(listed, paths.keys):
            components, next_states, predictors = np.unravel_index(listed, shape)
            states = components // (shape[0] // shape[1])
            members = list_members(states * shape[1] + next_states, shape[1] ** 2), list_members(predictors, shape[2])
            paths = self._paths = Paths(listed, components, states, next_states, predictors, *members)
        by_component = np.fmax(values[model.log_transition], -np.inf)
        by_path = broadcast_to(by_component, (shape[0], *by_component.shape[1:]))[paths.components]
        return Transitions(paths, np.where(keys[paths.components] == listed[:, None, None], by_path, -np.inf), values)

    def expand_patterns(self, by_pattern: Array) -> Array:
        """(..., row or 1)"""
        return by_pattern if by_pattern.shape[-1] == 1 else by_pattern.take(self.patterns, axis=-1)


def _enumerate(ranges: Sequence[range]) -> Array:
    """(item, combination), the last item varying fastest."""
    return np.array(np.meshgrid(*ranges, indexing="ij"), dtype=float).reshape(len(ranges), -1 if ranges else 1)


def _encode(values: Sequence[Array], ranges: Sequence[range]) -> Array:
    """The index in `_enumerate(ranges)` of the scalars of `values`."""
    index: Array = np.zeros((1, 1, 1))
    items = (item for value in values for item in value.reshape(-1, *value.shape[-BATCH_RANK:]))
    for item, item_range in zip(items, ranges, strict=True):
        index = index * len(item_range) + (item - item_range.start)
    return index
