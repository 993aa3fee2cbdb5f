"""Integrates out the hidden draws that have a closed form, so that no quadrature or simulation approximates them.

A draw that nothing else uses is followed through sums and products. Where it meets another of a matching family, or
becomes the parameter of a conjugate one, a single draw replaces the two.
"""

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from ppl_pfn.density.inversion import is_sometimes_zero
from ppl_pfn.density.symbolic import Draws
from ppl_pfn.language.builder import Builder
from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.distributions.ex_gaussian import EX_GAUSSIAN
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants
from ppl_pfn.language.rewrite import rewrite

MAX_FACTORS = 16  # of a product that is searched for repeated factors


@dataclass(frozen=True)
class Affine:
    """`loc + scale * standard`, where `standard` is a Normal, a Cauchy or a Gamma(shape, 1). `scale` has any sign."""

    family: str
    loc: Node
    scale: Node
    shape: Node


def _is_constant(node: Node, value: float) -> bool:
    return node.op == "constant" and node.attr == value


def marginalize_draws(target: Node, evidence: Draws, builder: Builder) -> Node:
    """A node with the distribution of `target`. The draws in `evidence` keep their identity."""
    random = _find_random_nodes(target, evidence)
    if all(node.op == "draw" for node in random) and len(random) < 2:
        return target
    target = _rewrite_random_nodes(target, random, builder, functools.partial(_collect_powers, builder, random))
    use_counts = Counter(arg for node in find_ancestors([target]) for arg in node.args)
    rule = _Marginalizer(builder, use_counts).rewrite_node
    return _rewrite_random_nodes(target, _find_random_nodes(target, evidence), builder, rule)


def _find_random_nodes(target: Node, evidence: Draws) -> set[Node]:
    nodes = find_ancestors([target])
    return find_descendants(nodes, [node for node in nodes if node.op == "draw" and node not in evidence])


def _rewrite_random_nodes(
    target: Node, random: set[Node], builder: Builder, rule: Callable[[Node, Node], Node]
) -> Node:
    def replace_node(node: Node, copy: Node) -> Node:
        return rule(node, copy) if node in random and not node.shape else copy

    return rewrite(builder, find_ancestors([target]), replace_node)[target]


def _collect_powers(builder: Builder, random: set[Node], node: Node, copy: Node) -> Node:
    """`a * u * u` as `a * u ** 2`, which uses the draw once."""
    random.add(copy)
    if copy.op != "*":
        return copy
    exponents: Counter[Node] = Counter()
    pending, factor_count = [copy], 0
    while pending and factor_count + len(pending) <= MAX_FACTORS:
        factor = pending.pop()
        if factor.op == "*" and factor in random:
            pending += factor.args
            continue
        is_power = (
            factor.op == "**" and factor.args[1].op == "constant" and factor.args[1].attr in range(2, MAX_FACTORS)
        )
        exponents[factor.args[0] if is_power else factor] += int(factor.args[1].attr) if is_power else 1
        factor_count += 1
    if (
        pending
        or len(exponents) == factor_count
        or not any(base in random for base in exponents if exponents[base] > 1)
    ):
        return copy
    product = None
    for base, exponent in exponents.items():
        power = builder.apply("**", base, exponent) if exponent > 1 else base
        product = builder.apply("*", product, power) if product else power
        random.add(product)
    return product or copy


