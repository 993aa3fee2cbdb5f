"""The posterior predictive of some queries."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl_pfn.data.rows import Rows
from ppl_pfn.diagnostics.report import Diagnostics, warn_unreliable
from ppl_pfn.errors import LimitError, OptionError
from ppl_pfn.inference.aggregation import aggregate_draws
from ppl_pfn.inference.backends import PredictionBackend
from ppl_pfn.inference.notebook import MAX_TABULATED_QUERIES, render_prediction
from ppl_pfn.inference.options import Options, RandomStream, verify_count
from ppl_pfn.inference.pipeline import PredictionChunk
from ppl_pfn.inference.row_values import JointDraws, RowValue
from ppl_pfn.inference.summaries import compute_log_prob, compute_moments, gather, sample_targets
from ppl_pfn.inference.tabulate import QUANTILES, tabulate
from ppl_pfn.inference.tail_quantiles import compute_quantiles
from ppl_pfn.inference.validation import MAX_DRAWN
from ppl_pfn.language.distributions.beta_binomial import BetaBinomial
from ppl_pfn.language.distributions.discrete import Binomial, DiscreteUniform
from ppl_pfn.language.graph import find_ancestors
from ppl_pfn.language.program import Labels, Program
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.distribution import MOMENT_DRAW_COUNT, Predictive
from ppl_pfn.results import ResultTable

MAX_CLASSES = 200


class Prediction:
    """One distribution for each query, by default of a new observation. Results are in the order of the queries."""

    # The defaults of pickles that lack these attributes.
    _value: RowValue | None = None
    is_expected = is_empirical = is_aggregate = is_sequential = False

    def __init__(
        self,
        program: Program,
        queries: Rows,
        chunks: Sequence[PredictionChunk],
        options: Options,
        backend: PredictionBackend,
        notices: Sequence[str] = (),
        refits: int | None = None,
        value: RowValue | None = None,
    ) -> None:
        """Where several chunks hold a query, the last counts. `refits` is given for left-out rows only."""
        self.program, self.queries, self.notices = program, queries.without_target(), tuple(notices)
        self.chunks, self._options, self._backend, self._refits = tuple(chunks), options, backend, refits or 0
        self.left_out = refits is not None
        self.observed = queries.target if self.left_out else None  # the targets that were left out
        self._value = value  # what `aggregate_rows` draws
        self.is_expected = bool(value and value.is_expected)
        self.is_empirical = isinstance(backend, JointDraws)  # whether it is the distribution of posterior draws
        self.labels: Labels | None = None  # set by `labelled`

    def __len__(self) -> int:
        return len(self.queries)

    def __repr__(self) -> str:
        return f"<Prediction of {self.description} for {len(self)} {'groups' if self.is_aggregate else 'queries'}>"

    @property
    def description(self) -> str:
        """What is predicted: `y`, `E[y]`, or a `sum of` either."""
        name = f"E[{self.program.target_name}]" if self.is_expected else self.program.target_name
        return f"sum of {name}" if self.is_aggregate else name

    def _repr_html_(self) -> str:
        table = self.table() if len(self) <= MAX_TABULATED_QUERIES else None
        return render_prediction(repr(self), table, self.diagnostics, self.notices)

    def labelled(self) -> Prediction:
        """The same, taking and giving the target's labels if it has any."""
        duplicate = copy.copy(self)
        duplicate.labels = self.program.labels.get(self.program.target_name)
        return duplicate

    def coded(self) -> Prediction:
        """The same, with the classes 0, 1, ... in place of labels."""
        duplicate = copy.copy(self)
        duplicate.labels = None
        return duplicate

    @property
    def mean(self) -> Array:
        """(query,); NaN where it is undefined, and infinite where it is infinite."""
        self._verify_has("mean")
        return self._moments[0].copy()

    @property
    def sd(self) -> Array:
        """(query,); infinite where the variance is not finite."""
        self._verify_has("standard deviation")
        return self._moments[1].copy()

    @property
    def classes(self) -> Array | None:
        """The values or the labels of a target that is a class, or None."""
        return np.array(self.labels.names) if self.labels else self._classes

    @cached_property
    def _classes(self) -> Array | None:
        support = self.program.target.support
        counts = any(
            isinstance(n.attr, Binomial | BetaBinomial | DiscreteUniform)
            for n in find_ancestors([self.program.target])
            if n.op == "draw" and n.support.high > 1
        )
        if (
            not support.finite
            or support.high - support.low >= MAX_CLASSES
            or (counts and support.high - support.low > 1)
        ):
            return None
        return np.arange(int(support.low), int(support.high) + 1)

    @property
    def probabilities(self) -> Array:
        """(query, class)"""
        if self.classes is None:
            raise OptionError(f"`{self.program.target_name}` is not a class; use `cdf` or `log_prob`")
        return np.exp(self.log_prob(np.tile(self.classes, (len(self), 1))))

    def quantile(self, levels: ArrayLike) -> Array:
        """(query, level), or (query,) for one number."""
        self._verify_has("quantiles", given_order=True)
        requested = _convert_to_floats(levels, "the levels")
        if requested.ndim > 1 or not ((requested > 0) & (requested < 1)).all():
            raise OptionError(f"the levels of quantiles must be numbers strictly between 0 and 1, not {levels!r}")
        backend = None if self.left_out else self._backend  # refining would need a new fit for each row
        shape = (requested.size, len(self))
        with self._options.run_stage("computing quantiles"):
            quantiles = gather(self.chunks, shape, lambda chunk: compute_quantiles(chunk, backend, requested.ravel()))
        return self._apply_labels(quantiles.T.reshape(len(self), *requested.shape))

    def cdf(self, values: ArrayLike) -> Array:
        """P(target <= value), for one value, values (query,) or values (query, k)."""
        self._verify_has("CDF", given_order=True)
        points, shape = self._arrange_points(values)
        cdf = self._gather(len(points), lambda predictive, indices: predictive.cdf(points[:, indices]))
        return cdf.T.reshape(shape)

    def log_prob(self, values: ArrayLike) -> Array:
        """The log density, or the log probability of a value that has one. It takes what `cdf` takes."""
        points, shape = self._arrange_points(values)
        # Class probabilities are not refined one by one, so that they sum to 1.
        backend = self._backend if self._classes is None else None
        with self._options.run_stage("computing log probabilities"):
            log_prob, failure_reason = compute_log_prob(self.chunks, backend, points, np.zeros(len(self), dtype=bool))
        if failure_reason:
            warn_unreliable(f"`log_prob` is not reliable: {failure_reason}")
        return log_prob.T.reshape(shape)

    def score_targets(self, targets: Array, is_censored: Array) -> tuple[Array, str]:
        """`log_prob` of coded `targets` (query,), or of the tail beyond a censored one; and any failure reason."""
        right = bool(self.program.censoring and self.program.censoring.right)
        with self._options.run_stage("computing log probabilities"):
            scores, failure_reason = compute_log_prob(self.chunks, self._backend, targets[None], is_censored, right)
        return scores[0], failure_reason

    def expectation(self, function: Callable[[Array], Array]) -> Array:
        """(query,): the mean of a function of the target, which is applied to arrays item by item."""

        def average(predictive: Predictive, _: Array) -> Array:
            values, weights = predictive.draw_values(MOMENT_DRAW_COUNT)
            return (weights * np.where(weights > 0, function(self._apply_labels(values)), 0.0)).sum(axis=0)

        return self._gather(1, average, in_order=True)[0]

    def sample(self, count: int, seed: int | None = None) -> Array:
        """(count, query). In one draw the queries share their latents, so sums and differences are right.

        Left-out rows each have a posterior of their own, and are drawn independently.
        """
        verify_count("the number of draws", count)
        if count * len(self) > MAX_DRAWN:
            raise LimitError(f"{count:,} draws of {len(self):,} queries are over the limit of {MAX_DRAWN:,} values.")
        if seed is not None:
            verify_count("the seed", seed, minimum=0)
        rng = self._options.create_rng(RandomStream.TARGET_DRAWS, *([] if seed is None else [seed + 1]))
        if isinstance(self._backend, JointDraws):
            return self._apply_labels(self._backend.sample_joint(count, rng))
        has_evidence = any(
            node.op != "input" and name not in self.program.covariates
            for name, node in self.program.inputs.items()
            if node.op != "category"
        )
        with self._options.run_stage("drawing targets"):
            return self._apply_labels(sample_targets(self.chunks, self._backend, (count, len(self)), has_evidence, rng))

    def aggregate_rows(
        self, weights: ArrayLike | None = None, by: ArrayLike | None = None, *, column_name: str | None = None
    ) -> Prediction:
        """The weighted sum over the queries: one row for each value of `by`, in order of first appearance.

        `weights` and `by` have an item for each query, or name an input. `column_name` heads the groups in `table`.
        """
        if self._value is None:
            raise OptionError("left-out rows each have a posterior of their own, so they have no sum. Give a query.")
        if not len(self):
            raise OptionError("there are no queries to aggregate")
        if self.labels and len(self.labels.names) > 2:
            raise OptionError(
                f"`{self.program.target_name}` is a label, so it has no sum. "
                f'Name an indicator in the row, as in `hit = {self.program.target_name} == "label"`, and predict that.'
            )
        draws = self._backend if isinstance(self._backend, JointDraws) else self._value.draws
        summed = aggregate_draws(self.program, self.queries, draws, weights, by, column_name)
        prediction = build_empirical_prediction(summed.program, summed.groups, summed.draws, self._value)
        prediction.is_aggregate = True
        return prediction

    def table(self, quantiles: ArrayLike = QUANTILES) -> ResultTable:
        """The inputs, a left-out row's target, `mean`, `sd`, the quantiles, and a class's probabilities."""
        with self._options.run_stage("tabulating"):
            return tabulate(self, quantiles)

    def to_frame(self, kind: str | None = None, *, quantiles: ArrayLike = QUANTILES) -> Any:
        """`table` as a data frame: by default of the kind that the queries or the data came as."""
        return self.table(quantiles).to_frame(kind)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        reasons, is_rejected = np.full(len(self), "", dtype=object), np.zeros(len(self), dtype=bool)
        error, ess = np.zeros((2, len(self)))
        for chunk in self.chunks:
            indices = chunk.query_indices
            reasons[indices], is_rejected[indices] = chunk.failure_reasons.tolist(), chunk.is_rejected
            error[indices], ess[indices] = chunk.error, chunk.ess
        return Diagnostics(
            engine=self._options.engine,
            effort=max((chunk.effort for chunk in self.chunks), default=self._options.effort_schedule[0]),
            reliable=not any(reasons),
            causes=tuple(dict.fromkeys(filter(None, reasons))),
            error=float(error.max(initial=0)),
            effective_draws=float(ess.min(initial=np.inf)),
            runs=tuple(dict.fromkeys(name for chunk in self.chunks for name in chunk.samplers)),
            unreliable_queries=tuple(np.flatnonzero(reasons != "").tolist()),
            refits=self._refits,
            network_roles=tuple(dict.fromkeys(role for chunk in self.chunks for role in chunk.network_roles)),
            network_rejections=int(is_rejected.sum()),
            **(self.chunks[0].nuts_statistics if self.chunks else {}),
        )

    @cached_property
    def _moments(self) -> Array:
        with self._options.run_stage("computing moments"):
            return compute_moments(self.chunks, self._backend, len(self))

    def _verify_has(self, summary: str, given_order: bool = False) -> None:
        if self.labels and not (given_order and self.labels.ordered):
            raise OptionError(f"`{self.program.target_name}` is a label, so it has no {summary}; use `probabilities`")

    def _apply_labels(self, values: Array) -> Array:
        return self.labels.decode(values) if self.labels else values

    def _arrange_points(self, values: ArrayLike) -> tuple[Array, tuple[int, ...]]:
        """`values` as numbers (point, query), and the shape of the result."""
        array = _encode_labels(values, self.labels) if self.labels else _convert_to_floats(values, "the values")
        array = np.full(len(self), array) if array.ndim == 0 else array
        if array.ndim > 2 or len(array) != len(self):
            raise OptionError(f"the values must have the shape ({len(self)},) or ({len(self)}, k), not {array.shape}")
        return array.T if array.ndim == 2 else array[None], array.shape

    def _gather(self, point_count: int, compute: Callable[[Predictive, Array], Array], in_order: bool = False) -> Array:
        shape = (point_count, len(self))
        with self._options.run_stage("evaluating the predictive"):
            return gather(self.chunks, shape, lambda chunk: compute(chunk.predictive, chunk.query_indices), in_order)


