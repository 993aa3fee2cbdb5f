"""The log marginal likelihood of a fit's rows."""

from dataclasses import replace

import numpy as np

from ppl_pfn.density.likelihood import LOG_ATOM, LOG_ATOM_NAME, Likelihood
from ppl_pfn.density.missing_values import derive_with_missingness
from ppl_pfn.errors import DataError, OptionError
from ppl_pfn.inference.draws import select_result
from ppl_pfn.inference.escalation import Escalation
from ppl_pfn.inference.options import EFFORTS
from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.language.graph import find_descendants
from ppl_pfn.language.source import format_names
from ppl_pfn.numerics.arrays import LOG_ZERO_THRESHOLD, Array
from ppl_pfn.predictive.posterior_draws import pool_particles
from ppl_pfn.samplers.weights import log_mean_exp
from ppl_pfn.targets.posterior import Posterior

TARGET_ERROR, MAX_ERROR = 0.08, 0.3  # standard errors, in nats
REPLICATE_COUNTS = (3, 6)  # of independent results at one effort


def estimate_log_evidence(escalation: Escalation) -> tuple[float, str]:
    """The estimate, and a failure reason or an empty string. Its error comes from independent replicates."""
    likelihood = escalation.likelihood
    if likelihood.is_likelihood_free:
        raise OptionError(
            f"`{likelihood.program.target_name}` is simulated and has no density, so there is no evidence"
        )
    if not len(escalation.rows):
        return 0.0, ""
    log_evidence, failure_reason = _estimate_log_integral(escalation)
    if likelihood.program.prior_factor:  # the prior is normalised too
        log_normalizer, prior_reason = _estimate_log_integral(escalation.refit(escalation.rows.take(slice(0))))
        return log_evidence - log_normalizer, failure_reason or prior_reason
    return log_evidence, failure_reason


def _estimate_log_integral(escalation: Escalation) -> tuple[float, str]:
    likelihood, options = escalation.likelihood, escalation.options
    if options.engine == "nuts":  # its draws do not give the evidence
        escalation = Escalation(likelihood, escalation.rows, replace(options, engine="particles", effort="auto"), None)
    for effort in EFFORTS[select_result(escalation).sampling.effort :]:
        result = escalation.get_result(effort)
        for count in REPLICATE_COUNTS:
            replicates = [result.sampling, *filter(None, map(result.get_replicate, range(1, count)))]
            estimates = np.array([pool_particles([sampling]).log_evidence for sampling in replicates])
            error = estimates.std(ddof=1) / np.sqrt(len(estimates)) if len(estimates) > 1 else np.inf
            if error < TARGET_ERROR:
                break
        if error < 2 * TARGET_ERROR and not result.failure_reason:
            break
    position = result.pooled.positions[[result.pooled.weights.argmax()]]
    log_evidence = float(log_mean_exp(estimates)) + _compute_constant(result.sampling.posterior, position)
    imprecise = "" if error < MAX_ERROR else f"its standard error {error:.2g} is above {MAX_ERROR:g}"
    return log_evidence, result.failure_reason or imprecise


def _compute_constant(posterior: Posterior, position: Array) -> float:
    """What the samplers' log likelihood lacks: the density of the covariates, less the offset of each atom."""
    likelihood, program = posterior.likelihood, posterior.likelihood.program
    has_constant = program.covariates or any(node.name == LOG_ATOM_NAME for node in likelihood.nodes)
    if not has_constant or not len(posterior.rows):
        return 0.0
    complete = derive_with_missingness(likelihood, likelihood.missingness, scores_covariates=True)
    full = Posterior(complete, posterior.rows, posterior.resolution, posterior.layout)
    difference = float((full.compute_log_likelihood(position) - posterior.compute_log_likelihood(position))[0])
    if difference < LOG_ZERO_THRESHOLD:
        raise DataError(
            f"{posterior.rows.origin}: the evidence is 0, since a value of {format_names(sorted(program.covariates))} "
            "lies outside the distribution that it is drawn from. To condition on a column, declare it with `input`."
        )
    return difference - LOG_ATOM * _count_atoms(complete, full, position)


def _count_atoms(likelihood: Likelihood, posterior: Posterior, position: Array) -> float:
    """The derivative of the log likelihood by the offset: the weighted number of values that lie on an atom."""
    evaluator, values = posterior.evaluate(position)
    raised = {node: np.full((1, 1, 1), LOG_ATOM + 1) for node in likelihood.nodes if node.name == LOG_ATOM_NAME}
    dependent = find_descendants(likelihood.nodes, raised)
    known = {node: value for node, value in values.items() if node not in dependent} | raised
    changes = Evaluator(evaluator.noise).run(likelihood.nodes, known)[likelihood.log_row] - values[likelihood.log_row]
    return float(np.broadcast_to(changes, (1, 1, len(posterior.rows))).sum())
