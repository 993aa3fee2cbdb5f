"""Productions for effects that vary over the levels of a category."""

import numpy as np

from ppl_pfn.training.generator import inputs, priors
from ppl_pfn.training.generator.columns import format_label
from ppl_pfn.training.generator.expression import Expr, Operand, call, center, format_call, make_vector
from ppl_pfn.training.generator.script import PRIOR, Script


def _choose_category(script: Script, effects: int = 1, reuse: float = 0.65) -> str:
    category = inputs.choose_category(script, reuse)
    script.effects[category] += effects
    script.tags.add("groups")
    return category


def write_varying(script: Script, stem: str, loc: Operand, scale: float, reuse: float = 0.85) -> Expr:
    """A row's own one of the partially pooled effects around `loc`."""
    category = _choose_category(script, reuse=reuse)
    return priors.write_pooled(script, stem, loc, scale, category).at(category)


def write_varying_positive(script: Script, stem: str, typical: Expr) -> Expr:
    category = _choose_category(script, reuse=0.85)
    with script.nest(), script.narrow_priors():
        spread = priors.write_positive(script, "tau", 0.25)
    values = typical.values * np.exp(0.25 * script.sample_noise())
    return script.draw(PRIOR, stem, format_call("LogNormal", call("log", typical), spread), values, category).at(
        category
    )


def write_varying_intercept(script: Script, size: float) -> Expr:
    return write_varying(script, "u", 0, size, reuse=0.0)


def write_nested_intercepts(script: Script, size: float) -> Expr:
    """One effect for each level of a category, and one for each combination with a second."""
    outer, inner = _choose_category(script, reuse=0.5), inputs.choose_category(script, reuse=0.0)
    effect = priors.write_pooled(script, "u", 0, size, outer).at(outer)
    if inner == outer:
        return effect
    script.effects[inner] += 4  # the combinations far outnumber the levels
    crossing = f"{outer}:{inner}"
    return effect + priors.write_pooled(script, "v", 0, size / 2, crossing).at(crossing)


def write_fixed_effects(script: Script, size: float) -> Expr:
    category = _choose_category(script, reuse=0.0)
    return priors.write_real(script, "u", 0.0, size, category).at(category)


def write_zero_sum_effects(script: Script, size: float) -> Expr:
    category, prior = (
        _choose_category(script, reuse=0.0),
        format_call("ZeroSumNormal", priors.write_positive(script, "tau", size)),
    )
    return script.draw(PRIOR, "u", prior, size * script.sample_noise(), category).at(category)


def write_level_contrast(script: Script, size: float) -> Expr:
    test = f'({inputs.choose_category(script)} == "{format_label(script.random.randrange(2))}")'
    return priors.write_coefficient(script, 1.5 * size) * Expr(test, (script.sample_noise() > 0.5) * 1.0)


def write_varying_slope(script: Script, size: float) -> Expr:
    x = center(inputs.choose_number(script))
    scale = size / x.magnitude
    return write_varying(script, "slope", priors.write_real(script, "b", 0.0, scale), scale / 2) * x


def write_correlated_effects(script: Script, size: float) -> Expr:
    """An intercept and a slope for each level."""
    category = _choose_category(script, effects=2)
    x = center(inputs.choose_number(script))
    first, second = (
        priors.write_positive(script, "tau", size),
        priors.write_positive(script, "tau", size / x.magnitude / 2),
    )
    mean = make_vector(0, priors.write_real(script, "b", 0.0, size / x.magnitude))
    kind, scales = script.pick(rho=2, LKJCholesky=3, LKJ=0.7), make_vector(first, second)
    if kind == "rho":
        cross = script.draw(PRIOR, "rho", "Uniform(-0.95, 0.95)", np.tanh(0.6 * script.sample_noise())) * first * second
        spread = make_vector(make_vector(first**2, cross), make_vector(cross, second**2)).text
    else:
        matrix = script.draw(
            PRIOR, "corr", format_call(kind, 2, script.random.choice((1, 2, 2, 4))), script.sample_noise()
        )
        scaled = script.random.choice((f"diag({scales}) @ {matrix}", format_call("diag_pre_multiply", scales, matrix)))
        spread = f"{scaled} @ diag({scales})" if kind == "LKJ" else f"scale_tril={scaled}"
    effects = script.draw(
        PRIOR, "uv", format_call("MultivariateNormal", mean, spread), script.sample_noise(), f"{category}, 2"
    )
    intercept = Expr(effects.at(category, 0).text, size * script.sample_noise())
    return intercept + Expr(effects.at(category, 1).text, size / x.magnitude * script.sample_noise()) * x
