"""One data set and its queries, with the long reference run that scores every contender on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from benchmarks.speed.cases import Case
from benchmarks.speed.common import Array, Budget, Columns, Draws, Timed
from benchmarks.speed.processes import Worker
from ppl_pfn.predictive.binning import bin_probabilities, compute_kl_divergence

BINS = 20
DEFAULT_BUDGET = Budget(4, None, 1000)
REFERENCE = Budget(4, 1000, 5000)
REFERENCE_SEED = 1000  # no contender's
CUTS = (*(Budget(2, length, length) for length in (15, 30, 60, 125, 250, 500, 1000)), DEFAULT_BUDGET)


@dataclass(frozen=True)
class Score:
    seconds: float
    kl: float


@dataclass(frozen=True)
class Cut:
    budget: Budget
    score: Score
    reached: bool  # whether it is as accurate as was asked

    def __str__(self) -> str:
        return f"{self.budget}{'' if self.reached else ', not enough'}"


def sample_reference(nutpie: Worker, data: Columns) -> Draws:
    return nutpie.call("sample", data, REFERENCE, REFERENCE_SEED).value


class Trial:
    def __init__(self, case: Case, data: Columns, queries: Columns, draws: Draws, repeats: int) -> None:
        """`draws` are the reference. A score is the median over `repeats` seeds."""
        self.case, self.data, self.queries, self._seeds = case, data, queries, range(repeats)
        self._peers: dict[tuple[Worker, Budget], Score] = {}
        targets = case.build_distribution(draws, queries).rvs(random_state=np.random.default_rng(0))
        # Where the target is discrete, edges repeat and the bins between them are empty on both sides.
        self.edges = np.quantile(targets, np.arange(1, BINS) / BINS, axis=0, method="inverted_cdf")
        self._reference = bin_probabilities(self._compute_cdf(draws))

    def product(self, worker: Worker, method: str) -> Score:
        return self._score([worker.call(method, self.data, self.queries, self.edges, seed) for seed in self._seeds])

    def peer(self, worker: Worker, budget: Budget) -> Score:
        if (worker, budget) not in self._peers:
            runs = (worker.call("sample", self.data, budget, seed) for seed in self._seeds)
            self._peers[worker, budget] = self.score_draws(runs)
        return self._peers[worker, budget]

    def score_draws(self, runs: Iterable[Timed[Draws]]) -> Score:
        return self._score([Timed(self._compute_cdf(run.value), run.seconds) for run in runs])

    def cut_down(self, worker: Worker, kl: float, start: Budget = CUTS[3]) -> Cut:
        """The least budget that reaches `kl`, or else the usual one. A good `start` saves NumPyro some compiling."""

        def reaches(step: int) -> bool:
            return self.peer(worker, CUTS[step]).kl <= kl

        step = CUTS.index(start)
        while step < len(CUTS) - 1 and not reaches(step):
            step += 1
        while step > 0 and reaches(step - 1):
            step -= 1
        return Cut(CUTS[step], self.peer(worker, CUTS[step]), reaches(step))

    def _compute_cdf(self, draws: Draws) -> Array:
        """(edge, query). Averaging exact CDFs spares the peers the noise of simulated targets."""
        distribution = self.case.build_distribution(
            {name: values.astype(float) for name, values in draws.items()}, self.queries
        )
        return np.stack([distribution.cdf(edge).mean(axis=0) for edge in self.edges])

    def _score(self, runs: Sequence[Timed[Array]]) -> Score:
        divergences = (compute_kl_divergence(self._reference, bin_probabilities(run.value)).mean() for run in runs)
        return Score(median(run.seconds for run in runs), float(median(divergences)))
