import sys

import numpy as np
import pytest
import xarray
from scipy import stats

import ppl_pfn
from ppl_pfn.utils.resources import get_resource_directory

QUERY = {"shop": ["Airport", "Campus", "Campus"], "discount": [10, 10, 20]}


@pytest.fixture(scope="module")
def shops(example):
    return example("hierarchical")


@pytest.fixture(scope="module")
def tree(shops):
    return ppl_pfn.to_datatree(shops, QUERY)


def compute_correlation(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


def test_groups_have_one_chain_and_labelled_levels(tree):
    drawn = {"posterior", "prior", "log_likelihood", "posterior_predictive", "prior_predictive", "predictions"}
    drawn |= {"log_prior", "sample_stats"}
    assert set(tree.children) == drawn | {"observed_data", "constant_data", "predictions_constant_data"}
    assert all((tree[group].sizes["chain"], tree[group].sizes["draw"]) == (1, 1000) for group in drawn)
    assert tree.posterior["base"].shop.values.tolist() == ["Airport", "Harbour", "Market", "Station"]
    assert tree.predictions_constant_data["shop"].values.tolist() == QUERY["shop"]
    assert tree.posterior.attrs["unreliable_because"] == ""


def test_a_draw_has_the_same_latents_in_each_group(tree):
    given, latents = tree.constant_data, tree.posterior
    rate = np.exp(latents["base"].sel(shop=given["shop"]) + latents["per_percent"] * given["discount"]).values
    expected = stats.poisson.logpmf(tree.observed_data["orders"].values, rate)
    assert tree.log_likelihood["orders"].values == pytest.approx(expected)
    residuals = (tree.posterior_predictive["orders"].values - rate) / np.sqrt(rate)
    assert (residuals.mean(), residuals.std()) == pytest.approx((0, 1), abs=0.02)
    assert compute_correlation(tree.predictions["orders"].sel(query=0), latents["base"].sel(shop="Airport")) > 0.4


def test_predictions_agree_with_predict_and_share_a_new_level(tree, shops):
    drawn = tree.predictions["orders"].values[0]
    assert np.median(drawn, axis=0) == pytest.approx(shops.predict(QUERY).quantile(0.5), abs=2)
    # Counts are heavy-tailed, so Pearson's correlation depends on the seed. Rank correlation is stable.
    typical, spread, slope = (np.tile(tree.posterior[name][0], 50) for name in ("typical", "spread", "per_percent"))
    rng = np.random.default_rng(0)
    simulated = rng.poisson(np.exp(rng.normal(typical, spread) + np.outer([10, 20], slope)))
    expected = stats.spearmanr(*simulated).statistic
    assert expected > 0.7
    assert stats.spearmanr(drawn[:, 1], drawn[:, 2]).statistic == pytest.approx(expected, abs=0.05)


def test_the_prior_groups_ignore_the_targets(tree):
    typical = tree.prior["typical"].values
    assert (typical.mean(), typical.std()) == pytest.approx((3, 1), abs=0.1)
    assert compute_correlation(typical, np.log1p(tree.prior_predictive["orders"].mean("row"))) > 0.6


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_summarises_scores_and_plots_it(example, tmp_path):
    import arviz
    import matplotlib.pyplot as plt

    fit = example("penguins")
    ppl_pfn.to_datatree(fit, draws=500).to_netcdf(tmp_path / "fit.nc")
    with xarray.open_datatree(tmp_path / "fit.nc") as stored:
        tree = stored.load()
    assert float(arviz.summary(tree, kind="stats").loc["slope[Gentoo]", "mean"]) == pytest.approx(0.2, abs=0.03)
    assert arviz.loo(tree).elpd == pytest.approx(ppl_pfn.compare([fit]).elpd[0], abs=1.5)
    plt.switch_backend("agg")
    arviz.plot_ppc_dist(tree, num_samples=3)
    plt.close("all")


@pytest.mark.parametrize("name", ["coin", "linear_regression", "gaussian_process", "survival", "causal_graph"])
def test_other_kinds_of_program(example, name):
    fit, query = example(name), get_resource_directory("programs") / name / "query.csv"
    tree, target = ppl_pfn.to_datatree(fit, query if query.exists() else None, draws=50), fit.program.target_name
    assert tree.log_likelihood[target].shape == tree.posterior_predictive[target].shape == (1, 50, len(fit.observed))
    assert all(
        np.isfinite(tree[group][target]).all() for group in ("log_likelihood", "prior_predictive", "predictions")
    )
    assert set(tree.posterior) == set(fit.program.latents)
    assert set(tree.observed_data) == set(tree.posterior_predictive) == {target}
    assert all(np.isfinite(values).all() for values in tree.log_prior.values())


def test_no_data_gives_only_latents(example):
    tree = ppl_pfn.to_datatree(example("seasonal", {}), draws=10)
    assert set(tree.children) == {"posterior", "prior", "log_prior", "sample_stats"}


def test_names_that_a_tree_cannot_hold():
    model = ppl_pfn.parse("""
def latent_prior():
    draw[chain] ~ Normal(0, 1)
    return draw
def sample_single_example(draw):
    input chain: category
    `km/h` ~ Normal(draw[chain], 1)
    return chain, `km/h`
""")
    tree = ppl_pfn.to_datatree(model.fit({"chain": ["a", "b"], "km/h": [0.1, 0.2]}), draws=10)
    assert tree.posterior["draw_"].dims == ("chain", "draw", "chain_")
    assert list(tree.observed_data) == ["km_h"]


def test_labels_dates_crossings_and_sums_of_kernels():
    model = ppl_pfn.parse("""
def latent_prior():
    a[school:year] ~ Normal(0, 1)
    f ~ GP("rbf", 30, 1) + GP("periodic", 1, 1, period=7)
    return a, f
def sample_single_example(a, f):
    input school: category, year: category, day: date
    passed ~ Bernoulli(logits=a[school:year] + f(day - date("2024-01-01")), labels=["no", "yes"])
    return school, year, day, passed
""")
    days = ["2024-01-02", "2024-01-05", "2024-01-09"]
    fit = model.fit({"school": ["n", "s", "s"], "year": [1, 2, 1], "day": days, "passed": ["yes", "no", None]})
    tree = ppl_pfn.to_datatree(fit, draws=20)
    assert tree.posterior["school:year"].values.tolist() == ["n:1", "s:2"]
    assert tree.constant_data["day"].values.tolist() == days[:2]
    assert tree.observed_data["passed"].values.tolist() == [1, 0]
    assert set(tree.predictions["passed"].values.ravel()) == {0, 1}


def test_a_missing_extra_is_named(shops, monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ppl_pfn.MissingExtraError, match=r"\[arviz\]"):
        ppl_pfn.to_datatree(shops)


def parse_row(*lines):
    prior = "def latent_prior():\n    b ~ Normal(0, 2)\n    return b\n"
    return ppl_pfn.parse(prior + "def sample_single_example(b):\n" + "".join(f"    {line}\n" for line in lines))


def test_arviz_ranks_programs_by_the_target_alone():
    import arviz

    rng = np.random.default_rng(1)
    x = rng.normal(0, 3, 30)
    data = {"x": x, "y": x + rng.normal(0, 1, 30)}
    fits = {
        "slope": parse_row("x ~ Normal(b, 3)", "y ~ Normal(b * x, 1)", "return x, y").fit(data),
        "constant": parse_row("input x", "y ~ Normal(b, 3)", "return x, y").fit(data),
    }
    trees = {name: ppl_pfn.to_datatree(fit) for name, fit in fits.items()}
    expected = stats.norm.logpdf(data["y"], trees["slope"].posterior["b"].values[..., None] * x)
    assert trees["slope"].log_likelihood["y"].values == pytest.approx(expected)
    assert arviz.compare(trees).index.tolist() == list(ppl_pfn.compare(fits).names) == ["slope", "constant"]
    # The conjugate posterior of b from every x, and from every y but the row's own.
    precision = 1 / 4 + 30 / 9 + (x @ x - x**2)
    mean = (x.sum() / 9 + x @ data["y"] - x * data["y"]) / precision
    expected = stats.norm.cdf(data["y"], mean * x, np.sqrt(1 + x**2 / precision))
    assert arviz.loo_pit(trees["slope"])["y"].values == pytest.approx(expected, abs=0.07)


@pytest.mark.parametrize("noise", [1.0, 0.02])
def test_a_local_latent_is_conditioned_on_the_inputs(noise):
    model = parse_row("z ~ Normal(b, 1)", f"x ~ Normal(z, {noise})", "y ~ Normal(z, 0.5)", "return x, y")
    x, y = np.array([-1.0, 0.3, 2.0]), np.array([-0.6, 0.1, 1.7])
    tree = ppl_pfn.to_datatree(model.fit({"x": x, "y": y}))
    b, gain = tree.posterior["b"].values[..., None], 1 / (1 + noise**2)
    conditional = stats.norm(b + gain * (x - b), np.sqrt(1 - gain + 0.25))
    assert tree.log_likelihood["y"].values == pytest.approx(conditional.logpdf(y), abs=0.01)
    assert stats.kstest(conditional.cdf(tree.posterior_predictive["y"].values).ravel(), "uniform").statistic < 0.04


def test_a_class_that_causes_its_input_is_conditioned_on_it():
    model = parse_row("y ~ Bernoulli(0.5)", "x ~ Normal(b * y, 1)", "return x, y")
    x, y = np.array([-0.5, 0.2, 1.5, 3.1]), np.array([0, 0, 1, 1])
    tree = ppl_pfn.to_datatree(model.fit({"x": x, "y": y}))
    b = tree.posterior["b"].values[..., None]
    probability = 1 / (1 + np.exp(b**2 / 2 - b * x))
    assert tree.log_likelihood["y"].values == pytest.approx(stats.bernoulli.logpmf(y, probability), abs=1e-6)
    assert tree.posterior_predictive["y"].values.mean((0, 1)) == pytest.approx(probability.mean((0, 1)), abs=0.05)


def test_counts_are_integers_that_a_rootogram_takes(tree):
    import arviz
    import matplotlib.pyplot as plt

    assert {tree[group]["orders"].dtype.kind for group in ("observed_data", "posterior_predictive", "predictions")} == {
        "i"
    }
    plt.switch_backend("agg")
    arviz.plot_ppc_rootogram(tree)
    plt.close("all")


def test_arviz_diagnoses_a_failed_fit(monkeypatch):
    import arviz

    def fit_line():
        return parse_row("input x", "y ~ Normal(b * x, 1)", "return x, y").fit({"x": [1, 3], "y": [2, 5]}, effort=1)

    assert not arviz.diagnose(ppl_pfn.to_datatree(fit_line(), {"x": [2]}), show_diagnostics=False)
    monkeypatch.setattr("ppl_pfn.diagnostics.predictive_error.MIN_ESS", np.inf)
    failed = ppl_pfn.to_datatree(fit_line(), {"x": [2]})
    assert failed.posterior.attrs["unreliable_because"]
    assert arviz.diagnose(failed, show_diagnostics=False)


def test_the_log_prior_shows_arviz_a_conflict():
    import arviz

    model = ppl_pfn.parse("""
def latent_prior():
    mean ~ Normal(0, 0.3)
    spread ~ HalfNormal(1)
    offset[g] ~ Normal(0, spread)
    shares[3] ~ Dirichlet(2)
    return mean, spread, offset, shares
def sample_single_example(mean, spread, offset, shares):
    input g: category
    y ~ Normal(mean + 0.01 * offset[g], 1)
    return g, y
""")
    tree = ppl_pfn.to_datatree(model.fit({"g": list("ab" * 5), "y": np.linspace(2, 4, 10)}))
    latents, log_prior = tree.posterior, tree.log_prior
    assert log_prior["mean"].values == pytest.approx(stats.norm.logpdf(latents["mean"], 0, 0.3))
    expected = stats.norm.logpdf(latents["offset"], 0, latents["spread"].values[..., None])
    assert log_prior["offset"].values == pytest.approx(expected)
    assert log_prior["shares"].values[0] == pytest.approx(
        stats.dirichlet.logpdf(latents["shares"].values[0].T, [2] * 3)
    )
    assert "conflict" in arviz.psense_summary(tree, var_names=["mean"]).loc["mean", "diagnosis"]
