"""Moves a Laplace approximation from the mode to the mean, by natural gradient steps of Gaussian variational inference.

In many dimensions the two lie far apart: the joint mode of a regression has too small a noise scale, by several
posterior standard deviations, and importance sampling around it fails.
"""

from dataclasses import replace

import numpy as np

from ppl_pfn.numerics.arrowhead import PrecisionCholesky
from ppl_pfn.numerics.qmc import sample_antithetic_normal
from ppl_pfn.samplers.mode_search import Modes
from ppl_pfn.targets.posterior import Posterior

MAX_STEP_COUNT, GRADIENT_COUNT = 4, 128
STEP_TOLERANCE = 0.3  # of the squared step, in posterior sds
MAX_SQUARED_STEP = 400.0  # beyond this, the posterior is far from any Gaussian


def recenter_mode(posterior: Posterior, modes: Modes, rng: np.random.Generator) -> Modes | None:
    """For a single mode. None if the steps diverge."""
    mean, precision, limit = modes.positions, modes.precision, MAX_SQUARED_STEP
    for _ in range(MAX_STEP_COUNT):
        draws = mean + precision.unwhiten(sample_antithetic_normal(rng, GRADIENT_COUNT, posterior.dimension)[None])[0]
        gradient = (posterior.compute_value_and_grad(draws)[1] - draws).mean(axis=0)
        step = precision.whiten_gradient(gradient[None, None])
        if not (squared_step := (step**2).sum()) < limit:
            return None
        mean, limit = mean + precision.unwhiten(step)[0], squared_step + 1
        precision = PrecisionCholesky(posterior.compute_fisher(mean))
        if squared_step < STEP_TOLERANCE:
            break
    return replace(modes, positions=mean, precision=precision)
