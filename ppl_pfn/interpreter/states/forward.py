"""The forward algorithm, its gradient and backward sampling, for finite hidden states."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.states.model import StateModel, count_items
from ppl_pfn.interpreter.autodiff import backpropagate
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.interpreter.states.base import (
    LeafReader,
    StateFilter,
    count_particles,
    flatten,
    take_particles,
    take_rows,
    unflatten,
)
from ppl_pfn.interpreter.states.transitions import Transitions, TransitionTable
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.numerics.arrays import Array, get_chunk_slices
from ppl_pfn.numerics.filters.markov_chain import (
    LOGARITHMS,
    PROBABILITIES,
    Arithmetic,
    filter_backwards,
    filter_chain,
    is_mixing,
    list_members,
    sample_categories,
)

MAX_SCANNED_STATE_COUNT = 4
SAMPLING_CHUNK_FACTOR = 128


@dataclass(frozen=True)
class ForwardPass:
    """The arrays are (..., particle, row), and but for `log_scales` in the representation `arithmetic`."""

    transitions: Transitions
    arithmetic: Arithmetic
    probabilities: Array  # p(path | state)
    terms: Array  # p(path, row | state) / exp(log_scales)
    steps: Array  # the sums of `terms` by state and next state
    log_scales: Array
    filtered: Array  # p(state | earlier rows)

    def compute_joint(self) -> Array:
        """p(path, row | earlier rows) / exp(log_scales)"""
        return self.arithmetic.multiply(self.filtered[self.transitions.paths.states], self.terms)


class ForwardFilter(StateFilter):
    def __init__(self, model: StateModel, rows: Rows, get_leaf_values: LeafReader) -> None:
        super().__init__(model, rows, get_leaf_values)
        self.table = TransitionTable(model, self.fixed, len(self.rows))

    @property
    def is_sequential(self) -> bool:
        return self.table.state_count > MAX_SCANNED_STATE_COUNT

    @property
    def row_size(self) -> int:
        assert self.observation
        return 6 * self.table.component_count + self.table.predictor_values.shape[1] * self.observation.size

    def filter(self, values: Values, particle_count: int) -> Array:
        forward = self._run_forward_pass(values, particle_count)
        arithmetic, paths = forward.arithmetic, forward.transitions.paths
        terms = arithmetic.multiply(forward.filtered[paths.states], forward.probabilities)
        return arithmetic.decode(arithmetic.sum_groups(terms, paths.by_predictors))

    def compute_log_rows(self, values: Values, particle_count: int) -> Array:
        forward = self._run_forward_pass(values, particle_count)
        arithmetic = forward.arithmetic
        totals = arithmetic.sum(arithmetic.multiply(forward.filtered, arithmetic.sum(forward.steps, 1)), 0)
        return arithmetic.decode(totals) + forward.log_scales

    def smooth(self, values: Values, particle_count: int) -> tuple[Transitions, Array]:
        """With p(path | all rows) as (path, particle, row)."""
        forward = self._run_forward_pass(values, particle_count)
        arithmetic, transitions = forward.arithmetic, forward.transitions
        later = filter_backwards(forward.steps, arithmetic)[transitions.paths.next_states]
        smoothed = arithmetic.normalize(arithmetic.multiply(forward.compute_joint(), later))
        return transitions, np.fmax(smoothed if arithmetic is PROBABILITIES else np.exp(smoothed), 0)

    def compute_cotangents(self, node: Node, parameters: Sequence[Array], adjoint: Array) -> dict[int, Array]:
        """That of the total log likelihood is the expected gradient given the states, by Fisher's identity."""
        model, table, observation = self.model, self.table, self.observation
        assert observation
        assert model.log_transition
        if node.op != "filter_rows" or observation.likelihood.quadrature_latents or not (adjoint == 1).all():
            return super().compute_cotangents(node, parameters, adjoint)
        values, active, adjoints = self.prepare(parameters), {*self.varying}, Values()
        transitions, smoothed = self.smooth(values, count_particles(parameters))

        def add_adjoints(nodes: list[Node], observation_values: Values, seeds: Values) -> None:
            changing = active.union(n for n in nodes if not active.isdisjoint(find_ancestors([n], active)))
            for key, cotangent in backpropagate(
                [n for n in nodes if n in changing], observation_values, seeds, changing
            ).items():
                if key in active:
                    adjoints[key] = adjoints.get(key, 0.0) + cotangent

        by_predictors = PROBABILITIES.sum_groups(smoothed, transitions.paths.by_predictors)
        for predictors, weights in zip(table.predictor_values.T, by_predictors, strict=True):
            node_values = observation.run(values, predictors[:, None, None, None])
            add_adjoints(observation.nodes, node_values, {observation.likelihood.log_row: weights[None]})
        weights = PROBABILITIES.sum_groups(smoothed, list_members(transitions.paths.components, table.component_count))
        if len(table.pattern_rows) < len(table.patterns):
            weights = weights @ (table.patterns[:, None] == np.arange(len(table.pattern_rows)))
        nodes = [n for n in model.transition_nodes if n not in table.enumerated]
        add_adjoints(nodes, transitions.values, {model.log_transition: weights})
        derived = [n for n in self.varying if n not in model.parameters]
        cotangents = backpropagate(derived, values, adjoints, active)
        return {i: cotangents.get(n, np.zeros(values[n].shape)) for i, n in enumerate(model.parameters, 1)}

    def sample(
        self, parameters: Sequence[Array], particle_indices: Array, rows: Array, rng: np.random.Generator
    ) -> Values:
        recorded, count, table = list(self.model.recorded.values()), count_particles(parameters), self.table
        items = np.empty((count_items(recorded), 1, len(particle_indices), len(rows)))
        for chunk in get_chunk_slices(count, table.component_count * len(self.rows) // SAMPLING_CHUNK_FACTOR):
            values, particles = self.prepare(take_particles(parameters, chunk)), range(count)[chunk]
            draws = np.flatnonzero((particle_indices >= particles.start) & (particle_indices < particles.stop))
            span, forward = particle_indices[draws] - particles.start, self._run_forward_pass(values, len(particles))
            selected = self._sample_components(forward, span, rows.min(), rng)[rows - rows.min()].T
            known = take_rows(values, self.model.transition_inputs, rows)
            known = dict(zip(known, take_particles(known.values(), span), strict=True))
            known |= {node: value[..., selected, 0, 0][..., None, :, :] for node, value in table.enumerated.items()}
            values = Evaluator().run(find_ancestors(recorded, known), known)
            items[:, :, draws] = flatten(recorded, values, (1, *selected.shape))
        return unflatten(recorded, items)

    def _run_forward_pass(self, values: Values, particle_count: int) -> ForwardPass:
        assert self.observation
        table, shape = self.table, (particle_count, len(self.rows))
        transitions, log_emissions = table.evaluate(values), np.empty((table.predictor_values.shape[1], *shape))
        for log_emission, predictors in zip(log_emissions, table.predictor_values.T, strict=True):
            np.fmax(self.observation.evaluate(values, predictors[:, None, None, None]), -np.inf, out=log_emission)
        log_scales = log_emissions.max(axis=0)
        log_emissions -= log_scales
        for arithmetic in (PROBABILITIES, LOGARITHMS):
            probabilities = table.expand_patterns(arithmetic.encode(transitions.log_probabilities))
            terms = arithmetic.multiply(arithmetic.encode(log_emissions)[transitions.paths.predictors], probabilities)
            steps = arithmetic.sum_groups(terms, transitions.paths.by_step).reshape(-1, table.state_count, *shape)
            if arithmetic is LOGARITHMS or is_mixing(steps):
                break
        filtered = filter_chain(steps, arithmetic)
        return ForwardPass(transitions, arithmetic, probabilities, terms, steps, log_scales, filtered)

    def _sample_components(
        self, forward: ForwardPass, particle_indices: Array, first_row: int, rng: np.random.Generator
    ) -> Array:
        """(row from `first_row` on, draw): each row's component, given the state that the next row starts from."""
        paths, draws = forward.transitions.paths, np.arange(len(particle_indices))
        log_joint = forward.arithmetic.decode(forward.compute_joint()[..., first_row:]).transpose(2, 0, 1)
        log_joint = np.pad(log_joint, ((0, 0), (0, 1), (0, 0)), constant_values=-np.inf)
        arrivals = list_members(paths.next_states, self.table.state_count)
        selected = np.empty((len(log_joint), len(particle_indices)), dtype=int)
        candidates = np.repeat(np.arange(len(paths.keys))[:, None], len(particle_indices), axis=1)
        for row in reversed(range(len(log_joint))):
            selected[row] = candidates[sample_categories(log_joint[row, candidates, particle_indices], rng), draws]
            candidates = arrivals[:, paths.states[selected[row]]]
        return paths.components[selected]
