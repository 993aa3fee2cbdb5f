"""Whatever the output layers give, an answer that passes its diagnostics is finite and close to the samplers' own."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from scipy import stats

from ppl_pfn.network.output_layers.combiner import OutputLayerCombiner

LEVELS = np.array([1e-4, 0.01, 0.2, 0.5, 0.8, 0.99, 1 - 1e-4])
OUTPUT_LAYERS = Path(__file__).parents[1] / "compatibility" / "0.1.0" / "tuned.onnx"
QUERY = {"x": np.array([-2.0, 0.3, 4.0])}
pytestmark = pytest.mark.filterwarnings("ignore::ppl_pfn.UnreliableWarning")


def set_outer_bins(offset):
    return lambda weights, offsets: (weights, np.vstack([offsets[:1] + offset, offsets[1:-1], offsets[-1:] + offset]))


FAULTS = {
    "NaN weights": lambda weights, offsets: (weights * np.nan, offsets),
    "zero weights": lambda weights, offsets: (weights * 0, offsets),
    "negative weights": lambda weights, offsets: (weights - 2, offsets + np.arange(len(offsets))[:, None]),
    "NaN offsets": lambda weights, offsets: (weights, offsets * np.nan),
    "infinite offset": set_outer_bins(np.inf),
    "shift": lambda weights, offsets: (weights, offsets + 0.08 * np.arange(len(offsets))[:, None]),
    "heavier tails": set_outer_bins(0.7),
    "no tails": set_outer_bins(-30),
}


def install_fault(monkeypatch, fault):
    combine = OutputLayerCombiner.combine
    monkeypatch.setattr(
        OutputLayerCombiner, "combine", lambda *arguments, **keywords: fault(*combine(*arguments, **keywords))
    )


def assert_close(prediction, expected):
    quantiles = expected.quantile(LEVELS)
    assert prediction.cdf(quantiles) == pytest.approx(np.tile(LEVELS, (len(expected), 1)), abs=0.04)
    assert prediction.cdf(quantiles)[:, 0] == pytest.approx(expected.cdf(quantiles)[:, 0], rel=0.5)
    assert (prediction.mean - expected.mean) / expected.sd == pytest.approx(0, abs=0.08)
    assert prediction.sd == pytest.approx(expected.sd, rel=0.08)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_pool_replaces_a_faulty_output(line, line_data, monkeypatch, fault):
    expected = line.fit(line_data, engine="particles").predict(QUERY)
    install_fault(monkeypatch, FAULTS[fault])
    prediction = line.fit(line_data, weights=OUTPUT_LAYERS).predict(QUERY)
    assert prediction.diagnostics.reliable and prediction.diagnostics.network_rejections == 3
    assert_close(prediction, expected)


@pytest.mark.parametrize("fault", FAULTS)
def test_an_answer_that_passes_at_effort_0(model, monkeypatch, fault):
    program = model("m ~ Normal(0, 0.3); return m", "input x; y ~ Normal(m + x, 1); return x, y")
    install_fault(monkeypatch, FAULTS[fault])
    prediction = program.fit(effort=0, weights=OUTPUT_LAYERS).predict(QUERY)
    exact = stats.norm(QUERY["x"][:, None], np.sqrt(1.09))
    assert prediction.diagnostics.reliable
    assert prediction.cdf(exact.ppf(LEVELS)) == pytest.approx(np.tile(LEVELS, (3, 1)), rel=0.3, abs=1e-5)


def test_an_answer_that_fails_at_effort_0_is_finite(line, line_data, monkeypatch):
    install_fault(monkeypatch, FAULTS["NaN offsets"])
    prediction = line.fit(line_data, effort=0, weights=OUTPUT_LAYERS).predict(QUERY)
    assert np.isfinite([prediction.mean, prediction.sd, prediction.quantile(0.3), prediction.log_prob(0)]).all()


def test_a_rare_class_keeps_its_probability(model, monkeypatch):
    program = model("p ~ Beta(1, 1); return p", "y ~ Bernoulli(p); return y")
    install_fault(monkeypatch, lambda weights, offsets: (weights, offsets + np.array([[0], [-3]])))
    prediction = program.fit({"y": np.zeros(20_000)}, weights=OUTPUT_LAYERS).predict({"row": [0]})
    assert prediction.probabilities[0, 1] == pytest.approx(1 / 20_002, rel=0.15)


def test_sound_output_layers_are_not_rejected(groups, groups_data):
    assert (
        groups.fit(groups_data, weights=OUTPUT_LAYERS)
        .predict({"g": ["g0", "g7", "new"]})
        .diagnostics.network_rejections
        == 0
    )


@pytest.mark.parametrize("seed", range(4))
def test_corrupted_parameters(line, line_data, tmp_path, seed):
    """The parameters stay plausible, so that the file loads."""
    network = onnx.load(OUTPUT_LAYERS)
    rng = np.random.default_rng(seed)
    for tensor in network.graph.initializer:
        if tensor.name.endswith((".weight", ".bias")):
            values = numpy_helper.to_array(tensor)
            tensor.raw_data = (values + rng.normal(0, 3, values.shape)).astype(np.float32).tobytes()
    onnx.save(network, tmp_path / "corrupted.onnx")
    prediction = line.fit(line_data, weights=tmp_path / "corrupted.onnx").predict(QUERY)
    assert prediction.diagnostics.reliable
    assert_close(prediction, line.fit(line_data, engine="particles").predict(QUERY))
