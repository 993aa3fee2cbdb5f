"""The newest records of one shape, on the training device."""

import torch

from ppl_pfn.network.backend import Tensors
from ppl_pfn.training.jobs import Shard
from ppl_pfn.training.records import DATA_SET_ARRAYS


class ReplayBuffer:
    def __init__(self, shard: Shard, byte_count: float, batch_size: float, device: torch.device) -> None:
        """`batch_size` is for the smallest records; larger ones get fewer, at about the same cost."""
        self._capacity = max(1, int(byte_count / sum(array[0].nbytes for array in shard.values())))
        self._arrays = {
            name: torch.empty((self._capacity, *array.shape[1:]), dtype=torch.from_numpy(array).dtype, device=device)
            for name, array in shard.items()
        }
        _, token_count, rank = shard["basis"].shape
        self.data_set_count = shard["targets"].shape[1]  # in each record
        self.batch_size = max(1, round(batch_size / (0.6 + rank / 64 + token_count / 700)))
        self.record_count, self._size = 0, torch.zeros((), device=device)

    def append_shard(self, shard: Shard) -> None:
        count = min(len(shard["basis"]), self._capacity)
        indices = (torch.arange(count, device=self._size.device) + self.record_count) % self._capacity
        for name, array in shard.items():
            self._arrays[name][indices] = torch.from_numpy(array[:count]).to(indices.device)
        self.record_count += count
        self._size.fill_(min(self.record_count, self._capacity))

    def sample_batch(self) -> Tensors:
        """It reads no Python number that changes, so it can join a CUDA graph."""
        uniform = 0.999999 * torch.rand(2, self.batch_size, device=self._size.device)
        records, data_sets = (uniform[0] * self._size).long(), (uniform[1] * self.data_set_count).long()
        return {
            name: array[records, data_sets] if name in DATA_SET_ARRAYS else array[records]
            for name, array in self._arrays.items()
        }
