"""The one number of a prediction that an explanation accounts for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from ppl_pfn.analysis.queries import get_class_names, is_unordered
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.numerics.arrays import Array

_SCORES = np.linspace(-3.25, 3.25, 53)  # normal scores: the middles of 27 bins, with the edges between them


@dataclass(frozen=True, eq=False)
class Statistic:
    """The mean of a step function of the target, so that it follows from any CDF. The steps may only approximate it."""

    name: str
    edges: Array  # (edge,)
    levels: Array  # (edge + 1,)

    @staticmethod
    def choose_defaults(fit: Fit, prediction: Prediction) -> list[Statistic]:
        """The mean where that has a meaning and settles, and else a probability."""
        target = fit.program.target_name
        if (is_unordered(fit) or target in fit.program.labels) and prediction.classes is not None:
            modes = prediction.classes[prediction.probabilities.argmax(axis=1)]
            return [
                Statistic(f"P({target} = {name})", np.array([value - 1, value]), np.array([0.0, 1.0, 0.0]))
                for value, name in zip(modes, get_class_names(fit.program, modes), strict=True)
            ]
        found = []
        for quantiles, sd in zip(prediction.quantile(special.ndtr(_SCORES)), prediction.sd, strict=True):
            edges, levels, median = quantiles[1::2], quantiles[::2], quantiles[len(quantiles) // 2]
            if fit.program.target.support.integer:  # many edges coincide, and a bin holds what is above its lower one
                levels = np.maximum(levels, np.append(-np.inf, edges + 1))
            above = Statistic(f"P({target} > {median:.4g})", np.array([median]), np.array([0.0, 1.0]))
            found.append(Statistic("mean", edges, levels) if np.isfinite(sd) else above)
        return found

    @staticmethod
    def evaluate_each(statistics: Sequence[Statistic], prediction: Prediction) -> Array:
        """(query,), from one statistic for each query."""
        values = prediction.expectation(lambda targets: targets)
        for statistic in {statistic for statistic in statistics if statistic.name != "mean"}:
            mask = np.array([other is statistic for other in statistics])
            values[mask] = statistic.from_cdf(prediction.cdf(np.tile(statistic.edges, (len(prediction), 1))).T)[mask]
        return values

    def from_cdf(self, cdf: Array) -> Array:
        """From the CDF (edge, ...) at the edges."""
        return self.levels[-1] - np.tensordot(np.diff(self.levels), cdf, 1)
