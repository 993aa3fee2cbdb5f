"""A mean or a variance that is infinite only through the tails of the latents."""

import numpy as np
import pytest

SAMPLE = np.array([1.3, 0.4, 2.9, 5.5, 0.8, 1.9, 0.2, 3.1])
FINITE = "finite"


def classify_moments(prediction, query=0):
    return tuple(
        FINITE if np.isfinite(values[query]) else str(values[query]) for values in (prediction.mean, prediction.sd)
    )


@pytest.mark.parametrize(
    ("prior_shape", "row_count", "expected"),
    [
        (0.5, 0, ("inf", "inf")),
        (1, 0, ("inf", "inf")),
        (0.3, 1, (FINITE, "inf")),
        (0.01, 1, (FINITE, "inf")),
        (1, 1, (FINITE, "inf")),
        (0.2, 2, (FINITE, FINITE)),
        (0.01, 3, (FINITE, FINITE)),
    ],
)
def test_a_lomax_has_the_moments_below_its_shape(model, prior_shape, row_count, expected):
    program = model(f"r ~ Gamma({prior_shape}, 0.5); return r", "y ~ Exponential(r); return y")
    assert classify_moments(program.fit({"y": SAMPLE[:row_count]}).predict({"row": [0]})) == expected


@pytest.mark.parametrize(
    ("prior", "row", "row_count", "expected"),
    [
        ("s ~ HalfCauchy(2)", "LogNormal(m, s)", 8, ("inf", "inf")),
        ("s ~ Exponential(1)", "LogNormal(m, s)", 5, ("inf", "inf")),
        ("s ~ HalfNormal(0.8)", "LogNormal(m, s)", 3, (FINITE, "inf")),
        ("s ~ HalfNormal(0.4)", "LogNormal(m, s)", 3, (FINITE, FINITE)),
        ("s ~ Uniform(0, 6)", "LogNormal(m, s)", 3, (FINITE, FINITE)),
        ("s ~ HalfCauchy(1)", "Normal(m, s)", 0, ("nan", "inf")),
        ("s ~ HalfCauchy(1)", "Normal(m, s)", 1, (FINITE, "inf")),
        ("s ~ HalfCauchy(1)", "Normal(m, s)", 3, (FINITE, FINITE)),
        ("s ~ InverseGamma(0.4, 1)", "Normal(m, sqrt(s))", 1, (FINITE, "inf")),
        ("s ~ Cauchy(0, 1)", "Normal(m + s, 1)", 0, ("nan", "inf")),
        ("s ~ HalfCauchy(1)", "Normal(m - s, 1)", 0, ("-inf", "inf")),
        ("s ~ Cauchy(0, 1)", "Normal(m + s, 1)", 2, (FINITE, FINITE)),
        ("s ~ Normal(0, 4)", "Poisson(exp(m + s))", 0, (FINITE, FINITE)),
        ("s ~ StudentT(5, 0, 1)", "Poisson(exp(m + s))", 0, ("inf", "inf")),
    ],
)
def test_priors_with_heavy_and_light_tails(model, prior, row, row_count, expected):
    program = model(f"m ~ Normal(0, 3); {prior}; return m, s", f"y ~ {row}; return y")
    assert classify_moments(program.fit({"y": SAMPLE[:row_count]}).predict({"row": [0]})) == expected


def test_a_divergence_beyond_floating_point_resolution_is_ignored(model):
    program = model("m ~ Normal(0, 3); s ~ HalfCauchy(1); return m, s", "y ~ LogNormal(m, s); return y")
    y = np.exp(np.random.default_rng(0).normal(size=80))
    mean = np.exp(np.log(y).mean() + np.log(y).var() / 2)
    assert program.fit({"y": y}).predict({"row": [0]}).mean == pytest.approx([mean], rel=0.1)


def test_each_level_has_its_own_tail(model):
    program = model(
        "r[g] ~ Gamma(0.7, 1); return r",
        "input g: category; input seen; t ~ RightCensored(Exponential(r[g]), event=seen); return g, seen, t",
    )
    fit = program.fit({"g": list("aabbccc"), "seen": [0, 0, 1, 0, 1, 1, 1], "t": SAMPLE[:7]})
    prediction = fit.predict({"g": ["a", "b", "c", "new"]})
    assert np.isinf(prediction.mean).tolist() == [True, False, False, True]
    assert np.isinf(prediction.sd).tolist() == [True, True, False, True]


@pytest.mark.parametrize(("scale_prior", "expected"), [("HalfCauchy(1)", "inf"), ("HalfNormal(0.3)", FINITE)])
def test_an_unseen_level_under_a_log_link(model, scale_prior, expected):
    program = model(
        f"m ~ Normal(0, 2); tau ~ {scale_prior}; a[g] ~ Normal(m, tau); return a",
        "input g: category; y ~ Poisson(exp(a[g])); return g, y",
    )
    prediction = program.fit({"g": list("aabbccdd"), "y": [3, 5, 12, 9, 1, 2, 20, 25]}).predict({"g": ["a", "new"]})
    assert [classify_moments(prediction, query) for query in (0, 1)] == [(FINITE, FINITE), (expected, expected)]


def test_a_left_out_row_does_not_tame_its_own_tail(model):
    prediction = model("r ~ Gamma(0.5, 1); return r", "y ~ Exponential(r); return y").fit({"y": [1, 2]}).leave_one_out()
    assert np.isfinite(prediction.mean).all() and np.isinf(prediction.sd).all()


def test_improbable_degrees_of_freedom_leave_the_moments_finite(model):
    program = model("df ~ Gamma(2, 0.1); return df", "y ~ StudentT(df, 0, 1); return y")
    prediction = program.fit({"y": np.random.default_rng(0).normal(size=40)}).predict({"row": [0]})
    assert classify_moments(prediction) == (FINITE, FINITE)
