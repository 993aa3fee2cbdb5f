"""What passes between the processes. It imports little, since each peer's start is timed."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Columns = dict[str, Array]
Draws = dict[str, Array]  # each latent as (draw, *shape)

COUNTIES = 85
CPU_TIME_VARIABLE = "PPL_PFN_BENCHMARK_CPU_TIME"  # in the environment, so that every worker sees it


@dataclass(frozen=True)
class Budget:
    chains: int
    warmup: int | None  # None is the sampler's default
    draws: int

    def __str__(self) -> str:
        return f"{self.chains} x ({self.warmup or 'default'} + {self.draws})"


@dataclass(frozen=True)
class Timed[Value]:
    value: Value
    seconds: float


def uses_cpu_time() -> bool:
    return CPU_TIME_VARIABLE in os.environ


def time_call[Value](work: Callable[[], Value]) -> Timed[Value]:
    read_clock = time.process_time if uses_cpu_time() else time.perf_counter
    start = read_clock()
    value = work()
    return Timed(value, read_clock() - start)
