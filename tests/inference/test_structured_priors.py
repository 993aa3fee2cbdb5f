"""Slices, splines, sum-to-zero effects and GPs, against NumPy, SciPy and Gaussian closed forms."""

import numpy as np
import pytest
from scipy import interpolate, stats

import ppl_pfn
from ppl_pfn.targets.posterior import Posterior, Resolution

NOISE_SD = 0.4


def compute_gaussian_predictive(covariance, targets):
    """`covariance` is that of the noiseless values at the rows, followed by the queries."""
    count, covariance = len(targets), covariance + NOISE_SD**2 * np.eye(len(covariance))
    gain = np.linalg.solve(covariance[:count, :count], covariance[:count, count:]).T
    variances = (covariance[count:, count:] - gain @ covariance[:count, count:]).diagonal()
    return stats.norm((gain @ targets)[:, None], np.sqrt(variances)[:, None])


@pytest.mark.parametrize(
    "expression",
    ["v[1:3]", "v[:-1]", "v[::-1]", "v[-3:]", "v[2:99:4]", "W[:, 1]", "W[1, 1:]", "W[1:, :2]", "v[arange(1, 12)]",
     "v[[3, 0, 3]]", "v[1:] - v[:-1]", "v[two:five]", "v[2:][:3] * arange(6, 0, -2)"],
)  # fmt: skip
def test_slices_match_numpy(model, expression):
    prior = f"v[12] ~ Normal(0, 1); W[3, 4] ~ Normal(0, 1); two = 2; five = 5; part = {expression}; return v, W, part"
    draws = model(prior, "y ~ Normal(0, 1); return y").fit(progress=False).latents(2)
    names = {"v": draws["v"][0], "W": draws["W"][0], "two": 2, "five": 5, "arange": np.arange}
    np.testing.assert_allclose(draws["part"][0], eval(expression, names))


def test_slice_within_levels(model):
    program = model(
        "b[g, 3] ~ Normal(0, 1); first = b[:, 0]; rest = b[:, 1:]; return b, first, rest",
        "input g: category; y ~ Normal(first[g] + sum(b[g, 1:]), 1); return g, y",
    )
    draws = program.fit({"g": ["a", "b"], "y": [0, 1]}, progress=False).latents(5)
    np.testing.assert_allclose(draws["first"], draws["b"][..., 0])
    np.testing.assert_allclose(draws["rest"], draws["b"][..., 1:])


def test_gradient_through_repeated_indices(model):
    program = model("v[4] ~ Normal(0, 1); return v", "y ~ Normal(sum(v[[0, 1, 1, 3, 3, 3, 0, 0, 0]]), 1); return y")
    posterior = Posterior(program.likelihood, program.fit({"y": [2.0]}).observed, Resolution())
    np.testing.assert_allclose(posterior.compute_value_and_grad(np.zeros((1, 4)))[1], [[8, 4, 0, 6]])


def test_bspline_matches_scipy_and_continues_linearly(model, kl_from):
    program = model(
        "w[7] ~ Normal(0, 2); return w", f"input x; y ~ Normal(w @ bspline(x, 1, 5, 7), {NOISE_SD}); return x, y"
    )
    x, queries = np.linspace(1, 5, 15), np.array([0.0, 1, 2.3, 5, 6.5])
    spline, points = interpolate.BSpline(np.arange(-2, 9), np.eye(7), 3), np.append(x, queries)
    inside = points.clip(1, 5)
    basis = spline(inside) + (points - inside)[:, None] * spline.derivative()(inside)
    prediction = program.fit({"x": x, "y": np.sin(x)}, progress=False).predict({"x": queries})
    assert kl_from(prediction, compute_gaussian_predictive(4 * basis @ basis.T, np.sin(x))) < 0.005


def test_zero_sum_over_observed_levels(model, kl_from, groups_data, tmp_path):
    program = model(
        "a[g] ~ ZeroSumNormal(2); return a", f"input g: category; y ~ Normal(a[g], {NOISE_SD}); return g, y"
    )
    data, queries = groups_data | {"y": groups_data["y"] + 1}, ["g0", "g13", "new"]
    program.fit(data, progress=False).save(tmp_path / "model.fit")
    fit, labels = ppl_pfn.load_fit(tmp_path / "model.fit"), np.array(data["g"] + queries)
    covariance = 4 * ((labels == labels[:, None]) - np.outer(labels != "new", labels != "new") / 14)
    assert kl_from(fit.predict({"g": queries}), compute_gaussian_predictive(covariance, data["y"])) < 0.005
    np.testing.assert_allclose(fit.latents(20)["a"].sum(axis=1), 0, atol=1e-12)
    order = np.roll(np.arange(len(data["y"])), -4)  # the left-out row 3 comes last
    left_out = compute_gaussian_predictive(covariance[np.ix_(order, order)], data["y"][order[:-1]])
    assert fit.leave_one_out().mean[3] == pytest.approx(left_out.mean().item(), abs=0.1)


@pytest.mark.parametrize("shape", ["4", "3, 4"])
def test_zero_sum_along_a_fixed_axis(model, shape):
    program = model(f"a[{shape}] ~ ZeroSumNormal(2); return a", "y ~ Normal(0, 1); return y")
    draws = program.fit(progress=False).latents(2000)["a"].reshape(-1, 4)
    np.testing.assert_allclose(draws.sum(axis=1), 0, atol=1e-12)
    np.testing.assert_allclose(np.cov(draws.T), 4 * (np.eye(4) - 1 / 4), atol=0.35)


