"""HTML from template strings. Every interpolated value is escaped, unless it is itself a template."""

import base64
import io
import warnings
from collections.abc import Iterable
from html import escape
from string.templatelib import Template
from typing import TYPE_CHECKING

from ppl_pfn.results import ResultTable
from ppl_pfn.utils.printable import make_printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_TABLE_ROWS, MAX_UNSCROLLED_ROWS = 500, 40
CSS_PIXELS_PER_INCH, DOTS_PER_INCH = 96, 150


def render(template: Template) -> str:
    return "".join(item if isinstance(item, str) else _render_value(item.value, item.format_spec) for item in template)


def _render_value(value: object, format_spec: str) -> str:
    if isinstance(value, Template):
        return render(value)
    if isinstance(value, list):
        return "".join(_render_value(item, format_spec) for item in value)
    return escape(make_printable(format(value, format_spec)))


def build_paragraphs(texts: Iterable[str], kind: str = "") -> list[Template]:
    return [t'<p class="{kind}">{text}</p>\n' for text in texts]


def build_table(table: ResultTable, highlighted: Iterable[bool] = ()) -> Template:
    """Rounded as on a terminal. `highlighted` has a flag for each row, or is empty."""
    shown, flags = table.take(slice(MAX_TABLE_ROWS)), dict(enumerate(highlighted))
    kinds = ["number" if values.dtype.kind in "iuf" else "text" for values in shown.columns.values()]
    names, *rows = zip(*shown.format_cells(), strict=True)
    header = [t'<th class="{kind}" scope="col">{name}</th>' for kind, name in zip(kinds, names, strict=True)]
    body = []
    for index, row in enumerate(rows):
        cells = [t'<td class="{kind}">{cell}</td>' for kind, cell in zip(kinds, row, strict=True)]
        body.append(t'<tr class="{"flagged" if flags.get(index) else ""}">{cells}</tr>\n')
    is_long = len(table) > MAX_UNSCROLLED_ROWS
    size = f"The first {len(shown):,} of " * (len(shown) < len(table)) + f"{len(table):,} rows; the table scrolls."
    footer = build_paragraphs([size] * is_long, "note")
    element = t"<table><thead><tr>{header}</tr></thead><tbody>\n{body}</tbody></table>"
    return t'<div class="table{" long" * is_long}" tabindex="0">{element}</div>\n{footer}'


def build_image(figure: Figure, description: str) -> Template:
    """An SVG image whose text the browser draws, since Matplotlib's font lacks many scripts."""
    import matplotlib

    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ppl-pfn"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format="svg", dpi=DOTS_PER_INCH, metadata={"Date": None})
    content, width = base64.b64encode(buffer.getvalue()).decode(), figure.get_figwidth() * CSS_PIXELS_PER_INCH
    return t'<img alt="{description}" width="{width:.0f}" src="data:image/svg+xml;base64,{content}">\n'
