"""Makes the random nodes: works out a draw's shape, and links its parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ppl_pfn.language import syntax
from ppl_pfn.language.arguments import bind
from ppl_pfn.language.builder import describe
from ppl_pfn.language.correlations import build_covariance
from ppl_pfn.language.distributions import FAMILIES, Family, Parameter
from ppl_pfn.language.domains import Given, verify_domain, verify_together
from ppl_pfn.language.graph import Node, Shape
from ppl_pfn.language.labels import LABELLED, read_labels
from ppl_pfn.language.scope import PRIOR, Context, PendingDraw, Scope


def claim(scope: Scope, call: syntax.Call) -> PendingDraw:
    """The `~` that this distribution belongs to."""
    context, pending = scope.context, scope.pending
    if context.phase == "constant":
        raise context.make_error(call.position, "a constant cannot be random", f"Draw it in `{PRIOR}`.")
    if pending is None:
        remedy = f"Write `name ~ {call.name}(...)`; `=` only sets a derived value."
        raise context.make_error(call.position, f"`{call.name}` is a distribution, so it needs `~`", remedy)
    if pending.node is not None:
        raise context.make_error(call.position, "`~` takes exactly one distribution", "Draw each on a line of its own.")
    return pending


def bind_parameters(
    context: Context,
    call: syntax.Call,
    parameters: Sequence[Parameter],
    before: Sequence[str] = (),
    after: Sequence[str] = (),
) -> dict[str, syntax.Argument]:
    """`before` and `after` name arguments that are no numbers. Those after may be left out."""
    optional = [*(parameter.name for parameter in parameters if parameter.default is not None), *after]
    aliases = {parameter.linked_name: parameter.name for parameter in parameters if parameter.linked_name}
    return bind(context, call, [*before, *(parameter.name for parameter in parameters), *after], optional, aliases)


def lower_parameters(
    scope: Scope, call: syntax.Call, parameters: Sequence[Parameter], bound: Mapping[str, syntax.Argument] | None = None
) -> list[Given]:
    context, given = scope.context, []
    bound = bind_parameters(context, call, parameters) if bound is None else bound
    for parameter in parameters:
        if argument := bound.get(parameter.name):
            node = scope.lower_number(argument.value)
            if argument.keyword == "scale_tril":
                node = build_covariance(context, argument.position, node)
            linked = argument.keyword not in (None, parameter.name, "scale_tril")
            given.append(Given(parameter, node, argument.position, linked))
        elif parameter.default is not None:
            given.append(
                Given(parameter, context.get_builder(call.position).constant(parameter.default), call.position)
            )
    return given


def lower_distribution(scope: Scope, call: syntax.Call) -> Node:
    """A call of one of `FAMILIES`."""
    context, family = scope.context, FAMILIES[call.name]
    claim(scope, call)
    bound = bind_parameters(context, call, family.parameters, after=["labels"] if call.name in LABELLED else [])
    node = make_draw(scope, call, family, lower_parameters(scope, call, family.parameters, bound))
    if "labels" in bound:
        context.labels[node] = read_labels(context, bound["labels"].value, node)
    return node


def make_draw(scope: Scope, call: syntax.Call, family: Family, arguments: list[Given]) -> Node:
    context, pending = scope.context, claim(scope, call)
    batch = pending.shape
    event: Shape = ()
    if family.rank:
        size = _infer_vector_length(context, call, arguments, pending.shape)
        event = (size,)
        arguments = [_as_vector(context, given, size) if given.parameter.rank else given for given in arguments]
        if batch and isinstance(batch[-1], int):
            batch = batch[:-1]
    shape = _infer_batch_shape(context, arguments, batch) + event
    context.verify_size(call.position, shape)
    if context.phase == "draw" and shape and isinstance(shape[0], str):
        remedy = f"Draw it in `{PRIOR}`, or pick the row's own level with [{shape[0]}]."
        raise context.make_error(call.position, f"a row cannot draw a value for each level of `{shape[0]}`", remedy)
    for given in arguments:
        verify_domain(context, call.name, given)
    verify_together(context, call.name, arguments)
    linked = [
        given.node if given.linked else context.get_builder(given.position).link(family, index, given.node)
        for index, given in enumerate(arguments)
    ]
    pending.node = context.draw(call.position, family, linked, shape, pending.name)
    return pending.node


def _infer_vector_length(context: Context, call: syntax.Call, arguments: list[Given], declared: Shape | None) -> int:
    shapes = [declared or (), *(given.node.shape for given in arguments)]
    lengths = [shape[-1] for shape in shapes if shape and isinstance(shape[-1], int)]
    if not lengths:
        raise context.make_error(call.position, f"`{call.name}` needs a length", "Declare one, as in `p[3] ~ ...`.")
    return lengths[0]


def _as_vector(context: Context, given: Given, size: int) -> Given:
    """A parameter of a family whose draws are vectors of this size."""
    rank, node = given.parameter.rank, given.node
    if rank == 1 and not node.shape:
        context.count_steps(given.position, size // 8)
        return replace(given, node=context.get_builder(given.position).stack([node] * size))
    if node.shape[-rank:] != (size,) * rank:
        problem = f"`{given.parameter.name}` must have {describe((size,) * rank)}, not {describe(node.shape)}"
        raise context.make_error(given.position, problem, "The last axis of the draw is the length of its vector.")
    return given


def _infer_batch_shape(context: Context, arguments: Sequence[Given], declared: Shape | None) -> Shape:
    """The axes over which draws are independent."""
    shapes = [_get_argument_batch_shape(context, given) for given in arguments]
    whole = max(shapes, key=len) if declared is None else declared
    for given, shape in zip(arguments, shapes, strict=True):
        leading = whole[: max(len(whole) - len(shape), 0)]
        if shape and (leading + shape != whole or not all(isinstance(axis, str) for axis in leading)):
            raise context.make_error(
                given.position,
                f"`{given.parameter.name}` has {describe(given.node.shape)}, which does not fit draws of "
                f"{describe(whole)}",
                "Only scalars broadcast: index the argument, or give it the shape of the draw.",
            )
    return whole


def _get_argument_batch_shape(context: Context, given: Given) -> Shape:
    shape, rank = given.node.shape, given.parameter.rank
    if rank and (not shape or isinstance(shape[-1], str)):
        problem = f"`{given.parameter.name}` must be a vector of fixed size, not {describe(shape)}"
        raise context.make_error(given.position, problem, "Write a vector as [a, b, c].")
    return shape[: len(shape) - rank]
