"""Posteriors past the limit on dense matrices, which is lowered here to keep them small."""

import numpy as np
import pytest
from scipy import sparse

import ppl_pfn
from ppl_pfn.data.binding import bind_data
from ppl_pfn.inference import validation
from ppl_pfn.numerics.sparse_precision import BandedCoupling, SparsePrecisionCholesky
from ppl_pfn.targets import posterior as posterior_module
from ppl_pfn.targets.posterior import Posterior, Resolution

SIDE = 7
CELLS = np.arange(SIDE**2).reshape(SIDE, SIDE)
FROM, TO = np.append(CELLS[:-1], CELLS[:, :-1]), np.append(CELLS[1:], CELLS[:, 1:])
INCIDENCE = np.eye(SIDE**2)[FROM] - np.eye(SIDE**2)[TO]


def parse(prior, row):
    names, separator = prior.rpartition("return ")[2], "\n    "
    prior, row = (text.replace("; ", separator) for text in (prior, row))
    return ppl_pfn.parse(f"def latent_prior():\n    {prior}\ndef sample_single_example({names}):\n    {row}\n")


@pytest.fixture
def low_limit(monkeypatch):
    for module in (posterior_module, validation):
        monkeypatch.setattr(module, "MAX_DENSE_DIMENSION", 20)


@pytest.mark.usefixtures("low_limit")
def test_icar_matches_the_closed_form():
    model = parse(
        f"v[{SIDE**2}] ~ ZeroSumNormal(50); factor(-2 * (v[{FROM.tolist()}] - v[{TO.tolist()}]) ** 2); return v",
        "input area; y ~ Normal(v[area], 1); return area, y",
    )
    areas = np.arange(0, SIDE**2, 3)
    fit, design = model.fit({"area": areas, "y": np.sin(areas / 9)}, progress=False), np.eye(SIDE**2)[areas]
    draws = fit.draw_posterior(500, np.random.default_rng(0))
    assert draws.posterior.is_large and draws.posterior.coupling and not draws.failure_reason
    covariance = np.linalg.inv(4 * INCIDENCE.T @ INCIDENCE + design.T @ design + np.eye(SIDE**2) / 2500 + 1e6)
    values, sds = fit.latents(1000)["v"], np.sqrt(covariance.diagonal())
    assert np.abs((values.mean(axis=0) - covariance @ design.T @ np.sin(areas / 9)) / sds).max() < 0.2
    np.testing.assert_allclose(values.std(axis=0), sds, rtol=0.15)


def test_crossed_effects_match_the_dense_samplers(monkeypatch):
    model = parse(
        "s ~ HalfNormal(1); u[a] ~ Normal(0, s); v[b] ~ Normal(0, 1); return s, u, v",
        "input a: category, b: category; y ~ Normal(u[a] + v[b], 1); return a, b, y",
    )
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 25, (2, 150))
    data, queries = {"a": a, "b": b, "y": np.sin(a) + np.cos(b) + rng.normal(size=150)}, {"a": [0, 99], "b": [3, 4]}
    dense = model.fit(data, progress=False).predict(queries)
    for module in (posterior_module, validation):
        monkeypatch.setattr(module, "MAX_DENSE_DIMENSION", 20)
    fit = model.fit(data, progress=False)
    diagonal = fit.predict(queries)
    assert diagonal.diagnostics.reliable and fit.resample_particles(diagonal, 1, rng).posterior.is_large
    np.testing.assert_allclose(diagonal.quantile([0.1, 0.5, 0.9]), dense.quantile([0.1, 0.5, 0.9]), atol=0.1)


def test_sparse_precision_matches_the_dense_matrix():
    laplacian, indices = INCIDENCE.T @ INCIDENCE, np.arange(2, SIDE**2 + 2)
    dense = 1.5 * np.eye(SIDE**2 + 3)
    dense[np.ix_(indices, indices)] += laplacian
    coupling = BandedCoupling.from_matrix(indices, sparse.csr_array(laplacian - np.diag(laplacian.diagonal())))
    precision, identity = SparsePrecisionCholesky(dense.diagonal(), coupling), np.eye(len(dense))[None]
    root = precision.whiten(identity)[0]
    np.testing.assert_allclose(root @ root.T, dense, atol=1e-12)
    np.testing.assert_allclose(precision.unwhiten(root[None]), identity, atol=1e-12)
    np.testing.assert_allclose(precision.whiten_gradient(root.T[None]), identity, atol=1e-12)
    assert 2 * precision.log_determinant == pytest.approx([np.linalg.slogdet(dense)[1]])


def test_gradients_of_a_numeric_index_and_a_dirichlet():
    model = parse(
        "p[2, 4] ~ Dirichlet(0.7); v[3] ~ Normal(0, 1); return p, v",
        "input k; y ~ Normal(v[k] + p[k > 0] @ [1, 5, -2, 3], 1); return k, y",
    )
    rows = bind_data(model.program, {"k": [0, 2, 2], "y": [1, 2, 0]}).rows
    posterior, position = Posterior(model.likelihood, rows, Resolution()), np.linspace(-1, 1, 11)
    above, below = (posterior.compute_log_likelihood(position + step * np.eye(11)) for step in (1e-5, -1e-5))
    np.testing.assert_allclose(
        posterior.compute_value_and_grad(position[None])[1][0], (above - below) / 2e-5, atol=1e-4
    )


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ("v[1001] ~ Bernoulli(0.5)", "the limit is 1,000. This limit applies only to a program with"),
        ("v[g, 10000] ~ Normal(0, 1)", "the limit is 100,000"),
    ],
)
def test_refusal_past_the_limits(prior, message):
    value = "v[g, 0]" if "g" in prior else "v[0]"
    model = parse(f"{prior}; return v", f"input g: category; y ~ Normal({value}, 1); return g, y")
    with pytest.raises(ppl_pfn.LimitError, match=message):
        model.fit({"g": range(11), "y": range(11)})
