"""Says why a program gives one row no probability, or one query no distribution."""

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import Likelihood
from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.language.graph import find_ancestors, find_descendants
from ppl_pfn.language.source import format_names
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.targets.posterior import Posterior

_INVALID = "make a parameter invalid, as a negative scale or the logarithm of zero would."
_UNSOLVED = (
    " Or `solve_ode` does not reach this time: the solution diverges, its derivative is undefined, "
    "or it needs too many steps."
)


def describe_invalid_query(likelihood: Likelihood, row: Rows) -> str:
    reason = _describe_invalid_index(likelihood, row)
    problem = f"{likelihood.program.source.name} gives no distribution for these inputs."
    return f"{problem} {reason or f'They {_INVALID}'}{_UNSOLVED * likelihood.has_ode}"


def describe_impossible_row(posterior: Posterior, positions: Array) -> tuple[str, str]:
    """What the program cannot produce, and why. The posterior has one row, which is impossible at all `positions`."""
    likelihood, row = posterior.likelihood, posterior.rows
    program = likelihood.program
    target = f"{program.target_name} = {row.target[0]:.15g} with this row's inputs"
    if reason := _describe_invalid_index(likelihood, row):
        return target, reason
    log_weight = posterior.evaluate(positions)[1].get(likelihood.log_weight)
    upstream_inputs = [node.attr for node in find_ancestors([likelihood.log_weight]) if node.op == "input"]
    drawn = [name for name in upstream_inputs if program.inputs[name].op != "input" and name not in program.covariates]
    if drawn and log_weight is not None and not np.isfinite(log_weight).any():
        return (
            f"this row's {format_names(drawn)}",
            "An input that depends on a latent must lie inside its distribution's support: "
            "a Dirichlet's shares, for one, are above 0 and sum to 1.",
        )
    if not likelihood.distribution.terms and program.target in find_descendants(program.nodes, likelihood.latents):
        name = program.target_name
        return target, (
            f"`{name}` has no noise of its own, so the latents would have to match it exactly. "
            f"Draw it, as in `{name} ~ Normal(..., sigma)`."
        )
    reason = f"The value may lie outside its distribution's support or on its edge, or the inputs may {_INVALID}"
    return target, reason + _UNSOLVED * likelihood.has_ode


def _describe_invalid_index(likelihood: Likelihood, row: Rows) -> str:
    """Names the first index that the row's inputs put out of range, if there is one."""
    for node in likelihood.nodes:
        if node.op != "index" or not isinstance(size := node.args[0].shape[0], int):
            continue
        nodes = find_ancestors([node.args[1]])
        if any(item.op in ("latent", "draw") for item in nodes):
            continue
        leaves = ParameterLayout.without_inducing_points(likelihood, row).get_leaf_values(nodes, row)
        index = Evaluator().run(nodes, leaves)[node.args[1]].item()
        if index not in range(size):
            location = f"{likelihood.program.source.name}:{node.position.line}"
            return f"An index at {location} comes to {index:g}, but must be a whole number from 0 to {size - 1}."
    return ""
