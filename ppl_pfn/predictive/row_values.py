"""Joint posterior draws of one scalar of a row, or of its expectation, at many queries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl_pfn.data.missing import group_by_missing_columns
from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import Likelihood
from ppl_pfn.density.row_value import derive_row_value
from ppl_pfn.interpreter.adaptive_quadrature import is_integrand_unimodal
from ppl_pfn.interpreter.evaluator import Values
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.interpreter.quadrature import build_quadrature_rule
from ppl_pfn.interpreter.random_evaluator import RandomEvaluator
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.numerics.arrays import COMPONENT, Array, get_chunk_slices
from ppl_pfn.predictive.gp_residuals import sample_residuals
from ppl_pfn.predictive.joint_draws import add_unseen_levels, embed_with_prior_draws
from ppl_pfn.targets.posterior import Posterior, Resolution

FINE_QUADRATURE_FACTOR = 4
MAX_FINE_ELEMENTS = 3e7  # components times draws times queries, up to which the finer rule is used


@dataclass(frozen=True, eq=False)
class RowValueDraws:
    values: Array  # (draw, query); NaN where a draw's parameters are invalid
    log_evidence: Array | None  # (draw, query): the log density of the query's columns, if they inform the latents
    component_ess: Array  # (query,): the mean ESS of a quadrature rule, given the query's columns; inf with no rule


def sample_row_values(
    layout: ParameterLayout,
    positions: Array,
    value: Node,
    is_expected: bool,
    queries: Rows,
    rng: np.random.Generator,
    lagged: Values | None = None,
) -> RowValueDraws:
    """Conditional on the columns of `queries` that are not NaN, the target among them.

    In one draw, the queries share each unseen level and each GP. `lagged` holds the `lagged` leaves of a series.
    """
    likelihood, extended = layout.likelihood, add_unseen_levels(layout, queries)
    positions = embed_with_prior_draws(extended, layout, positions, rng)
    patterns = group_by_missing_columns(likelihood.program, queries)
    graphs = {missing: derive_row_value(likelihood, value, missing, is_expected) for missing in patterns}
    processes = [
        replace(process, residuals=[node for graph in graphs.values() for node in graph.processes[index].residuals])
        for index, process in enumerate(likelihood.processes)
    ]
    residuals = sample_residuals(
        replace(extended, likelihood=replace(likelihood, processes=processes)), positions, queries, rng
    )
    residuals |= lagged or {}
    columns = replace(queries, inputs={**queries.inputs, likelihood.program.target_name: queries.target})
    values, component_ess = np.empty((len(positions), len(queries))), np.full(len(queries), np.inf)
    has_evidence = any(graph.program.evidence_inputs for graph in graphs.values())
    log_evidence = np.zeros(values.shape) if has_evidence else None
    for missing, indices in patterns.items():
        selection = indices if len(patterns) > 1 else slice(None)
        sampler = _PatternSampler(graphs[missing], extended, columns.take(selection), len(positions), is_expected)
        ess_sum = np.zeros(len(indices))
        for chunk in sampler.split_draws(positions):
            chunk_residuals = {node: array[..., chunk, :][..., selection] for node, array in residuals.items()}
            cells = (chunk, selection) if isinstance(chunk, slice) else np.ix_(chunk, indices)
            values[cells], chunk_evidence, ess = sampler.sample(positions[chunk], chunk_residuals, rng)
            ess_sum += np.broadcast_to(ess, (len(positions[chunk]), len(indices))).sum(axis=0)
            if log_evidence is not None:
                log_evidence[cells] = chunk_evidence
        if graphs[missing].quadrature_latents:
            component_ess[indices] = ess_sum / len(positions)
    return RowValueDraws(values, log_evidence, component_ess)


def sample_joint_targets(layout: ParameterLayout, positions: Array, queries: Rows, rng: np.random.Generator) -> Array:
    """(draw, query)"""
    target = layout.likelihood.program.target
    return sample_row_values(layout, positions, target, False, queries.without_target(), rng).values


class _PatternSampler:
    """For queries that lack the same columns."""

    def __init__(
        self, graph: Likelihood, layout: ParameterLayout, rows: Rows, draw_count: int, is_expected: bool
    ) -> None:
        self._graph, self._is_expected, self._row_count = graph, is_expected, len(rows)
        fine_size = build_quadrature_rule(graph, FINE_QUADRATURE_FACTOR).count * draw_count * len(rows)
        is_fine = fine_size < MAX_FINE_ELEMENTS and (is_expected or not is_integrand_unimodal(graph))
        self._posterior = Posterior(graph, rows, Resolution(FINE_QUADRATURE_FACTOR if is_fine else 1), layout)
        self._nodes = find_ancestors([graph.draw], {*graph.residuals, *graph.enumerated})
        self._leaves = layout.get_leaf_values(self._nodes, rows)
        kernel_size = sum(len(points) ** 2 // 8 for points in layout.inducing_points.values())
        self._particle_size = (self._posterior.quadrature_rule.count * len(rows) + kernel_size) // 2

    def split_draws(self, positions: Array) -> Sequence[Array | slice]:
        """Draws with the same kernel go in one chunk, which then computes their GP basis once."""
        chunks, layout = get_chunk_slices(len(positions), self._particle_size), self._posterior.layout
        settings = find_ancestors(process.bases[0].args[0] for process in layout.likelihood.processes)
        if not (indices := [layout.indices[node].ravel() for node in settings if node in layout.indices]):
            return chunks
        order = np.lexsort(positions[:, np.concatenate(indices)].T)
        return [order[chunk] for chunk in chunks]

    def sample(self, positions: Array, residuals: Values, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """The value, the log density of the columns and the ESS of the components, each (particle or 1, row or 1)."""
        graph, shape = self._graph, (len(positions), self._row_count)
        lagged = {node: array for node, array in residuals.items() if node.op == "lagged"}
        evaluator, values = self._posterior.condition_on(lagged).evaluate(positions)
        noise, log_evidence = dict(evaluator.noise), values[graph.log_row][0]
        enumerated = {node: self._posterior.quadrature_rule.values[node] for node in graph.enumerated}
        with np.errstate(all="ignore"):
            weights = np.nan_to_num(np.exp(values[graph.log_joint] - log_evidence))
            if len(weights) > 1 and not self._is_expected:
                selected = (weights.cumsum(axis=0)[:-1] < rng.random(shape)).sum(axis=0)[None]
                enumerated = {node: _take_components(array, selected) for node, array in enumerated.items()}
                noise |= {node: self._select_noise(noise[node], selected, rng) for node in graph.quadrature_latents}
            known = self._leaves | residuals | enumerated
            result = RandomEvaluator(noise, shape, rng).run(self._nodes, known)[graph.draw]
            result = np.where(weights > 0, weights * result, 0.0).sum(axis=0) if len(result) > 1 else result[0]
            ess = 1 / np.maximum((weights**2).sum(axis=0), 1 / len(weights))
        return np.where(log_evidence > -np.inf, result, np.nan), log_evidence, ess

    def _select_noise(self, points: Array, selected: Array, rng: np.random.Generator) -> Array:
        """A trapezoid rule's point is spread over its interval, so that the draws do not lie on a grid."""
        noise = _take_components(points, selected)
        if [node.shape for node in self._graph.quadrature_latents] != [()]:
            return noise
        return noise + (points[1] - points[0]) * (rng.random(noise.shape) - 0.5)


def _take_components(value: Array, selected: Array) -> Array:
    """`selected` is (1, particle, row)."""
    return np.take_along_axis(value, selected[(None,) * (value.ndim - selected.ndim)], axis=COMPONENT)
