"""The predictive distribution of some queries: a mixture of the samplers, with an offset on each bin's logit."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from scipy import special

from ppl_pfn.numerics.arrays import Array, get_chunk_slices, pad_first_axis, zero_non_finite
from ppl_pfn.predictive.approximations import MAX_CDF_ERROR
from ppl_pfn.predictive.binning import Binned
from ppl_pfn.predictive.mixture import Mixture
from ppl_pfn.predictive.pooling import concatenate_draws
from ppl_pfn.predictive.sources import Predictor

MOMENT_DRAW_COUNT = 640
MAX_WEIGHT_WITHOUT_MOMENT = 1e-3  # of the components that lack a moment, above which it is reported as not finite
MAX_ROOT_ITERATIONS = 200


class Predictive:
    """The methods take and return (point, query). Inside a bin the shape is the mixture's."""

    def __init__(self, binned: Binned, mixture_weights: Array, bin_logit_offsets: Array) -> None:
        """`mixture_weights` is (source, query), and `bin_logit_offsets` is (bin, query)."""
        self.support, self._edges = binned.support, binned.edges
        self._predictors, self._has_offsets = binned.predictors, bool(bin_logit_offsets.any())
        self.mixture_weights = mixture_weights / mixture_weights.sum(axis=0)
        mixed = np.einsum("sq,sbq->bq", self.mixture_weights, binned.probabilities)
        ratios = np.exp(bin_logit_offsets - bin_logit_offsets.max(axis=0))
        self.bin_ratios = ratios / (ratios * mixed).sum(axis=0)  # (bin, query): this density over the mixture's
        self.probabilities = self.bin_ratios * mixed  # (bin, query)
        # The CDF at the lower edge of each bin.
        self._mixture_lower_cdf, self._lower_cdf = (
            pad_first_axis(probabilities, 0, 0)[:-1].cumsum(axis=0) for probabilities in (mixed, self.probabilities)
        )

    def cdf(self, values: Array) -> Array:
        if not self._has_offsets:
            return np.where(np.isfinite(values), self._compute_mixture_cdf(values).clip(0, 1), np.heaviside(values, 0))
        bins = self.find_bins(values)
        lower, upper = _take_bins(self._lower_cdf, bins), np.minimum(_take_bins(self._lower_cdf, bins + 1), 1)
        inside = self._compute_mixture_cdf(values) - _take_bins(self._mixture_lower_cdf, bins)
        cdf = np.clip(lower + _take_bins(self.bin_ratios, bins) * inside, lower, upper)
        return np.where(np.isfinite(values), cdf, np.heaviside(values, 0))

    def estimate_log_prob(self, values: Array) -> Array:
        """(3, point, query): the log mass at an atom, else the log density; its standard error; and 1 at atoms."""

        def estimate(chunk: Array) -> Array:
            log_parts, variances = np.stack([_estimate_log_parts(source, chunk) for source in self._predictors], axis=1)
            log_parts += np.log(self.mixture_weights)[:, None, None]
            totals = np.logaddexp.reduce(log_parts, axis=0)
            variances = np.nansum(np.exp(2 * (log_parts - totals)) * variances, axis=0)
            is_atom = (totals[0] > -np.inf) | self.support.integer
            log_prob, variance = (np.where(is_atom, *parts) for parts in (totals, variances))
            return np.stack([log_prob, np.where(log_prob > -np.inf, np.sqrt(variance), np.inf), is_atom], axis=1)

        with np.errstate(all="ignore"):
            estimates = _map_chunks(estimate, values).swapaxes(0, 1)
            is_outside = ~np.isfinite(values) | (values < self.support.low) | (values > self.support.high)
            is_outside |= self.support.integer & (values != np.floor(values))
        estimates[0] += np.log(_take_bins(self.bin_ratios, self.find_bins(values)))
        estimates[0, is_outside], estimates[1, is_outside] = np.where(np.isnan(values[is_outside]), np.nan, -np.inf), 0
        return estimates

    @property
    def robust_summary(self) -> tuple[Array, Array]:
        """A centre and a scale (query,), from the edges of the bins."""
        edges, query_indices = self._edges, np.arange(self._edges.shape[1])
        middle = np.minimum((self._lower_cdf[1:] < 0.5).sum(axis=0), len(edges) - 1)
        low, high = (edges[np.clip(middle + step, 0, len(edges) - 1), query_indices] for step in (-3, 3))
        span, min_span = edges[-1] - edges[0], 1e-9 * np.abs(edges[0])
        scales = np.where(high > low, (high - low) / 2, np.maximum(span, min_span))
        return edges[middle, query_indices], np.maximum(scales, 1 if self.support.integer else 1e-300)

    def quantile(self, levels: Array) -> Array:
        """The least values at which the CDF reaches `levels` (level,), which lie strictly between 0 and 1."""
        bins = self._find_level_bins(levels)
        inside = (levels[:, None] - _take_bins(self._lower_cdf, bins)) / _take_bins(self.bin_ratios, bins)
        mixture_levels = np.clip(_take_bins(self._mixture_lower_cdf, bins) + inside, 1e-300, 1 - 2e-16)
        tables = (pad_first_axis(self._edges, -np.inf, np.inf), self._mixture_lower_cdf)
        ends = bins, bins + 1
        if self.support.integer and not self._has_offsets:  # the bins' probabilities can be approximate
            ends = self._find_level_bins(levels - MAX_CDF_ERROR), self._find_level_bins(levels + MAX_CDF_ERROR) + 1
        return self._invert_mixture_cdf(mixture_levels, *(_take_bins(table, end) for table in tables for end in ends))

    def _find_level_bins(self, levels: Array) -> Array:
        return np.minimum((self._lower_cdf[1:, None] < levels[:, None]).sum(axis=0), len(self._edges))

    def _invert_mixture_cdf(self, levels: Array, low: Array, high: Array, low_cdf: Array, high_cdf: Array) -> Array:
        """Regula falsi on normal scores, in which a CDF is nearly linear; an unbounded bracket is first expanded."""
        integer, support, scores, edges = self.support.integer, self.support, special.ndtri(levels), self._edges
        span, min_span = edges[-1] - edges[0], 1 if integer else 1e-9 * np.abs(edges[0]) + 1e-300
        scale = np.maximum(span, min_span) / 4
        if integer:
            low, high = np.maximum(low, support.low - 1), np.minimum(high, support.high)
        for iteration in range(MAX_ROOT_ITERATIONS):
            with np.errstate(all="ignore"):
                width, tolerance = high - low, 1 if integer else 1e-9 * np.minimum(scale, np.abs(high))
                pending = (width > tolerance) & (low < 1e300) & (high > -1e300)
                if not pending.any():
                    break
                low_score, high_score = special.ndtri(np.clip([low_cdf, high_cdf], 1e-300, 1 - 2e-16))
                fraction = (scores - low_score) / (high_score - low_score)
                fraction = np.where(np.isnan(fraction), 0.5, fraction.clip(1e-4, 1 - 1e-4))
                trial = low + width * (0.5 if iteration > 3 and iteration % 2 else fraction)
                expansion = scale * 2.0 ** min(iteration * iteration, 900)
                trial = np.where(np.isinf(high), low + expansion, np.where(np.isinf(low), high - expansion, trial))
                trial = np.rint(trial).clip(low + 1, high - 1) if integer else trial.clip(support.low, support.high)
                pending &= (low < trial) & (trial < high)
                if not pending.any():
                    break
                cdf = self._compute_mixture_cdf(np.where(pending, trial, 0.0))
                converged = (not integer) & (np.abs(special.ndtri(cdf) - scores) < 1e-4)
            is_low, is_high = pending & ((cdf < levels) | converged), pending & ((cdf >= levels) | converged)
            low, low_cdf = np.where(is_low, trial, low), np.where(is_low, cdf, low_cdf)
            high, high_cdf = np.where(is_high, trial, high), np.where(is_high, cdf, high_cdf)
        return high

    def compute_moments(self) -> Array:
        """(2, query): the mean and the standard deviation; NaN where undefined, and inf where infinite."""
        mean, sd = compute_weighted_moments(*self.draw_values(MOMENT_DRAW_COUNT))
        if self.support.high - self.support.low < np.inf:
            return np.stack([mean, sd])
        lacks_mean, lacks_variance = (
            sum(weight * predictor.compute_weight_without_moment(order) for predictor, weight in self._sources)
            > MAX_WEIGHT_WITHOUT_MOMENT
            for order in (1, 2)
        )
        limit = np.inf if self.support.low > -np.inf else -np.inf if self.support.high < np.inf else np.nan
        return np.stack([np.where(lacks_mean, limit, mean), np.where(lacks_variance, np.inf, sd)])

    def draw_values(self, count: int, rng: np.random.Generator | None = None) -> tuple[Array, Array]:
        """Values and weights (draw, query), post-stratified so that each bin has exactly its probability."""
        edges, support = self._edges, self.support
        if support.finite and support.high - support.low == len(edges) and (np.diff(edges, axis=0) == 1).all():
            return np.concatenate([edges, edges[-1:] + 1]), self.probabilities
        draws = [predictor.draw_values(count // len(self._predictors) + 1, rng) for predictor in self._predictors]
        values, weights = concatenate_draws(draws, self.mixture_weights)
        cells = self.find_bins(values) * values.shape[1] + np.arange(values.shape[1])
        totals = np.bincount(cells.ravel(), weights.ravel(), self.probabilities.size).reshape(self.probabilities.shape)
        weights = weights / np.take(np.where(totals > 0, totals, 1.0), cells) * np.take(self.probabilities, cells)
        # A bin with no draw is represented by its upper edge.
        fallbacks = np.concatenate([edges, edges[-1:] + support.integer]).clip(support.low, support.high)
        return np.concatenate([values, fallbacks]), np.concatenate([weights, self.probabilities * (totals == 0)])

    def find_bins(self, values: Array) -> Array:
        bins = np.empty(values.shape, dtype=int)
        for chunk in get_chunk_slices(*values.shape):
            above = np.ascontiguousarray(values[chunk].T) > self._edges[..., None]  # NumPy's inner loop is the long one
            bins[chunk] = above.view(np.int8).sum(axis=0, dtype=np.int8).T
        return bins

    @property
    def _sources(self) -> list[tuple[Predictor, Array]]:
        return list(zip(self._predictors, self.mixture_weights, strict=True))

    def _compute_mixture_cdf(self, values: Array) -> Array:
        def compute_cdf(chunk: Array) -> Array:
            return reduce(np.add, (predictor.cdf(chunk) * weight for predictor, weight in self._sources))

        return _map_chunks(compute_cdf, values)


def compute_weighted_moments(values: Array, weights: Array) -> tuple[Array, Array]:
    """The mean and the standard deviation (query,) of `values` (draw, query), whose `weights` sum to 1."""
    with np.errstate(all="ignore"):
        mean = (weights * values).sum(axis=0)
        return mean, np.sqrt(np.where(weights > 0, weights * (values - mean) ** 2, 0.0).sum(axis=0))


def _estimate_log_parts(predictor: Predictor, values: Array) -> Array:
    """Only a mixture over particles has a Monte Carlo variance."""
    if isinstance(predictor, Mixture):
        return predictor.estimate_log_parts(values)
    return np.stack([predictor.compute_log_parts(values), np.zeros((2, *values.shape))])


def _map_chunks(compute: Callable[[Array], Array], values: Array) -> Array:
    finite = zero_non_finite(values.clip(-1e300, 1e300))
    return np.concatenate([compute(finite[chunk]) for chunk in get_chunk_slices(len(values), 16 * values.shape[1])])


def _take_bins(table: Array, bins: Array) -> Array:
    return table[bins, np.arange(table.shape[1])]
