"""The torch side of the network's array operations."""

import torch
from torch import Tensor
from torch.nn import functional

from ppl_pfn.network.backend import Backend


class TorchBackend(Backend):
    xp = torch
    sigmoid = staticmethod(torch.sigmoid)
    normal_cdf = staticmethod(torch.special.ndtr)
    log_normal_cdf = staticmethod(torch.special.log_ndtr)
    no_grad = staticmethod(torch.no_grad)

    def detach(self, x: Tensor) -> Tensor:
        return x.detach()

    def to_float32(self, x: Tensor) -> Tensor:
        return x.float()

    def to_float64(self, x: Tensor) -> Tensor:
        return x.double()

    def make_identity(self, like: Tensor) -> Tensor:
        return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)

    def clip(self, x: Tensor, low: float, high: float) -> Tensor:
        return x.nan_to_num(low).clamp(low, high)

    def take_rows(self, table: Tensor, indices: Tensor) -> Tensor:
        return self.make_identity(table.mT)[indices] @ table  # the gradient of an index cannot join a CUDA graph

    def apply_linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.linear(x, weight, bias)

    def apply_silu(self, x: Tensor) -> Tensor:
        return functional.silu(x)

    def normalize_rms(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], eps=1e-6)

    def apply_softmax(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def compute_cholesky(self, matrices: Tensor) -> Tensor:
        """A matrix that rounding has made indefinite is replaced by its diagonal, so that no batch gets NaN."""
        with torch.no_grad():
            failed = (torch.linalg.cholesky_ex(matrices).info != 0)[..., None, None]
            diagonal = (matrices.nan_to_num(1, 1, 1).abs() + 1e-18) * self.make_identity(matrices)
        return torch.linalg.cholesky_ex(torch.where(failed, diagonal, matrices)).L

    def invert_lower(self, factors: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(factors, self.make_identity(factors).expand_as(factors), upper=False)
