"""The inputs of the output layers. Stored files fix their names, their order and their meaning."""

import zlib

import numpy as np
from scipy import special

from ppl_pfn.data.rows import Rows
from ppl_pfn.language.distributions import Family
from ppl_pfn.language.distributions.discrete import Categorical
from ppl_pfn.language.graph import Node
from ppl_pfn.network.feedback import Feedback
from ppl_pfn.network.graph_tokens import describe_graph
from ppl_pfn.network.output_layers.offset_basis import OffsetBasis
from ppl_pfn.numerics.arrays import Array, zero_non_finite
from ppl_pfn.predictive.binning import Binned
from ppl_pfn.predictive.builder import PredictiveBuilder
from ppl_pfn.predictive.conditional import PredictiveEvaluator
from ppl_pfn.predictive.thinning import build_mixture
from ppl_pfn.samplers.weights import resample_systematic

TRACE_VERSION = 2
# Slots 2 and 3 were trained on Gaussian regressions on the prior's draws, which the regression layers supply.
SOURCE_SLOTS = {"prior": 0, "proposal": 0, "softened": 1, "network": 2, "newton": 4, "island 1": 5, "island 2": 6}
SLOT_COUNT, MAX_NODES, MAX_ROWS, VOCABULARY_SIZE = 7, 48, 64, 512
FEATURE_PARTICLE_COUNT = 48  # for each channel: the posterior, and then the prior
ROW_FEATURE_COUNT, CHANNEL_COUNT = 10, 2

type Tokens = dict[str, Array]


