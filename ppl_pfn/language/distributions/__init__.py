"""The distributions of the language, by the names that programs and NumPyro give them."""

from ppl_pfn.language.distributions import (
    beta_binomial,
    bounded,
    circular,
    counts,
    discrete,
    location_scale,
    positive,
    skewed,
    trials,
    vector,
)
from ppl_pfn.language.distributions.family import Family, Parameter

__all__ = ["FAMILIES", "Family", "Parameter"]

FAMILIES: dict[str, Family] = {
    family.__name__: family()
    for family in (
        location_scale.Normal,
        location_scale.StudentT,
        location_scale.Cauchy,
        location_scale.Laplace,
        location_scale.Logistic,
        location_scale.Gumbel,
        skewed.SkewNormal,
        skewed.AsymmetricLaplace,
        positive.HalfNormal,
        positive.HalfCauchy,
        positive.HalfStudentT,
        positive.LogNormal,
        positive.Exponential,
        positive.Gamma,
        positive.InverseGamma,
        positive.Weibull,
        skewed.Pareto,
        circular.VonMises,
        bounded.Uniform,
        bounded.Beta,
        bounded.TruncatedNormal,
        discrete.Bernoulli,
        discrete.Binomial,
        beta_binomial.BetaBinomial,
        discrete.Categorical,
        discrete.DiscreteUniform,
        counts.Poisson,
        counts.NegativeBinomial2,
        trials.Geometric,
        discrete.OrderedLogistic,
        trials.Multinomial,
        vector.Dirichlet,
        vector.MultivariateNormal,
    )
}
