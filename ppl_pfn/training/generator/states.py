"""Productions for series with hidden states: regimes, trends, seasons and stochastic volatility."""

import math

import numpy as np

from ppl_pfn.training.generator import likelihoods, priors, targets, terms
from ppl_pfn.training.generator.expression import Expr, call, format_call, make_number, sum_terms
from ppl_pfn.training.generator.script import PRIOR, ROW, Script
from ppl_pfn.training.generator.series import choose_panel, draw_persistence, read_previous

STEP_FRACTION = 0.08  # of the predictor's size: a random walk then covers that size in some 150 rows


def write_hidden_markov_model(script: Script) -> None:
    response, panel = targets.choose_response(script, targets.NUMERIC), choose_panel(script)
    count = script.random.choice((2, 2, 2, 3))
    axis, last = script.write_size(count), read_previous("regime", 0, np.zeros(script.sample_noise().shape), panel)
    if count == 2 and script.sample_bool(0.5):
        logits = (
            priors.write_real(script, "switch", -2.0, 0.7) + priors.write_real(script, "stickiness", 4.0, 1.0) * last
        )
        distribution = format_call("Bernoulli", f"logits={logits}")
    else:
        concentration = format_call("Dirichlet", script.random.choice((1, 2)))
        transition = script.draw(PRIOR, "transition", concentration, script.sample_noise(), f"{axis}, {axis}")
        distribution = format_call("Categorical", f"{transition}[{last}]")
    regime = script.draw(ROW, "regime", distribution, script.sample_noise())
    draw = priors.write_ordered if script.sample_bool(0.6) else priors.write_real
    mean = draw(script, "centres", response.loc or 0.0, 2 * response.size, axis).at(regime)
    mean += terms.write_predictor(script, None, response.size / 2, brief=True)
    script.write(ROW, f"y ~ {response.distribution(mean)}")


def write_structural_series(script: Script) -> None:
    """A level that wanders or reverts, perhaps with a slope or a season, under any numeric target."""
    response, panel = targets.choose_response(script, targets.NUMERIC), choose_panel(script)
    size, kind = response.size, script.pick(local_level=5, hidden_autoregression=3, local_trend=1.5, hidden_season=1.5)
    script.tags.add(kind)
    last = read_previous("level", 0, size * script.sample_noise(), panel)
    if kind == "hidden_autoregression":
        last = draw_persistence(script, "rho") * last
    elif kind == "local_trend":  # damped, so that a long series stays in range
        slope = 0.9 * read_previous("level_slope", 0, 0.02 * size * script.sample_noise(), panel)
        last += _draw_state(script, "level_slope", slope, 0.1 * STEP_FRACTION * size)
    parts = [_draw_state(script, "level", last, size * (0.5 if kind == "hidden_autoregression" else STEP_FRACTION))]
    if kind == "hidden_season":
        lags = range(1, script.random.choice((4, 7)))
        earlier = sum_terms(
            [read_previous("season", 0, 0.3 * size * script.sample_noise(), panel, lag) for lag in lags]
        )
        parts.append(_draw_state(script, "season", -1 * earlier, STEP_FRACTION * size))
    script.write(
        ROW, f"y ~ {response.distribution(sum_terms([terms.write_predictor(script, response.loc, size), *parts]))}"
    )


def write_stochastic_volatility(script: Script) -> None:
    size, panel = script.sample_log_uniform(0.01, 30) if script.raw_units else 1.0, choose_panel(script)
    script.tags.add(likelihoods.write_real_target.__name__)
    mean = terms.write_predictor(script, 0.0, 0.3 * size) if script.sample_bool(0.5) else make_number(0)
    last = priors.write_probability(script, "rho", 0.85) * read_previous(
        "volatility", 0, 0.5 * script.sample_noise(), panel
    )
    with script.narrow_priors():
        log_scale = priors.write_real(script, "log_scale", math.log(size), 0.7)
    scale = call("exp", log_scale + _draw_state(script, "volatility", last, 0.15))
    script.write(ROW, f"y ~ {format_call('Normal', mean, scale)}")


def _draw_state(script: Script, name: str, mean: Expr, typical_scale: float) -> Expr:
    """Centred or not, as users write both."""
    with script.narrow_priors():
        scale = priors.write_positive(script, f"{name}_scale", typical_scale, narrow=True)
    if script.sample_bool(0.25):
        script.write(ROW, f"{name} ~ {mean} + {scale} * Normal(0, 1)")
    else:
        script.write(ROW, f"{name} ~ {format_call('Normal', mean, scale)}")
    return Expr(name, mean.values)
