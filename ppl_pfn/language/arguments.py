"""Matches a call's arguments to parameters, and explains the names that other libraries use."""

from collections.abc import Container, Mapping, Sequence

from ppl_pfn.language import syntax
from ppl_pfn.language.scope import Context
from ppl_pfn.language.source import format_names, suggest_spelling

# Foreign keywords, the parameter that stands for them here, and its value in terms of theirs.
_CONVERSIONS = (
    (("var", "variance", "sigma2"), "scale", "sqrt({})"),
    (("tau", "precision", "prec"), "scale", "1 / sqrt({})"),
    (("sd", "std", "sigma", "stddev"), "scale", "{}"),
    (("mu", "mean", "location"), "loc", "{}"),
    (("mu",), "mean", "{}"),
    (("nu", "dof"), "df", "{}"),
    (("p", "prob"), "probs", "{}"),
    (("logit", "logit_p"), "logits", "{}"),
    (("n", "size", "trials"), "total_count", "{}"),
    (("lam", "lambda", "beta"), "rate", "{}"),
    (("alpha", "shape", "phi"), "concentration", "{}"),
    (("alpha", "a"), "concentration1", "{}"),
    (("beta", "b"), "concentration0", "{}"),
    (("lower", "min"), "low", "{}"),
    (("upper", "max"), "high", "{}"),
    (("chol", "cholesky", "L"), "scale_tril", "{}"),
    (("kappa",), "concentration", "{}"),
    (("kappa",), "asymmetry", "{}"),
    (("skew", "skewness", "shape", "a", "concentration"), "alpha", "{}"),
    (("m", "y_min"), "scale", "{}"),
    (("eta",), "concentration", "{}"),
    (("n", "K", "dim"), "dimension", "{}"),
    (("psi",), "gate", "1 - {}"),
    (("zi",), "gate", "{}"),
    (("cov", "covariance"), "covariance_matrix", "{}"),
)
# What a scale or a mean is to a rate depends on the family.
_RATES = {
    ("Exponential", "scale"): "1 / scale",
    ("Exponential", "mean"): "1 / mean",
    ("Exponential", "mu"): "1 / mu",
    ("Gamma", "scale"): "1 / scale",
    ("Gamma", "mean"): "concentration / mean",
    ("Gamma", "mu"): "concentration / mu",
    ("InverseGamma", "scale"): "scale",
    ("Poisson", "mean"): "mean",
    ("Poisson", "mu"): "mu",
}


def bind(
    context: Context,
    call: syntax.Call,
    names: Sequence[str],
    optional: Container[str] = (),
    aliases: Mapping[str, str] | None = None,
) -> dict[str, syntax.Argument]:
    """The arguments by parameter. An alias is a second keyword for a parameter."""
    aliases = aliases or {}
    usage = f"Call it as `{call.name}({', '.join(names)})`."
    bound: dict[str, syntax.Argument] = {}
    for index, argument in enumerate(call.arguments):
        if argument.keyword is not None:
            name = aliases.get(argument.keyword, argument.keyword)
            if name not in names:
                remedy = _suggest_keyword(call.name, argument.keyword, [*names, *aliases]) or usage
                raise context.make_error(argument.position, f"`{call.name}` has no parameter `{name}`", remedy)
        elif index and call.arguments[index - 1].keyword is not None:
            raise context.make_error(argument.position, "an unnamed argument follows a named one", "Name it too.")
        elif index >= len(names):
            raise context.make_error(argument.position, f"too many arguments for `{call.name}`", usage)
        else:
            name = names[index]
        if name in bound:
            raise context.make_error(argument.position, f"`{name}` is already given", "Keep one of the two arguments.")
        bound[name] = argument
    if missing := [name for name in names if name not in bound and name not in optional]:
        raise context.make_error(call.position, f"`{call.name}` is missing {format_names(missing)}", usage)
    return bound


def _suggest_keyword(callee: str, keyword: str, known: list[str]) -> str:
    if (callee, keyword) in _RATES:
        return f"Write `rate={_RATES[callee, keyword]}`."
    if keyword in ("event", "censored"):
        return f"For rows that a column marks as censored, write `RightCensored(Weibull(...), {keyword}=...)`."
    if callee[0].isupper():
        note = " Both parameters describe the logarithm of the value." if callee == "LogNormal" else ""
        for alias, name, formula in _CONVERSIONS:
            if keyword in alias and name in known:
                return f"Write `{name}={formula.format(keyword)}`.{note}"
    return suggest_spelling(keyword, known)
