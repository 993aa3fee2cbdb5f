"""Effort, the check, conflicts, and data that a program cannot have made."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special

import ppl_pfn
from ppl_pfn.data.binding import bind_data
from ppl_pfn.diagnostics.convergence import diagnose_sampling
from ppl_pfn.inference.config import EFFORT_CONFIGS
from ppl_pfn.samplers.selection import sample_posterior


def test_an_easy_posterior_needs_one_pass(line, line_data):
    diagnostics = line.fit(line_data).predict({"x": [0.0]}).diagnostics
    assert (diagnostics.effort, diagnostics.reliable, diagnostics.causes) == (1, True, ())


def test_a_narrow_frequency_mode_is_found(model, kl):
    program = model(
        "f ~ Uniform(0, 400); phase ~ Uniform(0, 6.3); return f, phase",
        "input t; y ~ Normal(sin(f * t + phase), 0.1); return t, y",
    )
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 10, 25)
    prediction = program.fit({"t": t, "y": np.sin(37 * t + 1) + 0.1 * rng.normal(size=25)}).predict({"t": [2.0, 5.0]})
    assert prediction.diagnostics.reliable
    assert prediction.mean == pytest.approx(np.sin(37 * np.array([2, 5]) + 1), abs=0.1)


def test_a_short_period_is_found_among_many_rows(model):
    program = model(
        "period ~ Uniform(1, 50); a ~ Normal(0, 5); b ~ Normal(0, 3); phase ~ Uniform(0, 2 * pi)\n"
        "    return period, a, b, phase",
        "input t; y ~ Poisson(exp(a + b * sin(2 * pi * t / period + phase))); return t, y",
    )
    rng = np.random.default_rng(0)
    t, query_times = rng.uniform(0, 300, 300), np.array([10.0, 11.0, 150.4])
    fit = program.fit({"t": t, "y": rng.poisson(np.exp(1 + np.sin(2 * np.pi * t / 2.2)))})
    assert np.log(fit.predict({"t": query_times}).mean) == pytest.approx(
        1 + np.sin(2 * np.pi * query_times / 2.2), abs=0.3
    )


def test_an_answer_that_no_effort_reaches_is_not_reliable(model):
    program = model("m ~ Normal(0, 1); return m", "u ~ Normal(m, 1); y ~ Normal(u ** 2, 0.0001); return y")
    with pytest.warns(ppl_pfn.UnreliableWarning):
        diagnostics = program.fit({"y": [0.3, -1.2, 0.8]}).predict({"row": [0]}).diagnostics
    assert (diagnostics.effort, diagnostics.reliable) == (3, False) and diagnostics.causes


def test_sound_data_raise_no_notice(line, line_data, groups, groups_data):
    assert line.fit(line_data).conflicts == groups.fit(groups_data).conflicts == ()


def test_a_conflict_with_the_prior_names_the_latent(model, line_data):
    program = model(
        "a ~ Normal(0, 5); b ~ Normal(0, 0.1); return a, b", "input x; y ~ Normal(a + b * x, 0.5); return x, y"
    )
    assert "the prior of `b`" in program.fit(line_data).conflicts[0]


def test_a_conflict_with_the_likelihood_names_the_row(model, line_data):
    program = model(
        "a ~ Normal(0, 5); b ~ Normal(0, 5); return a, b", "input x; y ~ Normal(a + b * x, 0.5); return x, y"
    )
    (notice,) = program.fit(line_data | {"y": line_data["y"] + 5 * (np.arange(15) == 6)}).conflicts
    assert notice.startswith("data, row 6:")


@pytest.mark.parametrize(
    ("row", "x", "y"),
    [
        ("y ~ LogNormal(a * x, 1)", [1, 2], [3, 0]),
        ("y ~ Normal(a * log(x), 1)", [1, 0], [3, 1]),
        ("y ~ Normal(a, x)", [1, -2], [3, 1]),
        ("y ~ Uniform(0, x * sigmoid(a))", [5, 2], [3, 2.5]),
    ],
)
def test_data_that_the_program_cannot_produce(model, row, x, y):
    with pytest.raises(ppl_pfn.DataError, match="row 1"):
        model("a ~ Normal(0, 1); return a", f"input x; {row}; return x, y").fit({"x": x, "y": y})


def test_a_query_with_no_distribution(model):
    fit = model("a ~ Normal(0, 1); return a", "input x; y ~ Normal(a * sqrt(x), 1); return x, y").fit(
        {"x": [1], "y": [1]}
    )
    with pytest.raises(ppl_pfn.DataError, match="query, row 1"):
        fit.predict({"x": [4, -4]})


@pytest.mark.parametrize("option", [{"engine": "hmc"}, {"effort": 4}, {"effort": "1"}, {"seed": -1}])
def test_invalid_options(line, line_data, option):
    with pytest.raises(ppl_pfn.OptionError):
        line.fit(line_data, **option)


def test_replicates_that_stall_at_the_same_position_fail_the_diagnostics(model):
    program = model("a[g] ~ Normal(0, 10); return a", "input g: category; n ~ Poisson(exp(a[g])); return g, n")
    rows = bind_data(program.program, {"g": list("aabb"), "n": [2, 1, 5e6, 5e6]}).rows
    rng = np.random.default_rng(0)
    sampling, thresholds = sample_posterior(program.likelihood, rows, 1, rng), EFFORT_CONFIGS[1].thresholds
    assert not diagnose_sampling(sampling, thresholds, rng)
    stalled = {name: replace(part, positions=part.positions - 0.01) for name, part in sampling.particle_sets.items()}
    assert "not converged" in diagnose_sampling(replace(sampling, particle_sets=stalled), thresholds, rng)


def test_minor_modes_have_their_mass(model):
    program = model("w ~ Uniform(0, 12); return w", "input x; y ~ Normal(sin(w * x), 0.6); return x, y")
    x = np.random.default_rng(0).uniform(0, 6, 10)
    y, grid = np.sin(2 * x), np.linspace(0, 12, 20_000)
    weights = np.exp(-0.5 * ((y - np.sin(grid[:, None] * x)) ** 2).sum(axis=1) / 0.36)
    draws = program.fit({"x": x, "y": y}, effort=3).latents(8000)["w"]
    assert np.mean(abs(draws - 2) > 0.5) == pytest.approx(np.average(abs(grid - 2) > 0.5, weights=weights), rel=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_a_peak_seen_only_from_its_flank_keeps_the_end_of_its_ridge(model, seed):
    x = np.linspace(72, 330, 24)
    y = 4 * np.exp(-((0.016 * x) ** 2)) + 0.025 * np.random.default_rng(0).standard_normal(24)
    height, k = np.meshgrid(np.linspace(1, 12, 900), np.linspace(0.011, 0.022, 900), sparse=True)
    squares = sum((target - height * np.exp(-((k * point) ** 2))) ** 2 for point, target in zip(x, y, strict=True))
    weights = special.softmax(-squares / (2 * 0.025**2) - height**2 / 162 - np.log1p(k**2))
    mean = height * np.exp(-((k * 30) ** 2))
    expected_sd = np.sqrt((weights * mean**2).sum() - (weights * mean).sum() ** 2 + 0.025**2)
    program = model(
        "h ~ Normal(0, 9); k ~ HalfCauchy(1); return h, k",
        "input x; y ~ Normal(h * exp(-(k * x) ** 2), 0.025); return x, y",
    )
    assert program.fit({"x": x, "y": y}, seed=seed).predict({"x": [30]}).sd == pytest.approx([expected_sd], rel=0.1)
