"""Detects damage in an ONNX weights file: by its checksum or, in a file that has none, by its parameters."""

import hashlib
from typing import Any

import numpy as np

CHECKSUM_KEY = "ppl-pfn-sha256"
DIGEST_LENGTH = 64  # hexadecimal digits
# The checksum is a last entry of ModelProto.metadata_props. Protobuf merges appended fields, so the file stays ONNX.
_CHECKSUM_HEADER = b"\x72\x52\x0a\x0e" + CHECKSUM_KEY.encode() + b"\x12\x40"

MAX_PARAMETER = 1e3  # trained parameters are below 10, while half of all bit patterns are above 1
MAX_REPEAT_COUNT = 8  # of equal neighbours in a randomly initialised matrix
_ZERO_INITIALISED = (b"words.", b"source_kinds", b"gate_head.", b"tilt_head.")

# Field numbers and a type code from onnx.proto. The `onnx` package is only in the extra `train`.
_MODEL_GRAPH, _GRAPH_INITIALIZER = 7, 5
_TENSOR_DIMS, _TENSOR_DATA_TYPE, _TENSOR_NAME, _TENSOR_RAW_DATA = 1, 2, 8, 9
_FLOAT = 1


def find_damage(content: bytes) -> str | None:
    """A description of the damage in a file that parses as ONNX, or None."""
    if CHECKSUM_KEY.encode() not in content:
        return _find_invalid_parameter(content)
    model = content[: -len(_CHECKSUM_HEADER) - DIGEST_LENGTH]
    if not content.endswith(_CHECKSUM_HEADER + hashlib.sha256(model).hexdigest().encode()):
        return "its SHA-256 checksum does not match its content"
    return None


def _find_invalid_parameter(content: bytes) -> str | None:
    """Finds random bytes and constant fill. Plausible values written over others need a checksum to be found."""
    for graph in _parse_fields(content, _MODEL_GRAPH):
        for tensor in _parse_fields(graph, _GRAPH_INITIALIZER):
            if _parse_fields(tensor, _TENSOR_DATA_TYPE) != [_FLOAT]:
                continue
            name = b"".join(_parse_fields(tensor, _TENSOR_NAME))
            values = np.frombuffer(b"".join(_parse_fields(tensor, _TENSOR_RAW_DATA)), "<f4")
            label = f"the parameter {name.decode(errors='replace')!r}"
            if not (np.abs(values) <= MAX_PARAMETER).all():
                return f"{label} has a value that is not finite or exceeds {MAX_PARAMETER:g}"
            if len(_parse_fields(tensor, _TENSOR_DIMS)) == 2 and not name.startswith(_ZERO_INITIALISED):
                run_lengths = np.diff(np.flatnonzero(np.diff(values)), prepend=-1, append=len(values) - 1)
                if run_lengths.max() > MAX_REPEAT_COUNT:
                    return f"{label} repeats one value {run_lengths.max()} times"
    return None


def _parse_fields(message: bytes, field_number: int) -> list[Any]:
    from google.protobuf import empty_pb2, unknown_fields

    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [field.data for field in fields if field.field_number == field_number]
