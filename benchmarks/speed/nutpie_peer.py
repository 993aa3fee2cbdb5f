"""The models in PyMC, which nutpie compiles once and then samples on any data set."""

from typing import Any

import nutpie
import pymc as pm
from pytensor.tensor import TensorVariable as Data

from benchmarks.speed.common import COUNTIES, Budget, Columns, Draws, Timed, time_call


def linear(school: Data, iq: Data, age: Data, y: Data) -> None:
    intercept = pm.Normal("intercept", 80, 50)
    b_school = pm.Normal("b_school", 0, 20)
    b_iq = pm.Normal("b_iq", 0, 2)
    b_age = pm.Normal("b_age", 0, 2)
    sigma = pm.HalfCauchy("sigma", 10)
    pm.Normal("target", intercept + b_school * school + b_iq * (iq - 100) + b_age * (age - 25), sigma, observed=y)


def logistic(distance: Data, arsenic: Data, y: Data) -> None:
    intercept = pm.Normal("intercept", 0, 2.5)
    b_distance = pm.Normal("b_distance", 0, 2.5)
    b_arsenic = pm.Normal("b_arsenic", 0, 2.5)
    b_both = pm.Normal("b_both", 0, 1)
    logits = intercept + b_distance * distance + b_arsenic * arsenic + b_both * distance * arsenic
    pm.Bernoulli("target", logit_p=logits, observed=y)


def counts(before: Data, treated: Data, exposure: Data, y: Data) -> None:
    intercept = pm.Normal("intercept", 0, 5)
    b_before = pm.Normal("b_before", 0, 2.5)
    b_treated = pm.Normal("b_treated", 0, 2.5)
    concentration = pm.Exponential("concentration", 0.5)
    mean = exposure * pm.math.exp(intercept + b_before * before + b_treated * treated)
    pm.NegativeBinomial("target", mu=mean, alpha=concentration, observed=y)


def robust(x: Data, y: Data) -> None:
    intercept = pm.Normal("intercept", 0, 10)
    slope = pm.Normal("slope", 0, 10)
    sigma = pm.HalfNormal("sigma", 2)
    df = pm.Gamma("df", 2, 0.1)
    pm.StudentT("target", nu=df, mu=intercept + slope * x, sigma=sigma, observed=y)


def nonlinear(dose: Data, y: Data) -> None:
    top = pm.LogNormal("top", 5, 1)
    half = pm.LogNormal("half", -2, 1.5)
    sigma = pm.HalfNormal("sigma", 25)
    pm.Normal("target", top * dose / (half + dose), sigma, observed=y)


def hierarchical(county: Data, floor: Data, y: Data) -> None:
    mu = pm.Normal("mu", 0, 10)
    tau = pm.HalfNormal("tau", 1)
    a = pm.Deterministic("a", mu + tau * pm.Normal("offset", 0, 1, shape=COUNTIES))
    b = pm.Normal("b", 0, 10)
    sigma = pm.HalfNormal("sigma", 1)
    pm.Normal("target", a[county] + b * floor, sigma, observed=y)


def mixture(x: Data, y: Data) -> None:
    share = pm.Beta("share", 2, 2)
    intercept = pm.Normal("intercept", [-2, 2], 1)
    slope = pm.Normal("slope", 0, 1, shape=2)
    sigma = pm.HalfNormal("sigma", 1)
    pm.NormalMixture("target", pm.math.stack([1 - share, share]), intercept + slope * x[:, None], sigma, observed=y)


def heteroscedastic(x: Data, y: Data) -> None:
    b = pm.Normal("b", 0, 5, shape=3)
    c = pm.Normal("c", 0, 1, shape=2)
    pm.Normal("target", b[0] + b[1] * x + b[2] * x**2, pm.math.exp(c[0] + c[1] * x), observed=y)


class Runner:
    def __init__(self, name: str) -> None:
        self._model = globals()[name]
        self._compiled: Any = None

    def sample(self, data: Columns, budget: Budget, seed: int) -> Timed[Draws]:
        return time_call(lambda: self._sample(data, budget, seed))

    first_sample = sample  # the first call compiles

    def _sample(self, data: Columns, budget: Budget, seed: int) -> Draws:
        if self._compiled is None:
            with pm.Model() as model:
                self._model(**{name: pm.Data(name, values) for name, values in data.items()})
            self._compiled = nutpie.compile_pymc_model(model)
        trace = nutpie.sample(
            self._compiled.with_data(**data),
            chains=budget.chains,
            tune=budget.warmup,
            draws=budget.draws,
            seed=seed + 1,
            save_warmup=False,
            progress_bar=False,
        )
        return {name: draws.to_numpy().reshape(-1, *draws.shape[2:]) for name, draws in trace.posterior.items()}
