"""Finds the rows that a program's indicator marks as censored."""

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.language.graph import find_ancestors
from ppl_pfn.numerics.arrays import Array


def find_censored_rows(layout: ParameterLayout, rows: Rows) -> Array:
    """(row,): whether the target is only a bound."""
    censoring = layout.likelihood.program.censoring
    if not censoring:
        return np.zeros(len(rows), dtype=bool)
    nodes = find_ancestors([censoring.indicator])
    marks = Evaluator().run(nodes, layout.get_leaf_values(nodes, rows))[censoring.indicator]
    return np.broadcast_to(marks[0, 0] != 0, len(rows))
