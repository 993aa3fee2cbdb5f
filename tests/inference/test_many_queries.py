"""The paths that bound memory, with their thresholds lowered, give the results of the ordinary ones."""

import pickle

import numpy as np
import pytest
from scipy import stats

import ppl_pfn
from ppl_pfn import results
from ppl_pfn.cli.formats import encode_blocks
from ppl_pfn.data import delimited, layout
from ppl_pfn.inference import pipeline

PROGRAM = """
def latent_prior():
    intercept ~ Normal(0, 500)
    slope ~ Normal(0, 500)
    sigma ~ LogNormal(0, 10)
    return intercept, slope, sigma

def sample_single_example(intercept, slope, sigma):
    input x
    y ~ Normal(intercept + slope * x, sigma)
    return x, y
"""
X, NOISE = np.random.default_rng(0).normal(size=(2, 200))


@pytest.fixture(scope="module")
def fit():
    return ppl_pfn.parse(PROGRAM).fit({"x": X, "y": X + NOISE}, progress=False)


@pytest.mark.parametrize("query", [None, {"x": np.linspace(-2, 2, 140)}])
def test_released_mixtures_give_the_same_summaries(fit, monkeypatch, query):
    resident = fit.predict(query)
    monkeypatch.setattr(pipeline, "MAX_RESIDENT_QUERIES", 10)
    released = fit.predict(query)
    assert type(released.chunks[0].predictive) is not type(resident.chunks[0].predictive)
    assert released.table().to_text() == resident.table().to_text()
    assert np.array_equal(released.quantile(0.3), resident.quantile(0.3))
    assert np.array_equal(pickle.loads(pickle.dumps(released)).cdf(0.2), resident.cdf(0.2))


def test_released_mixtures_keep_binary_probabilities(monkeypatch):
    program = PROGRAM.replace("Normal(intercept + slope * x, sigma)", "Bernoulli(logits=intercept + slope * x)")
    fit = ppl_pfn.parse(program).fit({"x": X, "y": 1.0 * (X + NOISE > 0)}, progress=False)
    expected = fit.predict({"x": X}).probabilities
    monkeypatch.setattr(pipeline, "MAX_RESIDENT_QUERIES", 10)
    released = fit.predict({"x": X})
    monkeypatch.setattr(pipeline, "bin_predictives", None)  # so that rebuilding a mixture fails
    assert np.array_equal(released.table()["p1"], expected[:, 1])


@pytest.mark.parametrize("format_name", ["table", "csv", "json"])
def test_blocks_of_output_join_to_the_whole(monkeypatch, format_name):
    table = ppl_pfn.ResultTable({"n": [1.0, 2.0, 3.0, 4.0, 1000.5], "label": ["a", "b", "a", "b", "long;er"]})
    whole = b"".join(encode_blocks(table, format_name))
    monkeypatch.setattr(results, "BLOCK_ROWS", 2)
    blocks = list(encode_blocks(table, format_name))
    assert len(blocks) > 2 and b"".join(blocks) == whole


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_compact_grid_reads_as_a_small_file_does(fit, monkeypatch, tmp_path, quote):
    path = tmp_path / "query.csv"
    path.write_text("x,note\n" + "".join(f"{x},{quote}é{quote}\n" for x in X[:9]), encoding="utf-8")
    for module in (delimited, layout):
        monkeypatch.setattr(module, "BLOCK_CELLS", 4)
    assert np.array_equal(fit.predict(path).queries.inputs["x"], X[:9])


def test_far_values_of_many_queries_share_their_refits(fit):
    """There are more of them than `MAX_REFITS`. The priors are nearly flat, so the predictive is a Student-t."""
    x, values = np.linspace(-2, 2, 250), np.linspace(10, 13, 250) * (-1) ** np.arange(250)
    design, query_design = np.vander(X, 2), np.vander(x, 2)
    coefficients, (residual,) = np.linalg.lstsq(design, X + NOISE)[:2]
    leverages = (query_design @ np.linalg.inv(design.T @ design) * query_design).sum(axis=1)
    exact = stats.t.logpdf(values, 198, query_design @ coefficients, np.sqrt(residual / 198 * (1 + leverages)))
    assert fit.predict({"x": x}).log_prob(values) == pytest.approx(exact, abs=0.25)
