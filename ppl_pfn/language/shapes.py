"""Lowers what must be known before any data: declared shapes and the bounds of loops."""

from ppl_pfn.language import syntax
from ppl_pfn.language.crossings import name_crossed_axis
from ppl_pfn.language.expressions import lower
from ppl_pfn.language.graph import Node, Shape
from ppl_pfn.language.scope import ROW, Scope
from ppl_pfn.language.slices import lower_range_arguments, read_whole_number
from ppl_pfn.language.source import suggest_spelling


def lower_shape(scope: Scope, axes: list[syntax.Expression]) -> Shape:
    shape: Shape = ()
    for expression in axes:
        axis = _lower_axis(scope, expression)
        if isinstance(axis, str) and (axis in shape or (shape and isinstance(shape[-1], int))):
            problem = "categories come first in a shape, and each only once"
            raise scope.context.make_error(expression.position, problem, f"Write the shape as in `a[{axis}, 2]`.")
        shape += (axis,)
        scope.context.verify_size(expression.position, shape)
    return shape


def _lower_axis(scope: Scope, expression: syntax.Expression) -> int | str:
    context = scope.context
    if isinstance(expression, syntax.Crossing):
        return name_crossed_axis(scope, expression)
    if isinstance(expression, syntax.Name) and expression.name not in context.constants:
        name, value = expression.name, scope.values.get(expression.name)
        if name in scope.counters:
            problem = "the brackets on the left of `~` give a whole shape, not one item"
            raise context.make_error(
                expression.position, problem, "Draw the vector before the loop, and index it here."
            )
        if name in context.categories and not (isinstance(value, Node) and value.op in ("constant", "category")):
            return name
        if value is None:
            remedy = suggest_spelling(name, [*sorted(context.categories), *context.constants]) or (
                f"Declare `input {name}: category` in `{ROW}`, or `const {name} = ...` at the top."
            )
            raise context.make_error(expression.position, f"`{name}` is neither a category nor a constant", remedy)
    node = lower(scope, expression)
    if node.op == "category":
        return str(node.attr)
    size = read_whole_number(context, expression.position, node, "a size")
    if size < 1:
        remedy = "The brackets on the left give the whole shape, as in `w[3] ~ ...`, not one item."
        raise context.make_error(expression.position, f"a size is at least 1, not {size}", remedy)
    return size


def lower_range(scope: Scope, over: syntax.Expression) -> range:
    context = scope.context
    is_range = isinstance(over, syntax.Call) and over.name == "range" and 1 <= len(over.arguments) <= 3
    if not isinstance(over, syntax.Call) or not is_range or any(argument.keyword for argument in over.arguments):
        raise context.make_error(over.position, "a loop runs over a range", "Write `range(K)` or `range(start, stop)`.")
    return lower_range_arguments(scope, over, "a loop")
