"""Runs statements at compile time: unrolls loops, inlines helpers and follows both sides of each branch."""

from dataclasses import replace

from ppl_pfn.language import syntax
from ppl_pfn.language.branches import Exit, Outcome, always_returns, join, merge_exits
from ppl_pfn.language.builder import describe
from ppl_pfn.language.built_ins import INVERSES
from ppl_pfn.language.call_statements import lower_call_statement
from ppl_pfn.language.expressions import lower, lower_number
from ppl_pfn.language.factors import FACTOR_TOTAL, contains_factor
from ppl_pfn.language.graph import Node, Shape
from ppl_pfn.language.limits import MAX_STEPS
from ppl_pfn.language.scope import PRIOR, ROW, Context, PendingDraw, Scope
from ppl_pfn.language.shapes import lower_range, lower_shape
from ppl_pfn.language.source import Position, format_names

_RESULT = ""  # the key of the one value that a helper returns; no variable has this name


def run_function(scope: Scope, function: syntax.Function) -> Exit:
    if function.name in (PRIOR, ROW) and contains_factor(function.body):
        scope.values[FACTOR_TOTAL] = scope.context.get_builder(function.position).constant(0)
    exits = _run_block(scope, function.body, outermost=True)
    if not exits and function.name == PRIOR:
        return Exit(function.position, _get_factor_total(scope, function.position))
    if not always_returns(exits):
        problem = f"`{function.name}` can end without a `return`"
        raise scope.context.make_error(function.position, problem, "End every path through it with one.")
    return merge_exits(scope.context, exits)


def inline(context: Context, call: syntax.Call, arguments: dict[str, Node]) -> Node:
    if call.name in context.calls:
        cycle = " -> ".join([*context.calls[context.calls.index(call.name) :], call.name])
        raise context.make_error(call.position, f"a helper cannot call itself: {cycle}", "Use a `for` loop instead.")
    context.calls.append(call.name)
    result = run_function(Scope(context, call.name, dict(arguments)), context.helpers[call.name])
    context.calls.pop()
    return result.values[_RESULT]


def _run_block(scope: Scope, block: syntax.Block, outermost: bool = False) -> list[Exit]:
    exits: list[Exit] = []
    for statement in block:
        scope.context.enter(statement.position)
        exits += _run(scope, statement, outermost)
        scope.context.leave()
        if always_returns(exits):
            break
    return exits


def _run(scope: Scope, statement: syntax.Statement, outermost: bool) -> list[Exit]:
    context, position = scope.context, statement.position
    match statement:
        case syntax.Assign():
            scope.assign(position, statement.name, lower(scope, statement.value))
        case syntax.Draw():
            scope.assign(position, statement.name, _lower_draw(scope, statement))
        case syntax.Input():
            if scope.function != ROW or not outermost:
                remedy = f"Move it into `{ROW}`, outside any branch or loop."
                raise context.make_error(position, "an input cannot be declared here", remedy)
            scope.assign(position, statement.name, _lower_input(scope, statement))
        case syntax.Call():
            lower_call_statement(scope, statement, outermost)
        case syntax.Return():
            if scope.function == ROW:
                context.row_scopes.append({key: value for key, value in scope.values.items() if key != FACTOR_TOTAL})
            return [Exit(position, _get_factor_total(scope, position) | _lower_returned(scope, statement))]
        case syntax.Branch():
            return _run_branch(scope, statement)
        case syntax.Loop():
            return _run_loop(scope, statement)
        case syntax.Constant() | syntax.Function():
            raise context.make_error(
                position, f"`{statement.name}` is defined inside a function", "Move it to the top level."
            )
    return []


def _lower_draw(scope: Scope, statement: syntax.Draw) -> Node:
    context, name = scope.context, statement.name
    declared = lower_shape(scope, statement.axes) if statement.axes else None
    value, drawn = _lower_right_side(scope, statement, declared)
    if declared is None and value.shape and not drawn.shape:
        # `vector + Normal(0, 1)` means `Normal(vector, 1)`: each item has noise of its own.
        value, drawn = _lower_right_side(scope, statement, value.shape)
    if declared is not None and value.shape not in (declared, drawn.shape):
        problem = f"`{name}` is declared with {describe(declared)}, but the right side gives {describe(value.shape)}"
        raise context.make_error(statement.position, problem, "Draw first, and derive the other shape with `=`.")
    return value


