"""Runs a file of output layers with ONNX Runtime."""

import json
from typing import Any

import numpy as np

from ppl_pfn.errors import WeightsError
from ppl_pfn.network.output_layers.integrity import find_damage
from ppl_pfn.network.output_layers.tokens import TRACE_VERSION, Tokens
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.interrupts import defer_interrupts

METADATA_KEY = "ppl-pfn"  # of the ONNX metadata that says how the weights were made
OUTPUT_NAMES = ["gate", "tilt"]
MAX_ORDINARY_INPUT = 1e6


class OutputLayers:
    def __init__(self, content: bytes, name: str) -> None:
        self._name = name
        try:
            self._session = _create_session(content)
            self.card: dict[str, Any] = json.loads(self._session.get_modelmeta().custom_metadata_map[METADATA_KEY])
            version = self.card["trace_version"]
            damage = find_damage(content)
        except ImportError:
            raise
        except Exception:  # ONNX Runtime's errors share no base class
            raise WeightsError(
                f"{name} is not a file of ppl-pfn weights, is damaged, or refers to external data."
            ) from None
        if damage:
            raise WeightsError(f"{name} is damaged: {damage}.")
        if version != TRACE_VERSION:
            raise WeightsError(
                f"{name} was trained for trace version {version}, but an ONNX file must have version {TRACE_VERSION}. "
                "Use the shipped weights, or train again."
            )
        self._inputs = [item.name for item in self._session.get_inputs()]
        if (outputs := [item.name for item in self._session.get_outputs()]) != OUTPUT_NAMES:
            raise WeightsError(f"{name} has the outputs {outputs}, expected {OUTPUT_NAMES}.")

    def run_session(self, tokens: Tokens) -> tuple[Array, Array]:
        """The mixture weights (1, query, slot) and the bin logit offsets (1, query, bin)."""
        try:
            inputs = {name: tokens[name][None] for name in self._inputs}
            weights, offsets = map(np.asarray, self._session.run(None, inputs))
        except MemoryError:
            raise
        except Exception as cause:
            raise WeightsError(f"{self._name} cannot be run: {type(cause).__name__}: {cause}") from None
        expected_shapes = (1, *tokens["log_pool"].shape), (1, *tokens["shapes"].shape[:-1])
        if (weights.shape, offsets.shape) != expected_shapes or not weights.dtype == offsets.dtype == np.float32:
            raise WeightsError(
                f"{self._name} gives {weights.dtype} and {offsets.dtype} outputs of shapes "
                f"{(weights.shape, offsets.shape)}, expected float32 and {expected_shapes}."
            )
        is_valid = (
            np.isfinite(offsets).all() and (weights >= 0).all() and (np.abs(weights.sum(axis=-1) - 1) < 1e-3).all()
        )
        # Sound weights may overflow on extreme inputs. That is for the diagnostics to report.
        if not is_valid and all((np.abs(values) < MAX_ORDINARY_INPUT).all() for values in inputs.values()):
            raise WeightsError(f"{self._name} gives a tilt that is not finite, or a gate that is no distribution.")
        return weights, offsets


def _create_session(content: bytes) -> Any:
    with defer_interrupts():  # its extension module discards a KeyboardInterrupt that is raised while it loads
        import onnxruntime

    onnxruntime.disable_telemetry_events()  # for a caller that imported it before ORT_DISABLE_TELEMETRY was set
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    # External data resolves against this path, under which no file can exist. The default is the working directory.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", __file__)
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"], enable_fallback=False)
