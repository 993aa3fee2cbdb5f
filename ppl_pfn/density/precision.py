"""Rewrites the expressions that round a probability to 0 or 1, such as `1 - exp(-exp(x))`, as ones that do not.

Each rule is an identity, and returns None where it does not apply. Only the derived density is rewritten.
"""

from ppl_pfn.language.builder import Builder
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants
from ppl_pfn.language.program import Program
from ppl_pfn.language.support import UNIT

MAX_DEPTH = 12  # of the nested rules; a loop can chain thousands of products, and share their operands


def _is_one(node: Node) -> bool:
    return node.op == "constant" and node.attr == 1


def _get_other_term(total: Node, term: Node | None) -> Node | None:
    """`b`, if `total` is `term + b` or `b + term`. A `term` of None stands for the constant 1."""
    if total.op == "+":
        for first, second in (total.args, total.args[::-1]):
            if first is term or (_is_one(first) and (term is None or _is_one(term))):
                return second
    return None


class PrecisionRewriter:
    def __init__(self, program: Program, builder: Builder) -> None:
        self._apply = builder.apply
        latents, draws = ([node for node in program.nodes if node.op == op] for op in ("latent", "draw"))
        # Inversion follows a column's expression down to its draws, so that path keeps the operations it was given.
        inverted = set(find_ancestors([program.target, *program.inputs.values()], set(draws)))
        inverted &= find_descendants(program.nodes, draws)
        self._rewritable = find_descendants(program.nodes, latents + draws) - inverted
        self._complemented: dict[Node, Node] = {}  # x, for each node that stands for 1 - x

    def rewrite_node(self, node: Node, copy: Node) -> Node:
        """`copy` is the program's `node` with its arguments rewritten already."""
        if node.op == "latent":  # a parameter layout knows it by identity
            return node
        if node not in self._rewritable:
            return copy
        precise = self._rewrite_operation(copy)
        if copy.op == "-" and _is_one(copy.args[0]):
            self._complemented[precise or copy] = copy.args[1]
        return precise if precise and precise.shape == copy.shape else copy

    def _rewrite_operation(self, node: Node) -> Node | None:
        apply = self._apply
        match node.op, node.args:
            case "-", [left, right] if _is_one(left):
                return self._rewrite_complement(right)
            case "-", [left, right] if _is_one(right) and left.op == "exp":
                return apply("expm1", left.args[0])
            case "/", [left, right] if (other := _get_other_term(right, left)) and "exp" in (left.op, other.op):
                if all(side.op == "exp" or _is_one(side) for side in (left, other)):
                    if _is_one(other):
                        return apply("sigmoid", left.args[0])
                    logit = apply("negate", other.args[0])
                    return apply("sigmoid", logit if _is_one(left) else apply("+", left.args[0], logit))
            case "log", [operand]:
                return self._rewrite_log(operand)
            case "log1p", [operand] if operand.op == "exp":
                return apply("softplus", operand.args[0])
            case "log1p", [operand] if operand.op == "negate":
                complement = self._rewrite_complement(operand.args[0])
                return complement and self._rewrite_log(complement)
            case "logit", [operand]:
                return self._rewrite_logit(operand)
        return None

    def _build_complement(self, node: Node, depth: int) -> Node:
        return self._rewrite_complement(node, depth) or self._apply("-", 1, node)

    def _rewrite_complement(self, node: Node, depth: int = 0) -> Node | None:
        """1 - node"""
        apply, depth = self._apply, depth + 1
        if node in self._complemented:
            return self._complemented[node]
        if depth > MAX_DEPTH:
            return None
        match node.op, node.args:
            case "exp", [x]:
                return apply("negate", apply("expm1", x))
            case "negate", [x] if x.op == "expm1":
                return apply("exp", x.args[0])
            case (("sigmoid" | "normal_cdf"), [x]):
                return apply(node.op, apply("negate", x))
            case "tanh", [x]:
                return apply("*", 2, apply("sigmoid", apply("*", -2, x)))
            case "/", [part, total] if other := _get_other_term(total, part):
                return apply("/", other, total)
            case "**", _ if log_power := self._rewrite_log(node, depth):
                return apply("negate", apply("expm1", log_power))
            case "*", [a, b] if a.support.is_within(UNIT) and b.support.is_within(UNIT):
                not_a, not_b = self._rewrite_complement(a, depth + 2), self._rewrite_complement(b, depth + 2)
                return not_a and not_b and apply("+", not_a, apply("*", a, not_b))
            case "+", _:
                return self._rewrite_guessing_complement(node, depth)
            case "where", [test, *branches] if any(self._rewrite_complement(side, depth + 2) for side in branches):
                return apply("where", test, *(self._build_complement(side, depth + 2) for side in branches))
        return None

    def _rewrite_guessing_complement(self, node: Node, depth: int) -> Node | None:
        """1 - (floor + (1 - floor) * p) is (1 - floor) * (1 - p)."""
        for floor, product in (node.args, node.args[::-1]):
            for factor, p in (product.args, product.args[::-1]) if product.op == "*" else ():
                is_constant = floor.op == factor.op == "constant" and floor.attr + factor.attr == 1
                if (is_constant or self._complemented.get(factor) is floor) and (
                    not_p := self._rewrite_complement(p, depth)
                ):
                    return self._apply("*", factor, not_p)
        return None

    def _rewrite_log(self, node: Node, depth: int = 0) -> Node | None:
        apply, depth = self._apply, depth + 1
        if depth > MAX_DEPTH:
            return None
        match node.op, node.args:
            case "exp", [x]:
                return x
            case "sigmoid", [x]:
                return apply("negate", apply("softplus", apply("negate", x)))
            case "normal_cdf", [x]:
                return apply("log_normal_cdf", x)
            case "negate", [x] if x.op == "expm1":
                return apply("log1mexp", x.args[0])
            case "**", [base, exponent] if base.support.low >= 0 and (log_base := self._rewrite_log(base, depth)):
                return apply("log_power", log_base, exponent)
            case "+", _ if term := _get_other_term(node, None):
                return apply("softplus", term.args[0]) if term.op == "exp" else apply("log1p", term)
            case "+", [a, b] if a.op == b.op == "exp":
                return apply("logaddexp", a.args[0], b.args[0])
        if node in self._complemented:
            return apply("log1p", apply("negate", self._complemented[node]))
        return None

    def _rewrite_logit(self, node: Node, depth: int = 0) -> Node | None:
        apply, depth = self._apply, depth + 1
        if depth > MAX_DEPTH:
            return None
        match node.op, node.args:
            case "sigmoid", [x]:
                return x
            case "exp", [x]:
                return apply("logit_exp", x)
            case "negate", [x] if x.op == "expm1":
                return apply("negate", apply("logit_exp", x.args[0]))
            case "normal_cdf", [x]:
                return apply("logit_normal_cdf", x)
            case "**", _ if log_power := self._rewrite_log(node, depth):
                return apply("logit_exp", log_power)
            case "/", [part, total] if other := _get_other_term(total, part):
                return apply("log", apply("/", part, other))
            case "where", [test, *branches]:
                logits = [self._rewrite_logit(side, depth + 1) for side in branches]
                if any(logits):
                    sides = (logit or apply("logit", side) for logit, side in zip(logits, branches, strict=True))
                    return apply("where", test, *sides)
            case _ if operand := self._complemented.get(node):
                return apply("negate", self._rewrite_logit(operand, depth) or apply("logit", operand))
            case _ if complement := self._rewrite_complement(node, depth):
                return apply("log", apply("/", node, complement))
        return None
