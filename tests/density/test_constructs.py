"""What is lowered to simpler draws, against the formula that it stands for."""

import numpy as np
import pytest
from scipy import special, stats

import ppl_pfn
from ppl_pfn.data.binding import bind_data
from ppl_pfn.errors import DataError
from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.language.graph import find_ancestors
from ppl_pfn.predictive.joint_draws import compute_latent_values
from ppl_pfn.targets.gaussian_block import find_gaussian_block
from ppl_pfn.targets.posterior import Posterior, Resolution

OPTIONS = {"engine": "particles", "progress": False}
T, SEEN = np.array([0.5, 2.0, 3.0, 900.0]), np.array([1, 0, 1, 0])
COUNTS = np.array([0, 1, 4, 0])


def sample_prior(model, data, count):
    """The posterior, some prior runs, and their latents by name."""
    rng, rows = np.random.default_rng(0), bind_data(model.program, data).rows
    posterior = Posterior(model.likelihood, rows, Resolution())
    positions = rng.standard_normal((count, posterior.dimension))
    return posterior, positions, compute_latent_values(posterior.layout, positions, rows, rng)


def compute_censored_log_prob(distribution):
    return np.where(SEEN, distribution.logpdf(T), distribution.logsf(T))


def compute_inflated_log_prob(gate, distribution):
    return np.log(gate * (COUNTS == 0) + (1 - gate) * distribution.pmf(COUNTS))


@pytest.mark.parametrize(
    ("row", "y", "expected"),
    [
        (
            "y ~ RightCensored(Weibull(a, 1.5), event=d)",
            T,
            lambda a: compute_censored_log_prob(stats.weibull_min(1.5, scale=a)),
        ),
        (
            "log(y) ~ RightCensored(Logistic(log(a), 0.5), censored=d == 0)",
            T,
            lambda a: compute_censored_log_prob(stats.fisk(2, scale=a)),
        ),
        ("y ~ LeftCensored(Normal(a, 1), event=d)", -T, lambda a: compute_censored_log_prob(stats.norm(-a))),
        (
            "y ~ RightCensored(Poisson(a), event=d)",
            COUNTS,
            lambda a: np.where(SEEN, stats.poisson(a).logpmf(COUNTS), stats.poisson(a).logsf(COUNTS)),
        ),
        (
            "cured ~ Bernoulli(0.3); if cured:;     y = inf; else:;     y ~ RightCensored(Exponential(1 / a), event=d)",
            T,
            lambda a: np.log(0.3 * (1 - SEEN) + 0.7 * np.exp(compute_censored_log_prob(stats.expon(scale=a)))),
        ),
        ("y ~ ZeroInflatedPoisson(0.3, a)", COUNTS, lambda a: compute_inflated_log_prob(0.3, stats.poisson(a))),
        (
            "y ~ ZeroInflatedNegativeBinomial2(a, 2, gate_logits=-1)",
            COUNTS,
            lambda a: compute_inflated_log_prob(special.expit(-1), stats.nbinom(2, 2 / (2 + a))),
        ),
        ("log(y) ~ Normal(a, 2)", T, lambda a: stats.lognorm(2, scale=np.exp(a)).logpdf(T)),
        ("log1p(y) ~ StudentT(4, a, 2)", T, lambda a: stats.t(4, a, 2).logpdf(np.log1p(T)) - np.log1p(T)),
    ],
)
def test_the_likelihood_of_a_row(model_of, row, y, expected):
    model = model_of("a ~ LogNormal(0.5, 0.3)", f"input d; {row}", "d")
    posterior, positions, latents = sample_prior(model, {"d": SEEN, "y": y}, 3)
    np.testing.assert_allclose(
        posterior.compute_row_log_likelihood(positions), expected(latents["a"][:, None]), rtol=1e-8
    )
    slopes = (
        posterior.compute_log_likelihood(positions + 1e-6) - posterior.compute_log_likelihood(positions - 1e-6)
    ) / 2e-6
    np.testing.assert_allclose(posterior.compute_value_and_grad(positions)[1][:, 0], slopes, rtol=1e-3)


