"""A transformer whose rows exchange information through least-squares attention over draws of the program.

In each layer the tokens set a weight for each draw, and a noise and a target for each observed row. Each head then
solves the Gaussian regression that these define, and the solution returns to the tokens as features. It reads no query.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ppl_pfn.network.backend import Tensor, Tensors
from ppl_pfn.network.feedback import Feedback
from ppl_pfn.network.graph_tokens import VOCABULARY_SIZE
from ppl_pfn.network.layers import MASKED_LOGIT, Layers
from ppl_pfn.network.regression import HEAD_COUNT, LocationRegression, NoiseRegression
from ppl_pfn.network.task import Task

REGISTER_COUNT = 4  # tokens for the whole task; one for each latent slot follows them
LOGIT_HEAD_COUNT = HEAD_COUNT + 1  # the last weighs the draws for the regression of the noise


@dataclass(frozen=True)
class Architecture:
    width: int = 96
    draw_width: int = 32
    layers: int = 4
    graph_layers: int = 1


@dataclass(frozen=True, eq=False)
class LayerOutput:
    """All that the decoders of queries and of proposals read."""

    task: Task
    registers: Tensor  # (b, REGISTER_COUNT + k, width)
    register_mask: Tensor  # (b, 1, 1, REGISTER_COUNT + k): logit offsets that hide unused slots
    rows: Tensor  # (b, n, width)
    draws: Tensor  # (b, s, draw width)
    location: LocationRegression
    noise: NoiseRegression
    feedback: Feedback


def run_layers(layers: Layers, architecture: Architecture, inputs: Tensors) -> Iterator[LayerOutput]:
    """The output of each layer in turn. Each is trained to answer, so a caller may stop early."""
    xp, backend, width, draw_width = layers.xp, layers.backend, architecture.width, architecture.draw_width
    with backend.no_grad():
        task = Task(layers, inputs)
        draw_features = task.compute_draw_features()
        centered = draw_features - draw_features.mean(1, keepdims=True)
        correlations = 2 * inputs["slot_values"].mT @ centered / centered.shape[1]
        slot_features = xp.concat([correlations, task.compute_slot_features()], axis=-1)
        summary_features = xp.concat([inputs["summary"], task.compute_task_features(), draw_features.mean(1)], axis=-1)
        row_features = task.compute_row_features()
    summary = layers.apply_mlp("summary", summary_features, width, width, 1.0)[:, None]
    nodes, node_mask = _encode_graph(layers, architecture, inputs, summary)
    slots = backend.to_float32(inputs["slot_nodes"]) @ nodes + layers.apply_linear("slots", slot_features, width)
    registers = xp.concat([layers.get_parameter("registers", (REGISTER_COUNT, width), 1.0) + summary, slots], axis=1)
    rows = layers.apply_linear("rows", row_features, width) + summary
    draws = layers.apply_mlp("draws", draw_features, 2 * draw_width, draw_width, 1.0)
    unused = backend.to_float32(1 - task.slot_mask)
    register_mask = MASKED_LOGIT * xp.concat([0 * unused[:, :1]] * REGISTER_COUNT + [unused], axis=1)[:, None, None]
    graph_mask = xp.concat([register_mask, node_mask], axis=-1)
    padding = MASKED_LOGIT * backend.to_float32(1 - task.context)[:, None, None]
    row_mask = xp.concat([register_mask[..., :1], padding], axis=-1)

    def update_registers(name: str, registers: Tensor, rows: Tensor) -> Tensor:
        registers = layers.apply_attention(
            f"{name}.graph", registers, xp.concat([registers, nodes], axis=1), graph_mask
        )
        registers = layers.apply_attention(
            f"{name}.context", registers, xp.concat([registers[:, :1], rows], axis=1), row_mask
        )
        return layers.apply_feed_forward(f"{name}.register_mlp", registers)

    registers, controls, feedback = update_registers("layer.0", registers, rows), _Controls(task), None
    for index in range(architecture.layers):
        name = f"layer.{index}"
        rows = layers.apply_feed_forward(
            f"{name}.row_mlp", layers.apply_attention(f"{name}.rows", rows, registers, register_mask)
        )
        draws = draws + layers.apply_linear(
            f"{name}.to_draws", backend.normalize_rms(registers[:, 1:2]), draw_width, 0.5
        )
        draws = layers.apply_feed_forward(f"{name}.draw_mlp", draws)
        location, noise, feedback = controls.solve_layer(name, registers, rows, draws, feedback)

        with backend.no_grad():
            row_features, draw_features = feedback.compute_row_features(), feedback.compute_draw_features()
            task_features, slot_features = feedback.compute_task_features(), feedback.compute_slot_features()
        rows = rows + layers.apply_linear(f"{name}.row_features", row_features, width)
        draws = draws + layers.apply_linear(f"{name}.draw_features", draw_features, draw_width)
        pooled = (backend.to_float32(feedback.draw_weights) @ backend.normalize_rms(draws)).reshape(len(draws), -1)
        update = layers.apply_linear(f"{name}.task_features", xp.concat([task_features, pooled], axis=-1), width)
        slots = registers[:, REGISTER_COUNT:] + layers.apply_linear(f"{name}.slot_features", slot_features, width)
        registers = xp.concat([registers[:, :REGISTER_COUNT], slots], axis=1) + update[:, None]
        registers = update_registers(f"layer.{index + 1}", registers, rows)
        yield LayerOutput(task, registers, register_mask, rows, draws, location, noise, feedback)


def _encode_graph(
    layers: Layers, architecture: Architecture, inputs: Tensors, summary: Tensor
) -> tuple[Tensor, Tensor]:
    """The nodes' tokens (b, node, width), and the logit offsets that hide the padding."""
    xp, backend, width = layers.xp, layers.backend, architecture.width
    table = layers.get_parameter("graph.embedding", (VOCABULARY_SIZE, width), 0.1)
    nodes = backend.take_rows(table, xp.clip(inputs["token_ids"], 0, None)) + summary
    nodes = nodes + layers.apply_linear("graph.features", inputs["node_features"], width)
    padding = MASKED_LOGIT * backend.to_float32(inputs["token_ids"] < 0)[:, None, None]
    # One attention head favours a node's arguments, and one its users.
    edges = backend.to_float32(inputs["edges"]) * (6 + layers.get_parameter("graph.edge_offset", (1,), 0.0))
    bias = padding + xp.stack([edges, edges.mT, 0 * edges, 0 * edges], axis=1)
    for index in range(architecture.graph_layers):
        nodes = layers.apply_attention(f"graph.{index}.attention", nodes, nodes, bias)
        nodes = layers.apply_feed_forward(f"graph.{index}.mlp", nodes)
    return nodes, padding


