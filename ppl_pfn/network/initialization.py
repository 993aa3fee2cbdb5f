"""The parameters of an architecture. The layers declare them as they run, so one forward pass lists them all."""

from collections.abc import Callable

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import derive_likelihood
from ppl_pfn.errors import WeightsError
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.network.backend import Backend
from ppl_pfn.network.encoding import ProgramEncoder
from ppl_pfn.network.layers import Layers
from ppl_pfn.network.passes import generate_passes
from ppl_pfn.network.target_coding import find_target_coding
from ppl_pfn.network.transformer import Architecture
from ppl_pfn.network.weights_file import Weights
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.targets.posterior import Posterior, Resolution

type ParameterSource = Callable[[str, tuple[int, ...], float], Array]  # takes the arguments of `get_parameter`

_PROGRAM = """
def latent_prior():
    mean ~ Normal(0, 1)
    return mean

def sample_single_example(mean):
    y ~ Normal(mean, 1)
    return y
"""


def initialize_weights(architecture: Architecture, seed: int) -> Weights:
    rng, parameters = np.random.default_rng(seed), dict[str, Array]()
    _visit_parameters(
        architecture,
        lambda name, shape, scale: parameters.setdefault(name, scale * rng.standard_normal(shape, dtype=np.float32)),
    )
    return Weights(architecture, parameters, {})


def verify_parameters(weights: Weights, file_name: str) -> Weights:
    """Returns `weights` if they hold every parameter of their architecture, in its shape."""

    def get_parameter(name: str, shape: tuple[int, ...], _: float) -> Array:
        if name not in weights.parameters or weights.parameters[name].shape != shape:
            raise WeightsError(f"{file_name} lacks a parameter {name!r} of shape {shape}.")
        return weights.parameters[name]

    _visit_parameters(weights.architecture, get_parameter)
    return weights


def _visit_parameters(architecture: Architecture, source: ParameterSource) -> None:
    class VisitingLayers(Layers):
        def get_parameter(self, name: str, shape: tuple[int, ...], scale: float) -> Array:
            return source(name, shape, scale)

    rows, rng = Rows({}, np.arange(2.0), np.arange(2)), np.random.default_rng(0)
    posterior = Posterior(derive_likelihood(compile_program(_PROGRAM)), rows, Resolution())
    encoder = ProgramEncoder(posterior, find_target_coding(posterior.likelihood))
    with np.errstate(all="ignore"):
        first = next(generate_passes(VisitingLayers(Backend(), {}), architecture, encoder, rng, draw_counts=(32, 32)))
        first.predict_mixture(rows)
        _ = first.proposal
