"""Combiners set the mixture weights of the samplers, and offsets of the bins' logits."""

from typing import Protocol

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.binning import Binned
from ppl_pfn.samplers.weights import normalize_log_weights

ESS_EXPONENT = 3.0  # fitted on generated programs


class Combiner(Protocol):
    def combine(self, binned: Binned, queries: Rows, left_out: bool) -> tuple[Array, Array]:
        """The mixture weights (source, query) and the bin logit offsets (bin, query)."""


class AmortizedCombiner:
    """For effort 0: a source's weight is a power of its ESS."""

    def combine(self, binned: Binned, queries: Rows, left_out: bool) -> tuple[Array, Array]:
        return normalize_log_weights(ESS_EXPONENT * np.log(binned.ess + 1e-3).T).T, np.zeros(binned.pooled.shape)
