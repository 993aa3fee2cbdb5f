"""Productions for a predictor and its additive terms. A term is asked for its rough size."""

import math
from collections.abc import Callable

from ppl_pfn.training.generator import curves, groups, inputs, priors
from ppl_pfn.training.generator.columns import BINARY, POSITIVE
from ppl_pfn.training.generator.expression import (
    PRODUCT,
    Expr,
    apply_operator,
    call,
    center,
    format_call,
    make_number,
    make_vector,
    standardize,
    sum_terms,
)
from ppl_pfn.training.generator.script import ROW, Script

Term = Callable[[Script, float], Expr]


def write_predictor(script: Script, loc: float | None, size: float, *, brief: bool = False) -> Expr:
    """An intercept near `loc`, unless that is None, and the required terms with a few plain ones."""
    required, script.required_terms, script.uncentred = script.required_terms, [], 0.0
    if brief:
        plain = 1
    elif required:
        plain = script.random.choices((0, 1, 2), (6, 3, 1))[0]
    else:
        plain = script.random.choices((1, 2, 3, 4, 7), (30, 32, 22, 13, 3))[0]
    productions = required + [write_plain_term] * (plain * script.has_inputs)
    term_size = size / math.sqrt(len(productions) or 1)
    terms = [production(script, term_size * script.sample_log_uniform(0.5, 1.5)) for production in productions]
    if loc is not None and (not terms or abs(loc) > size or script.uncentred or script.sample_bool(0.85)):
        intercept = priors.write_real(
            script, "a", loc, min(size, 1.0) if script.linked else size, extra_scale=2 * script.uncentred
        )
        if terms and not brief and script.sample_bool(0.07, "varying_intercept"):
            intercept = groups.write_varying(script, "a_g", intercept, term_size)
        terms.insert(0, intercept)
    result = sum_terms(terms or [make_number(0)])
    return result if brief else misspecify(script, result, size)


def write_plain_term(script: Script, size: float) -> Expr:
    productions: dict[Term, float] = {
        write_linear: 52,
        write_linear_in_vector: 11,
        write_transformed: 6,
        write_interaction: 5,
        write_polynomial: 3,
        groups.write_varying_intercept: 9,
        groups.write_varying_slope: 3,
        groups.write_correlated_effects: 2,
        groups.write_nested_intercepts: 1,
        groups.write_fixed_effects: 2,
        groups.write_level_contrast: 1.5,
        groups.write_zero_sum_effects: 0.7,
    }
    return script.choose(productions)(script, size)


def misspecify(script: Script, stated: Expr, size: float) -> Expr:
    """The sibling's departure from a predictor. Made here, it keeps the data inside the target's support."""
    if script.misspecification == "changed_term" and script.misspecification not in script.tags:
        script.misspecification = "omitted_term"  # there was no linear term to change
    if script.misspecification not in ("omitted_term", "outliers", "other_noise"):
        return stated
    script.tags.add(script.misspecification)
    with script.write_to_sibling(), script.narrow_priors():
        if script.misspecification == "outliers":
            hit = script.draw(
                ROW, "outlier", format_call("Bernoulli", script.sample_log_uniform(0.02, 0.12)), script.sample_noise()
            )
            extra = hit * script.draw(ROW, "jump", format_call("Normal", 0, 3 * size), script.sample_noise())
        elif script.misspecification == "other_noise":
            noise = script.random.choice(("StudentT(3, 0, 0.7)", "Exponential(1)", "Uniform(-2, 2)"))
            extra = 0.5 * size * script.draw(ROW, "jitter", noise, script.sample_noise())
            if script.numbers and script.sample_bool(0.5):
                extra *= 2 * call("sigmoid", 2 * standardize(script.random.choice(script.numbers).value))
        else:
            omitted: dict[Term, float] = {
                write_curve: 3,
                write_interaction: 1,
                write_polynomial: 1,
                groups.write_varying_intercept: 1,
            }
            extra = script.choose(omitted)(script, 0.7 * size)
    return stated.with_actual(stated + extra)


def write_scaled(script: Script, feature: Expr, size: float) -> Expr:
    """A coefficient times the feature, which is centred where its offset would dominate the predictor."""
    if abs(feature.loc) > 2 * feature.spread:
        if script.cautious or script.nesting or script.sample_bool(0.3):
            feature = standardize(feature) if script.sample_bool(0.5) else center(feature)
        else:
            script.tags.add("uncentred")
            script.uncentred += size * abs(feature.loc) / feature.spread
            feature = Expr(feature.with_actual(center(feature)).text, center(feature).values, feature.binding)
    return priors.write_coefficient(script, size / feature.magnitude) * feature


def write_linear(script: Script, size: float) -> Expr:
    x = inputs.write_number(script)
    if script.misspecification == "changed_term" and script.sample_bool(0.7):
        script.tags.add(script.misspecification)
        z = standardize(x)
        nonlinear = script.random.choice((call("tanh", 1.5 * z), call("abs", z), call("relu", z), z + 0.3 * z**2))
        x = x.with_actual(make_number(x.loc, x.spread) + x.spread * nonlinear)
    return write_scaled(script, x, size)


def write_transformed(script: Script, size: float) -> Expr:
    kind = script.pick(log=5, sqrt=1.5, log10=1, log1p=1, inverse=0.6, logit=0.5, threshold=1.5, abs=0.4)
    if kind == "threshold":
        feature = write_condition(script)
    elif kind == "abs":
        feature = call(kind, center(inputs.choose_number(script, inputs.CONTINUOUS)))
    elif kind == "logit":
        feature = call(kind, inputs.choose_number(script, ("fraction",)))
    else:
        x = inputs.choose_number(script, POSITIVE, reuse=0.2)
        feature = 1 / (x + x.quantile(0.2)) if kind == "inverse" else call(kind, x)
    return write_scaled(script, feature, size)


