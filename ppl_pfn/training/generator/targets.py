"""Productions for the statements that end a row: one draw, a mixture, hidden noise or a simulator."""

import math
from collections.abc import Callable

import numpy as np

from ppl_pfn.training.generator import curves, inputs, likelihoods, priors, structures, terms
from ppl_pfn.training.generator.expression import (
    Expr,
    apply_operator,
    call,
    format_call,
    make_vector,
    standardize,
    sum_terms,
)
from ppl_pfn.training.generator.likelihoods import Response
from ppl_pfn.training.generator.script import INPUTS, ROW, Script

Kind = Callable[[Script], Response]
RESPONSES: dict[Kind, float] = {
    likelihoods.write_real_target: 50,
    likelihoods.write_positive_target: 11,
    likelihoods.write_count_target: 13,
    likelihoods.write_binary_target: 11,
    likelihoods.write_binomial_target: 4,
    likelihoods.write_bounded_target: 4,
    likelihoods.write_ordinal_target: 3.5,
    likelihoods.write_class_target: 3.5,
    likelihoods.write_angle_target: 0.4,
}
CONTINUOUS: list[Kind] = [likelihoods.write_real_target, likelihoods.write_positive_target]
NUMERIC: list[Kind] = [*CONTINUOUS, likelihoods.write_count_target]


def choose_response(script: Script, kinds: list[Kind]) -> Response:
    kind = script.choose({kind: RESPONSES[kind] for kind in kinds})
    script.is_restricted = script.linked = kind is not likelihoods.write_real_target
    if script.misspecification == "rounded" and kind not in CONTINUOUS:
        script.misspecification = "other_noise"
    return kind(script)


def write_predictor(script: Script, response: Response) -> Expr:
    on_log_scale = script.tags & {"positive_target", "count_target"}
    if (
        on_log_scale
        and script.required_terms == [terms.write_curve]
        and response.loc is not None
        and script.sample_bool(0.6)
    ):
        # A scientist's model: the mean is a curve on its own scale.
        script.required_terms = []
        shape, typical = curves.write_shape(script, positive=True), math.exp(response.loc)
        mean = priors.write_positive(script, "amp", 2 * typical, narrow=True) * shape
        if script.tags & {"bump", "s_curve", "decay"} or script.sample_bool(0.3):
            mean += priors.write_positive(script, "base", 0.2 * typical, narrow=True)
        return terms.misspecify(script, call("log", script.let(ROW, "mu", mean)), response.size)
    result = terms.write_predictor(script, response.loc, response.size)
    return script.let(ROW, "mu", result) if " " in result.text and script.sample_bool(0.6) else result


def write_class_counts(script: Script) -> None:
    """The first item of a multinomial, whose second is an input that the data hold."""
    script.is_restricted = script.linked = True
    trials, score = (
        round(script.sample_log_uniform(5, 100)),
        terms.write_predictor(script, 0.0, script.sample_log_uniform(0.5, 1.5)),
    )
    logits = make_vector(score, priors.write_real(script, "a", 0.0, 1.0), 0)
    counts = script.draw(ROW, "counts", format_call("Multinomial", trials, logits=logits), script.sample_noise())
    script.return_input(script.let(ROW, "other", counts.at(1)).text)
    script.write(ROW, f"y = {counts.at(0)}")


def write_direct(script: Script) -> None:
    response = choose_response(script, list(RESPONSES))
    script.write(ROW, f"y ~ {response.distribution(write_predictor(script, response))}")


def write_transformed_target(script: Script) -> None:
    function = script.pick(log=6, log10=1, logit=2, log1p=0.5)
    script.tags.add("bounded_target" if function == "logit" else "positive_target")
    script.is_restricted = script.linked = True
    loc = 0.0 if function == "logit" else script.random.uniform(-0.5, 3)
    size = script.sample_log_uniform(0.3, 0.9) / (2.3 if function == "log10" else 1)
    mean = terms.write_predictor(script, loc, size)
    scale = likelihoods.write_noise_scale(script, size * script.sample_log_uniform(0.2, 1))
    script.write(ROW, f"{function}(y) ~ {priors.choose_real_prior(script, mean, scale)}")


def write_noise_form(script: Script) -> None:
    response = choose_response(script, [likelihoods.write_real_target])
    mean, scale = write_predictor(script, response), likelihoods.write_noise_scale(script, response.size / 2)
    if script.sample_bool(0.5):
        noise = script.draw(ROW, "noise", priors.choose_real_prior(script, 0, scale), script.sample_noise())
    else:
        noise = scale * script.draw(ROW, "noise", priors.choose_real_prior(script, 0, 1), script.sample_noise())
    script.write(ROW, f"y = {mean + noise}")


