"""The graph of any scalar of a row, or of its expectation, given some of the row's columns."""

import functools
from dataclasses import replace

from ppl_pfn.density.expectation import substitute_means
from ppl_pfn.density.factors import reweigh_components
from ppl_pfn.density.inversion import DensityDeriver
from ppl_pfn.density.likelihood import Likelihood, derive_component_weights, derive_evidence, split_hidden
from ppl_pfn.density.marginalization import marginalize_draws
from ppl_pfn.density.missing_values import hide_missing_inputs
from ppl_pfn.language.builder import Builder
from ppl_pfn.language.graph import Node


@functools.lru_cache(maxsize=16)
def derive_row_value(likelihood: Likelihood, value: Node, missing: frozenset[str], is_expected: bool) -> Likelihood:
    """Its `draw` is `value`, and its `log_row` is the log density of the columns that are not `missing`.

    The components cover the hidden draws that those columns inform. With `is_expected` they cover all that remain, so
    the weighted mean of `draw` is the expectation.
    """
    program = likelihood.program
    builder = Builder(program.source, program.nodes[-1].order + 1)
    columns = {**program.inputs, program.target_name: program.target}
    program = replace(program, inputs=columns, target=value, censoring=None, weight=None)
    program, processes = hide_missing_inputs(program, likelihood.processes, missing, builder)
    deriver = DensityDeriver(builder)
    processes, value, factor, log_weights, _, _ = derive_evidence(program, processes, deriver)
    hidden = frozenset().union(*map(deriver.find_draws, [*log_weights, *filter(None, [factor])]))
    if is_expected:
        value = substitute_means(value, hidden, builder)
        value = substitute_means(marginalize_draws(value, hidden, builder), hidden, builder)
        hidden |= deriver.find_draws(value)
    enumerated, sampled = split_hidden(sorted(hidden, key=lambda node: node.order), builder)
    log_weights += derive_component_weights(enumerated, sampled, builder, 0)
    log_weight = functools.reduce(functools.partial(builder.apply, "+"), log_weights, builder.constant(0))
    log_weight = reweigh_components(log_weight, factor, deriver)
    observed = builder.intern_node("observed", support=value.support)
    return Likelihood(
        program, processes, observed, log_weight, deriver.build_point_mass(value, observed), value, log_weight,
        builder.intern_node("mix", [log_weight]), (), enumerated, sampled, is_likelihood_free=False,
    )  # fmt: skip
