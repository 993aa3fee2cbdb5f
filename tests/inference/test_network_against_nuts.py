"""The shipped network against NumPyro, on programs written for these tests."""

import numpy as np
import pytest

RNG = np.random.default_rng(7)
X, G = RNG.uniform(0.2, 4, 30), RNG.integers(0, 6, 30)
CASES = {
    "saturating curve": (
        "top ~ LogNormal(1, 1); k ~ Gamma(2, 1); s ~ HalfCauchy(1); return top, k, s",
        "input x; input g: category; y ~ StudentT(4, top * (1 - exp(-k * x)), s); return x, g, y",
        3 * (1 - np.exp(-0.8 * X)) + 0.2 * RNG.standard_t(4, 30),
    ),
    "hierarchical counts": (
        "m ~ Normal(0, 2); tau ~ HalfNormal(1); a[g] ~ Normal(m, tau); b ~ Normal(0, 1); return tau, a, b",
        "input x; input g: category; y ~ Poisson(exp(a[g] + b * x)); return x, g, y",
        RNG.poisson(np.exp(0.3 * G - 0.5 + 0.3 * X)),
    ),
    "ordinal": (
        "raw[3] ~ Normal(0, 3); cuts = sort(raw); b ~ Normal(0, 2); return raw, cuts, b",
        "input x; input g: category; y ~ OrderedLogistic(b * x, cuts); return x, g, y",
        np.digitize(X + RNG.logistic(size=30), [1, 2, 3.5]),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_predictions_and_latents(model, kl_from, case):
    prior, row, y = CASES[case]
    data, query = {"x": X, "g": G, "y": y}, {"x": [0.1, 1, 2, 3, 5], "g": [0, 1, 2, 5, 99]}
    actual, nuts = (model(prior, row).fit(data, engine=engine) for engine in ("pfn", "nuts"))
    prediction, reference = actual.predict(query), nuts.predict(query)
    assert prediction.diagnostics.reliable and reference.diagnostics.r_hat < 1.02
    assert kl_from(prediction, reference) < 0.005
    expected = nuts.latents(4000)
    for name, draws in actual.latents(4000).items():
        spread = expected[name].std(axis=0)
        assert np.all(np.abs(draws.mean(axis=0) - expected[name].mean(axis=0)) < 0.2 * spread), name
        assert draws.std(axis=0) == pytest.approx(spread, rel=0.2), name