class _Marginalizer:
    def __init__(self, builder: Builder, use_counts: Counter[Node]) -> None:
        self._builder, self._apply, self._use_counts = builder, builder.apply, use_counts
        self._zero, self._one = builder.constant(0), builder.constant(1)
        self._affines: dict[Node, Affine] = {}  # of the rewritten nodes that are used once, like all on their path
        self._used_once: set[Node] = set()

    def rewrite_node(self, node: Node, copy: Node) -> Node:
        merged = self._merge_draw(copy) if copy.op == "draw" else self._merge_operands(copy)
        result = merged or copy
        if self._use_counts[node] == 1:
            self._used_once.add(result)
            if affine := self._find_affine(result):
                self._affines[result] = affine
        return result

    def _find_affine(self, node: Node) -> Affine | None:
        apply, zero, one = self._apply, self._zero, self._one
        match type(node.attr).__name__ if node.op == "draw" else node.op, node.args:
            case (("Normal" | "Cauchy") as family, [loc, scale]):
                return Affine(family, loc, scale, one)
            case (("Exponential" | "Gamma"), [*shape, rate]):
                return Affine("Gamma", zero, apply("/", 1, rate), shape[0] if shape else one)
            case "**", [base, exponent] if _is_constant(exponent, 2) and (inner := self._affines.get(base)):
                if inner.family == "Normal" and _is_constant(inner.loc, 0):
                    return Affine(
                        "Gamma", zero, apply("*", 2, apply("**", inner.scale, 2)), self._builder.constant(0.5)
                    )
            case "negate", [operand] if inner := self._affines.get(operand):
                return self._scale(inner, "*", self._builder.constant(-1))
            case (("+" | "-") as op, [left, right]):
                if inner := self._affines.get(left):
                    return replace(inner, loc=apply(op, inner.loc, right))
                if inner := self._get_signed_affine(op, right):
                    return replace(inner, loc=apply("+", left, inner.loc))
            case (("*" | "/") as op, [left, right]):
                for operand, factor in ((left, right), (right, left))[: 2 if op == "*" else 1]:
                    if (inner := self._affines.get(operand)) and not is_sometimes_zero(factor):
                        return self._scale(inner, op, factor)
        return None

    def _scale(self, affine: Affine, op: str, factor: Node) -> Affine:
        loc = affine.loc if _is_constant(affine.loc, 0) else self._apply(op, affine.loc, factor)
        return replace(affine, loc=loc, scale=self._apply(op, affine.scale, factor))

    def _get_signed_affine(self, op: str, operand: Node) -> Affine | None:
        affine = self._affines.get(operand)
        return self._scale(affine, "*", self._builder.constant(-1)) if affine and op == "-" else affine

    def _draw(self, family: str, *parameters: Node) -> Node:
        return self._builder.draw("draw", FAMILIES.get(family, EX_GAUSSIAN), parameters, (), "")

    def _merge_operands(self, node: Node) -> Node | None:
        if node.op == "/":
            return self._divide(*(self._affines.get(arg) for arg in node.args))
        if node.op not in ("+", "-"):
            return None
        left, right = self._affines.get(node.args[0]), self._get_signed_affine(node.op, node.args[1])
        return self._add(left, right) if left and right else None

    def _divide(self, a: Affine | None, b: Affine | None) -> Node | None:
        if a and b and all(side.family == "Normal" and _is_constant(side.loc, 0) for side in (a, b)):
            return self._draw("Cauchy", self._zero, self._apply("abs", self._apply("/", a.scale, b.scale)))
        return None

    def _add(self, a: Affine, b: Affine) -> Node | None:
        apply = self._apply
        a, b = sorted((a, b), key=lambda affine: affine.family)
        loc = apply("+", a.loc, b.loc)
        match a.family, b.family:
            case "Normal", "Normal":
                return self._draw("Normal", loc, apply("sqrt", apply("+", *(apply("**", x.scale, 2) for x in (a, b)))))
            case "Cauchy", "Cauchy":
                return self._draw("Cauchy", loc, apply("+", apply("abs", a.scale), apply("abs", b.scale)))
            case "Gamma", "Gamma" if a.scale is b.scale and a.scale.support.low >= 0:
                total = self._draw("Gamma", apply("+", a.shape, b.shape), apply("/", 1, a.scale))
                return total if _is_constant(loc, 0) else apply("+", loc, total)
            case "Gamma", "Normal" if _is_constant(a.shape, 1) and a.scale.support.low >= 0:
                return self._draw("ExGaussian", loc, apply("abs", b.scale), a.scale)
            case "Gamma", "Normal" if _is_constant(a.shape, 1) and a.scale.support.high <= 0:
                mirrored = apply("negate", loc), apply("abs", b.scale), apply("negate", a.scale)
                return apply("negate", self._draw("ExGaussian", *mirrored))
        return None

    def _merge_draw(self, draw: Node) -> Node | None:
        apply = self._apply
        match type(draw.attr).__name__, draw.args:
            case (("Normal" | "Cauchy") as family, [loc, scale]) if inner := self._affines.get(loc):
                return self._add(inner, Affine(family, self._zero, scale, self._one))
            case "LogNormal", [loc, scale] if (inner := self._affines.get(loc)) and inner.family == "Normal":
                normal = self._add(inner, Affine("Normal", self._zero, scale, self._one))
                return normal and self._draw("LogNormal", *normal.args)
            case "Poisson", [link] if link.op == "log" and link in self._used_once:
                inner = self._affines.get(link.args[0])
                if inner and inner.family == "Gamma" and _is_constant(inner.loc, 0):
                    return self._draw(
                        "NegativeBinomial2", apply("log", apply("*", inner.shape, inner.scale)), inner.shape
                    )
            case "Binomial", [total, link] if link.op == "logit" and self._used_once >= {link, link.args[0]}:
                if link.args[0].op == "draw" and link.args[0].attr is FAMILIES["Beta"]:
                    return self._draw("BetaBinomial", *link.args[0].args, total)
        return None
