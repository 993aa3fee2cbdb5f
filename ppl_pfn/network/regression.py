"""Least-squares attention: Gaussian regressions whose prior is the weighted mean and covariance of the draws."""

from dataclasses import dataclass

from ppl_pfn.network.backend import Tensor
from ppl_pfn.network.layers import Layers
from ppl_pfn.network.task import Task

HEAD_COUNT = 4  # two regress on the draws as they are, and two on the draws after an affine fit to the data


@dataclass(frozen=True, eq=False)
class Regression:
    """A posterior over coordinates, `prior_mean + factor @ v` with v ~ Normal(coefficients, inverse.T @ inverse)."""

    prior_mean: Tensor  # (b, h, r)
    factor: Tensor  # (b, h, r, r)
    inverse: Tensor  # (b, h, r, r)
    coefficients: Tensor  # (b, h, 1, r)

    def predict(self, basis: Tensor, design_offset: Tensor = 0.0) -> tuple[Tensor, Tensor]:
        """The mean and the variance (b, h, n) at `basis` (b, n, r). `design_offset` (b, h, n, r) multiplies v."""
        design = basis[:, None] @ self.factor + design_offset
        mean = self.prior_mean @ basis.mT + (design @ self.coefficients.mT)[..., 0]
        return mean, ((design @ self.inverse.mT) ** 2).sum(-1)


def solve_regression(
    layers: Layers, basis: Tensor, mean: Tensor, covariance: Tensor, target: Tensor, precision: Tensor
) -> tuple[Regression, Tensor, Tensor]:
    """The posterior given `target` and `precision` (b, h, n), with its mean and variance at those rows."""
    identity = layers.backend.make_identity(covariance)
    factor = layers.backend.compute_cholesky(covariance * (1 + 1e-10 * identity) + 1e-18 * identity)
    design = basis[:, None] @ factor
    inverse = layers.compute_inverse_factor((design * precision[..., None]).mT @ design + identity)
    whitened, prior_mean = design @ inverse.mT, mean @ basis.mT
    projection = (precision * (target - prior_mean))[:, :, None] @ whitened
    regression = Regression(mean, factor, inverse, projection @ inverse)
    return regression, prior_mean + (whitened @ projection.mT)[..., 0], (whitened * whitened).sum(-1)


class NoiseRegression:
    """The log noise scale of each row, regressed on the draws' log noise scales."""

    def __init__(self, task: Task, logits: Tensor, amplitude: Tensor, target: Tensor, precision: Tensor) -> None:
        layers = task.layers
        self.weights = layers.backend.apply_softmax(logits)[:, None]  # (b, 1, s)
        mean = self.weights @ task.noise_draws
        deviations = (task.noise_draws - mean) * amplitude[..., None]
        covariance = ((deviations * self.weights.mT).mT @ deviations)[:, None]
        self.regression, log_noise, variance = solve_regression(
            layers, task.noise_basis, mean, covariance, target[:, None], precision[:, None]
        )
        self.log_noise, self.variance = layers.xp.clip(log_noise[:, 0], -12, 25), variance[:, 0]  # (b, n)


class LocationRegression:
    """Each head's regression of the rows' working targets on the draws' locations."""

    def __init__(
        self, task: Task, logits: Tensor, log_scales: Tensor, extra: Tensor, target: Tensor, noise_variance: Tensor
    ) -> None:
        """`logits` and `log_scales` are (b, h, s). `extra` (b, h, 2) frees the mean curve's amplitude and level."""
        layers, xp = task.layers, task.layers.xp
        self.task, self.target, self.noise_variance = task, target, noise_variance
        self.weights, self.scales = layers.backend.apply_softmax(logits), xp.exp(log_scales)
        self.scaled_weights = self.weights * self.scales**2
        means, self.deviations = self._center(task.draws)  # (b, h, r), (b, h, s, r)
        self.weighted_deviations = self.deviations * self.scaled_weights[..., None]
        shape = means * (1 - task.constant)
        shape = shape / xp.sqrt(1 + layers.backend.detach(shape**2).sum(-1, keepdims=True)) * xp.exp(extra[..., :1])
        added = xp.stack([shape, task.constant * xp.exp(extra[..., 1:])], axis=-1)
        covariance = self.weighted_deviations.mT @ self.deviations + added @ added.mT
        self._norm_weights = self._split_by_kind(self.scaled_weights) * task.norms[:, :, None] ** 2  # (b, 2, 2, s)
        truncated = self._norm_weights.sum(-1).reshape(-1, HEAD_COUNT, 1) * task.truncation_variance[:, None]
        self.precision = task.context[:, None] / (noise_variance + truncated)
        self.regression, self.mean, variance = solve_regression(
            layers, task.basis, means, covariance, target, self.precision
        )
        self.leverage, self.variance = xp.clip(variance * self.precision, 0, 1 - 1e-9), variance + truncated + 1e-20
        self.factor_inverse = layers.backend.invert_lower(self.regression.factor)

    def predict(self, basis: Tensor, offsets: Tensor, residuals: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance (b, h, q) of the location at queries, each on its own.

        A draw's value at a query is its projection on `basis` (b, q, r), plus `offsets` (b, q), plus its norm times
        a remainder whose mean is `residuals` and whose variance is `variances` (b, s, q).
        """
        task, xp = self.task, self.task.layers.xp
        remainders = task.gains[..., None] * (offsets / task.unit)[:, None, None]
        means, deviations = self._center(remainders + task.norms[..., None] * residuals[:, None])
        explained = (deviations.mT @ self.weighted_deviations) @ self.factor_inverse.mT  # (b, h, q, r)
        mean, variance = self.regression.predict(basis, explained)
        unexplained = (self.scaled_weights[:, :, None] @ deviations**2)[:, :, 0] - (explained**2).sum(-1)
        independent = self._norm_weights.reshape(self.weights.shape) @ variances
        return mean + means, variance + xp.clip(unexplained, 0, None) + independent + 1e-20

    def _split_by_kind(self, per_head: Tensor) -> Tensor:
        return per_head.reshape(len(per_head), 2, HEAD_COUNT // 2, -1)

    def _center(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted means (b, h, item) and the deviations (b, h, s, item) of `values` (b, 2, s, item)."""
        means = self._split_by_kind(self.weights) @ values
        deviations = values[:, :, None] - means[:, :, :, None]
        return means.reshape(len(means), HEAD_COUNT, -1), deviations.reshape(*self.weights.shape, -1)
