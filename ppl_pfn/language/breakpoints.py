"""Finds the times at which an ODE's derivative jumps or has a kink, so that no step of the solver crosses one.

They are the roots of tests that are piecewise linear in time, as `time < 2` and `time - 12 * floor(time / 12) < 1` are.
"""

import functools
import math

from ppl_pfn.language.builder import Builder
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants
from ppl_pfn.language.levels import reduce_to_extreme

_COMPARISONS = ("<", "<=", ">", ">=")


def analyze_time_dependence(
    builder: Builder, derivative: Node, time: Node, state: Node, direction: Node
) -> tuple[Node | None, bool]:
    """The time until the next breakpoint, if there are any; and whether `derivative` varies with time between them."""
    nodes, zero = find_ancestors([derivative]), builder.constant(0)
    by_time, by_state = find_descendants(nodes, [time]), find_descendants(nodes, [state])
    slopes: dict[Node, Node | None] = {time: direction}  # by the solver's own time; None where it is not constant
    distances = []
    for node in nodes:
        if node is time:
            continue
        arg_slopes = [slopes[arg] for arg in node.args]
        known = [slope for slope in arg_slopes if slope]
        if node not in by_time or all(slope is zero for slope in arg_slopes):
            slopes[node] = zero
        elif node in by_state or len(known) < len(arg_slopes):
            slopes[node] = None
        else:
            slopes[node] = _derive_slope(builder, node, known)
            if (distance := _derive_distance(builder, node, known)) and len(distance.shape) < 2:
                future_distance = builder.apply("where", builder.apply(">", distance, 0), distance, math.inf)
                distances.append(
                    reduce_to_extreme("min", builder, future_distance) if future_distance.shape else future_distance
                )
    nearest = functools.reduce(functools.partial(builder.apply, "min"), distances) if distances else None
    return nearest, slopes[derivative] is not zero


def _derive_slope(builder: Builder, node: Node, slopes: list[Node]) -> Node | None:
    apply, zero, args = builder.apply, builder.constant(0), node.args
    match node.op:
        case "+" | "-" | "negate":
            return apply(node.op, *slopes)
        case "*" if zero in slopes:
            return apply("*", args[0], slopes[1]) if slopes[0] is zero else apply("*", slopes[0], args[1])
        case "/" if slopes[1] is zero:
            return apply("/", slopes[0], args[1])
        case "where":
            return apply("where", args[0], *slopes[1:])
        case "min" | "max":
            return apply("where", apply("<" if node.op == "min" else ">", *args), *slopes)
        case "abs":
            return apply("*", apply("sign", args[0]), slopes[0])
        case "index" if slopes[1] is zero and not node.shape:
            return builder.index(slopes[0], args[1]) if slopes[0].shape else slopes[0]
    return zero if node.op in (*_COMPARISONS, "floor", "sign") else None


def _derive_distance(builder: Builder, node: Node, slopes: list[Node]) -> Node | None:
    """The signed time until the node changes its branch."""
    apply, args = builder.apply, node.args
    if node.op in (*_COMPARISONS, "min", "max"):
        return apply("/", apply("-", args[1], args[0]), apply("-", *slopes))
    if node.op in ("abs", "sign"):
        return apply("/", apply("negate", args[0]), slopes[0])
    if node.op == "floor":
        return apply("/", apply("-", apply("+", node, apply(">", slopes[0], 0)), args[0]), slopes[0])
    return None
