"""Programs that use the compound distributions, answered by the interpreter's runs and by NUTS."""

import functools

import numpy as np
import pytest

from ppl_pfn.data.binding import bind_data
from ppl_pfn.targets.posterior import Posterior, Resolution

nuts = pytest.importorskip("ppl_pfn.samplers.nuts.nuts")
rng = np.random.default_rng(0)
ROWS = 24
X, G, H = rng.normal(size=ROWS), rng.choice(list("pqr"), ROWS), rng.choice(list("uv"), ROWS)
DAYS = np.datetime64("2024-01-01") + rng.integers(0, 60, ROWS)

CASES = {
    "correlated and nested effects on a censored log time": (
        "L ~ LKJCholesky(2, 2); s[2] ~ Truncated(Cauchy(0.5, 0.3), low=0.1, high=2); c[g:h] ~ Normal(0, 0.3); "
        "b[g] ~ MultivariateNormal(0, scale_tril=diag(s) @ L)",
        "input g: category, h: category, x, d; log(y) ~ RightCensored(Normal(b[g] @ [1, x] + c[g:h], 0.5), event=d)",
        {"g": G, "h": H, "x": X, "d": rng.random(ROWS) < 0.6, "y": np.exp(0.7 * X + rng.normal(0, 0.5, ROWS))},
    ),
    "ordered labels on a seasonal process": (
        'c[2] ~ Ordered(Normal(0, 2)); l ~ LogNormal(0, 0.3); f ~ GP("periodic", l, 1, period=7) + GP("rbf", 30, 0.5)',
        'input t: date; y ~ OrderedLogistic(f(t - date("2024-02-01")), c, labels=["low", "mid", "high"])',
        {"t": DAYS[:12], "y": rng.choice(["low", "mid", "high"], 12)},
    ),
    "zero-inflated beta-binomial": (
        "z ~ Beta(2, 4); a ~ Normal(0, 1); k ~ Truncated(Gamma(3, 1), low=1)",
        "input x; y ~ ZeroInflated(BetaBinomial(k * exp(a * x), k, 12), gate=z)",
        {"x": X, "y": rng.integers(0, 13, ROWS) * (rng.random(ROWS) < 0.7)},
    ),
    "truncated and censored": (
        "a ~ Normal(0.5, 0.5); k ~ LogNormal(0.3, 0.3)",
        "input x; y ~ Censored(Truncated(Weibull(exp(a + 0.3 * x), k), low=0.5), high=2.5)",
        {"x": X, "y": np.minimum(0.5 + rng.exponential(1.3, ROWS), 2.5)},
    ),
}


@pytest.mark.parametrize(("prior", "row", "data"), CASES.values(), ids=CASES)
def test_predictions_agree(model_of, monkeypatch, prior, row, data):
    monkeypatch.setattr(nuts, "run_nuts", functools.partial(nuts.run_nuts, draws=400, warmup=250, chains=2))
    monkeypatch.setattr(nuts, "MIN_ESS_FRACTION", 0)
    inputs = [name for name in data if name != "y"]
    model, queries = model_of(prior, row, " ".join(inputs)), {name: data[name][:4] for name in inputs}
    actual, expected = (
        model.fit(data, engine=engine, progress=False).predict(queries).coded() for engine in ("particles", "nuts")
    )
    at = expected.quantile([0.1, 0.3, 0.5, 0.7, 0.9])
    np.testing.assert_allclose(actual.cdf(at), expected.cdf(at), atol=0.04)


@pytest.mark.parametrize(
    ("row", "y"),
    [
        ("y ~ Truncated(Poisson(a), low=1)", [1, 4]),
        ("y ~ Truncated(Categorical(softmax([a, 0, 1])), high=1)", [0, 1]),
        ("y ~ Censored(Gamma(a, 1), low=0.5, high=900)", [0.5, 900]),
        ("y ~ Censored(BetaBinomial(a, 2, 9), high=5)", [2, 5]),
    ],
)
def test_the_reference_has_the_same_likelihood(model_of, row, y):
    from numpyro import handlers

    from ppl_pfn.samplers.nuts import model as reference
    from ppl_pfn.samplers.nuts.noise import to_sites

    model = model_of("a ~ Truncated(LogNormal(0, 1), high=3)", row)
    posterior = Posterior(model.likelihood, bind_data(model.program, {"y": y}).rows, Resolution())
    position = np.array([[0.4]])
    with reference.use_jax_settings():
        sites = {name: values[0] for name, values in to_sites(posterior, position).items()}
        log_rows = handlers.substitute(reference.model, sites)(posterior)
    np.testing.assert_allclose(log_rows, posterior.compute_row_log_likelihood(position)[0], rtol=1e-6)
