import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from ppl_pfn import DataError, OptionError, ProgramClassifier, ProgramRegressor, load
from ppl_pfn.utils.resources import get_resource_directory

PENGUINS = get_resource_directory("programs") / "penguins"
RIDGE = """
const N_FEATURES = 1
const SCALE = 1
def latent_prior():
    w[N_FEATURES] ~ Normal(0, SCALE)
    return w
def sample_single_example(w):
    input x[N_FEATURES]
    y ~ Normal(dot(w, x), 0.5)
    return x, y
"""
SOFTMAX = """
const N_FEATURES = 1
const N_CLASSES = 2
def latent_prior():
    w[N_CLASSES, N_FEATURES] ~ Normal(0, 1)
    b[N_CLASSES] ~ Normal(0, 1)
    return w, b
def sample_single_example(w, b):
    input x[N_FEATURES]
    y ~ Categorical(logits=w @ x + b)
    return x, y
"""
DIE = """
def latent_prior():
    p[3] ~ Dirichlet(1)
    return p
def sample_single_example(p):
    input x
    y ~ {}
    return x, y
"""


@pytest.fixture(scope="module")
def penguins():
    return pd.read_csv(PENGUINS / "data.csv").iloc[::4]


@pytest.mark.filterwarnings("ignore::ppl_pfn.UnreliableWarning")
@parametrize_with_checks([ProgramRegressor(RIDGE, effort=1), ProgramClassifier(SOFTMAX, effort=1)])
def test_the_estimator_checks(estimator, check):
    check(estimator)


def test_a_linear_program_is_ridge_regression_and_its_constants_can_be_tuned():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12, 3))
    y = X @ [1, -1, 0.5] + rng.normal(0, 0.5, 12)
    mean, sd = ProgramRegressor(RIDGE).fit(X, y).predict(X, return_std=True)
    assert mean == pytest.approx(Ridge(0.25, fit_intercept=False).fit(X, y).predict(X), abs=0.05)
    assert sd == pytest.approx(np.sqrt(0.25 + np.diag(X @ np.linalg.solve(4 * X.T @ X + np.eye(3), X.T))), rel=0.08)
    search = GridSearchCV(ProgramRegressor(RIDGE), {"constants": [{"SCALE": 0.01}, {"SCALE": 1}]}, cv=2).fit(X, y)
    assert search.best_params_ == {"constants": {"SCALE": 1}}


def test_a_classifier_in_a_pipeline(penguins):
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), ProgramClassifier(SOFTMAX))
    X, y = penguins[["bill_length_mm", "bill_depth_mm"]], penguins["species"]
    assert cross_val_score(pipeline, X, y, cv=2).mean() > 0.9


def test_frames_bind_by_name_and_arrays_by_position(penguins):
    X, y = penguins[["bill_length_mm", "sex", "species"]], penguins["bill_depth_mm"]
    regressor = ProgramRegressor(PENGUINS / "model.ppl")
    assert cross_val_score(regressor, X, y, cv=KFold(2, shuffle=True, random_state=0)).mean() > 0.6
    expected = load(PENGUINS / "model.ppl").fit(penguins).predict(X[:3]).mean
    for same in (X, pl.from_pandas(X), X[["species", "bill_length_mm"]].to_numpy()):
        assert regressor.fit(same, y).predict(same[:3]) == pytest.approx(expected)
    with pytest.raises(DataError, match="no column"):
        regressor.fit(X.set_axis(["a", "b", "c"], axis=1), y)
    with pytest.raises(OptionError, match="takes 2"):
        regressor.fit(X[["species"]].to_numpy(), y)


