"""Starts for the mode search of finite hidden states, each fitted to the rows with their states taken as known.

The first row's state breaks the symmetry of the labels, so each permutation has a mode with a mass of its own.
"""

import itertools
from typing import TYPE_CHECKING, cast

import numpy as np

from ppl_pfn.numerics.arrays import Array
from ppl_pfn.samplers.mode_search import Modes, find_modes
from ppl_pfn.targets.posterior import Posterior

if TYPE_CHECKING:
    from ppl_pfn.interpreter.states.forward import ForwardFilter

MAX_PERMUTED_COUNT = 4  # with more labels, only pairs are exchanged
MAX_START_COUNT, MAX_ROW_COUNT, MAX_ITERATIONS = 28, 256, 12
MAX_LOG_DENSITY_GAP = 20.0  # below the fit to the unpermuted labels; a start further down shows labels that differ
WINDOW_SIZE = 9  # of the moving average that shows regimes of volatility
LOG_IMPOSSIBLE = -1e30


def find_quantile_starts(posterior: Posterior) -> Array:
    """With the labels in the order of the target, and in that of its local spread."""
    states, values = cast("ForwardFilter", posterior.states), posterior.rows.target
    if len(table := states.table.predictor_values) != 1 or np.isnan(values).all():
        return np.zeros((0, posterior.dimension))
    spreads = np.zeros(len(states.rows))
    spreads[states.row_indices] = np.nan_to_num(np.abs(values - np.nanmedian(values)))
    spreads = np.convolve(spreads, np.ones(WINDOW_SIZE))[WINDOW_SIZE // 2 :][states.row_indices]
    labellings = [statistic.argsort().argsort() * table.shape[1] // len(statistic) for statistic in (values, spreads)]
    return np.array(
        [modes.positions[0] for modes in _fit_labellings(posterior, np.zeros((1, posterior.dimension)), labellings)]
    )


def find_permuted_starts(posterior: Posterior, mode: Array) -> Array:
    """With each permutation of the labels that the rows have at `mode`."""
    states = cast("ForwardFilter", posterior.states)
    table = states.table.predictor_values
    labels = np.unique(table)
    is_ordered = any(node.op == "sort" for node in posterior.varying)
    if is_ordered or not len(table) or not (np.ptp(table, axis=1) == np.ptp(labels)).all():
        return mode[None][:0]
    values = posterior.evaluate(mode[None])[1]
    transitions, smoothed = states.smooth(states.prepare([values[node] for node in states.model.parameters]), 1)
    items = (table - labels[0]).astype(int)[:, transitions.paths.predictors[smoothed[:, 0].argmax(axis=0)]]
    items, shape = items[:, states.row_indices], (len(labels),) * len(table)
    labellings = [np.ravel_multi_index(tuple(order[items]), shape) for order in _list_permutations(len(labels))]
    first, *others = _fit_labellings(posterior, np.stack([mode, 0 * mode]), labellings)
    starts = [
        found.positions[0] for found in others if found.log_densities[0] > first.log_densities[0] - MAX_LOG_DENSITY_GAP
    ]
    return np.array(starts).reshape(-1, len(mode))


def _list_permutations(count: int) -> list[Array]:
    """The identity first."""
    if count <= MAX_PERMUTED_COUNT:
        return [np.array(order) for order in itertools.permutations(range(count))]
    identity, pairs = np.arange(count), itertools.islice(itertools.combinations(range(count), 2), MAX_START_COUNT)
    return [identity, *(np.where(identity == a, b, np.where(identity == b, a, identity)) for a, b in pairs)]


def _fit_labellings(posterior: Posterior, starts: Array, labellings: list[Array]) -> list[Modes]:
    """Each labelling (row,) indexes the predictors' values. The latents of the transitions go to their medians."""
    node = next(node for node in posterior.likelihood.nodes if node.op == "filter_states")
    rows = np.linspace(0, len(posterior.rows) - 1, min(len(posterior.rows), MAX_ROW_COUNT)).astype(int)
    subset = Posterior(posterior.likelihood, posterior.rows.take(rows), posterior.resolution, posterior.layout)
    combinations, results = np.arange(int(node.shape[0]))[:, None, None, None], []
    for labelling in labellings:
        is_labelled = combinations == labelling[rows]
        log_mask = np.where(is_labelled, 0.0, LOG_IMPOSSIBLE)
        target = subset.condition_on({node: log_mask})
        results.append(find_modes(target, starts, MAX_ITERATIONS))
    return results
