"""Lowers an expression to the node that holds its value."""

import re

import numpy as np

from ppl_pfn.language import draws, ode, processes, syntax
from ppl_pfn.language.arguments import bind
from ppl_pfn.language.built_ins import BUILT_INS, OTHER_NAMES
from ppl_pfn.language.constructs import CONSTRUCTS
from ppl_pfn.language.crossings import name_crossed_axis
from ppl_pfn.language.dates import parse_epoch_days
from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.graph import Node
from ppl_pfn.language.indexing import lower_items
from ppl_pfn.language.labels import find_class, find_labels, format_number_as_label
from ppl_pfn.language.levels import reduce_to_extreme
from ppl_pfn.language.remedies import MIN_DISTRIBUTION_SIMILARITY, find_remedy
from ppl_pfn.language.scope import PRIOR, ROW, Context, Scope
from ppl_pfn.language.series import PREVIOUS, lower_previous
from ppl_pfn.language.slices import lower_arange, lower_concatenate
from ppl_pfn.language.source import Position, format_names, suggest_spelling


def lower(scope: Scope, expression: syntax.Expression) -> Node:
    """Any value: a number, a category or a GP."""
    context = scope.context
    context.enter(expression.position)
    node = _lower(scope, expression)
    context.leave()
    return _verify_node(context, expression.position, node)


def lower_number(scope: Scope, expression: syntax.Expression) -> Node:
    """A scalar, vector or matrix."""
    return _require_numeric(scope.context, expression.position, lower(scope, expression))


def _require_numeric(context: Context, position: Position, node: Node) -> Node:
    if node.op == "category":
        remedy = f'Index with it, as in `a[{node.attr}]`, or compare it, as in `{node.attr} == "label"`.'
        raise context.make_error(position, f"`{node.attr}` is a category, not a number", remedy)
    if node.op == "gp":
        raise context.make_error(
            position, f"`{node.name}` is a function, not a number", f"Call it: `{processes.describe_call(node)}`."
        )
    return node


def _verify_node(context: Context, position: Position, node: Node) -> Node:
    if node.shape:
        context.verify_size(position, node.shape)
    if (value := context.builder.get_value(node)) is not None and np.isnan(value).any():
        raise context.make_error(
            position, "this value is undefined", "Keep the arguments inside the function's domain."
        )
    return node


def _lower(scope: Scope, expression: syntax.Expression) -> Node:
    context, position = scope.context, expression.position
    match expression:
        case syntax.Name():
            return scope.look_up(position, expression.name)
        case syntax.Number():
            return context.get_builder(position).constant(expression.value)
        case syntax.Binary():
            return _lower_chain(scope, expression)
        case syntax.Call():
            return _lower_call(scope, expression)
        case syntax.Unary():
            operand = lower_number(scope, expression.operand)
            op = "negate" if expression.op == "-" else expression.op
            return operand if op == "+" else context.get_builder(position).apply(op, operand)
        case syntax.Index():
            return lower_items(scope, lower_number(scope, expression.array), expression.indices, _lower_index)
        case syntax.Slice():
            remedy = "The brackets on the left of `~` give a whole shape, as in `w[3] ~ ...`."
            raise context.make_error(position, "a slice cannot stand here", remedy)
        case syntax.Crossing():
            return context.get_builder(position).category(name_crossed_axis(scope, expression))
        case syntax.Vector():
            return _lower_vector(scope, expression)
        case syntax.Conditional():
            return _lower_conditional(scope, expression)
        case syntax.Text():
            remedy = 'Text is only compared with a column declared as `input g: category`, as in `g == "label"`.'
            if re.match(r"\d{4}-\d", expression.value):
                remedy = f'For a date, write `date("{expression.value}")`.'
            raise context.make_error(position, "text is not a number", remedy)
        case syntax.Group():
            raise context.make_error(position, "round brackets hold one value", "Write a vector as [a, b, c].")


def _lower_index(scope: Scope, item: syntax.Expression) -> Node:
    index = lower(scope, item)
    return index if index.op == "category" else _require_numeric(scope.context, item.position, index)


def _lower_vector(scope: Scope, expression: syntax.Vector) -> Node:
    items = [lower_number(scope, item) for item in expression.items]
    if items[0].shape and isinstance(axis := items[0].shape[0], str):
        problem = f"a vector's items cannot run over the levels of `{axis}`"
        raise scope.context.make_error(expression.position, problem, f"Pick the row's own level of each with [{axis}].")
    return scope.context.get_builder(expression.position).stack(items)


def _lower_conditional(scope: Scope, expression: syntax.Conditional) -> Node:
    test = lower_number(scope, expression.test)
    if test.op == "constant":
        return lower(scope, expression.if_true if test.attr else expression.if_false)
    if_true, if_false = lower_number(scope, expression.if_true), lower_number(scope, expression.if_false)
    return scope.context.get_builder(expression.position).apply("where", test, if_true, if_false)


def _lower_chain(scope: Scope, last: syntax.Binary) -> Node:
    """`a + b + c + ...` nests to the left. Walking it in a loop lets it be of any length."""
    chain = [last]
    while isinstance(chain[-1].left, syntax.Binary):
        chain.append(chain[-1].left)
    first = chain[-1]
    if isinstance(first.left, syntax.Text):
        first = chain[-1] = syntax.Binary(first.position, first.op, first.right, first.left)
    node = lower(scope, first.left)
    for link in reversed(chain):
        node = _verify_node(scope.context, link.position, _lower_binary(scope, link, node))
    return node


