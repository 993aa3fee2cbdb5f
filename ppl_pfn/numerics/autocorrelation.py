"""The effective sample size of Markov chains (Vehtari et al., Rank-normalization, folding, and localization, 2021)."""

import numpy as np

from ppl_pfn.numerics.arrays import Array, get_chunk_slices


def compute_autocorrelation_times(chains: Array) -> Array:
    """(scalar,): the draws for each effective draw of `chains` (chain, iteration, scalar), at least 1.

    It is the larger of the times for the mean and for the spread. Chains that disagree get about twice their length.
    """
    times = []
    for chunk in get_chunk_slices(chains.shape[-1], chains[..., 0].size // 4):
        offsets = np.ascontiguousarray(chains[..., chunk].transpose(2, 0, 1))
        offsets = offsets - offsets.mean(axis=(1, 2), keepdims=True)
        times.append(np.maximum(_sum_autocorrelations(offsets), _sum_autocorrelations(np.abs(offsets))))
    return np.maximum(np.concatenate(times), 1)


def _sum_autocorrelations(chains: Array) -> Array:
    """Of `chains` (scalar, chain, iteration), by Geyer's initial monotone sequence."""
    length = chains.shape[-1]
    spectrum = np.fft.rfft(chains - chains.mean(axis=(1, 2), keepdims=True), 2 * length)
    covariances = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=1))[:, : length // 2 * 2]
    covariances = covariances / (length - np.arange(covariances.shape[1])) + 1e-300
    pairs = (covariances[:, ::2] + covariances[:, 1::2]) / covariances[:, :1]
    return 2 * np.minimum.accumulate(pairs, axis=1).clip(0).sum(axis=1) - 1
