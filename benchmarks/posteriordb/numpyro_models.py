"""The references for posteriors that have no draws in posteriordb. They read its data, and share no code with ours.

Each returns the latents that are scored, in the order in which its program returns them.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import factor, sample

from benchmarks.posteriordb.checkout import Fields

type Latents = dict[str, Any]


def _sample_standard(name: str, *shape: int) -> Any:
    return sample(name, dist.Normal().expand(shape))


def accel_splines(data: Fields) -> Latents:
    level = sample("level", dist.StudentT(3, jnp.array([-13.0, 0]), jnp.array([36.0, 10])))
    slope = sample("slope", dist.Normal(0, 1000).expand([2]))
    roughness = sample("roughness", dist.FoldedDistribution(dist.StudentT(3, 0, 36)).expand([2]))
    weights = roughness[:, None] * _sample_standard("raw", 2, 38)
    mean, log_scale = (level + data["Xs"] * slope + data["Zs_1_1"] @ weights.T).T
    sample("y", dist.Normal(mean, jnp.exp(log_scale)), obs=data["Y"])
    return {"level": level, "slope": slope, "roughness": roughness, "weights": weights}


def bym2_offset_only(data: Fields) -> Latents:
    count = int(data["N"])
    intercept, sigma = _sample_standard("intercept"), sample("sigma", dist.HalfNormal(1))
    rho = sample("rho", dist.Beta(0.5, 0.5))
    spatial, local = sample("spatial", dist.ZeroSumNormal(30.0, (count,))), _sample_standard("local", count)
    factor("icar", -0.5 * ((spatial[data["node1"] - 1] - spatial[data["node2"] - 1]) ** 2).sum())
    effect = jnp.sqrt(rho / data["scaling_factor"]) * spatial + jnp.sqrt(1 - rho) * local
    log_rate = np.log(data["E"]) + intercept + sigma * effect
    factor("y", (data["y"] * log_rate - jnp.exp(log_rate)).sum())
    return {"intercept": intercept, "sigma": sigma, "rho": rho, "spatial": spatial, "local": local}


def grsm_latent_reg_irt(data: Fields) -> Latents:
    item_count, items, persons = int(data["I"]), data["ii"] - 1, data["jj"] - 1
    discrimination = sample("discrimination", dist.LogNormal(1, 1).expand([item_count]))
    difficulty = sample("difficulty", dist.ZeroSumNormal(3.0, (item_count,)))
    steps, typical = sample("steps", dist.ZeroSumNormal(3.0, (3,))), sample("typical", dist.StudentT(3))
    ability = sample("ability", dist.Normal(typical).expand([int(data["J"])]))
    skill = discrimination[items] * ability[persons] - difficulty[items]
    logits = np.arange(4)[:, None] * skill - jnp.append(0, steps.cumsum())[:, None]
    factor("y", (jax.nn.log_softmax(logits, axis=0) * (np.arange(4)[:, None] == data["y"])).sum())
    by_item = {"discrimination": discrimination, "difficulty": difficulty}
    return by_item | {"steps": steps, "typical": typical, "ability": ability}


def hierarchical_gp(data: Fields) -> Latents:
    """All effects are integrated out. The panel is balanced, so the regions' means and the rest are independent."""
    shares, regions = np.full((50, 11), np.nan), data["state_region_ind"] - 1
    shares[data["state_ind"] - 1, data["year_ind"] - 1] = data["y"]
    assert np.isfinite(shares).all() and (regions[data["state_ind"] - 1] == data["region_ind"] - 1).all()
    counts, identity = np.bincount(regions), np.eye(11)
    means = np.array([shares[regions == region].mean(axis=0) for region in range(10)])
    scatter = np.einsum("sr,si,sj->rij", np.eye(10)[regions], *[shares - means[regions]] * 2)

    total, fractions = sample("total", dist.Gamma(3, 3)), sample("fractions", dist.Dirichlet(jnp.full(17, 2.0)))
    variances, level = 17 * total * fractions, sample("level", dist.Normal(0.5, 0.5))
    slow, fast = (sample(name, dist.Weibull(scale, 30).expand([2])) for name, scale in (("slow", 8), ("fast", 3)))
    squares = (np.arange(11)[:, None] - np.arange(11)) ** 2
    region_kernel, state_kernel = (
        variances[12 + i] * jnp.exp(-squares / (2 * slow[i] ** 2))
        + variances[14 + i] * jnp.exp(-squares / (2 * fast[i] ** 2))
        for i in range(2)
    )
    within = state_kernel + variances[16] * identity + variances[2:12, None, None]
    quadratic = jnp.trace(jnp.linalg.solve(within, scatter), axis1=1, axis2=2)
    factor("within", -0.5 * ((counts - 1) * jnp.linalg.slogdet(within)[1] + quadratic).sum())
    between = within / counts[:, None, None] + region_kernel + variances[1]
    precisions, residuals = jnp.linalg.inv(between), means - level
    # The swing of each election is shared by the regions, and is integrated out by Woodbury's identity.
    scores, pooled = jnp.einsum("rij,rj->ri", precisions, residuals), precisions.sum(axis=0) + identity / variances[0]
    quadratic = (scores * residuals).sum() - scores.sum(axis=0) @ jnp.linalg.solve(pooled, scores.sum(axis=0))
    log_determinant = jnp.linalg.slogdet(between)[1].sum() + jnp.linalg.slogdet(variances[0] * pooled)[1]
    factor("between", -0.5 * (log_determinant + quadratic))
    return {"scales": jnp.sqrt(variances), "slow": slow, "fast": fast, "level": level}
