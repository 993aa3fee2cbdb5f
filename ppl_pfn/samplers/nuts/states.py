"""The op `filter_states` on JAX arrays, as plain scans over the rows that share no recursion with the samplers.

Finite and linear Gaussian states are integrated out. The noise of any others is a site, which NUTS samples.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import Normal

from ppl_pfn.density.states.model import count_items
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.interpreter.states.base import StateFilter, unflatten
from ppl_pfn.interpreter.states.forward import ForwardFilter
from ppl_pfn.interpreter.states.gaussian import GaussianFilter
from ppl_pfn.language.distributions.family import TINY
from ppl_pfn.language.distributions.location_scale import LocationScale
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import BATCH_RANK
from ppl_pfn.samplers.nuts import distributions
from ppl_pfn.samplers.nuts.calculus import Tensor
from ppl_pfn.samplers.nuts.standard import standardize

NOISE_SITE = "noise of the hidden states"

type Transform = Callable[..., Tensor]  # (family, standard normal noise, *parameters) -> the draws


def get_noise_shape(states: StateFilter | None) -> tuple[int, int] | None:
    """Of `NOISE_SITE`, if the model has it."""
    is_sampled = states and states.model.method == "approximate"
    return (count_items(states.model.draws), len(states.rows)) if states and is_sampled else None


def find_unsupported_draw(states: StateFilter | None) -> Node | None:
    """A draw whose standard form depends on a state."""
    if not states or not get_noise_shape(states):
        return None
    fixed, marker = {*states.model.transition_inputs}, np.ones((1,) * BATCH_RANK)
    for draw in states.model.draws:
        standard = standardize(draw, [np.ones(1) if arg in fixed else marker for arg in draw.args])
        if draw.support.integer or any(parameter is marker for parameter in standard.parameters):
            return draw
    return None


def scan_states(
    evaluator: Evaluator, transform: Transform, states: StateFilter, parameters: Sequence[Tensor]
) -> Tensor:
    """`evaluator` has the noise of the observation's quadrature rule."""
    values = states.prepare(parameters, evaluator)
    if isinstance(states, ForwardFilter):
        outputs = _scan_forward(evaluator, states, values)
    elif isinstance(states, GaussianFilter) and states.observation:
        predictors = _scan_noise(evaluator, transform, states, values)
        return states.observation.evaluate(values, predictors[:, None, None], evaluator)[None, :, states.row_indices]
    else:
        assert isinstance(states, GaussianFilter)
        outputs = _scan_kalman(evaluator, states, values)
    return outputs[:, None, None, states.row_indices]


