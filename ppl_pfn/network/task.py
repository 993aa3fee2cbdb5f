"""The inputs in the data's own units, and the first features of the draws, rows and task. It has no parameters.

Axes, throughout the network: b task, h regression head, n row token, q query token, s draw, r rank, k latent slot.
"""

from ppl_pfn.network.backend import Tensor, Tensors
from ppl_pfn.network.layers import Layers

REFERENCE_DRAW_COUNT = 512  # ranks are scaled to this many draws, so that other counts give the same features


class Task:
    def __init__(self, layers: Layers, inputs: Tensors) -> None:
        self.layers, self.inputs = layers, inputs
        to_float64 = layers.backend.to_float64
        self.basis, self.context = inputs["basis"], to_float64(inputs["context"])  # (b, n, r), (b, n)
        self.is_continuous, self.is_count, self.is_binomial = (
            to_float64(inputs["summary"][:, index : index + 1]) for index in range(3)
        )
        self.trials = layers.xp.clip(to_float64(inputs["trials"]), 1, None)
        self.row_count = self.context.sum(-1, keepdims=True)
        self.censoring = to_float64(inputs["censoring"])  # (b, n): 1 above the target, -1 below, else 0
        self.noise_basis, self.valid = to_float64(inputs["noise_basis"]), to_float64(inputs["valid"])
        self.truncation_variance = to_float64(inputs["truncation_variance"])
        self.slot_values, self.slot_mask = to_float64(inputs["slot_values"]), to_float64(inputs["slot_mask"])
        self.constant = layers.backend.make_identity(self.basis)[0]  # the coordinates of the constant function
        self._standardize_targets()
        self._standardize_draws()
        self._rank_draws()

    def _standardize_targets(self) -> None:
        xp, continuous = self.layers.xp, self.is_continuous
        observed = xp.where(self.inputs["context"], self.inputs["targets"], 0.0)
        self.successes = observed * (1 - continuous)
        successes, failures = self.successes + 0.5, xp.clip(self.trials - self.successes, 0, None) + 0.5
        linked = continuous * observed + (1 - continuous) * xp.log(successes) - self.is_binomial * xp.log(failures)
        precision = self.context * (
            continuous + (1 - continuous) / (1 / successes + self.is_binomial / failures + 0.05)
        )
        self.precision_sum = precision.sum(-1, keepdims=True)
        self.row_weights = precision / (self.precision_sum + 1e-300)
        mean = (self.row_weights * linked).sum(-1, keepdims=True)
        variance = (self.row_weights * (linked - mean) ** 2).sum(-1, keepdims=True)
        noise_coordinates = self.layers.backend.to_float64(self.inputs["noise_coordinates"])
        prior_noise = xp.exp(self.layers.compute_median(noise_coordinates[..., 0]))
        has_spread = variance > 1e-24 * mean**2 + 1e-100
        self.unit = xp.where(continuous > 0, xp.where(has_spread, xp.sqrt(variance), prior_noise), 1.0)
        self.offset = continuous * mean
        self.targets, self.mean = self.context * (linked - self.offset) / self.unit, (mean - self.offset) / self.unit
        first = self.layers.backend.make_identity(self.noise_basis)[0]
        self.noise_draws = noise_coordinates - xp.log(self.unit)[..., None] * first  # (b, s, noise rank)
        self.noise_levels = xp.clip(self.noise_draws[..., 0], -30, 30)
        self.median_noise_level = self.layers.compute_median(self.noise_levels)

    def _standardize_draws(self) -> None:
        xp, to_float64 = self.layers.xp, self.layers.backend.to_float64
        reference = (self.inputs["reference"] - self.offset * self.constant) / self.unit
        coordinates = to_float64(self.inputs["coordinates"])
        self.log_norms = to_float64(self.inputs["log_norms"]) - xp.log(self.unit)
        self.log_distance = 0.5 * xp.log(1 + (reference**2).sum(-1, keepdims=True))
        self.median_log_norm = self.layers.compute_median(xp.where(self.valid > 0, self.log_norms, 300.0))
        # Heavy-tailed draws are shrunk towards the reference, which keeps the shapes that they span.
        norms = xp.exp(xp.minimum(self.log_norms, xp.minimum(self.median_log_norm + 1.5, self.log_distance + 9)))
        full_norms = xp.exp(xp.minimum(self.log_norms, self.log_distance + 14))
        self.raw_draws = reference[:, None] + norms[..., None] * coordinates
        fitted_draws = self._fit_affine(reference[:, None] + full_norms[..., None] * coordinates)
        # Axis 1 is the kind of head: on the draws as they are, or after each one's affine fit to the data.
        self.draws = xp.stack([self.raw_draws, fitted_draws], axis=1)  # (b, 2, s, r)
        self.norms = xp.stack([norms, full_norms * self.slopes], axis=1)  # (b, 2, s)
        self.gains = xp.stack([xp.ones_like(norms), self.slopes], axis=1)

    def _fit_affine(self, draws: Tensor) -> Tensor:
        """The draws (b, s, r) after a least-squares intercept and slope for each."""
        xp = self.layers.xp
        basis_mean = self.row_weights[:, None] @ self.basis
        centered, targets = self.basis - basis_mean, self.targets - self.mean
        weighted = centered * self.row_weights[..., None]
        variance = xp.clip(((draws @ (weighted.mT @ centered)) * draws).sum(-1), 0, None)
        covariance = (draws @ (targets[:, None] @ weighted).mT)[..., 0]
        target_variance = (self.row_weights * targets**2).sum(-1, keepdims=True)
        means = (draws @ basis_mean.mT)[..., 0]
        self.slopes = slopes = xp.clip(covariance / (variance + 1e-12 + 1e-14 * means**2), -30, 30)
        error = xp.log(xp.clip(target_variance - 2 * slopes * covariance + slopes**2 * variance, 1e-10, None))
        self.fitted_error, self.bias = xp.where(self.valid > 0, error, 10.0), means - self.mean
        self.raw_error = xp.log(xp.clip(target_variance - 2 * covariance + variance, 0, None) + self.bias**2 + 1e-12)
        return slopes[..., None] * draws + (self.mean - slopes * means)[..., None] * self.constant

    def _rank_draws(self) -> None:
        xp, layers = self.layers.xp, self.layers
        draw_count = self.valid.shape[1]
        self.log_ratios = layers.backend.to_float64(self.inputs["log_ratios"])  # of the prior to the proposal
        self.gaps = layers.backend.to_float64(self.inputs["gaps"])  # below the best log importance weight
        tie_break = 1e-9 * xp.sin(1e3 * self.log_norms + self.noise_levels)
        values = xp.stack([self.gaps, self.fitted_error, self.raw_error + 1e3 * (1 - self.valid)], axis=1)
        self.ranks = layers.compute_ranks(values + tie_break[:, None])  # (b, 3, s)
        log_ranks = xp.log((0.5 + self.ranks) * REFERENCE_DRAW_COUNT / draw_count + 0.5)
        self.weight_rank, self.fitted_rank, self.raw_rank = (log_ranks[:, index] for index in range(3))
        self.typical_gap = (self.gaps * (self.ranks[:, 0] == draw_count // 24)).sum(-1, keepdims=True)
        self.tempered_gaps = xp.clip(self.gaps / (1 + self.typical_gap / 3), 0, 30)
        # A head adds learned multiples of these to its logits, so it can temper the exact importance weights.
        self.logit_basis = xp.stack(
            [-self.tempered_gaps / 2, -xp.clip(self.gaps, 0, 30) / 2, xp.clip(self.log_ratios, -15, 15) / 2], axis=1
        )

    def compute_draw_features(self) -> Tensor:
        xp = self.layers.xp
        fitted_gap = self.fitted_error - xp.amin(self.fitted_error, axis=-1, keepdims=True)
        return self.layers.stack_features({
            "weight_rank": self.weight_rank / 2 - 2,
            "fitted_rank": self.fitted_rank / 2 - 2,
            "raw_rank": self.raw_rank / 2 - 2,
            "log_gap": xp.log1p(self.gaps) / 4,
            "near_gap": xp.exp(-self.gaps / 3),
            "tempered_gap": xp.log1p(self.tempered_gaps) - 2,
            "log_ratio": xp.asinh(self.log_ratios) / 2,
            "fitted_gap": fitted_gap / 2,
            "fitted_error": self.fitted_error / 3,
            "fitted_log_likelihood_gap": xp.log1p(self.row_count * fitted_gap / 2) / 2,
            "slope_sign": xp.sign(self.slopes),
            "log_slope": xp.log(xp.abs(self.slopes) + 1e-8) / 3,
            "relative_norm": xp.asinh(self.log_norms - self.median_log_norm),
            "norm": xp.asinh(self.log_norms),
            "noise": xp.asinh(self.noise_levels),
            "relative_noise": xp.asinh(self.noise_levels - self.median_noise_level),
            "raw_error": self.raw_error / 5,
            "error_over_noise": xp.asinh(self.raw_error / 2 - self.noise_levels),
            "bias": xp.asinh(self.bias) / 3,
            "valid": self.valid,
            "heteroscedasticity": xp.log(1e-3 + (self.noise_draws[..., 1:] ** 2).sum(-1)) / 3,
            "slot_radius": xp.log(0.1 + (self.slot_values**2).sum(-1) / (self.slot_mask.sum(-1, keepdims=True) + 0.1)),
        })  # fmt: skip

    def compute_row_features(self) -> Tensor:
        xp, to_float64 = self.layers.xp, self.layers.backend.to_float64
        discrete = (1 - self.is_continuous) * self.context
        return self.layers.stack_features({
            "target": self.context * xp.asinh(self.targets - self.mean),
            "no_successes": discrete * (self.successes == 0),
            "no_failures": discrete * (self.successes == self.trials),
            "successes": xp.log1p(self.successes) / 2,
            "trials": xp.log(self.trials) / 2,
            "threshold": to_float64(self.inputs["thresholds"]),
            "censoring": self.censoring,
            "at_bound": to_float64(self.inputs["at_bound"]),
        })  # fmt: skip

    def compute_task_features(self) -> Tensor:
        xp = self.layers.xp
        weights = self.layers.backend.apply_softmax(-self.gaps)
        features = {
            "row_count": xp.log1p(self.row_count) / 2,
            "few_rows": 3 / (1 + self.row_count),
            "distance": self.log_distance / 3,
            "norm": xp.asinh(self.median_log_norm),
            "noise": xp.asinh(self.median_noise_level),
            "mean": (1 - self.is_continuous) * self.mean / 3,
            "noise_spread": xp.log(1e-3 + xp.abs(self.noise_levels - self.median_noise_level).mean(-1)[:, None]) / 2,
            "precision": xp.log1p(self.precision_sum) / 3,
            "typical_gap": xp.log1p(self.typical_gap) / 3,
            "ess": -xp.log((weights**2).sum(-1, keepdims=True)) / 2,
            "slot_count": self.slot_mask.sum(-1, keepdims=True) / 8,
            "censored_fraction": (self.context * self.censoring).sum(-1, keepdims=True) / (self.row_count + 1) * 3,
        }
        return self.layers.stack_features(features)[:, 0]

    def compute_slot_features(self) -> Tensor:
        """Where the best draws lie along each slot, and where its prior lies."""
        xp, to_float64 = self.layers.xp, self.layers.backend.to_float64
        logits = [-self.gaps, -self.tempered_gaps, -self.tempered_gaps / 4, -2 * self.fitted_rank, -2 * self.raw_rank]
        weights = self.layers.backend.apply_softmax(xp.stack(logits, axis=1))
        means = weights @ self.slot_values
        variances = xp.clip(weights @ self.slot_values**2 - means**2, 1e-3, None)
        information = self.layers.get_diagonal(self.inputs["score_scatter"])
        return self.layers.stack_features(
            {
                "information": xp.log(information + 0.1) / 2,
                "score": xp.asinh(self.inputs["score_sum"] / xp.sqrt(information + 0.1)),
                "center": to_float64(self.inputs["slot_centers"]),
                "log_scale": xp.log(self.layers.get_diagonal(self.inputs["slot_factor"])) / 2,
                "marginal_log_scale": xp.log((self.inputs["slot_factor"] ** 2).sum(-1)) / 4,
            },
            {"mean": means, "log_variance": xp.log(variances) / 2},
        )

    def linearize_likelihood(self, mean: Tensor, log_noise: Tensor) -> tuple[Tensor, Tensor]:
        """The working target and the added variance (b, n) of iteratively reweighted least squares at `mean`."""
        xp, backend = self.layers.xp, self.layers.backend
        linked = xp.where(self.successes > 0, xp.maximum(mean, self.targets - 3.5), mean)
        has_failures = (self.is_binomial == 0) | (self.successes < self.trials)
        ceiling = self.targets + 3.5 + 4.5 * self.is_count + 30 * (1 - self.context)
        linked = xp.clip(xp.where(has_failures, xp.minimum(linked, ceiling), linked), -12, 25)
        linked = xp.minimum(linked, 25 - 13 * self.is_binomial)
        probability = backend.sigmoid(linked)
        expected = xp.where(self.is_count > 0, xp.exp(linked), self.trials * probability)
        variance = 1 / (expected * (1 - self.is_binomial * probability))
        target = xp.where(self.is_continuous > 0, self.targets, linked + (self.successes - expected) * variance)
        variance = variance * (1 - self.is_continuous)

        # A censored row is linearised as in a Tobit model.
        noise_variance = xp.exp(2 * log_noise) + variance
        margin = xp.clip(self.censoring * (mean - self.targets) / xp.sqrt(noise_variance), -20, 4)
        hazard = xp.exp(-(margin**2) / 2 - 0.9189385 - backend.log_normal_cdf(margin))
        imputed = self.targets + self.censoring * xp.sqrt(noise_variance) * (margin + 1 / (hazard + margin))
        is_censored = self.censoring != 0
        variance = variance + is_censored * noise_variance * xp.clip(1 / (hazard * (hazard + margin)) - 1, 0, None)
        return xp.where(is_censored, imputed, target) * self.context, variance
