"""Forward simulation from posterior draws: of the latents that a program returns, and of several queries jointly."""

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.interpreter.simulation import run_forward
from ppl_pfn.language.graph import find_ancestors
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.gp_residuals import sample_residuals


def compute_latent_values(
    layout: ParameterLayout, positions: Array, rows: Rows, rng: np.random.Generator, *, are_queries: bool = False
) -> dict[str, Array]:
    """(draw, *shape) for each name. A GP is given by its value at each of the rows, where it is first called."""
    likelihood = layout.likelihood
    latents = likelihood.program.latents
    nodes = find_ancestors(latents.values())
    values = Evaluator(layout.unpack(positions)).run(nodes, layout.get_leaf_values(nodes, rows))
    draws = {}
    for name, node in latents.items():
        by_draw = np.broadcast_to(values[node][..., 0, :, 0], (*layout.get_shape(node), len(positions)))
        draws[name] = np.moveaxis(by_draw, -1, 0).copy()
    if functions := {process.name: process.value for process in likelihood.processes if process.name and process.value}:
        residuals = sample_residuals(layout, positions, rows, rng) if are_queries else None
        draws |= run_forward(layout, positions, functions, rows, rng, residuals)
    return draws


def add_unseen_levels(layout: ParameterLayout, queries: Rows) -> ParameterLayout:
    levels = ParameterLayout.without_inducing_points(layout.likelihood, queries).levels
    return layout.extend({name: np.setdiff1d(labels, layout.levels[name]) for name, labels in levels.items()}, {})


def embed_with_prior_draws(
    extended: ParameterLayout, layout: ParameterLayout, positions: Array, rng: np.random.Generator
) -> Array:
    fresh = rng.standard_normal((len(positions), extended.dimension - layout.dimension))
    return extended.embed(positions, layout, fresh)