def _write_switch(script: Script, typical: float) -> Expr:
    """A hidden 0 or 1 for each row."""
    if script.has_inputs and script.sample_bool(0.3, "gated"):
        with script.nest():
            logits = terms.write_predictor(script, math.log(typical / (1 - typical)), 1.2, brief=True)
        distribution = format_call("Bernoulli", logits=logits)
    else:
        distribution = format_call(
            "Bernoulli", priors.write_probability(script, "p", typical) if script.sample_bool(0.85) else typical
        )
    return script.draw(ROW, "k", distribution, (script.sample_noise() > 0) * 1.0)


def write_components(script: Script) -> None:
    """Each component has a predictor and a dispersion of its own."""
    response = choose_response(script, [*NUMERIC, likelihoods.write_binomial_target])
    means = [write_predictor(script, response)]
    if script.sample_bool(0.75):
        tests = [_write_switch(script, script.random.choice((0.5, 0.5, 0.3)))]
    else:
        label = script.draw(
            ROW, "k", format_call("Categorical", priors.write_simplex(script, 3)), script.sample_noise()
        )
        tests = [apply_operator(label, "==", 0), apply_operator(label, "==", 1)]
    means += [terms.write_predictor(script, response.loc, 1.5 * response.size, brief=True) for _ in tests]
    structures.write_branches(script, tests, [f"y ~ {response.distribution(mean)}" for mean in means])


def write_indexed_components(script: Script) -> None:
    response = choose_response(script, NUMERIC)
    count = script.random.choice((2, 2, 3, 3, 4, 5))
    axis, probabilities = script.write_size(count), priors.write_simplex(script, count)
    order = script.pick(none=6, sorted=2, ordered=2)
    draw = priors.write_ordered if order == "ordered" else priors.write_real
    centres = draw(script, "centres", response.loc or 0.0, 2 * response.size, axis)
    if order == "sorted":
        centres = Expr(format_call("sort", centres), centres.values)
    with_evidence = script.has_inputs and script.sample_bool(0.5)
    label = script.draw(
        INPUTS if with_evidence else ROW, "k", format_call("Categorical", probabilities), script.sample_noise()
    )
    if with_evidence:
        with script.narrow_priors():
            inputs.write_measurement(
                script, priors.write_real(script, "m_x", 0.0, 2.0, axis).at(label), script.sample_log_uniform(0.2, 1)
            )
    mean = centres.at(label) + terms.write_predictor(script, None, response.size / 2, brief=True)
    mean = terms.misspecify(script, mean, response.size)
    if "real_target" in script.tags and script.sample_bool(0.5):
        scales = priors.write_positive(script, "sigma", response.size / 2, axis)
        script.write(ROW, f"y ~ {format_call('Normal', mean, scales.at(label))}")
    else:
        script.write(ROW, f"y ~ {response.distribution(mean)}")


def write_contamination(script: Script) -> None:
    response = choose_response(script, [likelihoods.write_real_target])
    mean = script.let(ROW, "mean", write_predictor(script, response))
    scale = priors.write_positive(script, "sigma", response.size / 3)
    wide = (
        script.random.randint(3, 10) * scale
        if script.sample_bool(0.6)
        else scale + priors.write_positive(script, "extra", 2 * response.size)
    )
    tests, scales = [_write_switch(script, 0.1)], (wide, scale)
    if script.sample_bool(0.5):
        structures.write_branches(script, tests, [f"y ~ {format_call('Normal', mean, each)}" for each in scales])
    else:
        structures.write_branches(script, tests, [f"noise ~ {format_call('Normal', 0, each)}" for each in scales])
        script.write(ROW, f"y = {mean} + noise")


def write_zero_inflation(script: Script) -> None:
    response = choose_response(
        script, [likelihoods.write_count_target, likelihoods.write_positive_target, likelihoods.write_binomial_target]
    )
    distribution = response.distribution(write_predictor(script, response))
    if script.sample_bool(0.6):
        structures.write_branches(script, [_write_switch(script, 0.3)], ["y = 0", f"y ~ {distribution}"])
        return
    gate, (family, _, arguments) = priors.write_probability(script, "p", 0.3), distribution[:-1].partition("(")
    spellings = {
        "Poisson": format_call("ZeroInflatedPoisson", gate, arguments),
        "NegativeBinomial2": format_call("ZeroInflatedNegativeBinomial2", arguments, gate=gate),
    }
    script.write(ROW, f"y ~ {spellings.get(family) or format_call('ZeroInflated', distribution, gate=gate)}")


