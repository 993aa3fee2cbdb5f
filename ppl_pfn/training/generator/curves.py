"""Productions for nonlinear shapes of order 1. Their arguments and parameters are productions in turn."""

import math
from collections.abc import Callable

import numpy as np

from ppl_pfn.training.generator import groups, inputs, priors
from ppl_pfn.training.generator.columns import POSITIVE
from ppl_pfn.training.generator.expression import Expr, call, center, format_call, make_number, standardize, sum_terms
from ppl_pfn.training.generator.odes import write_ode_solution
from ppl_pfn.training.generator.script import PRIOR, ROW, TOP, Script

MAX_NESTING = 2
PI = Expr("pi", np.array([math.pi]))


def write_shape(script: Script, *, positive: bool = False) -> Expr:
    productions: dict[Callable[[Script], Expr], float] = {
        write_saturation: 3,
        write_decay: 3,
        write_power_law: 1.5,
        write_s_curve: 3,
        write_bump: 1,
    }
    productions[write_ode_solution] = 0.4
    if not positive:
        productions |= {
            write_periodic: 3,
            write_hinge: 2,
            write_composition: 2.5,
            write_rare_function: 3,
            write_recurrence: 0.3,
        }
    with script.nest():
        return script.choose(productions)(script)


def write_argument(script: Script) -> Expr:
    """An input, or something built from inputs."""
    kind = script.pick(input=12, index=1, shape=1.2 * (script.nesting < MAX_NESTING))
    if kind == "input":
        return inputs.choose_number(script, inputs.CONTINUOUS)
    script.tags.add("nested_curve")
    if kind == "shape":
        return script.let(ROW, "h", write_shape(script))
    first, second = inputs.choose_number(script, inputs.CONTINUOUS), inputs.write_number(script)
    weight = priors.write_real(script, "c", 0.0, first.spread / second.spread)
    return script.let(ROW, "h", first + weight * center(second))


def write_rate(script: Script, stem: str, typical: float) -> Expr:
    kind = script.pick(latent=12, fixed=1, varying=0.7)
    if kind == "fixed":
        return make_number(typical)
    latent = priors.write_positive(script, stem, typical, narrow=True)
    return groups.write_varying_positive(script, f"{stem}_g", latent) if kind == "varying" else latent


def write_position(script: Script, x: Expr) -> Expr:
    """A latent location among the values of `x`."""
    latent = priors.write_real(script, "c", x.quantile(script.random.uniform(0.3, 0.7)), x.spread / 2)
    return groups.write_varying(script, "c_g", latent, x.spread / 4) if script.sample_bool(0.04) else latent


def apply_formula(script: Script, stem: str, formula: Callable[..., Expr], *arguments: Expr) -> Expr:
    """The formula inline, or as a call of a helper."""
    result = formula(*arguments)
    if not script.sample_bool(0.2, "helper"):
        return result
    name = script.make_name(stem)
    parameters = [Expr(f"v{index}", value.values) for index, value in enumerate(arguments)]
    with script.block(TOP, "def " + format_call(name, *parameters)):
        script.write(TOP, f"return {formula(*parameters)}")
    return Expr(format_call(name, *arguments), result.values)


def write_saturation(script: Script) -> Expr:
    x = inputs.choose_number(script, POSITIVE)
    half = write_rate(script, "k", x.quantile(0.4))
    kind = script.pick(hyperbola=3, hill=1.5, exponential=2, tanh=0.6)
    if kind == "hill":
        return apply_formula(
            script, "hill", lambda x, k, n: 1 / (1 + (k / x) ** n), x, half, write_rate(script, "n", 1.8)
        )
    formulas: dict[str, Callable[[Expr, Expr], Expr]] = {
        "hyperbola": lambda x, k: x / (k + x),
        "exponential": lambda x, k: 1 - call("exp", -x / k),
        "tanh": lambda x, k: call("tanh", x / k),
    }
    return apply_formula(script, "saturate", formulas[kind], x, half)


def write_decay(script: Script) -> Expr:
    x = inputs.choose_number(script, POSITIVE)
    speed = write_rate(script, "k", script.sample_log_uniform(0.4, 1.5) / x.loc)
    kind = script.pick(exponential=5, hyperbolic=1, rise_and_fall=1, double=1, stretched=0.5)
    if kind == "hyperbolic":
        return 1 / (1 + speed * x)
    if kind == "stretched":
        return call("exp", -((speed * x) ** write_rate(script, "n", 0.9)))
    falling = apply_formula(script, "decay", lambda x, k: call("exp", -k * x), x, speed)
    if kind == "rise_and_fall":
        return falling * (1 - call("exp", -write_rate(script, "k", 4 / x.loc) * x))
    if kind == "double":
        return call("exp", -call("exp", make_number(script.random.uniform(0.5, 2)) - 2 * speed * x))
    return falling


