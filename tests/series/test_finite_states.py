"""Finite hidden states, against a sum over every sequence of states."""

import itertools

import numpy as np
import pytest
from scipy import special, stats
from series_programs import build_model

from ppl_pfn.numerics.filters.markov_chain import LOGARITHMS, PROBABILITIES, filter_chain

Y = np.array([0.3, 2.4, 1.7, -0.6, 0.9, 2.8, 2.2, 0.1])
X = np.array([0.5, -1.0, 0.2, 1.3, -0.4, 0.8, -1.5, 0.6])
PANELS = np.array(list("abaabbab"))
STATES = np.array(list(itertools.product([0, 1], repeat=len(Y))))
TRANSITION = "state ~ Categorical([[0.8, 0.2], [0.3, 0.7]][previous(state, 1)])"


def shift(values, initial, lag=1):
    return np.concatenate([np.full((*values.shape[:-1], lag), initial), values[..., :-lag]], axis=-1)


def shift_within_panels(values, initial):
    shifted = np.empty(values.shape)
    for panel in "ab":
        shifted[:, panel == PANELS] = shift(values[:, panel == PANELS], initial)
    return shifted


BEFORE, EMISSION = shift(STATES, 1), stats.norm.logpdf(Y, 2 * STATES)
OUTLIERS = np.log(0.9 * stats.norm.pdf(Y, 2 * STATES) + 0.1 * stats.norm.pdf(Y, 2 * STATES, 4))
# The row, P(state is 1) and the log density of y, for every sequence.
CASES = {
    "plain": (f"{TRANSITION}; y ~ Normal(2 * state, 1)", 0.2 + 0.5 * BEFORE, EMISSION),
    "input": (
        "state ~ Bernoulli(logits=x + 2 * previous(state, 0) - 1); y ~ Normal(2 * state, 1)",
        special.expit(X + 2 * shift(STATES, 0) - 1),
        EMISSION,
    ),
    "initial distribution": (
        "state ~ Bernoulli([0.2, 0.7, 0.45][previous(state, 2)]); y ~ Normal(2 * state, 1)",
        np.array([0.2, 0.7, 0.45])[shift(STATES, 2)],
        EMISSION,
    ),
    "second order": (
        "state ~ Bernoulli(0.1 + 0.3 * previous(state, 1) + 0.5 * previous(state, 0, lag=2)); y ~ Normal(2 * state, 1)",
        0.1 + 0.3 * BEFORE + 0.5 * shift(STATES, 0, 2),
        EMISSION,
    ),
    "switch": (
        "flip ~ Bernoulli(0.25); before = previous(state, 1); state = 1 - before if flip else before;"
        "y ~ Normal(2 * state, 1)",
        0.25 + 0.5 * BEFORE,
        EMISSION,
    ),
    "absorbing": (
        "change ~ Bernoulli(0.2); state = max(previous(state, 0), change); y ~ Normal(2 * state, 1)",
        0.2 + 0.8 * shift(STATES, 0),
        EMISSION,
    ),
    "panels": (
        "state ~ Bernoulli(0.2 + 0.5 * previous(state, 1, by=g)); y ~ Normal(2 * state, 1)",
        0.2 + 0.5 * shift_within_panels(STATES, 1),
        EMISSION,
    ),
    "outliers": (
        f"{TRANSITION}; outlier ~ Bernoulli(0.1); y ~ Normal(2 * state, 1 + 3 * outlier)",
        0.2 + 0.5 * BEFORE,
        OUTLIERS,
    ),
    "autoregression": (
        f"{TRANSITION}; y ~ Normal(2 * state + [0.5, -0.2][state] * previous(y, 0), 1)",
        0.2 + 0.5 * BEFORE,
        stats.norm.logpdf(Y, 2 * STATES + (0.5 - 0.7 * STATES) * shift(Y, 0)),
    ),
    "lagged deviation": (
        f"{TRANSITION}; y ~ Normal(1.5 * state + 0.6 * previous(deviation, 0), 1); deviation = y - 1.5 * state",
        0.2 + 0.5 * BEFORE,
        stats.norm.logpdf(Y, 1.5 * STATES + 0.6 * shift(Y - 1.5 * STATES, 0)),
    ),
}


