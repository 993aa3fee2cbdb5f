"""The function table: values against plain Python, partials against differences, supports against values."""

import itertools
import math
import operator

import numpy as np
import pytest
from scipy import special, stats

from ppl_pfn.language.functions import ELEMENTWISE, KERNELS, NUMPY, VECTOR
from ppl_pfn.language.support import Support

REFERENCES = {
    **{name: getattr(math, name) for name in ("exp", "log", "log1p", "log10", "sqrt", "tanh", "floor", "sin", "cos")},
    **{name: getattr(math, name) for name in ("tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh")},
    "expm1": math.expm1,
    "lgamma": math.lgamma,
    "sign": lambda x: (x > 0) - (x < 0),
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "logit": lambda x: math.log(x / (1 - x)),
    "softplus": lambda x: math.log(1 + math.exp(x)),
    "normal_cdf": lambda x: math.erfc(-x / math.sqrt(2)) / 2,
    "abs": abs,
    "min": min,
    "max": max,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": math.pow,
    "negate": operator.neg,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "and": lambda a, b: bool(a and b),
    "or": lambda a, b: bool(a or b),
    "not": operator.not_,
    "where": lambda test, a, b: a if test else b,
    "within": lambda x, low, high: x if low <= x <= high else math.nan,
    "logsubexp": lambda a, b: math.log(math.exp(a) - math.exp(b)) if a > b else -math.inf,
    "mean_cosine": lambda x: special.iv(1, x) / special.iv(0, x),
    "normal_at_hazard": lambda x: stats.norm.isf(math.exp(-x)),
    "log1mexp": lambda x: math.log(1 - math.exp(x)),
    "logit_exp": lambda x: x - math.log(1 - math.exp(x)),
    "log_normal_cdf": lambda x: math.log(stats.norm.cdf(x)),
    "logit_normal_cdf": lambda x: math.log(stats.norm.cdf(x) / stats.norm.sf(x)),
    "log_power": lambda log_base, exponent: math.log(math.exp(log_base) ** exponent),
    "logaddexp": lambda a, b: math.log(math.exp(a) + math.exp(b)),
}
VECTOR_REFERENCES = {
    "sum": sum,
    "logsumexp": special.logsumexp,
    "cumsum": lambda items: list(itertools.accumulate(items)),
    "softmax": special.softmax,
    "sort": sorted,
}
GRID = np.array([-30, -3, -2, -1, -0.4, 0, 0.3, 0.8, 1, 2, 2.5, 3, 30])
SUPPORTS = [
    Support(),
    Support(0.0),
    Support(-0.0, 2.0),
    Support(-math.inf, 0.0),
    Support(0.0, 1.0),
    Support(-3.0, -0.4),
    Support(-2.0, 3.0, integer=True),
    Support(1.0, integer=True),
    Support(2.0, 2.0, integer=True),
    Support(-1.0, -1.0, integer=True),
    Support(-2.0, -2.0, integer=True),
]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # callers evaluate with NumPy's warnings off


def list_members(support):
    return GRID[(support.low <= GRID) & (support.high >= GRID) & ((GRID % 1 == 0) | (not support.integer))]


def contains_all(support, values):
    values = values[np.isfinite(values)]
    whole = not support.integer or (values % 1 == 0).all()
    return whole and (support.low <= values + 1e-12).all() and (values - 1e-12 <= support.high).all()


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_values(name):
    function = ELEMENTWISE[name]
    for arguments in itertools.product([-1.5, 0.0, 0.3, 2.0], repeat=function.arity):
        actual = float(function.compute(NUMPY, *map(np.asarray, arguments)))
        try:
            expected = float(REFERENCES[name](*arguments))
        except ValueError, ZeroDivisionError:
            assert not math.isfinite(actual)
        else:
            assert actual == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_partials(name):
    function, step = ELEMENTWISE[name], 1e-6
    arguments = np.random.default_rng(0).uniform(0.05, 2, (function.arity, 200))
    arguments *= np.random.default_rng(1).choice([-1, 1], arguments.shape)
    result = function.compute(NUMPY, *arguments)
    for shift, partial in zip(step * np.eye(function.arity)[..., None], function.partials, strict=True):
        rise = function.compute(NUMPY, *(arguments + shift)) - function.compute(NUMPY, *(arguments - shift))
        actual = np.broadcast_to(partial(result, *arguments) if partial else 0.0, result.shape)
        defined = np.isfinite(rise)
        assert defined.sum() > 10
        np.testing.assert_allclose(actual[defined] * 1.0, rise[defined] / (2 * step), 1e-5, 1e-7)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_supports_hold_every_value(name):
    function = ELEMENTWISE[name]
    for supports in itertools.product(SUPPORTS, repeat=function.arity):
        values = function.compute(NUMPY, *np.meshgrid(*map(list_members, supports)))
        assert contains_all(function.support(*supports), values), supports


@pytest.mark.parametrize("name", VECTOR)
def test_vector_functions(name):
    function = VECTOR[name]
    for support in SUPPORTS:
        items = np.random.default_rng(0).choice(list_members(support), 4)
        values = function.compute(NUMPY, items.reshape(4, 1, 1, 1))
        assert values.shape == ((1, 1, 1) if function.reduces else (4, 1, 1, 1))
        np.testing.assert_allclose(values.ravel(), VECTOR_REFERENCES[name](items), atol=1e-12)
        assert contains_all(function.support(support, 4), values)


def test_large_arguments_do_not_overflow():
    large = np.array([-1000.0, 1000.0])
    assert ELEMENTWISE["softplus"].compute(NUMPY, large).tolist() == pytest.approx([0, 1000])
    assert VECTOR["softmax"].compute(NUMPY, large.reshape(2, 1, 1, 1)).ravel().tolist() == [0, 1]


@pytest.mark.parametrize(("name", "nu"), [("rbf", None), ("matern32", 1.5), ("matern52", 2.5)])
def test_kernels(name, nu):
    distance = np.array([0.01, 0.5, 1, 3])
    if nu is None:
        expected = stats.norm.pdf(distance) / stats.norm.pdf(0)
    else:
        scaled = math.sqrt(2 * nu) * distance
        expected = 2 ** (1 - nu) / math.gamma(nu) * scaled**nu * special.kv(nu, scaled)
    np.testing.assert_allclose(KERNELS[name](np, distance), expected)
