"""Replaces draws by their means, wherever that keeps the expectation of a value."""

import math
from collections.abc import Collection, Container

import numpy as np

from ppl_pfn.language.builder import Builder
from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants
from ppl_pfn.language.rewrite import rewrite

_WITHOUT_MEAN = ("Cauchy", "HalfCauchy")


def substitute_means(value: Node, given: Container[Node], builder: Builder) -> Node:
    """A node with the expectation of `value`, conditional on the draws `given`. Other draws may remain in it."""
    skipped = set[Node]()
    while draws := [
        node for node in find_ancestors([value]) if node.op == "draw" and node not in given and node not in skipped
    ]:
        draw, nodes = draws[-1], find_ancestors([value])
        builder.position = draw.position
        source = draw
        mean: Node | None = None
        users = [node for node in nodes if draw in node.args]
        if draw.attr is FAMILIES["Normal"] and [node.op for node in users] == ["exp"]:
            source, mean = users[0], _derive_mean("LogNormal", draw.args, builder)
        elif draw.attr is FAMILIES["VonMises"] and [node.op for node in users] in (["sin"], ["cos"]):
            source, (loc, concentration) = users[0], draw.args
            mean = builder.apply("*", builder.apply(source.op, loc), builder.apply("mean_cosine", concentration))
        if not is_affine(nodes, [source]):
            skipped.add(draw)
            continue
        if (family_name := type(draw.attr).__name__) in _WITHOUT_MEAN:
            raise builder.make_error(
                f"`{draw.name}` is drawn from a {family_name}, so the target has no expected value",
                "Name its location or scale in the row, and predict that with `target=` or --target.",
            )
        mean = mean or _derive_mean(family_name, draw.args, builder)
        if mean is None or mean.shape not in ((), source.shape):
            skipped.add(draw)
            continue
        if mean.shape != source.shape:  # a vector of draws that share scalar parameters
            for size in reversed(source.shape):
                mean = builder.stack([mean] * int(size))
        value = _substitute(nodes, source, mean, builder)
    return value


def _substitute(nodes: list[Node], old: Node, new: Node, builder: Builder) -> Node:
    return rewrite(builder, nodes, lambda node, copy: new if node is old else copy)[nodes[-1]]


def is_affine(nodes: list[Node], sources: Collection[Node]) -> bool:
    dependent = find_descendants(nodes, sources)
    for node in dependent.difference(sources):
        positions = [position for position, arg in enumerate(node.args) if arg in dependent]
        if not (
            node.op in ("+", "-", "negate", "stack", "sum", "cumsum")
            or (node.op in ("*", "matmul") and len(positions) == 1)
            or (node.op in ("/", "index", "take") and positions == [0])
            or (node.op == "where" and 0 not in positions)
        ):
            return False
    return True


def _derive_mean(family_name: str, parameters: tuple[Node, ...], builder: Builder) -> Node | None:
    """From the linked parameters; None where the family has no formula here. An infinite mean is `inf`."""
    apply = builder.apply

    def compute_gamma_ratio(numerator: Node, denominator: Node | float) -> Node:
        return apply("exp", apply("-", apply("lgamma", numerator), apply("lgamma", denominator)))

    match family_name, parameters:
        case (("Normal" | "Laplace" | "Logistic" | "MultivariateNormal"), [loc, _]) | ("StudentT", [_, loc, _]):
            return loc
        case "Gumbel", [loc, scale]:
            return apply("+", loc, apply("*", np.euler_gamma, scale))
        case "SkewNormal", [loc, scale, alpha]:
            delta = apply("sin", apply("atan", alpha))
            return apply("+", loc, apply("*", apply("*", math.sqrt(2 / math.pi), delta), scale))
        case "AsymmetricLaplace", [loc, scale, asymmetry]:
            return apply("+", loc, apply("*", scale, apply("-", apply("/", 1, asymmetry), asymmetry)))
        case "Pareto", [scale, alpha]:
            mean = apply("/", apply("*", scale, alpha), apply("-", alpha, 1))
            return apply("where", apply(">", alpha, 1), mean, math.inf)
        case "VonMises", [loc, concentration]:  # the mass that passes one end of the interval moves by 2 pi
            mode = apply("atan2", apply("sin", loc), apply("cos", loc))
            arguments = [apply("-", apply("abs", mode), math.pi), builder.constant(0), concentration]
            moved = builder.intern_node("cdf", arguments, FAMILIES["VonMises"], loc.shape or concentration.shape)
            return apply("-", mode, apply("*", apply("*", math.tau, apply("sign", mode)), moved))
        case "Geometric", [logits]:
            return apply("exp", apply("negate", logits))
        case "HalfNormal", [scale]:
            return apply("*", math.sqrt(2 / math.pi), scale)
        case "HalfStudentT", [df, scale]:
            ratio = compute_gamma_ratio(apply("/", apply("-", df, 1), 2), apply("/", df, 2))
            mean = apply("*", apply("*", scale, apply("sqrt", apply("/", df, math.pi))), ratio)
            return apply("where", apply(">", df, 1), mean, math.inf)
        case "LogNormal", [loc, scale]:
            return apply("exp", apply("+", loc, apply("/", apply("*", scale, scale), 2)))
        case "Exponential", [rate]:
            return apply("/", 1, rate)
        case "Gamma", [concentration, rate]:
            return apply("/", concentration, rate)
        case "InverseGamma", [concentration, rate]:
            return apply(
                "where", apply(">", concentration, 1), apply("/", rate, apply("-", concentration, 1)), math.inf
            )
        case "Weibull", [scale, concentration]:
            return apply("*", scale, compute_gamma_ratio(apply("+", 1, apply("/", 1, concentration)), 1))
        case (("Uniform" | "DiscreteUniform"), [low, high]):
            return apply("/", apply("+", low, high), 2)
        case "Beta", [a, b]:
            return apply("/", a, apply("+", a, b))
        case "BetaBinomial", [a, b, total]:
            return apply("*", total, apply("/", a, apply("+", a, b)))
        case "Bernoulli", [logits]:
            return apply("sigmoid", logits)
        case "Binomial", [total, logits]:
            return apply("*", total, apply("sigmoid", logits))
        case (("Poisson" | "NegativeBinomial2"), [log_mean, *_]):
            return apply("exp", log_mean)
    return None