@pytest.mark.parametrize(
    ("distribution", "y", "classes", "counts"),
    [
        ("Categorical(p)", [2, 2, 0], [0, 1, 2], [1, 0, 2]),
        ("Categorical(p)", ["c", "c", "a", "b"], ["a", "b", "c"], [1, 1, 2]),
        ("Categorical(p)", [30, 10, 10, 20], [10, 20, 30], [2, 1, 1]),
        ('Categorical(p, labels=["z", "m", "a"])', ["z", "z", "m"], ["a", "m", "z"], [0, 1, 2]),
        ("Categorical(p, labels=[10, 2, 1])", [10, 10, 2], [1, 2, 10], [0, 1, 2]),
    ],
)
def test_classes_line_up_with_their_probabilities(distribution, y, classes, counts):
    classifier = ProgramClassifier(DIE.format(distribution)).fit(np.zeros((len(y), 1)), y)
    assert classifier.classes_.tolist() == classes
    assert classifier.predict_proba([[0]])[0] == pytest.approx(np.add(counts, 1) / (len(y) + 3), abs=0.04)


@pytest.mark.parametrize(
    ("distribution", "y", "message"),
    [
        ("Normal(p[0], 1)", [0, 1, 2], "Use ProgramRegressor"),
        ("Categorical(p)", ["a", "b", "b"], "y has 2 class"),
        ("OrderedLogistic(p[0], [0, 1])", ["low", "mid", "high"], "ordered"),
    ],
)
def test_classes_that_cannot_be_matched_are_refused(distribution, y, message):
    with pytest.raises(OptionError, match=message):
        ProgramClassifier(DIE.format(distribution)).fit(np.zeros((3, 1)), y)


PLANE = """
def latent_prior():
    w[2] ~ Normal(0, 10)
    return w
def sample_single_example(w):
    input a, b
    y ~ Normal(w[0] * a + w[1] * b, 0.1)
    return a, b, y
"""
ANSWER = """
def latent_prior():
    w ~ Normal(3, 1)
    return w
def sample_single_example(w):
    input x
    y ~ Bernoulli(logits=w * x, labels={})
    return x, y
"""


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_an_array_follows_the_columns_of_the_fitted_frame():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 2)), columns=["b", "a"]).assign(note="text")
    y = 3 * X["a"] - X["b"]
    assert ProgramRegressor(PLANE).fit(X, y).predict(X.to_numpy()) == pytest.approx(y, abs=0.05)


@pytest.mark.parametrize("labels", [["stay", "leave"], [20, 10], [1, 2]])
def test_meta_estimators_encode_the_labels(labels):
    X = np.concatenate([np.linspace(-3, -1, 8), np.linspace(1, 3, 8)])[:, None]
    y = np.repeat(labels, 8)
    classifier = ProgramClassifier(ANSWER.format(json.dumps(labels)), effort=1)
    # The prior is for a positive slope, so these probabilities are high only if the labels are not swapped.
    probabilities = cross_val_predict(classifier, X, y, cv=2, method="predict_proba")
    assert probabilities[np.arange(16), np.searchsorted(sorted(labels), y)].min() > 0.85
    for meta in (
        VotingClassifier([("program", classifier)], voting="soft"),
        StackingClassifier([("program", classifier)], cv=2),
        CalibratedClassifierCV(classifier, cv=2),
        CalibratedClassifierCV(classifier, cv=2, ensemble=False),
    ):
        assert meta.fit(X, y).predict(X).tolist() == y.tolist()


def test_codes_that_may_be_shifted_are_refused():
    with pytest.raises(OptionError, match="must include 2"):
        ProgramClassifier(DIE.format('Categorical(p, labels=["a", "b", "c"])')).fit(np.zeros((2, 1)), [0, 1])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_nan_raises_a_value_error(frame):
    clean, with_nan = frame({"a": [1.0, 2.0], "b": [0.0, 1.0]}), frame({"a": [1.0, np.nan], "b": [0.0, 1.0]})
    regressor = ProgramRegressor(PLANE, effort=1)
    for X, y in (with_nan, [1, 2]), (clean, [1, np.nan]), (clean, [1, None]), (with_nan.to_numpy(), [1, 2]):
        with pytest.raises(ValueError, match="NaN"):
            regressor.fit(X, y)
    with pytest.raises(ValueError, match="NaN"):
        regressor.fit(clean, [1, 2]).predict(with_nan)
