"""Productions for the distribution of a target, given a predictor on the scale of its link."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ppl_pfn.training.generator import groups, inputs, priors, terms
from ppl_pfn.training.generator.columns import POSITIVE, format_label
from ppl_pfn.training.generator.expression import Expr, call, format_call, make_number, make_vector, standardize
from ppl_pfn.training.generator.script import PRIOR, ROW, Script


@dataclass(frozen=True)
class Response:
    """A kind of target, with the typical location and size of its predictor."""

    loc: float | None  # None where the distribution has intercepts of its own
    size: float
    distribution: Callable[[Expr], str]  # each call draws dispersions of its own


def _exponentiate(predictor: Expr) -> Expr:
    """Simplifies `exp(log(mean))` to `mean`."""
    inner = predictor.text.removeprefix("log(").removesuffix(")")
    if predictor.text == f"log({inner})" and inner.isidentifier():
        return Expr(inner, call("exp", predictor).values)
    return call("exp", predictor)


def write_noise_scale(script: Script, typical: float) -> Expr:
    kind = script.pick(
        learned=82,
        known=10,
        heteroscedastic=6 * script.has_inputs,
        measured=2 * script.has_inputs,
        group_scales=5 * bool(script.categories),
    )
    if kind == "known":
        return make_number(typical)
    if kind == "learned":
        return priors.write_positive(script, "sigma", typical)
    script.tags.add(kind)
    if kind == "group_scales":
        return groups.write_varying_positive(script, "sigma_g", priors.write_positive(script, "sigma", typical))
    if kind == "measured":
        error = inputs.write_number(script, ("skewed",))
        error *= typical / error.loc
        return (
            error
            if script.sample_bool(0.5)
            else call("sqrt", error**2 + priors.write_positive(script, "tau", typical) ** 2)
        )
    if script.sample_bool(0.3):
        x = inputs.choose_number(script, POSITIVE, reuse=0.9)
        return (
            priors.write_positive(script, "sigma", typical / 2)
            + priors.write_positive(script, "c", typical / x.loc / 2) * x
        )
    with script.nest():
        z = standardize(inputs.choose_number(script, reuse=0.9))
        trend = priors.write_real(script, "c", 0.0, 0.4) * z
        if script.sample_bool(0.5):
            return call("exp", priors.write_real(script, "log_sigma", math.log(typical), 0.6) + trend)
    return priors.write_positive(script, "sigma", typical) * call(script.pick(exp=2, softplus=1), trend)


def _write_shape(script: Script, stem: str, low: float, high: float) -> Expr:
    typical = script.sample_log_uniform(low, high)
    with script.nest():
        return (
            make_number(typical)
            if script.sample_bool(0.15)
            else priors.write_positive(script, stem, typical, narrow=True)
        )


def write_real_target(script: Script) -> Response:
    loc, size = 0.0, script.sample_log_uniform(0.5, 3)
    if script.raw_units:
        size = script.sample_log_uniform(1e-3, 1e5) if script.sample_bool(0.4) else script.sample_log_uniform(1, 100)
        loc = size * script.sample_log_uniform(0.5, 100) if script.sample_bool(0.7) else 0.0
    noise = size * (
        script.sample_log_uniform(0.01, 0.15) if script.sample_bool(0.15) else script.sample_log_uniform(0.15, 1.5)
    )

    def distribution(mean: Expr) -> str:
        family = script.pick(
            Normal=76, StudentT=13, Laplace=4, Logistic=2, Cauchy=2, Gumbel=2.5, SkewNormal=1, AsymmetricLaplace=1
        )
        scale = write_noise_scale(script, noise)
        if family == "SkewNormal":
            with script.nest(), script.narrow_priors():
                return format_call(family, mean, scale, priors.write_real(script, "alpha", 0.0, 3.0))
        if family == "AsymmetricLaplace":
            return format_call(family, mean, scale, _write_shape(script, "asymmetry", 0.4, 2.5))
        shapes = []
        if family == "StudentT":
            shapes = [
                make_number(script.random.randint(3, 8))
                if script.sample_bool(0.5)
                else 1 + _write_shape(script, "nu", 3, 15)
            ]
        if script.sample_bool(0.1, "moved"):
            return f"{mean} + {format_call(family, *shapes, 0, scale)}"
        return format_call(family, *shapes, mean, scale)

    return Response(loc, size, distribution)


def write_positive_target(script: Script) -> Response:
    loc = math.log(script.sample_log_uniform(1e-3, 1e5)) if script.raw_units else script.random.uniform(-0.5, 2)

    def distribution(log_mean: Expr) -> str:
        family = script.pick(
            LogNormal=8,
            Gamma=5,
            Exponential=2.5,
            Weibull=1.5,
            InverseGamma=0.6,
            TruncatedNormal=1,
            HalfNormal=0.5,
            HalfCauchy=0.15,
            HalfStudentT=0.2,
            Uniform=0.3 * (not script.misspecified),  # another program's data could lie past its end
            Pareto=0.4 * (not script.misspecified),
        )
        mean = _exponentiate(log_mean)
        if family == "LogNormal":
            return format_call(family, log_mean, write_noise_scale(script, script.sample_log_uniform(0.08, 0.8)))
        if family in ("Gamma", "InverseGamma"):
            shape = _write_shape(script, "shape", 2, 25)
            return format_call(family, shape, shape / mean if family == "Gamma" else shape * mean)
        if family == "Pareto":
            return format_call(family, make_number(math.exp(loc)), 1 + mean * make_number(3 * math.exp(-loc)))
        if family == "Weibull":
            return format_call(family, mean, _write_shape(script, "shape", 1, 4))
        if family == "TruncatedNormal":
            return format_call(family, mean, write_noise_scale(script, 0.5 * math.exp(loc)), low=0)
        arguments = {
            "Exponential": [1 / mean],
            "HalfStudentT": [make_number(4), mean],
            "Uniform": [make_number(0), mean],
        }
        return format_call(family, *arguments.get(family, [mean]))

    return Response(loc, script.sample_log_uniform(0.3, 0.9), distribution)


def write_count_target(script: Script) -> Response:
    loc = script.random.uniform(-0.3, 3) if script.sample_bool(0.8) else script.random.uniform(3, 7)
    exposure = None
    if script.has_inputs and script.sample_bool(0.2, "exposure"):
        exposure = inputs.write_number(script, ("skewed", "count"))
        loc -= math.log(exposure.loc)

    def distribution(log_mean: Expr) -> str:
        mean = _exponentiate(log_mean)
        if exposure:
            mean = exposure * mean if script.sample_bool(0.5) else call("exp", log_mean + call("log", exposure))
        family = script.pick(Poisson=62, NegativeBinomial2=35, Geometric=3)
        if family != "NegativeBinomial2":
            return format_call(family, mean if family == "Poisson" else 1 / (1 + mean))
        return format_call("NegativeBinomial2", mean, _write_shape(script, "phi", 1, 20))

    return Response(loc, script.sample_log_uniform(0.3, 0.9), distribution)


def _write_success(script: Script, family: str, logits: Expr, *leading: Expr) -> str:
    link = script.pick(logits=12, sigmoid=5, normal_cdf=1.5, cloglog=0.6, lapse=0.6)
    if link == "logits":
        return format_call(family, *leading, logits=logits)
    if link == "cloglog":
        return format_call(family, *leading, 1 - call("exp", -call("exp", 0.5 * logits)))
    if link == "lapse":
        guess = priors.write_probability(script, "guess", 0.15)
        return format_call(family, *leading, guess + (1 - guess) * call("sigmoid", logits))
    return format_call(family, *leading, call(link, logits))


def write_binary_target(script: Script) -> Response:
    loc = script.random.choice((0.0, 0.0, 0.0, -1.5, 1.0))
    return Response(
        loc, script.sample_log_uniform(0.8, 2.5), lambda logits: _write_success(script, "Bernoulli", logits)
    )


def write_binomial_target(script: Script) -> Response:
    if script.has_inputs and script.sample_bool(0.65):
        trials = inputs.write_number(script, ("count", "steps"))
    else:
        trials = make_number(round(script.sample_log_uniform(3, 200)), 1)
    loc = script.random.choice((0.0, 0.0, -1.0, -2.0))

    def distribution(logits: Expr) -> str:
        if script.sample_bool(0.8):
            return _write_success(script, "Binomial", logits, trials)
        mean, precision = script.let(ROW, "share", call("sigmoid", logits)), _write_shape(script, "phi", 3, 40)
        return format_call("BetaBinomial", mean * precision, (1 - mean) * precision, trials)

    return Response(loc, script.sample_log_uniform(0.5, 1.5), distribution)


def write_bounded_target(script: Script) -> Response:
    top = script.random.choice((1, 5, 10, 100))
    truncated = script.sample_bool(0.25)

    def distribution(logits: Expr) -> str:
        mean = script.let(ROW, "share", call("sigmoid", logits))
        if truncated:
            return format_call("TruncatedNormal", top * mean, write_noise_scale(script, 0.15 * top), low=0, high=top)
        precision = _write_shape(script, "phi", 8, 80)
        return format_call("Beta", mean * precision, (1 - mean) * precision)

    return Response(0.0, script.sample_log_uniform(0.4, 0.9), distribution)


def write_angle_target(script: Script) -> Response:
    loc = script.random.uniform(-2, 2)
    return Response(
        loc,
        script.sample_log_uniform(0.3, 1),
        lambda mean: format_call("VonMises", mean, _write_shape(script, "kappa", 1, 20)),
    )


def write_ordinal_target(script: Script) -> Response:
    count = script.random.choice((2, 2, 3, 4, 4, 6))

    def distribution(predictor: Expr) -> str:
        kind = script.pick(sorted=2, ordered=2, gaps=1.5, fixed=0.5 * script.has_inputs)
        with script.nest():
            if kind == "sorted":
                text = format_call("sort", priors.write_real(script, "raw_cuts", 0.0, 1.8, script.write_size(count)))
            elif kind == "ordered":
                text = priors.write_ordered(script, "raw_cuts", 0.0, 1.8, script.write_size(count)).text
            elif kind == "gaps":
                gaps = priors.write_positive(script, "gaps", 4 / count, script.write_size(count), narrow=True)
                text = f"{priors.write_real(script, 'start', -2 - 2 / count, 1.0)} + {format_call('cumsum', gaps)}"
            else:
                text = make_vector(*(make_number(4 * (index + 0.5) / count - 2, 0.1) for index in range(count))).text
        return format_call("OrderedLogistic", predictor, script.let(PRIOR, "cuts", Expr(text, script.sample_noise())))

    return Response(None, script.sample_log_uniform(0.8, 2), distribution)


def write_class_target(script: Script) -> Response:
    count, size = script.random.choice((3, 3, 3, 4, 5, 7)), script.sample_log_uniform(0.8, 2)

    def distribution(first: Expr) -> str:
        if not script.has_inputs:
            return format_call("Categorical", priors.write_simplex(script, count))
        axis = script.write_size(count)
        logits = priors.write_real(script, "a", 0.0, 1.0, axis)
        if count > 4 or script.sample_bool(0.4):
            logits += priors.write_real(script, "loading", 0.0, 1.0, axis) * script.let(ROW, "score", first)
        else:
            others = [_write_class_score(script, size) for _ in range(count - 2)]
            logits += make_vector(0, first, *others)
        if script.sample_bool(0.35):
            length = script.random.randint(2, 5)
            x = inputs.write_vector(script, length)
            matrix = priors.write_real(script, "W", 0.0, size / x.magnitude / math.sqrt(length), f"{axis}, {length}")
            logits += Expr(f"{matrix} @ {x}", script.sample_noise())
        if script.sample_bool(0.3):
            return format_call("Categorical", format_call("softmax", logits))
        if script.sample_bool(0.2):
            names = ", ".join(f'"{format_label(index)}"' for index in range(count))
            return format_call("Categorical", logits=logits, labels=Expr(f"[{names}]", logits.values))
        return format_call("Categorical", logits=logits)

    return Response(None, size, distribution)


def _write_class_score(script: Script, size: float) -> Expr:
    return terms.write_scaled(script, standardize(inputs.choose_number(script, reuse=0.9)), size)
