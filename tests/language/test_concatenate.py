import numpy as np
import pytest

import ppl_pfn

PROGRAM = """
def latent_prior():
    v[3] ~ Normal(0, 1)
    joined = {}
    return v, joined

def sample_single_example(joined):
    y ~ Normal(sum(joined), 1)
    return y
"""


@pytest.mark.parametrize("call", ["concatenate(7, v, 2 * v[1:])", "concatenate([[7], v, 2 * v[1:]])"])
def test_the_parts_are_joined_as_in_numpy(call):
    latents = ppl_pfn.parse(PROGRAM.format(call)).fit().latents(5)
    np.testing.assert_allclose(
        latents["joined"], np.hstack([np.full((5, 1), 7), latents["v"], 2 * latents["v"][:, 1:]])
    )


@pytest.mark.parametrize(
    ("call", "message"), [("concatenate()", "unnamed arguments"), ("concatenate(v, [v, v])", "takes a vector")]
)
def test_other_arguments_are_refused(call, message):
    with pytest.raises(ppl_pfn.ProgramError, match=message):
        ppl_pfn.parse(PROGRAM.format(call))
