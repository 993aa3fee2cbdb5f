"""The posterior of a hierarchy given its scales, for the mode search.

In the joint mode, the scales grow until their priors stop them, far from any of the posterior's mass.
"""

import numpy as np

from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.language.distributions.location_scale import LocationScale
from ppl_pfn.language.distributions.vector import MultivariateNormal
from ppl_pfn.language.graph import find_ancestors
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.targets.posterior import Posterior
from ppl_pfn.targets.rescaled import find_scaled_effects

MAX_TESTED_SIZE = 16  # of a vector whose items may have different roles, such as the scales of effects and of noise


class FixedScalesPosterior(Posterior):
    """Its likelihood has the scales of all effects at their prior medians, whatever a position says."""

    def __init__(self, posterior: Posterior) -> None:
        vars(self).update(vars(posterior))
        self.is_free = ~find_scale_coordinates(posterior)

    def compute_value_and_grad(self, positions: Array) -> tuple[Array, Array]:
        log_likelihood, gradient = super().compute_value_and_grad(positions)
        return log_likelihood, gradient * self.is_free

    def _create_evaluator(self, positions: Array) -> tuple[Evaluator, Values]:
        return super()._create_evaluator(positions * self.is_free)


def find_scale_coordinates(posterior: Posterior) -> Array:
    """(dimension,): whether the scale of an effect changes with the coordinate."""
    layout, effects = posterior.layout, [node for node in posterior.varying if node.op == "latent" and node.shape]
    scales = [node.args[-1] for node in effects if isinstance(node.attr, LocationScale | MultivariateNormal)]
    scales += [node for effect in find_scaled_effects(posterior) for node in effect.scale_factors]
    is_scale = np.zeros(posterior.dimension, dtype=bool)
    for latent in posterior.structure.find_latents(scales):
        if len(indices := layout.indices[latent].ravel()) > MAX_TESTED_SIZE:
            is_scale[indices] = True
            continue
        positions = np.zeros((len(indices) + 1, posterior.dimension))
        positions[1 + np.arange(len(indices)), indices] = 0.5
        values = Evaluator(layout.unpack(positions)).run(find_ancestors(scales, posterior.fixed), posterior.fixed)
        for value in (values[node] for node in scales if node not in posterior.fixed):
            is_scale[indices] |= (value[..., 1:, :] != value[..., :1, :]).reshape(-1, len(indices)).any(axis=0)
    return is_scale
