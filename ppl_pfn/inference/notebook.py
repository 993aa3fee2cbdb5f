"""The HTML in which a notebook shows a model, a fit and a prediction."""

from collections.abc import Sequence
from html import escape

from ppl_pfn.diagnostics.report import Diagnostics
from ppl_pfn.inference.options import Options
from ppl_pfn.language.program import Program
from ppl_pfn.results import ResultTable
from ppl_pfn.utils.wording import format_count

MAX_TABULATED_QUERIES = 2000  # above this, ending a cell with a prediction would be slow


def render_model(title: str, program: Program) -> str:
    settings = [f"{name} is set to {value:g}." for name, value in program.overrides.items()]
    body = _render_code(program.source.text) + _render_lines(*settings) + "".join(map(_render_code, program.warnings))
    return _render_title(title) + body


def render_fit(title: str, program: Program, options: Options, blank_count: int, notices: Sequence[str]) -> str:
    effort = "" if options.engine == "nuts" else f", effort {options.effort}"
    summary = _render_lines(
        f"Engine {options.engine}{effort}, seed {options.seed}. Latents: {', '.join(program.latents) or 'none'}.",
        *([f"{format_count(blank_count, 'more row')} with no {program.target_name}."] if blank_count else []),
        *notices,
    )
    source = f"<details><summary>Program</summary>{_render_code(program.source.text)}</details>"
    return _render_title(title) + summary + source


def render_prediction(title: str, table: ResultTable | None, diagnostics: Diagnostics, notices: Sequence[str]) -> str:
    status = f"Not reliable: {'; '.join(diagnostics.causes)}."
    if diagnostics.reliable:
        status = f"Check passed at effort {diagnostics.effort}."
    body = _render_lines("See table().") if table is None else table._repr_html_()
    return _render_title(title) + body + _render_lines(*notices, status)


def _render_title(representation: str) -> str:
    return f"<p><b>{escape(representation[1:-1])}</b></p>"


def _render_code(text: str) -> str:
    return f"<pre>{escape(text.strip())}</pre>"


def _render_lines(*lines: str) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)
