"""Productions for a row's inputs: unmodelled, drawn from a fixed distribution, or evidence."""

import math
from collections.abc import Callable, Collection

from ppl_pfn.language.dates import parse_epoch_days
from ppl_pfn.training.generator import priors
from ppl_pfn.training.generator.columns import BINARY, MARGINALS, POSITIVE, REAL, Category, Column, Numbers
from ppl_pfn.training.generator.expression import SUM, Expr, format_call, make_number
from ppl_pfn.training.generator.script import INPUTS, Input, Script

CONTINUOUS = (*REAL, *POSITIVE, "fraction")
_MARGINAL_WEIGHTS = {"normal": 6, "uniform": 3, "skewed": 2, "span": 3, "binary": 3}  # the others have 0.7


def write_number(script: Script, marginals: Collection[str] = MARGINALS) -> Expr:
    value, marginal = _write_numbers(script, marginals, 0)
    script.numbers.append(Input(value, marginal))
    return value


def choose_number(script: Script, marginals: Collection[str] = MARGINALS, reuse: float = 0.5) -> Expr:
    known = [each.value for each in script.numbers if each.marginal in marginals]
    return script.random.choice(known) if known and script.sample_bool(reuse) else write_number(script, marginals)


def write_vector(script: Script, size: int) -> Expr:
    script.tags.add("vector_input")
    return _write_numbers(script, (*REAL, "binary"), size)[0]


def choose_category(script: Script, reuse: float = 0.65) -> str:
    if script.categories and (len(script.categories) > 2 or script.sample_bool(reuse)):
        return script.random.choice(script.categories)
    if script.categories:
        script.tags.add("crossed")
    name = script.make_name("g")
    script.categories.append(name)
    levels = script.sample_log_uniform(2, 10) if script.sample_bool(0.55) else script.sample_log_uniform(8, 300)
    _declare(script, Category(name, round(levels)), ": category")
    return name


def write_indicator(script: Script) -> Expr:
    """A column of 0 and 1 that no predictor uses."""
    column = Numbers(script.make_name("status"), "binary")
    _declare(script, column)
    return Expr(column.name, column.from_noise(script.sample_noise()))


def write_measurement(script: Script, mean: Expr, scale: float) -> Expr:
    """An input that is evidence about `mean`."""
    script.tags.add("evidence")
    with script.restrict_priors():
        noise = priors.write_positive(script, "s_x", scale) if script.sample_bool(0.6) else make_number(scale)
    value = script.draw(INPUTS, "x", format_call("Normal", mean, noise), mean.values + scale * script.sample_noise())
    script.return_input(value.text)
    return value


def _declare(script: Script, column: Column, kind: str = "") -> None:
    script.write(INPUTS, f"input {column.name}{kind}")
    script.return_input(column.name)
    script.columns.append(column)


def _write_numbers(script: Script, marginals: Collection[str], size: int) -> tuple[Expr, str]:
    """A new input and its marginal: a vector of this size, or a scalar if the size is 0."""
    marginal = script.pick(**{name: _MARGINAL_WEIGHTS.get(name, 0.7) for name in marginals})
    loc, scale = 0.0, 1.0
    if script.raw_units and marginal in (*REAL, "skewed", "span", "doses"):
        scale = script.sample_log_uniform(1e-3, 1e5) if script.sample_bool(0.35) else script.sample_log_uniform(0.3, 50)
        if marginal in REAL and not size and script.sample_bool(0.7):
            loc = scale * script.sample_log_uniform(1, 200 if script.sample_bool(0.15) else 10)
    name = script.make_name("x")
    if not size and marginal == "uniform" and script.sample_bool(0.06):
        return _write_date(script, name), marginal
    column = Numbers(name, marginal, loc, scale, (size,) if size else (), script.sample_sign() * script.collinearity)
    declared = f"{name}[{size}]" if size else name
    if not size and marginal in ("normal", "skewed", *BINARY) and script.sample_bool(0.025, "evidence"):
        script.write(INPUTS, f"{declared} ~ {_write_learned_distribution(script, column)}")
    elif script.models_inputs:
        script.tags.add("modelled_inputs")
        script.write(INPUTS, f"{declared} ~ {_format_fixed_distribution(column)}")
        if script.sample_bool(0.5):  # real inputs need not follow it
            script.columns.append(column)
    else:
        script.write(INPUTS, f"input {declared}")
        script.columns.append(column)
    script.return_input(name)
    return Expr(name, column.from_noise(script.sample_noise())), marginal


def _write_date(script: Script, name: str) -> Expr:
    """Days from a date in the middle."""
    middle = f"{script.random.randint(1990, 2025)}-{script.random.randint(1, 12):02}-01"
    column = Numbers(name, "uniform", parse_epoch_days(middle), script.sample_log_uniform(10, 2000))
    _declare(script, column, ": date")
    return Expr(f'{name} - date("{middle}")', column.from_noise(script.sample_noise()) - column.loc, SUM)


def _format_fixed_distribution(column: Numbers) -> str:
    """One that is much like the column's marginal."""
    loc, scale = column.loc, column.scale
    centre = make_number(loc, scale)
    distributions: dict[str, Callable[[], str]] = {
        "normal": lambda: format_call("Normal", centre, scale),
        "uniform": lambda: format_call(
            "Uniform", make_number(loc - 2 * scale, scale), make_number(loc + 2 * scale, scale)
        ),
        "heavy": lambda: format_call("StudentT", 4, centre, 0.7 * scale),
        "clustered": lambda: format_call("Laplace", centre, 0.7 * scale),
        "skewed": lambda: format_call("LogNormal", make_number(math.log(scale), 0.1), 0.8),
        "span": lambda: format_call("Uniform", 0.03 * scale, 3 * scale),
        "doses": lambda: format_call("Gamma", 1.5, 1.2 / scale),
        "steps": lambda: "DiscreteUniform(1, 24)",
        "count": lambda: "DiscreteUniform(2, 20)",
        "rating": lambda: "DiscreteUniform(1, 5)",
        "fraction": lambda: "Beta(2, 2)",
        "binary": lambda: "Bernoulli(0.5)",
        "rare": lambda: "Bernoulli(0.15)",
    }
    return distributions[column.marginal]()


def _write_learned_distribution(script: Script, column: Numbers) -> str:
    if column.marginal in BINARY:
        return format_call("Bernoulli", priors.write_probability(script, "p_x"))
    with script.narrow_priors():
        if column.marginal == "skewed":
            return format_call("LogNormal", priors.write_real(script, "m_x", math.log(column.scale), 0.3), 0.7)
        mean = priors.write_real(script, "m_x", column.loc, column.scale / 2)
        return format_call("Normal", mean, priors.write_positive(script, "s_x", column.scale, narrow=True))
