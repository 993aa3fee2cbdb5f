"""Posteriors whose mass no prior draw comes near, against grids with the linear latents integrated in closed form."""

import numpy as np
import pytest
from scipy import special, stats

from ppl_pfn.data.binding import bind_data
from ppl_pfn.samplers.selection import sample_posterior


def compute_linear_evidence(features, y, prior_sd, noise_sds):
    """(grid point, noise sd): log p(y), for `features` (grid point, row, feature) with Normal coefficients."""
    directions, singular_values, _ = np.linalg.svd(features * prior_sd, full_matrices=False)
    projections, variances = y @ directions, singular_values[:, None] ** 2 + noise_sds[:, None] ** 2
    residual = (y @ y - (projections**2).sum(axis=1))[:, None] / noise_sds**2
    log_determinant = np.log(variances).sum(axis=-1) + (len(y) - features.shape[-1]) * np.log(noise_sds**2)
    return -0.5 * (residual + (projections[:, None] ** 2 / variances).sum(axis=-1) + log_determinant)


def assert_matches_grid(draws, grid, log_masses, tolerance=0.06):
    """The Kolmogorov-Smirnov distance from masses on the cells around `grid`."""
    empirical = np.searchsorted(np.sort(draws), (grid[1:] + grid[:-1]) / 2) / len(draws)
    assert np.abs(empirical - special.softmax(log_masses).cumsum()[:-1]).max() < tolerance


def draw_latents(model, data):
    fit = model.fit(data)
    assert fit.predict({name: values[:1] for name, values in data.items() if name != "y"}).diagnostics.reliable
    return fit.latents(1500)


@pytest.mark.parametrize("mean", [95, 76.3, 60], ids=["data_mode", "both_modes", "intermediate"])
def test_prior_far_from_the_data(parse_model, mean):
    y = mean + 0.5 * stats.norm.ppf((np.arange(25) + 0.5) / 25)
    model = parse_model("m ~ Normal(0, 5); s ~ HalfCauchy(2)", "y ~ Normal(m, s)")
    sds = np.geomspace(0.1, 400, 1500)
    log_masses = compute_linear_evidence(np.ones((1, 25, 1)), y, 5, sds)[0] + stats.halfcauchy.logpdf(sds, scale=2)
    assert_matches_grid(draw_latents(model, {"x": 0 * y, "y": y})["s"], sds, log_masses + np.log(sds))


# The latent's prior, the curve, the same in NumPy, the inputs, the latent's true value, and its grid.
CURVES = {
    "plateau": (
        ("HalfNormal(300)", stats.halfnorm(scale=300)),
        ("exp(-c * x)", lambda c, x: np.exp(-c * x)),
        np.linspace(0, 2000, 30),
        0.002,
        np.geomspace(1e-4, 1e3, 6000),
    ),
    "peak": (
        ("Uniform(0, 300)", stats.uniform(0, 300)),
        ("1 / (1 + ((x - c) / 0.3) ** 2)", lambda c, x: 1 / (1 + ((x - c) / 0.3) ** 2)),
        np.linspace(0, 300, 700),
        211.4,
        np.linspace(210, 213, 600),
    ),
    "box": (
        ("Uniform(0, 100)", stats.uniform(0, 100)),
        ("(abs(x - c) < 0.2)", lambda c, x: 1.0 * (np.abs(x - c) < 0.2)),
        np.linspace(0, 100, 600),
        17.3,
        np.linspace(16.5, 18, 1500),
    ),
    "period": (
        ("Uniform(0.5, 40)", stats.uniform(0.5, 39.5)),
        ("cos(2 * pi * x / c)", lambda c, x: np.cos(2 * np.pi * x / c)),
        np.random.default_rng(0).uniform(0, 60, 7),
        1.9,
        1 / np.linspace(2, 1 / 40, 12_000),
    ),
    "sign": (
        ("Normal(0.5, 2)", stats.norm(0.5, 2)),
        ("(x + c ** 2)", lambda c, x: x + c**2),
        np.linspace(-6, 0, 20),
        1.7,
        np.linspace(-3, 3, 6000),
    ),
}


@pytest.mark.parametrize("name", CURVES)
def test_latent_inside_a_curve(parse_model, name):
    (prior_text, prior), (curve_text, curve), x, truth, grid = CURVES[name]
    y = 3 * curve(truth, x) + 0.4 * np.random.default_rng(0).normal(size=len(x))
    model = parse_model(f"c ~ {prior_text}; b ~ Normal(0, 4); s ~ HalfNormal(1)", f"y ~ Normal(b * {curve_text}, s)")
    sds = np.geomspace(0.02, 5, 300)
    log_joint = compute_linear_evidence(curve(grid[:, None], x)[..., None], y, 4, sds) + stats.halfnorm.logpdf(sds)
    log_masses = special.logsumexp(log_joint + np.log(sds), axis=1) + prior.logpdf(grid) + np.log(np.gradient(grid))
    assert_matches_grid(draw_latents(model, {"x": x, "y": y})["c"], grid, log_masses)