def build_empirical_prediction(program: Program, queries: Rows, draws: JointDraws, value: RowValue) -> Prediction:
    """`draws` are those of `value`, or sums of them."""
    chunks = [draws.build_chunk(program.target.support, value.escalation)] if len(queries) else []
    notices = [*value.notices, *draws.describe_heavy_tails(value.name)]
    return warn_if_unreliable(
        Prediction(program, queries, chunks, value.escalation.options, draws, notices, value=value)
    )


def warn_if_unreliable(prediction: Prediction) -> Prediction:
    if causes := prediction.diagnostics.causes:
        warn_unreliable(f"the prediction is not reliable: {'; '.join(causes)}")
    return prediction


def _encode_labels(values: ArrayLike, labels: Labels) -> Array:
    names = np.asarray(values, dtype=str)
    if unknown := sorted(set(names.ravel().tolist()) - set(labels.names)):
        raise OptionError(f"{unknown[0]!r} is not a label. The labels are {', '.join(map(repr, labels.names))}.")
    return (names[..., None] == np.array(labels.names)).argmax(axis=-1) * 1.0


def _convert_to_floats(values: ArrayLike, name: str) -> Array:
    try:
        return np.asarray(values, dtype=float)
    except TypeError, ValueError:
        raise OptionError(f"{name} must be numbers, not {values!r}") from None
