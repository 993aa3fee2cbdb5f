import numpy as np
import pytest
from scipy import special, stats

import ppl_pfn
from ppl_pfn.predictive.loo import find_unreliable_weights
from ppl_pfn.samplers.weights import compute_kish_ess


def refit_divergences(program, data, kl_from, rows):
    """Of leave-one-out predictions from long fits that never saw the row."""
    columns, prediction = {name: np.array(column) for name, column in data.items()}, program.fit(data).predict()

    class Row:
        def __init__(self, row):
            self.row = row

        def __len__(self):
            return 1

        def cdf(self, edges):
            return prediction.cdf(np.tile(edges, (len(prediction), 1)))[self.row, None]

    divergences = []
    for row in rows:
        fit = program.fit({name: np.delete(column, row) for name, column in columns.items()}, effort=2, seed=1)
        divergences.append(kl_from(Row(row), fit.predict({name: column[[row]] for name, column in columns.items()})))
    return np.array(divergences), prediction


def test_it_equals_refits_with_an_outlier_of_high_leverage(line, line_data, kl_from):
    data = {"x": np.append(line_data["x"], 9), "y": np.append(line_data["y"], 10)}
    divergences, prediction = refit_divergences(line, data, kl_from, range(16))
    assert divergences.max() < 0.01
    assert 1 <= prediction.diagnostics.refits < 8


def test_levels_with_one_row(groups, groups_data, kl_from):
    divergences, prediction = refit_divergences(groups, groups_data, kl_from, [0, 1, 2, 3, 5, 20, 38])
    assert divergences.max() < 0.01
    assert prediction.diagnostics.refits < 5


def test_counts_with_group_effects(model, groups_data, kl_from):
    program = model(
        "m ~ Normal(0, 3); tau ~ HalfNormal(2); a[g] ~ Normal(m, tau); return a",
        "input g: category; y ~ Poisson(exp(a[g])); return g, y",
    )
    data = groups_data | {"y": np.round(np.exp(1 + groups_data["y"] / 2))}
    assert refit_divergences(program, data, kl_from, [0, 2, 3, 20, 38])[0].max() < 0.015


@pytest.mark.parametrize("effort", [0, "auto"])
@pytest.mark.parametrize("shift", [0.7, 30])
def test_a_row_s_own_target_does_not_leak(line, line_data, effort, shift):
    moved = line_data | {"y": line_data["y"] + shift * (np.arange(15) == 4)}
    before, after = (line.fit(data, effort=effort).predict() for data in (line_data, moved))
    assert after.mean[4] == pytest.approx(before.mean[4], abs=0.06 * before.sd[4])
    assert after.sd[4] == pytest.approx(before.sd[4], rel=0.06)


def test_empty_targets_are_the_queries(line, line_data):
    data = {"x": np.append(line_data["x"], 2.5), "y": np.append(line_data["y"], np.nan)}
    assert np.array_equal(line.fit(data).predict().mean, line.fit(line_data).predict({"x": [2.5]}).mean)


def test_it_leaves_later_queries_as_they_were(model):
    program, query = model("a ~ Normal(0, 2); return a", "y ~ Normal(a, 0.5); return y"), {"row": [0]}
    used, fresh = (program.fit({"y": [1.0, 0, 1, 1, 0, 1]}) for _ in range(2))
    used.leave_one_out()
    assert used.predict(query).mean == fresh.predict(query).mean


def test_beta_binomial_levels_need_no_refit(model):
    program = model("p[g] ~ Beta(1, 3); return p", "input g: category; input n; k ~ Binomial(n, p[g]); return g, n, k")
    rng, levels = np.random.default_rng(0), np.repeat(np.arange(30), np.arange(30) % 3 + 1)
    trials = rng.choice([5, 80, 400], len(levels))
    successes = rng.binomial(trials, rng.beta(1, 3, 30)[levels])
    other_successes, other_trials = (np.bincount(levels, column)[levels] - column for column in (successes, trials))
    exact = stats.betabinom(trials, 1 + other_successes, 3 + other_trials - other_successes)
    prediction = program.fit({"g": levels, "n": trials, "k": successes}).leave_one_out()
    assert prediction.diagnostics.refits == 0
    assert (prediction.mean - exact.mean()) / exact.std() == pytest.approx(0, abs=0.12)
    assert prediction.sd == pytest.approx(exact.std(), rel=0.12)
    assert prediction.log_prob(successes) == pytest.approx(exact.logpmf(successes), abs=0.25)
    assert prediction.log_prob(successes).sum() == pytest.approx(exact.logpmf(successes).sum(), abs=1.5)


