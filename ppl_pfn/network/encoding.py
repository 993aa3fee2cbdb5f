"""The network's inputs: a program's graph, its draws at the observed rows, and their importance weights."""

import math
from functools import cached_property

import numpy as np
from scipy import special

from ppl_pfn.data.rows import Rows
from ppl_pfn.interpreter.censoring import find_censored_rows
from ppl_pfn.language.distributions.location_scale import Normal
from ppl_pfn.language.program import Program
from ppl_pfn.network.factorization import LocationBasis, NoiseBasis
from ppl_pfn.network.graph_tokens import encode_graph
from ppl_pfn.network.target_coding import TargetCoding
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.linear_algebra import cholesky, invert_lower
from ppl_pfn.predictive.conditional import ConditionalPredictive, PredictiveEvaluator
from ppl_pfn.targets.posterior import Posterior

type Inputs = dict[str, Array]

RESIDUAL_LEVELS = np.array([0.005, 0.03, 0.15, 0.35, 0.5, 0.65, 0.85, 0.97, 0.995])
RESIDUAL_DRAW_COUNT, RESIDUAL_ROW_COUNT = 32, 16
MAX_ROWS = 4096
MIN_ROWS_PER_SCORE = 3  # with fewer rows for each slot, the scores' outer product is a poor information matrix
MAX_GAP = 1e9  # in log importance weight