def write_row_effect(script: Script) -> None:
    """Overdispersion: continuous noise in the predictor."""
    response = choose_response(
        script, [likelihoods.write_positive_target, likelihoods.write_count_target, likelihoods.write_binomial_target]
    )
    predictor = write_predictor(script, response)
    if script.sample_bool(0.3):
        shape = priors.write_positive(script, "shape", 4.0, narrow=True)
        effect = call(
            "log", script.draw(ROW, "frailty", format_call("Gamma", shape, shape), np.exp(script.sample_noise() / 2))
        )
    else:
        effect = script.draw(
            ROW, "e", format_call("Normal", 0, priors.write_positive(script, "tau", 0.5)), script.sample_noise() / 2
        )
    script.write(ROW, f"y ~ {response.distribution(predictor + effect)}")


def write_errors_in_inputs(script: Script) -> None:
    response = choose_response(script, [*NUMERIC, likelihoods.write_binary_target])
    with script.narrow_priors():
        truth = script.draw(
            INPUTS, "truth", format_call("Normal", priors.write_real(script, "m_x", 0.0, 1.0), 1), script.sample_noise()
        )
    inputs.write_measurement(script, truth, script.sample_log_uniform(0.3, 1))
    script.required_terms.append(lambda script, size: terms.write_scaled(script, truth, size))
    script.write(ROW, f"y ~ {response.distribution(write_predictor(script, response))}")


def write_generative_classifier(script: Script) -> None:
    """The inputs are drawn given the class."""
    count = script.random.choice((2, 2, 3))
    script.tags.add("binary_target" if count == 2 else "class_target")
    probabilities = priors.write_probability(script, "p") if count == 2 else priors.write_simplex(script, count)
    script.write(INPUTS, f"y ~ {format_call('Bernoulli' if count == 2 else 'Categorical', probabilities)}")
    for _ in range(script.random.randint(1, 3)):
        inputs.write_measurement(script, priors.write_real(script, "m_x", 0.0, 1.0, str(count)).at("y"), 1.0)


def _write_mechanism(script: Script, state: Expr) -> Expr:
    """One step of a simulator, on a state of order 1."""

    def write_shock() -> Expr:
        scale = priors.write_positive(script, "s", script.sample_log_uniform(0.2, 0.8), narrow=True)
        distribution = (
            priors.choose_real_prior(script, 0, scale)
            if script.sample_bool(0.7)
            else format_call("Exponential", 1 / scale)
        )
        return script.draw(ROW, "e", distribution, scale.values * script.sample_noise())

    kind = script.pick(warp=3, product=2, race=2, skew=1.5, walk=1, norm=1, jumps=1)
    if kind == "warp":
        function = script.pick(tanh=2, softplus=2, exp=1.5, abs=1, sin=1, sigmoid=1, normal_cdf=0.3)
        return call(
            function, call("clip", state + write_shock(), -6, 4) / 2 if function == "exp" else state + write_shock()
        )
    if kind == "product":
        return state * call("exp", call("tanh", write_shock())) + write_shock()
    if kind == "race":
        return call(
            script.pick(max=1, min=1), state + write_shock(), priors.write_real(script, "c", 0.0, 0.7) + write_shock()
        )
    if kind == "skew":
        z = script.draw(ROW, "e", "Normal(0, 1)", script.sample_noise())
        skew = call("tanh", priors.write_real(script, "c", 0.0, 1.0) * z)
        return state + priors.write_positive(script, "s", 0.5, narrow=True) * (1 + 0.8 * skew) * z
    if kind == "norm":
        return call("sqrt", sum_terms([(state + write_shock()) ** 2, write_shock() ** 2]))
    if kind == "jumps":
        count = script.draw(
            ROW, "jumps", format_call("Poisson", priors.write_positive(script, "k", 1.5, narrow=True)), np.ones(1)
        )
        return state + call("sqrt", count + 0.2) * write_shock()
    script.tags.add("loop")
    state, pull = script.let(ROW, "state", state), priors.write_probability(script, "pull")
    with script.block(ROW, f"for {script.make_name('i')} in range({script.write_size(script.random.randint(2, 4))})"):
        step = pull * state + write_shock()
        script.write(ROW, f"{state} = {step}")
    return Expr(state.text, step.values)


def write_simulator(script: Script) -> None:
    with script.narrow_priors():
        state = terms.misspecify(script, terms.write_predictor(script, 0.0, 1.0, brief=True), 1.0)
        for step in range(script.random.choice((1, 1, 2, 2, 3))):
            state = _write_mechanism(script, standardize(state) if step else state)
        if script.sample_bool(0.15, "count_target"):
            state = call("floor", 4 * call("abs", state))
        elif script.raw_units:
            state = priors.write_positive(script, "amp", script.sample_log_uniform(0.01, 1000), narrow=True) * state
    script.write(ROW, f"y = {state}")
