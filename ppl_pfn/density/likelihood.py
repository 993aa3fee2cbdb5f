"""The graph of p(row | latents), and of p(target | inputs, latents)."""

import functools
import math
from dataclasses import dataclass, replace
from functools import cached_property

from ppl_pfn.density.custom_family import CustomFamily
from ppl_pfn.density.factors import absorb_target_factor, derive_custom_log_density, reweigh_components
from ppl_pfn.density.gaussian_process import Process, expand_processes
from ppl_pfn.density.inversion import DensityDeriver, is_sometimes_zero
from ppl_pfn.density.marginalization import marginalize_draws
from ppl_pfn.density.multinomial import MultinomialRewriter
from ppl_pfn.density.precision import PrecisionRewriter
from ppl_pfn.density.series import Gaps, Series, expand_series
from ppl_pfn.density.simulated import SCORES, SIMULATED
from ppl_pfn.density.symbolic import Draws, SymbolicDistribution, Term
from ppl_pfn.density.symbolic_link import SymbolicLink
from ppl_pfn.language.builder import Builder, get_fixed_size
from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants
from ppl_pfn.language.program import Censoring, Program
from ppl_pfn.language.rewrite import rewrite
from ppl_pfn.language.support import REAL

MAX_COMBINATIONS = 4096  # of the finite hidden draws of one row
# An atom outweighs any density. Where there are both, a mass counts as a density that is e**200 times as large.
LOG_ATOM = 200.0
LOG_ATOM_NAME = "`log atom"  # of the constants that hold it; no name in a program has a backtick


@dataclass(frozen=True)
class Missingness:
    """The missing values that a likelihood integrates out. They are NaN in the rows."""

    patterns: frozenset[frozenset[str]] = frozenset({frozenset[str]()})  # the inputs that are missing in one row
    has_missing_targets: bool = False
    are_queries_fitted: bool = False  # whether the posterior is already conditional on the queries' inputs


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A row is a mixture over *components*: the settings of its hidden draws."""

    program: Program  # with its GPs written out
    processes: list[Process]
    observed: Node  # the leaf for the target's value
    log_weight: Node  # log p(component, inputs that are evidence | latents)
    distribution: SymbolicDistribution  # of the target within a component, at `observed`; no indicator censors it
    draw: Node  # the target within a component
    log_joint: Node  # log p(component, row | latents)
    log_row: Node  # log p(row | latents)
    terms: tuple[Term, ...]  # every distribution that `log_joint` is made of
    enumerated: list[Node]  # hidden draws that are summed exactly
    quadrature_latents: list[Node]  # hidden draws that are integrated by a rule
    is_likelihood_free: bool  # whether the target has no density of its own
    parts: tuple[Likelihood, ...] = ()  # where it combines several: the unweighted one of each missingness pattern
    missingness: Missingness = Missingness()
    series: Series | None = None  # where a row reads earlier rows

    @cached_property
    def has_ode(self) -> bool:
        return any(node.op == "ode" for node in self.program.nodes)

    pattern_root: Node | None = None  # equals `log_row` while that is only a choice among `missingness.patterns`

    @cached_property
    def residuals(self) -> list[Node]:
        return [residual for process in self.processes for residual in process.residuals]

    @cached_property
    def nodes(self) -> list[Node]:
        """What `log_row` needs for the observed rows, and the prior's factor."""
        return find_ancestors(
            [self.log_row, *filter(None, [self.program.prior_factor])], {*self.residuals, *self.enumerated}
        )

    @cached_property
    def is_tabulated(self) -> bool:
        """Whether it is a simulator of one scalar draw, whose rule starts with `SCORES` at a weight of 0."""
        return any(node.op == "knots" and node.attr for node in self.nodes)

    @cached_property
    def latents(self) -> list[Node]:
        """The draws that are inferred; a GP's weights come last."""
        fresh = {node for process in self.processes for node in process.fresh}
        found = [node for node in self.program.nodes if node.op == "latent" and node not in fresh]
        found += [node for node in (self.series.gap_latents if self.series else ()) if node not in found]
        found.sort(key=lambda node: node.order)
        return sorted(found, key=lambda node: any(node is process.weights for process in self.processes))


def derive_likelihood(program: Program) -> Likelihood:
    builder = Builder(program.source, program.nodes[-1].order + 1)
    program, processes = expand_processes(absorb_target_factor(program, builder), builder)
    if program.lag_leaves:
        return derive_series(program, processes, Gaps())
    return apply_weight(derive_unweighted(program, processes, builder), builder)


