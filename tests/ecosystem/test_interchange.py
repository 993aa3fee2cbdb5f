import json
import pickle
import subprocess
import sys

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ppl_pfn

DATA = {"shop": ["a", "b", "a", "b"], "discount": [0, 5, 10, 20], "orders": [12, 30, 15, 41]}
QUERY = {"shop": ["b", "<new>"], "discount": [10, 0]}


def test_a_pickled_fit_answers_the_same_in_a_fresh_process_with_no_extra_imported(example, tmp_path):
    fit = example("hierarchical")
    script = f"""
import json, pickle, sys
fit = pickle.load(sys.stdin.buffer)
from ppl_pfn import *
assert not {{"sklearn", "xarray", "arviz", "pandas"}} & set(sys.modules)
print(json.dumps(fit.predict({QUERY}).mean.tolist()))
"""
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(fit), capture_output=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout) == pytest.approx(fit.predict(QUERY).mean)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_the_kind_of_frame_that_goes_in_comes_out(example, make):
    plain, fit = example("hierarchical", DATA), example("hierarchical", make(DATA))
    expected = plain.predict(QUERY).table()
    for prediction in (fit.predict(QUERY), plain.predict(make(QUERY))):
        frame = prediction.to_frame()
        assert type(frame) is type(make(QUERY))
        assert pa.table(frame).to_pydict() == {name: values.tolist() for name, values in expected.columns.items()}


def test_notebooks_show_models_fits_and_predictions(example):
    fit = example("hierarchical", DATA)
    model = ppl_pfn.parse("# <script>\nconst K = 1\n" + fit.program.source.text, constants={"K": 2})
    assert all(text in model._repr_html_() for text in ("orders given shop", "# &lt;script&gt;", "K is set to 2"))
    assert all(text in fit._repr_html_() for text in ("to 4 rows", "Engine pfn", "def latent_prior"))
    shown = fit.predict(QUERY)._repr_html_()
    assert all(text in shown for text in ("<th>q95</th>", "<td>&lt;new&gt;</td>", "Check passed"))
    assert "<new>" not in shown


def test_a_notebook_shows_a_failed_check(example):
    model = ppl_pfn.parse(example("linear_regression").program.source.text)
    with pytest.warns(ppl_pfn.UnreliableWarning):
        prediction = model.fit({"x": [[1, 0, 0]] * 9, "y": [9] * 9}, effort=0).predict({"x": [[1, 0, 0]]})
    assert "Not reliable" in prediction._repr_html_()
