"""Assembles the sections of a report, and writes the page."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from string.templatelib import Template
from typing import TYPE_CHECKING

from ppl_pfn.analysis.arguments import verify_fit
from ppl_pfn.analysis.html_report.markup import build_paragraphs, build_table, render
from ppl_pfn.analysis.reliability import Analysis, report_failures
from ppl_pfn.diagnostics.report import suppress_unreliable_warnings
from ppl_pfn.errors import DataError, LimitError, OptionError, ProgramError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.results import ResultTable
from ppl_pfn.utils.atomic import write_atomically
from ppl_pfn.utils.extras import needs_extra
from ppl_pfn.utils.wording import format_count

if TYPE_CHECKING:
    from ppl_pfn.analysis.html_report.sections import Section

STYLE_PATH = Path(__file__).parent / "style.css"
# The page runs no script and makes no request, whatever a label holds.
SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


@dataclass(frozen=True, eq=False, repr=False)
class HtmlReport(Analysis):
    html: str
    concerns: tuple[str, ...]  # what the checks found against the program

    def __repr__(self) -> str:
        return f"<HtmlReport: {format_count(len(self.concerns), 'concern')}, {'' if self.reliable else 'not '}reliable>"


def write_report(
    fit: Fit,
    path: str | PathLike[str] | None = None,
    *,
    query: object = None,
    title: str | None = None,
    x: str | None = None,
    group: str | None = None,
) -> HtmlReport:
    """Predictions are for `query`, else for the rows whose target is empty. `x` and `group` are those of `plot`."""
    verify_fit("write_report", fit)
    verify_report_path(path)
    if not len(fit.observed):
        raise DataError(f"{fit.observed.origin} has no observed rows, so there is nothing to report.")
    with suppress_unreliable_warnings():
        sections, notices = _build_sections(fit, query, x, group)
    causes = [f"{name}: {cause}" for name, section in sections.items() for cause in section.causes if cause]
    findings = [(False, conflict) for conflict in fit.conflicts]
    findings += [(passed, f"{name}: {text}") for name, section in sections.items() for passed, text in section.findings]
    summary = build_paragraphs((f"Not reliable. {cause}." for cause in causes), "error")
    summary = summary or build_paragraphs(["Computation: every result passed its diagnostics."], "passed")
    summary += [t'<p class="{"passed" if passed else "warning"}">{text}</p>\n' for passed, text in findings]
    bodies = {"Summary": t"{summary}{build_paragraphs(notices, 'note')}"}
    for name, section in sections.items():
        errors = build_paragraphs((f"Not reliable: {cause}." for cause in section.causes if cause), "error")
        bodies[name] = t"{errors}{section.body}"
    bodies["Diagnostics"] = _build_diagnostics(fit, sections)
    html = render(_build_page(title or f"{fit.program.source.name} fitted to {fit.rows.origin}", bodies))
    if path is not None:
        write_atomically(path, html.encode())
    concerns = tuple(text for passed, text in findings if not passed)
    return HtmlReport(html, concerns, causes=report_failures("the report", causes), notices=tuple(notices))


def verify_report_path(path: str | PathLike[str] | None) -> None:
    """A command calls this before its long work."""
    if path is not None and not (
        isinstance(path, str | PathLike) and Path(path).suffix.lower() in (".html", ".htm", "")
    ):
        raise OptionError(f"a report is written to a path that ends in .html, not {path!r}.")
    with needs_extra("plot", "a report"):
        import matplotlib.figure  # noqa: F401


def _build_sections(fit: Fit, query: object, x: str | None, group: str | None) -> tuple[dict[str, Section], list[str]]:
    """By their headings; and a notice for each that does not apply to this fit."""
    from ppl_pfn.analysis.html_report import sections

    prediction = fit.predict(query) if query is not None or len(fit.blank) else None  # a bad query is an error
    builders: dict[str, Callable[[Fit], Section]] = {
        "Program": sections.build_program_section,
        "Data": sections.build_data_section,
        "Fit": partial(sections.build_fit_section, x=x, group=group),
        "Posterior": sections.build_posterior_section,
    }
    if prediction:
        builders["Predictions"] = partial(sections.build_prediction_section, prediction=prediction, x=x, group=group)
    builders |= {
        "Predictive check": sections.build_predictive_check_section,
        "Leave-future-out" if fit.program.is_series else "Leave-one-out": sections.build_leave_one_out_section,
        "Prior sensitivity": sections.build_sensitivity_section,
    }
    built, notices = {}, []
    for name, build in builders.items():
        try:
            built[name] = build(fit)
        except (DataError, LimitError, ProgramError) as error:
            notices.append(f"The section {name} is left out: {error}")
    return built, notices


def _build_diagnostics(fit: Fit, sections: Mapping[str, Section]) -> Template:
    from importlib.metadata import version

    rows = [(name, *item) for name, section in sections.items() for item in section.diagnostics]
    columns = {name: [row[index] for row in rows] for index, name in enumerate(("section", "quantity", "value"))}
    options = fit.options
    settings = f"engine {options.engine}, effort {options.effort}, seed {options.seed}"
    settings += f", weights {options.weights}" * (options.weights is not None)
    return t"""<p>These say how exactly the posterior was computed, and not whether the program suits the data.
The error is the estimated KL divergence of a prediction from the exact one.</p>
{build_table(ResultTable(columns))}
<p class="note">ppl-pfn {version("ppl-pfn")}: {settings}.</p>
"""


def _build_page(title: str, bodies: Mapping[str, Template]) -> Template:
    anchors = {name: name.lower().replace(" ", "-") for name in bodies}
    links = [t'<a href="#{anchor}">{name}</a>\n' for name, anchor in anchors.items()]
    sections = [t'<section id="{anchors[name]}">\n<h2>{name}</h2>\n{body}</section>\n' for name, body in bodies.items()]
    return t"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{SECURITY_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{Template(STYLE_PATH.read_text(encoding="utf-8"))}</style>
</head>
<body>
<h1>{title}</h1>
<nav>{links}</nav>
<main>{sections}</main>
</body>
</html>
"""
