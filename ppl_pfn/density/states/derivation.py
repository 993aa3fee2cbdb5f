"""Chooses the method that integrates a program's hidden states, or refuses the program."""

from collections.abc import Collection

from ppl_pfn.density.states.continuous import derive_continuous_states
from ppl_pfn.density.states.finite import derive_finite_states
from ppl_pfn.density.states.model import StateModel
from ppl_pfn.density.states.row_graph import RowGraph, UnsupportedGapError
from ppl_pfn.language.graph import Node


def derive_states(row: RowGraph, imputed: Collection[str]) -> tuple[StateModel, dict[Node, Node]]:
    """The model, and the nodes that stand for its states in a program that reads no earlier row."""
    if row.program.weight:
        problem = f"`weight` cannot repeat a row that has the hidden state `{row.names[0]}`"
        raise row.create_error(problem, "Put the weight into the distribution's scale.", row.program.weight)
    discrete = [draw for draw in row.draws if draw.support.integer]
    if not discrete:
        return derive_continuous_states(row, imputed)
    if unbounded := [draw for draw in discrete if not draw.support.finite]:
        raise row.create_error(
            f"the hidden draw `{unbounded[0].name}`, which `previous` reads, is a count with no upper bound",
            "Bound it, as in `Truncated(Poisson(rate), high=50)`, or give its logarithm a Normal draw.",
            unbounded[0],
        )
    if continuous := [draw for draw in row.draws if not draw.support.integer]:
        raise row.create_error(
            f"the hidden states depend on the finite draw `{discrete[0].name}` and on the continuous draw "
            f"`{continuous[0].name}`, and no filter integrates both kinds",
            "Return one of them as a column, or let the finite draw act on the columns alone, as an outlier does.",
            discrete[0],
        )
    if imputed:
        raise UnsupportedGapError(min(imputed), "the finite hidden states or a later row read it")
    return derive_finite_states(row)
