"""A program on a data set. It spends effort as answers need it, and keeps the particles for later queries."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_pfn.data.binding import bind_queries
from ppl_pfn.data.history import are_within, continue_series, start_series
from ppl_pfn.data.rows import Rows, concatenate_rows
from ppl_pfn.data.time_inputs import describe_misplaced_rows
from ppl_pfn.density.likelihood import Likelihood, derive_likelihood
from ppl_pfn.diagnostics.conflicts import MAX_LISTED, find_likelihood_conflicts, find_prior_conflicts
from ppl_pfn.diagnostics.ode_steps import check_prior_steps
from ppl_pfn.diagnostics.report import warn_unreliable
from ppl_pfn.errors import DataError, OptionError
from ppl_pfn.inference.backends import QueryBackend
from ppl_pfn.inference.draws import PosteriorSampler
from ppl_pfn.inference.escalation import Escalation, search_modes_together
from ppl_pfn.inference.evidence import estimate_log_evidence
from ppl_pfn.inference.forecast import Forecast
from ppl_pfn.inference.leave_future_out import LeaveFutureOut
from ppl_pfn.inference.leave_one_out import LeaveOneOut
from ppl_pfn.inference.missing_values import are_among, find_informative_rows, select_default_queries
from ppl_pfn.inference.notebook import render_fit
from ppl_pfn.inference.options import Options, RandomStream, verify_count
from ppl_pfn.inference.prediction import Prediction, build_empirical_prediction, warn_if_unreliable
from ppl_pfn.inference.row_values import RowValue
from ppl_pfn.inference.series import LEAVE_FUTURE_OUT_NOTICE, replace_amortized_effort
from ppl_pfn.inference.singletons import describe_singletons
from ppl_pfn.inference.validation import verify_weights
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.language.program import Program
from ppl_pfn.language.remedies import describe_lag_column
from ppl_pfn.language.source import Source
from ppl_pfn.network.runtime import Network
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.joint_draws import compute_latent_values
from ppl_pfn.predictive.posterior_draws import PosteriorDraws

if TYPE_CHECKING:
    from ppl_pfn.inference.storage.snapshot import Snapshot

MIN_CONFLICT_ESS = 10.0  # below this the particles do not represent the posterior


class Fit:
    def __init__(
        self,
        program: Program,
        likelihood: Likelihood,
        rows: Rows,
        options: Options,
        notices: Sequence[str] = (),
        network: Network | None = None,
        snapshot: Snapshot | None = None,
        is_deferred: bool = False,
    ) -> None:
        if program.is_series:
            options, effort_notices = replace_amortized_effort(options)
            rows = start_series(rows) if rows.history is None else rows
            notices = [*dict.fromkeys([*notices, *effort_notices, *describe_misplaced_rows(program, rows, rows)])]
        if (program.weight or program.factor) and options.engine == "pfn" and options.effort_schedule == (0,):
            statement = "weight" if program.weight else "factor"
            notices = (*notices, f"the network does not read `{statement}(...)`, so the samplers answer instead.")
            options = replace(options, effort="auto")
        self.program, self.options, self.rows = program, options, rows
        self.notices = tuple(notices)  # on how the data were read
        is_blank = np.isnan(rows.target)
        self.observed, self.blank = rows.take(~is_blank), rows.take(is_blank)
        # Rows with no target, whose drawn inputs inform the latents all the same.
        self.partial = self.blank.take(find_informative_rows(program, self.blank))
        verify_weights(program, rows)
        fitted = concatenate_rows(self.observed, self.partial) if len(self.partial) else self.observed
        self._escalation = Escalation(
            likelihood, fitted, options, network, snapshot.restore_results if snapshot else None, is_deferred
        )
        self.likelihood = self._escalation.likelihood
        self._posterior_sampler = PosteriorSampler(self._escalation)
        if snapshot:
            snapshot.restore_auxiliary_results(self._escalation, self._posterior_sampler)

    def __repr__(self) -> str:
        return f"<Fit of {self.program.source.name} to {len(self.observed)} rows>"

    def _repr_html_(self) -> str:
        return render_fit(repr(self), self.program, self.options, len(self.blank), self.notices)

    def __reduce__(self) -> tuple[Any, ...]:
        """A fit is a function of its program, rows and options, so a pickle holds just those."""
        return _fit_again, (self.program.source, dict(self.program.overrides), self.rows, self.options, self.notices)

    @property
    def levels(self) -> dict[str, list[str]]:
        """The labels of each category, in the order of the axes of `latents`."""
        layout = self._escalation.first_result.sampling.posterior.layout
        return {name: labels.tolist() for name, labels in layout.levels.items()}

    def predict(self, query: object = None, *, expected: bool = False, target: str | None = None) -> Prediction:
        """For the rows of `query`; without it, for the rows whose target is empty; without those, leave-one-out.

        `target` names another scalar of the row, and `expected` gives the expected value in place of a new draw.
        With either, the last default is the observed rows, none of them left out.
        """
        if query is not None:
            bound = bind_queries(self.program, query, data=self.rows, target=target)
            return self.predict_rows(bound.rows, bound.notices, expected=expected, target=target).labelled()
        queries = select_default_queries(self.program, self.rows, target)
        if not len(queries) and not expected and target in (None, self.program.target_name):
            return self.leave_one_out()
        if not len(self.rows):
            raise DataError(f"{self.rows.origin} has no rows, so there is nothing to predict. Give some queries.")
        return self.predict_rows(queries if len(queries) else self.rows, expected=expected, target=target).labelled()

    def predict_rows(
        self,
        queries: Rows,
        notices: Sequence[str] = (),
        *,
        expected: bool = False,
        target: str | None = None,
        empirical: bool = False,
    ) -> Prediction:
        """Like the rows, the result holds classes as numbers. `empirical` takes even the target from joint draws."""
        if not isinstance(target, str | None):
            raise OptionError(f"`target` must be a name of the row, not {target!r}")
        queries = replace(queries, frame_kind=queries.frame_kind or self.rows.frame_kind)
        name, are_fitted = self.program.target_name if target is None else target, are_among(queries, self.rows)
        if self.likelihood.series:
            queries = self._attach_history(queries, reads_target=name != self.program.target_name)
            are_fitted = are_within(queries, self.rows)
            notices = (*notices, *(() if are_fitted else describe_misplaced_rows(self.program, self.rows, queries)))
        notices = (*notices, *self._describe_unseen_levels(queries))
        value = RowValue(self._escalation, self._posterior_sampler, queries, name, bool(expected), are_fitted, notices)
        if empirical or expected or name != self.program.target_name:
            return build_empirical_prediction(value.program, value.displayed_queries, value.draws, value)
        queries = queries.without_target()
        backend: Forecast | QueryBackend
        if self.likelihood.series:
            backend = Forecast(value)
            chunks = backend.predict()
        else:
            escalation = self._escalation.adapt_to_queries(queries, are_fitted)
            chunks, backend = escalation.predict(queries), QueryBackend(escalation, queries)
        return warn_if_unreliable(
            Prediction(self.program, queries, chunks, self.options, backend, notices, value=value)
        )

    def compute_log_evidence(self) -> float:
        """log p(drawn columns | `input` columns), with every normalising constant."""
        log_evidence, failure_reason = self.log_evidence_estimate
        if failure_reason:
            warn_unreliable(f"the log evidence is not reliable: {failure_reason}")
        return log_evidence

    @cached_property
    def log_evidence_estimate(self) -> tuple[float, str]:
        """With a failure reason, or an empty string."""
        with self.options.run_stage("estimating the evidence"):
            return estimate_log_evidence(self._escalation)

    def leave_one_out(self) -> Prediction:
        """Each observed row, predicted from all the others; in a series, from the rows before it."""
        if self.program.is_series:
            return self.leave_future_out()
        if not len(self.observed):
            raise DataError(f"{self.observed.origin} has no rows, so there is nothing to predict. Give some queries.")
        backend = LeaveOneOut(self._escalation, self.observed)
        chunks, refit_count = backend.predict()
        notices = describe_singletons(self.program, self.observed)
        if hint := next(filter(None, (describe_lag_column(self.program, name) for name in self.program.inputs)), ""):
            notices.append(f"each row is predicted from the later rows too. {hint} That also forecasts many steps.")
        if self.program.weight:
            notices.append(
                "a row is left out with all of its `weight`. If the rows are counts of each outcome, that removes the "
                "outcome's whole count: write them as a Binomial, or give a query."
            )
        prediction = Prediction(self.program, self.observed, chunks, self.options, backend, notices, refit_count)
        return warn_if_unreliable(prediction).labelled()

    def leave_future_out(self) -> Prediction:
        """Each observed row, predicted from the rows before it alone."""
        if not len(self.observed):
            raise DataError(f"{self.observed.origin} has no rows, so there is nothing to predict. Give some queries.")
        return self.predict_sequentially(self.rows, 0)

    def predict_sequentially(self, rows: Rows, start: int) -> Prediction:
        """Each of `rows`, from `start` on, that has a target: predicted from those before it, with no other data."""
        rows = start_series(rows) if self.program.is_series else rows
        is_fitted = ~np.isnan(rows.target) | find_informative_rows(self.program, rows)
        backend = LeaveFutureOut(self._escalation, rows.take(is_fitted), int(is_fitted[:start].sum()))
        chunks, refit_count = backend.predict()
        notices = [LEAVE_FUTURE_OUT_NOTICE]
        prediction = Prediction(self.program, backend.queries, chunks, self.options, backend, notices, refit_count)
        prediction.is_sequential = True
        return warn_if_unreliable(prediction).labelled()

    def latents(self, count: int = 1000) -> dict[str, Array]:
        """Posterior draws (count, *shape) of what `latent_prior` returns."""
        rng = self.options.create_rng(RandomStream.LATENTS)
        draws = self.draw_posterior(count, rng)
        return compute_latent_values(draws.posterior.layout, draws.positions, self.observed, rng)

    def draw_posterior(self, count: int, rng: np.random.Generator) -> PosteriorDraws:
        """In whitened coordinates. The more are requested, the more distinct particles they come from."""
        verify_count("the number of draws", count)
        draws = self._posterior_sampler.draw(count, rng)
        if draws.failure_reason:
            warn_unreliable(f"the draws are not reliable: {draws.failure_reason}")
        return draws

    def resample_particles(self, prediction: Prediction, count: int, rng: np.random.Generator) -> PosteriorDraws:
        """Draws from the particles at the effort of `prediction`."""
        return self._escalation.get_result(max(1, prediction.diagnostics.effort)).pooled.resample(count, rng)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the program, the rows and the particles to a file for `load_fit`, whole or not at all."""
        from ppl_pfn.inference.storage.snapshot import write_snapshot

        if not isinstance(path, str | PathLike):
            raise OptionError(f"`save` takes the path of a file to write, not {path!r}.")
        if self.posterior_failure_reason:
            warn_unreliable(f"the saved draws are not reliable: {self.posterior_failure_reason}")
        write_snapshot(path, self._escalation, self._posterior_sampler, self.rows, self.notices)

    @cached_property
    def posterior_failure_reason(self) -> str:
        """Of the draws, or an empty string. It runs all the samplers that a saved fit needs."""
        from ppl_pfn.inference.storage.snapshot import sample_ahead

        with self.options.run_stage("sampling for the saved fit"):
            return sample_ahead(self._escalation, self._posterior_sampler, self.observed, self.blank)

    def refit(self, rows: Rows, seed: int | None = None, *, keeps_partial: bool = True) -> Fit:
        """The same program, engine and effort on other rows, and by default on `partial`, with no progress bar."""
        rows = concatenate_rows(rows, self.partial) if keeps_partial and len(self.partial) else rows
        options = replace(self.options, progress=False, seed=self.options.seed if seed is None else seed)
        return Fit(self.program, self.likelihood, rows, options, network=self._escalation.network)

    @cached_property
    def conflicts(self) -> tuple[str, ...]:
        """Notices that name the latents or rows where the data conflict with the program."""
        pooled, rng = self._escalation.first_result.pooled, self.options.create_rng(RandomStream.CONFLICTS)
        if pooled.ess < MIN_CONFLICT_ESS:
            return ()
        positions = pooled.resample(128, rng).positions
        subset = positions[: int(np.clip(2e5 / (len(self.observed) + 1), 8, 64))]
        posterior = pooled.posterior
        conflicts = [*find_prior_conflicts(posterior, positions), *find_likelihood_conflicts(posterior, subset, rng)]
        return (*conflicts, *check_prior_steps(posterior))

    @property
    def support_constraining_rows(self) -> Array:
        """(row,): whether an observed row bounds the latents."""
        return self._escalation.support_constraining_rows[: len(self.observed)]

    def _attach_history(self, queries: Rows, reads_target: bool) -> Rows:
        """Rows of the data keep their positions in the series, and any others continue it."""
        if queries.history is not None:
            return queries
        return continue_series(self.rows, queries if reads_target else queries.without_target())

    def _describe_unseen_levels(self, queries: Rows) -> list[str]:
        """A misspelt label is indistinguishable from a new level, so the new ones are listed."""
        notices = []
        for name, levels in self.levels.items():
            compared = [node.attr[1] for node in self.program.nodes if node.op == "is_level" and node.attr[0] == name]
            labels = self.program.get_levels(name, queries.inputs)
            if unseen := np.setdiff1d(labels, np.array(levels + compared, dtype=str)).tolist():
                rest = f" and {len(unseen) - MAX_LISTED} more" * (len(unseen) > MAX_LISTED)
                notices.append(
                    f"{queries.origin}: no observed row has the `{name}` {', '.join(map(repr, unseen[:MAX_LISTED]))}"
                    f"{rest}; treated as new, with effects from the prior."
                )
        return notices


def prepare_deferred_fits(fits: Sequence[Fit]) -> None:
    search_modes_together([fit._escalation for fit in fits])


def finish_deferred_fit(fit: Fit) -> Fit:
    _ = fit._escalation.first_result
    return fit


def _fit_again(
    source: Source, constants: dict[str, float], rows: Rows, options: Options, notices: Sequence[str]
) -> Fit:
    """Pickles refer to this function by its module and name."""
    program = compile_program(source.text, source.name, constants)
    return Fit(program, derive_likelihood(program), rows, options, notices)
