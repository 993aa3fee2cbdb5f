"""An ONNX weights file that is damaged, or is not what it claims to be, raises WeightsError."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ppl_pfn
from ppl_pfn.network.output_layers.integrity import CHECKSUM_KEY
from ppl_pfn.network.runtime import load_network

STORED_DIRECTORY = Path(__file__).parents[1] / "compatibility" / "0.1.0"
UNCHECKED = (STORED_DIRECTORY / "tuned.onnx").read_bytes()  # has no checksum


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("model.ppl", "data.csv"):
        shutil.copy(STORED_DIRECTORY / name, name)


def append_checksum(content):
    entry = onnx.StringStringEntryProto(key=CHECKSUM_KEY, value=hashlib.sha256(content).hexdigest())
    return content + onnx.ModelProto(metadata_props=[entry]).SerializeToString()


def predict_with(content):
    Path("w.onnx").write_bytes(content)
    return ppl_pfn.load("model.ppl").fit("data.csv", weights="w.onnx", effort=0).predict().quantile(0.5)


def assert_refused_on_load(content, pattern=r"w\.onnx"):
    Path("w.onnx").write_bytes(content)
    with pytest.raises(ppl_pfn.WeightsError, match=pattern):
        load_network("w.onnx")


def overwrite(content, offset, patch):
    return content[:offset] + patch + content[offset + len(patch) :]


def test_checksum_is_onnx_metadata_and_changes_no_answer():
    content = append_checksum(UNCHECKED)
    assert [entry.key for entry in onnx.load_from_string(content).metadata_props] == ["ppl-pfn", CHECKSUM_KEY]
    assert np.array_equal(predict_with(content), predict_with(UNCHECKED))


def test_checksum_detects_one_flipped_bit():
    content = append_checksum(UNCHECKED)
    for offset in [*np.random.default_rng(0).integers(len(UNCHECKED), size=12), len(content) - 1]:
        assert_refused_on_load(overwrite(content, offset, bytes([content[offset] ^ 1])))


@pytest.mark.parametrize("fill", [None, b"\x00", b"\xff", b"A"])
def test_overwritten_block_is_detected_without_a_checksum(fill):
    rng, tensors = np.random.default_rng(1), onnx.load_from_string(UNCHECKED).graph.initializer
    # The embeddings of unused tokens are zeros, so constant fill is legitimate there.
    embeddings = next(tensor.raw_data for tensor in tensors if tensor.name == "words.weight")
    start = UNCHECKED.index(embeddings)
    for offset in rng.integers(len(UNCHECKED) - 512, size=12):
        if fill in (None, b"\xff") or not start <= offset < start + len(embeddings):
            assert_refused_on_load(overwrite(UNCHECKED, offset, fill * 512 if fill else rng.bytes(512)))


@pytest.mark.parametrize("length", [0, 1000, len(UNCHECKED) - 1, len(UNCHECKED) + 40])
def test_truncated_file_is_refused(length):
    assert_refused_on_load(append_checksum(UNCHECKED)[:length])


@pytest.mark.parametrize("finish", [bytes, append_checksum])
@pytest.mark.parametrize("holder", ["initializer", "constant"])
@pytest.mark.parametrize("is_absolute", [False, True])
def test_external_data_is_refused(finish, holder, is_absolute):
    model = onnx.load_from_string(UNCHECKED)
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == "rows.2.weight")
    Path("other.bin").write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(
        tensor, str(Path("other.bin").resolve() if is_absolute else "other.bin")
    )
    tensor.ClearField("raw_data")
    if holder == "constant":
        model.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
        model.graph.initializer.remove(tensor)
    assert_refused_on_load(finish(model.SerializeToString()), "external data")


def transform_output(name, operator, operand):
    model = onnx.load_from_string(UNCHECKED)
    producer = next(node for node in model.graph.node if name in node.output)
    producer.output[0] = "original"
    model.graph.initializer.append(numpy_helper.from_array(operand, "operand"))
    model.graph.node.append(helper.make_node(operator, ["original", "operand"], [name]))
    next(output for output in model.graph.output if output.name == name).type.tensor_type.ClearField("shape")
    return append_checksum(model.SerializeToString())


@pytest.mark.parametrize(
    ("name", "operator", "operand", "pattern"),
    [
        ("gate", "Reshape", np.array([-1]), "shapes"),
        ("tilt", "Tile", np.array([1, 1, 2]), "shapes"),
        ("tilt", "Reshape", np.array([1009, -1]), "cannot be run"),
        ("tilt", "Mul", np.array(np.nan, np.float32), "not finite"),
        ("gate", "Mul", np.array(-1, np.float32), "no distribution"),
    ],
)
def test_invalid_output_is_refused(name, operator, operand, pattern):
    with pytest.raises(ppl_pfn.WeightsError, match=pattern):
        predict_with(transform_output(name, operator, operand))


def test_missing_output_is_refused():
    model = onnx.load_from_string(UNCHECKED)
    model.graph.output.pop()
    assert_refused_on_load(model.SerializeToString(), "has the outputs")


def test_unknown_input_is_refused():
    model = onnx.load_from_string(UNCHECKED)
    model.graph.input.append(helper.make_tensor_value_info("extra", onnx.TensorProto.FLOAT, [1]))
    with pytest.raises(ppl_pfn.WeightsError, match="extra"):
        predict_with(model.SerializeToString())
