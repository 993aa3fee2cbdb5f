"""Draws from the network's proposals, and their exact importance weights."""

import math

import numpy as np
from scipy import special

from ppl_pfn.network.encoding import EncodedDraws
from ppl_pfn.network.layers import Layers
from ppl_pfn.network.proposal_decoder import DEGREES_OF_FREEDOM, SlotMixture
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.linear_algebra import invert_lower
from ppl_pfn.numerics.qmc import sample_antithetic_normal
from ppl_pfn.samplers.weights import resample_systematic


class Proposal:
    """A mixture of Student-t distributions on the parameters that have a slot, times the prior of the others."""

    def __init__(self, mixture: SlotMixture, encoded: EncodedDraws, layers: Layers) -> None:
        self._mixture, self._encoded, self._layers = mixture, encoded, layers
        self._indices = encoded.encoder.slot_indices

    def sample_draws(self, count: int, rng: np.random.Generator) -> Array:
        """(draw, parameter), in antithetic pairs."""
        posterior = self._encoded.encoder.posterior
        noise = sample_antithetic_normal(rng, count, posterior.dimension)
        components = rng.permutation(resample_systematic(np.exp(self._mixture.log_weights[0]), count // 2, rng)).repeat(
            2
        )
        radii = np.sqrt(DEGREES_OF_FREEDOM / rng.chisquare(DEGREES_OF_FREEDOM, (count // 2, 1))).repeat(2, axis=0)
        factors = invert_lower(self._mixture.whiteners[0].mT)
        steps = (noise[:, self._indices] * radii @ factors)[components, np.arange(count)]
        slots = (self._mixture.means[0, components] + steps) @ self._encoded.slot_factor.T
        draws = posterior.structure.symmetry.sort_exchangeable(noise)
        draws[:, self._indices] = self._encoded.slot_centers + slots
        return draws

    def compute_log_ratios(self, draws: Array) -> Array:
        """(draw,): log prior - log proposal."""
        size, mask = len(self._indices), self._encoded.inputs["slot_mask"][None] * 1.0
        log_density = self._mixture.compute_log_density(self._layers, self._encoded.whiten_slots(draws)[None], mask)[0]
        half = DEGREES_OF_FREEDOM / 2
        log_normalizer = special.gammaln(half + size / 2) - special.gammaln(half) - size / 2 * math.log(half)
        log_volume = np.log(self._encoded.slot_factor.diagonal()).sum()
        return log_volume - log_normalizer - log_density - (draws[:, self._indices] ** 2).sum(axis=1) / 2
