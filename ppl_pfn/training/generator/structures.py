"""Productions for terms that are hard to infer: discrete latents, Gaussian processes and networks."""

import math

from ppl_pfn.training.generator import curves, inputs, priors, terms
from ppl_pfn.training.generator.expression import (
    PRODUCT,
    Expr,
    apply_operator,
    call,
    format_call,
    make_conditional,
    make_number,
    make_vector,
    standardize,
)
from ppl_pfn.training.generator.script import PRIOR, ROW, Script


def write_branches(script: Script, tests: list[Expr], statements: list[str]) -> None:
    """`if`, `elif` and `else`, with one statement more than there are tests."""
    script.tags.add("branch")
    headers = [f"{'elif' if index else 'if'} {test}" for index, test in enumerate(tests)]
    for header, statement in zip([*headers, "else"], statements, strict=True):
        with script.block(ROW, header):
            script.write(ROW, statement)


def write_selection(script: Script, tests: list[Expr], options: list[Expr]) -> Expr:
    result = options[-1]
    for test, option in zip(reversed(tests), reversed(options[:-1]), strict=True):
        result = make_conditional(test, option, result)
    if script.sample_bool(0.4):
        return result
    name = script.make_name("part")
    write_branches(script, tests, [f"{name} = {option}" for option in options])
    return Expr(name, result.values)


def write_any_term(script: Script, size: float) -> Expr:
    productions: dict[terms.Term, float] = {
        write_level: 2,
        write_slope: 3,
        terms.write_curve: 1.5,
        terms.write_polynomial: 0.5,
    }
    return script.choose(productions)(script, size)


def write_level(script: Script, size: float) -> Expr:
    return priors.write_real(script, "a", 0.0, 1.5 * size)


def write_slope(script: Script, size: float) -> Expr:
    return terms.write_scaled(script, standardize(inputs.choose_number(script, reuse=0.85)), size)


def write_regimes(script: Script, size: float) -> Expr:
    return write_selection(
        script, [terms.write_condition(script)], [write_any_term(script, size), write_any_term(script, size)]
    )


def write_change_point(script: Script, size: float) -> Expr:
    if script.sample_bool(0.5):
        x = inputs.choose_number(script, ("steps",))
        point = script.draw(PRIOR, "change", "DiscreteUniform(2, 23)", 12 + 5 * script.sample_noise())
    else:
        x = inputs.choose_number(script, inputs.CONTINUOUS)
        with script.nest():
            point = curves.write_position(script, x)
    before = apply_operator(x, script.random.choice(("<", "<=")), point)
    if script.sample_bool(0.3):
        return write_level(script, size) * before
    return write_selection(script, [before], [write_any_term(script, size), write_level(script, size)])


def write_model_choice(script: Script, size: float) -> Expr:
    count = script.random.choice((2, 2, 3))
    if count == 2:
        prior = "Bernoulli(0.5)"
    else:
        prior = script.random.choice(("DiscreteUniform(0, 2)", "Categorical([0.5, 0.3, 0.2])"))
    model = script.draw(PRIOR, "model", prior, script.rng.integers(count, size=script.sample_noise().size) * 1.0)
    tests = [apply_operator(model, "==", index) for index in range(count - 1)]
    return write_selection(script, tests, [write_any_term(script, size) for _ in range(count)])


def write_spike_and_slab(script: Script, size: float) -> Expr:
    probability = (
        priors.write_probability(script, "p_in", 0.35)
        if script.sample_bool(0.4)
        else make_number(script.random.uniform(0.2, 0.6))
    )
    switches = (script.sample_noise() > 0) * 1.0
    if script.sample_bool(0.25):
        return script.draw(PRIOR, "on", format_call("Bernoulli", probability), switches) * write_any_term(script, size)
    length = min(terms.sample_vector_length(script), 20)
    x, axes = inputs.write_vector(script, length), script.write_size(length)
    included = script.draw(PRIOR, "on", format_call("Bernoulli", probability), switches, axes)
    slab = priors.write_real(script, "slab", 0.0, 1.5 * size / x.magnitude / math.sqrt(length), axes)
    switch = included if script.sample_bool(0.8) else 0.02 + included
    return terms.write_inner_product(script, script.let(PRIOR, "w", switch * slab), x, size)


