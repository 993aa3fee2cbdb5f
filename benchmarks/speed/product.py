"""ppl-pfn's Python calls at their defaults. Each time includes the table of means, sds and quantiles."""

import warnings
from collections.abc import Callable

import ppl_pfn
from benchmarks.speed.common import Array, Columns, Timed, time_call

# It has the process load its modules and weights, and is none of the programs that are timed.
WARM_UP = """
def latent_prior():
    level ~ Normal(0, 1)
    return level

def sample_single_example(level):
    y ~ Laplace(level, 1)
    return y
"""


class Runner:
    def __init__(self, program: str) -> None:
        warnings.simplefilter("ignore", ppl_pfn.UnreliableWarning)  # the KL shows it
        ppl_pfn.parse(WARM_UP).fit({"y": [0.1, 0.5, -0.3]}).predict().table()
        self._program = program
        self._model: ppl_pfn.Model | None = None

    def new_program(self, data: Columns, queries: Columns, edges: Array, seed: int) -> Timed[Array]:
        """The CDF (edge, query) at the edges, which is not timed."""
        self._model = None
        return self.new_data(data, queries, edges, seed)

    def new_data(self, data: Columns, queries: Columns, edges: Array, seed: int) -> Timed[Array]:
        run = _answer(lambda: self._fit(data, seed), queries)
        return Timed(run.value.cdf(edges.T).T, run.seconds)

    def more_queries(self, data: Columns, first: Columns, more: Columns) -> float:
        fit = self._fit(data, 0)
        fit.predict(first)
        return _answer(lambda: fit, more).seconds

    def _fit(self, data: Columns, seed: int) -> ppl_pfn.Fit:
        self._model = self._model or ppl_pfn.load(self._program)
        return self._model.fit(data, seed=seed, progress=False)


def _answer(fit: Callable[[], ppl_pfn.Fit], queries: Columns) -> Timed[ppl_pfn.Prediction]:
    def work() -> ppl_pfn.Prediction:
        prediction = fit().predict(queries)
        prediction.table()
        return prediction

    return time_call(work)
