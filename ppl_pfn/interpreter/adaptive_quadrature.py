"""Moves the rule for a row's one local latent onto the peak of its integrand, where that is narrower than the grid.

A large count, or a precise measurement, pins its row's hidden effect far more tightly than the effect's prior does.
"""

import numpy as np

from ppl_pfn.density.likelihood import Likelihood
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.interpreter.quadrature import build_trapezoid_nodes, build_trapezoid_rule
from ppl_pfn.language.distributions.counts import UnboundedCount
from ppl_pfn.language.distributions.discrete import Binomial
from ppl_pfn.language.distributions.location_scale import Normal
from ppl_pfn.language.distributions.positive import LogNormal
from ppl_pfn.language.functions import MONOTONE
from ppl_pfn.language.graph import find_descendants
from ppl_pfn.numerics.arrays import Array, zero_non_finite

_MONOTONE = MONOTONE | {"draw", "log_prob"}
_UNIMODAL_FAMILIES = (Normal, LogNormal, UnboundedCount, Binomial)
# A peak is narrow if the log integrand drops by MIN_PEAK_DROP within PEAK_RADIUS nodes, on both sides.
PEAK_RADIUS, MIN_PEAK_DROP = 4, 6.0
REFINEMENT_COUNT = 3
WIDTH_FACTOR = 1.5  # of the moved rule, for a peak that is skewed
_NEIGHBOR_OFFSETS = np.array([-1, 0, 1])[:, None, None]


def is_integrand_unimodal(likelihood: Likelihood) -> bool:
    """Whether a row has one scalar local latent, which reaches bell-shaped terms by monotone steps."""
    if parts := [part for part in likelihood.parts if part.enumerated or part.quadrature_latents]:
        return all(map(is_integrand_unimodal, parts))
    if (
        likelihood.enumerated
        or likelihood.is_likelihood_free
        or [draw.shape for draw in likelihood.quadrature_latents] != [()]
    ):
        return False
    moved = find_descendants(likelihood.nodes, likelihood.quadrature_latents)
    terms = [node for node in moved if node.op == "log_prob"]
    totals = find_descendants(likelihood.nodes, terms)
    return (
        all(isinstance(node.attr, _UNIMODAL_FAMILIES) for node in terms)
        and all(node.op in ("log_prob", "+", "mix") for node in totals)
        and all(node.op in _MONOTONE and sum(arg in moved for arg in node.args) < 2 for node in moved - totals)
    )


class AdaptiveQuadrature:
    def __init__(self, likelihood: Likelihood, quadrature_factor: int) -> None:
        self._likelihood, self._grid = likelihood, build_trapezoid_nodes(quadrature_factor)
        self._step = self._grid[1] - self._grid[0]
        weights = [node for node in likelihood.nodes if node.op == "rule_weight"]
        self._dependent = find_descendants(likelihood.nodes, likelihood.quadrature_latents + weights)
        self._nodes = [node for node in likelihood.nodes if node in self._dependent]

    def refine(self, evaluator: Evaluator, values: Values) -> tuple[Evaluator, Values]:
        """From an evaluation on the usual grid to one on the moved rules."""
        log_integrand, last = values[self._likelihood.log_joint], len(self._grid) - 1  # (component, particle, row)
        peak_index = log_integrand.argmax(axis=0)
        indices = peak_index + PEAK_RADIUS * _NEIGHBOR_OFFSETS
        left, peak, right = np.where(
            indices == indices.clip(0, last), _take_nodes(log_integrand, indices.clip(0, last)), -np.inf
        )
        is_narrow = np.maximum(left, right) < peak - MIN_PEAK_DROP
        if not is_narrow.any():
            return evaluator, values
        known, peak_index = (
            {node: value for node, value in values.items() if node not in self._dependent},
            peak_index.clip(1, last - 1),
        )

        def evaluate(points: Array, steps: Array | float) -> tuple[Evaluator, Values]:
            rule = build_trapezoid_rule(self._likelihood, points, steps)
            moved = Evaluator({**evaluator.noise, **rule.noise})
            return moved, moved.run(self._nodes, known | rule.values)

        with np.errstate(all="ignore"):
            centre, width = _fit_parabola(
                _take_nodes(log_integrand, peak_index + _NEIGHBOR_OFFSETS), self._grid[peak_index], self._step
            )
            for _ in range(REFINEMENT_COUNT):
                around = evaluate(centre + width * _NEIGHBOR_OFFSETS, 1.0)[1][self._likelihood.log_joint]
                centre, width = _fit_parabola(around, centre, width)
        is_narrow &= np.isfinite(centre) & (width > 0) & (width < 2 * self._step)
        centre, width = np.where(is_narrow, centre, 0.0), np.where(is_narrow, WIDTH_FACTOR * width, 1.0)
        return evaluate(centre + width * self._grid[:, None, None], width * self._step)


def _take_nodes(log_integrand: Array, indices: Array) -> Array:
    return np.take_along_axis(log_integrand, indices, axis=0)


def _fit_parabola(log_integrand: Array, middle: Array, step: Array | float) -> tuple[Array, Array]:
    """The mean and sd of the Gaussian whose log density has the values `log_integrand` (3, ...) a step apart."""
    curvature = 2 * log_integrand[1] - log_integrand[0] - log_integrand[2]
    return middle + step * zero_non_finite((log_integrand[2] - log_integrand[0]) / (2 * curvature)), step / np.sqrt(
        curvature
    )
