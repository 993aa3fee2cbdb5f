"""How a target maps to the network's tokens, and to the link scale on which it regresses."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from ppl_pfn.density.likelihood import Likelihood
from ppl_pfn.interpreter.link import Link
from ppl_pfn.language.distributions.beta_binomial import BetaBinomial
from ppl_pfn.language.distributions.counts import NegativeBinomial2, Poisson
from ppl_pfn.language.distributions.discrete import Bernoulli, Binomial
from ppl_pfn.language.functions import logsumexp
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.language.support import REAL, Support
from ppl_pfn.numerics.arrays import Array, clamp
from ppl_pfn.predictive.conditional import ConditionalPredictive

MAX_CLASSES = 10
UNBOUNDED = 1e30  # stands for infinity on the link scale
MIN_EXCESS_VARIANCE = 1e-4  # of a count, beyond its sampling variance


@dataclass(frozen=True)
class TargetCoding:
    """K classes become K - 1 binomial tokens, for `y > k given y >= k`."""

    kind: Literal["continuous", "count", "binomial"]
    support: Support
    has_atoms: bool = False  # a continuous target with point masses, which is regressed on its own scale
    class_count: int = 0
    trial_count: Node | None = None

    @property
    def link(self) -> Link:
        return Link(REAL if self.has_atoms else self.support)

    @property
    def tokens_per_row(self) -> int:
        return max(1, self.class_count - 1)

    @property
    def atom_bounds(self) -> Array:
        """The bounds of the support that may hold a point mass, on the link scale."""
        bounds = [self.support.low, self.support.high] if self.has_atoms else [-np.inf, np.inf]
        return np.clip(bounds, -UNBOUNDED, UNBOUNDED)

    def encode_targets(self, targets: Array) -> Array:
        """(..., row) to (..., token). A token that the row does not reach is NaN."""
        if not self.class_count:
            return self.link.forward(targets) if self.kind == "continuous" else targets
        excess = (targets - self.support.low)[..., None] - np.arange(self.class_count - 1)
        return np.where(excess >= 0, excess > 0, np.nan).reshape(*targets.shape[:-1], -1)

    def decode_targets(self, linked: Array, trials: Array) -> Array:
        """The target of each link-scale value (..., token), for a coding with no classes."""
        if self.kind == "continuous":
            values = np.ceil(linked - 0.5) if self.support.integer else self.link.inverse(linked)
            return values.clip(self.support.low, self.support.high)
        # These invert `compute_upper_edges`.
        means = np.exp(np.minimum(linked, 600)) if self.kind == "count" else trials * special.expit(linked)
        return np.floor(means + 0.5)

    def compute_upper_edges(self, values: Array, trials: Array) -> Array:
        """The link-scale value that a token stays below if its encoded target is at most `values`."""
        if self.kind == "continuous":
            low, high = self.atom_bounds
            edges = np.floor(values) + 0.5 if self.support.integer else values
            return np.where(values < low, -UNBOUNDED, np.where(values >= high, UNBOUNDED, edges))
        values = np.floor(values)
        edges = np.log(np.maximum(values + 0.5, 0.5))
        if self.kind == "binomial":
            failures = np.maximum(trials - values - 0.5, 0.5)
            edges = np.where(values >= trials, UNBOUNDED, edges - np.log(failures))
        return np.where(values < 0, -UNBOUNDED, edges)

    def compute_intervals(self, values: Array, trials: Array) -> tuple[Array, Array]:
        """The link-scale interval of each encoded target. It is a single point where the target has a density."""
        upper = self.compute_upper_edges(values, trials)
        if not self.support.integer:
            return np.where(values <= self.atom_bounds[0], -UNBOUNDED, values), upper
        return self.compute_upper_edges(values - 1, trials), upper

    def evaluate_draws(self, conditional: ConditionalPredictive) -> tuple[Array, Array, Array]:
        """The location and the log noise scale (draw, token) on the link scale, and the trial counts (token,)."""
        graph = conditional.graph
        if self.class_count:
            is_bernoulli = graph.is_single_family and isinstance(graph.likelihood.distribution.cdf.attr, Bernoulli)
            has_logits = is_bernoulli and len(conditional.node_weights) == 1
            logits = conditional.location[0] if has_logits else self._compute_class_logits(conditional)
            return logits, np.full((len(logits), 1), math.log(MIN_EXCESS_VARIANCE) / 2), np.ones(logits.shape[1])
        is_rounded = self.kind == "continuous" and self.support.integer
        location, scale = _compute_rounded_moments(conditional) if is_rounded else conditional.location
        trials = np.zeros(location.shape[1])
        if self.kind == "continuous":
            if self.has_atoms:  # a row at an atom has no spread of its own
                scale = np.where(scale > 0, scale, scale.max(axis=1, keepdims=True) + 1e-3 * np.nanmedian(scale.max(1)))
            return location, np.log(scale), trials
        sampling_variance = np.exp(-location)
        if self.trial_count:
            trials = np.maximum(np.broadcast_to(conditional.values[self.trial_count][0, 0], trials.shape), 0)
            sampling_variance = (2 + 2 * np.cosh(location)) / trials
        excess_variance = np.where(sampling_variance < 1e8, scale**2 - sampling_variance, 0.0)
        return location, np.log(clamp(excess_variance, MIN_EXCESS_VARIANCE, 1e4)) / 2, trials

    def _compute_class_logits(self, conditional: ConditionalPredictive) -> Array:
        graph, classes = conditional.graph, self.support.low + np.arange(self.class_count)
        assert graph.likelihood.distribution.log_mass is not None
        known = conditional.values | {graph.likelihood.observed: classes[:, None, None, None]}
        log_masses = graph.evaluate(graph.likelihood.distribution.log_mass, known) + np.log(conditional.node_weights)
        log_masses = logsumexp(log_masses, 1)[:, 0] if log_masses.shape[1] > 1 else log_masses[:, 0]
        shape = (self.class_count, conditional.particle_count, conditional.query_count)
        log_masses = np.broadcast_to(np.where(np.isneginf(log_masses), -30.0, log_masses), shape)
        logits = np.logaddexp.accumulate(log_masses[:0:-1])[::-1] - log_masses[:-1]
        return np.moveaxis(logits, 0, -1).reshape(conditional.particle_count, -1)


def _compute_rounded_moments(conditional: ConditionalPredictive) -> tuple[Array, Array]:
    """The location and the scale (draw, row) of an integer target on its own scale, from two quantiles."""
    graph, weights = conditional.graph, conditional.node_weights
    noise = dict.fromkeys(graph.noise_draws, np.array([-1.0, 1.0])[:, None, None, None])
    values = graph.evaluate(graph.likelihood.draw, conditional.values, noise)
    values = np.broadcast_to(values, (2, len(weights), conditional.particle_count, conditional.query_count))
    mean = (weights * values).sum(axis=1).mean(axis=0)
    return mean, np.sqrt((weights * (values - mean) ** 2).sum(axis=1).mean(axis=0) + 1 / 12)


def find_target_coding(likelihood: Likelihood) -> TargetCoding:
    """An integer target that is neither a class, a binomial nor a Poisson-like count is read as a rounded number."""
    support, distribution = likelihood.observed.support, likelihood.distribution
    if not support.integer:
        return TargetCoding("continuous", support, distribution.log_mass is not None)
    families = [term.family for term in distribution.terms]
    if families and support.low >= 0 and all(isinstance(family, Binomial | BetaBinomial) for family in families):
        trial_count = distribution.terms[0].parameters[0 if isinstance(families[0], Binomial) else 2]
        if not any(node.op in ("latent", "draw") for node in find_ancestors([trial_count])):
            return TargetCoding("binomial", support, trial_count=trial_count)
    is_count = families and all(isinstance(family, Poisson | NegativeBinomial2) for family in families)
    if is_count and support.low >= 0 and not support.finite:
        return TargetCoding("count", support)
    if support.finite and 0 < support.high - support.low < MAX_CLASSES and not likelihood.is_likelihood_free:
        return TargetCoding("binomial", support, class_count=int(support.high - support.low) + 1)
    return TargetCoding("continuous", support, has_atoms=True)
