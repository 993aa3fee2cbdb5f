"""The rows' log likelihood as a function of a latent Gaussian block's linear predictor."""

import numpy as np

from ppl_pfn.interpreter.evaluator import Evaluator, Values
from ppl_pfn.language.distributions.location_scale import LocationScale
from ppl_pfn.language.distributions.positive import LogNormal
from ppl_pfn.language.graph import find_ancestors, find_descendants
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.targets.gaussian_block import LatentGaussianBlock
from ppl_pfn.targets.posterior import Posterior


class ObservationModel:
    """The methods take the `values` of the nodes that do not depend on it, and a predictor (particle, row)."""

    def __init__(self, posterior: Posterior, block: LatentGaussianBlock) -> None:
        self._likelihood, self._block, root = posterior.likelihood, block, posterior.likelihood.log_row
        dependent = find_descendants(posterior.varying, [block.predictor])
        self._terms = [term for term in self._likelihood.terms if dependent.intersection(term.parameters)]
        self._nodes = [node for node in posterior.varying if node in dependent and node is not block.predictor]
        is_location = self._nodes == [root] and root.args.index(block.predictor) == len(root.args) - 2
        is_symmetric = isinstance(root.attr, LocationScale) and root.attr.symmetric
        self.is_robust = not block.is_exact and is_symmetric and is_location
        # Where the predictor is itself a parameter of the rows' one distribution, as under a canonical link.
        is_parameter = self._nodes == [root] and root.op == "log_prob" and root.args[1:].count(block.predictor) == 1
        self._parameter_index = root.args[1:].index(block.predictor) if is_parameter else None
        self._nodes += find_ancestors([term.gate for term in self._terms], set(self._likelihood.nodes))

    def compute_log_likelihood(self, values: Values, predictor: Array) -> Array:
        return self._evaluate(values, predictor)[self._likelihood.log_row][0].sum(axis=1)

    def compute_derivatives(self, values: Values, predictor: Array) -> tuple[Array, Array]:
        """Each row's score and Fisher information."""
        likelihood = self._likelihood
        if self._block.is_exact:
            observed, _, scale = (values[node][0] for node in likelihood.log_row.args)
            observed = np.log(observed) if isinstance(likelihood.log_row.attr, LogNormal) else observed
            precisions = np.broadcast_to(scale**-2.0, predictor.shape)
            return (observed - predictor) * precisions, precisions
        if self._parameter_index is not None and (exact := self._compute_exact_derivatives(values, predictor)):
            return exact
        if likelihood.program.row_factor:  # it has no Fisher information, so the curvature stands in
            step = 1e-4 * (np.abs(predictor).mean(axis=1, keepdims=True) + 1e-2)
            low, middle, high = (
                self._evaluate(values, predictor + k * step)[likelihood.log_row][0] for k in (-1, 0, 1)
            )
            return (high - low) / (2 * step), np.fmax((2 * middle - low - high) / step**2, 0)
        step = 1e-7 * (np.abs(predictor).mean(axis=1, keepdims=True) + (predictor == 0).all(axis=1, keepdims=True))
        base, perturbed = self._evaluate(values, predictor), self._evaluate(values, predictor + step)
        responsibility = np.exp(base[likelihood.log_joint] - base[likelihood.log_row]) if likelihood.enumerated else 1.0
        precisions = np.zeros(predictor.shape)
        for term in self._terms:
            sides = (
                term.family.compute_fisher_terms(*(side[n] for n in term.parameters)) for side in (base, perturbed)
            )
            for (coordinate, weight), (moved, _) in zip(*sides, strict=True):
                information = weight * responsibility * base[term.gate] * ((moved - coordinate) / step) ** 2
                precisions += np.where(information > 0, information, 0.0).sum(axis=0)
        return (perturbed[likelihood.log_row][0] - base[likelihood.log_row][0]) / step, precisions

    def compute_working_derivatives(self, values: Values, predictor: Array) -> tuple[Array, Array]:
        """Scores and weights for iteratively reweighted least squares.

        Under heavy tails, Fisher scoring takes short steps far from a row and overshoots near it.
        """
        if not self.is_robust:
            return self.compute_derivatives(values, predictor)
        root = self._likelihood.log_row
        observed, *shape, _, scale = (values[node][0] for node in root.args)
        residuals = (observed - predictor) / scale
        magnitudes = np.maximum(np.abs(residuals), 0.3)
        weights = root.attr.standard_gradient(magnitudes, *shape) / magnitudes
        return root.attr.standard_gradient(residuals, *shape) / scale, weights / scale**2

    def _compute_exact_derivatives(self, values: Values, predictor: Array) -> tuple[Array, Array] | None:
        """None unless the family has a score, and the predictor is one of its Fisher coordinates."""
        root, parameter = self._likelihood.log_row, predictor[None]
        observed, *parameters = (parameter if node is self._block.predictor else values[node] for node in root.args)
        terms = root.attr.compute_fisher_terms(*parameters)
        precisions = [precision for coordinate, precision in terms if coordinate is parameter]
        if not precisions or (scores := root.attr.score(self._parameter_index, observed, *parameters)) is None:
            return None
        return scores[0], np.broadcast_to(np.fmax(precisions[0], 0), parameter.shape)[0]

    def _evaluate(self, values: Values, predictor: Array) -> Values:
        return Evaluator().run(self._nodes, values | {self._block.predictor: predictor[None]})
