"""Values that read a category axis other than at the row's own level: an item by its label, and extremes."""

import functools

from ppl_pfn.language.builder import Builder, describe, describe_vector_remedy
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.language.support import BINARY, COUNT

LEVEL_REDUCTIONS = ("level_max", "level_argmax")


def index_by_label(builder: Builder, array: Node, label: str) -> Node:
    if not array.shape or not isinstance(axis := array.shape[0], str):
        problem = f"a label indexes a category axis, not {describe(array.shape)}"
        raise builder.make_error(problem, "Index an axis of fixed size with a number, counting from 0.")
    index = builder.intern_node("level_index", attr=(axis, label), support=COUNT)
    return builder.intern_node("index", [array, index], shape=array.shape[1:], support=array.support)


def reduce_to_extreme(name: str, builder: Builder, vector: Node) -> Node:
    """`name` is `max`, `min`, `argmax` or `argmin`. Of tied items, the first counts."""
    if len(vector.shape) != 1:
        remedy = describe_vector_remedy(vector) + f" To compare two values, write `{name}(a, b)`." * (len(name) == 3)
        raise builder.make_error(f"`{name}` takes a vector, not {describe(vector.shape)}", remedy)
    if name == "argmin":
        return reduce_to_extreme("argmax", builder, builder.apply("negate", vector))
    if isinstance(axis := vector.shape[0], str):
        if name == "min":
            return builder.apply("negate", reduce_to_extreme("max", builder, builder.apply("negate", vector)))
        is_observed = builder.intern_node("is_observed_level", attr=axis, shape=vector.shape, support=BINARY)
        observed = builder.apply("where", is_observed, vector, -float("inf"))
        return builder.intern_node(
            f"level_{name}", [observed], axis, support=vector.support if name == "max" else COUNT
        )
    builder.folded_items += axis
    items = [builder.index(vector, builder.constant(index)) for index in range(axis)]
    if name != "argmax":
        return functools.reduce(functools.partial(builder.apply, name), items)
    largest, position = items[0], builder.constant(0)
    for index, item in enumerate(items[1:], 1):
        position = builder.apply("where", builder.apply(">", item, largest), index, position)
        largest = builder.apply("max", largest, item)
    return position


def verify_row_reads_own_level(builder: Builder, roots: list[Node], subject: str = "a draw or a column") -> None:
    """The samplers rely on each row depending on one level of each category."""
    for node in find_ancestors(roots):
        if node.op == "level_index" or node.op in LEVEL_REDUCTIONS:
            builder.position = node.position
            category = node.attr[0] if node.op == "level_index" else node.attr
            raise builder.make_error(
                f"{subject} depends on this value, but a row can only depend on its own level of `{category}`",
                "Return it from `latent_prior` as a derived value only. "
                f'For a reference level, write `0 if {category} == "label" else a[{category}]`.',
            )
