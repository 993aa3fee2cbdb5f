"""Refuses the parameters of a distribution that are certain to be invalid."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from ppl_pfn.language.builder import get_draw_family, is_continuous_draw
from ppl_pfn.language.distributions import Parameter
from ppl_pfn.language.distributions.location_scale import LocationScale
from ppl_pfn.language.graph import Node
from ppl_pfn.language.scope import Context
from ppl_pfn.language.source import Position
from ppl_pfn.language.support import POSITIVE
from ppl_pfn.numerics.arrays import Array

_SUM_TOLERANCE = 0.011  # lets three times 0.33 pass; the probabilities are normalised


@dataclass(frozen=True)
class Given:
    """A parameter with its argument."""

    parameter: Parameter
    node: Node
    position: Position
    linked: bool = False  # given as `logits=`


def verify_domain(context: Context, callee: str, given: Given) -> None:
    if given.linked:
        return
    parameter, domain = given.parameter, given.parameter.domain
    excludes_zero = domain == POSITIVE and not parameter.link  # a count with mean zero is a point mass
    for item in _split_items(context, given.node):
        low, high = item.support.low, item.support.high
        outside = high < domain.low or low > domain.high or (excludes_zero and high == 0)
        infinite = low == high and math.isinf(low) and low != parameter.default
        fractional = is_continuous_draw(item) or (item.op == "constant" and not item.support.integer)
        if outside or infinite or (domain.integer and fractional and item.attr != parameter.default):
            needed = "finite" if infinite else "above 0" if excludes_zero else str(domain)
            found = f"it is {item.attr:g}" if item.op == "constant" else "this value never is"
            remedy = "Give it a value in that range."
            if parameter.link and parameter.linked_name:
                remedy = f"For log odds, write `{parameter.linked_name}=`."
            raise context.make_error(
                given.position, f"`{parameter.name}` of `{callee}` must be {needed}, but {found}", remedy
            )
    if domain == POSITIVE and isinstance(get_draw_family(given.node), LocationScale):
        context.warn(
            given.position,
            f"`{parameter.name}` of `{callee}` is a draw that can be negative, and such draws are discarded",
            "Draw it from a positive distribution, such as `HalfNormal` or `LogNormal`.",
        )


def _split_items(context: Context, node: Node) -> list[Node]:
    items = [node]
    while any(item.op == "stack" for item in items):
        items = [part for item in items for part in (item.args if item.op == "stack" else [item])]
    context.count_steps(context.builder.position, len(items) // 8)
    return items


def verify_together(context: Context, callee: str, arguments: list[Given]) -> None:
    """What no single item of a parameter shows."""
    by_name = {given.parameter.name: given for given in arguments}
    for low, high in itertools.pairwise(arguments):
        if low.parameter.name == "low":
            _verify_bounds(context, callee, low, high)
    for name, given in by_name.items():
        value = context.builder.get_value(given.node) if given.parameter.rank and not given.linked else None
        if value is not None and (problem := _find_problem(name, value)):
            raise context.make_error(given.position, *problem)


def _verify_bounds(context: Context, callee: str, low: Given, high: Given) -> None:
    lows, highs = context.builder.get_value(low.node), context.builder.get_value(high.node)
    if lows is None or highs is None:
        lows, highs = np.asarray(low.node.support.low), np.asarray(high.node.support.high)
    allows_equal = low.parameter.domain.integer
    if np.any(lows > highs if allows_equal else lows >= highs):
        problem = f"`low` of `{callee}` must be {'at most' if allows_equal else 'below'} `high`"
        raise context.make_error(low.position, problem, "Give the lower end first, then the upper end.")


def _find_problem(name: str, value: Array) -> tuple[str, str] | None:
    if name == "probs" and np.any(np.abs(value.sum(axis=-1) - 1) > _SUM_TOLERANCE):
        return "these probabilities do not sum to 1", "Divide them by their sum."
    if name == "cutpoints" and np.any(value[..., 1:] < value[..., :-1]):
        return "these cutpoints are out of order", "List them from the smallest to the largest."
    if name == "covariance_matrix" and not _is_covariance(value):
        return (
            "this matrix is not symmetric and positive definite",
            "Give variances on the diagonal, covariances off it.",
        )
    return None


def _is_covariance(value: Array) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.allclose(value, value.mT, atol=0) and np.all(np.linalg.eigvalsh(value) > 0))