def derive_series(program: Program, processes: list[Process], gaps: Gaps) -> Likelihood:
    """Of a program whose GPs are written out. Its `log_row` is log p(row | earlier rows, latents)."""
    builder = Builder(program.source, program.nodes[-1].order + 1)
    program, series = expand_series(program, processes, builder, gaps)
    return replace(apply_weight(derive_unweighted(program, processes, builder), builder), series=series)


@functools.lru_cache(maxsize=4)
def use_filtered_rows(likelihood: Likelihood) -> Likelihood:
    """A copy whose `log_row` comes from the filter of the hidden states, where the row would integrate them again.

    It reads the columns from the history, and so cannot score other values.
    """
    node = next((node for node in likelihood.nodes if node.op == "filter_states"), None)
    if not node or node.attr.method == "kalman":
        return likelihood
    log_row = Builder(likelihood.program.source, likelihood.nodes[-1].order + 1).intern_node(
        "filter_rows", node.args, node.attr
    )
    return replace(
        likelihood, log_joint=log_row, log_row=log_row, terms=(), enumerated=[], quadrature_latents=[], parts=()
    )


def get_series(likelihood: Likelihood) -> Series:
    assert likelihood.series, "the program has no `previous`"
    return likelihood.series


@functools.lru_cache(maxsize=4)
def derive_conditional(likelihood: Likelihood) -> Likelihood:
    """That of one row of a series, whose `lagged` leaves are to be given. It has the same latents but the gaps'."""
    series = get_series(likelihood)
    builder = Builder(series.program.source, series.program.nodes[-1].order + 1)
    return derive_unweighted(series.program, series.processes, builder)


def derive_unweighted(program: Program, processes: list[Process], builder: Builder, part_index: int = 0) -> Likelihood:
    """Of a program whose GPs are written out. `part_index` is its index in `Likelihood.parts`."""
    deriver = DensityDeriver(builder)
    processes, target, factor, log_weights, terms, evidence = derive_evidence(program, processes, deriver)
    observed = builder.intern_node("observed", support=target.support)
    evidence |= deriver.find_draws(factor) if factor else frozenset()
    target = marginalize_draws(target, evidence, builder)
    builder.position = program.target.position
    distribution = deriver.derive(target, observed, evidence)
    simulated = any(not draw.support.integer for draw in distribution.atom_draws)
    if simulated and factor:
        problem = f"`{program.target_name}` has no density, so the row cannot have a factor"
        raise builder.make_error(
            problem, "Draw it from a distribution of its own, whose noise the factor does not read."
        )
    if simulated and target.support.integer:  # its quantiles are estimated as a continuous value's, and then floored
        jitter = builder.draw("draw", FAMILIES["Uniform"], [builder.constant(0), builder.constant(1)], (), "")
        target = builder.apply("+", target, jitter)

    used = (
        [target] if simulated else [distribution.cdf, *filter(None, (distribution.log_density, distribution.log_mass))]
    )
    hidden = sorted(
        frozenset().union(*map(deriver.find_draws, [*used, *log_weights, factor or observed])),
        key=lambda node: node.order,
    )
    enumerated, sampled = split_hidden(hidden, builder)
    terms += [term for draw in enumerated for term in deriver.derive_from_family(draw.attr, draw.args, draw).terms]
    log_weights += derive_component_weights(enumerated, sampled, builder, part_index)
    log_weight = functools.reduce(functools.partial(builder.apply, "+"), log_weights or [builder.constant(0)])
    if simulated:
        has_one_draw = len(log_weights) == 1 and [draw.shape for draw in hidden] == [()] and bool(sampled)
        distribution, target, log_weight = _derive_simulator(
            target, has_one_draw, observed, log_weight, builder, deriver
        )

    log_joint, target_terms = _get_log_prob(distribution, builder), distribution.terms
    if program.censoring:
        log_joint, target_terms = _derive_censored(distribution, program.censoring, builder)
    if isinstance(target.attr, CustomFamily):
        log_joint, target_terms = derive_custom_log_density(target, observed, deriver)
    if log_weights:
        log_joint = builder.apply("+", log_weight, log_joint)
    if factor:
        log_joint, log_weight = builder.apply("+", log_joint, factor), reweigh_components(log_weight, factor, deriver)
    log_row = builder.intern_node("mix", [log_joint]) if hidden else log_joint
    return Likelihood(
        program, processes, observed, log_weight, distribution, target, log_joint, log_row, (*terms, *target_terms),
        enumerated, sampled, simulated,
    )  # fmt: skip


