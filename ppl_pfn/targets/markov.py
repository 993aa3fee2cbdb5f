"""The posterior of a program with finite hidden states."""

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import Likelihood, use_filtered_rows
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.arrowhead import BlockArrowheadMatrix
from ppl_pfn.targets.posterior import Posterior, Resolution

MIN_ROWS_PER_SEED = 8  # with fewer, the outer product of the rows' scores is too noisy
MAX_SCORE_FRACTION = 0.1  # of a score's sum of squares that its mean may make up, near a mode


class MarkovPosterior(Posterior):
    """Its graph is a mixture in each row, which the mode search reads. Its values come from the filter alone.

    A mixture's Fisher information counts the states as known, which makes steps short and proposals narrow. Near a
    mode, the outer product of the rows' scores replaces it.
    """

    def __init__(self, likelihood: Likelihood, rows: Rows, resolution: Resolution) -> None:
        super().__init__(likelihood, rows, resolution)
        self._filtered = Posterior(use_filtered_rows(likelihood), rows, resolution, self.layout)
        self.cost = self._filtered.cost

    @property
    def has_many_rows(self) -> bool:
        return len(self.rows) >= MIN_ROWS_PER_SEED * len(self.sparsity.seed_vectors)

    def compute_log_likelihood(self, positions: Array) -> Array:
        return self.symmetry.mask_unsorted(positions, self._filtered.compute_log_likelihood(positions))

    def compute_value_and_grad(self, positions: Array) -> tuple[Array, Array]:
        totals, gradient = self._filtered.compute_value_and_grad(positions)
        return self.symmetry.mask_unsorted(positions, totals), gradient

    def compute_fisher(self, positions: Array) -> BlockArrowheadMatrix:
        return super().compute_fisher(positions) if self.prior_factor else self.compute_value_grad_fisher(positions)[2]

    def compute_value_grad_fisher(
        self, positions: Array, scales: Array | None = None
    ) -> tuple[Array, Array, BlockArrowheadMatrix]:
        if self.prior_factor or not self.has_many_rows:
            return super().compute_value_grad_fisher(positions)
        totals, gradient, fisher = self._filtered.compute_value_grad_fisher(positions)
        with np.errstate(all="ignore"):
            is_far = (gradient**2 > MAX_SCORE_FRACTION * len(self.rows) * (1 + fisher.get_diagonal())).any(axis=1)
        if is_far.any():
            fisher[is_far] = super().compute_fisher(positions[is_far])
        return self.symmetry.mask_unsorted(positions, totals), gradient, fisher
