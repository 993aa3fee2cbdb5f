"""A distribution as nodes of the graph, and the ways in which such distributions combine."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from ppl_pfn.language.builder import Builder
from ppl_pfn.language.distributions import Family
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.language.support import UNIT

Draws = frozenset[Node]


@dataclass(frozen=True)
class Term:
    """A distribution inside a distribution. Its information counts in proportion to `gate`, which lies from 0 to 1."""

    family: Family
    parameters: tuple[Node, ...]
    gate: Node


@dataclass(frozen=True)
class SymbolicDistribution:
    """Nodes for a distribution at one value."""

    log_density: Node | None  # of its continuous part, if it has one
    log_mass: Node | None  # of its atoms, if it has any
    cdf: Node
    log_cdf: Node  # unlike `cdf`, these two stay precise in far tails
    log_sf: Node  # log P(above the value)
    tail_index: Node
    terms: tuple[Term, ...] = ()
    atom_draws: Draws = frozenset()  # the draws that the locations of the atoms depend on


class DistributionAlgebra:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.apply = builder.apply
        self._draws: dict[Node, Draws] = {}

    def find_draws(self, node: Node) -> Draws:
        """The row draws that a node is computed from."""
        for item in find_ancestors([node], self._draws):
            if item not in self._draws:
                inherited = frozenset().union(*(self._draws[arg] for arg in item.args))
                self._draws[item] = inherited | {item} if item.op == "draw" else inherited
        return self._draws[node]

    def build_point_mass(self, value: Node, at: Node) -> SymbolicDistribution:
        at = self._snap(at, value)
        log_mass, log_cdf, log_sf = (self.apply("log", self.apply(op, at, value)) for op in ("==", ">=", "<"))
        endless = value.op == "constant" and math.isinf(value.attr)  # as for an event that never comes
        cdf, tail_index = self.apply(">=", at, value), self.builder.constant(0 if endless else math.inf)
        return SymbolicDistribution(None, log_mass, cdf, log_cdf, log_sf, tail_index, atom_draws=self.find_draws(value))

    def derive_from_family(self, family: Family, parameters: tuple[Node, ...], at: Node) -> SymbolicDistribution:
        discrete = family.support(tuple(p.support for p in parameters), 1).integer
        if discrete and at.op not in ("observed", "input"):
            at = self._snap(at, self.apply("floor", self.apply("+", at, 0.5)))
        shape = at.shape[: len(at.shape) - family.rank]
        log_prob, log_cdf, log_sf = (
            self.builder.intern_node(op, [at, *parameters], family, shape) for op in ("log_prob", "log_cdf", "log_sf")
        )
        return SymbolicDistribution(
            None if discrete else log_prob,
            log_prob if discrete else None,
            self.builder.intern_node("cdf", [at, *parameters], family, shape, UNIT),
            log_cdf,
            log_sf,
            self.builder.intern_node("tail_index", parameters, family),
            (Term(family, parameters, self.builder.constant(1)),),
        )

    def select(self, test: Node, yes: SymbolicDistribution, no: SymbolicDistribution) -> SymbolicDistribution:
        def choose(a: Node | None, b: Node | None) -> Node | None:
            return self.apply("where", test, a or -math.inf, b or -math.inf) if a or b else None

        terms = [replace(term, gate=self.apply("where", test, term.gate, 0)) for term in yes.terms]
        terms += [replace(term, gate=self.apply("where", test, 0, term.gate)) for term in no.terms]
        return SymbolicDistribution(
            choose(yes.log_density, no.log_density),
            choose(yes.log_mass, no.log_mass),
            self.apply("where", test, yes.cdf, no.cdf),
            self.apply("where", test, yes.log_cdf, no.log_cdf),
            self.apply("where", test, yes.log_sf, no.log_sf),
            self.apply("where", test, yes.tail_index, no.tail_index),
            tuple(terms),
            yes.atom_draws | no.atom_draws,
        )

    def restrict_support(self, test: Node, cdf: float, distribution: SymbolicDistribution) -> SymbolicDistribution:
        """Where the test holds, the value lies below (`cdf` is 0) or above (1) all that the distribution can give."""
        constant = self.builder.constant
        nothing = SymbolicDistribution(
            None, None, constant(cdf), self.apply("log", cdf), self.apply("log", 1 - cdf), distribution.tail_index
        )
        return replace(self.select(test, nothing, distribution), terms=distribution.terms)

    def mix_by_threshold(
        self, gap: SymbolicDistribution, a: SymbolicDistribution, b: SymbolicDistribution
    ) -> SymbolicDistribution:
        """`a` with the probability of `gap` up to its value, and otherwise `b`."""
        apply, p, q = self.apply, gap.log_cdf, gap.log_sf
        return self._join(
            a,
            b,
            self.sum_weighted((a.log_density, p), (b.log_density, q)),
            self.sum_weighted((a.log_mass, p), (b.log_mass, q)),
            apply("+", apply("*", gap.cdf, a.cdf), apply("*", apply("-", 1, gap.cdf), b.cdf)),
            apply("logaddexp", apply("+", a.log_cdf, p), apply("+", b.log_cdf, q)),
            apply("logaddexp", apply("+", a.log_sf, p), apply("+", b.log_sf, q)),
        )

    def take_extreme(self, is_maximum: bool, a: SymbolicDistribution, b: SymbolicDistribution) -> SymbolicDistribution:
        """Of the larger or the smaller of two independent values. A tie goes to `a`."""
        apply = self.apply
        cdf = apply("*", a.cdf, b.cdf)
        if is_maximum:
            a_loses, b_loses, b_loses_or_ties = self.compute_log_below(a), self.compute_log_below(b), b.log_cdf
            log_cdf = apply("+", a.log_cdf, b.log_cdf)
            log_sf = apply("logaddexp", a.log_sf, apply("+", a.log_cdf, b.log_sf))
        else:
            a_loses, b_loses, b_loses_or_ties = a.log_sf, b.log_sf, self.compute_log_at_least(b)
            cdf = apply("-", apply("+", a.cdf, b.cdf), cdf)
            log_cdf = apply("logaddexp", a.log_cdf, apply("+", a.log_sf, b.log_cdf))
            log_sf = apply("+", a.log_sf, b.log_sf)
        log_density = self.sum_weighted((a.log_density, b_loses), (b.log_density, a_loses))
        log_mass = self.sum_weighted((a.log_mass, b_loses_or_ties), (b.log_mass, a_loses))
        return self._join(a, b, log_density, log_mass, cdf, log_cdf, log_sf)

    def change_variables(self, distribution: SymbolicDistribution, slope: Node | float) -> SymbolicDistribution:
        """The distribution of a monotone function, from that of its operand and the slope of its inverse."""
        apply = self.apply
        falls = apply("<", slope, 0)
        return replace(
            distribution,
            log_density=distribution.log_density
            and apply("+", distribution.log_density, apply("log", apply("abs", slope))),
            cdf=apply("where", falls, apply("-", 1, self.compute_below(distribution)), distribution.cdf),
            log_cdf=apply("where", falls, self.compute_log_at_least(distribution), distribution.log_cdf),
            log_sf=apply("where", falls, self.compute_log_below(distribution), distribution.log_sf),
        )

    def apply_floor(self, derive_at: Callable[[Node], SymbolicDistribution], at: Node) -> SymbolicDistribution:
        apply, whole = self.apply, self.apply("floor", at)
        lower, upper = derive_at(whole), derive_at(apply("+", whole, 1))
        cdf = self.compute_below(upper)
        mass = apply("*", apply("==", at, whole), apply("max", apply("-", cdf, self.compute_below(lower)), 1e-300))
        log_cdf, log_sf = self.compute_log_below(upper), self.compute_log_at_least(upper)
        return replace(lower, log_density=None, log_mass=apply("log", mass), cdf=cdf, log_cdf=log_cdf, log_sf=log_sf)

    def compute_below(self, distribution: SymbolicDistribution) -> Node:
        """P(strictly below the value)"""
        return (
            self.apply("-", distribution.cdf, self.apply("exp", distribution.log_mass))
            if distribution.log_mass
            else distribution.cdf
        )

    def compute_log_below(self, distribution: SymbolicDistribution) -> Node:
        return (
            self.apply("logsubexp", distribution.log_cdf, distribution.log_mass)
            if distribution.log_mass
            else distribution.log_cdf
        )

    def compute_log_at_least(self, distribution: SymbolicDistribution) -> Node:
        return (
            self.apply("logaddexp", distribution.log_sf, distribution.log_mass)
            if distribution.log_mass
            else distribution.log_sf
        )

    def sum_weighted(self, *pairs: tuple[Node | None, Node | float]) -> Node | None:
        """log(sum of exp(log term + log weight)), over the terms that exist."""
        total = None
        for log_term, log_weight in pairs:
            if log_term:
                item = self.apply("+", log_term, log_weight)
                total = self.apply("logaddexp", total, item) if total else item
        return total

    def _snap(self, at: Node, mark: Node) -> Node:
        return self.builder.intern_node("snap", [at, mark], shape=at.shape or mark.shape)

    def _join(
        self,
        a: SymbolicDistribution,
        b: SymbolicDistribution,
        log_density: Node | None,
        log_mass: Node | None,
        cdf: Node,
        log_cdf: Node,
        log_sf: Node,
    ) -> SymbolicDistribution:
        tail_index, atom_draws = self.apply("min", a.tail_index, b.tail_index), a.atom_draws | b.atom_draws
        return SymbolicDistribution(
            log_density, log_mass, cdf, log_cdf, log_sf, tail_index, a.terms + b.terms, atom_draws
        )