def write_condition(script: Script, compound: float = 0.3) -> Expr:
    """A test of the inputs."""
    if script.sample_bool(compound):
        first = write_condition(script, 0.0)
        if script.sample_bool(0.25):
            return Expr(f"(not {first})", 1 - first.values)
        second, operator = write_condition(script, 0.0), script.pick(**{"and": 1, "or": 1})
        return apply_operator(first, operator, second)
    if script.sample_bool(0.2):
        return apply_operator(inputs.choose_number(script, BINARY), script.random.choice(("==", "!=")), 1)
    x = inputs.choose_number(script, inputs.CONTINUOUS)
    threshold = make_number(x.quantile(script.random.uniform(0.25, 0.75)), x.spread / 3)
    return apply_operator(x, script.random.choice((">", ">=", "<", "<=")), threshold)


def write_interaction(script: Script, size: float) -> Expr:
    first, second = inputs.choose_number(script, reuse=0.9), inputs.choose_number(script, reuse=0.4)
    first, second = (center(x) if abs(x.loc) > 2 * x.spread else x for x in (first, second))
    return write_scaled(script, first * second, size)


def write_polynomial(script: Script, size: float) -> Expr:
    x = standardize(inputs.choose_number(script, inputs.CONTINUOUS))
    if script.sample_bool(0.4):
        return write_scaled(script, x**2, size)
    z, degree = script.let(ROW, "z", x), script.random.choice((2, 2, 3, 3, 4))
    weights = priors.write_weights(script, size / math.factorial(degree), degree)
    if script.sample_bool(0.5):
        return write_inner_product(script, weights, make_vector(*(z ** (power + 1) for power in range(degree))), size)
    return write_looped_sum(script, degree, lambda i: weights.at(i) * z ** (i + 1), size)


def write_looped_sum(script: Script, count: int, item: Callable[[Expr], Expr], size: float) -> Expr:
    script.tags.add("loop")
    result, index = script.let(ROW, "acc", make_number(0)), Expr(script.make_name("i"), make_number(1).values)
    with script.block(ROW, f"for {index} in range({count})"):
        script.write(ROW, f"{result} = {result} + {item(index)}")
    return Expr(result.text, size * script.sample_noise())


def write_inner_product(script: Script, weights: Expr, features: Expr, size: float) -> Expr:
    kind, values = script.pick(dot=5, matmul=3, sum=0.7), size * script.sample_noise()
    if kind == "matmul":
        return Expr(f"{features.parenthesize(PRODUCT + 1)} @ {weights.parenthesize(PRODUCT + 1)}", values, PRODUCT)
    return Expr(
        format_call("dot", weights, features) if kind == "dot" else format_call("sum", weights * features), values
    )


def sample_vector_length(script: Script) -> int:
    return round(script.sample_log_uniform(8, 60) if script.sample_bool(0.14) else script.sample_log_uniform(2, 8))


def write_linear_in_vector(script: Script, size: float) -> Expr:
    length = sample_vector_length(script)
    x = inputs.write_vector(script, length)
    if script.sample_bool(0.06):
        summary = script.pick(mean=2, logsumexp=1)
        features = standardize(x) if summary == "logsumexp" else x
        return write_scaled(script, Expr(format_call(summary, features), features.values), size)
    return write_inner_product(
        script, priors.write_weights(script, size / x.magnitude / math.sqrt(length), length), x, size
    )


def write_curve(script: Script, size: float) -> Expr:
    shape = curves.write_shape(script)
    if script.sample_bool(0.06, "curve_product"):
        shape *= curves.write_shape(script, positive=True)
    scale = size / max(shape.spread, shape.magnitude / 2, 0.1)
    amplitude = (
        priors.write_positive(script, "amp", scale)
        if script.sample_bool(0.4)
        else priors.write_coefficient(script, scale)
    )
    if script.sample_bool(0.07):
        amplitude = groups.write_varying(script, "amp_g", amplitude, scale / 3)
    return amplitude * shape


def write_basis_expansion(script: Script, size: float) -> Expr:
    """Harmonics, hinges or bumps at fixed locations, with a weight for each."""
    z = script.let(ROW, "z", standardize(inputs.choose_number(script, inputs.CONTINUOUS)))
    count, kind = script.random.randint(3, 8), script.pick(sin=1, cos=0.2, relu=1, bumps=1)
    weights, step = priors.write_weights(script, size / math.sqrt(count), count), make_number(3.4 / (count - 1))

    def make_item(index: Expr) -> Expr:
        if kind in ("sin", "cos"):
            return weights.at(index) * call(kind, (index + 1) * z)
        distance = z + 1.7 - step * index
        return weights.at(index) * (call(kind, distance) if kind == "relu" else call("exp", -((distance / step) ** 2)))

    return write_looped_sum(script, count, make_item, size)


def write_spline(script: Script, size: float) -> Expr:
    """B-splines, whole or without the first, perhaps around a linear trend in their weights."""
    z, count = standardize(inputs.choose_number(script, inputs.CONTINUOUS)), script.random.randint(5, 12)
    first = script.random.randrange(2)
    basis = Expr(format_call("bspline", z, -2, 2, count) + "[1:]" * first, script.sample_noise())
    weights = priors.write_weights(script, size, count - first)
    if script.sample_bool(0.3):
        weights += priors.write_coefficient(script, size / count) * Expr(
            format_call("arange", count - first), script.sample_noise()
        )
    return write_inner_product(script, weights, basis, size)
