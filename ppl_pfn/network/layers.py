"""The standard layers of a transformer, over a dictionary of named parameters."""

import math
from collections.abc import Mapping

from ppl_pfn.network.backend import Backend, Tensor

ATTENTION_HEAD_COUNT = 4
MASKED_LOGIT = -1e4
MAX_FEATURE = 8.0


class Layers:
    def __init__(self, backend: Backend, parameters: Mapping[str, Tensor]) -> None:
        self.backend, self.xp, self.parameters = backend, backend.xp, parameters

    def get_parameter(self, name: str, shape: tuple[int, ...], scale: float) -> Tensor:
        """Training overrides this, to initialise a parameter with standard deviation `scale` at its first use."""
        return self.parameters[name]

    def apply_linear(self, name: str, x: Tensor, size: int, scale: float = 1.0) -> Tensor:
        weight = self.get_parameter(f"{name}.weight", (size, x.shape[-1]), scale / math.sqrt(x.shape[-1]))
        return self.backend.apply_linear(x, weight, self.get_parameter(f"{name}.bias", (size,), 0.0))

    def apply_mlp(self, name: str, x: Tensor, hidden_size: int, size: int, scale: float = 0.3) -> Tensor:
        hidden = self.backend.apply_silu(self.apply_linear(f"{name}.in", x, hidden_size))
        return self.apply_linear(f"{name}.out", hidden, size, scale)

    def apply_feed_forward(self, name: str, x: Tensor) -> Tensor:
        return x + self.apply_mlp(name, self.backend.normalize_rms(x), 2 * x.shape[-1], x.shape[-1])

    def apply_attention(self, name: str, x: Tensor, memory: Tensor, bias: Tensor) -> Tensor:
        """`x` (b, i, width) reads `memory` (b, j, width), with logit offsets `bias` (b, head or 1, i or 1, j)."""
        backend, width = self.backend, x.shape[-1]
        head_width = width // ATTENTION_HEAD_COUNT

        def project(suffix: str, tokens: Tensor, size: int) -> Tensor:
            projected = self.apply_linear(f"{name}.{suffix}", backend.normalize_rms(tokens), size)
            return projected.reshape(*tokens.shape[:2], -1, head_width).swapaxes(1, 2)

        query, key_value = project("query", x, width), project("key_value", memory, 2 * width)
        weights = backend.apply_softmax(query @ key_value[:, :ATTENTION_HEAD_COUNT].mT * head_width**-0.5 + bias)
        result = (weights @ key_value[:, ATTENTION_HEAD_COUNT:]).swapaxes(1, 2).reshape(x.shape)
        return x + self.apply_linear(f"{name}.out", result, width, 0.3)

    def apply_control(self, name: str, tokens: Tensor, size: int) -> Tensor:
        """A float64 output that steers a regression. It is initialised to 0, where the regression is a plain one."""
        return self.backend.to_float64(
            self.apply_linear(f"{name}.control", self.backend.normalize_rms(tokens), size, 0.0)
        )

    def stack_features(self, features: Mapping[str, Tensor], per_head: Mapping[str, Tensor] | None = None) -> Tensor:
        """(b, ..., feature), from `features` (b, ...) and `per_head` (b, head, ...). No gradient flows through.

        The weights depend on the order of the features, not on their names.
        """
        xp, backend = self.xp, self.backend
        with backend.no_grad():
            parts = [value[:, None] for value in features.values()] + list((per_head or {}).values())
            stacked = backend.clip(xp.concat(parts, axis=1), -MAX_FEATURE, MAX_FEATURE)
            return xp.moveaxis(backend.to_float32(stacked), 1, -1)

    def bound(self, x: Tensor, limit: float) -> Tensor:
        return limit * self.xp.tanh(x / limit)

    def compute_ranks(self, values: Tensor) -> Tensor:
        return self.backend.to_float64(self.xp.argsort(self.xp.argsort(values, axis=-1), axis=-1))

    def select_rank(self, values: Tensor, rank: int) -> Tensor:
        """(..., 1): the order statistic of `values` (..., item), counted from 0."""
        return (values * (self.compute_ranks(values) == rank)).sum(-1, keepdims=True)

    def compute_median(self, values: Tensor) -> Tensor:
        return self.select_rank(values, values.shape[-1] // 2)

    def compute_inverse_factor(self, matrices: Tensor) -> Tensor:
        """The inverse of the Cholesky factor of positive definite matrices, with a relative jitter."""
        identity = self.backend.make_identity(matrices)
        return self.backend.invert_lower(self.backend.compute_cholesky(matrices * (1 + 1e-12 * identity)))

    def get_diagonal(self, matrices: Tensor) -> Tensor:
        return matrices.diagonal(0, -2, -1)
