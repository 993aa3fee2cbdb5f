"""A scalar latent: its statement in a program, and the same prior in SciPy."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special, stats

from benchmarks.calibration.case import choose, round_digits

MAX_LOG = 640.0

_SCIPY_PRIORS = {
    "Normal": stats.norm,
    "Cauchy": stats.cauchy,
    "Laplace": stats.laplace,
    "StudentT": stats.t,
    "HalfNormal": lambda scale: stats.halfnorm(0, scale),
    "HalfCauchy": lambda scale: stats.halfcauchy(0, scale),
    "Exponential": lambda rate: stats.expon(0, 1 / rate),
    "LogNormal": lambda loc, scale: stats.lognorm(scale, 0, np.exp(loc)),
    "Gamma": lambda shape, rate: stats.gamma(shape, 0, 1 / rate),
    "InverseGamma": lambda shape, rate: stats.invgamma(shape, 0, rate),
    "Uniform": lambda low, high: stats.uniform(low, high - low),
    "Beta": stats.beta,
    "Bernoulli": stats.bernoulli,
    "DiscreteUniform": lambda low, high: stats.randint(low, high + 1),
}


@dataclass(frozen=True)
class Prior:
    """Integrators work on its *coordinate*: the value, or its logarithm or logit where it is bounded."""

    name: str
    text: str
    distribution: Any
    search_range: tuple[float, float] | None = None  # values that a grid must cover, whatever the prior says
    cell_count: int | None = None  # of a grid, where the likelihood has narrow modes

    def __str__(self) -> str:
        return f"{self.name} ~ {self.text}"

    def cover(self, low: float, high: float, cell_count: int | None = None) -> Self:
        return replace(self, search_range=(low, high), cell_count=cell_count)

    @property
    def is_discrete(self) -> bool:
        return hasattr(self.distribution.dist, "pmf")

    def compute_coordinate(self, value: np.ndarray) -> np.ndarray:
        low, high = self.distribution.support()
        if np.isinf(low):
            return value
        value = np.clip(value, low, high)
        if np.isinf(high):
            return np.log(value).clip(-MAX_LOG, MAX_LOG)
        return special.logit((value - low) / (high - low)).clip(-30, 30)

    def compute_value(self, coordinate: np.ndarray) -> np.ndarray:
        low, high = self.distribution.support()
        if np.isinf(low):
            return coordinate
        return np.exp(coordinate) if np.isinf(high) else low + (high - low) * special.expit(coordinate)

    def compute_log_density(self, coordinate: np.ndarray) -> np.ndarray:
        low, high = self.distribution.support()
        log_density = self.distribution.logpdf(self.compute_value(coordinate))
        if np.isinf(high):
            return log_density if np.isinf(low) else log_density + coordinate
        return log_density + np.log(high - low) + special.log_expit(coordinate) + special.log_expit(-coordinate)


def make_prior(name: str, family: str, *parameters: float) -> Prior:
    parameters = tuple(map(round_digits, parameters))
    return Prior(name, f"{family}({', '.join(f'{p:g}' for p in parameters)})", _SCIPY_PRIORS[family](*parameters))


def draw_scale_prior(rng: np.random.Generator, name: str, typical: float) -> Prior:
    """A prior for a positive number, under which `typical` is plausible."""
    size = typical * choose(rng, 1, 2, 5, 20)
    family, *parameters = choose(
        rng,
        ("HalfNormal", size),
        ("HalfCauchy", size),
        ("Exponential", 1 / size),
        ("LogNormal", np.log(typical) + rng.normal(0, 0.5), 1),
        ("Gamma", 2, 2 / size),
        ("Uniform", 0, 5 * size),
    )
    return make_prior(name, family, *parameters).cover(typical / 30, typical * 30)


def draw_location_prior(rng: np.random.Generator, name: str, scale: float) -> Prior:
    family, *shape = choose(rng, ["Normal"], ["Normal"], ["Normal"], ["StudentT", 3], ["Laplace"], ["Cauchy"])
    return make_prior(name, family, *shape, 0, scale)
