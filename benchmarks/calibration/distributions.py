"""What SciPy lacks, with the interface of its frozen distributions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from benchmarks.calibration.integration import compute_log_prob


@dataclass(frozen=True)
class Mixture:
    weights: Sequence[Any]
    components: Sequence[Any]

    def logpdf(self, values: np.ndarray) -> np.ndarray:
        """Of a mixture of counts, the log probability."""
        terms = (np.log(w) + compute_log_prob(c, values) for w, c in zip(self.weights, self.components, strict=True))
        return np.logaddexp.reduce(np.broadcast_arrays(*terms))

    def cdf(self, values: np.ndarray) -> np.ndarray:
        return sum(w * c.cdf(values) for w, c in zip(self.weights, self.components, strict=True))

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> np.ndarray:
        draws, total = 0, 0
        for weight, component in zip(self.weights, self.components, strict=True):
            total = total + weight
            is_chosen = random_state.random(size) * total <= weight
            draws = np.where(is_chosen, component.rvs(size=size, random_state=random_state), draws)
        return draws


@dataclass(frozen=True)
class Increasing:
    """An increasing function of a draw of `base`."""

    base: Any
    forward: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[np.ndarray], np.ndarray]
    inverse_derivative: Callable[[np.ndarray], np.ndarray]

    def logpdf(self, values: np.ndarray) -> np.ndarray:
        return self.base.logpdf(self.inverse(values)) + np.log(self.inverse_derivative(values))

    def cdf(self, values: np.ndarray) -> np.ndarray:
        return self.base.cdf(self.inverse(values))

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> np.ndarray:
        return self.forward(self.base.rvs(size=size, random_state=random_state))


@dataclass(frozen=True)
class Negated:
    base: Any

    def logpdf(self, values: np.ndarray) -> np.ndarray:
        return self.base.logpdf(-values)

    def cdf(self, values: np.ndarray) -> np.ndarray:
        return self.base.sf(-values)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> np.ndarray:
        return -self.base.rvs(size=size, random_state=random_state)


@dataclass(frozen=True)
class BoundedCount:
    """A distribution on 0 to `highest`."""

    logpdf: Callable[[np.ndarray], np.ndarray]
    highest: int

    def _accumulate(self) -> np.ndarray:
        return np.exp(self.logpdf(np.arange(self.highest + 1.0)[:, None, None])).cumsum(axis=0)

    def cdf(self, values: np.ndarray) -> np.ndarray:
        indices = np.floor(values).astype(int).clip(-1, self.highest)
        return np.where(indices < 0, 0.0, np.take_along_axis(self._accumulate(), indices, axis=0))

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> np.ndarray:
        return (self._accumulate()[:-1] < random_state.random(size)).sum(axis=0)


def make_classes(probabilities: Sequence[np.ndarray]) -> BoundedCount:
    def compute_log_probability(values: np.ndarray) -> np.ndarray:
        return np.log(sum((values == index) * probability for index, probability in enumerate(probabilities)))

    return BoundedCount(compute_log_probability, len(probabilities) - 1)


def make_beta_binomial(total: np.ndarray, p: np.ndarray, q: np.ndarray, size: np.ndarray) -> BoundedCount:
    """`q` is 1 - p, unrounded. At a `size` of 1e8 it is a binomial to six digits, and `betaln` still has seven."""
    a, b = (np.maximum(fraction * np.clip(size, 1e-100, 1e8), 1e-300) for fraction in (p, q))

    def compute_log_probability(k: np.ndarray) -> np.ndarray:
        log_prob = np.log(special.binom(total, k)) + special.betaln(k + a, (total - k) + b) - special.betaln(a, b)
        return np.where(k <= total, log_prob, -np.inf)

    return BoundedCount(compute_log_probability, int(np.max(total)))
