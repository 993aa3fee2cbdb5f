"""Evaluates the statement `weight(w)` at rows."""

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.language.graph import find_ancestors
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array


def compute_row_weights(program: Program, rows: Rows) -> Array:
    """(row,): 1 where the program has no weight, and NaN where the weight is negative."""
    if not program.weight:
        return np.ones(len(rows))
    nodes = find_ancestors([program.weight])
    leaves = {node: rows.inputs[node.attr][..., None, None, :] for node in nodes if node.op == "input"}
    leaves |= {
        node: (rows.inputs[node.attr[0]] == node.attr[1])[None, None] * 1.0 for node in nodes if node.op == "is_level"
    }
    return np.broadcast_to(Evaluator().run(nodes, leaves)[program.weight][0, 0], len(rows))
