"""The choices that a fit is made with."""

import numbers
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum, unique
from os import PathLike

import numpy as np

from ppl_pfn.errors import OptionError
from ppl_pfn.utils.deadline import limit_time
from ppl_pfn.utils.progress import track_progress

ENGINES = ("pfn", "particles", "nuts")
EFFORTS = (0, 1, 2, 3)


@unique
class RandomStream(IntEnum):
    """A value is part of the seed, so changing it changes the results."""

    SAMPLING = 0
    PREDICTIVE = 1
    FEATURES = 2
    TARGET_DRAWS = 3
    LATENTS = 4
    CONFLICTS = 5
    SUPPORT = 6
    EXTRA_REPLICATES = 7
    DENSITY = 8
    SUGGESTION = 10
    INFLUENCE = 11
    CALIBRATION = 12
    MARTINGALE = 13
    SIMULATION = 14
    PRIOR = 15
    PLOT = 16
    LATENTS_AT_QUERIES = 17
    LEAVE_ONE_OUT = 18
    NETWORK_STARTS = 19
    DATATREE = 20
    ROW_VALUES = 21
    FORECAST = 25
    FORCED_SMC = 30
    PREDICTIVE_CHECK = 40


@dataclass(frozen=True)
class Options:
    engine: str = "pfn"
    effort: int | str = "auto"
    seed: int = 0
    weights: str | PathLike[str] | None = None
    progress: bool = True
    timeout: float | None = None  # seconds, for each call that samples

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise OptionError(f"the engine must be pfn, particles or nuts, not {self.engine!r}")
        if self.effort != "auto" and not (isinstance(self.effort, numbers.Integral) and self.effort in EFFORTS):
            raise OptionError(f"the effort must be 'auto', 0, 1, 2 or 3, not {self.effort!r}")
        verify_count("the seed", self.seed, minimum=0)
        if self.weights is not None and self.engine != "pfn":
            raise OptionError(f"weights are for the engine pfn, and {self.engine} has no network")
        if self.timeout is not None and not (isinstance(self.timeout, int | float | np.number) and self.timeout > 0):
            raise OptionError(f"the timeout must be a number of seconds above 0, not {self.timeout!r}")
        if self.timeout is not None and self.engine == "nuts":
            raise OptionError("NUTS runs as one compiled call, so it cannot take a timeout")

    @property
    def effort_schedule(self) -> tuple[int, ...]:
        """The efforts to try, in order."""
        if self.engine == "nuts":
            return EFFORTS[-1:]
        return EFFORTS[1:] if self.effort == "auto" else (int(self.effort),)

    @contextmanager
    def run_stage(self, description: str) -> Iterator[Callable[[float], None]]:
        """Work that shows its progress and is subject to the timeout. Yields the function of `progress`."""
        with limit_time(self.timeout), track_progress(description, self.progress) as report_progress:
            yield report_progress

    def create_rng(self, stream: RandomStream, *keys: int) -> np.random.Generator:
        """An independent generator for each `stream` and `keys`, so that no result depends on earlier calls."""
        return np.random.default_rng([int(self.seed), int(stream), *keys])


def verify_count(name: str, value: object, minimum: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise OptionError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
