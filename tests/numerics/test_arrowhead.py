"""The sparse algebra against dense NumPy."""

import numpy as np
import pytest
from scipy import stats

from ppl_pfn.data.binding import bind_data
from ppl_pfn.density.likelihood import derive_likelihood
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.numerics.arrowhead import PrecisionCholesky
from ppl_pfn.numerics.linear_algebra import cholesky, invert_lower
from ppl_pfn.targets.gaussian_block import find_gaussian_block
from ppl_pfn.targets.marginalized import MarginalizedTarget
from ppl_pfn.targets.posterior import Posterior, Resolution

CROSSED = """
def latent_prior():
    tau ~ LogNormal(0, 1)
    u[g, 2] ~ Normal(0, tau)
    v[h] ~ Normal(0, 2)
    b ~ Normal(0, 3)
    return u, v, b

def sample_single_example(u, v, b):
    input g: category
    input h: category
    input x
    y ~ Normal(u[g, 0] + (b + u[g, 1]) * x + v[h], 0.5)
    return g, h, x, y
"""
RNG = np.random.default_rng(0)
G, H, X, Y = RNG.permutation(np.arange(40) % 9), np.arange(40) % 3, RNG.normal(size=40), RNG.normal(size=40)


@pytest.fixture
def collapsed():
    program = compile_program(CROSSED)
    rows = bind_data(program, {"g": G, "h": H, "x": X, "y": Y}).rows
    posterior = Posterior(derive_likelihood(program), rows, Resolution())
    return MarginalizedTarget(posterior, find_gaussian_block(posterior))


def build_design(tau):
    group_design = np.eye(9)[G][:, :, None] * np.stack([np.ones(40), X], axis=1)[:, None]
    return np.hstack([tau * group_design.reshape(40, -1), 2 * np.eye(3)[H], 3 * X[:, None]])


def test_precision(collapsed):
    posterior = collapsed.posterior
    assert posterior.sparsity.block_indices.shape == (9, 2)
    precision = PrecisionCholesky(posterior.compute_fisher(np.zeros((1, posterior.dimension))))
    jacobian = np.hstack([np.zeros((40, 1)), build_design(1.0)])
    dense, identity = np.eye(posterior.dimension) + jacobian.T @ jacobian / 0.25, np.eye(posterior.dimension)[None]
    assert precision.unwhiten(precision.whiten_gradient(identity))[0] == pytest.approx(np.linalg.inv(dense), abs=1e-6)
    assert precision.whiten(precision.unwhiten(identity)) == pytest.approx(identity, abs=1e-9)
    assert 2 * precision.log_determinant[0] == pytest.approx(np.linalg.slogdet(dense)[1])


def test_the_expansion_has_the_gradient_of_the_closed_form(collapsed):
    position = np.append(0.0, np.linspace(-1, 1, collapsed.posterior.dimension - 1))
    (log_likelihood,), (gradient,), _ = collapsed.posterior.compute_value_grad_fisher(position[None])
    residuals = Y - build_design(1.0) @ position[1:]
    assert log_likelihood == pytest.approx(stats.norm(0, 0.5).logpdf(residuals).sum())
    assert gradient[1:] == pytest.approx(build_design(1.0).T @ residuals / 0.25, abs=1e-2)


def test_the_linear_part_is_integrated_exactly(collapsed):
    outer = np.array([[-2.0], [0.0], [1.5]])
    covariances = [build_design(tau) @ build_design(tau).T + 0.25 * np.eye(40) for tau in np.exp(outer[:, 0])]
    expected = [stats.multivariate_normal(cov=covariance).logpdf(Y) for covariance in covariances]
    assert collapsed.compute_log_likelihood(outer) == pytest.approx(expected)
    inverse = np.linalg.inv(covariances[1])
    _, _, mean, variance = collapsed.compute_cavities(outer)[:, 1]
    assert mean == pytest.approx(Y - inverse @ Y / np.diag(inverse))
    assert variance + 0.25 == pytest.approx(1 / np.diag(inverse))


@pytest.mark.parametrize("size", [1, 5, 14, 27])
def test_triangular_inverse(size):
    factors = np.tril(RNG.normal(size=(3, size, size))) + 5 * np.eye(size)
    assert invert_lower(factors) == pytest.approx(np.linalg.inv(factors))


def test_one_bad_matrix_spares_the_others():
    good = np.array([[4.0, 1], [1, 2]])
    factors = cholesky(np.stack([good, np.array([[1.0, 2], [2, 1]])]))
    assert np.isfinite(factors).all() and factors[0] == pytest.approx(np.linalg.cholesky(good))
