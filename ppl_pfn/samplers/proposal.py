"""The importance proposal: a mixture of Student-t distributions, with the prior as a defensive component."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ppl_pfn.language.functions import logsumexp
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.arrowhead import PrecisionCholesky
from ppl_pfn.numerics.linear_algebra import cholesky, invert_lower
from ppl_pfn.numerics.qmc import sample_antithetic_normal
from ppl_pfn.samplers.weights import normalize_log_weights, resample_systematic
from ppl_pfn.targets.symmetry import Symmetry

UNIFORM_FRACTION = 0.1  # of the mixture weights, so that no component is left without draws
MIN_PRIOR_FRACTION, MAX_PRIOR_FRACTION = 0.08, 0.7
MIN_COMPONENT_MASS = 2e-6


@dataclass(frozen=True)
class DenseFactors:
    """Any square roots of the components' covariances, with the methods of `PrecisionCholesky`."""

    factors: Array  # (component, dimension, dimension)
    inverses: Array
    log_determinant: Array  # of the inverses

    @staticmethod
    def from_precision(precision: PrecisionCholesky | DenseFactors, dimension: int) -> DenseFactors:
        identity = np.tile(np.eye(dimension), (len(precision.log_determinant), 1, 1))
        return DenseFactors(precision.unwhiten(identity), precision.whiten(identity), precision.log_determinant)

    def whiten(self, offsets: Array) -> Array:
        return offsets @ self.inverses

    def unwhiten(self, noise: Array) -> Array:
        return noise @ self.factors


@dataclass(frozen=True)
class MixtureProposal:
    means: Array  # (component, dimension)
    scales: PrecisionCholesky | DenseFactors
    masses: Array  # (component,): estimates of the posterior mass of each, up to a constant
    symmetry: Symmetry
    prior_fraction: float = 0.0

    @property
    def _degrees_of_freedom(self) -> float:
        return 6.0 + self.means.shape[1]

    @property
    def _weights(self) -> Array:
        """Of the components, and lastly of the prior."""
        weights = (1 - UNIFORM_FRACTION) * self.masses / self.masses.sum() + UNIFORM_FRACTION / len(self.masses)
        return np.append(weights * (1 - self.prior_fraction), self.prior_fraction)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Antithetic pairs, stratified over the components and in random order."""
        df, pair_count = self._degrees_of_freedom, (count + 1) // 2
        noise = sample_antithetic_normal(rng, count, self.means.shape[1])
        radii = np.sqrt(df / rng.chisquare(df, pair_count)).repeat(2)[:count, None]
        components = rng.permutation(resample_systematic(self._weights, pair_count, rng)).repeat(2)[:count]
        candidates = self.scales.unwhiten(np.zeros((len(self.means), 1, 1)) + noise * radii)
        is_prior, components = components == len(self.means), components % len(self.means)
        positions = self.means[components] + candidates[components, np.arange(count)]
        positions[is_prior] = self.symmetry.sort_exchangeable(noise[is_prior])
        return positions

    def compute_log_density(self, positions: Array) -> Array:
        """Relative to the prior on the sorted positions."""
        return logsumexp(self._compute_log_terms(self._whiten(positions), positions), 0)[0]

    def add_components(self, means: Array, precision: PrecisionCholesky, mass_fraction: float) -> MixtureProposal:
        old, new = (DenseFactors.from_precision(scales, means.shape[1]) for scales in (self.scales, precision))
        scales = DenseFactors(
            np.concatenate([old.factors, new.factors]),
            np.concatenate([old.inverses, new.inverses]),
            np.concatenate([old.log_determinant, new.log_determinant]),
        )
        masses = np.append(self.masses, np.full(len(means), mass_fraction * self.masses.sum() / len(means)))
        return replace(self, means=np.concatenate([self.means, means]), scales=scales, masses=masses)

    def refit(self, positions: Array, weights: Array) -> MixtureProposal:
        """One step of weighted EM. A component with few effective draws is shrunk towards its current moments."""
        dimension, whitened = self.means.shape[1], self._whiten(positions)
        responsibilities = normalize_log_weights(self._compute_log_terms(whitened, positions).T).T * weights
        masses, prior_mass = responsibilities[:-1].sum(axis=1) + 1e-300, responsibilities[-1].sum()
        kept = np.flatnonzero(masses >= min(MIN_COMPONENT_MASS, masses.max()))
        fractions, whitened = (responsibilities[kept] / masses[kept, None])[:, None], whitened[kept]
        ess = 1 / np.maximum((fractions**2).sum(axis=-1, keepdims=True), 1 / len(positions))
        sample_weight = ess / (ess + dimension + 2)
        shifts = fractions @ whitened
        covariances = ((whitened - shifts).mT * fractions) @ (whitened - shifts)
        lower = cholesky(sample_weight * covariances + (1 - sample_weight) * np.eye(dimension))
        old = DenseFactors.from_precision(self.scales, dimension)
        scales = DenseFactors(
            lower.mT @ old.factors[kept],
            old.inverses[kept] @ invert_lower(lower).mT,
            old.log_determinant[kept] - np.log(lower.diagonal(0, 1, 2)).sum(axis=1),
        )
        prior_fraction = self.prior_fraction and float(np.clip(prior_mass, MIN_PRIOR_FRACTION, MAX_PRIOR_FRACTION))
        means = self.means[kept] + (sample_weight * shifts @ old.factors[kept])[:, 0]
        return MixtureProposal(means, scales, masses[kept], self.symmetry, prior_fraction)

    def _whiten(self, positions: Array) -> Array:
        return self.scales.whiten(positions - self.means[:, None])

    def _compute_log_terms(self, whitened: Array, positions: Array) -> Array:
        """(component + 1, particle): the terms of `compute_log_density`."""
        df, dimension = self._degrees_of_freedom, self.means.shape[1]
        constant = special.gammaln((df + dimension) / 2) - special.gammaln(df / 2) - dimension / 2 * np.log(df / 2)
        log_peaks = self.scales.log_determinant + constant - self.symmetry.log_permutation_count
        terms = np.zeros((len(self.means) + 1, len(positions)))
        terms[:-1] = -(df + dimension) / 2 * np.log1p(np.einsum("kpd,kpd->kp", whitened, whitened) / df)
        terms[:-1] += log_peaks[:, None] + 0.5 * np.einsum("pd,pd->p", positions, positions)
        with np.errstate(divide="ignore"):
            return terms + np.log(self._weights)[:, None]