def _write_process(script: Script, size: float, distance: float, length: int) -> str:
    """The text of a GP that varies over about `distance`, on points of this length or on scalars."""
    kernel = script.pick(rbf=3, matern32=1, matern12=0.5, matern52=1, periodic=0.8 * (not length))
    fixed, typical = script.sample_bool(0.25), script.sample_log_uniform(0.7, 2) if kernel == "periodic" else distance
    axes = str(length) if length and script.sample_bool(0.5) else ""
    with script.nest():
        lengthscale = (
            make_number(typical) if fixed else priors.write_positive(script, "ell", typical, axes, narrow=True)
        )
    scale = make_number(size) if fixed or script.sample_bool(0.15) else priors.write_positive(script, "amp", size)
    if kernel != "periodic":
        return format_call("GP", f'"{kernel}"', lengthscale, scale)
    period = make_number(1.5 * distance)
    if script.sample_bool(0.2):
        period = script.draw(PRIOR, "period", format_call("LogNormal", call("log", period), 0.1), period.values)
    return format_call("GP", f'"{kernel}"', lengthscale, scale, period=period)


def write_gaussian_process(script: Script, size: float) -> Expr:
    length = script.random.choice((2, 3)) if script.sample_bool(0.15) else 0
    x = inputs.write_vector(script, length) if length else inputs.choose_number(script, inputs.CONTINUOUS)
    typical = x.spread * script.sample_log_uniform(0.3, 2) * math.sqrt(length or 1)
    parts = [_write_process(script, size, typical, length)]
    kind, category = script.pick(kernel_sum=12, kernel_product=8, level_gps=7, single_gp=73), ""
    script.tags.add(kind)
    if kind in ("kernel_sum", "kernel_product"):
        scale = size / 2 if kind == "kernel_sum" else 1.0
        parts.append(_write_process(script, scale, typical * script.sample_log_uniform(0.3, 4), length))
    elif kind == "level_gps":
        category = inputs.choose_category(script)
        script.effects[category] += 40  # each level has a weight for each inducing point
    text = (" * " if kind == "kernel_product" else " + ").join(parts)
    function = script.draw(PRIOR, "f", text, size * script.sample_noise(), category)
    function = function.at(category) if category else function
    return Expr(format_call(function.text, x), function.values)


def write_neural_network(script: Script, size: float) -> Expr:
    width = script.random.choice((1, 1, 2, 2, 3, 4))
    if width > 1 and script.sample_bool(0.6):
        layer = standardize(inputs.write_vector(script, width))
    else:
        layer = make_vector(*(standardize(inputs.write_number(script, inputs.CONTINUOUS)) for _ in range(width)))
    activation = script.pick(tanh=5, relu=3, sigmoid=1, softplus=0.7, sin=0.4)
    deep = script.sample_bool(0.2)
    for _ in range(1 + deep):
        units = round(script.sample_log_uniform(2, 6 if deep else 14))
        axis = script.write_size(units)
        with script.nest(), script.narrow_priors():
            matrix = priors.write_real(script, "W", 0.0, 1.4 / math.sqrt(width), f"{axis}, {width}")
            mixed = Expr(f"{matrix} @ {layer.parenthesize(PRODUCT + 1)}", 1.4 * script.sample_noise(), PRODUCT)
            if script.sample_bool(0.85):
                mixed += priors.write_real(script, "bias", 0.0, 1.0, axis)
        layer, width = script.let(ROW, "h", call(activation, mixed)), units
    weights = priors.write_real(script, "v", 0.0, size / layer.magnitude / math.sqrt(width), axis)
    return terms.write_inner_product(script, weights, layer, size)
