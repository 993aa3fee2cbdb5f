"""Pads records to a few shapes, so that they stack, and removes the padding that a whole batch has."""

import numpy as np

from ppl_pfn.network.backend import Tensors
from ppl_pfn.network.encoding import Inputs
from ppl_pfn.network.graph_tokens import MAX_NODES, MAX_SLOTS

TOKEN_COUNTS, RANKS, QUERY_TOKEN_COUNT = (40, 128, 384, 1152), (24, 96), 20
# The last axes of each array whose size varies: n row token, r rank, q query token, k slot, g node, "." any other.
_AXES = {
    **dict.fromkeys(
        ("targets", "context", "censoring", "at_bound", "truncation_variance", "trials", "thresholds"), "n"
    ),
    **dict.fromkeys(("query_offsets", "query_residuals", "query_variances", "query_trials", "query_thresholds"), "q"),
    **dict.fromkeys(("label_lows", "label_highs", "label_weights"), "q"),
    **dict.fromkeys(("slot_values", "slot_centers", "slot_mask", "score_sum", "label_slots"), "k"),
    **dict.fromkeys(("slot_factor", "score_scatter"), "kk"),
    **dict.fromkeys(("reference", "coordinates"), "r"),
    "basis": "nr",
    "noise_basis": "n.",
    "query_basis": "qr",
    "query_noise_basis": "q.",
    "token_ids": "g",
    "node_features": "g.",
    "edges": "gg",
    "slot_nodes": "kg",
}


def pad_record(record: Inputs) -> Inputs:
    token_count, rank = record["basis"].shape
    sizes = {
        "n": min(size for size in TOKEN_COUNTS if size >= token_count),
        "r": min(size for size in RANKS if size >= rank),
    }
    sizes |= {"q": QUERY_TOKEN_COUNT, "k": MAX_SLOTS, "g": MAX_NODES}
    padded = dict(record)
    for name, axes in _AXES.items():
        array, leading = record[name], record[name].ndim - len(axes)
        shape = [sizes.get(axis, size) for axis, size in zip("." * leading + axes, array.shape, strict=True)]
        padded[name] = (
            np.eye(MAX_SLOTS) if name == "slot_factor" else np.full(shape, -(name == "token_ids"), array.dtype)
        )
        padded[name][tuple(map(slice, array.shape))] = array
    return padded


def trim_batch(batch: Tensors) -> Tensors:
    used = {
        "n": batch["basis"][..., 0] != 0,
        "r": (batch["basis"] != 0).any(1),
        "k": batch["slot_mask"],
        "g": batch["token_ids"] >= 0,
    }
    sizes = {axis: max(1, int(mask.sum(1).max())) for axis, mask in used.items()}
    return batch | {name: batch[name][..., *(slice(sizes.get(axis)) for axis in axes)] for name, axes in _AXES.items()}
