"""What to write in place of a function or a distribution that other modelling languages have."""

import re

from ppl_pfn.language.program import Program

# A distribution's nearest spelling is often another model (SkewStudentT and StudentT), so only a typo is corrected.
MIN_DISTRIBUTION_SIMILARITY = 0.8

_COLUMN_STATISTIC = (
    "A row cannot read the other rows. Compute a column's statistic beforehand, and give it as a constant: "
    "`const X_SD = 1.7`, and then `x / X_SD`."
)
_OTHER_ROW = (
    "`previous(y, 0, lag=1)` is the value that `y` had `lag` rows earlier, or 0 where there is no such row. "
    "No row can read a later one."
)
_REMEDIES = {
    (
        "lag",
        "lead",
        "shift",
        "diff",
        "prev",
        "last",
        "ar",
        "arma",
        "arima",
        "garch",
        "garch11",
        "scan",
        "adstock",
    ): _OTHER_ROW,
    ("sd", "std", "var", "median", "scale", "standardize", "center", "zscore"): _COLUMN_STATISTIC,
    ("ode", "odeint", "solveivp", "oderk45", "odebdf", "integrateoderk45", "integrateodebdf"): (
        "Write `solve_ode(derivative, initial, time, a, b)`, with a helper `def derivative(time, state, a, b)`."
    ),
    ("factor", "potential"): "`factor(value)` is a statement: put it on a line of its own.",
    ("weight",): "`weight(w)` is a statement: put it on a line of its own.",
    ("negativebinomial", "negbinomial", "negbin"): "Write `NegativeBinomial2(mean, concentration)`.",
    ("chi2", "chisquared", "chisquare"): "Write `Gamma(df / 2, 0.5)`.",
    ("loglogistic",): "Write `log(y) ~ Logistic(loc, scale)`.",
    ("logitnormal",): "Write `logit(y) ~ Normal(loc, scale)`.",
    ("loguniform",): "Write `log(y) ~ Uniform(log(low), log(high))`.",
    ("mixture", "normalmixture", "mixturesamefamily"): (
        "Draw the component in the row, as in `z ~ Categorical(w)` and `y ~ Normal(loc[z], scale[z])`."
    ),
    ("flat", "halfflat", "improperuniform"): "Every prior is proper: give a wide `Normal` or `HalfNormal`.",
}


def find_remedy(name: str) -> str:
    """An empty string if `name` is not a known habit."""
    key = name.lower().replace("_", "")
    return next((remedy for names, remedy in _REMEDIES.items() if key in names), "")


def describe_lag_column(program: Program, name: str) -> str:
    """A hint if the input `name` is named like a shifted copy of the target, such as `y_lag2`; else an empty string."""
    target, marker = (
        re.escape(program.target_name),
        r"(?:lag(?:ged)?|prev(?:ious)?|last|t_?m(?:inus)?|l(?=\d))[_. ]?(\d*)",
    )
    if not (match := re.fullmatch(rf"{target}[_. ]?{marker}|{marker}[_. ]?{target}", name, re.IGNORECASE)):
        return ""
    steps = int(match[1] or match[2] or 1)
    call = f"previous({program.target_name}, 0{f', lag={steps}' * (steps > 1)})"
    return f"If `{name}` is an earlier `{program.target_name}`, write `{call}` in its place."
