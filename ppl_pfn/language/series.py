"""`previous(name, initial, lag, by)`: the value that a name of the row had in an earlier row."""

import math
from collections.abc import Mapping

from ppl_pfn.language import syntax
from ppl_pfn.language.arguments import bind
from ppl_pfn.language.branches import Exit
from ppl_pfn.language.builder import describe
from ppl_pfn.language.graph import Lag, Node, find_ancestors
from ppl_pfn.language.program import Program
from ppl_pfn.language.scope import PRIOR, ROW, Context, Scope, Unusable
from ppl_pfn.language.source import format_names, suggest_spelling
from ppl_pfn.language.support import BINARY, Support

PREVIOUS = "previous"
MAX_LAG = 100_000
MAX_UNWIDENED_COUNT = 8  # of the values of a whole number; each can cost one more compilation


def lower_previous(scope: Scope, call: syntax.Call) -> Node:
    """`where(has_previous, lagged, initial)`"""
    context = scope.context
    if scope.function != ROW:
        remedy = f"Call it in `{ROW}`" + (", and pass the value in." if scope.function in context.helpers else ".")
        raise context.make_error(call.position, f"`{PREVIOUS}` reads the earlier rows, so it cannot stand here", remedy)
    if len(call.arguments) == 1:
        remedy = f"Give the value for the rows that have no earlier one, as in `{PREVIOUS}(y, 0)`. It may be a latent."
        raise context.make_error(call.position, f"`{PREVIOUS}` is missing `initial`", remedy)
    bound = bind(context, call, ["name", "initial", "lag", "by"], optional=("lag", "by"))
    name = bound["name"].value
    if not isinstance(name, syntax.Name):
        remedy = f"Name the expression, as in `error = y - mean`, and write `{PREVIOUS}(error, 0)`."
        raise context.make_error(name.position, f"`{PREVIOUS}` takes a plain name", remedy)
    initial = scope.lower_number(bound["initial"].value)
    if draws := [node for node in find_ancestors([initial]) if node.op == "draw"]:
        problem = f"`initial` cannot depend on `{draws[0].name}`, which the row draws"
        raise context.make_error(
            bound["initial"].position, problem, f"Use a constant, an `input`, or a draw of `{PRIOR}`."
        )
    lag = Lag(name.name, _lower_steps(scope, bound.get("lag")), _lower_category(scope, bound.get("by")))
    known = scope.values.get(lag.name)
    shape = known.shape if isinstance(known, Node) and not initial.shape else initial.shape
    if any(isinstance(axis, str) for axis in shape):
        remedy = f"Pick the row's own level, as in `[{shape[0]}]`."
        raise context.make_error(
            call.position, f"`{PREVIOUS}` cannot take a value for each level of `{shape[0]}`", remedy
        )
    support = context.lag_supports.setdefault(lag.name, _widen_support(initial.support))
    builder = context.get_builder(call.position)
    context.lag_leaves.append(builder.intern_node("lagged", attr=lag, shape=shape, support=support))
    has_previous = builder.intern_node("has_previous", attr=lag, support=BINARY)
    return builder.apply("where", has_previous, context.lag_leaves[-1], initial)


def _lower_steps(scope: Scope, argument: syntax.Argument | None) -> int:
    if argument is None:
        return 1
    if isinstance(value := argument.value, syntax.Name) and value.name in scope.context.categories:
        raise scope.context.make_error(argument.position, "the third argument is `lag`", f"Write `by={value.name}`.")
    steps = scope.lower_number(value)
    if steps.op != "constant" or not steps.support.integer or not 1 <= steps.attr <= MAX_LAG:
        problem = f"`lag` must be a constant whole number from 1 to {MAX_LAG:,}"
        raise scope.context.make_error(
            argument.position, problem, "`lag=1` is the row before. No row can read a later one."
        )
    return int(steps.attr)


def _lower_category(scope: Scope, argument: syntax.Argument | None) -> str | None:
    if argument is None:
        return None
    name = argument.value.name if isinstance(argument.value, syntax.Name) else "store"
    if isinstance(argument.value, syntax.Name):
        if isinstance(node := scope.values.get(name), Node) and node.op == "category":
            return str(node.attr)
        if name == "None" and node is None:
            return None
    remedy = f"Declare the column before this line, as in `input {name}: category`."
    if not isinstance(argument.value, syntax.Name):
        remedy = "Name a category input without quotes, as in `by=store`."
    raise scope.context.make_error(argument.position, "`by` must be a category", remedy)


def resolve_lagged_values(context: Context, returned: Exit) -> dict[str, Node]:
    """The node of each name that `previous` reads, once the row has been lowered."""
    values = {}
    for leaf in context.lag_leaves:
        name = leaf.attr.name
        value = values[name] = _find_row_value(context, returned, leaf)
        if value.op in ("category", "gp"):
            remedy = f'Name a number, as in `is_north = {name} == "north"` or `effect = a[{name}]`, and use that.'
            raise context.make_error(leaf.position, f"`{PREVIOUS}` takes a number, and `{name}` is none", remedy)
        if value.shape != leaf.shape:
            problem = f"`{name}` has {describe(value.shape)}, which `initial` must have too, not {describe(leaf.shape)}"
            raise context.make_error(leaf.position, problem, "Write a vector as [0, 0].")
        if censored := [node for node in find_ancestors([value]) if node in context.censored]:
            problem = f"`{PREVIOUS}` cannot read `{name}`: a censored row gives only a bound on `{censored[0].name}`"
            raise context.make_error(leaf.position, problem, "With `Censored`, it reads the recorded value.")
    return values


def _find_row_value(context: Context, returned: Exit, leaf: Node) -> Node:
    name = leaf.attr.name
    first, *others = (scope.get(name) for scope in context.row_scopes)
    value = returned.values.get(name, first)
    if isinstance(value, Unusable):
        raise context.make_error(leaf.position, value.problem, value.remedy)
    if name not in returned.values and any(other is not first for other in others):
        problem = f"`{name}` does not have one value on every path"
        raise context.make_error(leaf.position, problem, "Set it before the branch, or use a single `return`.")
    if value is None:
        names = list(context.row_scopes[0])
        remedy = suggest_spelling(name, names) or f"Its names are {format_names(names)}."
        raise context.make_error(leaf.position, f"`{name}` is not a name of `{ROW}`", remedy)
    return value


def verify_processes_ignore_lags(program: Program) -> None:
    for call in (node for node in program.nodes if node.op == "gp_call"):
        if any(node.op == "lagged" for node in find_ancestors(call.args[1:])):
            problem = f"a GP cannot be called on a value of `{PREVIOUS}`"
            raise program.source.make_error(
                call.position, problem, "Call it on inputs, or on a function of inputs alone."
            )


def widen_lag_supports(assumed: Mapping[str, Support], program: Program) -> dict[str, Support]:
    """Equal to `assumed` if the supports that `program` derives from it lie within it, which makes it an invariant."""
    widened = dict(assumed)
    for name, value in program.lagged.items():
        if (union := assumed[name] | value.support) != assumed[name]:
            widened[name] = _widen_support(union)
    return widened


def _widen_support(support: Support) -> Support:
    """Keeps only the sign and the integrality, so that repeated widening ends. A few classes stay as they are."""
    if support.finite and support.high - support.low < MAX_UNWIDENED_COUNT:
        return support
    return Support(0.0 if support.low >= 0 else -math.inf, math.inf, support.integer)
