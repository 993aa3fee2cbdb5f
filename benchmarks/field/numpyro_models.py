"""Separately written NumPyro models of ten of the programs. They share no code with ppl-pfn.

Each takes the columns of `data.csv`, samples the latents under the program's names, and conditions on the rows that
have a target. It returns a function that draws the empty targets, in the order of the file.
"""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax import lax
from jax.nn import logsumexp
from jax.scipy.linalg import block_diag, solve_triangular
from numpyro import deterministic, factor, sample
from scipy.interpolate import BSpline


def observe(distribution, values):
    """Conditions on the values that are not NaN, and returns a sampler of the others."""
    is_observed = np.isfinite(values)
    factor("likelihood", distribution.log_prob(np.where(is_observed, values, 1.0))[is_observed].sum())
    return lambda: sample("replicate", distribution)[~is_observed]


def sample_effects(name, count, loc, scale):
    return loc + scale * sample(f"standard {name}", dist.Normal().expand([count]))


def define_nile(data):
    start = sample("start", dist.Normal(1000, 500))
    level_sd, noise_sd = sample("level_sd", dist.HalfNormal(100)), sample("noise_sd", dist.HalfNormal(300))
    level = start + jnp.cumsum(sample_effects("steps", len(data["year"]), 0, level_sd))
    return observe(dist.Normal(level, noise_sd), data["volume"])


def define_sunspots(data):
    mu, phi = sample("mu", dist.Normal(3, 2)), sample("phi", dist.Normal().expand([3]))
    noise = dist.StudentT(sample("nu", dist.Gamma(2, 0.1)), 0, sample("sigma", dist.HalfNormal(1)))
    is_observed = np.isfinite(data["sunspots"])
    past = jnp.concatenate([jnp.zeros(9), np.log1p(data["sunspots"][is_observed]) - mu])
    factor("likelihood", noise.log_prob(past[9:] - phi @ jnp.stack([past[8:-1], past[7:-2], past[:-9]])).sum())

    def draw_targets():
        path = list(past[-9:])
        for error in sample("errors", noise.expand([int(sum(~is_observed))])):
            path.append(phi[0] * path[-1] + phi[1] * path[-2] + phi[2] * path[-9] + error)
        return jnp.expm1(mu + jnp.stack(path[9:]))

    return draw_targets


def define_carbon(data):
    """A Kalman filter gives the likelihood, and the dense covariance of all weeks gives the predictions."""
    start, start_slope = sample("start", dist.Normal(315, 5)), sample("start_slope", dist.Normal(0, 0.05))
    level_sd, slope_sd = sample("level_sd", dist.HalfNormal(0.3)), sample("slope_sd", dist.HalfNormal(0.005))
    noise_sd, season = sample("noise_sd", dist.HalfNormal(0.5)), sample("season", dist.Normal(0, 3).expand([4]))
    angle = 2 * np.pi * (pd.to_datetime(data["week"]) - pd.Timestamp("1958-01-01")).days.to_numpy() / 365.25
    harmonics = np.stack([np.sin(angle), np.cos(angle), np.sin(2 * angle), np.cos(2 * angle)])
    weeks, is_observed = np.arange(1, len(angle) + 1), np.isfinite(data["co2"])
    mean = start + start_slope * weeks + season @ harmonics
    residuals = np.nan_to_num(data["co2"]) - mean

    def filter_row(state, row):
        (level, slope, level_variance, covariance, slope_variance), (residual, weight) = state, row
        level, level_variance = level + slope, level_variance + 2 * covariance + slope_variance + level_sd**2
        covariance, slope_variance = covariance + slope_variance, slope_variance + slope_sd**2
        variance, error = level_variance + noise_sd**2, residual - level
        level_gain, slope_gain = weight * level_variance / variance, weight * covariance / variance
        means = level + level_gain * error, slope + slope_gain * error
        variances = level_variance * (1 - level_gain), covariance * (1 - level_gain)
        state = *means, *variances, slope_variance - slope_gain * covariance
        return state, -0.5 * weight * (error**2 / variance + jnp.log(variance))

    factor("likelihood", lax.scan(filter_row, (0.0,) * 5, (residuals, is_observed * 1.0))[1].sum())

    def draw_targets():
        ramps = np.maximum(weeks[:, None] - weeks, 0.0)
        covariance = level_sd**2 * np.minimum.outer(weeks, weeks) + slope_sd**2 * (ramps @ ramps.T)
        covariance += noise_sd**2 * np.eye(len(weeks))
        cross = covariance[is_observed][:, ~is_observed]
        gains = jnp.linalg.solve(covariance[is_observed][:, is_observed], cross)
        variances = jnp.diag(covariance)[~is_observed] - (gains * cross).sum(axis=0)
        return sample("replicate", dist.Normal(mean[~is_observed] + residuals[is_observed] @ gains, variances**0.5))

    return draw_targets


