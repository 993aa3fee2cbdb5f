"""Hidden states in the gradients, the NumPyro model, saved fits and simulations, and the programs that are refused."""

import numpy as np
import pytest
from series_programs import build_inputs, build_model

import ppl_pfn
from ppl_pfn import DataError, LimitError, ProgramError
from ppl_pfn.data.binding import bind_data
from ppl_pfn.density.likelihood import use_filtered_rows
from ppl_pfn.samplers.selection import sample_posterior
from ppl_pfn.samplers.state_correction import diagnose_state_draws
from ppl_pfn.targets.posterior import Posterior, Resolution

PRIOR = "a[g] ~ Normal(0, 1); p ~ Beta(3, 3); s ~ LogNormal(0, 0.3)"
ROWS = {
    "forward": "state ~ Bernoulli([p, 0.8][previous(state, 0, by=g)]); y ~ Normal(a[g] + 2 * state, s)",
    "forward with inputs": "state ~ Bernoulli(logits=p * x + a[g] * previous(state, 1)); outlier ~ Bernoulli(p);"
    "y ~ Normal(2 * state + p * previous(y, 0), s + outlier)",
    "kalman": "state ~ Normal(p * previous(state, a[g], by=g), s); y ~ Normal(state + a[g] * x, p)",
    "approximate": "state ~ Normal(p * previous(state, 0, by=g), 0.3 * s); y ~ Poisson(exp(state + a[g]))",
}


def simulate_case(name):
    model, inputs = build_model(PRIOR, f"input x, g: category; {ROWS[name]}; return x, g, y"), build_inputs(24)
    return model, inputs | ppl_pfn.simulate(model, inputs, seed=1, progress=False)[0]


@pytest.mark.parametrize("name", ROWS)
def test_both_gradients_match_central_differences(name):
    model, data = simulate_case(name)
    for likelihood in {model.likelihood, use_filtered_rows(model.likelihood)}:
        posterior = Posterior(likelihood, bind_data(model.program, data).rows, Resolution())
        position, steps = np.linspace(-0.5, 0.7, posterior.dimension)[None], 1e-5 * np.eye(posterior.dimension)
        above, below = (posterior.compute_log_likelihood(position + sign * steps) for sign in (1, -1))
        for compute in (posterior.compute_value_and_grad, posterior.compute_value_grad_fisher):
            np.testing.assert_allclose(compute(position)[1][0], (above - below) / 2e-5, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("name", ["forward", "kalman"])
def test_the_numpyro_model_has_the_same_likelihood(name):
    jax, handlers = pytest.importorskip("jax"), pytest.importorskip("numpyro.handlers")
    from ppl_pfn.samplers.nuts.model import model as numpyro_model
    from ppl_pfn.samplers.nuts.model import use_jax_settings
    from ppl_pfn.samplers.nuts.noise import to_sites

    model, data = simulate_case(name)
    data["y"][5] = np.nan
    rows = bind_data(model.program, data).rows
    posterior = Posterior(model.likelihood, rows.take(~np.isnan(rows.target)), Resolution())
    positions = np.random.default_rng(0).standard_normal((1, posterior.dimension))
    sites = {site: values[0] for site, values in to_sites(posterior, positions, ()).items()}
    with use_jax_settings():
        log_rows = jax.jit(lambda sites: handlers.substitute(numpyro_model, sites)(posterior))(sites)
    np.testing.assert_allclose(log_rows, posterior.compute_row_log_likelihood(positions)[0], rtol=1e-9)


def test_a_saved_fit_gives_the_same_forecast(tmp_path):
    model = build_model("s ~ HalfNormal(0.5)", "h ~ Normal(previous(h, 1), s); y ~ Poisson(exp(h)); return y")
    fit, query = model.fit({"y": [2, 4, np.nan, 3, 7, 5]}), {"step": [1, 2]}
    fit.save(tmp_path / "counts.fit")
    np.testing.assert_array_equal(
        ppl_pfn.load_fit(tmp_path / "counts.fit").predict(query).mean, fit.predict(query).mean
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("n ~ Poisson(p * previous(n, 5) + 1); y ~ Binomial(n, 0.5)", "count with no upper bound"),
        ("k ~ Bernoulli(p); h ~ Normal(previous(h, 0), 1 + k); y ~ Normal(h, 1)", "no filter integrates both kinds"),
        ("k ~ Bernoulli(p); h = 0.9 * previous(h, 0) + k; y ~ Normal(h, 1)", "its values are not finite"),
        ("h ~ Normal(previous(h, 0), p); c ~ Normal(0.5 * previous(c, 0), 1); y = h + c", "exact function of hidden"),
        ("k ~ Bernoulli(p); y ~ Normal(k + previous(k, 0, lag=12), 1)", "4,096 combinations"),
        ("weight(x); h ~ Normal(previous(h, 0), p); y ~ Normal(h, 1)", "`weight` cannot repeat"),
    ],
)
def test_states_that_no_filter_covers_are_refused(row, message):
    with pytest.raises(ProgramError, match=message):
        build_model("p ~ Beta(2, 2)", f"input x; {row}; return x, y")


def test_a_state_of_too_many_lags_is_refused():
    model = build_model("", "h ~ Normal(previous(h, 0, lag=365), 1); y ~ Normal(h, 1); return y")
    with pytest.raises(LimitError, match="365 earlier values"):
        model.fit({"y": np.zeros(400)})


def test_a_gap_that_finite_states_read_is_refused():
    model, data = simulate_case("forward with inputs")
    data["y"][3] = np.nan
    with pytest.raises(DataError, match="row 3: `y` is missing"):
        model.fit(data)


def test_queries_that_inform_each_other_are_refused():
    fit = build_model("", "h ~ Normal(previous(h, 0), 1); y ~ Normal(h, 1); return y").fit({"y": [1.0]})
    assert fit.predict({"y": [3.0]}, target="h").mean[0] == pytest.approx(2, abs=0.06)
    with pytest.raises(DataError, match="Append these rows to the data"):
        fit.predict({"y": [3.0, 2.0]}, target="h")


@pytest.mark.parametrize(
    ("step", "is_reliable"), [("Normal(previous(h, 0), 10)", True), ("Cauchy(previous(h, 0), 0.01)", False)]
)
def test_a_noisy_particle_filter_fails_the_check(step, is_reliable):
    model = build_model("s ~ Uniform(0.9, 1.1)", f"h ~ {step}; y ~ Logistic(h, s); return y")
    rows, rng = bind_data(model.program, {"y": np.repeat([0.0, 15, -5], 5)}).rows, np.random.default_rng(0)
    sampling = sample_posterior(model.likelihood, rows, 1, rng)
    assert (sampling.discretization_error < 0.6) == is_reliable
    assert (diagnose_state_draws(sampling, rng) == "") == is_reliable
