"""Evaluates the same particles at one subset of the rows after another, in time that is linear in rows plus levels."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.targets.posterior import Posterior

_SHARED_LEAVES = ("constant", "indices", "level_index", "is_observed_level", "anchors")


def compute_shared_values(evaluator: Evaluator, layout: ParameterLayout, nodes: Sequence[Node], rows: Rows) -> Values:
    """The values of those ordered `nodes` that neither a row nor a local latent changes; any `rows` give the same."""
    shared = dict[Node, None]()
    for node in nodes:
        if node.op in _SHARED_LEAVES or (node.args and node.op != "draw" and all(arg in shared for arg in node.args)):
            shared[node] = None
    return evaluator.run(shared, layout.get_leaf_values(shared, rows))


class RowSubsetEvaluator:
    def __init__(self, posterior: Posterior, positions: Array) -> None:
        self._posterior, self._positions = posterior, positions

    def evaluate(self, rows: Rows) -> Values:
        full = self._posterior
        subset = Posterior(full.likelihood, rows, full.resolution, full.layout)
        return subset.complete_values(self._evaluator, self._shared_values | subset.fixed)[1]

    def compute_log_likelihood(self, rows: Rows) -> Array:
        """(particle, row); -inf where a position is invalid."""
        terms = self.evaluate(rows)[self._posterior.likelihood.log_row][0]
        return np.broadcast_to(np.where(terms < np.inf, terms, -np.inf), (len(self._positions), len(rows)))

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._posterior.quadrature_rule.noise | self._posterior.layout.unpack(self._positions))

    @cached_property
    def _shared_values(self) -> Values:
        posterior = self._posterior
        return compute_shared_values(self._evaluator, posterior.layout, posterior.likelihood.nodes, posterior.rows)