class ProgramEncoder:
    """What all passes over one data set share."""

    def __init__(self, posterior: Posterior, coding: TargetCoding, max_rows: int = MAX_ROWS) -> None:
        """The layers read at most `max_rows` evenly spaced rows. The importance weights count every row."""
        self.posterior, self.coding, self.rows = posterior, coding, posterior.rows
        if len(self.rows) > max_rows:
            self.rows = self.rows.take(np.arange(max_rows) * len(self.rows) // max_rows)
        self.graph_inputs, self.slot_indices = encode_graph(posterior.layout)
        used = set(posterior.likelihood.nodes)
        self.used_dimension = sum(indices.size for node, indices in posterior.layout.indices.items() if node in used)
        self.has_slot_for_all = self.used_dimension == len(self.slot_indices)
        self.needs_scores = (
            bool(posterior.likelihood.enumerated or has_informative_inputs(posterior.likelihood.program))
            and self.has_slot_for_all
            and MIN_ROWS_PER_SCORE * self.used_dimension <= len(posterior.rows) <= max_rows
        )

    def encode_targets(self, targets: Array) -> Inputs:
        """From `targets` (..., row), which are NaN at the rows that the network must not read."""
        coding, censoring = self.coding, self.posterior.likelihood.program.censoring
        encoded = coding.encode_targets(targets)
        signs = find_censored_rows(self.posterior.layout, self.rows) * (1 if censoring and censoring.right else -1)
        low, high = coding.atom_bounds
        return {
            "targets": np.nan_to_num(encoded, nan=0.0, posinf=0.0, neginf=0.0),
            "context": np.isfinite(encoded),
            "censoring": (np.repeat(signs, coding.tokens_per_row) * np.isfinite(encoded)).astype(np.int8),
            "at_bound": (encoded >= high).astype(np.int8) - (encoded <= low),
        }


def encode_weights(log_weights: Array) -> Inputs:
    """From the draws' log importance weights (..., draw)."""
    log_weights = np.fmax(log_weights, -1e300)
    gaps = log_weights.max(axis=-1, keepdims=True) - log_weights
    # Vast gaps keep their order.
    excess = np.maximum(gaps / MAX_GAP, 1)
    compressed = MAX_GAP * (1 + np.log(excess))
    return {"gaps": np.minimum(gaps, compressed).astype(np.float32)}


def encode_row_scores(slot_values: Array, row_log_likelihoods: Array | None, uses_scores: bool = False) -> Inputs:
    """The scatter matrix and the sum of the rows' scores, or zeros; and whether the proposal is to rest on them.

    A score is the least-squares slope of a row's log likelihood (draw, row) over the whitened slots. It shows what a
    location and a scale do not, such as a mixture's components, but only where the draws are local.
    """
    scores = np.zeros((slot_values.shape[1], 1))
    if row_log_likelihoods is not None:
        terms = np.fmax(row_log_likelihoods, -1e12)
        terms -= np.sort(terms[::4], axis=0)[len(terms) // 8]
        magnitudes = np.abs(terms[::4])
        medians = np.sort(magnitudes, axis=0)[len(terms) // 8]
        limits = np.minimum(5 * medians, 1e6)
        scores = slot_values.T @ terms.clip(-limits, limits) / len(terms)
    centered = scores - scores.mean(axis=1, keepdims=True)
    return {
        "score_scatter": centered @ centered.T,
        "score_sum": scores.sum(axis=1),
        "uses_scores": np.array(uses_scores),
    }


class EncodedDraws:
    """One set of draws (draw, parameter) at the observed rows. It reads no target."""

    def __init__(
        self, encoder: ProgramEncoder, draws: Array, log_ratios: Array | None, rng: np.random.Generator
    ) -> None:
        """`log_ratios` (draw,) is log prior - log proposal, or None for draws from the prior."""
        self.encoder, self._draws, self._seed = encoder, draws, rng.integers(2**63)
        posterior, coding = encoder.posterior, encoder.coding
        locations, log_scales, trials = coding.evaluate_draws(
            PredictiveEvaluator(posterior, draws, rng).evaluate(encoder.rows)
        )
        self._locations, self._noise = LocationBasis(locations), NoiseBasis(log_scales, locations.shape[1])
        slot_count = len(encoder.graph_inputs["slot_mask"])
        self.slot_centers, self.slot_factor = np.zeros(slot_count), np.eye(slot_count)
        if log_ratios is not None:
            self.slot_centers = draws[:, encoder.slot_indices].mean(axis=0)
            centered = draws[:, encoder.slot_indices] - self.slot_centers
            self.slot_factor = cholesky(centered.T @ centered / len(draws))
        self._whitener = invert_lower(self.slot_factor).T
        residual_quantiles, self.has_interior_atoms = self._describe_noise(rng)
        likelihood, support = posterior.likelihood, coding.support
        summary = {
            "is_continuous": coding.kind == "continuous",
            "is_count": coding.kind == "count",
            "is_binomial": coding.kind == "binomial",
            "tokens_per_row": math.log(coding.tokens_per_row),
            "is_bounded_below": support.low > -np.inf,
            "is_bounded_above": support.high < np.inf,
            "has_atoms": coding.has_atoms,
            "dimension": math.log1p(encoder.used_dimension) / 3,
            "dimension_without_slot": math.log1p(encoder.used_dimension - len(encoder.slot_indices)) / 3,
            "component_count": math.log(posterior.quadrature_rule.count) / 3,
            "is_likelihood_free": likelihood.is_likelihood_free,
            "has_gp": bool(likelihood.processes),
            "has_informative_inputs": has_informative_inputs(likelihood.program),
            "is_proposal": log_ratios is not None,
            "draw_count": math.log(len(draws) / 512),
        }
        self.inputs: Inputs = {
            **encoder.graph_inputs,
            **self._locations.get_inputs(),
            **self._noise.get_inputs(),
            "summary": np.array([*summary.values(), *residual_quantiles], dtype=np.float32),
            "trials": trials.astype(np.float32),
            "thresholds": self._get_thresholds(len(encoder.rows)),
            "slot_values": self.whiten_slots(draws),
            "slot_centers": self.slot_centers,
            "slot_factor": self.slot_factor,
            "log_ratios": np.zeros(len(draws), np.float32)
            if log_ratios is None
            else (log_ratios - np.median(log_ratios)).astype(np.float32),
        }

    def whiten_slots(self, draws: Array) -> Array:
        """(..., slot): the coordinates in which the network reads and proposes latents (..., parameter)."""
        slots = np.zeros((*draws.shape[:-1], len(self.slot_centers)))
        slots[..., : len(self.encoder.slot_indices)] = draws[..., self.encoder.slot_indices]
        return ((slots - self.slot_centers) @ self._whitener).astype(np.float32)

    def encode_queries(self, queries: Rows) -> Inputs:
        locations, log_scales, trials = self.encoder.coding.evaluate_draws(self._query_evaluator.evaluate(queries))
        copies = locations.reshape(len(self._draws), -1, locations.shape[1])
        log_scales = log_scales.reshape(*copies.shape[:2], -1).mean(axis=1)
        return {
            **self._locations.project_queries(copies.mean(axis=1), copies.var(axis=1)),
            **self._noise.project_queries(log_scales, len(trials)),
            "query_trials": trials.astype(np.float32),
            "query_thresholds": self._get_thresholds(len(queries)),
            "bounds": self.encoder.coding.atom_bounds,
        }

    @cached_property
    def _query_evaluator(self) -> PredictiveEvaluator:
        """A new level or a GP's residual gets an antithetic pair for each draw, so it correlates with no row."""
        posterior = self.encoder.posterior
        copy_count = 2 if posterior.layout.levels or posterior.likelihood.processes else 1
        return PredictiveEvaluator(
            posterior, np.repeat(self._draws, copy_count, axis=0), np.random.default_rng(self._seed)
        )

    def _get_thresholds(self, row_count: int) -> Array:
        count = self.encoder.coding.tokens_per_row
        return np.tile(np.arange(count, dtype=np.float32) / count, row_count)

    def _describe_noise(self, rng: np.random.Generator) -> tuple[Array, bool]:
        """Quantiles of simulated standardized residuals, and whether simulated targets tie inside their support."""
        posterior, coding, rows = self.encoder.posterior, self.encoder.coding, self.encoder.rows
        likelihood = posterior.likelihood
        if coding.kind != "continuous":
            return np.zeros(len(RESIDUAL_LEVELS)), False
        if (
            likelihood.distribution.cdf.op == "cdf"
            and type(likelihood.distribution.cdf.attr) is Normal
            and posterior.quadrature_rule.count == 1
        ):
            return np.arcsinh(special.ndtri(RESIDUAL_LEVELS)), False
        some_rows = rows.take(np.arange(RESIDUAL_ROW_COUNT) * len(rows) // RESIDUAL_ROW_COUNT)
        conditional = PredictiveEvaluator(
            posterior, self._draws[:: len(self._draws) // RESIDUAL_DRAW_COUNT], rng
        ).evaluate(some_rows)
        locations, log_scales, _ = coding.evaluate_draws(conditional)
        targets = coding.encode_targets(sample_targets(conditional, 1, rng)[0])
        residuals = (targets - locations) / np.exp(log_scales)
        residuals = np.sort(residuals[np.isfinite(residuals) & (residuals != 0)])
        quantiles = residuals[(RESIDUAL_LEVELS * len(residuals)).astype(int)] if len(residuals) else 0 * RESIDUAL_LEVELS
        interior = np.sort(np.where((targets > coding.support.low) & (targets < coding.support.high), targets, np.nan))
        return np.arcsinh(quantiles).clip(-6, 6), bool(
            coding.has_atoms and not coding.support.integer and (np.diff(interior) == 0).any()
        )


def sample_targets(conditional: ConditionalPredictive, count: int, rng: np.random.Generator) -> Array:
    """(count, draw, row): stratified targets from each draw's own distribution."""
    graph, shape = conditional.graph, (count, conditional.particle_count, conditional.query_count)

    def sample_strata() -> Array:
        strata = rng.permuted(np.broadcast_to(np.arange(count)[:, None, None], shape), axis=0)
        return ((strata + rng.uniform(1e-9, 1 - 1e-9, shape)) / count)[:, None]

    noise = {node: special.ndtri(sample_strata()) for node in graph.noise_draws}
    values = graph.evaluate(graph.likelihood.draw, conditional.values, noise)
    component_count = max(len(conditional.node_weights), values.shape[-3])
    values = np.broadcast_to(values, (count, component_count, *shape[1:]))
    components = (np.cumsum(conditional.node_weights, axis=0)[:-1] < sample_strata()).sum(axis=1, keepdims=True)
    return np.take_along_axis(values, components, axis=1)[:, 0]


def has_informative_inputs(program: Program) -> bool:
    """Whether the program draws an input in a way that informs its latents or local latents."""
    inputs = program.inputs.items()
    return any(node.op not in ("input", "category") and name not in program.covariates for name, node in inputs)