def write_power_law(script: Script) -> Expr:
    x = inputs.choose_number(script, POSITIVE)
    with script.narrow_priors():
        exponent = write_rate(script, "n", 0.7) if script.sample_bool(0.6) else priors.write_real(script, "n", 0.0, 0.6)
    return (x / x.loc) ** exponent


def write_s_curve(script: Script) -> Expr:
    x = write_argument(script)
    link = script.pick(sigmoid=5, written_out=2, normal_cdf=0.7)

    def formula(x: Expr, middle: Expr, steepness: Expr) -> Expr:
        if link == "written_out":
            return 1 / (1 + call("exp", -steepness * (x - middle)))
        return call(link, steepness * (x - middle))

    steepness = write_rate(script, "k", script.sample_log_uniform(1, 4) / x.spread)
    return apply_formula(script, "growth", formula, x, write_position(script, x), steepness)


def write_bump(script: Script) -> Expr:
    x = write_argument(script)
    distance = (x - write_position(script, x)) / write_rate(script, "width", 0.7 * x.spread)
    kind = script.pick(gaussian=3, lorentzian=1, cusp=0.6)
    if kind == "lorentzian":
        return 1 / (1 + distance**2)
    return call("exp", -0.5 * distance**2 if kind == "gaussian" else -call("abs", distance))


def write_periodic(script: Script) -> Expr:
    x = write_argument(script)
    period = x.spread * script.sample_log_uniform(0.7, 4)
    if abs(x.loc) > 3 * x.spread:
        x = center(x)
    kind = script.pick(known=3, period=1.5, frequency=2)
    if kind == "frequency":
        angle = write_rate(script, "omega", math.tau / period) * x
    else:
        angle = 2 * PI * x / (make_number(period) if kind == "known" else write_rate(script, "period", period))
    if script.sample_bool(0.75):
        angle += script.draw(PRIOR, "phase", format_call("Uniform", 0, 2 * PI), math.pi + 1.8 * script.sample_noise())
    return call(script.pick(sin=3, cos=1), angle)


def write_hinge(script: Script) -> Expr:
    x = write_argument(script)
    knot = write_position(script, x)
    kind = script.pick(relu=3, max=1.5, min=1.5, abs=1, softplus=1)
    if kind == "softplus":
        return call(kind, (x - knot) / (x.spread / 2))
    return (call(kind, x - knot, 0) if kind in ("max", "min") else call(kind, x - knot)) / x.spread


def _write_affine(script: Script) -> Expr:
    x = standardize(write_argument(script))
    with script.narrow_priors():
        inner = priors.write_real(script, "c", 0.0, 1.0) * x
        return inner + priors.write_real(script, "c", 0.0, 0.7) if script.sample_bool(0.5) else inner


def write_composition(script: Script) -> Expr:
    """A common function of an affine map."""
    inner = _write_affine(script)
    function = script.pick(tanh=3, exp=2, sin=1, softplus=1, clip=1, floor=0.4, sqrt=0.6, log=0.6, cos=0.3, log1p=0.3)
    if function == "clip":
        return call(function, inner, -1, 1)
    if function in ("sqrt", "log"):
        return call(function, 1 + inner**2)
    if function == "log1p":
        return call(function, call("abs", inner))
    return call(function, inner / 2 if function == "exp" else inner)


def write_rare_function(script: Script) -> Expr:
    inner = _write_affine(script)
    function = script.pick(atan=1, atan2=1, asinh=1, sign=1, expm1=1, sinh=1, cosh=1, tan=1, asin=1, acos=1, lgamma=1)
    if function == "atan2":
        return call(function, inner, 1)
    if function == "lgamma":
        return call(function, 1 + call("abs", inner))
    return call(function, call("tanh", inner) if function in ("tan", "asin", "acos") else inner / 2)


def write_recurrence(script: Script) -> Expr:
    start = script.let(ROW, "state", standardize(write_argument(script)))
    with script.narrow_priors():
        gain, drift = priors.write_real(script, "c", 0.5, 0.5), priors.write_real(script, "c", 0.0, 0.4)
    step = sum_terms([0.5 * start, gain * call(script.pick(tanh=2, sin=1), start), drift])
    with script.block(ROW, f"for {script.make_name('i')} in range({script.write_size(script.random.randint(2, 5))})"):
        script.write(ROW, f"{start} = {step}")
    return Expr(start.text, step.values)