def test_the_underlying_time_is_predicted_and_queries_need_no_indicator(model_of):
    model = model_of("rate ~ Gamma(2, 3)", "input x, died; y ~ RightCensored(Exponential(rate), event=died)", "x died")
    fit = model.fit({"x": [0] * 5, "y": [1, 2, 3, 4, None], "died": ["yes", "no", "no", "yes", None]}, **OPTIONS)
    for prediction in (fit.predict(), fit.predict({"x": [0]})):
        np.testing.assert_allclose(prediction.cdf([[1, 5, 20]])[0], stats.lomax(4, scale=13).cdf([1, 5, 20]), atol=0.02)
        assert "died" not in prediction.table()
    with pytest.raises(DataError, match="as a censoring indicator must be"):
        model.fit({"x": [0, 0], "y": [1, 2], "died": [1, 2]}, **OPTIONS)


def test_lkj_matrices_have_its_density(model_of):
    model = model_of("L ~ LKJCholesky(4, 2.5)", "y ~ Normal(L[1, 0], 1)")
    factors = sample_prior(model, None, 6000)[2]["L"]
    matrices = factors @ factors.mT
    np.testing.assert_allclose(matrices.diagonal(axis1=1, axis2=2), 1)
    assert not np.triu(factors, 1).any()
    # Every correlation has the same Beta marginal, and the log determinant has a known mean.
    for i, j in zip(*np.tril_indices(4, -1), strict=True):
        assert stats.kstest(matrices[:, i, j], stats.beta(3.5, 3.5, -1, 2).cdf).pvalue > 1e-3
    uniform = np.eye(4) + np.triu(np.random.default_rng(1).uniform(-1, 1, (60_000, 4, 4)), 1)
    values = np.linalg.eigvalsh(uniform, "U")
    determinants = values[values.min(axis=1) > 0].prod(axis=1)
    expected = np.average(np.log(determinants), weights=determinants**1.5)
    assert np.linalg.slogdet(matrices)[1].mean() == pytest.approx(expected, abs=0.04)


def test_correlated_effects_have_their_covariance_and_are_integrated_out(model_of):
    prior = "L ~ LKJCholesky(2, 2); s[2] ~ HalfNormal(1); b[g] ~ MultivariateNormal([1, 2], scale_tril=diag(s) @ L)"
    model = model_of(prior, "input g: category, x; y ~ Normal(b[g] @ [1, x], 1)", "g x")
    posterior, positions, latents = sample_prior(model, {"g": list("pqrp"), "x": T, "y": T}, 3)
    part = find_gaussian_block(posterior)
    assert part.is_exact and [node.name for node in part.latents] == ["b"]
    noise = positions[:, posterior.layout.indices[part.latents[0]]]
    np.testing.assert_allclose(latents["b"], [1, 2] + noise @ (latents["s"][..., None] * latents["L"]).mT)


@pytest.mark.parametrize(
    ("base", "distribution"), [("Normal(1, 2)", stats.norm(1, 2)), ("Gamma(2, 1)", stats.gamma(2))]
)
def test_ordered_items_are_order_statistics(model_of, base, distribution):
    items = sample_prior(model_of(f"c[3] ~ Ordered({base})", "y ~ OrderedLogistic(0, c)"), None, 4000)[2]["c"]
    assert (np.diff(items) > 0).all()
    for rank, item in enumerate(items.T):
        assert stats.kstest(distribution.cdf(item), stats.beta(rank + 1, 3 - rank).cdf).pvalue > 1e-3