KERNELS = {
    "GP('matern12', 2, 1.5)": lambda d: 2.25 * np.exp(-d / 2),
    "GP('periodic', 1, 2, period=3) * (GP('rbf', 5, 1) + GP('matern12', 2, 0.5))": lambda d: (
        4 * np.exp(-2 * np.sin(np.pi * d / 3) ** 2) * (np.exp(-(d**2) / 50) + 0.25 * np.exp(-d / 2))
    ),
}


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("axis", ["", "g", "4"])
def test_gp_predictive(model, kl_from, kernel, axis):
    shape, index = {"": ("", ""), "g": ("[g]", "[g]"), "4": ("[4]", "[k]")}[axis]
    program = model(
        f"f{shape} ~ {kernel}; return f",
        f"input g: category, k, x; y ~ Normal(f{index}(x), {NOISE_SD}); return g, k, x, y",
    )
    rng = np.random.default_rng(0)
    k, x = np.append(rng.integers(0, 3, 18), [0, 1, 3]), rng.uniform(0, 8, 21)
    y = np.sin(2 * x[:18] + k[:18])
    fit = program.fit({"g": k[:18], "k": k[:18], "x": x[:18], "y": y}, progress=False)
    covariance = KERNELS[kernel](np.abs(x - x[:, None])) * ((k == k[:, None]) | (not axis))
    assert (
        kl_from(fit.predict({"g": k[18:], "k": k[18:], "x": x[18:]}), compute_gaussian_predictive(covariance, y)) < 0.01
    )


def test_new_levels_get_independent_functions(model):
    program = model(
        "f[g] ~ GP('rbf', 1, 1); return f", "input g: category, x; y ~ Normal(f[g](x), 0.01); return g, x, y"
    )
    fit = program.fit({"g": ["a"], "x": [0], "y": [1]}, progress=False)
    correlations = np.corrcoef(fit.predict({"g": ["b", "b", "c"], "x": [3, 4, 3]}).sample(3000).T)
    np.testing.assert_allclose(correlations[0, 1:], [np.exp(-0.5), 0], atol=0.07)


def test_level_gps_have_the_exact_evidence(model):
    """With this many rows, the hyperparameters are sampled in function space."""
    program = model(
        "s ~ Uniform(0.999, 1.001); f[g] ~ GP('rbf', 2, s); return f",
        f"input g: category, x; y ~ Normal(f[g](x), {NOISE_SD}); return g, x, y",
    )
    g, x = np.repeat(np.arange(4), 18), np.tile(np.arange(18.0), 4)
    covariance = np.exp(-((x - x[:, None]) ** 2) / 8) * (g == g[:, None]) + NOISE_SD**2 * np.eye(72)
    evidence = program.fit({"g": g, "x": x, "y": np.sin(x / 2 + g)}, progress=False).compute_log_evidence()
    assert evidence == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(np.sin(x / 2 + g)), abs=0.15)


@pytest.mark.parametrize(
    ("prior", "value", "message"),
    [
        ("a[3] ~ Normal(0, 1)", "sum(a[2:1])", "this slice is empty"),
        ("a[3] ~ Normal(0, 1)", "sum(a[:x])", "a slice's bound must be a constant"),
        ("a[3] ~ Normal(0, 1)", "sum(a[::0])", "step cannot be 0"),
        ("a[3] ~ Normal(0, 1)", "sum(a[[0, 3]])", "index 3 is out of range"),
        ("a[3] ~ Normal(0, 1)", "sum(a[[x, 1]])", "a scalar or a constant vector"),
        ("a[g] ~ Normal(0, 1)", "a[1:][g]", "cannot be sliced"),
        ("a[1:3] ~ Normal(0, 1)", "0", "a slice cannot stand here"),
        ("a = arange(0)", "0", "this range is empty"),
        ("a = bspline(1, 0, 2, 3)", "0", "from 4 to 1,000"),
        ("a = bspline(1, 2, 2, 5)", "0", "must be below `high`"),
        ("a ~ ZeroSumNormal(1)", "0", "cannot draw a scalar"),
        ("a[2] ~ ZeroSumNormal([1, 2])", "0", "must be a scalar"),
        ("a[g] ~ GP('rbf', 1, 1)", "a(x)", r"Call it as `a\[g\]\(x\)`"),
        ("a[g] ~ GP('rbf', 1, 1)", "a[0](x)", "runs over the levels of `g`"),
        ("a ~ GP('rbf', 1, 1)", "a[g](x)", "one GP, with no index"),
        ("l[g] ~ Gamma(2, 1); a[g] ~ GP('rbf', l, 1)", "0", "only `scale` one for each level"),
        ("a[g] ~ Normal(0, 1)", "a[g](x)", "is not a function"),
    ],
)
def test_error_messages(model, prior, value, message):
    with pytest.raises(ppl_pfn.ProgramError, match=message):
        model(f"{prior}; return a", f"input g: category, x; y ~ Normal({value}, 1); return g, x, y")


def test_level_gps_refuse_too_many_rows(model):
    program = model("f[g] ~ GP('rbf', 1, 1); return f", "input g: category, x; y ~ Normal(f[g](x), 1); return g, x, y")
    indices = np.arange(25_000)
    with pytest.raises(ppl_pfn.LimitError, match="its GPs by level"):
        program.fit({"g": indices % 3, "x": indices % 100, "y": indices})
