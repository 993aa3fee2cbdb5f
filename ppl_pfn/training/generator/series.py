"""Productions for rows that read earlier rows. Every recursion is stable under the prior, so no series explodes."""

import math

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.training.generator import inputs, likelihoods, priors, targets, terms
from ppl_pfn.training.generator.expression import (
    ATOM,
    Expr,
    Operand,
    call,
    format_call,
    make_number,
    standardize,
    sum_terms,
)
from ppl_pfn.training.generator.script import PRIOR, ROW, Script


def choose_panel(script: Script) -> str:
    """The keyword argument of `previous`, or an empty string."""
    return f"by={inputs.choose_category(script, 0.9)}" if script.has_inputs and script.sample_bool(0.3, "panel") else ""


def read_previous(name: str, initial: Operand, values: Array, panel: str, lag: int = 1) -> Expr:
    return Expr(format_call("previous", name, initial, *filter(None, [f"lag={lag}" * (lag > 1), panel])), values)


def draw_persistence(script: Script, stem: str, bound: float = 1.0) -> Expr:
    if script.sample_bool(0.5):
        return script.draw(
            PRIOR, stem, format_call("Uniform", -bound, bound), 0.5 * bound * np.tanh(script.sample_noise())
        )
    fraction = priors.write_probability(script, stem, script.random.uniform(0.3, 0.8))
    return fraction if bound == 1 else bound * fraction


def _sum_lags(script: Script, name: str, stem: str, size: float, panel: str) -> Expr:
    """The absolute coefficients sum to at most 1."""
    lags = script.random.choices(([1], [1, 2], [1, 2, 3], [1, 7], [12]), (12, 4, 1, 2, 1))[0]
    bound = math.floor(100 / len(lags)) / 100
    return sum_terms(
        [
            draw_persistence(script, stem, bound) * read_previous(name, 0, size * script.sample_noise(), panel, k)
            for k in lags
        ]
    )


def write_autoregression(script: Script) -> None:
    """A regression with AR, MA or ARMA errors."""
    response, panel = targets.choose_response(script, [likelihoods.write_real_target]), choose_panel(script)
    trend = script.let(ROW, "trend", terms.write_predictor(script, response.loc, response.size))
    kind, parts = script.pick(ar=5, ma=1.5, arma=3), [trend]
    script.tags.add(kind)
    if kind != "ma":
        parts.append(_sum_lags(script, "deviation", "rho", response.size, panel))
    if kind != "ar":
        parts.append(_sum_lags(script, "innovation", "theta", response.size, panel))
    mean = script.let(ROW, "step_mean", sum_terms(parts))
    script.write(ROW, f"y ~ {response.distribution(mean)}")
    if kind != "ma":
        script.write(ROW, f"deviation = y - {trend}")
    if kind != "ar":
        script.write(ROW, f"innovation = y - {mean}")


def write_lagged_target(script: Script) -> None:
    """The link of the target's mean is linear in a function of the last target."""
    kinds: list[targets.Kind] = [
        likelihoods.write_real_target,
        likelihoods.write_count_target,
        likelihoods.write_binary_target,
    ]
    response, panel = targets.choose_response(script, kinds), choose_panel(script)
    loc, size = response.loc or 0.0, response.size
    if "binary_target" in script.tags:
        term = priors.write_coefficient(script, 1.5) * read_previous("y", 0, (script.sample_noise() > 0) * 1.0, panel)
    elif "count_target" in script.tags:
        last = read_previous("y", round(math.exp(loc)), np.exp(loc + size * script.sample_noise()), panel)
        term = draw_persistence(script, "rho", 0.8) * (call("log", 1 + last) - loc)
    else:
        initial = priors.write_real(script, "y_start", loc, size) if script.sample_bool(0.3) else make_number(loc)
        term = draw_persistence(script, "rho") * (
            read_previous("y", initial, loc + size * script.sample_noise(), panel) - loc
        )
    script.write(ROW, f"y ~ {response.distribution(terms.write_predictor(script, response.loc, size) + term)}")


def write_garch(script: Script) -> None:
    size, panel = script.sample_log_uniform(0.01, 30) if script.raw_units else 1.0, choose_panel(script)
    script.tags.add("real_target")
    mean = terms.write_predictor(script, 0.0, 0.3 * size) if script.sample_bool(0.6) else make_number(0)
    with script.nest():
        floor = priors.write_positive(script, "omega", 0.2 * size**2, narrow=True)
    reaction = priors.write_probability(script, "alpha", 0.2)
    variance = floor + reaction * read_previous("shock", 0, size * script.sample_noise(), panel) ** 2
    if script.sample_bool(0.8):
        memory = script.let(PRIOR, "beta", (1 - reaction) * priors.write_probability(script, "memory", 0.7))
        variance += memory * read_previous("variance", size**2, size**2 * np.exp(0.3 * script.sample_noise()), panel)
    script.write(ROW, f"variance = {variance}")
    script.write(ROW, f"y ~ {format_call('Normal', mean, 'sqrt(variance)')}")
    script.write(ROW, f"shock = y - {mean.parenthesize(ATOM)}")


def write_adstock(script: Script) -> None:
    """The effect of an input decays over the later rows."""
    script.has_inputs = True
    response, panel = targets.choose_response(script, targets.NUMERIC), choose_panel(script)
    impulse, decay = standardize(inputs.write_number(script)), priors.write_probability(script, "decay")
    stock = (1 - decay) * impulse + decay * read_previous("stock", 0, impulse.values, panel)
    script.write(ROW, f"stock = {stock}")
    effect = Expr("stock", stock.values)
    effect = call("tanh", effect) if script.sample_bool(0.4, "saturation") else effect
    mean = terms.write_scaled(script, effect, response.size) + terms.write_predictor(
        script, response.loc, response.size
    )
    script.write(ROW, f"y ~ {response.distribution(mean)}")


def write_exponential_smoothing(script: Script) -> None:
    response, panel = targets.choose_response(script, [likelihoods.write_real_target]), choose_panel(script)
    start = priors.write_real(script, "level_start", response.loc or 0.0, response.size)
    level = script.let(ROW, "last_level", read_previous("smoothed", start, start.values, panel))
    script.write(ROW, f"y ~ {response.distribution(level)}")
    script.write(ROW, f"smoothed = {level} + {priors.write_probability(script, 'gain', 0.3)} * (y - {level})")
