"""Gaussian processes: drawing, adding, multiplying and calling them."""

import functools
import itertools

from ppl_pfn.language import syntax
from ppl_pfn.language.builder import describe
from ppl_pfn.language.distributions import Parameter
from ppl_pfn.language.distributions.family import SCALE
from ppl_pfn.language.domains import Given, verify_domain
from ppl_pfn.language.draws import bind_parameters, claim, lower_parameters
from ppl_pfn.language.functions import KERNELS, ProductKernel
from ppl_pfn.language.graph import Node, Shape
from ppl_pfn.language.scope import PRIOR, Context, Scope
from ppl_pfn.language.source import Position, format_names
from ppl_pfn.language.support import POSITIVE, REAL

GP, SUM = "GP", "sum"
LENGTHSCALE, PERIOD = Parameter("lengthscale", POSITIVE), Parameter("period", POSITIVE)


def lower_gp(scope: Scope, call: syntax.Call) -> Node:
    context = scope.context
    bound = bind_parameters(context, call, (LENGTHSCALE, SCALE), before=["kernel"], after=["period"])
    lengthscale, scale, *period = lower_parameters(scope, call, (LENGTHSCALE, SCALE, PERIOD), bound)
    if scope.pending and scope.pending.node and scope.pending.node.op == "gp":
        scope.pending.node = None  # one `~` may add or multiply several
    pending, kernel = claim(scope, call), bound["kernel"].value
    if context.phase != "latent":
        raise context.make_error(call.position, "a row cannot draw a GP", f"Draw it in `{PRIOR}`, and call it here.")
    if len(shape := pending.shape or ()) > 1:
        remedy = "Write `f[g] ~ GP(...)`, or `f[a:b] ~ GP(...)` for each combination of two categories."
        raise context.make_error(call.position, f"GPs are drawn along one axis, not with {describe(shape)}", remedy)
    if not isinstance(kernel, syntax.Text) or kernel.value not in KERNELS:
        raise context.make_error(
            kernel.position, "unknown kernel", f"Write one of {format_names(KERNELS)} in quotation marks."
        )
    if bool(period) != (kernel.value == "periodic"):
        problem = "only the periodic kernel has a `period`" if period else "the periodic kernel needs a `period`"
        raise context.make_error(call.position, problem, 'Write `GP("periodic", lengthscale, scale, period=...)`.')
    settings = [item for given in (lengthscale, *period) for item in _split_items(context, given)]
    arguments = [context.get_builder(call.position).stack(settings), _lower_scale(context, scale, shape)]
    pending.node = context.get_builder(call.position).create_node(
        "gp", arguments, kernel.value, shape, REAL, pending.name
    )
    context.random_nodes.append(pending.node)
    return pending.node


def _lower_scale(context: Context, scale: Given, shape: Shape) -> Node:
    if not shape or scale.node.shape != shape:
        return _split_items(context, scale)[0]
    verify_domain(context, GP, scale)
    return context.get_builder(scale.position).confine(scale.node, POSITIVE)


def _split_items(context: Context, given: Given) -> list[Node]:
    shape, several = given.node.shape, given.parameter is LENGTHSCALE
    if len(shape) > several or (shape and isinstance(shape[0], str)):
        problem = f"`{given.parameter.name}` of a GP is a scalar{' or a vector' * several}, not {describe(shape)}"
        remedy = "Only `lengthscale` can have one value for each input"
        is_by_level = shape and isinstance(shape[0], str)
        remedy += ", and only `scale` one for each level of `f[g] ~ GP(...)`." if is_by_level else "."
        raise context.make_error(given.position, problem, remedy)
    verify_domain(context, GP, given)
    builder = context.get_builder(given.position)
    items = [builder.index(given.node, builder.constant(i)) for i in range(int(shape[0]))] if shape else [given.node]
    return [builder.confine(item, POSITIVE) for item in items]


def get_parts(gp: Node) -> tuple[Node, ...]:
    return gp.args if gp.attr == SUM else (gp,)


def get_kernel_factors(gp: Node) -> ProductKernel:
    return ((gp.attr, int(gp.args[0].shape[0])),) if isinstance(gp.attr, str) else gp.attr