def fit_case(name, y):
    return build_model("", f"input x, g: category; {CASES[name][0]}; return x, g, y").fit({"x": X, "g": PANELS, "y": y})


def compute_log_joint(name, is_given):
    _, probabilities, log_emissions = CASES[name]
    return stats.bernoulli.logpmf(STATES, probabilities).sum(axis=1) + log_emissions[:, is_given].sum(axis=1)


@pytest.mark.parametrize("name", CASES)
def test_evidence_and_smoothed_states(name):
    fit, log_joint = fit_case(name, Y), compute_log_joint(name, slice(None))
    assert fit.compute_log_evidence() == pytest.approx(special.logsumexp(log_joint), abs=1e-9)
    np.testing.assert_allclose(fit.predict(target="state").mean, special.softmax(log_joint) @ STATES, atol=0.03)


@pytest.mark.parametrize("name", ["plain", "input", "panels", "absorbing"])
def test_gaps_and_forecasts(name):
    is_given = ~np.isin(np.arange(len(Y)), [2, 6, 7])
    expected = 2 * special.softmax(compute_log_joint(name, is_given)) @ STATES[:, ~is_given]
    np.testing.assert_allclose(fit_case(name, np.where(is_given, Y, np.nan)).predict().mean, expected, atol=0.08)


def test_leave_future_out():
    totals = [special.logsumexp(compute_log_joint("lagged deviation", slice(count))) for count in range(len(Y) + 1)]
    np.testing.assert_allclose(fit_case("lagged deviation", Y).predict().log_prob(Y), np.diff(totals), atol=1e-3)


def test_another_hidden_draw_is_given_the_smoothed_state():
    weights = special.softmax(compute_log_joint("outliers", slice(None)))
    expected = weights @ (0.1 * stats.norm.pdf(Y, 2 * STATES, 4) / np.exp(OUTLIERS))
    prediction = fit_case("outliers", Y).predict(target="outlier", expected=True)
    np.testing.assert_allclose(prediction.mean, expected, atol=0.005)  # 4 Monte Carlo standard errors


@pytest.mark.parametrize(("particle_count", "scale"), [(2, 1), (2, 500), (200, 1), (200, 500)])
def test_the_scan_equals_a_loop_even_where_probabilities_underflow(particle_count, scale):
    log_steps = scale * np.random.default_rng(0).standard_normal((3, 3, particle_count, 37))
    current, expected = np.log([[1.0], [1e-300], [1e-300]]) * 1e9, []
    for log_step in np.moveaxis(log_steps, -1, 0):
        expected.append(np.broadcast_to(current, (3, particle_count)))
        current = special.log_softmax(special.logsumexp(current[:, None] + log_step, axis=0), axis=0)
    arithmetic = PROBABILITIES if scale == 1 else LOGARITHMS
    with np.errstate(divide="ignore"):
        log_filtered = arithmetic.decode(filter_chain(arithmetic.encode(log_steps), arithmetic))
    np.testing.assert_allclose(log_filtered[..., 1:], np.stack(expected, axis=-1)[..., 1:], atol=1e-7)


def test_each_labelling_has_its_own_mass():
    """The first row starts from state 0, so the two labellings differ by the probability of one transition."""
    states = np.repeat([0, 1, 0, 1, 0, 1], [15, 10, 20, 15, 10, 10])
    y = 10.0 * states + np.random.default_rng(0).normal(size=len(states))
    row = "state ~ Categorical(transition[previous(state, 0)]); y ~ Normal(mean[state], 1); return y"
    fit = build_model("transition[2, 2] ~ Dirichlet(1); mean[2] ~ Normal(5, 100)", row).fit({"y": y})
    log_masses = []
    for labels in (states, 1 - states):
        counts = np.bincount(2 * shift(labels, 0) + labels).reshape(2, 2)
        log_masses.append(special.betaln(*(1 + counts.T)).sum())
    assert (fit.latents()["mean"][:, 0] > 5).mean() == pytest.approx(special.softmax(log_masses)[1], abs=0.02)
