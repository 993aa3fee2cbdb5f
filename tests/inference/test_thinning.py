"""Thinning smooths a mixture without moving mass into its tails or between its modes."""

import numpy as np
import pytest
from scipy import special, stats


@pytest.mark.parametrize(
    ("noise", "exact"), [("Normal(", stats.norm), ("Cauchy(", stats.cauchy), ("StudentT(2, ", stats.t(2))]
)
def test_two_distant_modes(model, noise, exact):
    program = model("k ~ Bernoulli(0.3); d ~ Normal(0, 0.01); return k, d", f"y ~ {noise}500 * k + d, 1); return y")
    values = np.array([-40, -3, 3, 30, 250, 470, 497, 503, 540])
    expected = 0.7 * exact.cdf(values) + 0.3 * exact.cdf(values - 500)
    cdf = program.fit().predict({"row": [0]}).cdf(values[None])[0]
    assert cdf == pytest.approx(expected, abs=0.012)
    assert cdf[5] - cdf[3] == pytest.approx(expected[5] - expected[3], abs=0.001)


def test_a_wide_latent_does_not_inflate_cauchy_tails(model):
    prediction = model("m ~ Uniform(0, 1000); return m", "y ~ Cauchy(m, 1); return y").fit().predict({"row": [0]})
    expected = stats.cauchy.cdf(-300 - np.linspace(0, 1000, 2001)).mean()
    assert prediction.cdf(-300) == pytest.approx([expected], rel=0.1)


def test_a_mode_lighter_than_a_stratum_counts_in_the_variance(model):
    """In the second mode the prior's mean is right, and the noise is vast."""
    y = 1100 + 12 * stats.norm.ppf((np.arange(16) + 0.5) / 16)
    program = model("m ~ Normal(0, 100); s ~ Exponential(0.004); return m, s", "y ~ Normal(m, s); return y")
    s = np.geomspace(3, 5000, 4000)
    variance = 1 / (1e-4 + len(y) / s**2)
    mean = variance * y.sum() / s**2
    log_weights = np.log(variance) / 2 + (1 - len(y)) * np.log(s) - 0.004 * s + mean**2 / variance / 2
    log_weights -= (y**2).sum() / s**2 / 2
    weights = special.softmax(log_weights)
    expected = np.sqrt(weights @ (s**2 + variance + (mean - weights @ mean) ** 2))
    assert 1e-4 < weights[s > 200].sum() < 2e-3
    assert program.fit({"y": y}).predict({"row": [0]}).sd == pytest.approx([expected], rel=0.25)
