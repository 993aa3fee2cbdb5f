"""Items of a category axis by label, extremes, and the remedies for other languages' habits."""

import numpy as np
import pytest
from scipy import stats

import ppl_pfn

ARMS = """
def latent_prior():
    p[arm] ~ Beta(1, 1)
    gap = p["new"] - p["old"]
    best = argmax(p)
    highest = max(p)
    lowest = min(p)
    return p, gap, best, highest, lowest

def sample_single_example(p, highest):
    input arm: category, trials
    regret = highest - p[arm]
    hits ~ Binomial(trials, p[arm])
    return arm, trials, hits
"""
DATA = {"arm": ["old", "new", "third"], "trials": [50, 40, 30], "hits": [10, 13, 6]}


def test_labels_and_extremes_over_observed_levels():
    fit = ppl_pfn.parse(ARMS).fit(DATA, progress=False)
    latents = ppl_pfn.posterior(fit, {"arm": ["unseen"], "trials": [1]})
    p = np.stack([latents[f"p[arm={label}]"] for label in fit.levels["arm"]])
    assert np.array_equal(latents["gap"], p[0] - p[1])
    assert np.array_equal([latents["best"], latents["highest"], latents["lowest"]], [p.argmax(0), p.max(0), p.min(0)])
    new, old, third = stats.beta(14, 28), stats.beta(11, 41), stats.beta(7, 25)
    assert latents["best[arm=new]"].mean() == pytest.approx(new.expect(lambda x: old.cdf(x) * third.cdf(x)), abs=0.03)
    regret = fit.predict({"arm": ["old"], "trials": [1]}, target="regret")
    assert regret.mean[0] == pytest.approx((p.max(0) - p[1]).mean(), abs=0.008)


def test_prior_has_the_labelled_levels():
    latents = ppl_pfn.prior(ppl_pfn.parse(ARMS))
    assert latents["gap"].std() == pytest.approx(np.sqrt(1 / 6), rel=0.05)
    assert "best" not in latents
    assert "`best`" in latents.notices[0]


def test_label_that_no_row_has():
    fit = ppl_pfn.parse(ARMS.replace('"new"', '"newer"')).fit(DATA, progress=False)
    with pytest.raises(ppl_pfn.DataError, match="no observed row has the `arm` 'newer'"):
        fit.latents()


def test_extremes_of_a_fixed_vector():
    model = ppl_pfn.parse("""
def latent_prior():
    v[4] ~ Normal(0, 1)
    summary = [max(v), min(v), argmax(v), argmin(v)]
    return v, summary

def sample_single_example(v):
    y ~ Normal(max(v), 1)
    return y
""")
    v, summary = model.fit({"y": [1]}, progress=False).latents(50).values()
    assert np.array_equal(summary.T, [v.max(1), v.min(1), v.argmax(1), v.argmin(1)])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('y ~ Normal(a[g] - a["x"], 1)', "only depend on its own level"),
        ("y ~ Normal(max(a), 1)", "only depend on its own level"),
        ("target += x", r"`factor\(value\)`.*`weight\(w\)`"),
        ("y ~ Normal(lag(y), 1)", r"`previous\(y, 0, lag=1\)`"),
        ("y ~ Normal(x - mean(x), 1)", "give it as a constant"),
        ("y ~ Normal(x / sd(x), 1)", "give it as a constant"),
        ("y ~ SkewNormal(0, 1, skew=2)", "Write `alpha=skew`"),
        ("y[2] ~ Multinomial(x, [0.5, 0.5])", "Name its items"),
        ("y ~ Kumaraswamy(1, 2)", "The distributions are"),
        ("y ~ Nromal(0, 1)", "Did you mean `Normal`"),
        ("y ~ normal(0, 1)", "Did you mean `Normal`"),
        ("weight(a[g])", "one number that the inputs give"),
        ("Normal(0, 1)", "alone does nothing"),
    ],
)
def test_remedy(line, message):
    prior = "def latent_prior():\n    a[g] ~ Normal(0, 1)\n    return a\n"
    with pytest.raises(ppl_pfn.ProgramError, match=message):
        ppl_pfn.parse(
            f"{prior}def sample_single_example(a):\n    input g: category, x\n    {line}\n    return g, x, y\n"
        )


def test_diagnostics_print_few_indices():
    diagnostics = ppl_pfn.Diagnostics("pfn", 1, False, ("cause",), 0.1, 5.0, ("newton",), tuple(range(5000)))
    assert repr(diagnostics).endswith("unreliable_queries=(0, 1, 2, 3, 4, ... 5,000 in all))")
