"""A prior's quantiles stay continuous where the tail probability underflows."""

import mpmath
import numpy as np
import pytest
from scipy import special

import ppl_pfn
from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.language.graph import find_ancestors

TAILS = {
    "Gamma(2, 2)": lambda x: mpmath.gammainc(2, 2 * x, regularized=True),
    "HalfNormal(3)": lambda x: mpmath.erfc(x / 3 / mpmath.sqrt(2)),
    "Laplace(1, 2)": lambda x: mpmath.exp(-(x - 1) / 2) / 2,
    "Logistic(0, 1)": lambda x: 1 / (1 + mpmath.exp(x)),
    "StudentT(50, 0, 1)": lambda x: mpmath.betainc(25, 0.5, 0, 50 / (50 + x * x), regularized=True) / 2,
}


def parse_model(prior, row):
    prior_source = f"def latent_prior():\n    a ~ {prior}\n    return a\n"
    return ppl_pfn.parse(prior_source + f"def sample_single_example(a):\n    y ~ {row}\n    return y\n")


@pytest.mark.parametrize("prior", TAILS)
def test_quantile_has_the_tail_of_its_noise(prior):
    (node,), scores = parse_model(prior, "Normal(a, 1)").likelihood.latents, np.array([36.0, 39, 60])
    values = Evaluator({node: scores[None, :, None]}).run(find_ancestors([node]), {})[node].ravel()
    actual = [float(mpmath.log(TAILS[prior](mpmath.mpf(value)))) for value in values]
    assert actual == pytest.approx(special.log_ndtr(-scores), rel=1e-4)


def test_data_far_beyond_a_laplace_prior_are_reached():
    prediction = parse_model("Laplace(0, 1)", "Normal(a, 1)").fit({"y": [1000.0] * 4 + [np.nan]}).predict()
    assert prediction.diagnostics.reliable
    assert (prediction.mean[0], prediction.sd[0]) == pytest.approx((999.75, np.sqrt(1.25)), abs=0.05)
