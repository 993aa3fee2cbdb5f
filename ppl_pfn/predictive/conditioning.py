"""A row's target given its inputs, where the program models some inputs as evidence.

ArviZ and the predictive checks look at one observed variable, so they need p(target | inputs, latents), not the joint.
"""

from dataclasses import replace

import numpy as np

from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.interpreter.row_weights import compute_row_weights
from ppl_pfn.interpreter.simulation import run_forward
from ppl_pfn.language.builder import Builder
from ppl_pfn.language.covariates import is_covariate
from ppl_pfn.language.graph import find_ancestors
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array, get_chunk_slices
from ppl_pfn.targets.posterior import Posterior


def compute_target_log_likelihood(posterior: Posterior, positions: Array) -> Array:
    """Return (draw, row) log p(target | inputs, latents)."""
    joint = posterior.compute_row_log_likelihood(positions)
    if not _has_evidence_inputs(posterior.likelihood.program):
        return joint
    with np.errstate(invalid="ignore"):
        weights = compute_row_weights(posterior.likelihood.program, posterior.rows)
        conditional = joint - weights * _build_input_posterior(posterior).compute_row_log_likelihood(positions)
    return np.where(conditional < np.inf, conditional, -np.inf)


def sample_targets(posterior: Posterior, positions: Array, rng: np.random.Generator) -> Array:
    """Return (draw, row) new targets at the inputs of `posterior.rows`."""
    likelihood, layout, rows = posterior.likelihood, posterior.layout, posterior.rows
    if not _has_evidence_inputs(likelihood.program) and not any(likelihood.missingness.patterns):
        return run_forward(layout, positions, {"": likelihood.program.target}, rows, rng)[""]
    # The inputs weight the quadrature nodes of the local latents that they share with the target.
    inputs = _build_input_posterior(posterior)
    targets = np.empty((len(positions), len(rows)))
    for chunk in get_chunk_slices(len(positions), inputs.quadrature_rule.count * len(rows)):
        evaluator, values = inputs.evaluate(positions[chunk])
        shape = (len(values[likelihood.log_weight]), *targets[chunk].shape)
        nodes = find_ancestors([likelihood.draw], values)
        noise = {
            node: rng.standard_normal((*layout.get_shape(node), 1, *shape[1:])) for node in nodes if node.op == "draw"
        }
        known = values | layout.get_leaf_values(nodes, rows)
        draws = Evaluator({**noise, **evaluator.noise}).run(nodes, known)[likelihood.draw]
        log_weights = np.nan_to_num(values[likelihood.log_weight], nan=-np.inf)
        selected = (log_weights + rng.gumbel(size=shape)).argmax(axis=0)
        targets[chunk] = np.take_along_axis(np.broadcast_to(draws, shape), selected[None], axis=0)[0]
    return np.floor(targets) if likelihood.program.target.support.integer else targets


def _has_evidence_inputs(program: Program) -> bool:
    if program.row_factor and any(node.op == "draw" for node in find_ancestors([program.row_factor])):
        return True
    return any(name not in program.covariates and not is_covariate(node) for name, node in program.inputs.items())


def _build_input_posterior(posterior: Posterior) -> Posterior:
    """Return `posterior` with log p(inputs | latents) as the log likelihood of a row."""
    likelihood = posterior.likelihood
    builder = Builder(likelihood.program.source, max(likelihood.log_row.order, likelihood.draw.order) + 1)
    log_row = builder.intern_node("mix", [likelihood.log_weight])
    marginal = replace(likelihood, log_joint=likelihood.log_weight, log_row=log_row, terms=())
    return Posterior(marginal, posterior.rows, posterior.resolution, posterior.layout)
