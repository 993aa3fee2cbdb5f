"""Correlation and covariance matrices, built from scalars."""

from ppl_pfn.language.builder import Builder, describe
from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.graph import Node
from ppl_pfn.language.scope import Context
from ppl_pfn.language.source import Position

MAX_DIMENSION = 32  # a matrix takes nodes for each of its entries


def _split_rows(builder: Builder, role: str, matrix: Node) -> list[Node]:
    size = matrix.shape[0] if matrix.shape else 0
    if not isinstance(size, int) or matrix.shape != (size, size):
        remedy = "Write `diag(scales) @ L`, with `L ~ LKJCholesky(...)`."
        raise builder.make_error(f"{role} must be a square matrix, not {describe(matrix.shape)}", remedy)
    return [builder.index(matrix, builder.constant(i)) for i in range(size)]


def build_covariance(context: Context, position: Position, factor: Node) -> Node:
    builder = context.get_builder(position)
    rows = list(enumerate(_split_rows(builder, "`scale_tril`", factor)))
    context.count_steps(position, len(rows) ** 2)
    if (value := builder.get_value(factor)) is not None and any(value[i, i + 1 :].any() for i, _ in rows):
        raise builder.make_error(
            "`scale_tril` must be lower triangular", "For a covariance, write `covariance_matrix=`."
        )
    entries = [[builder.matmul(*((a, b) if i < j else (b, a))) for j, b in rows] for i, a in rows]
    return builder.stack([builder.stack(row) for row in entries])


def build_diagonal(builder: Builder, vector: Node) -> Node:
    size, zero = builder.get_vector_size("diag", vector), builder.constant(0)
    if size > MAX_DIMENSION:
        raise builder.make_error(
            f"`diag` takes at most {MAX_DIMENSION} items, not {size}", "Multiply item by item with `*`."
        )
    builder.folded_items += size**2
    items = [builder.index(vector, builder.constant(i)) for i in range(size)]
    return builder.stack(
        [builder.stack([item if i == j else zero for j in range(size)]) for i, item in enumerate(items)]
    )


def scale_rows(builder: Builder, scales: Node, matrix: Node) -> Node:
    return builder.matmul(build_diagonal(builder, scales), matrix)


def draw_factor(context: Context, position: Position, size: int, concentration: Node, name: str) -> Node:
    """The Cholesky factor of an LKJ matrix, from its partial correlations, which are independent Beta draws."""
    context.count_steps(position, 4 * size**2)
    builder = context.get_builder(position)
    apply, rows = builder.apply, []
    for i in range(size):
        row, left = [], builder.constant(1)  # `left` is the length that the rest of the row must have
        for j in range(i):
            shape = apply("+", concentration, (size - 2 - j) / 2)
            fraction = context.draw(position, FAMILIES["Beta"], [shape, shape], (), name)
            row.append(apply("*", left, apply("-", apply("*", 2, fraction), 1)))
            left = apply("*", left, apply("sqrt", apply("*", apply("*", 4, fraction), apply("-", 1, fraction))))
        rows.append(builder.stack([*row, left, *[builder.constant(0)] * (size - 1 - i)]))
    return builder.stack(rows)
