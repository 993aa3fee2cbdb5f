import json

import numpy as np
import pytest
from example_programs import NAMES, PROGRAMS, REFERENCES, compute_fingerprint, fit_and_predict
from scipy import special

MAX_KL = 0.02


@pytest.mark.parametrize("name", NAMES)
def test_the_default_engine_agrees_with_the_reference(name):
    reference = json.loads(REFERENCES.read_text())[name]
    assert reference["fingerprint"] == compute_fingerprint(name), (
        f"run: python tests/programs/make_references.py {name}"
    )
    _, prediction = fit_and_predict(name)
    true, found = (np.diff(cdf, prepend=0, append=1) for cdf in (reference["cdf"], prediction.cdf(reference["edges"])))
    divergences = special.rel_entr(true, np.maximum(found, 1e-12)).sum(axis=1)
    print(f"{name}: KL at most {divergences.max():.4f}, effort {prediction.diagnostics.effort}")
    assert divergences.max() <= MAX_KL
    assert prediction.diagnostics.reliable


def test_the_coin_follows_the_rule_of_succession():
    fit, prediction = fit_and_predict("coin")
    tosses = fit.observed.target
    assert prediction.mean == pytest.approx([(tosses.sum() + 1) / (len(tosses) + 2)], abs=0.02)


@pytest.mark.parametrize("name", NAMES)
def test_each_is_listed_and_has_a_small_plot(name):
    assert f"[{name}]({name}/model.ppl)" in (PROGRAMS / "README.md").read_text(encoding="utf-8")
    assert (PROGRAMS / name / "plot.png").stat().st_size < 40_000