def _lower_right_side(scope: Scope, statement: syntax.Draw, shape: Shape | None) -> tuple[Node, Node]:
    """Its value, and the random node inside it."""
    pending = scope.pending = PendingDraw(statement.name, shape, statement.value)
    value = lower(scope, statement.value)
    scope.pending = None
    if pending.node is None:
        remedy = f"For a derived value, or a helper's result, write `{statement.name} = ...`."
        raise scope.context.make_error(statement.position, "`~` needs a distribution on its right", remedy)
    if statement.transform:
        value = _invert_transform(scope.context, statement.transform, value)
    if pending.censoring:
        scope.context.censored[value] = pending.censoring
    return value, pending.node


def _invert_transform(context: Context, transform: syntax.Name, drawn: Node) -> Node:
    """`y`, where `transform(y)` was drawn."""
    if transform.name not in INVERSES or transform.name in context.helpers:
        remedy = f"The built-in functions that can are {format_names(INVERSES)}."
        raise context.make_error(transform.position, f"`{transform.name}` cannot stand on the left of `~`", remedy)
    if drawn.op == "gp":
        raise context.make_error(
            transform.position, "a GP cannot be transformed here", "Transform its value in the row."
        )
    if transform.name == "sqrt" and drawn.support.low < 0:
        problem = "a square root is never negative, but the right side can be"
        raise context.make_error(transform.position, problem, "Write `Truncated(..., low=0)`.")
    return INVERSES[transform.name](context.get_builder(transform.position), drawn)


def _lower_input(scope: Scope, statement: syntax.Input) -> Node:
    shape = lower_shape(scope, statement.axes)
    builder = scope.context.get_builder(statement.position)
    return builder.category(statement.name) if statement.kind == "category" else builder.input(statement.name, shape)


def _get_factor_total(scope: Scope, position: Position) -> dict[str, Node]:
    return {FACTOR_TOTAL: scope.look_up(position, FACTOR_TOTAL)} if FACTOR_TOTAL in scope.values else {}


def _lower_returned(scope: Scope, statement: syntax.Return) -> dict[str, Node]:
    context = scope.context
    if scope.function in context.helpers:
        if len(statement.values) != 1:
            raise context.make_error(
                statement.position, "a helper returns one value", "Return several as a vector, [a, b]."
            )
        return {_RESULT: lower(scope, statement.values[0])}
    values = {}
    for value in statement.values:
        if not isinstance(value, syntax.Name):
            raise context.make_error(
                value.position, f"`{scope.function}` returns plain names", "Name this value first."
            )
        if value.name in values:
            raise context.make_error(value.position, f"`{value.name}` is returned twice", "List it once.")
        values[value.name] = lower(scope, value)
    return values


def _run_branch(scope: Scope, statement: syntax.Branch) -> list[Exit]:
    context = scope.context
    undecided = []
    last = statement.otherwise
    for expression, body in statement.arms:
        test = lower_number(scope, expression)
        if test.shape:
            remedy = "To choose item by item, write `a if condition else b`."
            raise context.make_error(
                expression.position, f"a condition is a scalar, not {describe(test.shape)}", remedy
            )
        if test.op != "constant":
            side = scope.fork(expression.position)
            exits = _run_block(side, body)
            undecided.append((expression.position, test, Outcome(side.values, exits)))
        elif test.attr:
            last = body
            break
    exits = _run_block(scope, last)
    outcome = Outcome(scope.values, exits)
    for position, test, if_true in reversed(undecided):
        outcome = join(context, position, test, if_true, outcome)
    scope.values = outcome.values
    return outcome.exits


def _run_loop(scope: Scope, loop: syntax.Loop) -> list[Exit]:
    context = scope.context
    outer = replace(scope, reassignable=frozenset(scope.values), counters=scope.counters | {loop.name})
    exits: list[Exit] = []
    counts = lower_range(scope, loop.over)
    context.count_steps(loop.position, len(counts[: MAX_STEPS + 1]))  # `len` overflows on a huge range
    for count in counts:
        # Each pass starts without the names that the last one brought in.
        body = outer.fork(loop.position)
        body.values = {name: scope.values[name] for name in outer.values}
        body.assign(loop.position, loop.name, context.get_builder(loop.position).constant(count))
        exits += _run_block(body, loop.body)
        del body.values[loop.name]
        scope.values = body.values
        if always_returns(exits):
            break
    return exits
