"""The scale on which a target is roughly additive, so that particles can be compared and regressed there."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from ppl_pfn.language.support import Support
from ppl_pfn.numerics.arrays import Array


@dataclass(frozen=True)
class Link:
    """An increasing map of a support onto the real line: the identity, a logarithm or a logit."""

    support: Support

    def forward(self, values: Array) -> Array:
        low, high = self.support.low, self.support.high
        with np.errstate(all="ignore"):
            above, below = np.log(np.maximum(values - low, 0)), np.log(np.maximum(high - values, 0))
        if math.isinf(low):
            return values if math.isinf(high) else -below
        return above if math.isinf(high) else above - below

    def compute_log_derivative(self, values: Array) -> Array:
        low, high = self.support.low, self.support.high
        with np.errstate(all="ignore"):
            return np.log(1 / (values - low) + 1 / (high - values) + (math.isinf(low) and math.isinf(high)))

    def inverse(self, linked: Array) -> Array:
        low, high = self.support.low, self.support.high
        if math.isinf(low):
            return linked if math.isinf(high) else high - np.exp(np.minimum(-linked, 700))
        return low + (np.exp(np.minimum(linked, 700)) if math.isinf(high) else (high - low) * special.expit(linked))
