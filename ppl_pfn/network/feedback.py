"""What a layer's regressions return to the tokens: leave-one-out residuals and other unit-free features."""

from ppl_pfn.network.backend import Tensor
from ppl_pfn.network.regression import LocationRegression, NoiseRegression


class Feedback:
    """No gradient flows through it. It also holds the point at which the next layer linearises the likelihood."""

    def __init__(
        self, location: LocationRegression, noise: NoiseRegression, noise_variance: Tensor, head_prior: Tensor
    ) -> None:
        """`noise_variance` (b, n) includes the sampling variance of counts, and `head_prior` (b, h) holds logits."""
        task, xp = location.task, location.task.layers.xp
        self._location, self._noise, self._noise_variance = location, noise, noise_variance
        self._row_count, context = task.row_count + 1e-9, task.context[:, None]
        self._residual = (location.target - location.mean) * context
        loo_residual, self._loo_variance = (x / (1 - location.leverage) for x in (self._residual, location.variance))
        self._loo_mean = location.mean + self._residual - loo_residual
        self._total_variance = self._loo_variance + location.noise_variance
        self._standardized = loo_residual / xp.sqrt(self._total_variance)
        row_losses = xp.log(self._total_variance) / 2 + 3 * xp.log1p(self._standardized**2 / 5)
        self._loo_loss = (context * row_losses).sum(-1) / self._row_count
        self._loo_gap = self._loo_loss - xp.amin(self._loo_loss, axis=-1, keepdims=True)
        self.head_logits = head_prior - xp.clip(self._loo_gap * xp.clip(self._row_count, 0, 8), 0, 12)
        self.gate = task.layers.backend.apply_softmax(self.head_logits)[:, None]  # (b, 1, h)
        self.mean = (self.gate @ location.mean)[:, 0]
        self.mean_log_noise = (task.context * noise.log_noise).sum(-1, keepdims=True) / self._row_count
        self.draw_weights = xp.concat([location.weights, noise.weights], axis=1)

        # One fixed-point step for the noise: a shared shift, and a Fisher scoring step for each row.
        freedom = (self.gate @ (1 - location.leverage))[:, 0] * task.context
        squares = (self.gate @ self._residual)[:, 0] ** 2 / noise_variance
        self._ratio = (squares.sum(-1, keepdims=True) + 1e-12) / (freedom.sum(-1, keepdims=True) + 1e-12) + 1e-8
        self._noise_fraction = xp.exp(2 * noise.log_noise) / noise_variance
        self._row_step = xp.clip(squares / (self._ratio * freedom + 1e-12) - 1, -1, 8) / 2
        step = (xp.log(self._ratio) / 2 + self._row_step) / xp.clip(self._noise_fraction, 0.2, 1)
        self.noise_target = noise.log_noise + xp.clip(step, -9, 9)
        self.noise_precision = 2 * (freedom * self._noise_fraction) ** 2

        # The derivative of each head's log evidence by a draw's logit is weight * (alignment**2 - explained) / 2.
        whitened = location.deviations @ location.factor_inverse.mT
        self._distance = (whitened**2).sum(-1) * location.scales**2
        remaining = ((whitened @ location.regression.inverse.mT) ** 2).sum(-1) * location.scales**2
        self._explained = xp.clip(self._distance - remaining, 1e-6, None)
        self._alignment = (whitened @ location.regression.coefficients.mT)[..., 0] * location.scales

    def get_pooled_residuals(self) -> tuple[Tensor, Tensor]:
        """The standardized leave-one-out residuals and the leverages (b, n), averaged over the heads."""
        return (self.gate @ self._standardized)[:, 0], (self.gate @ self._location.leverage)[:, 0]

    def compute_row_features(self) -> Tensor:
        task, xp, noise = self._location.task, self._location.task.layers.xp, self._noise
        pooled_mean, pooled_log_variance = self.gate @ self._loo_mean, self.gate @ xp.log(self._total_variance)
        return task.layers.stack_features(
            {
                "linked_mean": (1 - task.is_continuous) * self.mean / 3,
                "loo_mean": xp.asinh(pooled_mean[:, 0] - task.mean),
                "noise": xp.asinh(noise.log_noise),
                "relative_noise": xp.asinh(noise.log_noise - self.mean_log_noise),
                "noise_uncertainty": xp.log(noise.variance + 1e-4) / 3,
                "noise_fraction": self._noise_fraction,
                "row_step": self._row_step / 2,
                "noise_step": xp.asinh(self.noise_target - noise.log_noise),
            },
            {
                "loo_residual": xp.asinh(self._standardized),
                "residual": xp.asinh(self._residual / xp.sqrt(self._noise_variance[:, None])),
                "loo_variance": xp.log(self._loo_variance / self._noise_variance[:, None] + 1e-4) / 3,
                "disagreement": xp.asinh(2 * (self._loo_mean - pooled_mean) * xp.exp(-pooled_log_variance / 2)),
            },
        )

    def compute_draw_features(self) -> Tensor:
        location, task, xp = self._location, self._location.task, self._location.task.layers.xp

        def compute_log_ratio(values: Tensor) -> Tensor:
            return xp.log(values / ((location.weights * values).sum(-1, keepdims=True) + 1e-6) + 1e-4) / 2

        return task.layers.stack_features(
            {"relative_noise": xp.asinh(task.noise_levels - self.mean_log_noise)},
            {
                "distance": compute_log_ratio(self._distance),
                "explained": compute_log_ratio(self._explained),
                "alignment": xp.asinh(self._alignment / xp.sqrt(self._explained)),
                "weight": xp.log(self.draw_weights * location.weights.shape[-1] + 1e-3) / 3,
                "scale": xp.log(location.scales) / 2,
            },
        )

    def compute_task_features(self) -> Tensor:
        location, task, xp = self._location, self._location.task, self._location.task.layers.xp
        log_determinant = -xp.log(task.layers.get_diagonal(location.regression.inverse)).sum(-1)
        norm, dof = (location.regression.coefficients**2).sum(-1)[..., 0], location.leverage.sum(-1)
        misfit = self._residual**2 * location.precision + task.context[:, None] * xp.log(location.noise_variance)
        energy = log_determinant + (norm + misfit.sum(-1)) / 2
        return task.layers.stack_features(
            {
                "noise_ratio": xp.log(self._ratio)[:, 0],
                "noise": xp.asinh(self.mean_log_noise)[:, 0],
                "noise_precision": xp.log1p(self.noise_precision.sum(-1)) / 2,
            },
            {
                "evidence_gap": xp.asinh(energy - xp.amin(energy, axis=-1, keepdims=True)) / 2,
                "loo_gap": xp.asinh(self._loo_gap * self._row_count) / 2,
                "loo_loss": xp.asinh(self._loo_loss - self.mean_log_noise),
                "log_determinant": xp.log1p(log_determinant) / 2,
                "dof": xp.log1p(dof),
                "dof_fraction": dof / self._row_count,
                "coefficient_norm": xp.log((norm + 0.01) / (dof + 0.01)) / 2,
                "concentration": xp.log((location.weights**2).sum(-1)) / 3 + 1,
                "scale": xp.log(location.scaled_weights.sum(-1)) / 4,
                "calibration": xp.log((self._standardized**2).sum(-1) / self._row_count + 1e-3) / 2,
            },
        )

    def compute_slot_features(self) -> Tensor:
        location, task, xp = self._location, self._location.task, self._location.task.layers.xp
        evidence_gradient = location.weights * (self._alignment**2 - self._explained)
        measures = xp.concat([self.draw_weights, evidence_gradient], axis=1)
        return task.layers.stack_features(
            {},
            {
                "first_moment": xp.asinh(measures @ task.slot_values),
                "second_moment": xp.asinh(measures @ (task.slot_values**2 - 1)),
                "posterior_shift": xp.asinh((location.weights * self._alignment) @ task.slot_values),
            },
        )