def _lower_binary(scope: Scope, expression: syntax.Binary, left: Node) -> Node:
    context, op, position = scope.context, expression.op, expression.position
    compares = op in ("==", "!=")
    if compares and left.op == "category" and isinstance(expression.right, syntax.Text):
        return _compare_level(context, expression, left, expression.right.value)
    if compares and isinstance(expression.right, syntax.Text) and (labels := find_labels(context, position, left)):
        return context.get_builder(position).apply(op, left, find_class(context, expression.right, labels))
    if op in ("and", "or") and left.op == "constant" and bool(left.attr) == (op == "or"):
        return context.get_builder(position).constant(op == "or")  # so that `i > 0 and w[i - 1] > 0` works in a loop
    right = lower(scope, expression.right)
    if compares and {left.op, right.op} == {"category", "constant"}:
        category, number = (left, right) if left.op == "category" else (right, left)
        return _compare_level(context, expression, category, format_number_as_label(number.attr))
    if op in ("+", "*") and left.op == right.op == "gp":
        return (processes.add_gps if op == "+" else processes.multiply_gps)(scope, position, left, right)
    _require_numeric(context, expression.left.position, left)
    _require_numeric(context, expression.right.position, right)
    if op == "/" and right.op == "constant" and right.attr == 0:
        raise context.make_error(position, "division by zero", "Divide by another number.")
    builder = context.get_builder(position)
    return builder.matmul(left, right) if op == "@" else builder.apply(op, left, right)


def _compare_level(context: Context, comparison: syntax.Binary, category: Node, label: str) -> Node:
    builder = context.get_builder(comparison.position)
    is_level = builder.is_level(category.attr, label)
    return is_level if comparison.op == "==" else builder.apply("not", is_level)


def _lower_call(scope: Scope, call: syntax.Call) -> Node:
    context, name = scope.context, call.name
    callee = scope.values.get(name)
    if isinstance(callee, Node) and callee.op == "gp":
        point = lower_number(scope, bind(context, call, ["x"])["x"].value)
        index = _lower_index(scope, call.index) if call.index else None
        return processes.call_gp(context, call.position, callee, point, index)
    if call.index:
        scope.look_up(call.position, name)  # has the better message if the name has no value here
        raise context.make_error(call.position, f"`{name}[...]` is not a function", "Multiply with `*`.")
    if name in context.helpers:
        bound = bind(context, call, [parameter.name for parameter in context.helpers[name].parameters])
        return context.inline(context, call, {key: lower(scope, argument.value) for key, argument in bound.items()})
    if name in ("max", "min") and len(call.arguments) == 1:
        vector = lower_number(scope, bind(context, call, ["vector"])["vector"].value)
        return reduce_to_extreme(name, context.get_builder(call.position), vector)
    if name in BUILT_INS:
        parameters, build = BUILT_INS[name]
        bound = bind(context, call, parameters)
        arguments = [lower_number(scope, bound[parameter].value) for parameter in parameters]
        return build(context.get_builder(call.position), *arguments)
    if name in FAMILIES:
        return draws.lower_distribution(scope, call)
    if name in CONSTRUCTS:
        return CONSTRUCTS[name](scope, call)
    if name == processes.GP:
        return processes.lower_gp(scope, call)
    if name == PREVIOUS:
        return lower_previous(scope, call)
    if name == "concatenate":
        return lower_concatenate(scope, call)
    if name == "arange":
        return lower_arange(scope, call)
    if name == ode.SOLVE_ODE:
        return ode.lower_solve_ode(scope, call, lower)
    if name == "date":
        return _lower_date(context, bind(context, call, ["text"])["text"].value)
    raise context.make_error(call.position, *_explain_unknown_callee(scope, call))


def _lower_date(context: Context, text: syntax.Expression) -> Node:
    remedy = 'Write it as in `date("2024-01-31")`.'
    if not isinstance(text, syntax.Text):
        raise context.make_error(text.position, "`date` takes text in quotation marks", remedy)
    try:
        return context.get_builder(text.position).constant(parse_epoch_days(text.value))
    except ValueError as problem:
        raise context.make_error(text.position, f"this date {problem}", remedy) from None


def _explain_unknown_callee(scope: Scope, call: syntax.Call) -> tuple[str, str]:
    context, name = scope.context, call.name
    if name in (PRIOR, ROW):
        return f"`{name}` cannot be called", "Move what both functions need into a helper."
    if name in scope.values or name in context.constants or (scope.function == ROW and name in context.prior_names):
        scope.look_up(call.position, name)  # has the better message if the name has no value here
        return f"`{name}` is not a function", "Index with square brackets, and multiply with `*`."
    distributions = [*FAMILIES, *(name for name in CONSTRUCTS if not name.endswith("Distribution")), processes.GP]
    nearest = suggest_spelling(
        OTHER_NAMES.get(name, name),
        [*distributions, *BUILT_INS, PREVIOUS, "arange", "concatenate", ode.SOLVE_ODE, *context.helpers],
    )
    if remedy := find_remedy(name):
        return f"unknown {'distribution' if name[0].isupper() else 'function'} `{name}`", remedy
    if name[0].isupper() or (scope.pending and scope.pending.right_side is call and not nearest):
        nearest = suggest_spelling(OTHER_NAMES.get(name, name), distributions, MIN_DISTRIBUTION_SIMILARITY)
        return f"unknown distribution `{name}`", nearest or f"The distributions are {format_names(distributions)}."
    return f"unknown function `{name}`", nearest or f"The functions are {format_names(BUILT_INS)}."