@pytest.mark.parametrize(("weight_prior", "expected"), [("Beta(1, 1)", 0.5), ("Beta(2, 1)", 61 / 82)])
def test_mixture_labels_under_vague_priors(parse_model, weight_prior, expected):
    """The clusters are far apart, so the labellings' odds are a ratio of beta functions: 61 to 21 under Beta(2, 1)."""
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.normal(300, 2, 20), rng.normal(340, 2, 60)])
    prior = f"m[2] ~ Normal(0, 2000); precision ~ Gamma(0.01, 0.01); w ~ {weight_prior}"
    model = parse_model(prior, "k ~ Bernoulli(w); y ~ Normal(m[k], 1 / sqrt(precision))")
    draws = draw_latents(model, {"x": 0 * y, "y": y})
    is_second_larger = draws["m"][:, 1] > draws["m"][:, 0]
    assert is_second_larger.mean() == pytest.approx(expected, abs=0.05)
    assert np.sort(draws["m"]).mean(axis=0) == pytest.approx([y[:20].mean(), y[20:].mean()], abs=0.1)
    assert np.where(is_second_larger, draws["w"], 1 - draws["w"]).mean() == pytest.approx(61 / 82, abs=0.012)


def test_three_exchangeable_labels_have_equal_weight(parse_model):
    y = np.repeat([10.0, 30.0, 70.0], [30, 20, 10]) + np.random.default_rng(0).normal(size=60)
    model = parse_model("m[3] ~ Normal(0, 500); w[3] ~ Dirichlet([1, 1, 1])", "k ~ Categorical(w); y ~ Normal(m[k], 1)")
    draws = draw_latents(model, {"x": 0 * y, "y": y})
    order = draws["m"].argsort()
    assert np.unique(order, axis=0, return_counts=True)[1] / len(order) == pytest.approx(np.full(6, 1 / 6), abs=0.04)
    assert np.take_along_axis(draws["w"], order, 1).mean(axis=0) == pytest.approx(np.array([31, 21, 11]) / 63, abs=0.01)


def test_short_lengthscale_that_the_first_inducing_points_cannot_represent(parse_model):
    x = np.arange(130.0)
    y = np.sin(x / 25) + 0.6 * np.sin(2 * np.pi * x / 5) + 0.1 * np.random.default_rng(0).normal(size=130)
    model = parse_model('c ~ LogNormal(2.5, 1.5); s ~ HalfNormal(1); f ~ GP("rbf", c, 1)', "y ~ Normal(f(x), s)")
    grid, sds = np.concatenate([np.linspace(1.2, 3.2, 50), np.geomspace(3.3, 100, 10)]), np.geomspace(0.04, 1, 80)
    eigenvalues, vectors = np.linalg.eigh(np.exp(-0.5 * ((x - x[:, None]) / grid[:, None, None]) ** 2))
    variances = eigenvalues[:, None] + sds[:, None] ** 2
    log_joint = -0.5 * ((y @ vectors)[:, None] ** 2 / variances + np.log(variances)).sum(axis=-1) - sds**2 / 2
    log_masses = special.logsumexp(log_joint + np.log(sds), axis=1) + np.log(np.gradient(grid))
    log_masses += stats.lognorm.logpdf(grid, 1.5, scale=np.exp(2.5))
    rows = bind_data(model.program, {"x": x, "y": y}).rows
    result = sample_posterior(model.likelihood, rows, 1, np.random.default_rng(0))
    positions = np.concatenate([particles.positions for particles in result.particle_sets.values()])
    assert result.posterior.dimension == 2 + len(x)
    assert_matches_grid(np.exp(2.5 + 1.5 * positions[:, 0]), grid, log_masses, tolerance=0.1)


def test_two_distant_rows_under_heavy_tails_leave_two_narrow_modes(parse_model):
    y, grid = np.array([-30.0, 40.0]), np.linspace(-150, 150, 3001)
    draws = draw_latents(parse_model("m ~ Normal(0, 100)", "y ~ Cauchy(m, 1)"), {"x": 0 * y, "y": y})
    assert_matches_grid(
        draws["m"], grid, stats.cauchy.logpdf(y[:, None], grid).sum(axis=0) + stats.norm.logpdf(grid, 0, 100)
    )


def test_the_density_at_two_narrow_modes(parse_model):
    y, grid = np.array([-30.0, 40.0]), np.linspace(-300, 300, 6001)
    weights = special.softmax(stats.cauchy.logpdf(y[:, None], grid).sum(axis=0) + stats.norm.logpdf(grid, 0, 100))
    prediction = parse_model("m ~ Normal(0, 100)", "y ~ Cauchy(m, 1)").fit({"x": 0 * y, "y": y}).predict({"x": [0]})
    assert prediction.log_prob([y])[0] == pytest.approx(np.log(stats.cauchy.pdf(y[:, None], grid) @ weights), abs=0.15)
