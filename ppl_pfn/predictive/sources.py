"""The predictives that are pooled into an answer."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.samplers.base import IMPORTANCE_NAME, PRIOR_NAME, REPLICATE_NAMES

PROPOSAL_NAME = "proposal"  # draws that the network chose, with their exact importance weights
TEMPERED_NAME = "softened"  # the draws of effort 0, with tempered weights
DIRECT_NAME = "network"  # the network's own predictive
# The name under which `Diagnostics.runs` reports each source.
SAMPLER_NAMES = {name: name for name in (PRIOR_NAME, PROPOSAL_NAME, TEMPERED_NAME, DIRECT_NAME, IMPORTANCE_NAME)}
SAMPLER_NAMES |= dict.fromkeys(REPLICATE_NAMES, "island")


class Predictor(Protocol):
    """A weighted mixture for each query. The methods take values (point, query)."""

    @property
    def particle_weights(self) -> Array:
        """(particle, query)"""

    def cdf(self, values: Array) -> Array: ...

    def cdf_by_particle(self, values: Array) -> Array:
        """(point, particle, query): the weighted terms of `cdf`."""

    def draw_values(self, count: int, rng: np.random.Generator | None = None) -> tuple[Array, Array]:
        """At least `count` values (draw, query) and their weights; quasi-random if `rng` is None."""

    def compute_log_parts(self, values: Array) -> Array:
        """(2, point, query): the log mass, and the log density of the continuous part."""

    def compute_weight_without_moment(self, order: int) -> Array:
        """(query,): the total weight of the components whose moment of `order` is not finite."""


@dataclass(frozen=True, eq=False)
class SamplerPredictive:
    predictor: Predictor
    ess: Array  # (query,)
    log_evidence: float
    thinned_ess: float = np.inf  # the upper bound that thinning puts on the ESS
