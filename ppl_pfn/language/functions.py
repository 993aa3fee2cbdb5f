"""The operators and functions of the language: value, derivative and range, each in one row of a table."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ppl_pfn.language.support import BINARY, POSITIVE, REAL, UNIT, Support
from ppl_pfn.numerics.arrays import ITEM, Array, log1p


@dataclass(frozen=True)
class Library:
    """NumPy with SciPy, or their JAX twins: one definition of a function serves both."""

    xp: Any
    special: Any


NUMPY = Library(np, special)


@dataclass(frozen=True)
class Function:
    compute: Callable[..., Array]  # (library, *arguments)
    support: Callable[..., Support]  # (*supports of the arguments)
    # One for each argument, (result, *arguments) -> derivative; None where the result is a step function.
    partials: tuple[Callable[..., Any] | None, ...]

    @property
    def arity(self) -> int:
        return len(self.partials)


@dataclass(frozen=True)
class VectorFunction:
    compute: Callable[[Library, Array], Array]
    support: Callable[[Support, int], Support]  # (support of the items, their number)
    reduces: bool


# Each is monotone in any one argument while the others stay fixed, so it folds no peak into two.
MONOTONE = {"+", "-", "*", "/", "negate", "exp", "log", "log1p", "sqrt", "sigmoid", "logit", "softplus", "normal_cdf"}
MONOTONE |= {"expm1", "log1mexp", "logit_exp", "log_normal_cdf", "logit_normal_cdf"}


def softplus(x: Array, xp: Any = np) -> Array:
    """Several times faster than `logaddexp`. For JAX, two `where` keep the derivative right at zero."""
    if xp is np:
        return np.maximum(x, log1p(np.exp(np.minimum(np.maximum(x, -700), 40))))
    return xp.where(x > 0, x, 0.0) + xp.log1p(xp.exp(xp.where(x > 0, -x, x)))


def logsumexp(x: Array, axis: int | tuple[int, ...], xp: Any = np) -> Array:
    """Keeps the axis, with size 1."""
    top = x.max(axis=axis, keepdims=True)
    top = xp.where(xp.isfinite(top), top, 0.0)
    return xp.log(xp.exp(x - top).sum(axis=axis, keepdims=True)) + top


def logsubexp(a: Array, b: Array, xp: Any = np) -> Array:
    """log(exp(a) - exp(b)), and -inf where that difference is not positive."""
    return xp.where(b >= a, -np.inf, a + xp.log(-xp.expm1(b - a)))


def _compute_normal_at_hazard(m: Library, hazard: Array) -> Array:
    """The standard normal value that is exceeded with probability exp(-hazard), from the nearer tail."""
    below, above = -m.xp.expm1(-hazard), m.xp.exp(-hazard)
    return m.xp.where(below < above, 1.0, -1.0) * m.special.ndtri(m.xp.where(below < above, below, above))


def _compute_log1mexp(m: Library, x: Array) -> Array:
    """log(1 - exp(x)). Each side gets a harmless argument where it is not used, so that JAX's derivative is finite."""
    is_near_zero = x > -1
    near, far = m.xp.where(is_near_zero, x, -1.0), m.xp.where(is_near_zero, -1.0, x)
    return m.xp.where(is_near_zero, m.xp.log(-m.xp.expm1(near)), m.xp.log1p(-m.xp.exp(far)))


def _compute_logit_normal_cdf(m: Library, x: Array) -> Array:
    if m is NUMPY and not (np.abs(x) > 37).any():  # one tail gives both, until it underflows
        return np.copysign(special.logit(special.ndtr(-np.abs(x))), x)
    return m.special.log_ndtr(x) - m.special.log_ndtr(-x)


def _compute_inverse_mills_ratio(x: Array) -> Array:
    return math.sqrt(2 / math.pi) / special.erfcx(-x * math.sqrt(0.5))


def _define_increasing(
    compute: Callable[..., Array], slope: Callable[..., Any] | None, domain: Support = REAL
) -> Function:
    def support(x: Support) -> Support:
        ends = compute(NUMPY, np.clip([x.low, x.high], domain.low, domain.high))
        return Support.from_values(ends, integer=slope is None)

    return Function(compute, support, (slope,))


def _test(compute: Callable[..., Array], arity: int = 2) -> Function:
    return Function(lambda _, *operands: compute(*operands) * 1.0, lambda *_: BINARY, (None,) * arity)


