"""The cubic B-spline basis on equally spaced knots."""

import math

from ppl_pfn.language.builder import Builder, describe
from ppl_pfn.language.graph import Node

MIN_BASIS_SIZE, MAX_BASIS_SIZE = 4, 1000


def build_bspline(builder: Builder, x: Node, low: Node, high: Node, size: Node) -> Node:
    """Three more knots lie beyond each end, as for P-splines. Outside [low, high] the basis continues linearly."""
    for name, node in {"x": x, "low": low, "high": high}.items():
        if node.shape:
            problem = f"`{name}` of `bspline` must be a scalar, not {describe(node.shape)}"
            raise builder.make_error(problem, "Give each input a basis of its own.")
    if size.op != "constant" or size.attr not in range(MIN_BASIS_SIZE, MAX_BASIS_SIZE + 1):
        problem = f"`K` of `bspline` must be a whole constant from {MIN_BASIS_SIZE} to {MAX_BASIS_SIZE:,}"
        raise builder.make_error(problem, "Call it as `bspline(x, low, high, K)`.")
    if low.support.low >= high.support.high or low.support.high == -math.inf or high.support.low == math.inf:
        raise builder.make_error("`low` of `bspline` must be below `high`", "Give the finite range of `x` in the data.")
    apply, count = builder.apply, int(size.attr)
    builder.folded_items += 3 * count

    def stack(values: list[float]) -> Node:
        return builder.stack([builder.constant(value) for value in values])

    def compute_truncated_cube(radius: float) -> Node:
        depth = apply("max", apply("-", radius, distances), 0)
        return apply("*", depth, apply("*", depth, depth))

    coordinate = apply("*", apply("/", apply("-", x, low), apply("-", high, low)), count - 3)  # in knot intervals
    below, above = apply("min", coordinate, 0), apply("max", apply("-", coordinate, count - 3), 0)
    inside = apply("min", apply("max", coordinate, 0), count - 3)
    distances = apply("abs", apply("-", inside, stack([index - 1 for index in range(count)])))
    basis = apply("/", apply("-", compute_truncated_cube(2), apply("*", 4, compute_truncated_cube(1))), 6)
    end_slopes, zeros = [-0.5, 0.0, 0.5], [0.0] * (count - 3)
    basis = apply("+", basis, apply("*", below, stack(end_slopes + zeros)))
    return apply("+", basis, apply("*", above, stack(zeros + end_slopes)))
