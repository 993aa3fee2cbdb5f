"""The log losses of the two decoders."""

import itertools
import math

import torch
from torch import Tensor

from ppl_pfn.network.backend import Backend, Tensors
from ppl_pfn.network.layers import Layers
from ppl_pfn.network.proposal_decoder import decode_proposal
from ppl_pfn.network.query_decoder import (
    LinkMixture,
    compute_component_cdfs,
    compute_component_log_densities,
    decode_queries,
)
from ppl_pfn.network.transformer import Architecture, run_layers

PROPOSAL_LOSS_WEIGHT, EARLY_LAYER_WEIGHT = 0.2, 0.3
CAUCHY_FRACTION = 1e-3  # mixed into each component, so that an outlying label has a bounded gradient


def compute_loss(layers: Layers, architecture: Architecture, batch: Tensors, stride: int) -> tuple[Tensor, Tensor]:
    """The loss after the last layer and every `stride`-th before it, and the last layer's two parts."""
    parts = []
    for output in itertools.islice(
        run_layers(layers, architecture, batch), (architecture.layers - 1) % stride, None, stride
    ):
        mask = output.task.slot_mask
        log_densities = decode_proposal(output).compute_log_density(layers, batch["label_slots"].double(), mask)
        proposal_loss = -log_densities.mean(1) / mask.sum(-1).clamp(min=1).sqrt()
        predictive_loss = _compute_predictive_loss(
            layers.backend, decode_queries(output, batch), output.task.unit, batch
        )
        parts.append(torch.stack([predictive_loss.mean(), proposal_loss.mean()]))
    by_layer = torch.stack(parts)
    predictive_loss = by_layer[-1, 0] + EARLY_LAYER_WEIGHT * by_layer[:-1, 0].sum()
    # Inference reads the proposal after an early layer, so those count in full.
    return predictive_loss + PROPOSAL_LOSS_WEIGHT * by_layer[:, 1].sum(), by_layer[-1].detach()


def _compute_predictive_loss(backend: Backend, mixture: LinkMixture, unit: Tensor, batch: Tensors) -> Tensor:
    """(b,), from label intervals (b, label, q)."""
    weights, locations, scales = (array[:, None] for array in mixture)
    low, high = (
        ((batch[name][..., None] - locations) / scales).clamp(-1e9, 1e9) for name in ("label_lows", "label_highs")
    )
    densities = compute_component_log_densities(backend, low).exp() + CAUCHY_FRACTION / math.pi / (1 + low**2)
    sign = torch.where(low + high > 0, -1.0, 1.0)  # the lower tail keeps the precision
    masses = sign * (compute_component_cdfs(backend, sign * high) - compute_component_cdfs(backend, sign * low))
    masses = masses + CAUCHY_FRACTION / math.pi * (high.atan() - low.atan())
    is_point = (batch["label_lows"] == batch["label_highs"])[..., None]
    likelihoods = (weights * torch.where(is_point, densities * unit[..., None, None] / scales, masses)).sum(-1)
    return -(likelihoods.clamp(min=1e-30).log() * batch["label_weights"]).sum((1, 2))
