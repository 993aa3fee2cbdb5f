"""Where the program should run next: a mixture of Student-t distributions over the latent slots.

For each component the tokens weigh the draws, which defines a local linear model of the rows' locations and log noise
scales in the slots. The component is that model's posterior, after learned corrections.

A location and a scale do not describe a row that has finite hidden draws or modelled inputs. In late passes
the rows' scores replace that model there, with their outer product as the information, and controls of their own.
"""

from typing import NamedTuple

from ppl_pfn.network.backend import Tensor
from ppl_pfn.network.layers import MASKED_LOGIT, Layers
from ppl_pfn.network.transformer import REGISTER_COUNT, LayerOutput

PROPOSAL_COMPONENT_COUNT = 4
DEGREES_OF_FREEDOM = 12.0
LINEAR_GAIN_BESIDE_SCORES, LOG_SCORE_INFLATION = 0.01, 0.2


class SlotMixture(NamedTuple):
    """In the coordinates of `slot_values`. Axis m is the component."""

    log_weights: Tensor  # (b, m)
    means: Tensor  # (b, m, k)
    whiteners: Tensor  # (b, m, k, k), upper triangular: each takes a deviation from its mean to unit scale

    def compute_log_density(self, layers: Layers, points: Tensor, mask: Tensor) -> Tensor:
        """(b, point) at `points` (b, point, k), up to a constant of the number of slots that `mask` (b, k) keeps."""
        xp, mask = layers.xp, mask[:, None]
        whitened = (points[:, None] - self.means[:, :, None]) @ (self.whiteners.mT * mask[..., None])
        distances = xp.linalg.vecdot(whitened, whitened)
        log_scales = self.log_weights + (xp.log(layers.get_diagonal(self.whiteners)) * mask).sum(-1)
        exponent = (DEGREES_OF_FREEDOM + mask.sum(-1, keepdims=True)) / 2
        terms = log_scales[..., None] - exponent * xp.log1p(distances / DEGREES_OF_FREEDOM)
        top = layers.backend.detach(xp.amax(terms, axis=1))
        return top + xp.log(xp.exp(terms - top[:, None]).sum(1))


