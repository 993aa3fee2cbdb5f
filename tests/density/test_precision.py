"""Probabilities near 0 and 1 reach a distribution unrounded, however the program spells them."""

import mpmath as mp
import numpy as np
import pytest
from scipy import special

from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.language.graph import find_ancestors

FUNCTIONS = {"exp": mp.exp, "expm1": mp.expm1, "log": mp.log, "log1p": mp.log1p, "tanh": mp.tanh, "normal_cdf": mp.ncdf}
FUNCTIONS["sigmoid"] = lambda x: 1 / (1 + mp.exp(-x))

PROBABILITIES = {  # each with values of x at which it rounds to 0 or 1
    "1 - exp(-exp(x))": (-60, 0.3, 6),
    "-expm1(-exp(x))": (-60, 6),
    "exp(-exp(-x))": (-6, 60),
    "1 / (1 + exp(-x))": (-800, 0.3, 60),
    "exp(x) / (1 + exp(x))": (-60, 800),
    "exp(x) / (exp(2 * x) + exp(x))": (-60, 400),
    "1 - 1 / (1 + exp(x))": (-60, 60),
    "1 - sigmoid(x)": (-60, 60),
    "normal_cdf(x)": (-39, -9, 0.3, 9),
    "1 - normal_cdf(x)": (-9, 9),
    "1 - tanh(exp(x))": (-50, 4),
    "x ** 8 / (2 + x ** 8)": (1e-9, 1e9),
    "1 - (1 - sigmoid(x)) ** 25": (-60, 0.3, 9),
    "sigmoid(x) * normal_cdf(x)": (-9, 60),
    "0.25 + (1 - 0.25) * sigmoid(x)": (0.3, 60),
    "normal_cdf(x) if x > 0 else sigmoid(x)": (-60, 9),
    "exp(log(sigmoid(x)))": (-800, 60),
    "exp(-log(1 + exp(x)))": (-60, 800),
    "exp(log1p(-sigmoid(x)))": (-60, 60),
    "exp(log(1 - normal_cdf(x)))": (-9, 39),
}


def compute_log_likelihood(model, x, target):
    likelihood = model.likelihood
    known = {likelihood.latents[0]: np.full((1, 1, 1), float(x)), likelihood.observed: np.array(target, float, ndmin=3)}
    return Evaluator().run(find_ancestors([likelihood.log_row], known), known)[likelihood.log_row].ravel()


@pytest.mark.parametrize("expression", PROBABILITIES)
def test_both_outcomes_match_mpmath(model_of, expression):
    model = model_of("x ~ Normal(0, 1)", f"y ~ Bernoulli({expression})")
    for x in PROBABILITIES[expression]:
        with mp.workdps(400):
            p = eval(expression, FUNCTIONS | {"x": mp.mpf(x)})
            expected = [float(mp.log(1 - p)), float(mp.log(p))]
        np.testing.assert_allclose(compute_log_likelihood(model, x, [0, 1]), expected, rtol=1e-9, atol=1e-300)


def test_a_complement_reaches_a_shape_parameter(model_of):
    model = model_of("x ~ Normal(0, 1)", "p = 1 - exp(-exp(x)); y ~ BetaBinomial(8 * p, 8 * (1 - p), 5)")
    b = 8 * np.exp(-np.exp(5))
    expected = [np.log(5) + special.betaln(12, 1 + b) - special.betaln(8, b), 0]
    np.testing.assert_allclose(compute_log_likelihood(model, 5, [4, 5]), expected, atol=1e-9)


def test_the_program_keeps_its_own_graph(model_of):
    model = model_of("x ~ Normal(0, 1)", "y ~ Bernoulli(1 - exp(-exp(x)))")
    assert "logit_exp" in {node.op for node in model.likelihood.nodes}
    assert "logit_exp" not in {node.op for node in model.likelihood.program.nodes}


def test_a_long_product_is_rewritten_in_bounded_time(model_of):
    model = model_of(
        "x ~ Normal(0, 1)", "p = sigmoid(x); for i in range(200):;     p = p * sigmoid(x); y ~ Bernoulli(p)"
    )
    np.testing.assert_allclose(compute_log_likelihood(model, 1, [1]), 201 * special.log_expit(1))
