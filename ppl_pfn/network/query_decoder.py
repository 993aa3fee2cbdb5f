"""The network's own predictive: for each query token, a mixture on the link scale. No query reads another."""

import math
from typing import NamedTuple

from ppl_pfn.network.backend import Backend, Tensor, Tensors
from ppl_pfn.network.regression import HEAD_COUNT
from ppl_pfn.network.transformer import LayerOutput

NORMAL_COMPONENT_COUNT, COMPONENT_COUNT = 6, 10  # the others are logistic
LOGISTIC_SCALE = math.sqrt(3) / math.pi  # for a variance of 1
DECODER_LAYER_COUNT = 2


class LinkMixture(NamedTuple):
    """Each array is (b, q, component)."""

    weights: Tensor
    locations: Tensor
    scales: Tensor


def decode_queries(output: LayerOutput, queries: Tensors) -> LinkMixture:
    task, layers, feedback = output.task, output.task.layers, output.feedback
    xp, backend, width = layers.xp, layers.backend, output.registers.shape[-1]
    residuals, variances, noise_basis, trials, thresholds = (
        backend.to_float64(queries[f"query_{name}"])
        for name in ("residuals", "variances", "noise_basis", "trials", "thresholds")
    )
    trials = xp.clip(trials, 1, None)
    means, variances = output.location.predict(queries["query_basis"], queries["query_offsets"], residuals, variances)
    log_variances = xp.log(variances)
    log_noise, noise_uncertainty = (value[:, 0] for value in output.noise.regression.predict(noise_basis))
    log_noise = xp.clip(log_noise, -12, 25)

    def compute_noise_variance(mean: Tensor) -> Tensor:
        """(b, q, item), with the sampling variance of a count at `mean` (b, q, item)."""
        probability = backend.sigmoid(mean)
        binomial = trials[..., None] * probability * (1 - probability) + 0.3
        information = xp.where(task.is_count[..., None] > 0, xp.exp(xp.clip(mean, None, 30)) + 0.5, binomial)
        return xp.exp(2 * log_noise[..., None]) + (1 - task.is_continuous[..., None]) / information

    with backend.no_grad():
        pooled_mean, pooled_log_variance = feedback.gate @ means, feedback.gate @ log_variances
        noise_variance = compute_noise_variance(pooled_mean.mT).mT
        pooled_scale = xp.sqrt(xp.exp(pooled_log_variance) + noise_variance)
        bounds = ((queries["bounds"] - task.offset) / task.unit)[..., None]
        features = layers.stack_features(
            {
                "linked_mean": (1 - task.is_continuous) * pooled_mean[:, 0] / 3,
                "mean": xp.asinh(pooled_mean[:, 0] - task.mean),
                "scale": xp.asinh(xp.log(pooled_scale[:, 0])),
                "noise": xp.asinh(log_noise),
                "relative_noise": xp.asinh(log_noise - feedback.mean_log_noise),
                "noise_uncertainty": xp.log(noise_uncertainty + 1e-4) / 3,
                "noise_fraction": xp.exp(2 * log_noise) / noise_variance[:, 0],
                "trials": xp.log(trials) / 2,
                "threshold": thresholds,
                "extrapolation": xp.log((queries["query_basis"] ** 2).sum(-1) + 1e-3) / 3,
                "remainder": xp.log((residuals**2).mean(1) + 1e-6) / 5,
                "fresh_variance": xp.log(backend.to_float64(queries["query_variances"]).mean(1) + 1e-6) / 5,
            },
            {
                "variance": xp.log(variances / noise_variance + 1e-4) / 3,
                "disagreement": xp.asinh(2 * (means - pooled_mean) / pooled_scale),
                "bound_distance": xp.asinh((bounds - pooled_mean) / pooled_scale) / 2,
            },
        )
    tokens = layers.apply_linear("queries", features, width) + backend.normalize_rms(output.registers[:, 2:3])
    for index in range(DECODER_LAYER_COUNT):
        tokens = layers.apply_attention(f"queries.{index}.attention", tokens, output.registers, output.register_mask)
        tokens = layers.apply_feed_forward(f"queries.{index}.mlp", tokens)
    hidden = backend.apply_silu(layers.apply_linear("mixture.in", backend.normalize_rms(tokens), 2 * width))
    outputs = backend.to_float64(layers.apply_linear("mixture.head", hidden, COMPONENT_COUNT * (HEAD_COUNT + 4), 0.05))
    outputs = outputs.reshape(*outputs.shape[:2], COMPONENT_COUNT, HEAD_COUNT + 4)
    gate = backend.apply_softmax(2 * outputs[..., :HEAD_COUNT] + feedback.head_logits[:, None, None])
    logits, shift, variance_gain, noise_gain = (outputs[..., HEAD_COUNT + index] for index in range(4))
    mixed = gate @ xp.stack([means, log_variances], axis=-1).swapaxes(1, 2)
    mean, log_variance = mixed[..., 0], mixed[..., 1] + layers.bound(2 * variance_gain, 16)
    scale = xp.sqrt(xp.exp(log_variance) + compute_noise_variance(mean) * xp.exp(layers.bound(2 * noise_gain, 12)))
    unit = task.unit[..., None]
    locations = task.offset[..., None] + unit * (mean + scale * xp.sinh(layers.bound(shift, 5)))
    return LinkMixture(backend.apply_softmax(logits), locations, unit * scale)


def compute_component_cdfs(backend: Backend, standardized: Tensor) -> Tensor:
    """Each component's CDF at standardized values (..., component). All components are symmetric."""
    normal = backend.normal_cdf(standardized[..., :NORMAL_COMPONENT_COUNT])
    logistic = backend.sigmoid(standardized[..., NORMAL_COMPONENT_COUNT:] / LOGISTIC_SCALE)
    return backend.xp.concat([normal, logistic], axis=-1)


def compute_component_log_densities(backend: Backend, standardized: Tensor) -> Tensor:
    xp = backend.xp
    normal = -(standardized[..., :NORMAL_COMPONENT_COUNT] ** 2) / 2 - math.log(2 * math.pi) / 2
    distance = xp.abs(standardized[..., NORMAL_COMPONENT_COUNT:]) / LOGISTIC_SCALE
    logistic = -distance - 2 * xp.log1p(xp.exp(-distance)) - math.log(LOGISTIC_SCALE)
    return xp.concat([normal, logistic], axis=-1)
