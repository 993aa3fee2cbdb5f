"""A row's `factor` in its likelihood. It weighs the target and the hidden draws, but is no query's evidence."""

from dataclasses import replace

from ppl_pfn.density.custom_family import CustomFamily
from ppl_pfn.density.symbolic import DistributionAlgebra, Term
from ppl_pfn.language.builder import Builder
from ppl_pfn.language.functions import ELEMENTWISE, VECTOR
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants
from ppl_pfn.language.program import Program
from ppl_pfn.language.rewrite import rewrite


def absorb_target_factor(program: Program, builder: Builder) -> Program:
    """Where the factor reads the target, the target becomes a draw of a `CustomFamily`, and the factor 0."""
    factor, target = program.row_factor, program.target
    if not factor or target not in (nodes := find_ancestors([factor])):
        return program
    builder.position = factor.position
    if target.op != "draw" or program.censoring:
        raise builder.make_error(
            f"this factor reads the target `{program.target_name}`, which is not a plain draw",
            "Draw it from one distribution, with no transform or censoring, and put the rest into the factor.",
        )
    dependent = find_descendants(nodes, [target])
    steps = [node for node in nodes if node in dependent and node is not target]
    for node in steps:
        if node.op not in (*ELEMENTWISE, *VECTOR, "stack", "index", "matmul"):
            builder.position = node.position
            problem = f"a factor cannot read the target `{program.target_name}` through this value"
            raise builder.make_error(
                problem, "Compute the factor from the target with arithmetic and built-in functions."
            )
    operands = list(dict.fromkeys(arg for node in steps for arg in node.args if arg not in dependent))
    family = CustomFamily(target, steps, operands)
    draw = builder.create_node("draw", [*target.args, *operands], family, (), target.support, target.name)
    draw, program = replace(draw, position=target.position), replace(program, row_factor=builder.constant(0))
    return program.with_nodes(rewrite(builder, program.nodes, lambda node, copy: draw if node is target else copy))


def derive_custom_log_density(
    draw: Node, observed: Node, algebra: DistributionAlgebra
) -> tuple[Node, tuple[Term, ...]]:
    """The base distribution's log density plus the factor, not normalised; and the base distribution's terms."""
    family, builder = draw.attr, algebra.builder
    if hidden := algebra.find_draws(draw) - {draw}:
        raise builder.make_error(
            f"a factor reads `{draw.name}`, so neither can depend on `{min(node.name for node in hidden)}`, "
            "which is hidden or missing",
            "Sum over its values inside the factor, with `logsumexp`, or fill in the missing values.",
        )
    count = len(family.base.parameters)
    base = algebra.derive_from_family(family.base, draw.args[:count], observed)
    mapped = {family.variable: observed, **dict(zip(family.operands, draw.args[count:], strict=True))}
    for node in family.steps:
        mapped[node] = builder.create_node(
            node.op, [mapped[arg] for arg in node.args], node.attr, node.shape, node.support
        )
    log_prob = base.log_density or base.log_mass
    assert log_prob
    return builder.apply("+", log_prob, mapped[family.steps[-1]]), base.terms


def reweigh_components(log_weight: Node, factor: Node | None, algebra: DistributionAlgebra) -> Node:
    """The components' log weights with `factor` added, scaled to their former total."""
    if not factor or not algebra.find_draws(factor):
        return log_weight
    builder = algebra.builder
    weighted = builder.apply("+", log_weight, factor)
    return builder.apply(
        "+", weighted, builder.apply("-", *(builder.intern_node("mix", [n]) for n in (log_weight, weighted)))
    )
