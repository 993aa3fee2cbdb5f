"""The posterior in coordinates that remove the funnels between Normal effects and their hyperparameters.

An effect is `loc + scale * z`. Its whitened coordinate z suits weak data, and the effect itself strong data. With a
Gaussian approximation of the effect's likelihood, z is standardised by its conditional mean and sd given `loc` and
`scale`, which covers both, as in dynamically rescaled HMC (Kleppe, 2019). The map is exact whatever the approximation.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ppl_pfn.interpreter.autodiff import compute_noise_gradient
from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.language.distributions.location_scale import Normal
from ppl_pfn.language.distributions.positive import LogNormal
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.numerics.arrays import Array, get_chunk_slices, zero_non_finite
from ppl_pfn.targets.posterior import Posterior, sum_rows

NEGLIGIBLE_LOG_VOLUME = 1.5  # the sd of an effect's log Jacobian, below which its exponent stays near 1


@dataclass(frozen=True)
class ScaledEffect:
    latent: Node
    loc: Node
    scale_factors: tuple[Node, ...]

    @property
    def parents(self) -> tuple[Node, ...]:
        return self.loc, *self.scale_factors

    def get_loc_and_scale(self, values: Values) -> tuple[Array, Array]:
        first, *others = (values[node] for node in self.scale_factors)
        return values[self.loc], math.prod(others, start=first)


@dataclass(frozen=True)
class GaussianSite:
    """An effect c has a log likelihood near `information * c - precision * c**2 / 2`. Both are (*shape, 1, 1, 1)."""

    precision: Array
    information: Array
    exponent: float = 1.0  # the coordinate is divided by this power of the conditional sd

    def compute_conditional(self, loc: Array, scale: Array) -> tuple[Array, Array]:
        """The mean and variance of z."""
        variance = 1 / (1 + scale * scale * self.precision)
        return scale * (self.information - self.precision * loc) * variance, variance

    def compute_divisor(self, variance: Array) -> Array:
        return np.sqrt(variance) if self.exponent == 1 else variance ** (self.exponent / 2)


def find_scaled_effects(posterior: Posterior) -> list[ScaledEffect]:
    """Each after those that its parents depend on. The program may scale an effect itself, as in `mu + sd * z[g]`."""
    consumers, varying = defaultdict[Node, list[Node]](list), set(posterior.varying)
    for node in posterior.varying:
        for arg in node.args:
            consumers[arg].append(node)
    by_row, found = set(posterior.structure.row_nodes), []
    exchangeable = np.concatenate([[], *(group.indices.ravel() for group in posterior.symmetry.groups)])
    for latent, indices in posterior.layout.indices.items():
        is_effect = latent in varying and latent.shape and isinstance(latent.attr, Normal | LogNormal)
        if not is_effect or np.isin(indices, exchangeable).any():
            continue
        (loc, *factors), last = latent.args, latent
        while isinstance(latent.attr, Normal) and loc.op == "constant" and not loc.attr and len(consumers[last]) == 1:
            (consumer,) = consumers[last]
            other = consumer.args[consumer.args[0] is last] if len(consumer.args) == 2 else consumer
            is_shared = other in varying and other not in by_row and (not other.shape or last not in by_row)
            if consumer.op == "*" and is_shared and other.support.low >= 0 and consumer.shape == last.shape:
                factors.append(other)
            elif consumer.op == "+" and is_shared and not other.shape:
                loc = other
            elif consumer.op != "index" or other.op != "category":
                break
            last = consumer
        if varying.intersection(factors):
            found.append((last.order, ScaledEffect(latent, loc, tuple(factors))))
    return [effect for _, effect in sorted(found, key=lambda pair: pair[0])]


def fit_sites(
    posterior: Posterior, effects: Iterable[ScaledEffect], positions: Array
) -> dict[ScaledEffect, GaussianSite]:
    """From the Fisher information and the gradient at `positions`, averaged."""
    layout, sites = posterior.layout, {}
    _, gradient, fisher = posterior.compute_value_grad_fisher(positions)
    noise, gradients, precisions = map(layout.unpack, (positions, gradient, fisher.get_diagonal()))
    for effect in effects:
        values = Evaluator(noise).run(find_ancestors(effect.parents, posterior.fixed), posterior.fixed)
        (loc, scale), latent = effect.get_loc_and_scale(values), effect.latent
        precision = zero_non_finite(precisions[latent] / scale**2).mean(axis=-2, keepdims=True)
        information = zero_non_finite(precision * (loc + scale * noise[latent]) + gradients[latent] / scale)
        sites[effect] = GaussianSite(precision, information.mean(axis=-2, keepdims=True))
    return sites


def fit_exponents(
    posterior: Posterior, sites: Mapping[ScaledEffect, GaussianSite], draws: Array
) -> dict[ScaledEffect, GaussianSite]:
    """Lowers an exponent where that makes the log density of the `draws` vary less. A funnel makes it vary.

    Where a slope multiplies an effect, the precision of the effect's likelihood falls as its scale grows.
    """
    shared = [effect for effect in sites if not any(node.shape for node in effect.scale_factors)]
    varying = set(posterior.varying)
    if not shared or not any(node.op in ("*", "/") and varying.issuperset(node.args) for node in varying):
        return dict(sites)
    target = RescaledPosterior(posterior, sites)
    positions, variances = target.from_whitened(draws)
    indices = (posterior.layout.indices[effect.latent].ravel() for effect in shared)
    log_volumes = np.stack([0.5 * np.log(variances[:, columns]).sum(axis=1) for columns in indices], axis=1)
    log_volumes, log_densities = log_volumes - log_volumes.mean(axis=0), target.compute_log_density(positions)
    if not np.isfinite(log_volumes.sum() + log_densities.sum()):
        return dict(sites)
    covariance = log_volumes.T @ log_volumes + NEGLIGIBLE_LOG_VOLUME**2 * len(draws) * np.eye(len(shared))
    slopes = np.linalg.solve(covariance, log_volumes.T @ log_densities).clip(0, 1)
    return dict(sites) | {
        effect: replace(sites[effect], exponent=1 - slope) for effect, slope in zip(shared, slopes, strict=True)
    }


class RescaledPosterior(Posterior):
    """Its positions are rescaled. The row likelihoods and `compute_fisher` leave out the change of the prior."""

    def __init__(self, posterior: Posterior, sites: Mapping[ScaledEffect, GaussianSite]) -> None:
        vars(self).update(vars(posterior))  # shares the values and the analyses that do not depend on a position
        self._sites = {effect.latent: (effect, site) for effect, site in sites.items()}
        self._stages = {effect.latent: find_ancestors(effect.parents, self.fixed) for effect in sites}
        order = [node for latent, stage in self._stages.items() for node in (*stage, latent) if node not in self.fixed]
        self.varying, factor = list(dict.fromkeys([*order, *posterior.varying])), self.likelihood.program.prior_factor
        root, self._addend = (factor, None) if factor and not len(self.rows) else (self.likelihood.log_row, factor)
        self._root = root
        self._gradient_nodes = [node for node in self.varying if node is not root or root.op != "log_prob"]
        parents = self.structure.find_latents(node for effect in sites for node in effect.parents)
        self.is_hyperparameter = np.zeros(self.dimension, dtype=bool)
        for node in parents:
            self.is_hyperparameter[self.layout.indices[node]] = True

    def to_whitened(self, positions: Array) -> Array:
        return self._pack(self._create_evaluator(positions)[0].noise, positions.copy())

    def from_whitened(self, positions: Array) -> tuple[Array, Array]:
        """Also the precision that the prior has along each rescaled coordinate."""
        noise, rescaled, variances, values = self.layout.unpack(positions), {}, {}, self.fixed
        for latent, (effect, site) in self._sites.items():
            values = Evaluator(noise).run(self._stages[latent], values)
            mean, variance = site.compute_conditional(*effect.get_loc_and_scale(values))
            divisor = site.compute_divisor(variance)
            rescaled[latent] = (noise[latent] - mean) / divisor
            variances[latent] = np.broadcast_to(divisor**2, noise[latent].shape)
        return self._pack(rescaled, positions.copy()), self._pack(variances, np.ones(positions.shape))

    def compute_log_density(self, positions: Array) -> Array:
        """With the prior and the Jacobian, less the constant of a standard normal density."""
        chunks = (positions[chunk] for chunk in get_chunk_slices(len(positions), self._particle_size))
        return np.concatenate([self._sum_log_density(chunk, *self.evaluate(chunk)) for chunk in chunks])

    def compute_density_gradient(self, positions: Array, needs_value: bool = False) -> tuple[Array, Array]:
        """The log density, or NaN unless `needs_value`, and its gradient."""
        log_densities, gradient = np.full(len(positions), np.nan), np.zeros(positions.shape)
        for chunk in get_chunk_slices(len(positions), self._particle_size // 2):  # one for all the chains, mostly
            if needs_value or self.adaptive_quadrature:
                evaluator, values = self.evaluate(positions[chunk])
                log_densities[chunk] = self._sum_log_density(positions[chunk], evaluator, values)
            else:
                evaluator, known = self._create_evaluator(positions[chunk])
                values = evaluator.run(self._gradient_nodes, known)
            self._pack(self._differentiate(evaluator, values), gradient[chunk])
        return log_densities, zero_non_finite(gradient) - positions

    def _compute_gradient(self, positions: Array) -> Array:
        """Relative to a standard normal density, so a diagonal curvature includes the change of the prior."""
        return self.compute_density_gradient(positions)[1] + positions

    def _create_evaluator(self, positions: Array) -> tuple[Evaluator, Values]:
        evaluator, values = super()._create_evaluator(positions)
        evaluator.noise = noise = dict(evaluator.noise)
        for latent, (effect, site) in self._sites.items():
            values = evaluator.run(self._stages[latent], values)
            mean, variance = site.compute_conditional(*effect.get_loc_and_scale(values))
            noise[latent] = mean + site.compute_divisor(variance) * noise[latent]
        return evaluator, values

    def _sum_log_density(self, positions: Array, evaluator: Evaluator, values: Values) -> Array:
        squares = {}
        for latent, (effect, site) in self._sites.items():
            variance = site.compute_conditional(*effect.get_loc_and_scale(values))[1]
            squares[latent] = evaluator.noise[latent] ** 2 - site.exponent * np.log(variance)
        total = sum(sum_rows(values[node][0]) for node in (self._root, self._addend) if node)
        total = total - 0.5 * self._pack(squares, positions**2).sum(axis=1)
        return self.symmetry.mask_unsorted(positions, np.where(np.isnan(total), -np.inf, total))

    def _differentiate(self, evaluator: Evaluator, values: Values) -> Values:
        """The gradient of the log density relative to a standard normal one."""

        def pull_back(latent: Node, gradient: Array) -> tuple[Array, Iterable[tuple[Node, Array]]]:
            if latent not in self._sites:
                return gradient, ()
            (effect, site), noise = self._sites[latent], evaluator.noise[latent]
            loc, scale = effect.get_loc_and_scale(values)
            mean, variance = site.compute_conditional(loc, scale)
            gradient, offset, shrinkage = gradient - noise, noise - mean, 1 - variance
            divisor = site.compute_divisor(variance)
            by_log_scale = (
                gradient * mean * (variance - shrinkage) - (gradient * offset + 1) * site.exponent * shrinkage
            )
            cotangents = [
                (node, by_log_scale / values[node]) for node in effect.scale_factors if node not in self.fixed
            ]
            if effect.loc not in self.fixed:
                cotangents.append((effect.loc, -gradient * shrinkage / scale))
            return gradient * divisor + offset / divisor, cotangents

        return compute_noise_gradient(evaluator, self.varying, values, self._root, pull_back, self._addend)

    def _pack(self, items: Mapping[Node, Array], vectors: Array) -> Array:
        """Writes the latents' `items` into `vectors` (particle, dimension), and returns those."""
        for node, item in items.items():
            if (indices := self.layout.indices.get(node)) is not None and indices.size:
                vectors[:, indices.flat[0] : indices.flat[-1] + 1] = item.reshape(indices.size, -1).T
        return vectors
