"""The distribution of a value that is computed from row draws, by inverting the computation.

Each rule follows one operand down to a draw, which it *absorbs*. The other draws stay in the result as hidden draws.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from ppl_pfn.density.symbolic import DistributionAlgebra, Draws, SymbolicDistribution
from ppl_pfn.language.distributions import FAMILIES, Family
from ppl_pfn.language.distributions.location_scale import LocationScale, Normal
from ppl_pfn.language.graph import Node

ARITHMETIC = ("+", "-", "*", "/", "negate")
ORDERINGS = ("<", "<=", ">", ">=")


class DensityDeriver(DistributionAlgebra):
    def derive(self, node: Node, at: Node, given: Draws) -> SymbolicDistribution:
        """The distribution of `node` at the value `at`, with the `given` draws held fixed."""
        distribution = None
        if not self.find_draws(node) <= given:
            if moved := self._match_affine_draw(node, given):
                distribution = self.derive_from_family(*moved, at)
            elif rule := _RULES.get(node.op):
                distribution = rule(self, node, at, given)
        return distribution or self.build_point_mass(node, at)

    def _find_random_sides(self, node: Node, given: Draws) -> list[tuple[int, Draws]]:
        """The operands that can be followed, the last first, each with the draws that are then fixed."""
        sides = []
        for side in reversed(range(len(node.args))):
            fixed = given.union(*(self.find_draws(arg) for other, arg in enumerate(node.args) if other != side))
            if node.args[side].shape == node.shape and not self.find_draws(node.args[side]) <= fixed:
                sides.append((side, fixed))
        return sides

    def _match_affine_draw(self, node: Node, given: Draws) -> tuple[Family, tuple[Node, ...]] | None:
        """The family and parameters, where the node is a draw, a moved draw, or one of two draws of a family."""
        if node.op == "draw":
            return None if node in given else (node.attr, node.args)
        if node.op == "where":
            test, *branches = node.args
            yes, no = (self._match_affine_draw(branch, given | self.find_draws(test)) for branch in branches)
            if yes and no and yes[0] is no[0] and [p.shape for p in yes[1]] == [p.shape for p in no[1]]:
                independent = test.op not in ORDERINGS or self.find_draws(test) <= given
                if independent and not test.shape:
                    return yes[0], tuple(self.apply("where", test, a, b) for a, b in zip(yes[1], no[1], strict=True))
        if (
            node.op == "exp"
            and (inner := self._match_affine_draw(node.args[0], given))
            and isinstance(inner[0], Normal)
        ):
            return FAMILIES["LogNormal"], inner[1]
        if node.op not in ARITHMETIC:
            return None
        for side, fixed in self._find_random_sides(node, given):
            inner = self._match_affine_draw(node.args[side], fixed)
            if not inner or not isinstance(inner[0], LocationScale) or not inner[0].symmetric:
                continue
            family, (*shape, loc, scale) = inner
            if node.op in ("*", "/"):
                factor = node.args[1 - side]
                if (node.op, side) == ("/", 1) or is_sometimes_zero(factor):
                    continue
                scale = self.apply(node.op, scale, factor if factor.support.low >= 0 else self.apply("abs", factor))
            loc = self.apply(node.op, *(loc if other == side else arg for other, arg in enumerate(node.args)))
            return family, (*shape, loc, scale)
        return None

    def _derive_arithmetic(self, node: Node, at: Node, given: Draws) -> SymbolicDistribution | None:
        best = None
        for side, fixed in self._find_random_sides(node, given):
            distribution = self._solve_for_side(side, node, at, fixed)
            if distribution.terms and (best is None or distribution.log_density):
                best = distribution
                if not distribution.log_mass:
                    break
        return best

    def _solve_for_side(self, side: int, node: Node, at: Node, fixed: Draws) -> SymbolicDistribution:
        apply, other = self.apply, node.args[side - 1]
        slope: Node | float  # of the operand, by the result
        match node.op, side:
            case "negate", _:
                inner_at, slope = apply("negate", at), -1
            case "+", _:
                inner_at, slope = apply("-", at, other), 1
            case "-", 0:
                inner_at, slope = apply("+", at, other), 1
            case "-", _:
                inner_at, slope = apply("-", other, at), -1
            case "*", _:
                inner_at, slope = apply("/", at, other), apply("/", 1, other)
            case "/", 0:
                inner_at, slope = apply("*", at, other), other
            case _:  # the divisor
                if node.args[1].support.low < 0:
                    return self.build_point_mass(node, at)
                sign = apply("where", apply("<", other, 0), -1, 1)
                inner_at = apply("/", apply("abs", other), apply("max", apply("*", sign, at), 1e-150))
                slope = apply("negate", apply("/", apply("*", inner_at, inner_at), other))
        distribution = self.change_variables(self.derive(node.args[side], inner_at, fixed), slope)
        if distribution.log_mass and node.op != "negate":
            distribution = replace(distribution, atom_draws=distribution.atom_draws | self.find_draws(other))
        if node.op == "*" and is_sometimes_zero(other):
            return self.select(other, distribution, self.build_point_mass(self.builder.constant(0), at))
        return distribution

    def _derive_increasing(self, node: Node, at: Node, given: Draws) -> SymbolicDistribution | None:
        apply, operand = self.apply, node.args[0]
        positive, unit = apply("max", at, 1e-300), apply("min", apply("max", at, 1e-300), 1 - 2**-53)
        match node.op:
            case "exp":
                inner_at, slope = apply("log", positive), apply("/", 1, positive)
            case "log":
                inner_at = slope = apply("exp", at)
            case "sinh":
                inner_at = apply("asinh", at)
                slope = apply("/", 1, apply("cosh", inner_at))
            case "asinh":
                inner_at, slope = apply("sinh", at), apply("cosh", at)
            case "**":
                exponent = node.args[1]
                if exponent.op != "constant" or exponent.attr <= 0:
                    return self._derive_exponential_power(node, at, given)
                # A signed value's power has a pole, which no rule over further hidden draws could integrate.
                has_no_rule = all(draw.support.integer for draw in given)
                if operand.support.low < 0 and not (has_no_rule and exponent.attr % 2 == 0):
                    return self._derive_odd_power(node, at, given) if has_no_rule and exponent.attr % 2 == 1 else None
                operand = apply("abs", operand) if operand.support.low < 0 else operand
                inner_at = apply("**", positive, 1 / exponent.attr)
                slope = apply("/", inner_at, apply("*", exponent, positive))
            case "sqrt":
                inner_at, slope = apply("*", positive, positive), apply("*", 2, positive)
            case "softplus":
                rest = apply("-", 1, apply("exp", apply("negate", positive)))
                inner_at, slope = apply("+", positive, apply("log", rest)), apply("/", 1, rest)
            case _:  # sigmoid
                inner_at, slope = apply("logit", unit), apply("/", 1, apply("*", unit, apply("-", 1, unit)))
        distribution = self.change_variables(self.derive(operand, inner_at, given), slope)
        if node.op in ("log", "asinh"):
            return replace(distribution, tail_index=self.builder.constant(math.inf))
        if node.op in ("**", "sqrt"):
            tail_index = apply("/", distribution.tail_index, node.args[1] if node.op == "**" else 0.5)
            distribution = replace(distribution, tail_index=tail_index)
        if node.op in ("exp", "sinh"):
            decay = self._compute_decay_rate(operand, distribution, given)
            if node.op == "sinh":
                decay = apply("min", decay, self._compute_decay_rate(apply("negate", operand), distribution, given))
            distribution = replace(
                distribution, tail_index=apply("where", apply("<", distribution.tail_index, math.inf), 0, decay)
            )
        if node.op != "sinh":  # outside the function's range, `at` was moved to its edge
            distribution = self.restrict_support(
                apply("<" if node.op in ("sqrt", "**") else "<=", at, 0), 0, distribution
            )
        return self.restrict_support(apply(">=", at, 1), 1, distribution) if node.op == "sigmoid" else distribution

    def _derive_odd_power(self, node: Node, at: Node, given: Draws) -> SymbolicDistribution:
        apply, (base, exponent) = self.apply, node.args
        size = apply("max", apply("abs", at), 1e-300)
        root = apply("**", size, 1 / exponent.attr)
        distribution = self.derive(base, apply("*", apply("sign", at), root), given)
        distribution = self.change_variables(distribution, apply("/", root, apply("*", exponent, size)))
        return replace(distribution, tail_index=apply("/", distribution.tail_index, exponent))

    def _derive_exponential_power(self, node: Node, at: Node, given: Draws) -> SymbolicDistribution | None:
        """A power as exp(exponent * log(base)), unless the base can be negative or is exactly 0 in some draws."""
        apply, (base, exponent) = self.apply, node.args
        if base.support.low < 0:
            return None
        if base.support.low == 0 and (base.support.integer or (self.find_draws(base) and self._has_atoms(base, at))):
            return None
        return self.derive(apply("exp", apply("*", exponent, apply("log", base))), at, given)

    def _has_atoms(self, node: Node, at: Node) -> bool:
        return self.derive(node, at, frozenset()).log_mass is not None

    def _derive_rewritten(self, node: Node, at: Node, given: Draws) -> SymbolicDistribution | None:
        return self.derive(_REWRITES[node.op](self.apply, node.args[0]), at, given)

    def _derive_tanh(self, node: Node, at: Node, given: Draws) -> SymbolicDistribution | None:
        """Its density has edges, which no rule over further continuous hidden draws could integrate."""
        if not all(draw.support.integer for draw in given):
            return None
        sigmoid = self.apply("sigmoid", self.apply("*", 2, node.args[0]))
        return self.derive(self.apply("-", self.apply("*", 2, sigmoid), 1), at, given)

    def _compute_decay_rate(self, operand: Node, distribution: SymbolicDistribution, given: Draws) -> Node | float:
        """The rate at which the operand's upper tail falls off, which `exp` turns into the power of a Pareto tail."""
        if all(isinstance(term.family, Normal) for term in distribution.terms):
            return math.inf
        near, far = (self.derive(operand, self.builder.constant(at), given).log_sf for at in (300, 600))
        return self.apply(
            "where", self.apply(">", far, -math.inf), self.apply("/", self.apply("-", near, far), 300), math.inf
        )

    def _derive_absolute(self, node: Node, at: Node, given: Draws) -> SymbolicDistribution | None:
        upper, lower = (self.derive(node.args[0], point, given) for point in (at, self.apply("negate", at)))
        log_above_zero = self.apply("log", self.apply(">", at, 0))
        distribution = replace(
            upper,
            log_density=self.sum_weighted((upper.log_density, 0), (lower.log_density, 0)),
            log_mass=self.sum_weighted((upper.log_mass, 0), (lower.log_mass, log_above_zero)),
            cdf=self.apply("-", upper.cdf, self.compute_below(lower)),
            log_cdf=self.apply("logsubexp", upper.log_cdf, self.compute_log_below(lower)),
            log_sf=self.apply("logaddexp", upper.log_sf, self.compute_log_below(lower)),
        )
        return self.restrict_support(self.apply("<", at, 0), 0, distribution)

    def _derive_floor(self, node: Node, at: Node, given: Draws) -> SymbolicDistribution | None:
        return self.apply_floor(lambda point: self.derive(node.args[0], point, given), at)

    def _derive_extreme(self, node: Node, at: Node, given: Draws) -> SymbolicDistribution | None:
        return self._derive_extreme_of(node.op, node.args[0], node.args[1], at, given)

    def _derive_extreme_of(self, op: str, left: Node, right: Node, at: Node, given: Draws) -> SymbolicDistribution:
        a, b = (
            self.derive(left, at, given | self.find_draws(right)),
            self.derive(right, at, given | self.find_draws(left)),
        )
        return self.take_extreme(op == "max", a, b)

    def _derive_where(self, node: Node, at: Node, given: Draws) -> SymbolicDistribution | None:
        return self._derive_branch(node.args[0], node.args[1], node.args[2], at, given)

    def _derive_ordering(self, node: Node, at: Node, given: Draws) -> SymbolicDistribution | None:
        return self._derive_branch(node, self.builder.constant(1), self.builder.constant(0), at, given)

    def _derive_branch(self, test: Node, yes: Node, no: Node, at: Node, given: Draws) -> SymbolicDistribution:
        if test.op in ORDERINGS:
            low, high = test.args if "<" in test.op else test.args[::-1]
            if _is_same(low, yes) and _is_same(high, no):
                return self._derive_extreme_of("min", yes, no, at, given)
            if _is_same(high, yes) and _is_same(low, no):
                return self._derive_extreme_of("max", yes, no, at, given)
        a, b = (self.derive(branch, at, given | self.find_draws(test)) for branch in (yes, no))
        if test.op in ORDERINGS:
            gap = self.derive(
                self.apply("-", low, high), self.builder.constant(0), given | self.find_draws(yes) | self.find_draws(no)
            )
            if not gap.log_mass and not test.shape:
                return self.mix_by_threshold(gap, a, b)
        return self.select(test, a, b)