def apply_weight(likelihood: Likelihood, builder: Builder) -> Likelihood:
    """Multiplies `log_row` by the program's weight. The components keep their responsibilities."""
    if not (weight := likelihood.program.weight):
        return likelihood
    apply = builder.apply
    log_joint = log_row = apply("*", weight, likelihood.log_row)
    if likelihood.log_row is not likelihood.log_joint:
        log_joint = apply("+", likelihood.log_joint, apply("*", apply("-", weight, 1), likelihood.log_row))
        log_row = builder.intern_node("mix", [log_joint])
    terms = tuple(replace(term, gate=apply("*", term.gate, weight)) for term in likelihood.terms)
    return replace(
        likelihood, log_joint=log_joint, log_row=log_row, terms=terms, parts=likelihood.parts or (likelihood,)
    )


def derive_evidence(
    program: Program, processes: list[Process], deriver: DensityDeriver
) -> tuple[list[Process], Node, Node | None, list[Node], list[Term], Draws]:
    """The processes, the target and the row's factor as functions of the columns, and `_derive_evidence`'s results."""
    mapped, modelled = _condition_on_inputs(program, deriver.builder)
    for process in processes:
        _verify_points(process, mapped, deriver.builder)
    processes = [
        replace(process, residuals=[*{*process.residuals, *(mapped.get(node, node) for node in process.residuals)}])
        for process in processes
    ]
    target = mapped[program.target]
    informative = {column: node for column, node in modelled.items() if column.attr not in program.covariates}
    factor = program.row_factor and mapped[program.row_factor]
    users = [target, *filter(None, [factor])]
    return processes, target, factor, *_derive_evidence(informative, users, deriver.builder, deriver)


def derive_component_weights(
    enumerated: list[Node], sampled: list[Node], builder: Builder, part_index: int
) -> list[Node]:
    """The terms of log p(component | latents)."""
    log_probs = [builder.intern_node("log_prob", [draw, *draw.args], draw.attr, draw.shape) for draw in enumerated]
    rule_weights = [builder.intern_node("rule_weight", attr=part_index)] if sampled else []
    return [_sum_items(builder, log_prob) for log_prob in log_probs] + rule_weights


def _condition_on_inputs(program: Program, builder: Builder) -> tuple[dict[Node, Node], dict[Node, Node]]:
    """The graph with a column in place of each modelled input, and for each such column how it is drawn."""
    random = find_descendants(program.nodes, [node for node in program.nodes if node.op in ("latent", "draw")])
    names = {node: name for name, node in program.inputs.items() if node in random}
    modelled: dict[Node, Node] = {}
    rewriter, multinomials = PrecisionRewriter(program, builder), MultinomialRewriter(program, names, builder)

    def replace_input(node: Node, copy: Node) -> Node:
        copy = multinomials.rewrite_node(node, rewriter.rewrite_node(node, copy))
        if node not in names:
            return copy
        leaf = builder.input(names[node], node.shape, node.support)
        modelled[leaf] = copy
        return leaf

    return rewrite(builder, program.nodes, replace_input), modelled


def _verify_points(process: Process, mapped: dict[Node, Node], builder: Builder) -> None:
    for point in process.points + process.indices:
        if point in mapped and any(node.op in ("latent", "draw") for node in find_ancestors([mapped[point]])):
            builder.position = point.position
            raise builder.make_error(
                f"the GP `{process.weights.name}` is called on a value that is not observed",
                "Call it on inputs, or on a function of inputs alone.",
            )


def _derive_evidence(
    informative: dict[Node, Node], users: list[Node], builder: Builder, deriver: DensityDeriver
) -> tuple[list[Node], list[Term], Draws]:
    """The log densities of the inputs that say something of latents or hidden draws, their terms and those draws."""
    log_weights: list[Node] = []
    terms: list[Term] = []
    for column, node in informative.items():
        builder.position = node.position
        parts = [(node, column)]
        if node.op == "stack":
            parts = [(item, builder.index(column, builder.constant(i))) for i, item in enumerate(node.args)]
        for index, (part, at) in enumerate(parts):
            others = [*users, *(n for n in informative.values() if n is not node)]
            others += [other for i, (other, _) in enumerate(parts) if i != index]
            distribution = deriver.derive(part, at, frozenset().union(*map(deriver.find_draws, others)))
            noiseless = not deriver.find_draws(part) and any(item.op == "latent" for item in find_ancestors([part]))
            if noiseless or any(not draw.support.integer for draw in distribution.atom_draws):
                raise builder.make_error(
                    f"the input `{column.attr}` is evidence, but it has no density to condition on",
                    "Draw it from a distribution of its own, and compute other values from the input itself.",
                )
            log_weights.append(_sum_items(builder, _get_log_prob(distribution, builder)))
            terms += distribution.terms
    return log_weights, terms, frozenset().union(*map(deriver.find_draws, informative.values()))


