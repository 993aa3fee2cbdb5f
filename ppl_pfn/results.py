"""The table that commands and the Python API give their results in."""

import functools
import importlib.util
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl_pfn.errors import MissingExtraError, OptionError
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.printable import make_printable

FRAME_KINDS = ("pandas", "polars", "pyarrow")
REPR_ROWS = 20
BLOCK_ROWS = 2**14  # that are converted to text at once
SIGNIFICANT_DIGITS = 4
MAX_EXACT_DECIMALS = 6


class ResultTable:
    """Named columns of equal length, each of numbers, booleans or text."""

    def __init__(
        self,
        columns: Mapping[str, ArrayLike],
        *,
        frame_kind: str | None = None,
        scales: Mapping[str, float | Array] | None = None,
    ) -> None:
        """`frame_kind` is what `to_frame` gives by default. Text shows four digits of a column's or cell's scale."""
        self.columns = {name: np.asarray(values) for name, values in columns.items()}
        self.frame_kind, self.scales = frame_kind, dict(scales or {})
        shapes = {name: values.shape for name, values in self.columns.items()}
        if len({*shapes.values()}) > 1 or any(len(shape) != 1 for shape in shapes.values()):
            raise ValueError(f"the columns must be vectors of one length, not {shapes}")

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __getitem__(self, name: str) -> Array:
        if name not in self.columns:
            raise KeyError(f"there is no column {name!r}; `columns` has {', '.join(self.columns)}")
        return self.columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __repr__(self) -> str:
        shown, footer = self._take_preview()
        return f"{shown.to_text()}\n{footer}".rstrip()

    def _repr_html_(self) -> str:
        import html

        def render_row(tag: str, cells: tuple[str, ...]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        shown, footer = self._take_preview()
        header, *body = list(zip(*shown.format_cells(), strict=True)) or [()]
        rows = "".join(render_row("td", cells) for cells in body)
        return f"<table><thead>{render_row('th', header)}</thead><tbody>{rows}</tbody></table>{footer}"

    def take(self, which: Array | slice) -> ResultTable:
        columns = {name: values[which] for name, values in self.columns.items()}
        scales = {name: scale[which] if isinstance(scale, np.ndarray) else scale for name, scale in self.scales.items()}
        return ResultTable(columns, frame_kind=self.frame_kind, scales=scales)

    def to_dict(self) -> dict[str, Array]:
        return {name: values.copy() for name, values in self.columns.items()}

    def to_frame(self, kind: str | None = None) -> Any:
        """A "pandas", "polars" or "pyarrow" frame: by default the kind that came in, else the first installed."""
        import narwhals.stable.v2 as nw

        if kind is not None and kind not in FRAME_KINDS:
            raise OptionError(f"the kind of frame must be pandas, polars or pyarrow, not {kind!r}")
        requested_kind = kind or self.frame_kind
        backend: Any = next(filter(importlib.util.find_spec, [requested_kind] if requested_kind else FRAME_KINDS), None)
        if backend is None:
            library = requested_kind or FRAME_KINDS[0]
            raise MissingExtraError(f"a data frame needs {library}. Use `to_dict`, or run: pip install {library}")
        return nw.from_dict(self.to_dict(), backend=backend).to_native()

    def to_text(self) -> str:
        """Every row, aligned and rounded for reading."""
        return "\n".join(self.iterate_text_blocks())

    def iterate_text_blocks(self) -> Iterator[str]:
        """`to_text`, in blocks of lines. A first pass over the blocks finds the widths."""
        formatters, blocks = self._create_formatters(), get_row_blocks(len(self))

        @functools.lru_cache(maxsize=1)
        def format_block(block: slice) -> list[list[str]]:
            return [
                ([] if block.start else [_format_single_line(name)]) + format_rows(block)
                for name, format_rows in zip(self.columns, formatters, strict=True)
            ]

        widths = np.max([[max(_measure_widths(cells)) for cells in format_block(block)] for block in blocks], axis=0)
        for block in blocks:
            columns = zip(format_block(block), widths.tolist(), self.columns.values(), strict=True)
            padded = [_pad(cells, width, right=values.dtype.kind in "iuf") for cells, width, values in columns]
            yield "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))

    def format_cells(self) -> list[list[str]]:
        """Each column as text, under its name."""
        formatters = zip(self.columns, self._create_formatters(), strict=True)
        return [[_format_single_line(name), *format_rows(slice(None))] for name, format_rows in formatters]

    def _create_formatters(self) -> list[Callable[[slice], list[str]]]:
        return [_create_formatter(values, self.scales.get(name, np.inf)) for name, values in self.columns.items()]

    def _take_preview(self) -> tuple[ResultTable, str]:
        return self.take(slice(REPR_ROWS)), f"... {len(self):,} rows in all" if len(self) > REPR_ROWS else ""


def get_row_blocks(row_count: int) -> list[slice]:
    """At least one, so that an empty table has its header."""
    return [slice(start, start + BLOCK_ROWS) for start in range(0, max(row_count, 1), BLOCK_ROWS)]


def _format_single_line(text: str) -> str:
    return make_printable(text).replace("\n", "\\n")


def _format_cell(value: float, scale: float) -> str:
    if not 0 < scale < np.inf or not np.isfinite(value):
        return f"{value:.{SIGNIFICANT_DIGITS}g}"
    decimals = SIGNIFICANT_DIGITS - 1 - int(np.floor(np.log10(scale)))
    if abs(value) < 1e15 and decimals <= 10:
        return f"{round(value, decimals):z.{max(decimals, 0)}f}"
    return f"{value:.{max(0, decimals + int(np.floor(np.log10(abs(value) or 1))))}e}"


def _create_formatter(values: Array, scale: float | Array) -> Callable[[slice], list[str]]:
    if isinstance(scale, np.ndarray):
        return lambda rows: list(map(_format_cell, values[rows].tolist(), scale[rows].tolist(), strict=True))
    if values.dtype.kind == "f":
        pattern = _choose_number_pattern(values[np.isfinite(values)], scale)
        return lambda rows: [pattern % value for value in values[rows].tolist()]
    return lambda rows: _format_labels(values[rows])


def _format_labels(values: Array) -> list[str]:
    cells = values.tolist()
    texts = {cell: _format_single_line(str(cell)) for cell in set(cells)}
    return [texts[cell] for cell in cells]


def _choose_number_pattern(finite: Array, scale: float) -> str:
    """One count of decimals for a column: all that it has if they are few, else enough to tell its values apart."""
    sizes = np.abs(finite[finite != 0])
    if not len(sizes):
        return "%.0f"
    if sizes.max() >= 1e15:
        return f"%.{SIGNIFICANT_DIGITS - 1}e"
    for decimals in range(MAX_EXACT_DECIMALS + 1):
        if (sizes.round(decimals) == sizes).all():
            return f"%.{decimals}f"
    if not 0 < scale < np.inf:
        spread = np.ptp(finite)
        scale = min(np.sort(sizes)[len(sizes) // 2], spread if spread > 1e-9 * sizes.max() else np.inf)
    decimals = max(0, SIGNIFICANT_DIGITS - 1 - int(np.floor(np.log10(scale))))
    return f"%.{decimals}f" if decimals <= 10 else f"%.{SIGNIFICANT_DIGITS - 1}e"


def _measure_widths(cells: list[str]) -> list[int]:
    return [len(cell) if cell.isascii() else sum(map(_get_character_width, cell)) for cell in cells]


def _pad(cells: list[str], column_width: int, right: bool) -> list[str]:
    gaps = (" " * (column_width - width) for width in _measure_widths(cells))
    return [gap + cell if right else cell + gap for cell, gap in zip(cells, gaps, strict=True)]


def _get_character_width(character: str) -> int:
    return 0 if unicodedata.combining(character) else 1 + (unicodedata.east_asian_width(character) in "WF")
