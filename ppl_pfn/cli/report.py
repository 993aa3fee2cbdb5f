"""Says on standard error what answered, from which rows, and whether the answer passed its check."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ppl_pfn.cli.console import SUCCESS, UNRELIABLE, print_message
from ppl_pfn.data.missing import find_missing_inputs
from ppl_pfn.inference.missing_values import find_informative_rows
from ppl_pfn.inference.options import EFFORTS, Options
from ppl_pfn.language.program import Program
from ppl_pfn.utils.deadline import TIMEOUT_REASON
from ppl_pfn.utils.wording import format_count, format_list

if TYPE_CHECKING:
    from ppl_pfn import Diagnostics, Fit
    from ppl_pfn.analysis.reliability import Analysis
    from ppl_pfn.data.rows import Rows

_SAMPLERS = {
    "prior": "weighted prior draws",
    "newton": "Laplace importance sampling",
    "island": "two independent samplers",
}
_NETWORK_ROLES = {
    "best mode": "found the best mode",
    "starts": "proposed starts for the mode search",
    "output layers": "combined the samplers",
}


def report_rows(fit: Fit, blank_are_queries: bool = False) -> None:
    """Accounts for every row of the data."""
    unused = describe_unused_role(fit.program), len(fit.blank) - len(fit.partial)
    role, count = ("Queries", len(fit.blank)) if blank_are_queries else unused
    blank = f" {role}: {describe_empty_rows(fit.program.target_name, count)}." if count else ""
    print_message(f"Observed: {format_count(len(fit.observed), 'row')}.{blank}")
    report_missing_values(fit.program, [fit.rows])


def describe_unused_role(program: Program) -> str:
    """Of the rows with no target. In a series they still take a step each."""
    return "Unobserved steps" if program.is_series else "Not used"


def report_missing_values(program: Program, data_sets: Sequence[Rows]) -> None:
    """How many values of each drawn column the fit integrates out."""
    counts = Counter[str]()
    for rows in data_sets if program.drawn_inputs else ():
        fitted = rows.take(~np.isnan(rows.target) | find_informative_rows(program, rows))
        counts.update(
            dict(zip(program.drawn_inputs, find_missing_inputs(program, fitted).sum(axis=1).tolist(), strict=True))
        )
        counts[program.target_name] += int(np.isnan(fitted.target).sum())
    if counts.total():
        columns = ", ".join(f"`{name}` in {format_count(count, 'row')}" for name, count in counts.items() if count)
        print_message(f"Missing and integrated out, with the rest of the row fitted: {columns}.")


def report_engine(diagnostics: Sequence[Diagnostics], options: Options) -> None:
    """One line for all the predictions that `diagnostics` describe."""
    if options.engine == "nuts":
        figures = [(d.r_hat, d.ess, d.divergences) for d in diagnostics if d.r_hat is not None]
        if figures:
            r_hats, sizes, divergences = (
                [float(value or 0) for value in column] for column in zip(*figures, strict=True)
            )
            print_message(
                f"Answered by NUTS (NumPyro), with no network: R-hat {max(r_hats):.3f}, ESS {min(sizes):,.0f}, "
                f"{format_count(int(sum(divergences)), 'divergence')}."
            )
        return
    if not any(found.runs for found in diagnostics):  # there was no query
        return
    roles = {role for found in diagnostics for role in found.network_roles}
    network = "the transformer" + (f" with the weights {options.weights}" if options.weights else "")
    if "answer" in roles:
        print_message(f"Answered by {network} at effort 0, with no sampler.")
        return
    samplers = dict.fromkeys(_SAMPLERS[name] for found in diagnostics for name in found.runs if name in _SAMPLERS)
    effort = max(found.effort for found in diagnostics)
    role = next((text for name, text in _NETWORK_ROLES.items() if name in roles), "was not needed")
    ending = f"; {network} {role}." if options.engine == "pfn" else ", with no network."
    qualifier = "up to " if effort > options.effort_schedule[0] else ""
    print_message(f"Answered by {' and '.join(samplers)} at effort {qualifier}{effort}{ending}")


def describe_failure(diagnostics: Diagnostics, queries: Rows) -> str:
    """The rows that failed the diagnostics, and the failure reason."""
    numbers = queries.numbers[list(diagnostics.unreliable_queries)].tolist()
    rows = f"{queries.origin}, {queries.unit}{'s' * (len(numbers) > 1)} {format_list(numbers)}"
    return f"{rows}: {'; '.join(diagnostics.causes)}."


def report_reliability(diagnostics: Sequence[Diagnostics], failures: Collection[str], options: Options) -> int:
    """Gives the exit code. A user who chose a lower effort than the highest is only warned."""
    if not failures:
        answered = [found for found in diagnostics if found.runs]
        if answered:
            error, draws = max(1e-4, *(d.error for d in answered)), min(d.effective_draws for d in answered)
            print_message(
                f"Check passed: estimated error at most {error:.4f} nats, at least {draws:,.0f} effective draws."
            )
        return SUCCESS
    is_timed_out = any(TIMEOUT_REASON in failure for failure in failures)
    exhausted = options.effort_schedule[-1] == EFFORTS[-1] or is_timed_out
    kind = "error" if exhausted else "warning"
    print_message(*(f"the check failed: {failure}" for failure in failures), kind=kind)
    remedy = "Tighter priors or a simpler program may help." if exhausted else "Try --effort auto."
    remedy = "Try a longer --timeout." if is_timed_out else remedy
    print_message(f"The results for those rows are not reliable. {remedy}")
    return UNRELIABLE if exhausted else SUCCESS


def report_analysis(result: Analysis, *fits: Fit) -> int:
    """Says what the user should know about an analysis, and gives the exit code."""
    print_message(*result.notices, kind="note")
    print_message(*dict.fromkeys(conflict for fit in fits for conflict in fit.conflicts), kind="warning")
    return report_reliability([], [f"{cause}." for cause in result.causes], fits[0].options) if fits else SUCCESS


def describe_empty_rows(target: str, count: int) -> str:
    return f"{format_count(count, 'row')} whose `{target}` is empty"
