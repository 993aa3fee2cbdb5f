"""`ZeroSumNormal`: independent normal draws, less their mean along the last axis.

Along a fixed axis it is an orthogonal map of one draw fewer, which leaves a sampler no unused direction.
Over a category, every level depends on all the draws. They get an axis of their own, which is no category, so
that nothing assumes that a row reads one of them. A level that the data lack keeps its draw as it is.
"""

import math

from ppl_pfn.language import syntax
from ppl_pfn.language.builder import Builder, describe
from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.distributions.family import SCALE
from ppl_pfn.language.domains import verify_domain
from ppl_pfn.language.draws import claim, lower_parameters
from ppl_pfn.language.graph import Node, Shape
from ppl_pfn.language.scope import PRIOR, Scope
from ppl_pfn.language.slices import take_items
from ppl_pfn.language.support import BINARY, COUNT, POSITIVE

DENSE_AXIS_PREFIX = "`all "  # no name in a program holds a backtick


def lower_zero_sum_normal(scope: Scope, call: syntax.Call) -> Node:
    context, pending = scope.context, claim(scope, call)
    (scale,), shape = lower_parameters(scope, call, [SCALE]), pending.shape or ()
    if len(shape) not in (1, 2) or (len(shape) == 2 and isinstance(shape[1], str)):
        remedy = "Write `a[g] ~ ...` or `a[K] ~ ...`; in `a[g, K] ~ ...`, each level's K items sum to 0."
        raise context.make_error(call.position, f"`ZeroSumNormal` cannot draw {describe(shape)}", remedy)
    if scale.node.shape:
        problem = f"`scale` of `ZeroSumNormal` must be a scalar, not {describe(scale.node.shape)}"
        raise context.make_error(scale.position, problem, "Unequal scales would not keep the sum at 0.")
    if context.phase == "draw" and isinstance(shape[0], str):
        problem = f"a row cannot draw a value for each level of `{shape[0]}`"
        raise context.make_error(call.position, problem, f"Draw it in `{PRIOR}`.")
    verify_domain(context, call.name, scale)
    builder, axis = context.get_builder(call.position), shape[-1]
    if axis == 1:
        raise context.make_error(call.position, "`ZeroSumNormal` needs at least 2 items", "A single one is always 0.")
    drawn_shape: Shape = (DENSE_AXIS_PREFIX + axis,) if isinstance(axis, str) else (*shape[:-1], axis - 1)
    parameters = [builder.constant(0), builder.confine(scale.node, POSITIVE)]
    draws = context.draw(call.position, FAMILIES["Normal"], parameters, drawn_shape, pending.name)
    if isinstance(axis, str):
        pending.node = _center_levels(builder, draws, axis)
    else:
        context.count_steps(call.position, axis ** len(shape) // 8)
        pending.node = _reflect(builder, draws, axis)
    return pending.node


def _reflect(builder: Builder, draws: Node, size: int) -> Node:
    """`size - 1` draws and a 0, reflected so that the last axis becomes the direction of equal items."""

    def stack(values: list[float]) -> Node:
        return builder.stack([builder.constant(value) for value in values])

    shifts = [-1 / (size - math.sqrt(size))] * (size - 1) + [1 / math.sqrt(size)]
    if len(draws.shape) > 1:
        rows = [stack([(i == j) + shift for j, shift in enumerate(shifts)]) for i in range(size - 1)]
        return builder.matmul(draws, builder.stack(rows))
    padded = builder.apply("*", take_items(builder, draws, [*range(size - 1), 0]), stack([1.0] * (size - 1) + [0.0]))
    return builder.apply("+", padded, builder.apply("*", builder.apply_to_vector("sum", draws), stack(shifts)))


def _center_levels(builder: Builder, draws: Node, category: str) -> Node:
    is_observed = builder.intern_node("is_centered_level", attr=category, shape=draws.shape, support=BINARY)
    count, total = (builder.intern_node("matmul", [is_observed, side]) for side in (is_observed, draws))
    mean = builder.apply("/", total, builder.apply("max", count, 1))
    centered = builder.apply("-", draws, builder.apply("*", is_observed, mean))
    indices = builder.intern_node("dense_level_indices", attr=category, shape=(category,), support=COUNT)
    return builder.intern_node("take", [centered, indices], shape=(category,))
