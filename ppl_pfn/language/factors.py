"""The statement `factor(value)`, which adds `value` to the log density.

A function's factors are summed in a hidden variable, so that branches, loops and early returns treat it like any other.
"""

from ppl_pfn.language import syntax
from ppl_pfn.language.arguments import bind
from ppl_pfn.language.scope import PRIOR, ROW, Scope

FACTOR = "factor"
FACTOR_TOTAL = "`sum of the factors"  # no name in a program holds a backtick


def contains_factor(block: syntax.Block) -> bool:
    return any(map(_contains_factor, block))


def _contains_factor(statement: syntax.Statement) -> bool:
    match statement:
        case syntax.Loop():
            return contains_factor(statement.body)
        case syntax.Branch():
            return contains_factor(statement.otherwise) or any(contains_factor(body) for _, body in statement.arms)
    return isinstance(statement, syntax.Call) and statement.name == FACTOR


def lower_factor(scope: Scope, call: syntax.Call) -> None:
    """The items of a vector or a matrix are all added."""
    context = scope.context
    if scope.function not in (PRIOR, ROW):
        remedy = f"Return the value, and write `factor({scope.function}(...))` in `{PRIOR}` or `{ROW}`."
        raise context.make_error(call.position, "`factor` cannot stand in a helper", remedy)
    value = scope.lower_number(bind(context, call, ["value"])["value"].value)
    builder = context.get_builder(call.position)
    while value.shape:
        builder.verify_fixed_axis(FACTOR, value.shape[-1])
        value = builder.intern_node("sum", [value], shape=value.shape[:-1])
    scope.values[FACTOR_TOTAL] = builder.apply("+", scope.look_up(call.position, FACTOR_TOTAL), value)
