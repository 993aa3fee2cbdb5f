"""`solve_ode`: traces the derivative once, and makes a node whose attribute holds that graph."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

from ppl_pfn.language import syntax
from ppl_pfn.language.arguments import bind
from ppl_pfn.language.breakpoints import analyze_time_dependence
from ppl_pfn.language.builder import describe
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants, is_affine_op
from ppl_pfn.language.limits import make_limit_error
from ppl_pfn.language.scope import Context, Scope
from ppl_pfn.language.source import format_names, suggest_spelling

SOLVE_ODE = "solve_ode"
MAX_STATE_SIZE = 100
_LEADING_PARAMETERS = ("derivative", "initial", "time")
_USAGE = (
    f"Call it as `{SOLVE_ODE}(derivative, initial, time, a, b)`, with a helper `def derivative(time, state, a, b)`."
)


@dataclass(frozen=True)
class OdeSystem:
    """Of an `ode` node, whose arguments are the initial state, the time and the values of `parameters`."""

    time: Node
    state: Node
    direction: Node  # 1 or -1
    derivative: Node
    breakpoint_distance: Node | None  # the time until the derivative next jumps or has a kink, along `direction`
    is_forced: bool  # whether the derivative varies with time between its breakpoints
    parameters: tuple[Node, ...]  # all that those two read, and that neither time nor the state changes

    @functools.cached_property
    def state_size(self) -> int:
        return math.prod(map(int, self.state.shape))

    @functools.cached_property
    def is_linear(self) -> bool:
        """Whether the derivative is affine in the state, and does not read the time."""
        nodes = find_ancestors([self.derivative], self.parameters)
        varying = {self.state, *find_descendants(nodes, [self.state])}
        return self.time not in nodes and all(
            is_affine_op(node, [index for index, arg in enumerate(node.args) if arg in varying])
            for node in varying - {self.state}
        )


def lower_solve_ode(scope: Scope, call: syntax.Call, lower: Callable[[Scope, syntax.Expression], Node]) -> Node:
    """The result has the axes of the time, and then those of the state."""
    context = scope.context
    if SOLVE_ODE in context.calls:
        remedy = "Put both systems in one state vector, or pass the other solution in as a parameter."
        raise context.make_error(call.position, f"a derivative cannot call `{SOLVE_ODE}`", remedy)
    helper = _find_helper(context, call)
    time_name, state_name, *names = (parameter.name for parameter in helper.parameters)
    if len(call.arguments) != len(_LEADING_PARAMETERS) + len(names):
        expected = ", ".join([helper.name, "initial", "time", *names])
        problem = f"`{SOLVE_ODE}` has {len(call.arguments)} arguments, but needs {len(names) + 3} for `{helper.name}`"
        raise context.make_error(call.position, problem, f"Call it as `{SOLVE_ODE}({expected})`.")
    keys = [f"{name} of {helper.name}" if name in _LEADING_PARAMETERS else name for name in names]
    bound = bind(context, call, [*_LEADING_PARAMETERS, *keys])
    initial, time = (_lower_scalar_or_vector(scope, name, bound[name].value) for name in ("initial", "time"))
    if initial.shape and int(initial.shape[0]) > MAX_STATE_SIZE:
        problem = f"the state has {initial.shape[0]} items, and the limit is {MAX_STATE_SIZE}"
        raise make_limit_error(context.builder.source, bound["initial"].position, problem, "Use a smaller system.")
    arguments = {name: lower(scope, bound[key].value) for name, key in zip(names, keys, strict=True)}

    builder = context.get_builder(call.position)
    clock, state = builder.intern_node("ode_time"), builder.intern_node("ode_state", shape=initial.shape)
    derivative = _trace_derivative(context, call, helper, {time_name: clock, state_name: state, **arguments})
    if derivative.shape != initial.shape:
        problem = f"`{helper.name}` returns {describe(derivative.shape)}, but the state has {describe(initial.shape)}"
        remedy = "Return one rate for each item of the initial state."
        raise context.make_error(call.position, problem.replace("has a scalar", "is a scalar"), remedy)
    system = _build_system(context, call, clock, state, derivative)
    shape = time.shape + initial.shape
    return context.get_builder(call.position).intern_node("ode", [initial, time, *system.parameters], system, shape)


def _find_helper(context: Context, call: syntax.Call) -> syntax.Function:
    named = [argument for argument in call.arguments if argument.keyword == "derivative"]
    first = next(iter([*named, *call.arguments]), None)
    if not first or not isinstance(first.value, syntax.Name):
        raise context.make_error(call.position, f"the first argument of `{SOLVE_ODE}` is the name of a helper", _USAGE)
    name = first.value.name
    if name not in context.helpers:
        raise context.make_error(
            first.position, f"`{name}` is not a helper", suggest_spelling(name, context.helpers) or _USAGE
        )
    helper = context.helpers[name]
    if len(helper.parameters) < 2:
        remedy = f"Define it as `def {name}(time, state, ...)`, even if it does not use the time."
        raise context.make_error(helper.position, f"the derivative `{name}` must take the time and the state", remedy)
    return helper


def _lower_scalar_or_vector(scope: Scope, name: str, expression: syntax.Expression) -> Node:
    node = scope.lower_number(expression)
    if len(node.shape) > 1 or any(isinstance(axis, str) for axis in node.shape):
        problem = f"`{name}` is a scalar or a vector of fixed size, not {describe(node.shape)}"
        raise scope.context.make_error(expression.position, problem, "Index it, as in `a[g]` for the row's own level.")
    return node


def _trace_derivative(context: Context, call: syntax.Call, helper: syntax.Function, arguments: dict[str, Node]) -> Node:
    draw_count = len(context.random_nodes)
    context.calls.append(SOLVE_ODE)
    derivative = context.inline(context, syntax.Call(call.position, helper.name, []), arguments)
    context.calls.pop()
    if drawn := context.random_nodes[draw_count:]:
        problem = f"the derivative `{helper.name}` draws {format_names(dict.fromkeys(node.name for node in drawn))}"
        raise context.make_error(
            drawn[0].position, problem, f"Draw it outside, and pass it to `{SOLVE_ODE}` as a parameter."
        )
    if derivative.op in ("category", "gp"):
        raise context.make_error(
            helper.position, f"`{helper.name}` does not return a number", "Return the state's rate."
        )
    return derivative


def _build_system(context: Context, call: syntax.Call, time: Node, state: Node, derivative: Node) -> OdeSystem:
    builder, nodes = context.get_builder(call.position), find_ancestors([derivative])
    for node in sorted(find_descendants(nodes, [time, state]), key=lambda node: node.order):
        if node.op == "gp_call":
            remedy = "A GP is only called on inputs. Write a function of time as a sum of basis functions."
            raise context.make_error(node.position, "a derivative cannot call a GP on its time or its state", remedy)
        if axes := [axis for axis in node.shape if isinstance(axis, str)]:
            problem = f"in a derivative, this value runs over the levels of `{axes[0]}`"
            raise context.make_error(node.position, problem, f"Pass the row's own level, as in `a[{axes[0]}]`.")
    direction = builder.intern_node("ode_direction")
    distance, is_forced = analyze_time_dependence(builder, derivative, time, state, direction)
    roots = [derivative, *filter(None, [distance])]
    nodes = find_ancestors(roots)
    varying = find_descendants(nodes, [time, state, direction])
    read = dict.fromkeys([*(arg for node in nodes if node in varying for arg in node.args), *roots])
    parameters = tuple(node for node in read if node not in varying and node.op not in ("constant", "indices"))
    return OdeSystem(time, state, direction, derivative, distance, is_forced, parameters)
