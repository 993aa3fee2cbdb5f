"""The safetensors file of the transformer's parameters. It is data: loading it runs no code."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import safetensors.numpy

from ppl_pfn.errors import WeightsError
from ppl_pfn.network.transformer import Architecture
from ppl_pfn.numerics.arrays import Array

TRACE_VERSION = 4  # raise it when the meaning of any input or feature changes
CARD_TENSOR, CHECKSUM_TENSOR = "card.json", "checksum.sha256"  # bytes; the library reads metadata only from a path


@dataclass(frozen=True, eq=False)
class Weights:
    architecture: Architecture
    parameters: Mapping[str, Array]
    card: dict[str, Any]  # how they were trained


def encode_weights_file(weights: Weights) -> bytes:
    card = weights.card | {"architecture": asdict(weights.architecture), "trace_version": TRACE_VERSION}
    tensors: dict[str, Array] = {name: value.astype(np.float16) for name, value in weights.parameters.items()}
    tensors[CARD_TENSOR] = np.frombuffer(json.dumps(card).encode(), dtype=np.uint8)
    return safetensors.numpy.save(tensors | {CHECKSUM_TENSOR: _compute_checksum(tensors)})


def decode_weights_file(content: bytes, name: str) -> Weights:
    try:
        tensors = safetensors.numpy.load(content)
        checksum = tensors.pop(CHECKSUM_TENSOR)
        if not np.array_equal(checksum, _compute_checksum(tensors)):
            raise WeightsError(f"{name} is damaged: its checksum does not match its contents.")
        card = json.loads(tensors.pop(CARD_TENSOR).tobytes())
        if (version := card["trace_version"]) != TRACE_VERSION:
            raise WeightsError(
                f"{name} was trained for trace version {version}, but this ppl-pfn makes version {TRACE_VERSION}. "
                "Use the shipped weights, or train again."
            )
        architecture = Architecture(**card["architecture"])
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as cause:
        if isinstance(cause, WeightsError):
            raise
        raise WeightsError(f"{name} is not a file of ppl-pfn weights, or is damaged.") from None
    parameters = {key: value.astype(np.float32) for key, value in tensors.items()}
    if not all(np.isfinite(value).all() for value in parameters.values()):
        raise WeightsError(f"{name} is damaged: a parameter is not finite.")
    return Weights(architecture, parameters, card)


def _compute_checksum(tensors: Mapping[str, Array]) -> Array:
    digest = hashlib.sha256()
    for name, value in sorted(tensors.items()):
        digest.update(f"{name} {value.dtype} {value.shape}".encode())
        digest.update(value.tobytes())
    return np.frombuffer(digest.digest(), dtype=np.uint8)
