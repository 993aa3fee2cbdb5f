"""A table with one row for each column of the data."""

import numpy as np

from ppl_pfn.analysis.queries import format_cell
from ppl_pfn.data.binding import as_written
from ppl_pfn.data.rows import Rows
from ppl_pfn.inference.tabulate import get_input_columns
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.results import ResultTable

MAX_LISTED_LEVELS = 5


def summarize_data(program: Program, rows: Rows) -> ResultTable:
    columns = get_input_columns(rows) | {program.target_name: rows.target}
    present = {name: column[column == column] for name, column in columns.items()}
    return ResultTable(
        {
            "column": [*columns],
            "role": ["target" if name == program.target_name else "input" for name in columns],
            "missing": [len(rows) - len(column) for column in present.values()],
            "distinct": [len(np.unique(column)) for column in present.values()],
            "values": [_describe_values(program, name, column) for name, column in present.items()],
        }
    )


def _describe_values(program: Program, name: str, column: Array) -> str:
    if not len(column):
        return ""
    if name in program.labels or column.dtype.kind != "f":
        levels, counts = np.unique(as_written(program, {name: column})[name], return_counts=True)
        listed = [f"{levels[i]} ({counts[i]:,})" for i in np.argsort(-counts, kind="stable")[:MAX_LISTED_LEVELS]]
        return ", ".join(listed) + f" and {len(levels) - len(listed):,} more" * (len(levels) > len(listed))
    quantiles = np.quantile(column, [0, 0.5, 1], method="inverted_cdf")
    low, median, high = map(format_cell, as_written(program, {name: quantiles})[name].tolist())
    moments = f"; mean {format_cell(float(column.mean()))}, sd {column.std(ddof=len(column) > 1):.3g}"
    return f"{low} to {high}, median {median}" + moments * (name not in program.dates)
