"""One optimisation step, on a CPU or on CUDA, alone or under `torchrun`."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import distributed

from ppl_pfn.network.layers import Layers
from ppl_pfn.network.transformer import Architecture
from ppl_pfn.network.weights_file import Weights
from ppl_pfn.training.jobs import Shard
from ppl_pfn.training.loss import compute_loss
from ppl_pfn.training.optimizer import FlatOptimizer
from ppl_pfn.training.padding import trim_batch
from ppl_pfn.training.replay import ReplayBuffer
from ppl_pfn.training.torch_backend import TorchBackend

MAX_RELATIVE_GRADIENT_NORM = 1.5


@dataclass(frozen=True)
class Optimisation:
    minutes: float = 120.0  # the length of the schedule
    batch: int = 8  # simulated tasks in each process; a step also has 0.6 times as many rollouts
    rate: float = 1.5e-3
    warmup_steps: int = 150
    weight_decay: float = 0.02
    loss_stride: int = 2  # the decoders are trained after the last layer, and at this stride before it
    buffer_megabytes: float = 200.0  # for each shape of record


def join_processes() -> tuple[int, int, torch.device]:
    """This process's rank, the number of processes and its device, as `torchrun` has set them."""
    has_cuda = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if has_cuda else torch.device("cpu")
    if has_cuda:
        torch.cuda.set_device(device)
        torch.backends.cuda.matmul.allow_tf32 = True
        torch.backends.cuda.preferred_linalg_library("cusolver")
    if "RANK" not in os.environ:
        return 0, 1, device
    if not distributed.is_initialized():
        distributed.init_process_group("nccl" if has_cuda else "gloo", device_id=device if has_cuda else None)
    return distributed.get_rank(), distributed.get_world_size(), device


class Lane:
    """The records of one kind, and the clipped gradient of a batch of them.

    A batch is thousands of small kernels. So on CUDA it is replayed as a graph, and the lanes run on parallel streams.
    """

    def __init__(
        self, optimizer: FlatOptimizer, architecture: Architecture, plan: Optimisation, batch_size: float
    ) -> None:
        self._optimizer, self._architecture, self._device = optimizer, architecture, optimizer.flat.device
        self._create_buffer = functools.partial(
            ReplayBuffer, byte_count=1e6 * plan.buffer_megabytes, batch_size=batch_size, device=self._device
        )
        self._loss_stride = plan.loss_stride
        self.buffers: dict[tuple[int, ...], ReplayBuffer] = {}
        self._steps: dict[ReplayBuffer, Callable[[], None]] = {}
        self.stream = torch.cuda.Stream() if self._device.type == "cuda" else None  # type: ignore[no-untyped-call]
        self._pool = torch.cuda.graph_pool_handle() if self.stream else None
        self.gradient, self._typical_norm = torch.zeros_like(optimizer.flat), torch.ones((), device=self._device)
        self.losses = torch.zeros(2, dtype=torch.float64, device=self._device)  # running means
        self.skipped_count = torch.zeros((), device=self._device)

    def append_shard(self, shard: Shard) -> None:
        key = (*shard["basis"].shape[1:], shard["valid"].shape[1])
        if key not in self.buffers:
            self.buffers[key] = self._create_buffer(shard)
        self.buffers[key].append_shard(shard)

    def launch_batch(self, rng: np.random.Generator) -> int:
        """Returns the batch's size."""
        if not (buffers := list(self.buffers.values())):
            return 0
        frequencies = np.array([buffer.record_count / buffer.batch_size**0.5 for buffer in buffers])
        buffer = buffers[rng.choice(len(buffers), p=frequencies / frequencies.sum())]
        if not self.stream:
            self._compute_gradient(buffer)
            return buffer.batch_size
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            if buffer not in self._steps:
                self._compute_gradient(buffer)  # libraries set themselves up outside the capture
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), self._pool, self.stream):
                    self._compute_gradient(buffer)
                self._steps[buffer] = graph.replay
            self._steps[buffer]()
        return buffer.batch_size

    def _compute_gradient(self, buffer: ReplayBuffer) -> None:
        flat = self._optimizer.flat.detach().requires_grad_()
        layers = Layers(TorchBackend(), self._optimizer.split_parameters(flat))
        batch = buffer.sample_batch() if self.stream else trim_batch(buffer.sample_batch())
        loss, parts = compute_loss(layers, self._architecture, batch, self._loss_stride)
        (gradient,) = torch.autograd.grad(loss, flat)
        with torch.no_grad():
            norm, limit = gradient.norm(), MAX_RELATIVE_GRADIENT_NORM * self._typical_norm
            is_finite = norm.isfinite() & loss.isfinite()
            self.gradient.copy_(torch.where(is_finite, gradient * (limit / norm).clamp(max=1), 0.0))
            self._typical_norm.lerp_(torch.where(is_finite, norm.minimum(2 * limit), self._typical_norm), 0.02)
            self.losses.lerp_(torch.where(is_finite, parts, self.losses), 0.004)
            self.skipped_count += ~is_finite


class Trainer:
    """Each step averages the gradients of a batch of simulated records and a batch of rollouts."""

    def __init__(self, weights: Weights, plan: Optimisation, device: torch.device) -> None:
        self.architecture = weights.architecture
        initial = {name: torch.from_numpy(value) for name, value in weights.parameters.items()}
        self.optimizer = FlatOptimizer(initial, plan.weight_decay, device)
        self.lanes = [Lane(self.optimizer, self.architecture, plan, size) for size in (plan.batch, 0.6 * plan.batch)]
        self._last_step = torch.Event(device)

    def append_shard(self, shard: Shard) -> None:
        self.lanes[shard["targets"].shape[1] == 1].append_shard(shard)

    def run_step(self, rate: float, rng: np.random.Generator) -> int:
        """Returns the number of tasks in the batches."""
        task_count = sum(lane.launch_batch(rng) for lane in self.lanes)
        for lane in self.lanes:
            if lane.stream:
                torch.cuda.current_stream().wait_stream(lane.stream)
        if self.lanes[0].stream:  # the clock of the schedule must not run ahead of the device
            self._last_step.synchronize()
            self._last_step.record()
        gradient = self.lanes[0].gradient + self.lanes[1].gradient
        if distributed.is_initialized():
            distributed.all_reduce(gradient)
        self.optimizer.rate.fill_(rate)
        self.optimizer.apply_gradient(gradient)
        return task_count

    def describe_losses(self) -> str:
        """The last layer's, for the predictive and the proposal of each lane."""
        losses = " ".join(f"{loss:.3f}" for lane in self.lanes for loss in lane.losses.tolist())
        return f"{sum(int(lane.skipped_count) for lane in self.lanes)} batches skipped, losses {losses}"

    def get_weights(self, card: Mapping[str, object]) -> Weights:
        parameters = self.optimizer.split_parameters(self.optimizer.flat.to("cpu", copy=True))
        return Weights(self.architecture, {name: value.numpy() for name, value in parameters.items()}, dict(card))
