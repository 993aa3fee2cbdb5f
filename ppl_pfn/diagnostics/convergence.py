"""Diagnostics of a sampling result as a whole. A failure here makes every answer from it unreliable."""

import numpy as np

from ppl_pfn.diagnostics.thresholds import DiagnosticThresholds
from ppl_pfn.numerics.arrowhead import PrecisionCholesky
from ppl_pfn.samplers.base import CHAIN_STRATEGY_NAME
from ppl_pfn.samplers.selection import REPLICATE_NAMES, SamplingResult
from ppl_pfn.samplers.weights import resample_systematic

MAX_SCORE_STATISTIC = 30.0


def diagnose_sampling(sampling: SamplingResult, thresholds: DiagnosticThresholds, rng: np.random.Generator) -> str:
    """The failure reason, or an empty string."""
    particle_sets = sampling.particle_sets.values()
    if sampling.is_over_work_limit:
        return f"sampling reached the work limit of effort {sampling.effort}"
    if not all(particles.is_complete for particles in particle_sets):
        if sampling.strategy == CHAIN_STRATEGY_NAME:
            return "the Markov chains disagree or diverge, as where the posterior has several modes or a narrow funnel"
        return "tempered SMC did not reach the posterior"
    best, *others = sorted((particles.log_evidence for particles in particle_sets), reverse=True)
    if others and not best - others[0] < thresholds.max_evidence_gap:
        return "independent samplers disagree on the evidence, so the posterior has modes that are easy to miss"
    if _compute_score_statistic(sampling, rng) > MAX_SCORE_STATISTIC:
        return "the particles have not converged: the gradient of the log posterior is too large"
    if (error := sampling.discretization_error) > thresholds.max_discretization_error:
        subject = "a row's local latents" if sampling.posterior.likelihood.quadrature_latents else "the GP"
        subject = "the hidden states" if sampling.posterior.states else subject
        return f"{subject} cannot be integrated finely enough (the log likelihood is uncertain by {error:.2g})"
    return ""


def _compute_score_statistic(sampling: SamplingResult, rng: np.random.Generator) -> float:
    """The squared gradient for each latent, in units of the local Fisher information: about 1 in any posterior.

    It detects replicates that agree only because all have stalled in the same way.
    """
    posterior, particles = sampling.posterior, sampling.particle_sets.get(REPLICATE_NAMES[0])
    if particles is None or posterior.structure.discontinuous_latents or posterior.likelihood.quadrature_latents:
        return 0.0
    if sampling.strategy == CHAIN_STRATEGY_NAME:
        return 0.0  # stalled chains fail their own diagnostics
    if posterior.likelihood.processes and sampling.marginalized and sampling.marginalized.block.is_exact:
        return 0.0  # the weights are exact draws, and their Fisher information would cost a quarter of the fit
    positions = particles.positions[resample_systematic(particles.weights, 5, rng)]
    with np.errstate(all="ignore"):
        gradient = posterior.compute_value_and_grad(positions)[1] - positions
        whitened = PrecisionCholesky(posterior.compute_fisher(positions)).whiten_gradient(gradient[:, None])
        return float(np.median((whitened**2).sum(axis=(1, 2)))) / (posterior.dimension + 5)
