"""Draws from a program's prior, in whitened coordinates."""

import numpy as np

from ppl_pfn.data.binding import bind_data
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.options import Options
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.joint_draws import embed_with_prior_draws


def draw_prior_positions(layout: ParameterLayout, count: int, seed: int, rng: np.random.Generator) -> Array:
    """(draw, dimension). A prior with a `factor` is sampled like a posterior, on no rows."""
    likelihood, program = layout.likelihood, layout.likelihood.program
    if not program.prior_factor:
        return rng.standard_normal((count, layout.dimension))
    fit = Fit(program, likelihood, bind_data(program, None).rows, Options("particles", seed=seed, progress=False))
    draws = fit.draw_posterior(count, rng)
    return embed_with_prior_draws(layout, draws.posterior.layout, draws.positions, rng)