def define_theophylline(data):
    """The equations' closed form."""
    typical = sample("typical", dist.Normal(np.array([0.5, -2.5, -0.7]), 0.5))
    spread, subject = sample("spread", dist.HalfNormal(0.5).expand([3])), pd.factorize(data["subject"])[0]
    absorption, elimination, volume = (
        jnp.exp(sample_effects(index, subject.max() + 1, typical[index], spread[index]))[subject] for index in range(3)
    )
    decay = jnp.exp(-elimination * data["hours"]) - jnp.exp(-absorption * data["hours"])
    mean = data["dose"] * absorption / (absorption - elimination) * decay / volume
    return observe(dist.Normal(mean, sample("sigma", dist.HalfNormal(1))), data["conc"])


def define_influenza(data):
    """The classical Runge-Kutta method, with ten steps a day."""
    beta = sample("beta", dist.TruncatedNormal(2, 1, low=0))
    gamma = sample("gamma", dist.TruncatedNormal(0.4, 0.5, low=0))
    deterministic("R0", beta / gamma)

    def compute_change(state):
        infections = beta * state[0] * state[1] / 763
        return 0.1 * jnp.stack([-infections, infections - gamma * state[1]])

    def take_step(state, _):
        first = compute_change(state)
        second = compute_change(state + first / 2)
        third = compute_change(state + second / 2)
        state += (first + 2 * second + 2 * third + compute_change(state + third)) / 6
        return state, state[1]

    infected = lax.scan(take_step, jnp.array([762.0, 1.0]), length=10 * data["day"].max())[1][10 * data["day"] - 1]
    return observe(dist.NegativeBinomial2(infected, 1 / sample("dispersion", dist.Exponential(5))), data["in_bed"])


def define_ozone(data):
    """The missing values of `solar` are sampled."""
    steps = sample_effects("steps", 8, 0, sample("roughness", dist.HalfNormal(0.5)))
    curve = deterministic("curve", sample("start", dist.Normal(3, 2)) + jnp.cumsum(steps))
    solar_mean = sample("solar_mean", dist.Normal(200, 100))
    solar_mean += sample("solar_per_degree", dist.Normal(0, 10)) * (data["temp"] - 78)
    solar_sd, is_missing = sample("solar_sd", dist.HalfNormal(100)), np.isnan(data["solar"])
    sample("solar", dist.Normal(solar_mean[~is_missing], solar_sd), obs=data["solar"][~is_missing])
    imputed = sample_effects("solar", int(is_missing.sum()), solar_mean[is_missing], solar_sd)
    solar = jnp.asarray(data["solar"]).at[is_missing].set(imputed)
    mean = BSpline.design_matrix(data["temp"], 55 + 9.0 * np.arange(-3, 9), 3).toarray() @ curve
    mean += sample("per_mph", dist.Normal(0, 0.2)) * data["wind"] + sample("per_langley", dist.Normal(0, 0.01)) * solar
    return observe(dist.LogNormal(mean, sample("sigma", dist.HalfNormal(1))), data["ozone"])


def define_investment(data):
    """The file is a (year, firm) table, whose last two years are empty."""
    value, capital, invest = (np.log(data[name]).reshape(20, 11) for name in ["value", "capital", "invest"])
    population = dist.Normal(sample("typical", dist.Normal(0, 5)), sample("spread", dist.HalfNormal(1)))
    elasticity = sample("elasticity", dist.Normal().expand([2]))
    trend = sample("base", population.expand([11])) + elasticity[0] * value + elasticity[1] * capital
    rho, noise = sample("rho", dist.Uniform(-1, 1)), dist.Normal(0, sample("sigma", dist.HalfNormal(1)))
    errors = jnp.concatenate([jnp.zeros((1, 11)), invest[:18] - trend[:18]])
    factor("likelihood", noise.log_prob(errors[1:] - rho * errors[:-1]).sum())

    def draw_targets():
        shocks = sample("shocks", noise.expand([2, 11]))
        first = rho * errors[-1] + shocks[0]
        return jnp.exp(trend[18:] + jnp.stack([first, rho * first + shocks[1]])).ravel()

    return draw_targets


