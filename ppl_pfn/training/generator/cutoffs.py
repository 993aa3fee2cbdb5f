"""Productions for targets that are truncated or censored."""

import math

from ppl_pfn.training.generator import inputs, likelihoods
from ppl_pfn.training.generator.expression import call, format_call, make_number
from ppl_pfn.training.generator.script import ROW, Script
from ppl_pfn.training.generator.targets import CONTINUOUS, NUMERIC, choose_response, write_predictor


def write_truncation(script: Script) -> None:
    """Counts without zeros, or values that are recorded only above a limit."""
    response = choose_response(script, NUMERIC)
    script.is_restricted = True  # so that the limit stays among the data
    predictor = write_predictor(script, response)
    distribution, low = response.distribution(predictor), predictor.quantile(0.15)
    if "count_target" in script.tags:
        limit = make_number(1)
    else:
        limit = make_number(low, response.size / 3) if "real_target" in script.tags else make_number(math.exp(low) / 2)
    # A moved distribution cannot be truncated, nor one that may end below the limit.
    truncatable = "moved" not in script.tags and not distribution.startswith("Uniform")
    script.write(ROW, f"y ~ {format_call('Truncated', distribution, low=limit) if truncatable else distribution}")


def write_survival(script: Script) -> None:
    """A column marks the rows whose target is only a bound."""
    response = choose_response(script, [likelihoods.write_positive_target] if script.sample_bool(0.8) else NUMERIC)
    distribution = response.distribution(write_predictor(script, response))
    wrapper, keyword = script.pick(RightCensored=5, LeftCensored=1), script.pick(event=2, censored=1)
    script.write(ROW, f"y ~ {format_call(wrapper, distribution, **{keyword: inputs.write_indicator(script)})}")


def write_censoring(script: Script) -> None:
    response = choose_response(script, CONTINUOUS)
    script.is_restricted = True  # so that the limit stays among the data
    predictor = write_predictor(script, response)
    distribution = response.distribution(predictor)
    low, high = (predictor.quantile(level) for level in (script.random.uniform(0.1, 0.4), 0.8))
    high = max(high, low + response.size)
    if "real_target" in script.tags:
        lower, upper = make_number(low, response.size / 3), make_number(high, response.size / 3)
    else:
        lower, upper = make_number(math.exp(low), math.exp(low) / 10), make_number(math.exp(high), math.exp(high) / 10)
    function = script.pick(max=3, min=3, clip=1)
    ends = {"max": {"low": lower}, "min": {"high": upper}, "clip": {"low": lower, "high": upper}}[function]
    if script.sample_bool(0.5):
        script.write(ROW, f"y ~ {format_call('Censored', distribution, **ends)}")
    else:
        full = script.draw(ROW, "full", distribution, predictor.values)
        script.write(ROW, f"y = {call(function, full, *ends.values())}")