def decode_proposal(output: LayerOutput) -> SlotMixture:
    task, layers, feedback = output.task, output.task.layers, output.feedback
    xp, backend, count = layers.xp, layers.backend, PROPOSAL_COMPONENT_COUNT
    slots, width = output.registers[:, REGISTER_COUNT:], output.registers.shape[-1]
    uses_scores = backend.to_float64(task.inputs["uses_scores"])[:, None, None, None]

    def apply_control(name: str, tokens: Tensor, size: int) -> Tensor:
        """From `tokens` (b, i, j, width)."""
        plain, scored = (layers.apply_control(f"{prefix}.{name}", tokens, size) for prefix in ("proposal", "scored"))
        return xp.where(uses_scores > 0, scored, plain)

    by_task = apply_control("task", output.registers[:, None, 3:4], 11 * count).reshape(-1, count, 11)
    gains = xp.exp(layers.bound(2 * by_task[..., 3:], 14))[..., None, None]  # (b, m, 8, 1, 1)
    weights = _weigh_draws(output, by_task[..., :3])
    centers = weights @ task.slot_values
    deviations = task.slot_values[:, None] - centers[:, :, None]
    identity = backend.make_identity(centers)
    ridge = (1e-3 * gains[:, :, 0] + 1e-10 + (1 - task.slot_mask)[:, None, None]) * identity
    covariance = (deviations * weights[..., None]).mT @ deviations + ridge
    local_inverse = layers.compute_inverse_factor(covariance)
    local_precision = local_inverse.mT @ local_inverse
    projector = (deviations * weights[..., None]) @ local_precision  # (b, m, s, k)

    def linearize(basis: Tensor, curves: Tensor, target: Tensor, precision: Tensor, gain: Tensor) -> Tensor:
        """(b, m, r, k + 1): the whitened Jacobian of `curves` (b, s, r), followed by the whitened misfit."""
        means, unit = weights @ curves, backend.make_identity(basis)
        centered = curves[:, None] - means[:, :, None]
        jacobian = projector.mT @ centered
        residuals = centered - deviations @ jacobian
        nonlinearity = (residuals * weights[..., None]).mT @ residuals * gain
        weighted = basis * precision[..., None]
        gram = weighted.mT @ basis
        root = backend.compute_cholesky(
            gram + (1e-12 * layers.get_diagonal(gram).sum(-1) + 1e-30)[:, None, None] * unit
        )
        misfit = (target[:, None] - means @ basis.mT) @ weighted @ backend.invert_lower(root).mT
        root = root[:, None]
        whitener = layers.compute_inverse_factor(root.mT @ nonlinearity @ root * (1 + 1e-9 * unit) + unit)
        return whitener @ xp.concat([(jacobian @ root).mT, misfit[..., None]], axis=-1)

    with backend.no_grad():
        target, added_variance = task.linearize_likelihood(feedback.mean, output.noise.log_noise)
    by_row = xp.exp(layers.bound(layers.apply_control("proposal.rows", output.rows, 2), 6))
    precision = task.context / (xp.exp(2 * backend.detach(output.noise.log_noise)) + added_variance) * by_row[..., 0]
    noise_precision = feedback.noise_precision * by_row[..., 1]
    location = linearize(task.basis, task.raw_draws, target, precision, gains[:, :, 1])
    noise = linearize(task.noise_basis, task.noise_draws, feedback.noise_target, noise_precision, gains[:, :, 2])
    information = location.mT @ location * gains[:, :, 3] + noise.mT @ noise * gains[:, :, 4]
    information = information * LINEAR_GAIN_BESIDE_SCORES**uses_scores

    # The latents are slot_centers + slot_factor @ slot_values, and their prior is standard normal.
    factor = task.inputs["slot_factor"][:, None]
    latents = backend.to_float64(task.inputs["slot_centers"])[:, None, :, None] + factor @ centers[..., None]
    prior_gain = gains[:, :, 5] ** 0.25
    score_gain, score = uses_scores * gains[:, :, 7], task.inputs["score_sum"][:, None, :, None]
    # The uncentered outer product shortens a step from far away.
    mean_square = score @ score.mT / (task.row_count[..., None, None] + 1e-9)
    scatter = score_gain * (task.inputs["score_scatter"][:, None] + mean_square)
    gradient = information[..., :-1, -1:] + score_gain * score - scatter @ centers[..., None]
    total = (
        information[..., :-1, :-1]
        + scatter
        + prior_gain * (factor.mT @ factor)
        + 0.3 * gains[:, :, 6] * local_precision
    )
    root = backend.compute_cholesky(total * (1 + 1e-10 * identity))
    inverse = backend.invert_lower(root)
    whitened_step = inverse @ (gradient - prior_gain * (factor.mT @ latents))
    step, scales = (inverse.mT @ whitened_step)[..., 0], xp.sqrt((inverse**2).sum(-2))

    with backend.no_grad():
        local_scales, mask = xp.sqrt(layers.get_diagonal(covariance)), task.slot_mask[:, None]
        slot_features = layers.stack_features({
            "center": centers,
            "step": xp.asinh(step / local_scales),
            "significance": xp.asinh(step / scales) / 2,
            "local_scale": xp.log(local_scales),
            "shrinkage": xp.log(scales / local_scales) / 2,
            "collinearity": xp.log(scales * xp.sqrt(layers.get_diagonal(total))) / 2,
            "latent": (latents + factor @ step[..., None])[..., 0] / 2,
        })  # fmt: skip
        gain, misfit = (whitened_step**2).sum((-2, -1)), information[..., -1, -1]
        volume = (xp.log(layers.get_diagonal(root)) * mask).sum(-1)
        energy = (misfit - gain + (latents[..., 0] ** 2).sum(-1)) / 2 + volume
        component_features = layers.stack_features({
            "gain": xp.log1p(gain) / 2,
            "misfit": xp.log1p(xp.abs(misfit - gain)) / 2,
            "volume": volume / (mask.sum(-1) + 1),
            "relative_volume": xp.asinh(volume - volume.mean(-1, keepdims=True)),
            "energy": xp.asinh(energy - xp.amin(energy, axis=-1, keepdims=True)) / 2,
            "concentration": xp.log((weights**2).sum(-1)) / 3 + 1,
            "distance": xp.log1p(((local_inverse @ step[..., None]) ** 2).sum((-2, -1))) / 2,
        })  # fmt: skip
    size = width // 2
    components = layers.apply_linear("proposal.component_features", component_features, size)
    components = components + layers.get_parameter("proposal.components", (count, size), 0.5)
    pooled = backend.to_float32(backend.detach(weights)) @ backend.normalize_rms(output.draws)
    components = components + layers.apply_linear("proposal.pooled_draws", pooled, size)
    tokens = layers.apply_linear("proposal.slot_features", slot_features, size) + components[:, :, None]
    tokens = tokens + layers.apply_linear("proposal.slot_tokens", backend.normalize_rms(slots), size)[:, None]
    tokens = layers.apply_feed_forward("proposal.slot_mlp", tokens)
    components = (tokens * backend.to_float32(mask / (mask.sum(-1, keepdims=True) + 0.1))[..., None]).sum(
        2
    ) + components
    components = layers.apply_feed_forward("proposal.component_mlp", components)
    by_slot = apply_control("corrections", tokens, 2)
    by_component = apply_control("mixture", components[:, None], 3)[:, 0]
    means = (
        centers
        + step * 2 * backend.sigmoid(2 * by_component[..., :1])
        + scales * xp.sinh(layers.bound(by_slot[..., 0], 4))
    )
    log_scales = (
        layers.bound(2 * by_component[..., 1:2] + by_slot[..., 1], 8) + LOG_SCORE_INFLATION * uses_scores[..., 0]
    )
    log_weights = xp.log(backend.apply_softmax(layers.bound(2 * by_component[..., 2], 8)))
    return SlotMixture(log_weights, means, root.mT * xp.exp(-log_scales)[:, :, None])


