"""Programs of series, and their log likelihoods as plain loops."""

import numpy as np
from scipy import stats

import ppl_pfn


def build_model(prior, row):
    """Each of `prior` and `row` holds statements, separated by semicolons."""
    prior_lines, row_lines = ([line.strip() for line in text.split(";") if line] for text in (prior, row))
    names = ", ".join(line.split()[0].split("[")[0] for line in prior_lines)
    lines = ["def latent_prior():", *(f"    {line}" for line in prior_lines), f"    return {names}"]
    lines += [f"def sample_single_example({names}):", *(f"    {line}" for line in row_lines)]
    return ppl_pfn.Model("\n".join(lines) + "\n")


def build_inputs(row_count, seed=0):
    rng = np.random.default_rng(seed)
    return {"x": rng.normal(size=row_count), "g": rng.choice(list("abc"), row_count)}


def find_previous(values, initial, lag=1, levels=None):
    """Of the row after `values`."""
    earlier = [v for index, v in enumerate(values) if levels is None or levels[index] == levels[len(values)]]
    return earlier[-lag] if len(earlier) >= lag else initial


def compute_arma(latents, data):
    errors = []
    for t, y in enumerate(data["y"]):
        mean = latents["phi"] * find_previous(data["y"][:t], latents["start"], 2)
        errors.append(y - mean - latents["theta"] @ [find_previous(errors, 0), find_previous(errors, 0, 52)])
    return stats.norm.logpdf(errors)


def compute_innovations(latents, data):
    errors = []
    for y in data["y"]:
        errors.append(np.log(y) - 1 - latents["theta"] * find_previous(errors, 0))
    return stats.norm.logpdf(errors, 0, 0.5) - np.log(data["y"])


def compute_egarch(latents, data):
    logs, scores = [], []
    for y in data["y"]:
        logs.append(latents["a"] * abs(find_previous(scores, 0)) + latents["b"] * find_previous(logs, 0.3))
        scores.append(y / np.exp(logs[-1] / 2))
    return stats.t.logpdf(data["y"], 6, 0, np.exp(np.array(logs) / 2))


def compute_panel(latents, data, is_mixed=False):
    errors = []
    for y, g in zip(data["y"], data["g"], strict=True):
        past = find_previous(errors, 0, 1, data["g"]) + is_mixed * 0.5 * find_previous(errors, 0, 2)
        errors.append(y - latents["a"]["abc".index(g)] - latents["theta"] * past)
    return stats.norm.logpdf(errors)


def compute_holt(latents, data):
    (level, trend), errors = latents["start"], []
    for y in data["y"]:
        errors.append(y - level - trend)
        level, trend = level + trend + latents["alpha"] * errors[-1], trend + 0.1 * latents["alpha"] * errors[-1]
    return stats.norm.logpdf(errors)


def compute_adstock(latents, data):
    stocks = []
    for x in data["x"]:
        stocks.append(x + latents["decay"] * find_previous(stocks, 0))
    return stats.poisson.logpmf(data["y"], np.exp(np.tanh(stocks) + 0.01 * np.arange(1, len(stocks) + 1)))


_PANEL = "input g: category; m = a[g] + theta * ({}); y ~ Normal(m, 1); e = y - m; return g, y"
PROGRAMS = {
    "seasonal ARMA": (
        "phi ~ Uniform(0, 0.8); theta[2] ~ Uniform(-0.4, 0.4); start ~ Normal(0, 1)",
        "m = phi * previous(y, start, lag=2) + theta @ [previous(e, 0), previous(e, 0, 52)];"
        "y ~ Normal(m, 1); e = y - m; return y",
        compute_arma,
    ),
    "drawn innovations": (
        "theta ~ Uniform(-0.8, 0.8)",
        "e ~ Normal(0, 0.5); y = exp(1 + e + theta * previous(e, 0)); return y",
        compute_innovations,
    ),
    "EGARCH": (
        "a ~ Uniform(0, 0.3); b ~ Uniform(0, 0.8)",
        "h = a * abs(previous(z, 0)) + b * previous(h, 0.3); y ~ StudentT(6, 0, exp(h / 2)); z = y / exp(h / 2);"
        "return y",
        compute_egarch,
    ),
    "panel": ("a[g] ~ Normal(0, 1); theta ~ Uniform(0, 0.6)", _PANEL.format("previous(e, 0, by=g)"), compute_panel),
    "coupled panel": (
        "a[g] ~ Normal(0, 1); theta ~ Uniform(0, 0.6)",
        _PANEL.format("previous(e, 0, by=g) + 0.5 * previous(e, 0, lag=2)"),
        lambda latents, data: compute_panel(latents, data, is_mixed=True),
    ),
    "vector state": (
        "alpha ~ Beta(4, 4); start[2] ~ Normal(0, 0.5)",
        "p = previous(state, start); y ~ Normal(sum(p), 1); state = [sum(p), p[1]] + [1, 0.1] * alpha * (y - sum(p));"
        "return y",
        compute_holt,
    ),
    "adstock": (
        "decay ~ Beta(3, 3)",
        "input x; t = previous(t, 0) + 1; stock = x + decay * previous(stock, 0);"
        "y ~ Poisson(exp(tanh(stock) + 0.01 * t)); return x, y",
        compute_adstock,
    ),
}
