"""Loads weights. A weights file is data: loading it runs no code."""

import functools
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppl_pfn.errors import WeightsError
from ppl_pfn.utils.text import read_bytes

if TYPE_CHECKING:
    from ppl_pfn.network.output_layers.session import OutputLayers
    from ppl_pfn.network.weights_file import Weights

DEFAULT_WEIGHTS_PATH = Path(__file__).parent / "weights.safetensors"


class Network:
    """Most answers above effort 0 do not need the transformer, so the shipped weights load on first use."""

    def __init__(self, content: bytes | None = None, name: str = "") -> None:
        """`content` is a safetensors file, or an ONNX file of output layers, which run after the shipped weights."""
        self.content = content  # a saved fit includes it
        self._weights: Weights | None = None
        self.output_layers: OutputLayers | None = None
        if content is not None and content[8:10] == b'{"':  # the start of a safetensors header
            self._weights = _decode_weights(content, name)
        elif content is not None:
            from ppl_pfn.network.output_layers import session

            self.output_layers = session.OutputLayers(content, name)

    @property
    def weights(self) -> Weights:
        return self._weights or _load_default_weights()

    @property
    def card(self) -> dict[str, Any]:
        """How the weights were trained."""
        return (self.output_layers or self.weights).card


def load_network(path: str | PathLike[str] | None = None) -> Network:
    """The shipped weights, or those in a file."""
    return Network() if path is None else Network(read_bytes(path, WeightsError), str(path))


def _decode_weights(content: bytes, name: str) -> Weights:
    from ppl_pfn.network.initialization import verify_parameters
    from ppl_pfn.network.weights_file import decode_weights_file

    return verify_parameters(decode_weights_file(content, name), name)


@functools.cache
def _load_default_weights() -> Weights:
    from ppl_pfn.network.weights_file import decode_weights_file

    return decode_weights_file(read_bytes(DEFAULT_WEIGHTS_PATH, WeightsError), str(DEFAULT_WEIGHTS_PATH))