def _weigh_draws(output: LayerOutput, basis_coefficients: Tensor) -> Tensor:
    """(b, m, s). Each component can concentrate around one of the best draws, so that they cover several modes."""
    task, layers = output.task, output.task.layers
    xp, count = layers.xp, PROPOSAL_COMPONENT_COUNT
    by_weight, by_fit = task.ranks[:, 0], task.ranks[:, 1]
    anchors = layers.backend.to_float64(xp.stack([by_weight == 0, by_weight == 1, by_fit == 0, by_fit == 1], axis=1))
    offsets = task.slot_values[:, None] - (anchors @ task.slot_values)[:, :, None]
    by_slot = layers.apply_control("proposal.slots", output.registers[:, REGISTER_COUNT:], 3 * count).mT
    locality = 0.1 * xp.exp(layers.bound(2 * by_slot[:, :count], 9))
    ranks = xp.stack([task.weight_rank, task.weight_rank / 2, task.fitted_rank / 2, task.raw_rank], axis=1)
    logits = (
        layers.apply_control("proposal.draws", output.draws, count).mT - ranks + basis_coefficients @ task.logit_basis
    )
    logits = logits + by_slot[:, count : 2 * count] @ task.slot_values.mT
    logits = logits + 0.25 * by_slot[:, 2 * count :] @ (task.slot_values**2).mT
    logits = logits - (offsets**2 @ locality[..., None])[..., 0]
    return layers.backend.apply_softmax(logits + MASKED_LOGIT * (1 - task.valid)[:, None])
