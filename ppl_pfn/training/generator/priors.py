"""Productions for latents. Each takes a typical location and scale, and states a prior in the program's style."""

import math

import numpy as np
from scipy import special

from ppl_pfn.training.generator.expression import Expr, Operand, call, format_call, join_versions, lift, make_number
from ppl_pfn.training.generator.script import PRIOR, Script

VAGUE_WIDTH = 5.0  # from this width on, a prior no longer says where the latent lies
MAX_RESTRICTED_WIDTH = 1.5


def _get_width(script: Script) -> float:
    if script.cautious:
        return min(script.width, MAX_RESTRICTED_WIDTH)
    return min(script.width, 2 * VAGUE_WIDTH) if script.nesting else script.width


def _sample_offset(script: Script) -> float:
    """By how many typical standard deviations the sibling's latent is off."""
    far = script.misspecification == "far_latents" and script.sample_bool(0.5)
    return script.sample_sign() * script.random.uniform(2, 4) if far else 0.0


def choose_real_prior(script: Script, loc: Operand, scale: Operand) -> str:
    """A distribution on the real line with about this location and scale."""
    cauchy = 0.0 if script.cautious else 0.6
    family = script.pick(Normal=14, StudentT=1.4, Cauchy=cauchy, Laplace=0.7, Logistic=0.3, Gumbel=0.015)
    if family == "StudentT":
        return format_call(family, script.random.choice((3, 3, 4, 5, 7)), loc, scale)
    if script.sample_bool(0.04):
        return format_call(family, loc=loc, scale=scale)
    return format_call(family, loc, scale)


def write_real(script: Script, stem: str, loc: float, scale: float, axes: str = "", extra_scale: float = 0.0) -> Expr:
    """`extra_scale` widens the stated prior alone."""
    width = _get_width(script)
    centre, spread = loc, math.hypot(scale * width, extra_scale)
    if width >= VAGUE_WIDTH and not script.nesting:
        centre, spread = 0.0, max(spread, 2 * abs(loc))
    elif width < 1:
        centre = loc = loc + scale * script.random.gauss(0, 0.8)
        scale *= width
    low, middle, high = (make_number(centre + offset * spread, spread / 2) for offset in (-2, 0, 2))
    kind = script.pick(bell=20, uniform=1.2, truncated=0.3, moved=0.4 * (not axes))
    if kind == "uniform":
        prior = format_call("Uniform", low, high)
    elif kind == "truncated":
        prior = format_call("TruncatedNormal", middle, spread, low=low, high=high)
    elif kind == "moved":
        prior = (middle + spread * Expr("Normal(0, 1)", script.sample_noise())).text
    else:
        prior = choose_real_prior(script, middle, spread)
    sane = format_call("Normal", make_number(loc + _sample_offset(script) * scale, scale / 2), scale)
    return script.draw(PRIOR, stem, join_versions(prior, sane), loc + scale * script.sample_noise(), axes)


def write_ordered(script: Script, stem: str, loc: float, scale: float, axes: str) -> Expr:
    centre = make_number(loc, scale / 2)
    with script.restrict_priors():
        prior = choose_real_prior(script, centre, scale * min(_get_width(script), VAGUE_WIDTH))
    distribution = format_call("Ordered", join_versions(prior, format_call("Normal", centre, scale)))
    return script.draw(PRIOR, stem, distribution, loc + scale * script.sample_noise(), axes)


def write_positive(script: Script, stem: str, typical: float, axes: str = "", *, narrow: bool = False) -> Expr:
    """A `narrow` latent stays within a few times its typical value: a lengthscale, a rate or a shape."""
    width = _get_width(script)
    sane_log = make_number(math.log(typical) + 0.4 * _sample_offset(script), 0.1)
    values = typical * np.exp(0.35 * script.sample_noise())

    def write_draw(prior: str, power: int = 1, prefix: str = "") -> Expr:
        sane = format_call("LogNormal", make_number(power * sane_log.loc, 0.1), 0.4 * abs(power))
        return script.draw(PRIOR, prefix + stem, join_versions(prior, sane), values**power, axes)

    if width >= VAGUE_WIDTH and script.sample_bool(0.3 if script.misspecified else 0.03, "epsilon_prior"):
        epsilon = script.random.choice((0.1, 0.01, 0.001) if script.misspecified else (0.1, 0.1, 0.01))
        # On a scale itself, such a Gamma would simulate data without noise.
        on = script.pick(precision=2, variance=1, itself=script.misspecified)
        if on == "precision":
            return script.let(
                PRIOR, stem, 1 / call("sqrt", write_draw(format_call("Gamma", epsilon, epsilon), -2, "precision_"))
            )
        if on == "variance":
            return script.let(
                PRIOR, stem, call("sqrt", write_draw(format_call("InverseGamma", epsilon, epsilon), 2, "var_"))
            )
        return write_draw(format_call("Gamma", epsilon, epsilon))
    if script.sample_bool(0.05):
        prior = format_call("Normal", make_number(math.log(typical), 0.1), _get_log_spread(width, narrow))
        logged = script.draw(
            PRIOR, f"log_{stem}", join_versions(prior, format_call("Normal", sane_log, 0.4)), np.log(values), axes
        )
        return script.let(PRIOR, stem, call("exp", logged))
    if width < 1 or script.sample_bool(0.2 if not narrow or width >= VAGUE_WIDTH else 1.0):
        return write_draw(_choose_peaked_prior(script, typical, _get_log_spread(width, narrow)))
    return write_draw(_choose_monotone_prior(script, 1.3 * typical * width))


