"""Bounds the memory of very many queries: a mixture takes kilobytes for each, and its summaries take a few numbers."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from ppl_pfn.language.support import BINARY
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.distribution import Predictive

QUANTILES = (0.05, 0.5, 0.95)  # those of a table, by default
_OUTCOMES = np.array([[0.0], [1.0]])


class _ReleasedPredictive:
    def __init__(self, predictive: Predictive, rebuild: Callable[[], Predictive]) -> None:
        self._rebuild, self.support, self.robust_summary = rebuild, predictive.support, predictive.robust_summary
        self._moments, self._quantiles = predictive.compute_moments(), predictive.quantile(np.array(QUANTILES))
        self._binary_log_probs = None
        if self.support == BINARY:
            self._binary_log_probs = predictive.estimate_log_prob(_OUTCOMES.repeat(self._moments.shape[1], 1))[0].copy()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rebuild(), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_argument, (self._rebuild(),)

    def compute_moments(self) -> Array:
        return self._moments.copy()

    def estimate_log_prob(self, values: Array) -> Array:
        """Class probabilities are never refined, so their standard errors are not kept."""
        if self._binary_log_probs is None or len(values) != len(_OUTCOMES) or (values != _OUTCOMES).any():
            return self._rebuild().estimate_log_prob(values)
        return np.stack([self._binary_log_probs, np.zeros(values.shape), np.ones(values.shape)])

    def quantile(self, levels: Array) -> Array:
        return self._quantiles.copy() if np.array_equal(levels, QUANTILES) else self._rebuild().quantile(levels)


def release_predictive(predictive: Predictive, rebuild: Callable[[], Predictive]) -> Predictive:
    """A proxy that keeps the summaries of a default table, and calls the pure function `rebuild` for anything else."""
    return cast(Predictive, _ReleasedPredictive(predictive, rebuild))


def _get_argument(predictive: Predictive) -> Predictive:
    return predictive
