"""A program's likelihood on one data set, as a function of whitened coordinates."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from ppl_pfn.data.missing import group_by_pattern
from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import Likelihood
from ppl_pfn.density.missing_values import derive_for_pattern
from ppl_pfn.interpreter.adaptive_quadrature import AdaptiveQuadrature, is_integrand_unimodal
from ppl_pfn.interpreter.autodiff import FINITE_DIFFERENCE_STEP, compute_noise_gradient
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.interpreter.quadrature import build_quadrature_rule
from ppl_pfn.interpreter.timeline import LOOP_CHUNK_FACTOR
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants
from ppl_pfn.numerics.arrays import LOG_ZERO_THRESHOLD, Array, broadcast_to, get_chunk_slices, zero_non_finite
from ppl_pfn.numerics.arrowhead import BlockArrowheadMatrix, Sparsity
from ppl_pfn.targets.diagonal_curvature import build_probes, estimate_diagonal_curvature
from ppl_pfn.targets.prior_factor import PriorFactor
from ppl_pfn.targets.structure import ModelStructure
from ppl_pfn.targets.symmetry import Symmetry
from ppl_pfn.utils.work import charge_work

if TYPE_CHECKING:
    from ppl_pfn.interpreter.states.base import StateFilter
    from ppl_pfn.numerics.sparse_precision import BandedCoupling

MAX_FISHER_COMPONENT_COUNT = 16  # with more, the outer product of the rows' scores replaces the Fisher information
MAX_DENSE_DIMENSION, MAX_DENSE_JACOBIAN_SIZE = 1_000, 40_000_000  # the second is for rows times that dimension
MAX_DIFFERENCED_FISHER = 1e8  # above this information, the finite difference step is too long for a gradient
ODE_CHUNK_FACTOR = 16  # every chunk pays the interpreter's overhead for all of the solver's steps


@dataclass(frozen=True)
class Resolution:
    quadrature_factor: int = 1  # multiplies the number of nodes that integrate continuous local latents
    max_inducing_points: int = 64  # for each GP


class Posterior:
    """A `DifferentiableTarget`."""

    def __init__(
        self, likelihood: Likelihood, rows: Rows, resolution: Resolution, layout: ParameterLayout | None = None
    ) -> None:
        _raise_mmap_threshold()
        self.likelihood, self.rows, self.resolution = likelihood, rows, resolution
        self.layout = layout or ParameterLayout.from_rows(likelihood, rows, resolution.max_inducing_points)
        self.dimension = self.layout.dimension
        self.quadrature_rule = rule = build_quadrature_rule(likelihood, resolution.quadrature_factor)
        self.adaptive_quadrature = (
            AdaptiveQuadrature(likelihood, resolution.quadrature_factor) if is_integrand_unimodal(likelihood) else None
        )
        known = rule.values | dict.fromkeys(likelihood.residuals, np.zeros((1, 1, 1)))
        nodes = [node for node in likelihood.nodes if node not in known]
        latent_dependent = find_descendants(nodes, [*likelihood.latents, *likelihood.program.lag_leaves])
        self.varying = [node for node in nodes if node in latent_dependent]
        constant = [node for node in nodes if node not in latent_dependent] if len(rows) else []
        self.fixed = Evaluator(rule.noise).run(constant, known | self.layout.get_leaf_values(constant, rows))
        root = likelihood.program.prior_factor
        self.prior_factor = PriorFactor(root, self.layout) if root else None
        if self.prior_factor and not len(rows):
            self.varying, self.fixed = self.prior_factor.varying, self.prior_factor.fixed
        self.structure = ModelStructure(self.varying, self.layout)
        self.symmetry = self.structure.symmetry
        inducing_count = sum(map(len, self.layout.inducing_points.values()))
        self._particle_size = max(1, rule.count * len(rows) * (1 + inducing_count // 8))
        if self.structure.has_ode:
            self._particle_size = self._particle_size // ODE_CHUNK_FACTOR + 1
        filters = [value for node, value in self.fixed.items() if node.op == "state_history"]
        self.states = cast("StateFilter", filters[0]) if filters else None
        is_sequential = self.states and self.states.is_sequential
        if is_sequential or (likelihood.series and likelihood.series.recursion.has_nonlinear_feedback):
            self._particle_size = 1 + self._particle_size // LOOP_CHUNK_FACTOR

    def condition_on(self, lagged: Values) -> Posterior:
        """A copy in which the `lagged` leaves have these values, for as many particles as it will evaluate."""
        conditioned = copy.copy(self)
        conditioned.fixed = self.fixed | lagged
        return conditioned

    def restrict(self, symmetry: Symmetry) -> Posterior:
        """A copy that is confined to the sorted positions of `symmetry` too."""
        restricted = copy.copy(self)
        restricted.symmetry = Symmetry(self.symmetry.groups + symmetry.groups)
        return restricted

    @cached_property
    def cost(self) -> float:
        per_row = sum(math.prod(self.layout.get_shape(n)) + 5 * (n.op == "log_prob") for n in self.structure.row_nodes)
        if (series := self.likelihood.series) and series.recursion.parameters:
            per_row += 2 * sum(math.prod(self.layout.get_shape(n)) for n in series.recursion.varying_row_nodes)
        per_row = per_row * self.quadrature_rule.count + 40 * self.likelihood.is_likelihood_free
        per_row += self.states.row_size if self.states else 0
        factorization = sum(len(points) ** 3 / 8 for points in self.layout.inducing_points.values())
        factor_cost = self.prior_factor.cost if self.prior_factor else 0
        return float(per_row * len(self.rows) + 10 * self.dimension + factorization + factor_cost)

    @cached_property
    def is_large(self) -> bool:
        """Whether dense matrices would be too large, so that the Fisher information is replaced by a diagonal."""
        dense_dimension = self.layout.dense_dimension
        is_past_limit = (
            dense_dimension > MAX_DENSE_DIMENSION or len(self.rows) * dense_dimension > MAX_DENSE_JACOBIAN_SIZE
        )
        return is_past_limit and self.has_gradient and not self.likelihood.processes

    @property
    def has_gradient(self) -> bool:
        return not (self.structure.discontinuous_latents or self.likelihood.is_likelihood_free)

    @property
    def coupling(self) -> BandedCoupling | None:
        """What the diagonal Fisher information of a large posterior lacks of the prior's factor."""
        return self.prior_factor.coupling if self.prior_factor and self.is_large else None

    @cached_property
    def _probes(self) -> Array:
        return build_probes((self.layout.indices[node] for node in self.varying if node.op == "latent"), self.dimension)

    @cached_property
    def fisher_cost(self) -> float:
        """Of `compute_fisher` at one position."""
        if self.is_large:
            return 3 * len(self._probes) * self.cost
        border_size = len(self.sparsity.border_indices)
        return (len(self.sparsity.seed_vectors) + 1) * self.cost + len(self.rows) * border_size * (3 + border_size / 16)

    @cached_property
    def codes(self) -> dict[str, Array]:
        """The level index of each row, by category."""
        return {name: self.layout.encode_levels(name, self.rows) for name in self.layout.separable_categories}

    @cached_property
    def sparsity(self) -> Sparsity:
        if self.is_large:
            return Sparsity.create_diagonal(self.dimension)
        smooth = set(self.varying).difference(self.structure.discontinuous_latents)
        arrays = [(node.shape, items) for node, items in self.layout.indices.items() if node in smooth]
        return Sparsity(arrays, self.codes, self.dimension)

    @property
    def _pattern_parts(self) -> list[tuple[Array, Posterior]]:
        """Row indices with their own posterior, where `evaluate` would run each pattern's quadrature on all rows."""
        likelihood = self.likelihood
        is_plain = type(self) is Posterior and likelihood.log_row is likelihood.pattern_root and not likelihood.series
        return self._split_by_pattern if is_plain and self.quadrature_rule.count > MAX_FISHER_COMPONENT_COUNT else []

    @cached_property
    def _split_by_pattern(self) -> list[tuple[Array, Posterior]]:
        parts = []
        for pattern, indices in group_by_pattern(self.likelihood.program, self.rows).items():
            likelihood = derive_for_pattern(self.likelihood, pattern)
            part = Posterior(likelihood, self.rows.take(indices), self.resolution, self.layout)
            part.prior_factor, part.symmetry = None, Symmetry()
            part.adaptive_quadrature = self.adaptive_quadrature and part.adaptive_quadrature
            parts.append((indices, part))
        return parts

    def evaluate(self, positions: Array) -> tuple[Evaluator, Values]:
        return self.complete_values(*self._create_evaluator(positions))

    def complete_values(self, evaluator: Evaluator, known: Values) -> tuple[Evaluator, Values]:
        values = evaluator.run(self.varying, known)
        return self.adaptive_quadrature.refine(evaluator, values) if self.adaptive_quadrature else (evaluator, values)

    def compute_row_log_likelihood(self, positions: Array) -> Array:
        """(particle, row); -inf where a position is invalid."""
        terms = np.zeros((len(positions), len(self.rows)))
        for indices, part in self._pattern_parts:
            terms[:, indices] = part.compute_row_log_likelihood(positions)
        for chunk in self._get_chunks(positions):
            terms[chunk] = self.evaluate(positions[chunk])[1][self.likelihood.log_row][0]
        return np.where(terms < np.inf, terms, -np.inf)

    def compute_log_factor(self, positions: Array) -> Array:
        """The part of `compute_log_likelihood` that belongs to no row."""
        return self.prior_factor.compute_value(positions) if self.prior_factor else np.zeros(len(positions))

    def compute_log_likelihood(self, positions: Array) -> Array:
        totals = self.compute_log_factor(positions)
        for _, part in self._pattern_parts:
            totals += part.compute_log_likelihood(positions)
        for chunk in self._get_chunks(positions):
            totals[chunk] += sum_rows(self.evaluate(positions[chunk])[1][self.likelihood.log_row][0])
        return self.symmetry.mask_unsorted(positions, totals)

    def compute_value_and_grad(self, positions: Array) -> tuple[Array, Array]:
        """The log likelihood and its gradient, which is 0 in discontinuous latents and wherever it is not finite."""
        totals, gradient, root = np.zeros(len(positions)), np.zeros(positions.shape), self.likelihood.log_row
        for chunk in self._get_chunks(positions):
            evaluator, values = self.evaluate(positions[chunk])
            totals[chunk] = sum_rows(values[root][0])
            for node, partial in compute_noise_gradient(evaluator, self.varying, values, root).items():
                gradient[chunk, self.layout.indices[node].ravel()] = partial.reshape(-1, partial.shape[-2]).T
        for _, part in self._pattern_parts:
            part_totals, part_gradient = part.compute_value_and_grad(positions)
            totals, gradient = totals + part_totals, gradient + part_gradient
        if self.prior_factor:
            factor, factor_gradient = self.prior_factor.compute_value_and_grad(positions)
            totals, gradient = totals + factor, gradient + factor_gradient
        for node in self.structure.discontinuous_latents:
            gradient[:, self.layout.indices[node].ravel()] = 0
        return self.symmetry.mask_unsorted(positions, totals), zero_non_finite(gradient)

    def compute_fisher(self, positions: Array) -> BlockArrowheadMatrix:
        """The Fisher information at each position, from one finite difference for each seed vector."""
        if self.is_large:
            diagonal = estimate_diagonal_curvature(self._compute_gradient, positions, self._probes, self.coupling)
            return BlockArrowheadMatrix.from_diagonal(self.sparsity, diagonal)
        chunks = self._evaluate_perturbed(positions) if len(self.rows) else []
        matrices = [self._assemble_fisher(values, count) for values, count in chunks]
        fisher = BlockArrowheadMatrix.concatenate(matrices or [self._create_zero_fisher(len(positions))])
        return self.prior_factor.add_curvature(fisher, positions) if self.prior_factor else fisher

    def compute_value_grad_fisher(
        self, positions: Array, scales: Array | None = None
    ) -> tuple[Array, Array, BlockArrowheadMatrix]:
        """The results of `compute_value_and_grad` and `compute_fisher`, at about the cost of the second."""
        if self.prior_factor or self.is_large:
            return *self.compute_value_and_grad(positions), self.compute_fisher(positions)
        totals, gradients, matrices = [], [], []
        for values, count in self._evaluate_perturbed(positions):
            matrices.append(self._assemble_fisher(values, count))
            terms = values[self.likelihood.log_row][0]
            derivatives = self._difference(terms, count)
            gradients.append(
                self.sparsity.build_jacobian(derivatives).multiply_transposed(np.ones((1, len(self.rows))))
            )
            totals.append(broadcast_to(sum_rows(terms[:: derivatives.shape[1] + 1]), (count,)))
        fisher, gradient = BlockArrowheadMatrix.concatenate(matrices), np.concatenate(gradients)
        if (is_sharp := ~(fisher.max_entries < MAX_DIFFERENCED_FISHER)).any():
            gradient[is_sharp] = self.compute_value_and_grad(positions[is_sharp])[1]
        return self.symmetry.mask_unsorted(positions, np.concatenate(totals)), gradient, fisher

    def _compute_gradient(self, positions: Array) -> Array:
        return self.compute_value_and_grad(positions)[1]

    def _create_evaluator(self, positions: Array) -> tuple[Evaluator, Values]:
        """With the values that are known before it runs."""
        charge_work(len(positions) * self.cost)
        return Evaluator(self.quadrature_rule.noise | self.layout.unpack(positions)), self.fixed

    def _get_chunks(self, positions: Array) -> list[slice]:
        """Those that `evaluate` must run on."""
        return (
            get_chunk_slices(len(positions), self._particle_size) if len(self.rows) and not self._pattern_parts else []
        )

    def _evaluate_perturbed(self, positions: Array) -> Iterator[tuple[Values, int]]:
        """For each chunk: the values at each position, followed by its perturbations; and the number of positions."""
        offsets = FINITE_DIFFERENCE_STEP * np.concatenate([np.zeros((1, self.dimension)), self.sparsity.seed_vectors])
        particle_size = len(self.rows) // 4 if self._pattern_parts else self._particle_size
        for chunk in get_chunk_slices(len(positions), particle_size * len(offsets) // 4):
            charge_work(len(positions[chunk]) * (self.fisher_cost - len(offsets) * self.cost))
            perturbed = (positions[chunk, None] + offsets).reshape(-1, self.dimension)
            if self._pattern_parts:  # with this many components, the Fisher information needs only the rows' scores
                values = self.fixed | {self.likelihood.log_row: self.compute_row_log_likelihood(perturbed)[None]}
            else:
                values = self.evaluate(perturbed)[1]
            yield values, len(positions[chunk])

    def _difference(self, value: Array, count: int) -> Array:
        """(batch, seed vector, row), from a `value` (..., particle or 1, row or 1) at the perturbed positions."""
        stride, width = len(self.sparsity.seed_vectors) + 1, value.shape[-1]
        value = broadcast_to(value, (*value.shape[:-2], count * stride, width)).reshape(-1, stride, width)
        derivatives = zero_non_finite((value[:, 1:] - value[:, :1]) / FINITE_DIFFERENCE_STEP)
        return broadcast_to(derivatives, (*derivatives.shape[:2], len(self.rows)))

    def _assemble_fisher(self, values: Values, count: int) -> BlockArrowheadMatrix:
        total, stride, row_count = None, len(self.sparsity.seed_vectors) + 1, len(self.rows)
        with np.errstate(all="ignore"):
            for coordinate, precision in self._compute_fisher_terms(values):
                if coordinate.shape[-2] == 1:
                    continue
                batch = np.broadcast(coordinate[..., ::stride, :], precision).shape[:-2]
                derivatives = self._difference(broadcast_to(coordinate, (*batch, *coordinate.shape[-2:])), count)
                precision = broadcast_to(np.asarray(precision), (*batch, count, row_count))
                precision = np.fmax(precision.reshape(-1, row_count), 0)
                if coordinate.shape[-1] == 1 and not self.codes:  # the same for all rows, as a noise scale is
                    derivatives, precision = derivatives[..., :1], precision.sum(axis=1, keepdims=True)
                matrix = self.sparsity.build_jacobian(derivatives).compute_gram(precision)
                if len(derivatives) > count:
                    matrix = matrix.sum_batches(count)
                total = total + matrix if total else matrix
        return total or self._create_zero_fisher(count)

    def _create_zero_fisher(self, count: int) -> BlockArrowheadMatrix:
        zeros = np.zeros((count, len(self.sparsity.seed_vectors), len(self.rows)))
        return self.sparsity.build_jacobian(zeros).compute_gram(np.zeros((count, len(self.rows))))

    def _compute_fisher_terms(self, values: Values) -> Iterator[tuple[Array, Array | float]]:
        """The coordinates of a row's distributions, each with its precision times its component's responsibility.

        A precision is at the unperturbed positions only.
        """
        likelihood, component_count = self.likelihood, self.quadrature_rule.count
        stride = len(self.sparsity.seed_vectors) + 1

        def select(value: Array) -> Array:
            return value[..., ::stride, :] if np.ndim(value) > 1 else value

        if component_count <= MAX_FISHER_COMPONENT_COUNT:
            responsibility: Array | float = 1.0
            if component_count > 1:
                responsibility = np.exp(select(values[likelihood.log_joint]) - select(values[likelihood.log_row]))
            values = Evaluator().run(self._gate_nodes, values)
            for term in likelihood.terms:
                for coordinate, precision in term.family.compute_fisher_terms(*(values[n] for n in term.parameters)):
                    yield coordinate, select(precision) * responsibility * select(values[term.gate])
        if component_count > MAX_FISHER_COMPONENT_COUNT or self._has_latents_outside_terms:
            weight = likelihood.program.weight
            yield (
                values[likelihood.log_row],
                zero_non_finite(1 / select(values[weight])) if weight else 1.0,
            )  # the outer product of the rows' scores

    @cached_property
    def _gate_nodes(self) -> list[Node]:
        return find_ancestors([term.gate for term in self.likelihood.terms], set(self.likelihood.nodes))

    @cached_property
    def _has_latents_outside_terms(self) -> bool:
        parameters = {node for term in self.likelihood.terms for node in term.parameters}
        reached = find_ancestors([self.likelihood.log_row], {*parameters, *self.fixed})
        return any(node in self.layout.indices and node not in parameters for node in reached)


def sum_rows(terms: Array) -> Array:
    """Each impossible row costs a finite amount, so that a search which starts at an invalid position can ascend."""
    with np.errstate(all="ignore"):
        total = terms.sum(axis=-1)
        if np.isfinite(total).all():
            return total
        return np.maximum(np.where(np.isfinite(terms), terms, 10 * LOG_ZERO_THRESHOLD).sum(axis=-1), -1e300)


@cache
def _raise_mmap_threshold() -> None:
    """glibc returns freed blocks to the system, and faults them in again, until it has seen a larger block freed.

    Freeing one that was never touched costs nothing, and makes evaluations with many rows twice as fast.
    """
    np.empty(2**25 - 2**16, dtype=np.uint8)