def _get_log_spread(width: float, narrow: bool) -> float:
    return 0.25 if width < 1 else (0.45 if narrow else 0.7) + 0.3 * math.log(width)


def _choose_peaked_prior(script: Script, typical: float, log_spread: float) -> str:
    shape = max(1.5, round(log_spread**-2))
    family = script.pick(LogNormal=5, Gamma=3, InverseGamma=1.5, Uniform=1.5, TruncatedNormal=0.7, Weibull=0.04)
    if script.sample_bool(0.03):
        return format_call("Truncated", format_call("StudentT", 4, typical, typical * log_spread), low=typical / 10)
    if family == "LogNormal":
        return format_call(family, make_number(math.log(typical), 0.1), log_spread)
    if family == "Gamma":
        return format_call(family, shape, shape / typical)
    if family == "InverseGamma":
        return format_call(family, shape + 1, shape * typical)
    if family == "Uniform":
        return format_call(family, typical * math.exp(-2 * log_spread), typical * math.exp(1.5 * log_spread))
    if family == "Weibull":
        return format_call(family, typical, max(1.0, 1.2 / log_spread))
    return format_call(family, typical, typical * log_spread, low=typical / 10)


def _choose_monotone_prior(script: Script, scale: float) -> str:
    cauchy = 0.3 if script.cautious else 2.5
    family = script.pick(HalfNormal=6, Exponential=2.5, HalfCauchy=cauchy, HalfStudentT=1, Uniform=1)
    arguments = {"Exponential": (1 / scale,), "HalfStudentT": (script.random.choice((3, 4, 7)), scale)}
    return format_call(family, *(arguments | {"Uniform": (0, 2 * scale)}).get(family, (scale,)))


def write_probability(script: Script, stem: str, typical: float = 0.5) -> Expr:
    values = special.expit(special.logit(typical) + 0.6 * script.sample_noise())
    kind = script.pick(beta=5, flat=2 * (typical > 0.25), logit=1)
    if kind == "logit":
        with script.nest():
            return script.let(
                PRIOR, stem, call("sigmoid", write_real(script, f"logit_{stem}", special.logit(typical), 1))
            )
    if kind == "flat":
        return script.draw(PRIOR, stem, script.random.choice(("Uniform(0, 1)", "Beta(1, 1)", "Beta(0.5, 0.5)")), values)
    count = script.random.choice((1, 2, 2, 5)) / min(typical, 1 - typical)
    return script.draw(PRIOR, stem, format_call("Beta", count * typical, count * (1 - typical)), values)


def write_simplex(script: Script, size: int) -> Expr:
    values = special.expit(script.sample_noise()) * 2 / size
    if script.sample_bool(0.2):
        with script.nest():
            return script.let(
                PRIOR, "shares", Expr(format_call("softmax", write_real(script, "eta", 0, 1, str(size))), values)
            )
    concentration = script.random.choice(("0.5", "1", "1", "2", "5"))
    return script.draw(PRIOR, "shares", f"Dirichlet([{', '.join([concentration] * size)}])", values)


def write_coefficient(script: Script, scale: float, stem: str = "b") -> Expr:
    kind = script.pick(free=16, signed=1, hyperprior=0.4)
    if kind == "signed":
        return write_positive(script, stem, scale)
    return write_pooled(script, stem, 0.0, scale, "") if kind == "hyperprior" else write_real(script, stem, 0.0, scale)


def write_pooled(script: Script, stem: str, loc: Operand, scale: float, axes: str) -> Expr:
    """Latents around `loc`, whose common scale is learned."""
    script.tags.add("hyperprior")
    tau = write_positive(script, "tau", scale)
    if script.sample_bool(0.35, "non_centred"):
        raw = script.draw(PRIOR, f"{stem}_raw", "Normal(0, 1)", script.sample_noise(), axes)
        return script.let(PRIOR, stem, lift(loc) + tau * raw)
    with script.restrict_priors():
        return script.draw(
            PRIOR, stem, choose_real_prior(script, loc, tau), lift(loc).values + scale * script.sample_noise(), axes
        )


def write_weights(script: Script, scale: float, size: int) -> Expr:
    axes = script.write_size(size)
    kind = script.pick(plain=6, ridge=1.5, horseshoe=1, lasso=0.6, relevance=0.4, walk=0.4)
    if kind == "plain":
        return write_real(script, "w", 0.0, scale, axes)
    script.tags.add("shrinkage")
    if kind == "ridge":
        return write_pooled(script, "w", 0.0, scale, axes)
    if kind == "walk":
        steps = write_pooled(script, "steps", 0.0, scale / math.sqrt(size), axes)
        return script.let(PRIOR, "w", Expr(format_call("cumsum", steps), scale * script.sample_noise()))
    if kind == "relevance":
        spread = write_positive(script, "lam", scale, axes)
    elif kind == "lasso":
        spread = write_positive(script, "tau", scale)
    else:
        script.tags.add("horseshoe")
        local = script.draw(PRIOR, "lam", "HalfCauchy(1)", np.exp(script.sample_noise()), axes)
        spread = write_positive(script, "tau", scale / 4) * local
    prior = format_call("Laplace" if kind == "lasso" else "Normal", 0, spread)
    return script.draw(PRIOR, "w", prior, scale * script.sample_noise(), axes)
