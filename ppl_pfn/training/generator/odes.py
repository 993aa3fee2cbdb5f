"""Productions for curves that solve a differential equation. Each stays between 0 and about 1."""

from ppl_pfn.training.generator import inputs, priors
from ppl_pfn.training.generator.columns import POSITIVE
from ppl_pfn.training.generator.expression import Expr, call, format_call
from ppl_pfn.training.generator.script import ROW, TOP, Script

# The derivative in the rates `a` and `b`, the initial state, and the observed item of a vector state.
_SYSTEMS = {
    "saturable_elimination": ("-a * s / (b / a + s)", "1", None),
    "logistic_growth": ("(2 * a + b) * s * (1 - s)", "0.05", None),
    "infusion": ("(a if t < 1 / b else 0) - a * s", "0", None),
    "absorption": ("[-3 * a * s[0], 3 * a * s[0] - b * s[1]]", "[1, 0]", 1),
    "epidemic": ("[-4 * a * s[0] * s[1], (4 * a * s[0] - b) * s[1]]", "[0.95, 0.05]", 1),
}


def write_ode_solution(script: Script) -> Expr:
    time = inputs.choose_number(script, POSITIVE)
    derivative, initial, item = _SYSTEMS[script.pick(**dict.fromkeys(_SYSTEMS, 1.0))]
    with script.narrow_priors():
        rates = [
            priors.write_positive(script, "k", script.sample_log_uniform(0.5, 1.5) / time.loc, narrow=True)
            for _ in range(2)
        ]
    name = script.make_name("derivative")
    with script.block(TOP, f"def {name}(t, s, a, b)"):
        script.write(TOP, f"return {derivative}")
    typical = call("exp", -rates[0] * time).values  # only its location and spread are used
    state = script.let(ROW, "solution", Expr(format_call("solve_ode", name, initial, time, *rates), typical))
    return state if item is None else state.at(item)
