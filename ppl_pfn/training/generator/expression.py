"""Source text that carries plausible values, so that constants can be chosen to suit it.

Text may hold `{stated|actual}`: what the program says, and what its sibling says. The sibling simulates the data of a
misspecified task.
"""

import math
import re
from dataclasses import dataclass, replace

import numpy as np

from ppl_pfn.language.functions import ELEMENTWISE, NUMPY
from ppl_pfn.numerics.arrays import Array

PILOT_SIZE = 48
TEST, SUM, PRODUCT, POWER, ATOM = range(5)  # how tightly an expression binds
_BINDING = {"+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT, "**": POWER}
_ALTERNATIVES = re.compile(r"\{([^|]*)\|([^}]*)\}")


def select_stated(text: str) -> str:
    return _ALTERNATIVES.sub(r"\1", text)


def select_actual(text: str) -> str:
    return _ALTERNATIVES.sub(r"\2", text)


def join_versions(stated_text: str, actual_text: str) -> str:
    return f"{{{select_stated(stated_text)}|{select_actual(actual_text)}}}"


@dataclass(frozen=True, eq=False)
class Expr:
    text: str
    values: Array  # (PILOT_SIZE,) over rows and typical latents, or one constant; for a vector, those of a typical item
    binding: int = ATOM

    def __str__(self) -> str:
        return self.text

    @property
    def loc(self) -> float:
        return float(self.values.sum()) / self.values.size

    @property
    def magnitude(self) -> float:
        """The root mean square; 1 where that is of no use as a unit."""
        return _compute_rms(self.values)

    @property
    def spread(self) -> float:
        return _compute_rms(self.values - self.loc)

    def quantile(self, level: float) -> float:
        return float(np.sort(self.values)[int(level * (self.values.size - 1))])

    def parenthesize(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"

    def at(self, *indices: Expr | str | int) -> Expr:
        return Expr(f"{self.parenthesize(ATOM)}[{', '.join(map(str, indices))}]", self.values)

    def with_actual(self, other: Expr) -> Expr:
        """This in the program, and the other in its sibling."""
        return replace(self, text=join_versions(self.text, other.parenthesize(self.binding)))

    def __add__(self, other: Operand) -> Expr:
        return apply_operator(self, "+", other)

    def __radd__(self, other: float) -> Expr:
        return apply_operator(other, "+", self)

    def __sub__(self, other: Operand) -> Expr:
        return apply_operator(self, "-", other)

    def __rsub__(self, other: float) -> Expr:
        return apply_operator(other, "-", self)

    def __mul__(self, other: Operand) -> Expr:
        return apply_operator(self, "*", other)

    def __rmul__(self, other: float) -> Expr:
        return apply_operator(other, "*", self)

    def __truediv__(self, other: Operand) -> Expr:
        return apply_operator(self, "/", other)

    def __rtruediv__(self, other: float) -> Expr:
        return apply_operator(other, "/", self)

    def __pow__(self, other: Operand) -> Expr:
        return apply_operator(self, "**", other)

    def __neg__(self) -> Expr:
        return Expr(f"-{self.parenthesize(POWER)}", -self.values, PRODUCT)


Operand = Expr | float


def _compute_rms(values: Array) -> float:
    size = math.sqrt(float(np.vdot(values, values)) / values.size)
    return size if 1e-30 < size < 1e30 else 1.0


def make_number(value: float, resolution: float | None = None) -> Expr:
    """Rounded as a person would: to the leading digit of `resolution`, or else to one or two digits."""
    step = resolution or abs(value) / 3
    value = round(value, -math.floor(math.log10(step))) + 0.0 if step else 0.0
    return Expr(f"{value:.12g}", np.array([value]), ATOM if value >= 0 else PRODUCT)


def lift(operand: Operand) -> Expr:
    if isinstance(operand, Expr):
        return operand
    return make_number(operand, 1 if isinstance(operand, int) else None)


def apply_operator(left: Operand, operator: str, right: Operand) -> Expr:
    a, b = lift(left), lift(right)
    binding = _BINDING.get(operator, TEST)
    if (binding == SUM and b.text == "0") or (binding > SUM and b.text == "1"):
        return a
    if (operator, a.text) in (("+", "0"), ("*", "1")):
        return b
    if binding == SUM and b.values.size == 1 and b.text.startswith("-"):
        return apply_operator(a, "-" if operator == "+" else "+", Expr(b.text[1:], -b.values))
    first = a.parenthesize(binding if binding in (SUM, PRODUCT) else binding + 1)
    second = b.parenthesize(binding if operator == "+" else binding + 1)
    return Expr(f"{first} {operator} {second}", ELEMENTWISE[operator].compute(NUMPY, a.values, b.values), binding)


def format_call(head: str, *arguments: Operand | str, **keywords: Operand) -> str:
    """The text of a call, of a function or of a distribution."""
    texts = [argument if isinstance(argument, str) else lift(argument).text for argument in arguments]
    texts += [f"{name}={lift(value)}" for name, value in keywords.items()]
    return f"{head}({', '.join(texts)})"


def call(function: str, *operands: Operand) -> Expr:
    values = [lift(operand).values for operand in operands]
    if function in ("relu", "clip"):
        result = np.clip(values[0], *(values[1:] or (0.0, np.inf)))
    else:
        result = ELEMENTWISE[function].compute(NUMPY, *values)
    return Expr(format_call(function, *operands), result)


def make_conditional(test: Expr, then: Operand, otherwise: Operand) -> Expr:
    a, b = lift(then), lift(otherwise)
    return Expr(f"({a} if {test} else {b})", np.where(test.values, a.values, b.values))


def make_vector(*items: Operand) -> Expr:
    lifted = [lift(item) for item in items]
    return Expr(f"[{', '.join(item.text for item in lifted)}]", lifted[-1].values)


def sum_terms(terms: list[Expr]) -> Expr:
    return sum(terms[1:], terms[0])


def center(x: Expr) -> Expr:
    return x - make_number(x.loc, x.spread)


def standardize(x: Expr) -> Expr:
    return center(x) if 0.6 < x.spread < 1.6 else center(x) / x.spread
