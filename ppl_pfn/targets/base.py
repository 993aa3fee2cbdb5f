"""What a sampler may call. Positions have the axes (particle, dimension) and a standard normal prior.

Each method is a pure function of its arguments, and a particle's result does not depend on the rest of its batch.
"""

from typing import Protocol

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.arrowhead import BlockArrowheadMatrix
from ppl_pfn.targets.symmetry import Symmetry


class Target(Protocol):
    dimension: int
    symmetry: Symmetry  # the log likelihood is below LOG_ZERO_THRESHOLD at positions that are not sorted

    @property
    def cost(self) -> float:
        """The approximate number of array elements that one particle takes. Unlike a time, it is reproducible."""

    def compute_log_likelihood(self, positions: Array) -> Array: ...


class DifferentiableTarget(Target, Protocol):
    def compute_value_grad_fisher(
        self, positions: Array, scales: Array | None = None
    ) -> tuple[Array, Array, BlockArrowheadMatrix]:
        """The log likelihood, its gradient and the Fisher information.

        `scales` (particle, dimension) estimates the posterior's conditional sds, for targets that need a step size.
        """


class MarginalTarget(Target, Protocol):
    """The likelihood of the hyperparameters, with a block of the latents integrated out."""

    hyperparameter_indices: Array
    block_indices: Array

    def sample_conditional(self, positions: Array, noise: Array) -> tuple[Array, Array]:
        """Complete positions and their log importance weights, from standard normal noise (particle, draw, block)."""