def split_hidden(hidden: list[Node], builder: Builder) -> tuple[list[Node], list[Node]]:
    enumerated = [draw for draw in hidden if draw.support.finite]
    log_combinations = sum(get_fixed_size(d.shape) * math.log(d.support.high - d.support.low + 1) for d in enumerated)
    if log_combinations > math.log(MAX_COMBINATIONS + 0.5):
        builder.position = enumerated[-1].position
        raise builder.make_error(
            f"the finite hidden draws of a row have more than the limit of {MAX_COMBINATIONS} combinations",
            "Use fewer of them, or draw their sum from one distribution, such as a Binomial.",
        )
    return enumerated, [draw for draw in hidden if not draw.support.finite]


def _derive_simulator(
    target: Node, has_one_draw: bool, observed: Node, log_weight: Node, builder: Builder, deriver: DensityDeriver
) -> tuple[SymbolicDistribution, Node, Node]:
    """The estimated distribution of the target, a draw from it, and the weights of the components that are left."""
    atom = _is_atom(target, builder, deriver)
    spread_weight = builder.apply("where", atom, -math.inf, log_weight)
    if observed.support.integer:
        knots = builder.intern_node("knots", [target, spread_weight], False, (len(SCORES),), target.support)
        draw = builder.apply("floor", builder.draw("draw", SIMULATED, [knots], (), target.name))
        distribution = deriver.apply_floor(lambda at: deriver.derive_from_family(SIMULATED, (knots,), at), observed)
    else:
        has_atoms = atom.op != "constant"
        # Next to an atom on a bound, the density is finite, and the identity serves better than a logarithm.
        link = SymbolicLink(builder, REAL if has_atoms else target.support)
        support = target.support if has_atoms else REAL
        arguments = [link.apply_forward(target), spread_weight]
        knots = builder.intern_node("knots", arguments, has_one_draw and not has_atoms, (len(SCORES),), support)
        draw = link.apply_inverse(builder.draw("draw", SIMULATED, [knots], (), target.name))
        distribution = link.derive_from_knots(knots, observed, deriver)
    if atom.op == "constant":
        return distribution, draw, builder.intern_node("mix", [log_weight])
    return (
        deriver.select(atom, deriver.build_point_mass(target, observed), distribution),
        builder.apply("where", atom, target, draw),
        log_weight,
    )


def _is_atom(node: Node, builder: Builder, deriver: DensityDeriver) -> Node:
    """Whether a simulation's value came from a branch or a bound that no continuous draw moves."""
    if all(draw.support.integer for draw in deriver.find_draws(node)):
        return builder.constant(1)
    if node.op == "where":
        return builder.apply("where", node.args[0], *(_is_atom(arg, builder, deriver) for arg in node.args[1:]))
    if node.op in ("max", "min"):
        selects_first = builder.apply(">=" if node.op == "max" else "<=", *node.args)
        return builder.apply("where", selects_first, *(_is_atom(arg, builder, deriver) for arg in node.args))
    if (
        node.op in ("+", "-", "*", "/", "**", "negate", "exp", "log", "sqrt", "abs")
        and len(deriver.find_draws(node)) < 50
    ):
        flags = [_is_atom(arg, builder, deriver) for arg in node.args]
        zeros = [flag for flag in flags if flag.op == "constant" and not flag.attr]
        flag = zeros[0] if zeros else builder.apply("and", flags[0], flags[-1])
        for arg in node.args if node.op == "*" else ():
            if is_sometimes_zero(arg) and deriver.find_draws(arg):
                flag = builder.apply("or", flag, builder.apply("==", arg, 0))
        return flag
    return builder.constant(0)


def _get_log_prob(distribution: SymbolicDistribution, builder: Builder) -> Node:
    if distribution.log_density and distribution.log_mass:
        offset = builder.create_node("constant", (), LOG_ATOM, (), REAL, LOG_ATOM_NAME)
        return builder.apply("logaddexp", distribution.log_density, builder.apply("+", distribution.log_mass, offset))
    return distribution.log_density or distribution.log_mass or builder.constant(-math.inf)


def _derive_censored(
    distribution: SymbolicDistribution, censoring: Censoring, builder: Builder
) -> tuple[Node, tuple[Term, ...]]:
    """The log likelihood of a target that may be only a bound, and its terms."""
    apply = builder.apply
    log_tail = distribution.log_sf if censoring.right else distribution.log_cdf
    # A bound that nearly every draw passes says nearly nothing.
    fraction = apply("where", censoring.indicator, apply("-", 1, apply("exp", log_tail)), 1)
    terms = tuple(replace(term, gate=apply("*", term.gate, fraction)) for term in distribution.terms)
    return apply("where", censoring.indicator, log_tail, _get_log_prob(distribution, builder)), terms


def _sum_items(builder: Builder, node: Node) -> Node:
    while node.shape:
        node = builder.intern_node("sum", [node], shape=node.shape[:-1])
    return node