def is_sometimes_zero(node: Node) -> bool:
    """Whether it is a whole number that can be 0. As a factor, it then gives the product an atom."""
    return node.support.integer and node.support.low <= 0 <= node.support.high


def _is_same(a: Node, b: Node) -> bool:
    """Equal constants are two nodes where one is the compiler's and the other was made here."""
    return a is b or (a.op == b.op == "constant" and a.attr == b.attr)


# Increasing functions, in terms of those that have a rule.
_REWRITES: dict[str, Callable[[Callable[..., Node], Node], Node]] = {
    "expm1": lambda apply, x: apply("-", apply("exp", x), 1),
    "log1p": lambda apply, x: apply("log", apply("+", x, 1)),
    "log10": lambda apply, x: apply("/", apply("log", x), math.log(10)),
}

_RULES: dict[str, Callable[[DensityDeriver, Node, Node, Draws], SymbolicDistribution | None]] = {
    **dict.fromkeys(ARITHMETIC, DensityDeriver._derive_arithmetic),
    **dict.fromkeys(
        ("exp", "log", "sqrt", "**", "softplus", "sigmoid", "sinh", "asinh"), DensityDeriver._derive_increasing
    ),
    **dict.fromkeys(_REWRITES, DensityDeriver._derive_rewritten),
    **dict.fromkeys(("max", "min"), DensityDeriver._derive_extreme),
    **dict.fromkeys(ORDERINGS, DensityDeriver._derive_ordering),
    "tanh": DensityDeriver._derive_tanh,
    "abs": DensityDeriver._derive_absolute,
    "floor": DensityDeriver._derive_floor,
    "where": DensityDeriver._derive_where,
}
