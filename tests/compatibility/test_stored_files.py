"""Files that version 0.1.0 wrote keep opening, with the same answers. Never regenerate them with a later version.

The pickles hold `model.ppl` with NOISE = 0.5. `quantiles.json` has that version's answers at LEVELS, as (level, query);
its effort-0 entry is a mean over 40 seeds.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import ppl_pfn

DIRECTORY = Path(__file__).parent / "0.1.0"
LEVELS = (0.05, 0.5, 0.95)
STORED_QUANTILES = {name: np.array(v) for name, v in json.loads((DIRECTORY / "quantiles.json").read_text()).items()}
TOLERANCE = 0.06  # the predictive sd is 0.7


@pytest.fixture(autouse=True)
def change_directory(monkeypatch):
    monkeypatch.chdir(DIRECTORY)  # a pickle holds the relative path of its weights


@pytest.fixture
def executed_models(monkeypatch):
    """The metadata of the ONNX model behind each forward pass."""
    import onnxruntime

    executed, run = [], onnxruntime.InferenceSession.run

    def record_run(session, *args, **kwargs):
        executed.append(json.loads(session.get_modelmeta().custom_metadata_map["ppl-pfn"]))
        return run(session, *args, **kwargs)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", record_run)
    return executed


def load_pickle(name):
    return pickle.loads(Path(f"{name}.pickle").read_bytes())


def compute_exact_quantiles(noise=0.5):
    design = np.array([[1, 0, 0], [1, 0, 1], [1, 0, 2], [0, 1, 0], [0, 1, 1.5], [0, 1, 3]])
    response, queries = np.array([1.4, 1.7, 3.1, -0.9, 0.6, 1.1]), np.array([[1, 0, 4], [0, 1, -1]])
    covariance = np.linalg.inv(np.diag([1 / 4, 1 / 4, 1]) + design.T @ design / noise**2)
    mean = queries @ covariance @ design.T @ response / noise**2
    sd = np.sqrt(np.diag(queries @ covariance @ queries.T) + noise**2)
    return stats.norm.ppf(np.array(LEVELS)[:, None], mean, sd)


def get_quantiles(prediction):
    return np.array([prediction.quantile(level) for level in LEVELS])


def test_program_gives_the_exact_predictive():
    prediction = ppl_pfn.load("model.ppl").fit("data.csv").predict()
    assert get_quantiles(prediction) == pytest.approx(compute_exact_quantiles(noise=1), abs=2 * TOLERANCE)


def test_model_pickle_keeps_its_constants():
    model = load_pickle("model")
    assert isinstance(model, ppl_pfn.Model)
    assert get_quantiles(model.fit("data.csv").predict()) == pytest.approx(compute_exact_quantiles(), abs=TOLERANCE)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fit", ("pfn", "auto", 3, None)),
        ("fit_tuned", ("pfn", "auto", 4, Path("tuned.onnx"))),
        ("fit_particles", ("particles", 2, 0, None)),
    ],
)
def test_fit_pickle_keeps_its_options_rows_and_answers(name, options):
    fit = load_pickle(name)
    assert isinstance(fit, ppl_pfn.Fit)
    assert (fit.options.engine, fit.options.effort, fit.options.seed, fit.options.weights) == options
    assert fit.levels == {"site": ["north", "south"]}
    prediction = fit.predict()
    assert prediction.diagnostics.reliable
    assert get_quantiles(prediction) == pytest.approx(STORED_QUANTILES[name], abs=TOLERANCE)
    assert get_quantiles(prediction) == pytest.approx(compute_exact_quantiles(), abs=TOLERANCE)
    assert len(fit.leave_one_out().quantile(0.5)) == 6
    assert np.array_equal(get_quantiles(pickle.loads(pickle.dumps(fit)).predict()), get_quantiles(prediction))


@pytest.mark.parametrize("effort", [0, "auto"])
def test_fine_tuned_weights_are_the_ones_that_run(executed_models, effort):
    load_pickle("model").fit("data.csv", weights="tuned.onnx", effort=effort).predict().quantile(0.5)
    assert executed_models
    assert all(metadata["finetuned"]["examples"] == 532 for metadata in executed_models)


def test_fine_tuned_weights_are_no_less_accurate_at_effort_0():
    """Their inputs now come from the regression layers, and the stored answer is off by up to 0.06."""
    model = load_pickle("model")
    fits = [model.fit("data.csv", weights="tuned.onnx", effort=0, seed=seed) for seed in range(16)]
    quantiles = np.mean([get_quantiles(fit.predict()) for fit in fits], axis=0)
    exact = compute_exact_quantiles()
    assert np.abs(quantiles - exact).max() < min(0.03, np.abs(STORED_QUANTILES["tuned_effort_0"] - exact).max())
