"""Gaussian approximations of other priors, so that their latents can join the latent Gaussian block.

A heavy-tailed prior is exactly a Normal with a random scale, which becomes a hyperparameter. A bounded prior is
replaced by a Normal of the same width, and importance weights correct the difference.
"""

from collections.abc import Collection

import numpy as np

from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.language.distributions.bounded import TruncatedNormal, Uniform
from ppl_pfn.language.distributions.family import compute_normal_score
from ppl_pfn.language.distributions.location_scale import LOG_ROOT_TAU, Cauchy, Laplace, Logistic, StudentT
from ppl_pfn.language.distributions.positive import HalfNormal
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import Array

SCALE_MIXTURES = (StudentT, Cauchy, Laplace, Logistic)
BOUNDED = (Uniform, TruncatedNormal, HalfNormal)  # their tails are light, so the weights are bounded
MAX_NORMAL_SCORE = 37.0  # beyond this, a tail probability underflows


class GaussianPriorEvaluator(Evaluator):
    """Makes each of `latents` affine in its noise. `scale_noise` holds the noise of the random scales."""

    def __init__(self, latents: Collection[Node], noise: Values, scale_noise: Values) -> None:
        super().__init__(noise)
        self._approximated = {node for node in latents if isinstance(node.attr, SCALE_MIXTURES + BOUNDED)}
        self._scale_noise = scale_noise

    def latent(self, node: Node, *parameters: Array) -> Array:
        if node not in self._approximated:
            return super().latent(node, *parameters)
        mean, sd = self._compute_moments(node, parameters)
        return mean + sd * self.noise[node]

    def restore_prior(self, node: Node, values: Values) -> tuple[Array, Array]:
        """The noise that gives `node` its value under its own prior, and the log weight of each item."""
        family, value, parameters = node.attr, values[node], tuple(values[arg] for arg in node.args)
        noise = np.nan_to_num(
            compute_normal_score(family.log_cdf(value, *parameters), family.log_sf(value, *parameters))
        )
        log_weights = np.zeros(value.shape)
        if isinstance(family, BOUNDED):
            sd = self._compute_moments(node, parameters)[1]
            log_weights = family.log_prob(value, *parameters) + 0.5 * self.noise[node] ** 2 + LOG_ROOT_TAU + np.log(sd)
        return noise.clip(-MAX_NORMAL_SCORE, MAX_NORMAL_SCORE), log_weights

    def _compute_moments(self, node: Node, parameters: tuple[Array, ...]) -> tuple[Array, Array]:
        if isinstance(node.attr, SCALE_MIXTURES):
            *shape, loc, scale = parameters
            return loc, scale * node.attr.compute_normal_scale(self._scale_noise[node], *shape)
        low, high = (node.attr.transform_standard_normal(np.array(side), *parameters) for side in (-1.0, 1.0))
        return (low + high) / 2, (high - low) / 2
