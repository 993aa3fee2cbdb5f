"""The array operations in which NumPy (inference) and torch (training) differ. This is the NumPy side."""

import contextlib
from typing import Any

import numpy as np
from scipy import special

from ppl_pfn.numerics.arrays import clamp
from ppl_pfn.numerics.linear_algebra import cholesky, invert_lower

type Tensor = Any  # an array of either library
type Tensors = dict[str, Tensor]


class Backend:
    xp: Any = np
    sigmoid: Any = staticmethod(special.expit)
    normal_cdf: Any = staticmethod(special.ndtr)
    log_normal_cdf: Any = staticmethod(special.log_ndtr)
    no_grad: Any = staticmethod(contextlib.nullcontext)

    def detach(self, x: Tensor) -> Tensor:
        return x

    def to_float32(self, x: Tensor) -> Tensor:
        return x.astype(np.float32, copy=False)

    def to_float64(self, x: Tensor) -> Tensor:
        return x.astype(np.float64, copy=False)

    def make_identity(self, like: Tensor) -> Tensor:
        return np.eye(like.shape[-1])

    def clip(self, x: Tensor, low: float, high: float) -> Tensor:
        """NaN becomes `low`."""
        return clamp(x, low, high)

    def take_rows(self, table: Tensor, indices: Tensor) -> Tensor:
        return table[indices]

    def apply_linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        result = x @ weight.T
        result += bias
        return result

    def apply_silu(self, x: Tensor) -> Tensor:
        half = 0.5 * x
        return half + half * np.tanh(half)

    def normalize_rms(self, x: Tensor) -> Tensor:
        return x / np.sqrt(np.vecdot(x, x)[..., None] / x.shape[-1] + 1e-6)

    def apply_softmax(self, x: Tensor) -> Tensor:
        weights = np.exp(x - x.max(axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)

    def compute_cholesky(self, matrices: Tensor) -> Tensor:
        return cholesky(matrices.reshape(-1, *matrices.shape[-2:])).reshape(matrices.shape)

    def invert_lower(self, factors: Tensor) -> Tensor:
        return invert_lower(factors.reshape(-1, *factors.shape[-2:])).reshape(factors.shape)
