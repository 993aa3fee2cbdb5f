"""The prior density of each latent at posterior draws."""

import numpy as np

from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.numerics.arrays import Array


def compute_log_priors(layout: ParameterLayout, positions: Array) -> dict[Node, Array]:
    """(draw, *batch shape): log p(latent | its parents) for each drawn latent, except a GP's weights and the gaps."""
    likelihood = layout.likelihood
    auxiliary = {process.weights for process in likelihood.processes}
    auxiliary.update(likelihood.series.gap_latents if likelihood.series else ())
    latents = [node for node in likelihood.latents if node not in auxiliary]
    values = Evaluator(layout.unpack(positions)).run(find_ancestors(latents), {})
    log_priors = {}
    for node in latents:
        with np.errstate(all="ignore"):
            log_prob = node.attr.log_prob(values[node], *(values[parameter] for parameter in node.args))
        batch_shape = layout.get_shape(node)[: len(node.shape) - node.attr.rank]
        by_draw = np.broadcast_to(log_prob[..., 0, :, 0], (*batch_shape, len(positions)))
        log_priors[node] = np.moveaxis(by_draw, -1, 0).copy()
    return log_priors