class FeatureEncoder:
    """Holds the tokens that all queries of a fit share."""

    def __init__(self, builder: PredictiveBuilder, feedback: Feedback | None, rng: np.random.Generator) -> None:
        self._builder, self._posterior, self._effort = builder, builder.sampling.posterior, builder.sampling.effort
        best = max(builder.particle_sets.values(), key=lambda particles: particles.ess)
        weights = best.weights if builder.tempered_weights is None else builder.tempered_weights
        fitted = best.positions[resample_systematic(weights, FEATURE_PARTICLE_COUNT, rng)]
        positions = np.concatenate([fitted, rng.standard_normal(fitted.shape)])
        self._evaluator = PredictiveEvaluator(self._posterior, positions, rng)
        terms = self._posterior.likelihood.distribution.terms
        self._is_ordered = not any(isinstance(term.family, Categorical) for term in terms)
        nodes, features, edges = describe_graph(self._posterior.layout, MAX_NODES)
        features = np.column_stack([features, [self._describe_latent(node, fitted) for node in nodes]])
        self._shared = _clip_features(
            summary=self._encode_summary(), nodes=features, edges=edges * 1.0, rows=self._encode_rows(feedback)
        )
        self._shared["words"] = np.array([_hash_node(node) for node in nodes])

    def _describe_latent(self, node: Node, fitted: Array) -> list[float]:
        indices = self._posterior.layout.indices.get(node)
        if indices is None or not indices.size:
            return [0, 0, 0]
        values = fitted[:, indices.ravel()]
        return [1, np.log(values.std(axis=0) + 1e-6).mean() / 3, np.abs(values.mean(axis=0)).mean()]

    def _encode_summary(self) -> Array:
        posterior = self._posterior
        likelihood, support = posterior.likelihood, posterior.likelihood.observed.support
        features = [
            self._effort > 0,
            min(self._effort, 1) / 2,
            np.log1p(len(posterior.rows)) / 4,
            np.log1p(posterior.dimension) / 3,
            np.log(posterior.quadrature_rule.count) / 3,
            support.integer,
            support.low > -np.inf,
            support.high < np.inf,
            self._is_ordered,
            likelihood.is_likelihood_free,
            bool(likelihood.distribution.log_mass and likelihood.distribution.log_density),
            bool(posterior.structure.discontinuous_latents),
            self._builder.sampling.marginalized is not None,
            all(particles.is_complete for particles in self._builder.particle_sets.values()),
        ]
        return np.array(features, dtype=float)

    def _encode_rows(self, feedback: Feedback | None) -> Array:
        """The first token stands for no row, so that attention can count."""
        observed, count = self._posterior.rows, FEATURE_PARTICLE_COUNT
        indices = np.unique(np.linspace(0, len(observed) - 1, min(len(observed), MAX_ROWS)).astype(int))
        features = np.zeros((1 + len(indices), ROW_FEATURE_COUNT))
        self._row_patterns = np.zeros((CHANNEL_COUNT, count, len(features)))
        if len(indices):
            rows = observed.take(indices)
            conditional = self._evaluator.evaluate(rows)
            self._row_patterns[..., 1:], leverages = _compute_patterns(*conditional.location)
            mixture = build_mixture(conditional, np.repeat([1 / count, 0], count), 2 * count).take_first(count)
            below = rows.target - (0.5 if self._posterior.likelihood.observed.support.integer else 0)
            levels = mixture.cdf_by_particle(np.stack([rows.target, below])).mean(axis=0) * count
            scores = special.ndtri(np.vstack([levels.mean(axis=0), levels]).clip(1e-5, 1 - 1e-5))
            features[1:, :6] = np.stack(
                [np.ones(len(rows)), scores[0], np.abs(scores[0]), scores[1:].std(axis=0), *leverages], 1
            )
            if feedback and feedback.mean.shape[1] == len(observed):
                residuals, leverage = (array[0, indices] for array in feedback.get_pooled_residuals())
                features[1:, 6::2], features[1:, 7::2] = np.arcsinh(residuals)[:, None], leverage[:, None]
        return features

    def encode_queries(self, queries: Rows, binned: Binned, left_out: bool) -> Tokens:
        """A left-out row is among the row tokens and has shaped them all, so it attends to none of them."""
        layout, count = self._posterior.layout, len(queries)
        levels_of = layout.likelihood.program.get_levels
        unseen_count = sum(~np.isin(levels_of(name, queries.inputs), levels) for name, levels in layout.levels.items())
        basis = OffsetBasis(binned, guided=self._effort > 0, ordered=self._is_ordered)
        patterns, leverages = _compute_patterns(*self._evaluator.evaluate(queries).location)
        correlations = np.einsum("cpq,cpn->qnc", patterns, self._row_patterns * (not left_out))
        source_features, slots = basis.compute_source_features(), [SOURCE_SLOTS[name] for name in binned.names]
        by_slot, log_pool = np.zeros((SLOT_COUNT, *source_features.shape[1:])), np.full((SLOT_COUNT, count), -1e4)
        by_slot[slots], log_pool[slots] = (
            source_features,
            np.log(binned.pool_weights + (1e-6 if self._effort else 1e-2)),
        )
        is_latent = False
        features = [
            *by_slot.reshape(-1, count),
            np.log(basis.max_offset_scale) / 2,
            left_out,
            unseen_count > 0,
            is_latent,
        ]
        features += [(binned.pooled**2).sum(axis=0), basis.compute_skew(), *leverages, *basis.compute_roughness()]
        features += [*np.abs(correlations).max(axis=1).T, *basis.compute_asymmetry()]
        stacked = np.stack(np.broadcast_arrays(*features), axis=1)
        return {
            **self._shared,
            **_clip_features(queries=stacked, correlations=correlations, shapes=basis.build_functions().T),
            "visible": np.tile((np.arange(correlations.shape[1]) == 0) | (not left_out), (count, 1)),
            "log_pool": log_pool.T.astype(np.float32),
        }


def _hash_node(node: Node) -> int:
    name = node.op + (type(node.attr).__name__ if isinstance(node.attr, Family) else "")
    return zlib.crc32(name.encode()) % VOCABULARY_SIZE


def _compute_patterns(locations: Array, scales: Array) -> tuple[Array, Array]:
    """How each row's location varies, as unit vectors (channel, particle, row), and how far relative to its scale."""
    count = FEATURE_PARTICLE_COUNT
    with np.errstate(all="ignore"):
        locations, scales = (array.reshape(CHANNEL_COUNT, count, -1) for array in (locations, scales))
        offsets = locations - np.sort(locations, axis=1)[:, count // 2, None]
        sizes = np.sort(np.abs(offsets), axis=1)[:, 3 * count // 4, None]
        offsets = zero_non_finite((offsets / sizes).clip(-3, 3))
        units = offsets / np.sqrt((offsets**2).sum(axis=1, keepdims=True) + 1e-9)
        return units, np.clip(np.log(sizes[:, 0] / np.sort(scales, axis=1)[:, count // 2]) / 3, -3, 3)


def _clip_features(**tokens: Array) -> Tokens:
    return {name: zero_non_finite(array.clip(-8, 8).astype(np.float32, order="C")) for name, array in tokens.items()}
