import numpy as np
import pytest
from scipy import stats

import ppl_pfn

HIERARCHY = """
def latent_prior():
    mu ~ Normal(0, 2)
    tau ~ HalfNormal(1)
    a[county] ~ Normal(mu, tau)
    z[county] ~ Normal(0, 1)
    return mu, tau, a, z

def sample_single_example(a, z, tau):
    input county: category
    y ~ Normal(a[county] + tau * z[county], 0.5)
    return county, y
"""
SURVIVAL = """
def latent_prior():
    rate ~ Gamma(2, 2)
    return rate

def sample_single_example(rate):
    input stopped
    time ~ RightCensored(Exponential(rate), censored=stopped)
    return stopped, time
"""


def test_p_values_match_the_conjugate_ones(line_fit, exact_line):
    check = ppl_pfn.check_predictive(line_fit, statistics={"last": lambda y: y[-1], "total": np.sum}, draws=4000)
    mean, covariance = exact_line.weights()
    weights = np.array([np.eye(20)[-1], np.ones(20)])
    design = weights @ exact_line.design
    sd = np.sqrt(np.diag(design @ covariance @ design.T) + 0.25 * weights.sum(axis=1))
    assert check.p_values == pytest.approx(stats.norm.sf(weights @ exact_line.y, design @ mean, sd), abs=0.025)
    assert check.table()["q95"] == pytest.approx(stats.norm.ppf(0.95, design @ mean, sd), abs=0.15 * sd.max())


def test_wrong_noise_is_flagged_behind_a_strong_slope(models):
    rng = np.random.default_rng(2)
    x = rng.uniform(-30, 30, 150)

    def list_flagged(noise):
        check = ppl_pfn.check_predictive(models["line"].fit({"x": x, "y": 2 * x + noise}))
        return set(np.array(check.names)[check.is_extreme])

    assert list_flagged(rng.normal(0, 0.5, 150)) == set()
    assert {"residual sd", "residual skewness"} <= list_flagged(rng.exponential(0.8, 150))


def test_ties_of_a_discrete_statistic_count_as_half(models):
    check = ppl_pfn.check_predictive(models["coin"].fit({"y": [1] * 7 + [0]}), draws=4000)
    exact = stats.betabinom(8, 8, 2)
    assert check.names == ("fraction 1",)
    assert check.p_values == pytest.approx([exact.sf(7) + exact.pmf(7) / 2], abs=0.025)


def test_groups_show_an_ignored_category(programs, group_data):
    pooled = programs["groups"].replace("a[county] ~", "a ~").replace("a[county], 0.5", "a, 0.5")
    table = ppl_pfn.check_predictive(ppl_pfn.parse(pooled).fit(group_data), "county").table()
    means = table.take(table["statistic"] == "mean")
    assert dict(zip(means["group"], means["observed"], strict=True)) == pytest.approx(
        {"$5 to $9^": -0.9, "Aitkin": 1.25, "_lone": 2.5}
    )
    assert means["flag"][[0, 2]].tolist() == ["data low", "data high"]


def test_censored_rows_are_imputed_beyond_their_bounds():
    times = np.random.default_rng(3).exponential(1, 80)
    stopped = times > 0.8
    check = ppl_pfn.check_predictive(ppl_pfn.parse(SURVIVAL).fit({"time": times.clip(0, 0.8), "stopped": stopped}))
    exposure = times.clip(0, 0.8).sum()
    expected = (exposure + stopped.sum() * (2 + exposure) / (1 + (~stopped).sum())) / 80  # by memorylessness
    assert check.observed[:, 0].mean() == pytest.approx(expected, rel=0.02)
    assert not check.is_extreme.any()


@pytest.mark.parametrize(
    ("scale", "noise", "diagnosis"),
    [(0.2, 0.5, "prior-data conflict"), (20, 0.5, ""), (0.2, 20, "strong prior, weak likelihood")],
)
def test_sensitivity_of_a_normal_mean(programs, scale, noise, diagnosis):
    text = programs["flat"].replace("Normal(0, 2)", f"Normal(0, {scale})").replace("0.5", str(noise))
    sensitivity = ppl_pfn.check_sensitivity(ppl_pfn.parse(text).fit({"y": [0.9, 1.1, 1.0, 1.0]}))
    precision = 1 / scale**2 + 4 / noise**2
    slope = -4 / noise**2 / scale**2 / precision**2  # of the posterior mean in the prior's power
    assert sensitivity.mean_shift == pytest.approx([np.log(2) * slope * precision**0.5], rel=0.08, abs=0.04)
    assert sensitivity.diagnoses.tolist() == [diagnosis]
    assert sensitivity.table()["main_prior"].tolist() == ["a" * bool(diagnosis)]


