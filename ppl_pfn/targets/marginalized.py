"""The likelihood of the hyperparameters, with the latent Gaussian block integrated out exactly or by Laplace's method.

Group scales, shrinkage and GP hyperparameters make funnels that no joint sampler crosses quickly. Without the effects
that they scale, their posterior has few dimensions and no funnel.
"""

import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ppl_pfn.interpreter.evaluator import Values
from ppl_pfn.language.graph import find_ancestors, find_descendants
from ppl_pfn.numerics.arrays import Array, get_chunk_slices
from ppl_pfn.numerics.arrowhead import Jacobian, PrecisionCholesky, Sparsity
from ppl_pfn.targets.gaussian_block import GAUSSIAN, LatentGaussianBlock
from ppl_pfn.targets.observation_model import ObservationModel
from ppl_pfn.targets.posterior import Posterior
from ppl_pfn.targets.prior_approximations import SCALE_MIXTURES, GaussianPriorEvaluator
from ppl_pfn.targets.prior_factor import QuadraticFactor
from ppl_pfn.targets.symmetry import Symmetry
from ppl_pfn.utils.work import charge_work

MAX_ITERATIONS = 60
DECREMENT_TOLERANCE = 0.02  # of the squared Newton decrement: twice the gain in log density of one more step
NEGLIGIBLE_LOG_DENSITY = 1e3  # this far below the warm start, a particle has no weight however its search ends


@dataclass(frozen=True)
class Conditional:
    """The Gaussian approximation of the block, for each of a batch of hyperparameters."""

    mode: Array  # (batch, block index)
    precision: PrecisionCholesky
    log_marginal: Array  # (batch,)


