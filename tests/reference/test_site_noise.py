"""The draws of NUTS map back to standard normal noise."""

import numpy as np
import pytest
from scipy import stats

from ppl_pfn.samplers.nuts.noise import to_positions, to_sites


def round_trip(posterior, positions):
    return to_positions(posterior, to_sites(posterior, positions), len(positions), np.random.default_rng(1))


@pytest.mark.parametrize(
    ("call", "max_score"),
    [
        ("Normal(1e9, 1e-6)", 50),
        ("LogNormal(1, 2)", 50),
        *[(f"{name}(1, 2)", 12) for name in ("Cauchy", "Laplace", "Logistic", "Gumbel", "Weibull")],
        *[(f"{name}(3, 2)", 12) for name in ("Gamma", "InverseGamma", "HalfStudentT")],
        *[(f"{name}(2)", 12) for name in ("HalfNormal", "HalfCauchy", "Exponential")],
        ("StudentT(3, 1, 2)", 12),
        # A value near a bound that is not zero has few digits to tell its distance by.
        ("Beta(2, 5)", 9),
        ("Uniform(-1, 3)", 6),
        ("TruncatedNormal(0, 1, low=2)", 6),
    ],
)
def test_continuous_latents_return_from_both_tails(posterior_of, call, max_score):
    positions = np.linspace(-max_score, max_score, 41)[:, None]
    posterior = posterior_of(f"v ~ {call}", "y ~ Normal(v, 1)", [0])
    np.testing.assert_allclose(round_trip(posterior, positions), positions, atol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        "Bernoulli(p)",
        "Binomial(5, p)",
        "DiscreteUniform(-3, 4)",
        "Categorical([p / 2, p / 2, 1 - p])",
        "OrderedLogistic(p, [0, 1])",
        "Dirichlet([p + 0.2, 1, 3])",
    ],
)
def test_noise_that_a_value_leaves_open_is_drawn_from_its_prior(posterior_of, call):
    item = "v[0] - v[1]" if "Dirichlet" in call else "v"
    posterior = posterior_of(f"p ~ Beta(2, 2); v ~ {call}", f"y ~ Normal(p + {item}, 1)", [0])
    positions = np.random.default_rng(0).standard_normal((4000, posterior.dimension))
    back = round_trip(posterior, positions)
    np.testing.assert_allclose(
        posterior.compute_log_likelihood(back), posterior.compute_log_likelihood(positions), rtol=1e-6
    )
    assert min(stats.kstest(column, "norm").pvalue for column in back.T) > 1e-3
    np.testing.assert_allclose(np.cov(back.T), np.eye(posterior.dimension), atol=0.08)


def test_generated_programs_keep_their_densities(generated):
    for posterior, position in generated(100):
        back = round_trip(posterior, position)
        np.testing.assert_allclose(
            posterior.compute_row_log_likelihood(back), posterior.compute_row_log_likelihood(position), rtol=1e-5
        )
