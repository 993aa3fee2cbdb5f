"""What all filters share: the rows that they run over, and the parts of the graph that depend on no state."""

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ppl_pfn.data.history import (
    encode_panels,
    find_earlier_positions,
    find_indices,
    get_history,
    get_positions,
    take_history,
)
from ppl_pfn.data.missing import group_by_pattern
from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import Likelihood, Missingness, derive_unweighted
from ppl_pfn.density.missing_values import derive_with_missingness
from ppl_pfn.density.states.model import StateModel
from ppl_pfn.interpreter.adaptive_quadrature import AdaptiveQuadrature, is_integrand_unimodal
from ppl_pfn.interpreter.autodiff import FINITE_DIFFERENCE_STEP
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.interpreter.quadrature import build_quadrature_rule
from ppl_pfn.language.builder import Builder, get_fixed_size
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants
from ppl_pfn.numerics.arrays import BATCH_RANK, COMPONENT, PARTICLE_AXIS, Array, broadcast_to, get_chunk_slices

LOOP_CHUNK_FACTOR = 32  # a loop over the rows needs larger chunks of particles to amortise the interpreter

type LeafReader = Callable[[Iterable[Node], Rows], Values]


def flatten(nodes: Sequence[Node], values: Values, batch_shape: tuple[int, ...] = (1, 1, 1)) -> Array:
    """(item, component, particle, row): the scalars of `nodes`, broadcast with each other and with `batch_shape`."""
    batch_shape = np.broadcast_shapes(batch_shape, *(values[node].shape[-BATCH_RANK:] for node in nodes))
    parts = [broadcast_to(values[node], (*map(int, node.shape), *batch_shape)) for node in nodes]
    parts = [part.reshape(-1, *batch_shape) for part in parts]
    return parts[0] if len(parts) == 1 else np.concatenate([np.zeros((0, *batch_shape)), *parts])


def unflatten(nodes: Iterable[Node], items: Array) -> Values:
    """The inverse of `flatten`."""
    values, start = {}, 0
    for node in nodes:
        size = get_fixed_size(node.shape)
        values[node] = items[start : start + size].reshape(*map(int, node.shape), *items.shape[1:])
        start += size
    return values


def take_rows(values: Values, nodes: Iterable[Node], rows: slice | Array) -> Values:
    return {node: values[node][..., rows] if values[node].shape[-1] > 1 else values[node] for node in nodes}


def take_particles(arrays: Iterable[Array], particles: slice | Array) -> list[Array]:
    return [array[..., particles, :] if array.shape[PARTICLE_AXIS] > 1 else array for array in arrays]


def count_particles(parameters: Iterable[Array]) -> int:
    return max((value.shape[PARTICLE_AXIS] for value in parameters), default=1)


@functools.lru_cache(maxsize=8)
def derive_observation(model: StateModel, missingness: Missingness) -> Likelihood:
    program = model.observation
    assert program
    if missingness != Missingness():
        return derive_with_missingness(derive_observation(model, Missingness()), missingness)
    return derive_unweighted(program, model.processes, Builder(program.source, program.nodes[-1].order + 1))


class Observation:
    """log p(row | predictors, latents), with the row's other hidden draws and its missing values integrated out."""

    def __init__(self, model: StateModel, rows: Rows) -> None:
        assert model.observation
        patterns = Missingness().patterns.union(group_by_pattern(model.observation, rows))
        self.likelihood = likelihood = derive_observation(
            model, Missingness(patterns, bool(np.isnan(rows.target).any()))
        )
        self._placeholders, factor = model.placeholders, 2 if model.method == "forward" else 1
        self.rule = build_quadrature_rule(likelihood, factor)
        self._quadrature = AdaptiveQuadrature(likelihood, factor) if is_integrand_unimodal(likelihood) else None
        leaves = [*model.placeholders, *likelihood.quadrature_latents, *self.rule.values]
        dependent = find_descendants(likelihood.nodes, leaves)
        self.nodes = [node for node in likelihood.nodes if node in dependent and node not in self.rule.values]
        self.inputs = [*({arg for node in self.nodes for arg in node.args} | {likelihood.log_row}) - dependent]
        self.size = self.rule.count * (len(self.nodes) + 5)  # array elements for each row

    def run(self, inputs: Values, predictors: Array, evaluator: Evaluator | None = None) -> Values:
        """From the values of `self.inputs` and `predictors` (item, 1, particle, row)."""
        evaluator = evaluator or Evaluator(self.rule.noise)
        values = evaluator.run(self.nodes, inputs | self.rule.values | unflatten(self._placeholders, predictors))
        is_adaptive = self._quadrature and evaluator.library is Evaluator.library
        return self._quadrature.refine(evaluator, values)[1] if self._quadrature and is_adaptive else values

    def evaluate(self, inputs: Values, predictors: Array, evaluator: Evaluator | None = None) -> Array:
        """(particle or 1, row or 1)"""
        return self.run(inputs, predictors, evaluator)[self.likelihood.log_row][0]