class MarginalizedTarget:
    """A `MarginalTarget`."""

    symmetry = Symmetry()

    def __init__(self, posterior: Posterior, block: LatentGaussianBlock) -> None:
        self.posterior, self.block = posterior, block
        indices = posterior.layout.indices
        self.block_indices = np.concatenate([indices[node].ravel() for node in block.latents])
        # A scale mixture's coordinate is used twice: in the block for its Normal, and outside for that Normal's scale.
        scales = [indices[node].ravel() for node in block.latents if isinstance(node.attr, SCALE_MIXTURES)]
        others = np.delete(np.arange(posterior.dimension), self.block_indices)
        self.hyperparameter_indices = np.concatenate([others, *scales])
        self.dimension = len(self.hyperparameter_indices)
        block_size, in_block = len(self.block_indices), np.zeros(posterior.dimension, dtype=int)
        in_block[self.block_indices] = np.arange(block_size)
        arrays = [(node.shape, in_block[indices[node]]) for node in block.latents]
        self._sparsity = Sparsity(arrays, posterior.codes, block_size)
        # The predictor is affine, so unit seed vectors along the unused component axis give its Jacobian exactly.
        seeds = np.concatenate([np.zeros((1, block_size)), self._sparsity.seed_vectors]).T
        self._seed_noise = {node: seeds[in_block[indices[node]]][..., None, None] for node in block.latents}
        downstream = find_descendants(posterior.varying, [block.predictor]) - {block.predictor}
        factor_latents = posterior.prior_factor.latents if posterior.prior_factor else []
        self._factor_indices = np.concatenate(
            [
                np.zeros(0, dtype=int),
                *(in_block[indices[node].ravel()] for node in factor_latents if node in block.latents),
            ]
        )
        if posterior.prior_factor:
            downstream |= set(posterior.varying).difference(find_ancestors([posterior.likelihood.log_row]))
        self._is_factor_fixed, self._last_factor = {*factor_latents} <= {*block.latents}, list[QuadraticFactor]()
        self._upstream = [node for node in posterior.varying if node not in downstream]
        self.observation_model = ObservationModel(posterior, block)
        self.initial_predictor: Array | None = None
        self._min_log_joint = -np.inf

        row_count, border_size = len(posterior.rows), len(self._sparsity.border_indices)
        self.seed_count = seed_count = len(self._sparsity.seed_vectors)
        self._particle_size = row_count * max(border_size // 4, seed_count) // 4
        solve_cost = row_count * (border_size * (3 + border_size / 16) + 6 * seed_count)
        solve_cost += 12 * border_size**2 + 30 * block_size
        jacobian_cost = posterior.cost * (3 if posterior.layout.inducing_points else seed_count / 2)
        self.cost = (1 if block.is_exact else 4) * solve_cost + jacobian_cost
        if posterior.prior_factor and not self._is_factor_fixed:
            self.cost += 3 * posterior.prior_factor.cost * (len(self._factor_indices) + 1)

    @property
    def is_slower_than_hmc(self) -> bool:
        """Whether HMC on all the latents is likely to be faster than SMC on this target."""
        is_dense = not self.block.is_exact and not self.block.has_group_effects_or_gp
        return is_dense and self.cost > 300 * self.posterior.cost

    def warm_start(self, positions: Array) -> Self:
        """A copy whose Newton iterations start from the predictor that fits best at one of `positions`."""
        if self.block.is_exact:
            return self
        values, offset, jacobian = self.linearize(positions)
        with np.errstate(all="ignore"):
            mode, precision, log_joint = self._find_mode(positions, values, offset, jacobian)
            best = np.argmax(np.nan_to_num(log_joint - precision.log_determinant, nan=-np.inf))
            predictor = (offset + jacobian.multiply(mode))[best]
        if not np.isfinite(log_joint[best]):
            return self
        started = copy.copy(self)
        started.initial_predictor, started._min_log_joint = predictor, log_joint[best] - NEGLIGIBLE_LOG_DENSITY
        return started

    def compute_log_likelihood(self, positions: Array) -> Array:
        chunks = get_chunk_slices(len(positions), self._particle_size)
        return np.concatenate([self.compute_conditional(positions[chunk]).log_marginal for chunk in chunks])

    def compute_conditional(self, positions: Array) -> Conditional:
        charge_work(len(positions) * self.cost)
        with np.errstate(all="ignore"):
            mode, precision, log_joint = self._find_mode(positions, *self.linearize(positions))
            log_marginal = log_joint - precision.log_determinant
        is_valid = precision.is_finite & np.isfinite(log_marginal)
        return Conditional(mode, precision, np.where(is_valid, log_marginal, -np.inf))

    def sample_conditional(self, positions: Array, noise: Array) -> tuple[Array, Array]:
        return self.sample_joint(positions, noise)[:2]

    def sample_joint(self, positions: Array, noise: Array) -> tuple[Array, Array, Array]:
        """The results of `sample_conditional` and `compute_log_likelihood`, at the cost of the first."""
        complete = np.empty((*noise.shape[:2], self.posterior.dimension))
        log_proposal, log_marginal = np.empty(noise.shape[:2]), np.empty(len(positions))
        complete[..., self.hyperparameter_indices] = positions[:, None]
        for chunk in get_chunk_slices(len(positions), self._particle_size):
            conditional = self.compute_conditional(positions[chunk])
            block = conditional.mode[:, None] + conditional.precision.unwhiten(noise[chunk])
            complete[chunk][..., self.block_indices] = np.nan_to_num(block, posinf=0, neginf=0)
            log_marginal[chunk] = conditional.log_marginal
            log_constant = conditional.log_marginal + conditional.precision.log_determinant
            log_proposal[chunk] = log_constant[:, None] + 0.5 * (block**2 - noise[chunk] ** 2).sum(axis=-1)
        complete = complete.reshape(-1, self.posterior.dimension)
        log_weights = self._restore_priors(complete, np.repeat(positions, noise.shape[1], axis=0))
        complete = self.posterior.symmetry.sort_exchangeable(complete)
        log_likelihood = (
            log_proposal.ravel()
            if self.block.is_exact and not self.posterior.prior_factor
            else self.posterior.compute_log_likelihood(complete)
        )
        log_weights += log_likelihood - log_proposal.ravel()
        return complete, np.where(np.isfinite(log_weights), log_weights, -np.inf), log_marginal

    def compute_cavities(self, positions: Array) -> Array:
        """(4, particle, row): the mean and variance of each row's predictor, and both without that row."""
        results = []
        for chunk in get_chunk_slices(len(positions), self._particle_size):
            values, offset, jacobian = self.linearize(positions[chunk])
            with np.errstate(all="ignore"):
                mode, precision, _ = self._find_mode(positions[chunk], values, offset, jacobian)
                mean, variance = offset + jacobian.multiply(mode), precision.compute_row_variances(jacobian)
                scores, precisions = self.observation_model.compute_derivatives(values, mean)
                remainder = 1 - precisions * variance  # the other rows' fraction of the precision
                cavity_variance = variance / np.where(remainder > 1e-10, remainder, np.nan)
                results.append(np.stack([mean, variance, mean - cavity_variance * scores, cavity_variance]))
        return np.concatenate(results, axis=1)

    def linearize(self, positions: Array, overrides: Values | None = None) -> tuple[Values, Array, Jacobian]:
        """The graph's values, the predictor (particle, row) at a block of zeros, and its Jacobian."""
        posterior, noise = self.posterior, self._unpack(positions)
        evaluator = GaussianPriorEvaluator(self.block.latents, noise | self._seed_noise, noise)
        values = evaluator.run(self._upstream, posterior.fixed | (overrides or {}))
        seeded = values[self.block.predictor]
        seeded = np.broadcast_to(seeded, (*seeded.shape[:2], len(posterior.rows)))
        offset = np.broadcast_to(seeded[0], (len(positions), len(posterior.rows)))
        with np.errstate(all="ignore"):
            return values, offset, self._sparsity.build_jacobian(np.moveaxis(seeded[1:] - seeded[0], 0, 1))

    def _unpack(self, positions: Array) -> Values:
        complete = np.zeros((len(positions), self.posterior.dimension))
        complete[:, self.hyperparameter_indices] = positions
        return self.posterior.layout.unpack(complete)

    def _restore_priors(self, complete: Array, positions: Array) -> Array:
        """Maps approximated latents to their own whitened coordinates, in place. Returns the log weights."""
        layout, fixed, log_weights = self.posterior.layout, self.posterior.fixed, np.zeros(len(complete))
        if approximated := [node for node in self.block.latents if not isinstance(node.attr, GAUSSIAN)]:
            evaluator = GaussianPriorEvaluator(approximated, layout.unpack(complete), self._unpack(positions))
            values = evaluator.run(find_ancestors(approximated, fixed), fixed)
            for node in approximated:
                noise, item_log_weights = evaluator.restore_prior(node, values)
                complete[:, layout.indices[node].ravel()] = noise.reshape(-1, len(complete)).T
                log_weights += item_log_weights.reshape(-1, len(complete)).sum(axis=0)
        return log_weights

    def _expand_factor(self, positions: Array) -> QuadraticFactor | None:
        """The prior's factor, as a function of the block. It is computed once if it reads no hyperparameter."""
        if not self.posterior.prior_factor or self._last_factor:
            return next(iter(self._last_factor), None)
        complete = np.zeros((1 if self._is_factor_fixed else len(positions), self.posterior.dimension))
        complete[:, self.hyperparameter_indices] = positions[: len(complete)]
        factor = self.posterior.prior_factor.expand(complete, self.block_indices[self._factor_indices], step=1.0)
        factor = replace(factor, indices=self._factor_indices)
        self._last_factor += [factor] * self._is_factor_fixed
        return factor

    def _find_mode(
        self, positions: Array, values: Values, offset: Array, jacobian: Jacobian
    ) -> tuple[Array, PrecisionCholesky, Array]:
        """Fisher scoring with backtracking. Returns the mode, the precision and the log joint density."""
        model, factor = self.observation_model, self._expand_factor(positions)

        def factorize(precisions: Array) -> PrecisionCholesky:
            gram = jacobian.compute_gram(precisions)
            return PrecisionCholesky(gram.add_dense(factor.indices, factor.precision) if factor else gram)

        def compute_prior_gradient(block: Array) -> Array:
            return factor.compute_gradient(block) - block if factor else -block

        start = offset if self.initial_predictor is None else np.broadcast_to(self.initial_predictor, offset.shape)
        scores, precisions = model.compute_working_derivatives(values, start)
        precision = factorize(precisions)
        gradient = jacobian.multiply_transposed(scores + precisions * (start - offset))
        gradient += compute_prior_gradient(np.zeros(gradient.shape))
        step = precision.unwhiten(precision.whiten_gradient(gradient[:, None]))[:, 0]

        def compute_log_joint(block: Array) -> Array:
            log_likelihood = model.compute_log_likelihood(values, offset + jacobian.multiply(block))
            return log_likelihood - 0.5 * (block**2).sum(axis=1) + (factor.compute_value(block) if factor else 0.0)

        if self.block.is_exact:
            return step, precision, compute_log_joint(step)
        mode, step_length = np.zeros(step.shape), np.ones(len(step))
        best = np.nan_to_num(compute_log_joint(mode), nan=-np.inf, neginf=-np.inf)
        for _ in range(MAX_ITERATIONS):
            trial = mode + step_length[:, None] * step
            log_joint = compute_log_joint(trial)
            is_better = (log_joint >= best) & (step_length > 0)
            is_stalled = is_better & (step_length < 1) & (log_joint < best + DECREMENT_TOLERANCE)  # as at a kink
            mode, best = np.where(is_better[:, None], trial, mode), np.where(is_better, log_joint, best)
            step_length = np.where(is_better, 1.0 * ~is_stalled, step_length / 4)
            predictor = offset + jacobian.multiply(mode)
            scores, precisions = model.compute_working_derivatives(values, predictor)
            precision = factorize(precisions)
            whitened = precision.whiten_gradient(
                (jacobian.multiply_transposed(scores) + compute_prior_gradient(mode))[:, None]
            )
            step, decrement = precision.unwhiten(whitened)[:, 0], (whitened[:, 0] ** 2).sum(axis=1)
            # A finished particle stays where it is, so that the rest of the batch cannot change its result.
            step_length *= (decrement > DECREMENT_TOLERANCE) & (best + decrement > self._min_log_joint)
            if not (step_length > 1e-12).any():
                break
        if model.is_robust:
            precision = factorize(model.compute_derivatives(values, predictor)[1])
        return mode, precision, best