def test_a_rate_for_each_row_under_a_shared_scale(model):
    program = model(
        "b ~ Gamma(2, 20); r[g] ~ Gamma(3, b); return b, r", "input g: category; y ~ Poisson(r[g]); return g, y"
    )
    rng, rates = np.random.default_rng(0), np.geomspace(0.002, 1, 600)[:, None]
    y = rng.poisson(rng.gamma(3, 30, 40))
    terms = stats.nbinom(3, rates / (1 + rates)).logpmf(y)
    weights = special.softmax(stats.gamma(3, scale=1 / 20).logpdf(rates) + terms.sum(axis=1, keepdims=True) - terms, 0)
    prediction = program.fit({"g": np.arange(40), "y": y}).leave_one_out()
    assert prediction.diagnostics.refits == 0
    assert prediction.mean == pytest.approx((weights * 3 / rates).sum(axis=0), rel=0.05)
    assert prediction.log_prob(y) == pytest.approx(special.logsumexp(terms, b=weights, axis=0), abs=0.12)


def test_two_latents_for_each_row(model):
    program = model(
        "v[g] ~ InverseGamma(4, 3); m[g] ~ Normal(0, 3 * sqrt(v)); return v, m",
        "input g: category; y ~ Normal(m[g], sqrt(v[g])); return g, y",
    )
    exact = stats.t(8, 0, np.sqrt(0.75 * 10))
    y = exact.rvs(12, random_state=0)
    prediction = program.fit({"g": np.arange(12), "y": y}).leave_one_out()
    assert prediction.diagnostics.refits == 0
    assert prediction.cdf(y) == pytest.approx(exact.cdf(y), abs=0.04)
    assert prediction.log_prob(y) == pytest.approx(exact.logpdf(y), abs=0.15)


@pytest.mark.parametrize("outlier", [6, 400])
def test_the_score_of_an_outlier(model, outlier):
    program = model(
        "v ~ InverseGamma(2, 1); m ~ Normal(0, sqrt(4 * v)); return v, m", "y ~ Normal(m, sqrt(v)); return y"
    )
    y = np.append(np.random.default_rng(0).normal(size=24), outlier)
    means = (y.sum() - y) / 24.25
    rates = 1 + (y @ y - y**2 - 24.25 * means**2) / 2
    expected = stats.t(28, means, np.sqrt(rates / 14 * 25.25 / 24.25)).logpdf(y)
    assert ppl_pfn.compare([program.fit({"y": y})]).pointwise[0] == pytest.approx(expected, abs=0.3)


def test_the_score_of_an_outlying_count(model):
    program, y = model("r ~ Gamma(2, 1); return r", "y ~ Poisson(r); return y"), np.array([2, 0, 3, 1, 2, 4, 1, 150])
    expected = stats.nbinom(2 + y.sum() - y, 8 / 9).logpmf(y)
    assert ppl_pfn.compare([program.fit({"y": y})]).pointwise[0] == pytest.approx(expected, rel=0.01, abs=0.15)


def test_heavy_tailed_weights_fail_by_pareto_k_although_their_ess_is_high():
    levels = (np.arange(4000) + 0.5) / 4000
    heavy, light = (np.log1p(0.01 * levels**-0.95), np.log1p(0.8 * levels**-0.4))
    assert compute_kish_ess(heavy) > 0.25 * 4000
    assert find_unreliable_weights(np.stack([heavy, light])).tolist() == [True, False]


def test_an_indicator_for_each_row(model):
    program = model("z[g] ~ Bernoulli(0.3); return z", "input g: category; y ~ Normal(8 * z[g], 1); return g, y")
    y = np.array([0.2, 8.3, -1.0, 7.1, 0.5, 0.9])
    prediction = program.fit({"g": np.arange(6), "y": y}).leave_one_out()
    assert prediction.mean == pytest.approx(2.4, abs=0.2)
    assert prediction.log_prob(y) == pytest.approx(
        np.log(0.3 * stats.norm(8).pdf(y) + 0.7 * stats.norm.pdf(y)), abs=0.1
    )


def test_the_rows_beside_a_sharp_change_point(model):
    program = model("c ~ Uniform(0, 20); return c", "input t; y ~ Normal(10 if t > c else 0, 1); return t, y")
    t = np.arange(20.0)
    prediction = program.fit({"t": t, "y": 10.0 * (t > 7)}).leave_one_out()
    assert prediction.mean == pytest.approx([0] * 7 + [5, 5] + [10] * 11, abs=0.6)
    assert prediction.diagnostics.refits == 2