class StateFilter:
    """The value of the leaf `state_history`. It runs over `rows`: those that it is created for, and their past."""

    def __init__(self, model: StateModel, rows: Rows, get_leaf_values: LeafReader) -> None:
        history = get_history(rows)
        positions = np.union1d(find_earlier_positions(rows, model.lags), get_positions(rows))
        by, *others = {lag.by for lag in model.lags}
        panels = encode_panels(history, None if others else by)
        positions = positions[np.argsort(panels[positions], kind="stable")]
        self.panels = panels[positions]  # (row,), sorted; no row reads another panel's states
        self.model, self.rows = model, take_history(rows, positions)
        self.row_indices = find_indices(get_positions(rows), positions, len(history))
        self.observation = Observation(model, self.rows) if model.observation else None
        roots = [*model.transition_inputs, *(node for pair in model.measurements for node in pair)]
        self.inputs = [*roots, *(self.observation.inputs if self.observation else ())]  # all that depend on no state
        residuals = self.observation.likelihood.residuals if self.observation else []
        known = dict.fromkeys(residuals, np.zeros((1, 1, 1)))
        nodes = find_ancestors(self.inputs, {*model.parameters, *known})
        varying = find_descendants(nodes, model.parameters)
        self.varying, constant = [n for n in nodes if n in varying], [n for n in nodes if n not in varying]
        self.fixed = Evaluator().run(constant, known | get_leaf_values(constant, self.rows))
        self._level_indices = {
            node.attr: self.fixed[node][0, 0, self.row_indices]
            for node in constant
            if node.op == "category" and node.attr not in model.coupled_categories
        }

    @property
    def is_sequential(self) -> bool:
        """Whether it loops over the rows."""
        return True

    @property
    def row_size(self) -> int:
        """The approximate number of array elements that one particle takes in one row."""
        raise NotImplementedError

    def filter(self, values: Values, particle_count: int) -> Array:
        """(item, particle, row): the value of the op `filter_states` at `rows`."""
        raise NotImplementedError

    def compute_log_rows(self, values: Values, particle_count: int) -> Array:
        """(particle, row): the value of the op `filter_rows` at `rows`."""
        raise NotImplementedError

    def sample(
        self, parameters: Sequence[Array], particle_indices: Array, rows: Array, rng: np.random.Generator
    ) -> Values:
        """A joint draw of `model.recorded` at the indices `rows`, given all rows, for each of `particle_indices`."""
        raise NotImplementedError

    def prepare(self, parameters: Sequence[Array], evaluator: Evaluator | None = None) -> Values:
        """The values that depend on no state."""
        known = self.fixed | dict(zip(self.model.parameters, parameters, strict=True))
        return (evaluator or Evaluator()).run(self.varying, known)

    def split_particles(self, count: int, width: int = 1) -> list[slice]:
        return get_chunk_slices(count, width * len(self.rows) // (LOOP_CHUNK_FACTOR if self.is_sequential else 1))

    def evaluate(self, node: Node, parameters: Sequence[Array]) -> Array:
        """The value of the op `filter_states` or `filter_rows`."""
        count, parts = count_particles(parameters), []
        if (seed_count := max((value.shape[COMPONENT] for value in parameters), default=1)) > 1:  # of a Gaussian block
            shapes = [value.shape[:-BATCH_RANK] for value in parameters]
            pairs = zip(parameters, shapes, strict=True)
            folded = [
                np.broadcast_to(array, (*shape, seed_count, count, 1)).reshape(*shape, 1, -1, 1)
                for array, shape in pairs
            ]
            return self.evaluate(node, folded).reshape(*map(int, node.shape), seed_count, count, -1)
        compute = self.filter if node.op == "filter_states" else self.compute_log_rows
        with np.errstate(all="ignore"):
            for chunk in self.split_particles(count):
                part = compute(self.prepare(take_particles(parameters, chunk)), len(range(count)[chunk]))
                parts.append(part.take(self.row_indices, axis=-1)[..., None, :, :])
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=PARTICLE_AXIS)

    def compute_cotangents(self, node: Node, parameters: Sequence[Array], adjoint: Array) -> dict[int, Array]:
        """By finite differences. The levels of the panels' category are perturbed at once, as no row reads two."""
        count, seeds = count_particles(parameters), []
        for index, (latent, value) in enumerate(zip(self.model.parameters, parameters, strict=True)):
            is_sparse = bool(latent.shape) and latent.shape[0] in self._level_indices
            items = np.ndindex(value.shape[is_sparse:-BATCH_RANK])
            seeds += [
                (index, (slice(None),) * is_sparse + item, is_sparse) for item in items if not latent.support.integer
            ]
        steps = [
            FINITE_DIFFERENCE_STEP * (np.abs(value) + 0.01 * (latent.support.low < 0))
            for latent, value in zip(self.model.parameters, parameters, strict=True)
        ]
        perturbed = [np.tile(value, (len(seeds) + 1, 1)) for value in parameters]
        for copy, (index, item, _) in enumerate(seeds, 1):
            perturbed[index][item][..., copy * count : (copy + 1) * count, :] += steps[index][item]
        adjoint = adjoint.reshape(-1, *adjoint.shape[-BATCH_RANK:])
        values = self.evaluate(node, perturbed).reshape(len(adjoint), len(seeds) + 1, count, -1)
        terms = adjoint * (values[:, 1:] - values[:, :1])
        changes = np.nan_to_num(terms, posinf=0, neginf=0).sum(axis=0)
        cotangents = [np.zeros(value.shape) for value in parameters]
        for change, (index, item, is_sparse) in zip(changes, seeds, strict=True):
            if is_sparse:
                levels = self._level_indices[self.model.parameters[index].shape[0]]
                np.add.at(cotangents[index][item][:, 0, :, 0], levels, change.T)
            else:
                cotangents[index][item][0, :, 0] = change.sum(axis=1)
        return {
            index + 1: cotangent / step for index, (cotangent, step) in enumerate(zip(cotangents, steps, strict=True))
        }