def test_sensitivity_matches_arviz(line_fit):
    arviz_stats = pytest.importorskip("arviz_stats")
    xarray = pytest.importorskip("xarray")
    draws, rows = ppl_pfn.posterior(line_fit), line_fit.observed
    a, b = draws["a"], draws["b"]
    log_likelihood = stats.norm.logpdf(rows.target, a[:, None] + b[:, None] * rows.inputs["x"], 0.5).sum(axis=1)
    groups = {
        "posterior": {"a": a, "b": b},
        "log_prior": {"all": stats.norm.logpdf([a, b], 0, 2).sum(axis=0)},
        "log_likelihood": {"y": log_likelihood},
    }
    tree = xarray.DataTree.from_dict(
        {
            g: xarray.Dataset({n: (("chain", "draw"), v[None]) for n, v in arrays.items()})
            for g, arrays in groups.items()
        }
    )
    sensitivity = ppl_pfn.check_sensitivity(line_fit)
    for group in ("prior", "likelihood"):
        expected = arviz_stats.psense(tree, group=group)
        assert getattr(sensitivity, group) == pytest.approx([float(expected[name]) for name in "ab"], rel=0.05)


def test_population_distributions_are_not_scaled(group_data):
    fit = ppl_pfn.parse(HIERARCHY).fit(group_data)
    assert ppl_pfn.check_sensitivity(fit, draws=200).scaled_priors == ("mu", "tau")
    assert ppl_pfn.check_sensitivity(fit, ["z"], draws=200).scaled_priors == ("z",)
    with pytest.raises(ppl_pfn.OptionError, match="'sigma' is not a drawn latent"):
        ppl_pfn.check_sensitivity(fit, ["sigma"], draws=200)


def test_leave_group_out_matches_the_conjugate_scores(models, group_data, conjugate):
    fits = {"flat": models["flat"].fit(group_data), "groups": models["groups"].fit(group_data)}
    comparison = ppl_pfn.compare(fits, leave_out="county")
    y, county = np.array(group_data["y"]), np.array(group_data["county"])
    others = [conjugate(np.ones(((county != label).sum(), 1)), y[county != label]) for label in county]
    flat = np.array([stats.norm.logpdf(value, *fit.predict(np.ones(1))) for value, fit in zip(y, others, strict=True)])
    groups = stats.norm.logpdf(y, 0, np.sqrt(4.25))
    assert comparison.names == ("groups", "flat") and comparison.refits == (3, 3)
    assert comparison.pointwise == pytest.approx(np.stack([groups, flat]), abs=0.12)
    totals = [(flat - groups)[county == label].sum() for label in set(county)]
    assert comparison.difference_se[1] == pytest.approx(np.sqrt(3 * np.var(totals, ddof=1)), rel=0.05)
    with pytest.raises(ppl_pfn.DataError, match="one group"):
        ppl_pfn.compare(fits, leave_out=["all"] * 8)


def test_posterior_by_matches_each_conjugate_posterior(models, group_data, exact_groups):
    table = ppl_pfn.posterior_by(models["flat"].fit_by(group_data, "county", workers=1)).table()
    order, (mean, covariance) = np.argsort(table["county"]), exact_groups.weights()
    assert table["mean"][order] == pytest.approx(mean, abs=0.02)
    assert table["sd"][order] == pytest.approx(np.sqrt(np.diag(covariance)), rel=0.05)


def test_only_row_of_a_level_has_a_note(models, group_data):
    fit = models["groups"].fit(group_data)
    prediction = fit.predict()
    assert prediction.table()["note"].tolist() == [""] * 7 + ["only row of its county: effect from the prior"]
    assert prediction.sd[7] == pytest.approx(np.sqrt(4.25), rel=0.05)
    assert "row 7: no other row has the same `county`" in prediction.notices[0]
    assert "note" not in fit.predict({"county": ["_lone"]}).table()
    grouped = models["groups"].fit_by(group_data | {"state": ["p"] * 4 + ["q"] * 4}, "state", workers=1)
    assert (grouped.predict().table()["note"] != "").tolist() == [False] * 7 + [True]


def test_whole_weights_count_as_repeated_rows(programs):
    text = programs["coin"].replace("    y ~", "    input n\n    weight(n)\n    y ~").replace("return y", "return n, y")
    check = ppl_pfn.check_predictive(ppl_pfn.parse(text).fit({"n": [7, 1, 0], "y": [1, 0, 0]}), draws=4000)
    exact = stats.betabinom(8, 8, 2)
    assert check.p_values == pytest.approx([exact.sf(7) + exact.pmf(7) / 2], abs=0.025)
    # Under a Beta(2.5, 1.5) posterior, the weighted mean of two draws is 1, 0.75, 0.25 or 0.
    check = ppl_pfn.check_predictive(ppl_pfn.parse(text).fit({"n": [1.5, 0.5], "y": [1, 0]}), draws=4000)
    exact = stats.betabinom(2, 2.5, 1.5)
    assert check.p_values == pytest.approx([exact.pmf(2) + exact.pmf(1) / 4], abs=0.025)
