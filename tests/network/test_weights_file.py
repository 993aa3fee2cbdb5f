"""A damaged safetensors file raises WeightsError, and no weights make a wrong answer pass."""

from dataclasses import replace

import numpy as np
import pytest

import ppl_pfn
from ppl_pfn.network import weights_file
from ppl_pfn.network.runtime import DEFAULT_WEIGHTS_PATH, Network, load_network

CONTENT = DEFAULT_WEIGHTS_PATH.read_bytes()


def encode_with(**changes):
    return weights_file.encode_weights_file(replace(load_network().weights, **changes))


def test_shipped_weights_are_small_and_say_how_they_were_trained():
    card = load_network().card
    assert card["trace_version"] == weights_file.TRACE_VERSION and card["training"]["steps"] > 1000
    assert len(CONTENT) < 15e6 and b"site-packages" not in CONTENT


def test_flipped_bit_or_truncation_is_refused():
    rng = np.random.default_rng(0)
    for offset in [0, 9, 200, *rng.integers(len(CONTENT), size=8), len(CONTENT) - 1]:
        for content in (CONTENT[:offset] + bytes([CONTENT[offset] ^ 1]) + CONTENT[offset + 1 :], CONTENT[:offset]):
            with pytest.raises(ppl_pfn.WeightsError, match="damaged"):
                Network(content, "w")


def test_other_trace_version_is_refused_by_name(monkeypatch):
    with monkeypatch.context() as patch:
        load_network().weights  # noqa: B018
        patch.setattr(weights_file, "TRACE_VERSION", 99)
        content = encode_with()
    with pytest.raises(ppl_pfn.WeightsError, match="w was trained for trace version 99"):
        Network(content, "w")


@pytest.mark.parametrize(
    ("value", "pattern"), [(np.zeros(3), "lacks a parameter 'rows.bias'"), (np.array([np.nan]), "not finite")]
)
def test_invalid_parameter_is_refused(value, pattern):
    with pytest.raises(ppl_pfn.WeightsError, match=pattern):
        Network(encode_with(parameters={**load_network().weights.parameters, "rows.bias": value}), "w")


@pytest.mark.parametrize("scale", [1, 1e4])
def test_random_weights_pass_no_wrong_answer(parse_model, tmp_path, scale):
    rng, path = np.random.default_rng(1), tmp_path / "random.safetensors"
    parameters = {
        name: scale * rng.standard_normal(value.shape) for name, value in load_network().weights.parameters.items()
    }
    path.write_bytes(encode_with(parameters=parameters))
    model = parse_model("f ~ Uniform(0.5, 4); return f", "input x; y ~ Normal(sin(f * x), 0.1); return x, y")
    x = np.linspace(0, 10, 40)
    data, query = {"x": x, "y": np.sin(2 * x) + rng.normal(0, 0.1, 40)}, {"x": [4.0]}
    assert not model.fit(data, weights=path, effort=0).predict(query).diagnostics.reliable
    prediction = model.fit(data, weights=path).predict(query)
    assert prediction.diagnostics.reliable and prediction.mean[0] == pytest.approx(np.sin(8), abs=0.02)
