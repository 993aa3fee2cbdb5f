"""The regression layers and the decoders, against closed forms."""

import zlib

import numpy as np
import pytest
from scipy import integrate, stats

from ppl_pfn.data.binding import bind_data, bind_queries
from ppl_pfn.inference.amortized import run_network
from ppl_pfn.language.support import COUNT, POSITIVE, Support
from ppl_pfn.network.backend import Backend
from ppl_pfn.network.encoding import ProgramEncoder
from ppl_pfn.network.factorization import LocationBasis
from ppl_pfn.network.graph_tokens import VOCABULARY, VOCABULARY_SIZE
from ppl_pfn.network.initialization import initialize_weights
from ppl_pfn.network.layers import Layers
from ppl_pfn.network.passes import generate_passes
from ppl_pfn.network.predictor import DirectPredictor
from ppl_pfn.network.query_decoder import COMPONENT_COUNT, LinkMixture
from ppl_pfn.network.runtime import load_network
from ppl_pfn.network.target_coding import TargetCoding, find_target_coding
from ppl_pfn.network.transformer import Architecture
from ppl_pfn.targets.posterior import Posterior, Resolution

RNG = np.random.default_rng(0)
X = RNG.uniform(10, 20, 25)
Y = 3 + 0.5 * X + RNG.normal(0, 0.4, 25)
DESIGN = np.column_stack([np.ones(25), X])


@pytest.fixture
def build_line(parse_model):
    def build(prior_sd):
        model = parse_model(
            f"a ~ Normal(0, {prior_sd}); b ~ Normal(0, {prior_sd}); return a, b",
            "input x; y ~ Normal(a + b * x, 0.4); return x, y",
        )
        return model, Posterior(model.likelihood, bind_data(model.program, {"x": X, "y": Y}).rows, Resolution())

    return build


def test_token_ids_are_fixed():
    assert (VOCABULARY["?"], VOCABULARY["exp"], VOCABULARY["latent Normal"], VOCABULARY["draw Poisson"]) == (
        0,
        23,
        97,
        168,
    )
    assert len(set(VOCABULARY.values())) == len(VOCABULARY) and max(VOCABULARY.values()) < VOCABULARY_SIZE
    assert zlib.crc32(repr(VOCABULARY).encode()) == 2309737883


@pytest.mark.parametrize("prior_sd", [10, 1e5])
def test_untrained_head_solves_a_linear_regression_exactly(build_line, prior_sd):
    model, posterior = build_line(prior_sd)
    weights, encoder = (
        initialize_weights(Architecture(32, 16, 1), 0),
        ProgramEncoder(posterior, find_target_coding(model.likelihood)),
    )
    first = next(
        generate_passes(Layers(Backend(), weights.parameters), weights.architecture, encoder, np.random.default_rng(1))
    )
    inputs = first.encoded.encode_queries(bind_queries(model.program, {"x": [15.0, -40.0]}).rows)
    arrays = (inputs[f"query_{name}"][None].astype(float) for name in ("basis", "offsets", "residuals", "variances"))
    mean, variance = (array[0, 0] for array in first.output.location.predict(*arrays))
    covariance, queries = (
        np.linalg.inv(np.eye(2) / prior_sd**2 + DESIGN.T @ DESIGN / 0.16),
        np.array([[1, 15], [1, -40]]),
    )
    expected_sd, unit = np.sqrt(np.diag(queries @ covariance @ queries.T)), first.output.task.unit[0]
    errors = first.output.task.offset[0] + unit * mean - queries @ covariance @ DESIGN.T @ Y / 0.16
    assert np.all(np.abs(errors) < 0.02 * expected_sd)
    assert unit * np.sqrt(variance) == pytest.approx(expected_sd, rel=0.01)


def test_constant_reference_draw_keeps_queries_exact():
    """As under a spike-and-slab prior, where the typical draw has no slope."""
    rng, queries = np.random.default_rng(5), np.array([3.0, 40.0])
    intercepts, slopes = (
        rng.normal(0, 0.01, (64, 1)) + 0.7,
        rng.normal(size=(64, 1)) * (np.arange(64)[:, None] % 4 == 0),
    )
    basis = LocationBasis(intercepts + slopes * X)
    projected = basis.project_queries(intercepts + slopes * queries, np.zeros((64, 2)))
    assert np.abs(projected["query_offsets"]).max() < 1e-9 and np.abs(projected["query_residuals"]).max() < 1e-6


def test_weights_of_proposed_draws_estimate_the_evidence(build_line):
    _, posterior = build_line(10)
    results = [run_network(load_network().weights, posterior, np.random.default_rng(seed)) for seed in range(4)]
    expected = stats.multivariate_normal(cov=100 * DESIGN @ DESIGN.T + 0.16 * np.eye(25)).logpdf(Y)
    estimates = [result.sampling.particle_sets["proposal"].log_evidence for result in results]
    assert np.mean(estimates) == pytest.approx(expected, abs=0.12)


CODINGS = {
    "positive": (TargetCoding("continuous", POSITIVE), 0),
    "clipped": (TargetCoding("continuous", Support(0, 2), has_atoms=True), 0),
    "rounded": (TargetCoding("continuous", Support(-1, np.inf, integer=True), has_atoms=True), 0),
    "count": (TargetCoding("count", COUNT), 0),
    "binomial": (TargetCoding("binomial", COUNT), 7),
    "classes": (TargetCoding("binomial", Support(0, 3, integer=True), class_count=4), 1),
}


@pytest.mark.parametrize("name", CODINGS)
def test_direct_predictor_is_a_consistent_distribution(name):
    (coding, trial_count), rng = CODINGS[name], np.random.default_rng(2)
    shape = (coding.tokens_per_row, COMPONENT_COUNT)
    mixture = LinkMixture(
        rng.dirichlet(np.ones(shape[1]), shape[0]), rng.normal(0.5, 0.5, shape), rng.uniform(0.3, 0.8, shape)
    )
    predictor = DirectPredictor(coding, mixture, np.full(shape[0], float(trial_count)), None)
    mass = np.exp(predictor.compute_log_parts(np.arange(-2.0, 3)[:, None])[0, :, 0])
    grid = np.linspace(1e-9, 2 - 1e-9, 4001)
    density = np.exp(predictor.compute_log_parts(grid[:, None])[1, :, 0])
    for value in (1.0, 2.0):
        total = mass[: int(value) + 3].sum() + integrate.trapezoid(density[grid <= value], grid[grid <= value])
        assert predictor.cdf(np.array([[value]]))[0, 0] == pytest.approx(total, abs=1e-3)
        for generator in (None, rng):
            draws, weights = predictor.draw_values(20_000, generator)
            assert weights[draws <= value].sum() == pytest.approx(total, abs=0.015)
