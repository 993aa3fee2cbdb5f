"""The likelihood of rows that lack drawn columns.

Each missingness pattern has a likelihood of its own, in which the missing inputs are hidden draws: they are integrated
in closed form where one exists, and else by quadrature. A row selects its pattern by where it holds NaN.
"""

import functools
from dataclasses import replace

from ppl_pfn.density.gaussian_process import Process
from ppl_pfn.density.likelihood import Likelihood, Missingness, apply_weight, derive_unweighted
from ppl_pfn.density.symbolic import DistributionAlgebra, Term
from ppl_pfn.language.builder import Builder
from ppl_pfn.language.covariates import hide_inputs
from ppl_pfn.language.graph import Node
from ppl_pfn.language.program import Program
from ppl_pfn.language.source import format_names

MAX_CACHED_PATTERNS = 128


@functools.lru_cache(maxsize=8)
def derive_with_missingness(
    likelihood: Likelihood, missingness: Missingness, scores_covariates: bool = False
) -> Likelihood:
    """It has the latent nodes of `likelihood`, so the two share particles.

    With `scores_covariates`, it includes the constant density of the inputs that are drawn only to simulate.
    """
    program = likelihood.program
    builder = Builder(program.source, program.nodes[-1].order + 1)
    apply, observed = builder.apply, builder.intern_node("observed", support=program.target.support)
    patterns = sorted(missingness.patterns, key=sorted)
    is_missing = {name: _test_missing(program, name, builder) for name in sorted(frozenset().union(*patterns))}
    parts = [
        _derive_part(likelihood, pattern, builder, index, scores_covariates) for index, pattern in enumerate(patterns)
    ]
    has_components = any(part.enumerated or part.quadrature_latents for part in parts)
    tests, log_weights, log_joints, terms = [], [], [], list[Term]()
    for index, (pattern, part) in enumerate(zip(patterns, parts, strict=True)):
        matches = [test if name in pattern else apply("not", test) for name, test in is_missing.items()]
        tests.append(functools.reduce(functools.partial(apply, "and"), matches, builder.constant(1)))
        log_weight, log_joint, target_test = part.log_weight, part.log_joint, tests[-1]
        if missingness.has_missing_targets:
            has_target = apply("==", observed, observed)
            log_joint, target_test = (
                apply("where", has_target, log_joint, log_weight),
                apply("and", tests[-1], has_target),
            )
        if has_components and not part.quadrature_latents and len(parts) > 1:
            rule_weight = builder.intern_node("rule_weight", attr=index)
            log_weight, log_joint = apply("+", log_weight, rule_weight), apply("+", log_joint, rule_weight)
        log_weights.append(log_weight)
        log_joints.append(log_joint)
        first_target_term = len(part.terms) - len(part.distribution.terms)
        terms += [
            replace(term, gate=apply("where", tests[-1] if position < first_target_term else target_test, term.gate, 0))
            for position, term in enumerate(part.terms)
        ]

    def select(nodes: list[Node]) -> Node:
        pairs = zip(tests[1:], nodes[1:], strict=True)
        return functools.reduce(lambda other, pair: apply("where", *pair, other), pairs, nodes[0])

    distribution, algebra = parts[0].distribution, DistributionAlgebra(builder)
    for test, part in zip(tests[1:], parts[1:], strict=True):
        distribution = algebra.select(test, part.distribution, distribution)
    log_weight, log_joint = select(log_weights), select(log_joints)
    if missingness.are_queries_fitted:
        log_weight = apply("-", log_weight, builder.intern_node("mix", [log_weight]))
    processes = [
        replace(process, residuals=[*{node for part in parts for node in part.processes[index].residuals}])
        for index, process in enumerate(likelihood.processes)
    ]
    merged = Likelihood(
        program, processes, observed, log_weight, distribution, select([part.draw for part in parts]), log_joint,
        builder.intern_node("mix", [log_joint]) if has_components else log_joint, tuple(terms),
        [draw for part in parts for draw in part.enumerated],
        [draw for part in parts for draw in part.quadrature_latents],
        parts[0].is_likelihood_free, tuple(parts), missingness, likelihood.series,
    )  # fmt: skip
    merged = apply_weight(merged, builder)
    return merged if scores_covariates or len(parts) == 1 else replace(merged, pattern_root=merged.log_row)


@functools.lru_cache(maxsize=MAX_CACHED_PATTERNS)
def derive_for_pattern(likelihood: Likelihood, pattern: frozenset[str]) -> Likelihood:
    """That of only the rows which lack the inputs `pattern`."""
    return derive_with_missingness.__wrapped__(
        likelihood, replace(likelihood.missingness, patterns=frozenset([pattern]))
    )


def hide_missing_inputs(
    program: Program, processes: list[Process], names: frozenset[str], builder: Builder
) -> tuple[Program, list[Process]]:
    """`hide_inputs`, with the processes of the copy."""
    hidden, copies = hide_inputs(program, names, builder)
    return hidden, [
        replace(
            process,
            points=[copies.get(node, node) for node in process.points],
            indices=[copies.get(node, node) for node in process.indices],
            residuals=[copies.get(node, node) for node in process.residuals],
        )
        for process in processes
    ]


def _derive_part(
    likelihood: Likelihood, pattern: frozenset[str], builder: Builder, index: int, scores_covariates: bool
) -> Likelihood:
    program, processes = likelihood.program, likelihood.processes
    if pattern:
        program, processes = hide_missing_inputs(program, processes, pattern, builder)
    program = replace(program, covariates=frozenset()) if scores_covariates else program
    part = derive_unweighted(program, processes, builder, index)
    if pattern and (part.is_likelihood_free or likelihood.is_likelihood_free):
        raise program.source.make_error(
            program.target.position,
            f"`{program.target_name}` has no density, so {format_names(sorted(pattern))} cannot be integrated out",
            "Draw it from a distribution of its own, or fill in the missing values.",
        )
    return part


def _test_missing(program: Program, name: str, builder: Builder) -> Node:
    """A vector is missing as a whole, so only its first item is tested."""
    value = builder.input(name, program.inputs[name].shape, program.inputs[name].support)
    value = builder.index(value, builder.constant(0)) if value.shape else value
    return builder.apply("!=", value, value)
