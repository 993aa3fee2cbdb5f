"""The calibration benchmark's integrators against closed forms, and its scoring against answers known to be wrong."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

pytest.importorskip("benchmarks", reason="the source distribution has no benchmarks")

import ppl_pfn
from benchmarks.calibration.__main__ import meets_limits
from benchmarks.calibration.gaussian import make_linear_problem, make_process_problem
from benchmarks.calibration.integration import make_problem
from benchmarks.calibration.kinds import KINDS, list_case_names, make_case
from benchmarks.calibration.priors import make_prior
from benchmarks.calibration.scoring import Outcome, score_case

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the benchmark runs with NumPy's warnings off


def assert_distributed_as(draws, expected):
    assert stats.kstest(draws, expected.cdf).statistic < 0.02


@pytest.mark.parametrize("start", [None, {"rate": 1.0}], ids=["grid", "importance sampling"])
def test_integrators_match_the_gamma_poisson_posterior(start):
    counts = np.array([3.0, 0, 7, 4, 2])
    problem = make_problem([make_prior("rate", "Gamma", 2, 3)], lambda v, _: stats.poisson(v["rate"]), {}, start)
    solution, shape = problem.solve({"y": counts}, 1, np.random.default_rng(0)), 2 + counts.sum()
    assert_distributed_as(solution.latents["rate"], stats.gamma(shape, 0, 1 / 8))
    log_evidence = 2 * np.log(3) - shape * np.log(8) + special.gammaln(shape) - special.gammaln(counts + 1).sum()
    assert solution.log_evidence == pytest.approx(log_evidence, abs=0.01)


def test_the_grid_keeps_the_mass_of_a_vague_prior_near_zero():
    problem = make_problem([make_prior("rate", "Gamma", 0.001, 0.001)], lambda v, _: stats.poisson(v["rate"]), {})
    draws = problem.solve({"y": np.zeros(20)}, 1, np.random.default_rng(0)).latents["rate"]
    edges = np.array([1e-250, 1e-100, 1e-5])
    np.testing.assert_allclose(
        (draws[:, None] < edges).mean(axis=0), stats.gamma(0.001, 0, 1 / 20).cdf(edges), atol=0.01
    )


def test_the_grid_weighs_two_narrow_modes():
    prior = make_prior("a", "Normal", 1, 2).cover(-5, 5, 500)
    problem = make_problem([prior], lambda values, _: stats.norm(values["a"] ** 2, 0.01), {})
    draws = problem.solve({"y": np.array([9.0])}, 1, np.random.default_rng(0)).latents["a"]
    assert (draws > 0).mean() == pytest.approx(special.expit(1.5), abs=0.01)


def test_the_linear_problem_matches_the_conjugate_regression():
    """With the coefficients' sd equal to sigma, and a prior that gives sigma**2 an inverse gamma."""
    rng, x = np.random.default_rng(0), np.linspace(0, 3, 9)
    y, features, at = 1 + x + rng.standard_normal(9), np.stack([x**0, x], axis=1), np.array([1, 4.0])
    prior = replace(make_prior("sigma", "HalfNormal", 1), distribution=stats.gengamma(3, -2))
    problem = make_linear_problem([prior], {"a": "sigma", "b": "sigma"}, lambda _, t: [1.0, t["x"]], {"x": at[1:]})
    solution = problem.solve({"x": x, "y": y}, 1, rng)
    covariance = np.linalg.inv(np.eye(2) + features.T @ features)
    mean, df = covariance @ features.T @ y, 6 + 9
    variance = (2 + y @ (y - features @ mean)) / df
    assert_distributed_as(solution.latents["b"], stats.t(df, mean[1], np.sqrt(variance * covariance[1, 1])))
    expected = stats.t(df, at @ mean, np.sqrt(variance * (1 + at @ covariance @ at)))
    assert solution.predictive.cdf(expected.ppf(0.1)).mean() == pytest.approx(0.1, abs=0.002)
    marginal = stats.multivariate_t(np.zeros(9), (np.eye(9) + features @ features.T) / 3, df=6)
    assert solution.log_evidence == pytest.approx(marginal.logpdf(y), abs=0.01)


def test_the_process_problem_matches_dense_linear_algebra():
    x, y = np.array([0, 0.4, 1, 2.5]), np.array([0.3, 0.1, -0.8, 1])
    problem = make_process_problem(
        [], lambda distance, lengthscale: np.exp(-distance / lengthscale), {"x": np.ones(1) * 2}
    )
    values = {"lengthscale": np.array([[0.7]]), "scale": np.array([[2.0]]), "sigma": np.array([[0.3]])}
    points = np.append(x, 2)
    covariance = 4 * np.exp(-np.abs(points[:, None] - points) / 0.7) + 0.09 * np.eye(5)
    log_evidence = stats.multivariate_normal(cov=covariance[:4, :4]).logpdf(y)
    assert problem.compute_log_likelihood(values, {"x": x, "y": y}) == pytest.approx(log_evidence)
    predictive = problem.complete(values, {"x": x, "y": y}, None)[1]
    assert predictive.logpdf(1.5).item() == pytest.approx(
        stats.multivariate_normal(cov=covariance).logpdf([*y, 1.5]) - log_evidence
    )


def test_a_run_has_over_300_programs_and_each_kind_compiles():
    assert len(list_case_names(KINDS, 0, 1)) >= 300
    for name in list_case_names(KINDS, 0, 0.1):
        assert not ppl_pfn.parse(make_case(name).program).warnings


def test_a_shifted_answer_is_scored_as_wrong(tmp_path, monkeypatch):
    outcome = score_case("glm-0-0", tmp_path, 60, {})
    assert outcome.has_reference and outcome.is_reliable and not outcome.is_wrong
    parse = ppl_pfn.parse
    monkeypatch.setattr(ppl_pfn, "parse", lambda text: parse(text.replace("eta = a +", "eta = a + 0.5 +")))
    assert score_case("glm-0-0", tmp_path, 60, {}).is_wrong


@pytest.mark.parametrize(
    ("failure", "tolerated_count"),
    [({"errors": {"kl": 1.1}}, 1), ({"is_reliable": False}, 7), ({"has_reference": False}, 10)],
)
def test_the_limits_of_a_run(failure, tolerated_count):
    right = Outcome("glm-0-0", has_reference=True, errors={"kl": 0.9})
    for count in (tolerated_count, tolerated_count + 1):
        assert meets_limits([replace(right, **failure)] * count + [right] * (360 - count)) == (count == tolerated_count)
