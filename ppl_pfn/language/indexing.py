"""Lowers `array[...]`, whose items may be scalars, categories, labels, slices or constant index vectors."""

from collections.abc import Callable, Sequence

from ppl_pfn.language import syntax
from ppl_pfn.language.builder import Builder
from ppl_pfn.language.graph import Node
from ppl_pfn.language.levels import index_by_label
from ppl_pfn.language.scope import Scope
from ppl_pfn.language.slices import is_slice, lower_slice, read_index_vector, take_items

LowerIndex = Callable[[Scope, syntax.Expression], Node]  # gives a number or a category


def lower_items(scope: Scope, array: Node, items: Sequence[syntax.Expression], lower_index: LowerIndex) -> Node:
    if not items:
        return array
    context, (item, *rest) = scope.context, items
    axis = array.shape[0] if array.shape else None
    if isinstance(item, syntax.Text):
        return lower_items(
            scope, index_by_label(context.get_builder(item.position), array, item.value), rest, lower_index
        )
    if isinstance(item, syntax.Slice | syntax.Crossing) and is_slice(scope, item):
        if axis is None:
            raise context.make_error(item.position, "a scalar cannot be sliced", "Remove the slice.")
        if isinstance(axis, str):
            return _lower_within_levels(scope, array, items, lower_index)
        indices = lower_slice(scope, item, axis)
    else:
        index = lower_index(scope, item)
        if not index.shape or not isinstance(axis, int):
            return lower_items(scope, context.get_builder(item.position).index(array, index), rest, lower_index)
        indices = read_index_vector(context.get_builder(item.position), index, axis)
        if rest:  # NumPy would pair several index vectors, and Stan would cross them
            remedy = "Index the other axes first, as in `W[:, 0][INDICES]`."
            raise context.make_error(item.position, "an index vector must be the last index", remedy)
    if not rest:
        return take_items(context.get_builder(item.position), array, indices)
    rows = [context.get_builder(item.position).index(array, context.builder.constant(index)) for index in indices]
    rows = [lower_items(scope, row, rest, lower_index) for row in rows]
    return context.get_builder(item.position).stack(rows)


def _lower_within_levels(
    scope: Scope, array: Node, items: Sequence[syntax.Expression], lower_index: LowerIndex
) -> Node:
    """`a[:, 0]`, where the first axis runs over levels: a product with columns of the identity matrix."""
    context, (item, *rest) = scope.context, items
    is_whole = isinstance(item, syntax.Slice) and not any(item.bounds)
    if is_whole and not rest:
        return array
    if not is_whole or len(array.shape) != 2 or not isinstance(size := array.shape[1], int):
        problem = f"the levels of `{array.shape[0]}` have no order, so they cannot be sliced"
        raise context.make_error(
            item.position, problem, f"Pick the row's own level first, as in `a[{array.shape[0]}, 1:]`."
        )
    context.count_steps(item.position, size**2)
    identity = _build_identity(context.get_builder(item.position), size)
    columns = lower_items(scope, identity, [item, *rest], lower_index)
    return context.get_builder(item.position).matmul(array, columns)


def _build_identity(builder: Builder, size: int) -> Node:
    return builder.stack([builder.stack([builder.constant(i == j) for j in range(size)]) for i in range(size)])
