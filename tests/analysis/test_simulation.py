import re

import numpy as np
import pytest
from scipy import stats

import ppl_pfn


def make_model(prior, *row):
    body = "\n    ".join(row)
    return ppl_pfn.parse(
        f"def latent_prior():\n    a ~ {prior}\n    return a\ndef sample_single_example(a):\n    {body}\n"
    )


def test_data_sets_follow_the_prior_and_share_latents_within(models):
    targets = ppl_pfn.simulate(models["line"], {"x": [0, 2]}, count=600).targets
    assert np.cov(targets.T) == pytest.approx(np.array([[4.25, 4], [4, 20.25]]), rel=0.25)
    assert stats.kstest(targets[:, 1], stats.norm(0, 4.5).cdf).pvalue > 0.001


def test_a_data_set_depends_on_its_seed_and_place_alone_and_can_be_fitted(models):
    one, three = (ppl_pfn.simulate(models["line"], {"x": [0, 1]}, count=count, seed=3) for count in (1, 3))
    assert np.array_equal(one.targets[0], three.targets[0])
    assert three.table()["data_set"].tolist() == [1, 1, 2, 2, 3, 3]
    assert len(models["line"].fit(three[2]).observed) == 2


def test_an_input_with_a_fixed_law_is_taken_if_given_and_evidence_never_is():
    model = make_model(
        "Normal(0, 1)", "x ~ Uniform(0, 1)", "z ~ Normal(a, 1)", "y ~ Normal(x + z, 1)", "return x, z, y"
    )
    given = ppl_pfn.simulate(model, {"x": [5, 6], "z": [50, 60]})[0]
    assert given["x"].tolist() == [5, 6] and given["z"].max() < 10
    assert ppl_pfn.simulate(model, {"other": [5, 6]})[0]["x"].max() < 1
    assert len(ppl_pfn.simulate(model, rows=7)[0]["y"]) == 7


def test_unmodelled_inputs_must_be_given(models):
    with pytest.raises(ppl_pfn.DataError, match="does not model `x`"):
        ppl_pfn.simulate(models["line"])
    with pytest.raises(ppl_pfn.OptionError, match="number of rows"):
        ppl_pfn.simulate(models["line"], {"x": [1]}, rows=3)
    with pytest.raises(ppl_pfn.LimitError):
        ppl_pfn.simulate(models["flat"], count=10**6)


@pytest.mark.parametrize(
    ("prior", "row", "line", "fault", "fraction"),
    [
        ("Normal(0, 700)", ["m = exp(a)", "y ~ Normal(m + 1, 1)"], 5, "overflows", stats.norm.sf(709.8 / 700)),
        ("Normal(0, 40)", ["y ~ Poisson(exp(a))"], 5, "overflows", stats.norm.sf(53 * np.log(2) / 40)),
        ("Normal(1, 1)", ["m = 1", "s = sqrt(a)", "y ~ Normal(m + s, 1)"], 6, "is undefined", stats.norm.cdf(-1)),
    ],
)
def test_a_value_that_is_not_finite_is_kept_and_named(prior, row, line, fault, fraction):
    found = ppl_pfn.simulate(make_model(prior, *row, "return y"), rows=2, count=400)
    [notice] = found.notices
    stated = float(re.search(rf":{line}: a value {fault} in ([\d.]+)%", notice)[1]) / 100
    assert stated == pytest.approx(1 - np.isfinite(found.targets).mean(), abs=0.001)
    assert stated == pytest.approx(fraction, abs=0.06)