def define_geyser(data):
    minutes = sample("minutes", dist.ImproperUniform(dist.constraints.ordered_vector, (), (2,)))
    factor("prior", dist.Normal(70, 20).log_prob(minutes).sum())
    spread, to_long = sample("spread", dist.HalfNormal(15).expand([2])), sample("to_long", dist.Beta(1, 1).expand([2]))
    transition, is_observed = jnp.stack([1 - to_long, to_long], axis=1), np.isfinite(data["waiting"])

    def filter_row(probabilities, log_densities):
        log_joint = jnp.log(probabilities @ transition) + log_densities
        return jnp.exp(log_joint - logsumexp(log_joint)), logsumexp(log_joint)

    log_densities = dist.Normal(minutes, spread).log_prob(data["waiting"][is_observed, None])
    last, log_rows = lax.scan(filter_row, jnp.array([1.0, 0.0]), log_densities)
    factor("likelihood", log_rows.sum())

    def draw_targets():
        ahead = [last @ jnp.linalg.matrix_power(transition, step + 1) for step in range(sum(~is_observed))]
        states = sample("states", dist.Categorical(jnp.stack(ahead)))
        return sample("replicate", dist.Normal(minutes[states], spread[states]))

    return draw_targets


def define_vans(data):
    steps = sample_effects("steps", len(data["law"]), 0, sample("level_sd", dist.HalfNormal(0.1)))
    log_rate = sample("start", dist.Normal(2, 1)) + jnp.cumsum(steps)
    log_rate += sample("season", dist.ZeroSumNormal(0.2, (12,)))[data["month"] - 1]
    log_rate += sample("law_effect", dist.Normal(0, 0.5)) * data["law"]
    return observe(dist.Poisson(jnp.exp(log_rate)), data["killed"])


def define_chicks(data):
    """The coefficients, with each diet's GP at the distinct days, are Gaussian and are integrated out."""
    (day_index, days), chick = pd.factorize(data["day"]), pd.factorize(data["chick"])[0]
    lengthscale, amplitude = sample("lengthscale", dist.LogNormal(2.5, 0.5)), sample("amplitude", dist.HalfNormal(0.3))
    spread, sigma = sample("spread", dist.HalfNormal(0.05)), sample("sigma", dist.HalfNormal(0.3))
    distances = np.sqrt(5) * abs(days[:, None] - days) / lengthscale
    kernel = (1 + distances + distances**2 / 3) * jnp.exp(-distances) + 1e-9 * np.eye(len(days))
    curve_factors = [amplitude * jnp.linalg.cholesky(kernel)] * 4
    prior_factor = block_diag(np.diag([1, 0.2]), spread * np.eye(chick.max() + 1), *curve_factors)
    slopes = np.eye(chick.max() + 1)[chick] * data["day"][:, None]
    curves = np.eye(4 * len(days))[(data["diet"] - 1) * len(days) + day_index]
    design, is_observed = (
        np.column_stack([np.ones(len(chick)), data["day"], slopes, curves]),
        np.isfinite(data["grams"]),
    )
    observed, residuals = design[is_observed], np.log(data["grams"][is_observed]) - 4
    precision = prior_factor.T @ (observed.T @ observed) @ prior_factor / sigma**2 + np.eye(len(prior_factor))
    root = jnp.linalg.cholesky(precision)
    projection = solve_triangular(root, prior_factor.T @ (observed.T @ residuals) / sigma**2, lower=True)
    log_determinant = jnp.log(jnp.diag(root)).sum() + len(residuals) * jnp.log(sigma)
    factor("likelihood", 0.5 * (projection @ projection - residuals @ residuals / sigma**2) - log_determinant)

    def draw_targets():
        coefficients = prior_factor @ solve_triangular(root.T, sample_effects("weights", len(root), projection, 1))
        return sample("replicate", dist.LogNormal(4 + design[~is_observed] @ coefficients, sigma))

    return draw_targets


MODELS = {name.removeprefix("define_"): model for name, model in globals().items() if name.startswith("define_")}
