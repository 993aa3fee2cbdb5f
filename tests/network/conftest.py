import numpy as np
import pytest

import ppl_pfn


@pytest.fixture
def parse_model():
    """A model from the statements of its two functions, separated by semicolons."""

    def parse(prior, row):
        prior_body, row_body = ("".join(f"    {line.strip()}\n" for line in text.split(";")) for text in (prior, row))
        names = prior.rpartition("return")[2].strip()
        return ppl_pfn.parse(f"def latent_prior():\n{prior_body}\ndef sample_single_example({names}):\n{row_body}")

    return parse


@pytest.fixture(autouse=True)
def ignore_floating_point_errors(request):
    """The layers expect this of their caller. Tests of the public API must not rely on it."""
    with np.errstate(all="ignore" if request.path.name == "test_layers.py" else None):
        yield
