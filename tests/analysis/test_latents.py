import numpy as np
import pytest
from scipy import stats

import ppl_pfn


def test_the_posterior_of_each_level_is_the_exact_one(models, group_data, exact_groups):
    table = ppl_pfn.posterior(models["groups"].fit(group_data)).table([0.05, 0.95])
    mean, covariance = exact_groups.weights()
    sd = np.sqrt(np.diag(covariance))
    assert table["latent"].tolist() == ["a[county=$5 to $9^]", "a[county=Aitkin]", "a[county=_lone]"]
    assert table["mean"] == pytest.approx(mean, abs=0.04)
    assert table["sd"] == pytest.approx(sd, rel=0.08)
    assert table["q95"] == pytest.approx(stats.norm.ppf(0.95, mean, sd), abs=0.08)


def test_draws_are_joint(line_fit, exact_line):
    latents = ppl_pfn.posterior(line_fit, draws=2000)
    assert list(latents.draws_table().columns) == ["a", "b"]
    assert np.cov(latents["a"], latents["b"]) == pytest.approx(exact_line.weights()[1], rel=0.25)


def test_a_gp_is_named_by_its_rows(models):
    latents = ppl_pfn.posterior(models["curve"].fit({"x": [3, 0], "y": [1, -1]}), draws=500)
    assert latents.names == ("f[row=0]", "f[row=1]")
    assert latents.mean == pytest.approx([1, -1], abs=0.03)


def test_priors_imply_their_intervals():
    model = ppl_pfn.parse("""
def latent_prior():
    rate ~ Exponential(4)
    w[g, 2] ~ Cauchy([0, 10], 1)
    f ~ GP("rbf", rate, 3)
    return rate, w, f

def sample_single_example(w, f):
    input x, g: category
    y ~ Normal(sum(w[g]) + f(x), 1)
    return x, g, y
""")
    table = ppl_pfn.prior(model).table([0.2, 0.8])
    assert table["latent"].tolist() == ["rate", "w[g=*, 0]", "w[g=*, 1]", "f[*]"]
    assert "mean" not in table
    for row, distribution in enumerate([stats.expon(scale=0.25), stats.cauchy(), stats.cauchy(10), stats.norm(0, 3)]):
        assert distribution.cdf([table["q20"][row], table["q80"][row]]) == pytest.approx([0.2, 0.8], abs=0.025)


def test_a_query_moves_a_gp_to_its_rows(models):
    latents = ppl_pfn.posterior(models["curve"].fit({"x": [0], "y": [1]}), {"x": [9, 1, 0]})
    kernel = np.exp(-(np.array([9, 1, 0]) ** 2) / 2)
    assert latents.names == ("f[row=0]", "f[row=1]", "f[row=2]")
    assert latents.mean == pytest.approx(kernel / 1.0025, abs=0.05)
    assert latents.sd == pytest.approx(np.sqrt(1 - kernel**2 / 1.0025), rel=0.08)


def test_a_query_adds_its_new_levels(models, group_data, exact_groups):
    fit = models["groups"].fit(group_data)
    latents = ppl_pfn.posterior(fit, {"county": ["Aitkin", "Anoka"]})
    assert latents.names[1:] == ("a[county=Aitkin]", "a[county=_lone]", "a[county=Anoka]")
    assert latents.mean[:3] == pytest.approx(exact_groups.weights()[0], abs=0.04)
    assert latents["a[county=Anoka]"].std() == pytest.approx(2, rel=0.05)
    assert "changes nothing" in ppl_pfn.posterior(fit, {"county": ["Aitkin"]}).notices[0]


def test_tables_come_back_as_the_kind_of_frame_that_came_in(models, line_data):
    polars = pytest.importorskip("polars")
    latents = ppl_pfn.posterior(models["line"].fit(polars.DataFrame(line_data)), draws=10)
    assert {type(table.to_frame()) for table in (latents.table(), latents.draws_table())} == {polars.DataFrame}


def test_an_unknown_name_gets_the_known_ones(line_fit):
    latents = ppl_pfn.posterior(line_fit, draws=10)
    assert "a" in latents and "slope" not in latents
    with pytest.raises(KeyError, match="'a', 'b'"):
        latents["slope"]
    with pytest.raises(KeyError, match="q5, q50, q95"):
        latents.table()["q90"]
