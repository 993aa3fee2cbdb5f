"""A simulator's quantiles are estimated on an unbounded scale, where a pole or an edge at a bound becomes a tail."""

import math
from dataclasses import dataclass

from ppl_pfn.density.simulated import SCORES, SIMULATED
from ppl_pfn.density.symbolic import DistributionAlgebra, SymbolicDistribution
from ppl_pfn.language.builder import Builder
from ppl_pfn.language.graph import Node
from ppl_pfn.language.support import Support


@dataclass(frozen=True)
class SymbolicLink:
    """The identity where `support` has no lower bound, a logarithm where it has only that, and otherwise a logit."""

    builder: Builder
    support: Support

    def apply_forward(self, value: Node) -> Node:
        apply, low, high = self.builder.apply, self.support.low, self.support.high
        if math.isinf(low):
            return value
        above = apply("max", apply("-", value, low), 1e-300 + 1e-16 * abs(low))
        if math.isinf(high):
            return apply("log", above)
        return apply("log", apply("/", above, apply("max", apply("-", high, value), 1e-300 + 1e-16 * abs(high))))

    def apply_inverse(self, linked: Node) -> Node:
        apply, low, high = self.builder.apply, self.support.low, self.support.high
        if math.isinf(low):
            return linked
        offset = apply("exp", linked) if math.isinf(high) else apply("*", high - low, apply("sigmoid", linked))
        return apply("+", low, offset)

    def derive_from_knots(self, knots: Node, at: Node, algebra: DistributionAlgebra) -> SymbolicDistribution:
        builder, apply, low, high = self.builder, self.builder.apply, self.support.low, self.support.high
        if math.isinf(low):
            return algebra.derive_from_family(SIMULATED, (knots,), at)
        # A value that was rounded onto a bound counts as the outermost knot.
        first, last = (builder.index(knots, builder.constant(index)) for index in (0, len(SCORES) - 1))
        linked = apply("where", apply("==", at, low), first, self.apply_forward(at))
        if math.isinf(high):
            slope = apply("exp", apply("negate", linked))
        else:
            linked = apply("where", apply("==", at, high), last, linked)
            slope = apply("*", 2 / (high - low), apply("+", 1, apply("cosh", linked)))
        distribution = algebra.change_variables(algebra.derive_from_family(SIMULATED, (knots,), linked), slope)
        return algebra.restrict_support(
            apply(">", at, high), 1, algebra.restrict_support(apply("<", at, low), 0, distribution)
        )
