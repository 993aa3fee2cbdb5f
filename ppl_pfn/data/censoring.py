"""The columns that mark censored rows."""

from ppl_pfn.language.graph import Node
from ppl_pfn.language.program import Program

# For `column op number`: what to add to the number so that the comparison fails, and so that it holds.
_STEPS = {"==": (1, 0), "!=": (0, 1), "<": (0, -1), "<=": (1, 0), ">": (0, 1), ">=": (-1, 0)}


def _strip_negations(program: Program) -> tuple[Node | None, bool]:
    """The indicator without its negations, and whether that holds in a row that is not censored."""
    node, holds = program.censoring.indicator if program.censoring else None, False
    while node and node.op in ("not", "within"):
        node, holds = node.args[0], holds != (node.op == "not")
    return node, holds


def find_indicator_column(program: Program) -> Node | None:
    """The input that marks censored rows, where it is used as it is."""
    node, _ = _strip_negations(program)
    return node if node and node.op == "input" else None


def get_uncensored_marks(program: Program) -> dict[str, float | str]:
    """What a query gets in place of the column, if one column marks the rows: its target is the underlying value."""
    node, holds = _strip_negations(program)
    marks: dict[str, float | str] = {}
    if program.weight:  # a query's weight is not used
        names = program.find_columns([program.weight])
        marks |= {name: 1.0 for name in names if program.inputs[name].op == "input" and not program.inputs[name].shape}
    if node and node.op == "input":
        marks[node.attr] = float(holds)
    elif node and node.op == "is_level":
        marks[node.attr[0]] = node.attr[1] if holds else f"not {node.attr[1]}"
    elif node and node.op in _STEPS and [arg.op for arg in node.args] == ["input", "constant"]:
        marks[node.args[0].attr] = node.args[1].attr + _STEPS[node.op][holds]
    return {name: mark for name, mark in marks.items() if name in program.fit_only_inputs}
