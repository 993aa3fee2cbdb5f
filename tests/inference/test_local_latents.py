"""Hidden draws whose laws are far narrower than their priors."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from ppl_pfn.data.binding import bind_data
from ppl_pfn.targets.posterior import Posterior, Resolution

OVERDISPERSED = ("a ~ Normal(8, 1); return a", "e ~ Normal(0, {}); y ~ Poisson(exp(a + e)); return y")


@pytest.mark.parametrize("sd", [0.05, 1, 3])
def test_the_likelihood_of_large_counts_against_quadrature(model, sd):
    program = model(OVERDISPERSED[0], OVERDISPERSED[1].format(sd))
    counts = np.floor(np.exp(8 + sd * np.array([-3.0, -2, -1, 0, 1, 2])))
    posterior = Posterior(program.likelihood, bind_data(program.program, {"y": counts}).rows, Resolution())
    logs = np.linspace(8 - 7 * sd, 8 + 4 * sd, 400_000)
    terms = stats.poisson.pmf(counts[:, None], np.exp(logs)) * stats.norm.pdf(logs, 8, sd)
    exact = np.log(integrate.trapezoid(terms, logs))
    assert posterior.compute_row_log_likelihood(np.zeros((1, 1)))[0] == pytest.approx(exact, abs=0.01)


def test_large_counts_are_nearly_log_normal(model, kl_from):
    logs = np.random.default_rng(0).normal(9, 0.7, 200)
    prediction = model(OVERDISPERSED[0], OVERDISPERSED[1].format(0.7)).fit({"y": np.rint(np.exp(logs))})
    prediction = prediction.predict({"row": [0]})
    precision = 1 + len(logs) / 0.49
    exact = stats.lognorm(np.sqrt(0.49 + 1 / precision), scale=np.exp((8 + logs.sum() / 0.49) / precision))
    assert prediction.diagnostics.reliable
    assert kl_from(prediction, exact) < 0.003


def test_narrow_components_of_a_vague_mixture_make_no_comb(model, kl):
    program = model(
        "a ~ Normal(0, 1); b ~ Normal(0, 100); return a, b",
        "k ~ Bernoulli(0.5); y ~ Normal(a if k else b, 0.01); return y",
    )
    edges = np.array([-150, -80, -30, -2, -1.5, -1, -0.6, -0.3, 0, 0.3, 0.6, 1, 1.5, 2, 30, 80, 150])
    prediction = program.fit().predict({"row": [0]})
    assert kl(prediction, edges, (special.ndtr(edges) + special.ndtr(edges / 100)) / 2) < 0.005


def test_a_precise_measurement_of_a_hidden_value(model, kl_from):
    program = model("m ~ Normal(0, 1); return m", "u ~ Normal(m, 1); y ~ Normal(u, 0.0001); return y")
    y = np.array([0.3, 1.9, -0.4, 1.2])
    prediction = program.fit({"y": y}).predict({"row": [0]})
    assert prediction.diagnostics.reliable
    assert kl_from(prediction, stats.norm(y.sum() / 5, np.sqrt(1.2))) < 0.005


def test_leaving_out_a_precise_measurement(model, kl_from):
    program = model("m ~ Normal(0, 1); return m", "u ~ Normal(m, 1); y ~ Normal(u, 0.0001); return y")
    y = np.random.default_rng(0).normal(size=12)
    exact = stats.norm((y.sum() - y[:, None]) / 12, np.sqrt(1 + 1 / 12))
    assert kl_from(program.fit({"y": y}).predict(), exact) < 0.005
