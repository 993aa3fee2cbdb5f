"""Several items of an axis at once: slices, constant index vectors, `arange` and `concatenate`."""

import numpy as np

from ppl_pfn.language import syntax
from ppl_pfn.language.builder import Builder, describe
from ppl_pfn.language.functions import ELEMENTWISE, NUMPY
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.language.scope import Context, Scope
from ppl_pfn.language.source import Position
from ppl_pfn.language.support import COUNT
from ppl_pfn.numerics.arrays import Array

MAX_STACKED_ITEMS = 8  # more items are selected by one `take` node


def read_whole_number(context: Context, position: Position, node: Node, role: str) -> int:
    if node.op != "constant":
        raise context.make_error(position, f"{role} must be a constant", "Use a number, or a name set with `const`.")
    if not node.support.integer:
        raise context.make_error(
            position, f"{role} must be a whole number, not {node.attr:g}", "Round it with `floor`."
        )
    return int(node.attr)


def lower_range_arguments(scope: Scope, call: syntax.Call, subject: str) -> range:
    """Of `range` or `arange`, with one to three unnamed arguments. `subject` is what messages call it."""
    bounds = [
        read_whole_number(scope.context, argument.position, scope.lower_number(argument.value), f"{subject}'s bound")
        for argument in call.arguments
    ]
    if bounds[2:] == [0]:
        problem = f"{subject}'s step cannot be 0"
        raise scope.context.make_error(call.arguments[2].position, problem, "Leave it out to step by 1.")
    return range(*bounds)


def lower_arange(scope: Scope, call: syntax.Call) -> Node:
    context = scope.context
    if not 1 <= len(call.arguments) <= 3 or any(argument.keyword for argument in call.arguments):
        remedy = "Write `arange(K)`, `arange(start, stop)` or `arange(start, stop, step)`."
        raise context.make_error(call.position, "`arange` takes one to three unnamed arguments", remedy)
    values = lower_range_arguments(scope, call, "a range")
    if not values:
        raise context.make_error(call.position, "this range is empty", "Give a `stop` beyond its `start`.")
    size = (values[-1] - values[0]) // values.step + 1  # `len` overflows on a huge range
    context.verify_size(call.position, (size,))
    context.count_steps(call.position, size)
    builder = context.get_builder(call.position)
    return builder.stack([builder.constant(value) for value in values])


def is_slice(scope: Scope, item: syntax.Expression) -> bool:
    """`a:b` is a slice if `a` is a number, and else a crossing of categories."""
    if not isinstance(item, syntax.Crossing):
        return isinstance(item, syntax.Slice)
    value = scope.values.get(item.names[0].name) or scope.context.constants.get(item.names[0].name)
    return isinstance(value, Node) and value.op == "constant"


def lower_slice(scope: Scope, item: syntax.Slice | syntax.Crossing, size: int) -> list[int]:
    """The indices that it selects from an axis of `size` items."""
    context, parts = scope.context, item.names if isinstance(item, syntax.Crossing) else item.bounds
    if len(parts) > 3:
        raise context.make_error(item.position, "a slice has at most three parts", "Write `start:stop:step`.")
    bounds = [
        None if part is None else read_whole_number(context, part.position, scope.lower_number(part), "a slice's bound")
        for part in parts
    ]
    if bounds[2:] == [0]:
        raise context.make_error(item.position, "a slice's step cannot be 0", "Leave it out to step by 1.")
    if not (indices := range(size)[slice(*bounds)]):
        remedy = f"Indices run from 0 to {size - 1}, and `stop` is not included."
        raise context.make_error(item.position, "this slice is empty", remedy)
    return list(indices)


def read_index_vector(builder: Builder, vector: Node, size: int) -> list[int]:
    if len(vector.shape) != 1 or (values := _evaluate_constant(vector)) is None:
        problem = f"an index is a scalar or a constant vector, not a variable of {describe(vector.shape)}"
        raise builder.make_error(problem, "Pick one item at a time, or set the indices with `const`.")
    if (invalid := values[~np.isin(values, np.arange(size))]).size:
        raise builder.make_error(f"index {invalid[0]:g} is out of range", f"Indices run from 0 to {size - 1}.")
    return list(map(int, values))


def _evaluate_constant(root: Node) -> Array | None:
    """Also of vectors that are too long for the builder to fold."""
    values: dict[Node, Array] = {}
    for node in find_ancestors([root]):
        args = [values[arg] for arg in node.args]
        if node.op in ("constant", "stack"):
            values[node] = np.array(args or node.attr)
        elif node.op in ELEMENTWISE:
            with np.errstate(all="ignore"):
                values[node] = ELEMENTWISE[node.op].compute(NUMPY, *args)
        else:
            return None
    return values[root]


def take_items(builder: Builder, array: Node, indices: list[int]) -> Node:
    """Along the first axis, which has a fixed size."""
    if indices == list(range(int(array.shape[0]))):
        return array
    builder.folded_items += len(indices)
    if array.op == "stack" or len(indices) <= MAX_STACKED_ITEMS:
        return builder.stack([builder.index(array, builder.constant(index)) for index in indices])
    index_node = builder.intern_node("indices", attr=tuple(indices), shape=(len(indices),), support=COUNT)
    return builder.intern_node(
        "take", [array, index_node], shape=(len(indices), *array.shape[1:]), support=array.support
    )


def lower_concatenate(scope: Scope, call: syntax.Call) -> Node:
    """The parts are the arguments, or as in NumPy the items of one list. A scalar counts as a vector of one item."""
    context, parts = scope.context, [argument.value for argument in call.arguments]
    if not parts or any(argument.keyword for argument in call.arguments):
        raise context.make_error(
            call.position, "`concatenate` takes unnamed arguments", "Write `concatenate(0, v, w)`."
        )
    items: list[Node] = []
    for part in parts[0].items if len(parts) == 1 and isinstance(parts[0], syntax.Vector) else parts:
        node, builder = scope.lower_number(part), context.get_builder(part.position)
        size = builder.get_vector_size("concatenate", node) if node.shape else 0
        context.count_steps(part.position, size)
        items += [builder.index(node, builder.constant(index)) for index in range(size)] or [node]
    return context.get_builder(call.position).stack(items)