def _derive_sum_support(a: Support, b: Support) -> Support:
    return Support.from_values([a.low + b.low, a.high + b.high], a.integer and b.integer)


def _derive_negated_support(a: Support) -> Support:
    return Support(-a.high, -a.low, a.integer)


def _derive_product_support(a: Support, b: Support) -> Support:
    corners = [x * y if x and y else 0.0 for x in (a.low, a.high) for y in (b.low, b.high)]
    return Support.from_values(corners, a.integer and b.integer)


def _derive_quotient_support(a: Support, b: Support) -> Support:
    if b.low < 0 <= b.high or b.high == 0:
        return REAL
    return _derive_product_support(a, Support(1 / b.high, 1 / b.low if b.low else math.inf))


def _derive_absolute_support(a: Support) -> Support:
    return Support(max(a.low, -a.high, 0.0), max(-a.low, a.high), a.integer)


def _derive_power_support(base: Support, exponent: Support) -> Support:
    integer = base.integer and exponent.integer and exponent.low >= 0
    if exponent.low == exponent.high and exponent.low % 2 == 0:
        base = _derive_absolute_support(base)
    if base.low < 0:
        return Support(integer=integer)
    ends = np.abs([[base.low], [base.high]])  # a negative power of -0.0 would be -inf
    return Support.from_values(np.power(ends, [exponent.low, exponent.high]).flat, integer)


def _derive_extreme_support(pick: Callable[[float, float], float]) -> Callable[[Support, Support], Support]:
    return lambda a, b: Support(pick(a.low, b.low), pick(a.high, b.high), a.integer and b.integer)


def _one(*_: Array) -> float:
    return 1.0


def _minus_one(*_: Array) -> float:
    return -1.0


_WAVE = Support(-1.0, 1.0)

