import numpy as np
import pytest
from scipy import stats

import ppl_pfn
from ppl_pfn.interpreter.quantile_table import get_quantile_table

PRIORS = {
    "Gamma(2, 0.1)": stats.gamma(2, scale=10),
    "Gamma(0.05, 0.05)": stats.gamma(0.05, scale=20),
    "Gamma(1e5, 1e5)": stats.gamma(1e5, scale=1e-5),
    "InverseGamma(0.5, 2)": stats.invgamma(0.5, scale=2),
    "Beta(2, 2)": stats.beta(2, 2),
    "Beta(0.3, 40)": stats.beta(0.3, 40),
    "StudentT(1.5, 3, 2)": stats.t(1.5, 3, 2),
    "TruncatedNormal(1, 2, low=0, high=3)": stats.truncnorm(-0.5, 1, 1, 2),
}


def build_table(prior):
    text = f"def latent_prior():\n    a ~ {prior}\n    return a\ndef sample_single_example(a):\n"
    return get_quantile_table(ppl_pfn.parse(f"{text}    y ~ Normal(a, 1)\n    return y\n").likelihood.latents[-1])


@pytest.mark.parametrize("prior", PRIORS)
def test_a_value_has_the_normal_score_that_it_was_made_from(prior):
    max_score = 3.5 if "Truncated" in prior else 6.2  # nearer to a bound, a float cannot hold the score
    noise, exact = np.random.default_rng(0).uniform(-max_score, max_score, 5000), PRIORS[prior]
    values = build_table(prior).transform(noise)
    scores = np.where(noise < 0, stats.norm.ppf(exact.cdf(values)), stats.norm.isf(exact.sf(values)))
    assert scores == pytest.approx(noise, abs=1e-11)


def test_noise_that_is_not_finite_is_left_to_the_family():
    np.testing.assert_equal(build_table("Gamma(2, 1)").transform(np.array([np.nan, np.inf])), [np.nan, 1e300])


@pytest.mark.parametrize("prior", ["Poisson(3)", "Normal(0, 1)"])
def test_other_priors_have_no_table(prior):
    assert build_table(prior) is None