def _scan_forward(evaluator: Evaluator, states: ForwardFilter, values: Values) -> Tensor:
    model, shape = states.model, (states.table.component_count, len(states.rows))
    assert states.observation
    assert model.log_transition
    transition_values = evaluator.run(model.transition_nodes, values | states.table.enumerated)
    next_states, predictors = (
        jnp.broadcast_to(index[:, 0], shape).astype(int) for index in states.table.encode_outcomes(transition_values)
    )
    probabilities = jnp.broadcast_to(jnp.exp(transition_values[model.log_transition][:, 0]), shape)
    evaluated = (
        states.observation.evaluate(values, p[:, None, None, None], evaluator) for p in states.table.predictor_values.T
    )
    log_emissions = jnp.stack([jnp.broadcast_to(log_emission[0], shape[1:]) for log_emission in evaluated])
    emissions = jnp.exp(log_emissions - jax.lax.stop_gradient(log_emissions.max(axis=0)))

    def step(filtered: Tensor, row: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        next_states, predictors, probabilities, emissions = row
        prior = jnp.repeat(filtered, len(probabilities) // len(filtered)) * probabilities
        joint = jnp.zeros_like(filtered).at[next_states].add(prior * emissions[predictors])
        return joint / joint.sum(), jnp.zeros_like(emissions).at[predictors].add(prior)

    rows = tuple(array.T for array in (next_states, predictors, probabilities, emissions))
    return jnp.log(jnp.maximum(jax.lax.scan(step, jnp.eye(states.table.state_count)[0], rows)[1].T, TINY))


def _scan_noise(evaluator: Evaluator, transform: Transform, states: GaussianFilter, values: Values) -> Tensor:
    """(predictor, row), with non-centred states."""
    model, draws = states.model, Values()
    noise = numpyro.sample(NOISE_SITE, Normal(0.0, 1.0).expand((states.noise_size, len(states.rows))))
    for draw, scores in unflatten(model.draws, noise[:, None, None]).items():
        standard = standardize(draw, [values.get(arg) for arg in draw.args])
        if isinstance(standard.family, LocationScale):  # its own density replaces the site's, to save its quantiles
            log_ratios = distributions.log_prob(standard.family, scores, *standard.parameters) - Normal().log_prob(
                scores
            )
            numpyro.factor(f"density of {draw.name} {draw.order}", log_ratios.sum())
            draws[draw] = scores
        else:
            draws[draw] = transform(standard.family, scores, *map(jnp.asarray, standard.parameters))
    advance = _build_transition(evaluator, states, values)

    def step(state: Tensor, row: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        outputs = advance(row[0], state, row[1][:, None])
        return outputs[model.predictor_count :], outputs[: model.predictor_count, 0]

    rows = jnp.arange(len(states.rows)), _flatten(model.draws, draws, len(states.rows)).T
    return jax.lax.scan(step, jnp.zeros((states.size, 1)), rows)[1].T


def _scan_kalman(evaluator: Evaluator, states: GaussianFilter, values: Values) -> Tensor:
    model, size, row_count = states.model, states.size, len(states.rows)
    advance, count = _build_transition(evaluator, states, values), model.predictor_count
    points = np.eye(size + states.noise_size + 1)[1:]  # 0, and then each unit vector
    targets, scales = (
        _flatten(
            model.predictors,
            {n: values[pair[side]] for n, pair in zip(model.predictors, model.measurements, strict=True)},
            row_count,
        )
        for side in (0, 1)
    )

    def step(state: tuple[Tensor, Tensor], row: tuple[Tensor, ...]) -> tuple[tuple[Tensor, Tensor], Tensor]:
        (mean, covariance), (index, targets, scales) = state, row
        outputs = advance(index, mean[:, None] + points[:size], points[size:])
        mean, (slopes, noise_slopes) = outputs[:, 0], jnp.split(outputs[:, 1:] - outputs[:, :1], [size], axis=1)
        covariance, moments = slopes @ covariance @ slopes.T + noise_slopes @ noise_slopes.T, []
        for item in range(count):
            variance, is_missing = covariance[item, item] + scales[item] ** 2, jnp.isnan(targets[item])
            moments.append([mean[item], jnp.sqrt(variance)])
            gain = jnp.where(is_missing, 0.0, covariance[item] / variance)
            mean = mean + gain * (jnp.nan_to_num(targets[item]) - mean[item])
            covariance = covariance - variance * jnp.outer(gain, gain)
        return (mean[count:], 0.5 * (covariance + covariance.T)[count:, count:]), jnp.array(moments).T.ravel()

    start = jnp.zeros(size), jnp.zeros((size, size))
    return jax.lax.scan(step, start, (jnp.arange(row_count), targets.T, scales.T))[1].T


def _build_transition(
    evaluator: Evaluator, states: GaussianFilter, values: Values
) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """From a row's index, states and standard draws (item, point), to the predictors and the next states."""
    model = states.model

    def advance(index: Tensor, state: Tensor, standard_draws: Tensor) -> Tensor:
        row_values: dict[Node, Tensor] = {
            node: jnp.asarray(values[node])[..., index, None] if values[node].shape[-1] > 1 else values[node]
            for node in model.transition_inputs
        }
        for leaf, starts in states.starts.items():
            items: Tensor = jax.lax.dynamic_slice_in_dim(state, jnp.asarray(starts)[index], count_items([leaf]))
            row_values |= unflatten([leaf], items[:, None, None])
        draws = unflatten(model.draws, standard_draws[:, None, None])
        for node in model.transition_nodes:
            args = [row_values[arg] for arg in node.args]
            row_values[node] = (
                standardize(node, args).restore(draws[node]) if node in draws else evaluator.compute(node, *args)
            )
        return jnp.concatenate([_flatten(states.outputs, row_values, state.shape[1]), state[states.kept]])

    return advance


def _flatten(nodes: Sequence[Node], values: Values, width: int) -> Tensor:
    """(item, `width`), from values of one component and one particle."""
    return jnp.concatenate([jnp.broadcast_to(values[n], (*n.shape, 1, 1, width)).reshape(-1, width) for n in nodes])
