"""The calls that stand alone as statements: `weight(w)` and `factor(value)`."""

from ppl_pfn.language import syntax
from ppl_pfn.language.arguments import bind
from ppl_pfn.language.factors import FACTOR, lower_factor
from ppl_pfn.language.graph import find_ancestors
from ppl_pfn.language.scope import ROW, Scope
from ppl_pfn.language.support import POSITIVE


def lower_call_statement(scope: Scope, call: syntax.Call, is_outermost: bool) -> None:
    context = scope.context
    if call.name == FACTOR:
        lower_factor(scope, call)
    elif call.name == "weight":
        _lower_weight(scope, call, is_outermost)
    else:
        remedy = f"Draw with `name ~ {call.name}(...)`, or set a value with `name = {call.name}(...)`."
        if call.name in ("Potential", "potential"):
            remedy = "Write `factor(value)` to add `value` to the log density."
        raise context.make_error(call.position, f"`{call.name}(...)` alone does nothing", remedy)


def _lower_weight(scope: Scope, call: syntax.Call, is_outermost: bool) -> None:
    """The row's log likelihood counts `w` times."""
    context = scope.context
    if scope.function != ROW or not is_outermost or context.row_scopes:
        remedy = f"Move it into `{ROW}`, outside any branch or loop and before any `return`."
        raise context.make_error(call.position, "`weight` cannot stand here", remedy)
    if context.weight:
        raise context.make_error(call.position, "the row already has a weight", "Give one `weight`, with the product.")
    argument = bind(context, call, ["w"])["w"]
    weight = scope.lower_number(argument.value)
    if weight.shape or any(node.is_drawn or node.op == "lagged" for node in find_ancestors([weight])):
        problem = "a weight must be one number that the inputs give"
        raise context.make_error(argument.position, problem, "Declare its column with `input`.")
    if weight.support.high < 0:
        raise context.make_error(argument.position, "a weight cannot be negative", "Give 0 or more.")
    context.weight = context.get_builder(argument.position).confine(weight, POSITIVE)
