"""The likelihood of a series and its derivatives, against plain loops and finite differences."""

import numpy as np
import pytest
from series_programs import PROGRAMS, build_inputs, build_model

import ppl_pfn
from ppl_pfn.data.binding import bind_data
from ppl_pfn.inference.series import cover_gaps
from ppl_pfn.predictive.joint_draws import compute_latent_values
from ppl_pfn.targets.posterior import Posterior, Resolution

ROW_COUNT = 70


def build_posterior(name, gaps=()):
    model, inputs = build_model(*PROGRAMS[name][:2]), build_inputs(ROW_COUNT)
    data = inputs | ppl_pfn.simulate(model, inputs, seed=1, progress=False)[0]
    data["y"] = np.where(np.isin(np.arange(ROW_COUNT), gaps), np.nan, data["y"])
    rows = bind_data(model.program, data).rows
    rows = rows.take(~np.isnan(rows.target))
    return Posterior(cover_gaps(model.likelihood, rows), rows, Resolution()), data


@pytest.mark.parametrize("particle_count", [2, 200])  # Newton's method, and the loop
@pytest.mark.parametrize("name", PROGRAMS)
def test_any_subset_of_rows_has_the_likelihood_of_a_loop(name, particle_count):
    (posterior, data), rng = build_posterior(name), np.random.default_rng(0)
    positions = rng.standard_normal((particle_count, posterior.dimension))
    latents = compute_latent_values(posterior.layout, positions, posterior.rows, rng)
    expected = PROGRAMS[name][2]({key: values[-1] for key, values in latents.items()}, data)
    np.testing.assert_allclose(posterior.compute_row_log_likelihood(positions)[-1], expected, rtol=1e-10)
    for indices in (rng.integers(ROW_COUNT, size=9), np.array([0]), np.array([1])):
        subset = Posterior(posterior.likelihood, posterior.rows.take(indices), Resolution(), posterior.layout)
        np.testing.assert_allclose(subset.compute_row_log_likelihood(positions)[-1], expected[indices], rtol=1e-10)


@pytest.mark.parametrize("gaps", [(), (0, 20, 21, 68)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_both_gradients_match_central_differences(name, gaps):
    posterior, _ = build_posterior(name, gaps)
    positions, compute = (
        np.random.default_rng(0).standard_normal((2, posterior.dimension)),
        posterior.compute_log_likelihood,
    )
    steps = 1e-5 * np.eye(posterior.dimension)
    expected = np.stack([(compute(positions + step) - compute(positions - step)) / 2e-5 for step in steps], axis=1)
    np.testing.assert_allclose(posterior.compute_value_and_grad(positions)[1], expected, rtol=1e-3, atol=1e-3)
    # This one is wrong if the effects of a category are taken for sparse where they are not.
    np.testing.assert_allclose(posterior.compute_value_grad_fisher(positions)[1], expected, rtol=1e-3, atol=1e-3)


def test_an_overflowing_particle_leaves_the_others_alone():
    model = build_model("theta ~ Normal(0, 1)", "m = theta * previous(e, 0); y ~ Normal(m, 1); e = y - m; return y")
    rows = bind_data(model.program, {"y": np.random.default_rng(0).normal(size=400)}).rows
    compute = Posterior(model.likelihood, rows, Resolution()).compute_log_likelihood
    together = compute(np.array([[0.3], [30.0], [0.5]]))
    np.testing.assert_array_equal(together[::2], compute(np.array([[0.3], [0.5]])))
    assert together[1] < -1e29


@pytest.mark.parametrize(("name", "gaps"), [("coupled panel", (3, 4)), ("vector state", ())])
def test_the_numpyro_model_has_the_same_likelihood(name, gaps):
    jax, handlers = pytest.importorskip("jax"), pytest.importorskip("numpyro.handlers")
    from ppl_pfn.samplers.nuts.model import model, use_jax_settings
    from ppl_pfn.samplers.nuts.noise import to_sites

    posterior, _ = build_posterior(name, gaps)
    positions = np.random.default_rng(0).standard_normal((1, posterior.dimension))
    sites = {site: values[0] for site, values in to_sites(posterior, positions, ()).items()}
    with use_jax_settings():
        log_rows = jax.jit(lambda sites: handlers.substitute(model, sites)(posterior))(sites)
    np.testing.assert_allclose(log_rows, posterior.compute_row_log_likelihood(positions)[0], rtol=1e-9)
