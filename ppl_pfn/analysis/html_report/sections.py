"""The sections of a report. Each runs one analysis, and states what a reader should conclude from it."""

from dataclasses import dataclass
from string.templatelib import Template

import numpy as np

from ppl_pfn.analysis.html_report.data_summary import summarize_data
from ppl_pfn.analysis.html_report.markup import build_image, build_paragraphs, build_table
from ppl_pfn.analysis.latents import posterior
from ppl_pfn.analysis.plots.entry import plot
from ppl_pfn.analysis.plots.predictions import draw_calibration, draw_effects
from ppl_pfn.analysis.predictive_check import EXTREME_TAIL, check_predictive
from ppl_pfn.analysis.queries import mark_censored, select_evenly
from ppl_pfn.analysis.sensitivity import SENSITIVITY_THRESHOLD, check_sensitivity
from ppl_pfn.diagnostics.report import Diagnostics
from ppl_pfn.errors import LimitError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.interpreter.row_weights import compute_row_weights
from ppl_pfn.results import ResultTable
from ppl_pfn.utils.wording import format_count

MAX_LEFT_OUT_ROWS, SURPRISING_ROW_COUNT = 20_000, 5
MAX_PLOTTED_ROWS = 200  # that are predicted, where the inputs give no curve


@dataclass(frozen=True, eq=False)
class Section:
    body: Template
    findings: tuple[tuple[bool, str], ...] = ()  # for the summary: whether each check passed, and a sentence
    causes: tuple[str, ...] = ()  # why the section's numbers are not reliable
    diagnostics: tuple[tuple[str, str], ...] = ()  # each quantity with its value


def build_program_section(fit: Fit) -> Section:
    program = fit.program
    settings = build_paragraphs(
        f"The constant {name} is set to {value:.15g}." for name, value in program.overrides.items()
    )
    text = program.source.text.strip("\n").expandtabs(4)
    return Section(t"<pre>{text}</pre>\n{settings}{build_paragraphs(program.warnings, 'warning')}")


def build_data_section(fit: Fit) -> Section:
    blank = f", and {len(fit.blank):,} with no {fit.program.target_name}" * bool(len(fit.blank))
    table, notices = build_table(summarize_data(fit.program, fit.rows)), build_paragraphs(fit.notices, "note")
    return Section(
        t"<p>{fit.rows.origin} has {format_count(len(fit.observed), 'observed row')}{blank}.</p>\n{table}{notices}"
    )


def build_fit_section(fit: Fit, x: str | None, group: str | None) -> Section:
    shown = (
        slice(-MAX_PLOTTED_ROWS, None) if fit.program.is_series else select_evenly(len(fit.observed), MAX_PLOTTED_ROWS)
    )
    prediction = fit.predict_rows(fit.observed.take(shown))
    image = build_image(draw_effects(prediction, fit, x, group), "The predictive distribution beside the data")
    text = f"The bands are for a new observation of {fit.program.target_name}, noise included."
    if fit.program.is_series:
        text += " Each is one step ahead, with the latents of the whole series."
    elif len(fit.rows.inputs) > 1:
        text += " Where a plot holds other inputs constant, the data vary more than its bands."
    return Section(
        t"{build_paragraphs([text] * (prediction.classes is None))}{image}", causes=prediction.diagnostics.causes
    )


def build_posterior_section(fit: Fit) -> Section:
    latents = posterior(fit)
    body = t"""<p>Each latent after the data, from {len(latents.draws):,} draws.
It lies between q5 and q95 with probability 90%.
mcse is the Monte Carlo error of the mean, and ess is the effective sample size behind it.</p>
{build_table(latents.table())}{build_image(plot(latents), "Posterior intervals of the latents")}"""
    return Section(
        body,
        causes=latents.causes,
        diagnostics=(("smallest ESS of a latent", f"{latents.ess.min(initial=np.inf):,.0f}"),),
    )


def build_prediction_section(fit: Fit, prediction: Prediction, x: str | None, group: str | None) -> Section:
    image = build_image(plot(prediction, fit=fit, x=x, group=group), "The predictive distribution of the queries")
    is_unreliable = np.isin(np.arange(len(prediction)), prediction.diagnostics.unreliable_queries)
    body = t"""<p>For a new observation of {fit.program.target_name}
at {format_count(len(prediction), "row")} of {prediction.queries.origin}.</p>
{build_table(prediction.table(), is_unreliable)}{build_paragraphs(prediction.notices, "note")}{image}"""
    return Section(body, causes=prediction.diagnostics.causes, diagnostics=_list_diagnostics(prediction.diagnostics))