def count_lengthscales(gp: Node) -> list[int]:
    """For each factor of its kernel."""
    return [count - (name == "periodic") for name, count in get_kernel_factors(gp)]


def describe_call(gp: Node) -> str:
    return f"{gp.name}{''.join(f'[{axis if isinstance(axis, str) else 0}]' for axis in gp.shape)}(x)"


def add_gps(scope: Scope, position: Position, left: Node, right: Node) -> Node:
    """The sum of independent GPs has the sum of their kernels."""
    context, parts = scope.context, [*get_parts(left), *get_parts(right)]
    if left.shape != right.shape:
        remedy = f"Add their values in the row, as in `{describe_call(left)} + {describe_call(right)}`."
        raise context.make_error(position, f"`{left.name}` and `{right.name}` are drawn along different axes", remedy)
    context.count_steps(position, len(parts))
    return context.get_builder(position).create_node("gp", parts, SUM, left.shape, REAL, left.name)


def multiply_gps(scope: Scope, position: Position, left: Node, right: Node) -> Node:
    """A new GP with the product of their kernels, which is not the product of the two functions."""
    context, factors = scope.context, {*get_parts(left), *get_parts(right)}
    named = [value for value in scope.values.values() if isinstance(value, Node) and value.op == "gp"]
    if not scope.pending or any(factors.intersection(get_parts(gp)) for gp in named):
        remedy = (
            "Write `f ~ GP(...) * GP(...)` for a product of kernels, and `f(x) * h(x)` in the row for one of values."
        )
        raise context.make_error(position, "a GP that is already drawn cannot be multiplied", remedy)
    products = []
    for pair in itertools.product(get_parts(left), get_parts(right)):
        kernels: list[tuple[str, list[Node]]] = []
        for gp in pair:
            settings = iter(gp.args[0].args)
            kernels += [(name, list(itertools.islice(settings, count))) for name, count in get_kernel_factors(gp)]
        kernels.sort(key=lambda kernel: kernel[0] == "periodic")
        context.count_steps(position, 8 * len(kernels))
        builder, kernel = context.get_builder(position), tuple((name, len(items)) for name, items in kernels)
        scale = builder.apply("*", *(gp.args[1] for gp in pair))
        arguments = [builder.stack([item for _, items in kernels for item in items]), scale]
        products.append(builder.create_node("gp", arguments, kernel, left.shape, REAL, left.name))
    context.random_nodes[:] = [*(node for node in context.random_nodes if node not in factors), *products]
    scope.pending.node = functools.reduce(functools.partial(add_gps, scope, position), products)
    return scope.pending.node


def call_gp(context: Context, position: Position, gp: Node, point: Node, index: Node | None) -> Node:
    if context.phase != "draw":
        raise context.make_error(
            position, "only a row can call a GP", f"Return it from `{PRIOR}`, and call it in the row."
        )
    if bool(gp.shape) != bool(index):
        problem = f"`{gp.name}` is " + ("several GPs, so it needs an index" if gp.shape else "one GP, with no index")
        raise context.make_error(position, problem, f"Call it as `{describe_call(gp)}`.")
    builder = context.get_builder(position)
    if index:
        builder.index(gp, index)  # verifies the index
    size = builder.get_vector_size(gp.name, point) if point.shape else 1
    for part in get_parts(gp):
        first = context.gp_points.setdefault(part, point.shape)
        if point.shape != first:
            problem = f"`{gp.name}` is called on {describe(first)} and on {describe(point.shape)}"
            raise context.make_error(position, problem, "Give it points of one shape.")
        if counts := {*count_lengthscales(part)} - {1, size}:
            problem = f"`{gp.name}` has {min(counts)} lengthscales, but is called on {describe(point.shape)}"
            raise context.make_error(position, problem, "Give it one lengthscale, or one for each item of its point.")
    calls = [builder.intern_node("gp_call", [part, point, *filter(None, [index])]) for part in get_parts(gp)]
    return functools.reduce(functools.partial(builder.apply, "+"), calls)