def test_kernels_add_and_take_a_period_and_a_lengthscale_for_each_input(model_of):
    prior = 'f ~ GP("matern32", [1, 30], 2) + GP("periodic", 0.8, 0.5, period=7)'
    x = np.random.default_rng(0).uniform(0, 1, (6, 2)) * [2, 40]
    posterior, _, _ = sample_prior(
        model_of(prior, "input x[2]; y ~ Normal(f(x), 1)", "x"), {"x": x, "y": np.zeros(6)}, 1
    )
    mean = posterior.likelihood.log_row.args[1]
    values = Evaluator(posterior.layout.unpack(np.eye(posterior.dimension))).run(
        find_ancestors([mean], posterior.fixed), posterior.fixed
    )
    offsets = x[:, None] - x
    distance = np.sqrt(3 * ((offsets / [1, 30]) ** 2).sum(axis=-1))
    periodic = np.exp(-2 * (np.sin(np.pi * offsets / 7) ** 2).sum(axis=-1) / 0.8**2)
    loadings = values[mean][0]
    np.testing.assert_allclose(
        loadings.T @ loadings, 4 * (1 + distance) * np.exp(-distance) + 0.25 * periodic, atol=1e-6
    )


def test_a_crossing_has_only_the_combinations_that_occur(model_of):
    row = "input g: category, h: category; y ~ Normal(a[g] + b[h:g], 0.5)"
    model = model_of("a[g] ~ Normal(0, 1); b[g:h] ~ Normal(0, 2)", row, "g h")
    g, h, y = (
        np.array(["p", "p", "q", "p:1", "p", "p", "q", "new"]),
        np.array([1, 1, 2, 1, "1:1", 1, 1, 1]),
        [3, 2, -1, 0, 4],
    )
    fit = model.fit({"g": g[:5], "h": h[:5], "y": y}, **OPTIONS)
    assert fit.levels["g:h"] == ["p:1", "p:1\\:1", "p\\:1:1", "q:2"]
    covariance = (g[:, None] == g) * (1 + 4 * (h[:, None] == h)) + 0.25 * np.eye(8)
    gain = np.linalg.solve(covariance[:5, :5], covariance[:5, 5:]).T
    prediction = fit.predict({"g": g[5:], "h": h[5:]})
    np.testing.assert_allclose(prediction.mean, gain @ y, atol=0.1)
    np.testing.assert_allclose(prediction.sd**2, np.diag(covariance[5:, 5:] - gain @ covariance[:5, 5:]), rtol=0.1)
    assert any("'q:1'" in notice for notice in prediction.notices)


def test_an_input_that_only_simulates_lends_no_bounds(model_of):
    model = model_of("p ~ Beta(1, 1)", "n ~ DiscreteUniform(2, 20); y ~ Binomial(n, p)", "n")
    prediction = model.fit({"n": [30], "y": [25]}, **OPTIONS).predict({"n": [40]})
    np.testing.assert_allclose(prediction.cdf(32), stats.betabinom(40, 26, 6).cdf(32), atol=0.03)
    with pytest.raises(DataError, match="more than the row's total count"):
        model.fit({"n": [30], "y": [31]}, **OPTIONS)

    model = model_of("a ~ Normal(0, 1)", "x ~ Uniform(0, 1); y ~ Normal(a, x * x * x)", "x")
    assert any(node.op == "within" for node in model.program.nodes)
    with pytest.raises(DataError, match="cannot produce"):
        model.fit({"x": [2, -1], "y": [0, 0]}, **OPTIONS).predict({"x": [1]})


def test_an_input_that_bounds_a_hidden_draw_keeps_the_sum_exact(model_of):
    model = model_of("p ~ Beta(1, 1)", "n ~ DiscreteUniform(2, 9); k ~ Binomial(n, p); y ~ Normal(k, 1)", "n")
    assert len(model.likelihood.enumerated) == 1
    with pytest.raises(DataError, match="bounds a hidden draw"):
        model.fit({"n": [30], "y": [25]}, **OPTIONS)


def test_a_helper_may_bear_the_name_of_a_compound_distribution():
    helpers = "".join(f"def {name}(a):\n    return a\n" for name in ("BetaBinomial", "Censored", "date", "diag"))
    row = "def sample_single_example():\n    y ~ Normal(BetaBinomial(Censored(date(diag(1)))), 1)\n    return y"
    ppl_pfn.parse(f"{helpers}def latent_prior():\n    pass\n{row}")