def build_predictive_check_section(fit: Fit) -> Section:
    check = check_predictive(fit)
    table, image = (
        build_table(check.table(), check.is_extreme),
        build_image(plot(check), "Replicated and observed statistics"),
    )
    body = t"""<p>{len(check.replicates):,} data sets were simulated from the posterior at the observed inputs.
A p-value within {EXTREME_TAIL} of 0 or 1 marks a feature of the data that the program does not reproduce.</p>
{table}{build_paragraphs(check.notices, "note")}{image}"""
    return Section(body, tuple((not check.is_extreme.any(), text) for text in check.summarize()), check.causes)


def build_leave_one_out_section(fit: Fit) -> Section:
    if len(fit.observed) > MAX_LEFT_OUT_ROWS:
        raise LimitError(
            f"a report leaves out at most {MAX_LEFT_OUT_ROWS:,} rows. `ppl-pfn predict` has no such limit."
        )
    prediction, rows = fit.leave_one_out(), fit.observed
    scores, failure_reason = prediction.score_targets(rows.target, mark_censored(fit.program, rows))
    weights = compute_row_weights(fit.program, rows)
    terms = np.where(weights > 0, scores, 0.0) * weights
    with np.errstate(invalid="ignore"):
        error = np.sqrt(len(rows) * terms.var(ddof=len(rows) > 1))
    lowest = np.argsort(scores, kind="stable")[:SURPRISING_ROW_COUNT]
    table = prediction.table().take(lowest)
    scored = ResultTable(
        {f"{rows.unit} no.": rows.numbers[lowest], "log score": scores[lowest]} | table.columns, scales=table.scales
    )
    image = build_image(draw_calibration(prediction.coded()), "Calibration of the left-out rows")
    source = "the rows before it" if prediction.is_sequential else "all the others"
    body = t"""<p>Each row was predicted from {source}.
The expected log predictive density (elpd) is
{terms.sum():,.1f} ± {error:,.1f}.
It ranks programs for the same data, and higher is better. These rows scored lowest:</p>
{build_table(scored)}{build_paragraphs(prediction.notices, "note")}{image}"""
    diagnostics = (
        *_list_diagnostics(prediction.diagnostics),
        ("rows fitted again", f"{prediction.diagnostics.refits:,}"),
    )
    return Section(body, causes=(*prediction.diagnostics.causes, failure_reason), diagnostics=diagnostics)


def build_sensitivity_section(fit: Fit) -> Section:
    sensitivity = check_sensitivity(fit)
    if not sensitivity.scaled_priors:
        return Section(t"{build_paragraphs(sensitivity.notices, 'note')}")
    is_sensitive = sensitivity.diagnoses != ""
    order = np.argsort(~is_sensitive, kind="stable")
    table, image = (
        build_table(sensitivity.table().take(order), is_sensitive[order]),
        build_image(plot(sensitivity), "Sensitivity of the latents"),
    )
    body = t"""<p>How far each posterior moves as the priors of {", ".join(sensitivity.scaled_priors)},
or the likelihood, are raised to a power. {SENSITIVITY_THRESHOLD} or more counts as sensitive.
mean_shift is in posterior sds, per doubling of the priors' power.</p>
{table}{build_paragraphs(sensitivity.notices, "note")}{image}"""
    return Section(body, tuple((not is_sensitive.any(), text) for text in sensitivity.summarize()), sensitivity.causes)


def _list_diagnostics(diagnostics: Diagnostics) -> tuple[tuple[str, str], ...]:
    nuts = {"R-hat": diagnostics.r_hat, "ESS of NUTS": diagnostics.ess, "divergences": diagnostics.divergences}
    return (
        ("highest effort", str(diagnostics.effort)),
        ("largest estimated error, in nats", f"{max(diagnostics.error, 1e-4):.4f}"),
        ("smallest ESS of a row", f"{diagnostics.effective_draws:,.0f}"),
        ("unreliable rows", f"{len(diagnostics.unreliable_queries):,}"),
        *((name, f"{value:,.5g}") for name, value in nuts.items() if value is not None),
    )