class _Controls:
    """The draws' logits and scales, which accumulate over the layers."""

    def __init__(self, task: Task) -> None:
        xp, zero = task.layers.xp, 0 * task.weight_rank
        informed = xp.clip(task.row_count / 4 - 0.5, 0, 1)
        logits = [zero, -0.7 * task.weight_rank, -0.7 * task.fitted_rank, -1.5 * task.fitted_rank, zero]
        self._task, self._logits, self._log_scales = task, xp.stack(logits, axis=1) * informed[..., None], 0.0
        self._extra = xp.stack([0 * task.unit - 5] * 2 + [0 * task.unit] * 2, axis=1)
        self._head_prior = xp.concat([0 * informed] * 2 + [8 * informed - 9] * 2, axis=-1)

    def solve_layer(
        self, name: str, registers: Tensor, rows: Tensor, draws: Tensor, previous: Feedback | None
    ) -> tuple[LocationRegression, NoiseRegression, Feedback]:
        task, layers, xp = self._task, self._task.layers, self._task.layers.xp
        split = LOGIT_HEAD_COUNT + HEAD_COUNT
        by_slot = layers.apply_control(f"{name}.slots", registers[:, REGISTER_COUNT:], split + LOGIT_HEAD_COUNT).mT
        by_draw = (
            layers.apply_control(f"{name}.draws", draws, split).mT + 0.5 * by_slot[:, :split] @ task.slot_values.mT
        )
        by_task = layers.apply_control(f"{name}.task", registers[:, 0], 6 * LOGIT_HEAD_COUNT)
        by_task = by_task.reshape(-1, LOGIT_HEAD_COUNT, 6)
        by_row = layers.apply_control(f"{name}.rows", rows, 2 * HEAD_COUNT + 2).mT
        quadratic = 0.25 * by_slot[:, split:] @ (task.slot_values**2).mT
        self._logits = self._logits + by_draw[:, :LOGIT_HEAD_COUNT] + quadratic + by_task[..., 3:] @ task.logit_basis
        self._log_scales = self._log_scales + 0.5 * (by_draw[:, LOGIT_HEAD_COUNT:] + by_task[:, :HEAD_COUNT, :1])
        self._extra = self._extra + by_task[:, :HEAD_COUNT, 1:3]
        logits = layers.bound(self._logits, 30) + MASKED_LOGIT * (1 - task.valid)[:, None]

        mean, noise_target, noise_precision = (
            (previous.mean, previous.noise_target, previous.noise_precision)
            if previous
            else (task.targets, 0 * task.targets - 0.7, 2 * task.context * task.is_continuous)
        )
        noise = NoiseRegression(
            task,
            logits[:, HEAD_COUNT],
            xp.exp(layers.bound(by_task[:, HEAD_COUNT, :1], 4)),
            noise_target + by_row[:, -2],
            noise_precision * xp.exp(layers.bound(by_row[:, -1], 6)),
        )
        with layers.backend.no_grad():
            target, added_variance = task.linearize_likelihood(mean, noise.log_noise)
        variance = xp.exp(2 * noise.log_noise) + added_variance
        shifts = by_row[:, HEAD_COUNT : 2 * HEAD_COUNT] * layers.backend.detach(xp.sqrt(variance))[:, None]
        location = LocationRegression(
            task,
            logits[:, :HEAD_COUNT],
            layers.bound(self._log_scales, 9),
            layers.bound(self._extra, 12),
            target[:, None] + shifts,
            variance[:, None] * xp.exp(layers.bound(2 * by_row[:, :HEAD_COUNT], 10)),
        )
        with layers.backend.no_grad():
            return location, noise, Feedback(location, noise, variance, self._head_prior)
