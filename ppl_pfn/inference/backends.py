"""What a `Prediction` computes from the particles on demand: joint draws, precise densities and divergent moments."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.inference.draws import select_result
from ppl_pfn.inference.escalation import Escalation
from ppl_pfn.inference.log_prob import LogProbRequest, refine_log_prob
from ppl_pfn.inference.pipeline import PredictionChunk
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.row_values import sample_joint_targets


class PredictionBackend(Protocol):
    def sample_joint(self, count: int, rng: np.random.Generator) -> Array | None:
        """(count, query); None if the queries are independent."""

    def refine_log_prob(self, chunk: PredictionChunk, request: LogProbRequest) -> Array:
        """(2, pair): the log probabilities and their standard errors."""

    def find_divergent_moments(self, chunk: PredictionChunk) -> Array:
        """(order, side, query of the chunk)"""


@dataclass(frozen=True, eq=False)
class QueryBackend:
    """For new rows."""

    escalation: Escalation
    queries: Rows

    def sample_joint(self, count: int, rng: np.random.Generator) -> Array | None:
        draws = select_result(self.escalation).pooled.resample(count, rng)
        return sample_joint_targets(draws.posterior.layout, draws.positions, self.queries, rng)

    def refine_log_prob(self, chunk: PredictionChunk, request: LogProbRequest) -> Array:
        return refine_log_prob(self.escalation, self.queries, request, chunk.effort)

    def find_divergent_moments(self, chunk: PredictionChunk) -> Array:
        analyzer = self.escalation.get_result(max(1, chunk.effort)).tail_analyzer
        return analyzer.find_divergent(self.queries.take(chunk.query_indices), *chunk.predictive.robust_summary, None)
