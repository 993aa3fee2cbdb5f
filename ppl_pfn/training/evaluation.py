"""The KL divergence of an answer from a reference predictive of the samplers."""

from dataclasses import dataclass

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import derive_likelihood
from ppl_pfn.diagnostics.report import suppress_unreliable_warnings
from ppl_pfn.errors import PplPfnError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.options import Options
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.language.program import Program
from ppl_pfn.network.runtime import Network
from ppl_pfn.numerics.arrays import Array

EDGE_LEVELS = np.arange(1, 16) / 16
SCORE_OFFSET = 3e-4  # about the noise of a reference, in nats


@dataclass(frozen=True, eq=False)
class Reference:
    observed: Rows
    queries: Rows
    edges: Array  # (query, edge)
    cdf: Array  # (query, edge)

    def compute_kl(self, program: Program, options: Options, network: Network | None = None) -> float:
        """KL(reference || answer) over the bins between the edges, averaged over the queries."""
        cdf = _predict(program, self.observed, self.queries, options, network).cdf(self.edges)
        expected, actual = (np.diff(values, prepend=0, append=1).clip(min=1e-12) for values in (self.cdf, cdf))
        return float((expected * np.log(expected / actual)).sum(axis=1).mean())


def build_reference(program: Program, observed: Rows, queries: Rows, effort: int) -> Reference | None:
    """None where the samplers' answer is not reliable."""
    try:
        prediction = _predict(program, observed, queries, Options("particles", effort, progress=False), None)
    except PplPfnError:
        return None
    if not prediction.diagnostics.reliable:
        return None
    edges = prediction.quantile(EDGE_LEVELS)
    if program.target.support.integer:
        edges[:, 0] -= 1  # so that a value with most of the mass has a bin of its own
    return Reference(observed, queries, edges, prediction.cdf(edges))


def compute_score(divergences: Array) -> float:
    """A geometric mean, so that halving any case's error counts the same."""
    return float(np.exp(np.log(divergences + SCORE_OFFSET).mean()))


def _predict(program: Program, observed: Rows, queries: Rows, options: Options, network: Network | None) -> Prediction:
    with suppress_unreliable_warnings():
        return Fit(program, derive_likelihood(program), observed, options, network=network).predict_rows(queries)
