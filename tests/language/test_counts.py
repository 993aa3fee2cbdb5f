"""Many small counts at once take another path than a few do."""

import numpy as np
import pytest
from scipy import special, stats

from ppl_pfn.language.distributions import FAMILIES

MEANS = np.geomspace(1e-3, 30, 300)
SHAPES = np.geomspace(0.2, 1e4, 300)[::-1]


@pytest.mark.parametrize(
    ("name", "parameters", "exact"),
    [
        ("Poisson", [np.log(MEANS)], stats.poisson(MEANS)),
        ("NegativeBinomial2", [np.log(MEANS), SHAPES], stats.nbinom(SHAPES, SHAPES / (SHAPES + MEANS))),
    ],
)
def test_tabulated_counts(name, parameters, exact):
    values, noise = np.arange(-2, 60, 1.5)[:, None], np.linspace(-4, 4, 41)[:, None]
    assert FAMILIES[name]._tabulate_cdf(values.size * MEANS.size, values, parameters) is not None
    assert FAMILIES[name].cdf(values, *parameters) == pytest.approx(exact.cdf(values), rel=1e-9)
    assert np.array_equal(FAMILIES[name].transform_standard_normal(noise, *parameters), exact.ppf(special.ndtr(noise)))


def test_counts_beyond_the_table():
    values = np.array([*range(30), 450, 5000, np.nan])[:, None]
    means = np.geomspace(1, 5000, 300)
    assert len(FAMILIES["Poisson"]._tabulate_cdf(values.size * means.size, values, [np.log(means)])) == 30
    exact = stats.poisson(means).cdf(values)
    assert FAMILIES["Poisson"].cdf(values, np.log(means)) == pytest.approx(exact, rel=1e-9, nan_ok=True)


def test_the_negative_binomial_keeps_its_precision_at_any_size():
    counts, shapes = np.array([0.0, 3, 40, 9_000, 20_000])[:, None], np.geomspace(0.01, 1e7, 19)
    means = counts + 0.5
    exact = np.log(stats.nbinom(shapes, shapes / (shapes + means)).pmf(counts))
    assert FAMILIES["NegativeBinomial2"].log_prob(counts, np.log(means), shapes) == pytest.approx(exact, abs=1e-6)