# What a program can call by name. `relu` and `clip` are written with `max` and `min` when the graph is built.
NAMED: dict[str, Function] = {
    "exp": _define_increasing(lambda m, x: m.xp.exp(x), lambda y, x: y),
    "expm1": _define_increasing(lambda m, x: m.xp.expm1(x), lambda y, x: np.exp(x)),
    "log": _define_increasing(lambda m, x: m.xp.log(x), lambda y, x: 1 / x, POSITIVE),
    "log1p": _define_increasing(lambda m, x: m.xp.log1p(x), lambda y, x: 1 / (1 + x), Support(-1.0)),
    "log10": _define_increasing(lambda m, x: m.xp.log10(x), lambda y, x: 1 / (math.log(10) * x), POSITIVE),
    "sqrt": _define_increasing(lambda m, x: m.xp.sqrt(x), lambda y, x: 0.5 / y, POSITIVE),
    "sinh": _define_increasing(lambda m, x: m.xp.sinh(x), lambda y, x: np.cosh(x)),
    "asinh": _define_increasing(lambda m, x: m.xp.arcsinh(x), lambda y, x: 1 / np.hypot(1, x)),
    "cosh": Function(lambda m, x: m.xp.cosh(x), lambda _: Support(1.0), (lambda y, x: np.sinh(x),)),
    "tanh": _define_increasing(lambda m, x: m.xp.tanh(x), lambda y, x: 1 - y * y),
    "sigmoid": _define_increasing(lambda m, x: m.special.expit(x), lambda y, x: y * special.expit(-x)),
    "logit": _define_increasing(lambda m, x: m.special.logit(x), lambda y, x: 1 / (x * (1 - x)), UNIT),
    "softplus": _define_increasing(lambda m, x: softplus(x, m.xp), lambda y, x: -np.expm1(-y)),
    "normal_cdf": _define_increasing(
        lambda m, x: m.special.ndtr(x), lambda y, x: np.exp(-x * x / 2) / math.sqrt(math.tau)
    ),
    "floor": _define_increasing(lambda m, x: m.xp.floor(x), None),
    "sign": _define_increasing(lambda m, x: m.xp.sign(x), None),
    "lgamma": Function(lambda m, x: m.special.gammaln(x), lambda _: REAL, (lambda y, x: special.digamma(x),)),
    "abs": Function(lambda m, x: m.xp.abs(x), _derive_absolute_support, (lambda y, x: np.sign(x),)),
    "sin": Function(lambda m, x: m.xp.sin(x), lambda _: _WAVE, (lambda y, x: np.cos(x),)),
    "cos": Function(lambda m, x: m.xp.cos(x), lambda _: _WAVE, (lambda y, x: -np.sin(x),)),
    "tan": Function(lambda m, x: m.xp.tan(x), lambda _: REAL, (lambda y, x: 1 + y * y,)),
    "asin": _define_increasing(lambda m, x: m.xp.arcsin(x), lambda y, x: 1 / np.sqrt(1 - x * x), _WAVE),
    "acos": Function(
        lambda m, x: m.xp.arccos(x), lambda _: Support(0.0, math.pi), (lambda y, x: -1 / np.sqrt(1 - x * x),)
    ),
    "atan": _define_increasing(lambda m, x: m.xp.arctan(x), lambda y, x: 1 / (1 + x * x)),
    "atan2": Function(
        lambda m, a, b: m.xp.arctan2(a, b),
        lambda a, b: Support(-math.pi, math.pi),
        (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
    ),
    "min": Function(
        lambda m, a, b: m.xp.minimum(a, b),
        _derive_extreme_support(min),
        (lambda y, a, b: a <= b, lambda y, a, b: a > b),
    ),
    "max": Function(
        lambda m, a, b: m.xp.maximum(a, b),
        _derive_extreme_support(max),
        (lambda y, a, b: a >= b, lambda y, a, b: a < b),
    ),
}

OPERATORS: dict[str, Function] = {
    "+": Function(lambda m, a, b: a + b, _derive_sum_support, (_one, _one)),
    "-": Function(
        lambda m, a, b: a - b, lambda a, b: _derive_sum_support(a, _derive_negated_support(b)), (_one, _minus_one)
    ),
    "*": Function(lambda m, a, b: a * b, _derive_product_support, (lambda y, a, b: b, lambda y, a, b: a)),
    "/": Function(lambda m, a, b: a / b, _derive_quotient_support, (lambda y, a, b: 1 / b, lambda y, a, b: -y / b)),
    "**": Function(
        lambda m, a, b: a * a if b.size == 1 and m is NUMPY and b == 2 and b.ndim <= a.ndim else a**b,
        _derive_power_support,
        (lambda y, a, b: b * a ** (b - 1), lambda y, a, b: y * np.log(np.where(a == 0, 1.0, a))),
    ),
    "negate": Function(lambda m, x: -x, _derive_negated_support, (_minus_one,)),
    "<": _test(lambda a, b: a < b),
    "<=": _test(lambda a, b: a <= b),
    ">": _test(lambda a, b: a > b),
    ">=": _test(lambda a, b: a >= b),
    "==": _test(lambda a, b: a == b),
    "!=": _test(lambda a, b: a != b),
    "and": _test(lambda a, b: (a != 0) & (b != 0)),
    "or": _test(lambda a, b: (a != 0) | (b != 0)),
    "not": _test(lambda x: x == 0, arity=1),
    "where": Function(
        lambda m, test, a, b: m.xp.where(test != 0, a, b),
        lambda test, a, b: a | b,
        (None, lambda y, test, a, b: test != 0, lambda y, test, a, b: test == 0),
    ),
}

# What only the compiler emits.
INTERNAL: dict[str, Function] = {
    # NaN outside [low, high], so that a run with an invalid parameter gets no weight.
    "within": Function(
        lambda m, x, low, high: m.xp.where((low <= x) & (x <= high), x, np.nan),
        lambda x, low, high: Support(max(x.low, low.low), min(x.high, high.high), x.integer),
        (_one, None, None),
    ),
    "logaddexp": Function(
        lambda m, a, b: m.xp.logaddexp(a, b),
        lambda a, b: REAL,
        (lambda y, a, b: np.exp(a - y), lambda y, a, b: np.exp(b - y)),
    ),
    "logsubexp": Function(
        lambda m, a, b: logsubexp(a, b, m.xp),
        lambda a, b: REAL,
        (lambda y, a, b: np.exp(a - y), lambda y, a, b: -np.exp(b - y)),
    ),
    # These keep the precision of a probability near 0 or 1; `density.precision` puts them in.
    "log1mexp": Function(_compute_log1mexp, lambda _: Support(high=0.0), (lambda y, x: -1 / np.expm1(-x),)),
    "logit_exp": Function(lambda m, x: x - m.xp.log(-m.xp.expm1(x)), lambda _: REAL, (lambda y, x: -1 / np.expm1(x),)),
    "log_normal_cdf": _define_increasing(
        lambda m, x: m.special.log_ndtr(x), lambda y, x: _compute_inverse_mills_ratio(x)
    ),
    "logit_normal_cdf": _define_increasing(
        _compute_logit_normal_cdf, lambda y, x: _compute_inverse_mills_ratio(-np.abs(x)) * (1 + np.exp(-np.abs(y)))
    ),
    "log_power": Function(  # of a base given by its logarithm; 0 ** 0 is 1
        lambda m, log_base, exponent: m.xp.where(exponent == 0, 0.0, log_base * exponent),
        _derive_product_support,
        (lambda y, a, b: b, lambda y, a, b: a),
    ),
    "mean_cosine": Function(  # of a centred von Mises draw, from its concentration
        lambda m, x: m.special.i1e(x) / m.special.i0e(x), lambda _: _WAVE, (lambda y, x: 1 - y / x - y * y,)
    ),
    "normal_at_hazard": _define_increasing(
        _compute_normal_at_hazard, lambda y, x: np.exp(y * y / 2 - x) * math.sqrt(math.tau), POSITIVE
    ),
}

ELEMENTWISE = NAMED | OPERATORS | INTERNAL


def _derive_total_support(items: Support, size: int) -> Support:
    return Support(items.low * size, items.high * size, items.integer)


VECTOR: dict[str, VectorFunction] = {
    "sum": VectorFunction(lambda m, x: m.xp.sum(x, axis=ITEM), _derive_total_support, reduces=True),
    "logsumexp": VectorFunction(lambda m, x: logsumexp(x, ITEM, m.xp)[..., 0, :, :, :], lambda *_: REAL, reduces=True),
    "cumsum": VectorFunction(
        lambda m, x: m.xp.cumsum(x, axis=ITEM),
        lambda items, size: items | _derive_total_support(items, size),
        reduces=False,
    ),
    "softmax": VectorFunction(lambda m, x: m.xp.exp(x - logsumexp(x, ITEM, m.xp)), lambda *_: UNIT, reduces=False),
    "sort": VectorFunction(lambda m, x: m.xp.sort(x, axis=ITEM), lambda items, _: items, reduces=False),
}

# Correlation as a function of distance over lengthscale.
KERNELS: dict[str, Callable[[Any, Array], Array]] = {
    "rbf": lambda xp, d: xp.exp(-0.5 * d * d),
    "periodic": lambda xp, d: xp.exp(-0.5 * d * d),  # of the distance across a circle
    "matern12": lambda xp, d: xp.exp(-d),
    "matern32": lambda xp, d: (1 + math.sqrt(3) * d) * xp.exp(-math.sqrt(3) * d),
    "matern52": lambda xp, d: (1 + d * (math.sqrt(5) + 5 / 3 * d)) * xp.exp(-math.sqrt(5) * d),
}


# The name of each kernel and the number of its settings. Periodic kernels come last.
type ProductKernel = tuple[tuple[str, int], ...]


def is_periodic(kernel: str | ProductKernel) -> bool:
    """Whether its last setting is a period."""
    return (kernel if isinstance(kernel, str) else kernel[-1][0]) == "periodic"


def compute_correlation(xp: Any, kernel: str | ProductKernel, settings: Array, offsets: Array) -> Array:
    """At offsets (dimension, ...). The settings (setting, ...) are one lengthscale or one each, and then any period."""
    if not isinstance(kernel, str):
        (name, count), rest = kernel[0], kernel[1:]
        first = compute_correlation(xp, name, settings[:count], offsets)
        return first * compute_correlation(xp, rest, settings[count:], offsets) if rest else first
    if kernel == "periodic":
        settings, offsets = settings[:-1], 2 * xp.sin(math.pi * offsets / settings[-1])
    if len(settings) > 1:
        offsets = offsets / settings
    distance = xp.sqrt((offsets**2).sum(axis=0) + 1e-300)  # the root has no derivative at zero
    distance = distance if len(settings) > 1 else distance / settings[0]
    # Further out a correlation is below 1e-17, and subnormal numbers would slow `exp` and every factorisation.
    return KERNELS[kernel](xp, xp.minimum(distance, 9.0 if kernel in ("rbf", "periodic") else 40.0))
