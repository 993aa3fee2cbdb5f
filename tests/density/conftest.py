import pytest

import ppl_pfn


@pytest.fixture
def model_of():
    """From the statements of the two functions, split at semicolons. The target is `y`."""

    def build(prior, row, inputs=""):
        prior, row = prior.split("; "), row.split("; ")
        latents, body = ", ".join(line.split()[0].split("[")[0] for line in prior), "\n    ".join
        return ppl_pfn.parse(
            f"def latent_prior():\n    {body(prior)}\n    return {latents}\n"
            f"def sample_single_example({latents}):\n    {body(row)}\n    return {', '.join([*inputs.split(), 'y'])}\n"
        )

    return build
