"""Muon for the hidden matrices and Adam for the rest, on one flat tensor.

torch's optimizers launch kernels for each parameter. Here an update takes a few dozen, and fits in a CUDA graph.
"""

from collections import Counter
from collections.abc import Mapping

import torch
from torch import Tensor

MOMENTUM, VARIANCE_DECAY = 0.94, 0.99
CONTROL_RATE_FACTOR = 0.15  # a control acts on a regression directly, often through an exponential


class FlatOptimizer:
    def __init__(self, initial: Mapping[str, Tensor], weight_decay: float, device: torch.device) -> None:
        def is_output(name: str) -> bool:
            return ".control." in name or ".head." in name

        def uses_muon(name: str) -> bool:
            return name.endswith(".weight") and not is_output(name) and min(initial[name].shape) >= 16

        names = sorted(initial, key=lambda name: (not uses_muon(name), initial[name].shape, name))
        self._shapes, self._weight_decay = {name: initial[name].shape for name in names}, weight_decay
        self._muon_groups = [
            (count, *shape) for shape, count in Counter(initial[n].shape for n in names if uses_muon(n)).items()
        ]
        factors = [
            (initial[n].numel(), CONTROL_RATE_FACTOR if is_output(n) else 1.0) for n in names if not uses_muon(n)
        ]
        self._adam_factors = torch.cat([torch.full((size,), factor) for size, factor in factors]).to(device)
        self.flat = torch.cat([initial[name].float().flatten() for name in names]).to(device)
        self.rate = torch.zeros((), device=device)
        self.state = {
            "parameters": self.flat,
            "momentum": torch.zeros_like(self.flat),
            "variance": torch.zeros_like(self._adam_factors),
            "step_count": torch.zeros((), device=device),
        }

    def split_parameters(self, flat: Tensor) -> dict[str, Tensor]:
        parts = torch.split(flat, [shape.numel() for shape in self._shapes.values()])
        return {name: part.view(shape) for (name, shape), part in zip(self._shapes.items(), parts, strict=True)}

    @torch.no_grad()
    def apply_gradient(self, gradient: Tensor) -> None:
        state, adam_size = self.state, len(self._adam_factors)
        state["step_count"] += 1
        direction = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
        *matrices, rest = torch.split(
            direction, [count * rows * columns for count, rows, columns in self._muon_groups] + [adam_size]
        )
        updates = [
            0.2 * max(shape[1:]) ** 0.5 * _orthogonalize(part.view(shape)).flatten()
            for part, shape in zip(matrices, self._muon_groups, strict=True)
        ]
        variance = state["variance"].lerp_(gradient[-adam_size:] ** 2, 1 - VARIANCE_DECAY)
        updates.append(
            self._adam_factors * rest / ((variance / (1 - VARIANCE_DECAY ** state["step_count"])).sqrt() + 1e-10)
        )
        state["parameters"] -= self.rate * (torch.cat(updates) + self._weight_decay * state["parameters"])


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz iterations on a stack of matrices."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-20)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if is_tall else x
