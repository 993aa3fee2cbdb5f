"""An evaluator that makes row draws from a generator, for many draws of many rows."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.language.distributions.family import TINY
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import Array

MAX_COUNT = 1e15  # above this NumPy's integer samplers refuse or round


class RandomEvaluator(Evaluator):
    """A draw that `noise` lacks is independent for each particle and row.

    Inverting an incomplete beta or gamma function takes 30 times as long as NumPy's samplers, so these come first.
    """

    def __init__(self, noise: Mapping[Node, Array], batch_shape: tuple[int, int], rng: np.random.Generator) -> None:
        super().__init__(noise)
        self._batch_shape, self._rng = batch_shape, rng

    def draw(self, node: Node, *parameters: Array) -> Array:
        if node in self.noise:
            return super().draw(node, *parameters)
        shape = (*map(int, node.shape), 1, *self._batch_shape)
        if all(np.isfinite(parameter).all() for parameter in parameters):
            values = self._sample_directly(type(node.attr).__name__, parameters, shape)
            if values is not None:
                return values
        return node.attr.transform_standard_normal(self._rng.standard_normal(shape), *parameters)

    def _sample_directly(self, family_name: str, parameters: tuple[Array, ...], shape: tuple[int, ...]) -> Array | None:
        """None for another family, and for parameters that NumPy does not take."""
        rng = self._rng
        match family_name, parameters:
            case "Binomial", [total, logits]:
                return self._sample_binomial(total, special.expit(logits), shape)
            case "BetaBinomial", [a, b, total] if min(a.min(), b.min()) > 0:
                return self._sample_binomial(total, rng.beta(a, b, shape), shape)
            case "Poisson", [log_rate]:
                return self._sample_poisson(np.exp(log_rate), shape)
            case "NegativeBinomial2", [log_mean, concentration] if concentration.min() > 0:
                rates = rng.standard_gamma(concentration, shape) * (np.exp(log_mean) / concentration)
                return self._sample_poisson(rates, shape)
            case "Gamma", [concentration, rate] if min(concentration.min(), rate.min()) > 0:
                return np.maximum(rng.standard_gamma(concentration, shape) / rate, TINY)
            case "Beta", [a, b] if min(a.min(), b.min()) > 0:
                return rng.beta(a, b, shape).clip(TINY, np.nextafter(1, 0))
            case "VonMises", [loc, concentration] if concentration.min() > 0:
                return rng.vonmises(np.angle(np.exp(1j * loc)), concentration, shape)
            case "StudentT", [df, loc, scale] if min(df.min(), scale.min()) > 0:
                return loc + scale * rng.standard_t(df, shape)
        return None

    def _sample_binomial(self, total: Array, probabilities: Array, shape: tuple[int, ...]) -> Array | None:
        is_valid = ((total >= 0) & (total < MAX_COUNT) & (total == np.floor(total))).all()
        return self._rng.binomial(total.astype(np.int64), probabilities, shape).astype(float) if is_valid else None

    def _sample_poisson(self, rates: Array, shape: tuple[int, ...]) -> Array | None:
        return self._rng.poisson(rates, shape).astype(float) if rates.max() < MAX_COUNT else None
