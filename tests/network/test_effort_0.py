"""The shipped network alone, on programs written for these tests. The samplers at effort 1 are the reference."""

import numpy as np
import pytest

from ppl_pfn.data.binding import bind_data, bind_queries
from ppl_pfn.inference import pipeline
from ppl_pfn.inference.options import Options
from ppl_pfn.targets.posterior import Posterior
from ppl_pfn.training.evaluation import build_reference

RNG = np.random.default_rng(3)
X, G = RNG.uniform(0.2, 4, 60), np.arange(60) % 30
NOISE = RNG.standard_normal(60)
LINE = "a ~ Normal(0, 10); b ~ Normal(0, 10); s ~ HalfNormal(3); return a, b, s"
CASES = {
    "linear": (LINE, "y ~ Normal(a + b * x, s)", 1 + 2 * X + 0.3 * NOISE),
    "nonlinear": (
        "a ~ LogNormal(1, 1); k ~ Gamma(2, 1); s ~ HalfCauchy(1); return a, k, s",
        "y ~ StudentT(4, a * (1 - exp(-k * x)), s)",
        3 * (1 - np.exp(-0.8 * X)) + 0.2 * NOISE,
    ),
    "hierarchical counts": (
        "m ~ Normal(0, 2); t ~ HalfNormal(1); a[g] ~ Normal(m, t); b ~ Normal(0, 1); return t, a, b",
        "y ~ Poisson(exp(a[g] + b * x))",
        RNG.poisson(np.exp(0.5 * NOISE[G] + 0.3 * X)),
    ),
    "ordinal": (
        "raw[3] ~ Normal(0, 3); cuts = sort(raw); b ~ Normal(0, 2); return cuts, b",
        "y ~ OrderedLogistic(b * x, cuts)",
        np.digitize(X + RNG.logistic(size=60), [1, 2, 3.5]),
    ),
    "point mass": (LINE, "z ~ Normal(a + b * x, s); y = max(z, 0)", np.maximum(X - 1.5 + 0.5 * NOISE, 0)),
    "rounded": (LINE, "z ~ Normal(a + b * x, s); y = floor(z)", np.floor(3 * X + 1.5 * NOISE)),
    "mixture": (
        LINE,
        "z ~ Bernoulli(0.3); y ~ Normal(a + b * z, s)",
        np.where(RNG.random(60) < 0.3, 6, 1) + 0.7 * NOISE,
    ),
}
QUERY = {"x": [0.1, 1, 2, 3, 4.5], "g": [0, 1, 2, 5, 99]}


@pytest.fixture
def build_case(parse_model):
    def build(name):
        prior, row, y = CASES[name]
        return parse_model(prior, f"input x; input g: category; {row}; return x, g, y"), {"x": X, "g": G, "y": y}

    return build


def compute_kl(model, data, query, engine):
    observed, queries = bind_data(model.program, data).rows, bind_queries(model.program, query).rows
    return build_reference(model.program, observed, queries, 1).compute_kl(model.program, Options(engine, 0))


@pytest.mark.parametrize("name", CASES)
def test_answer_is_near_the_posterior_predictive(build_case, name):
    assert compute_kl(*build_case(name), QUERY, "pfn") < 0.03


def test_censored_rows_count_as_bounds(parse_model):
    model = parse_model(
        LINE, "input x; input late; y ~ RightCensored(Normal(a + b * x, s), censored=late); return x, late, y"
    )
    y = 1 + 2 * X + NOISE
    data = {"x": X, "late": y > 6, "y": np.minimum(y, 6)}
    assert compute_kl(model, data, {"x": [1.0, 4.0], "late": [0, 0]}, "pfn") < 0.03


def test_no_sampler_or_derivative_runs(build_case, monkeypatch):
    model, data = build_case("nonlinear")
    monkeypatch.delattr(pipeline, "sample_posterior")
    for method in ("compute_value_and_grad", "compute_value_grad_fisher"):
        monkeypatch.delattr(Posterior, method)
    prediction = model.fit(data, effort=0).predict(QUERY)
    assert np.isfinite([prediction.mean, prediction.quantile(0.5), prediction.log_prob(np.ones(5))]).all()
    assert "proposal" in prediction.diagnostics.runs and prediction.diagnostics.network_roles == ("answer",)
    assert not prediction.diagnostics.reliable


@pytest.mark.parametrize("name", ["nonlinear", "hierarchical counts", "ordinal"])
def test_query_does_not_depend_on_the_others(build_case, name):
    model, data = build_case(name)
    together = model.fit(data, effort=0).predict({"x": [1.0, 500.0, 2.0], "g": [99, 3, 98]})
    alone = model.fit(data, effort=0).predict({"x": [1.0], "g": [99]})
    assert alone.cdf(np.array([1.5]))[0] == pytest.approx(together.cdf(np.full(3, 1.5))[0], abs=1e-5)


def test_left_out_row_does_not_see_its_target(build_case):
    model, data = build_case("linear")
    data = {name: values[:6] for name, values in data.items()}
    changed = data | {"y": data["y"] + 50 * (np.arange(6) == 2)}
    first, second = (model.fit(rows, effort=0).leave_one_out().quantile(0.5) for rows in (data, changed))
    assert first[2] == second[2] and first[0] != second[0]


def test_rows_past_the_layers_limit_count_in_the_weights(parse_model):
    model = parse_model("m ~ Normal(0, 5); return m", "y ~ Normal(m, 1); return y")
    y = np.random.default_rng(4).normal(2, 1, 9000)
    prediction = model.fit({"y": np.append(y, np.nan)}, effort=0).predict()
    assert prediction.quantile(0.5)[0] == pytest.approx(y.mean(), abs=0.01)


def test_latents_that_act_only_on_a_modelled_input_are_learned(parse_model):
    rng = np.random.default_rng(0)
    z = rng.random(300) < 0.4
    data = {
        "x": np.where(z, 44, 32) + np.where(z, 1.5, 4) * rng.standard_normal(300),
        "y": 3 + 2 * z + NOISE[G].repeat(5) / 3,
    }
    model = parse_model(
        "p ~ Beta(3, 3); u ~ Normal([30, 45], 5); t[2] ~ LogNormal(1, 0.5); v ~ Normal([3, 5], 1); s ~ HalfNormal(1); "
        "return p, u, t, v, s",
        "z ~ Bernoulli(p); x ~ Normal(u[z], t[z]); y ~ Normal(v[z], s); return x, y",
    )
    assert compute_kl(model, data, {"x": [36, 39, 40, 41, 42]}, "pfn") < 0.01
