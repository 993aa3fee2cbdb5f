"""Importance weights that turn particles of the full posterior into particles of each leave-one-out posterior."""

from functools import cached_property

import numpy as np

from ppl_pfn.interpreter.evaluator import Values
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.pareto import MAX_PARETO_K, estimate_pareto_k
from ppl_pfn.predictive.row_subsets import RowSubsetEvaluator
from ppl_pfn.samplers.weights import compute_kish_ess
from ppl_pfn.targets.marginalized import MarginalizedTarget
from ppl_pfn.targets.posterior import Posterior

MIN_LOO_ESS_FRACTION = 0.25  # of the full posterior's ESS that the weights must retain
MAX_TESTED_ESS_FRACTION = 0.8  # above this the weights are so even that Pareto k measures only noise
MIN_PARETO_SAMPLE_SIZE = 100


def find_unreliable_weights(log_ratios: Array) -> Array:
    """(row,): whether the ESS or the Pareto k of `log_ratios` (row, equally weighted particle) rules them out."""
    ess_fractions = compute_kish_ess(log_ratios) / log_ratios.shape[1]
    is_unreliable = ~(ess_fractions >= MIN_LOO_ESS_FRACTION)
    is_tested = ~is_unreliable & (ess_fractions < MAX_TESTED_ESS_FRACTION)
    if is_tested.any() and log_ratios.shape[1] >= MIN_PARETO_SAMPLE_SIZE:
        is_unreliable[is_tested] = estimate_pareto_k(log_ratios[is_tested]) > MAX_PARETO_K
    return is_unreliable


class LooReweighter:
    """Divides each particle's weight by the row's likelihood.

    Such weights have infinite variance where one row alone informs a latent. So where the Gaussian block is
    marginalised, the row's linear predictor is mapped onto its cavity distribution, and only the rest is reweighted.
    """

    def __init__(self, posterior: Posterior, marginalized: MarginalizedTarget | None, positions: Array) -> None:
        self._posterior, self._marginalized, self._positions = posterior, marginalized, positions
        self._evaluator = RowSubsetEvaluator(posterior, positions)

    def compute_loo_weights(self, row_indices: Array) -> tuple[Array, Values]:
        """The log importance ratios (particle, row), and the node values that replace the particles' own."""
        full = self._posterior
        values = self._evaluator.evaluate(full.rows.take(row_indices))
        log_ratios = -np.broadcast_to(values[full.likelihood.log_row][0], (len(self._positions), len(row_indices)))
        overrides = {}
        if self._marginalized:
            node = self._marginalized.block.predictor
            distinct_indices, moments = self._cavities
            mean, variance, cavity_mean, cavity_variance = moments[:, :, row_indices][:, distinct_indices]
            with np.errstate(all="ignore"):
                score = np.where(variance > 0, (values[node][0] - mean) / np.sqrt(variance), 0.0)
                cavity_score = (values[node][0] - cavity_mean) / np.sqrt(cavity_variance)
                correction = 0.5 * (cavity_score**2 - score**2 + np.log(cavity_variance / variance))
                log_ratios = log_ratios + np.where(variance > 0, correction, 0.0)
                overrides[node] = (cavity_mean + np.sqrt(cavity_variance) * score)[None]
        return np.where(np.isfinite(log_ratios), log_ratios, -np.inf), overrides

    @cached_property
    def _cavities(self) -> tuple[Array, Array]:
        assert self._marginalized is not None
        hyperparameters = self._positions[:, self._marginalized.hyperparameter_indices]
        distinct, distinct_indices = np.unique(hyperparameters, axis=0, return_inverse=True)
        return distinct_indices.ravel(), self._marginalized.compute_cavities(distinct)
