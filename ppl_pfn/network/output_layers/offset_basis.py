"""The basis functions of the bin logit offsets, and the samplers' predictions projected onto them."""

import numpy as np
from scipy import special

from ppl_pfn.numerics.arrays import Array, pad_first_axis, zero_non_finite
from ppl_pfn.predictive.binning import MIN_PROBABILITY, Binned, bin_probabilities, compute_kl_divergence

DEGREES = (1, 3, 6)  # of the smoothings


class OffsetBasis:
    """Results end in the query axis."""

    def __init__(self, binned: Binned, guided: bool, ordered: bool) -> None:
        self._binned, self._ordered = binned, ordered
        bounds = special.ndtri(np.clip(np.cumsum(binned.pooled, axis=0)[:-1], 1e-7, 1 - 1e-7))
        densities, padded = (
            pad_first_axis(np.exp(-0.5 * bounds**2) / np.sqrt(2 * np.pi), 0, 0),
            pad_first_axis(bounds, -5.2, 5.2),
        )
        # The mean normal score within each bin, under the pool.
        z = (
            ((densities[:-1] - densities[1:]) / (binned.pooled + MIN_PROBABILITY))
            .clip(padded[:-1], padded[1:])
            .clip(-3.5, 3.5)
        )
        square = z * z
        self._hermite = np.array([z, (square - 1) / 2, z * (square - 3) / 6, (square * (square - 6) + 3) / 24])
        self._edges = _standardize_edges(binned)
        self._smooth = _compute_smoothings(binned, self._edges, bounds)
        # Offsets scale with the samplers' estimated error, so that the network cannot distort an accurate pool.
        self.max_offset_scale = (
            np.minimum(1, 1.5 * np.sqrt(2 * binned.error) + 0.003) if guided else np.ones(z.shape[1])
        )

    def build_functions(self) -> Array:
        """(shape, bin, query): a shift, a widening, a skew, heavier tails, a sharpening, and three smoothings."""
        pooled, scale = self._binned.pooled, self.max_offset_scale
        log_ratio = np.log(pooled + 1e-4) - (pooled * np.log(pooled + 1e-4)).sum(axis=0)
        smooth = self._smooth.clip(-4 * scale, 4 * scale)
        return np.concatenate([self._hermite * (self._ordered * scale), log_ratio[None] * scale / 2, smooth])

    def compute_source_features(self) -> Array:
        """(source, feature, query)"""
        binned, scores = self._binned, self._hermite[0]
        moments = np.einsum("sbq,kbq->skq", binned.probabilities - binned.pooled, self._hermite)
        mean, square = (np.einsum("sbq,bq->sq", binned.probabilities, power) for power in (scores, scores**2))
        features = [
            np.ones(binned.ess.shape),
            np.log1p(binned.ess) / 4,
            np.log(binned.dispersion + 1e-3) / 3,
            np.log(binned.divergences + 1e-4) / 4,
            np.broadcast_to(np.log1p(binned.evidence_gaps)[:, None], binned.ess.shape),
            binned.pool_weights,
            *np.arcsinh(2 * moments / self.max_offset_scale).swapaxes(0, 1),
            np.log(square - mean**2 + 0.01),
            (binned.probabilities[:, 0] + binned.probabilities[:, -1]) * 2,
        ]
        return np.array(features).swapaxes(0, 1)

    def compute_skew(self) -> Array:
        """Of the bins' scores; it is far from 0 where one bin holds an atom."""
        return (self._binned.pooled * self._hermite[0] ** 2 * self._hermite[0]).sum(axis=0)

    def compute_roughness(self) -> Array:
        """(smoothing, query): how far each would move the pool."""
        pooled = self._binned.pooled
        smoothed = (pooled + MIN_PROBABILITY) * np.exp(self._smooth)
        return np.log(compute_kl_divergence(pooled, smoothed / smoothed.sum(axis=1, keepdims=True)).clip(0) + 1e-4) / 4

    def compute_asymmetry(self) -> list[Array]:
        """The skewness of the bin edges, and the weight of the tails."""
        edges = self._edges
        return [2 * (edges[0] + edges[-1]), 4 * (np.abs(edges[:-1]) * (edges[:-1] < edges[-1])).sum(axis=0) / 22]


def _standardize_edges(binned: Binned) -> Array:
    """Edges in units of their own range about the middle one. Repeated last edges do not count."""
    edges = binned.edges
    middle = edges[(edges < edges[-1]).sum(axis=0) // 2, np.arange(edges.shape[1])]
    with np.errstate(all="ignore"):
        return zero_non_finite((edges - middle) / (edges[-1] - edges[0]))


def _compute_smoothings(binned: Binned, edges: Array, bounds: Array) -> Array:
    """(degree, bin, query): the offsets that make the normal score a polynomial in the value, which removes noise."""
    if binned.support.integer or len(bounds) < 12:
        return np.zeros((len(DEGREES), *binned.pooled.shape))
    steps = edges - pad_first_axis(edges, -9, 0)[:-2]
    weights = (np.exp(-0.25 * bounds**2) * (steps > 0)).T[..., None]
    curved = np.polynomial.chebyshev.chebvander(np.tanh(2 * edges.T) * 1.2, DEGREES[-1])
    fitted = []  # (query, edge, 1) for each degree
    for degree in DEGREES:
        powers = curved[..., : degree + 1] if degree > 1 else np.stack([curved[..., 0], edges.T], axis=-1)
        weighted = (powers * weights).mT
        gram = weighted @ powers + 1e-7 * np.eye(degree + 1)
        fitted.append(powers @ np.linalg.solve(gram, weighted @ bounds.T[..., None]))
    smooth = bin_probabilities(special.ndtr(np.concatenate(fitted, axis=-1).transpose(1, 2, 0))).swapaxes(0, 1)
    usable = (steps[1:] > 1e-8).sum(axis=0) >= 11
    return np.log((smooth + 1e-4) / (binned.pooled + 1e-4)) * usable
