"""The columns that a program reads from a source, parsed once for all its groups, without the summary rows."""

import functools
import re
from dataclasses import replace

import numpy as np

from ppl_pfn.data.cells import ParsedColumn, describe_rows
from ppl_pfn.data.censoring import find_indicator_column
from ppl_pfn.data.checks import get_compared_labels
from ppl_pfn.data.dates import find_date_order, read_dates
from ppl_pfn.data.decimal_marks import NumberReader
from ppl_pfn.data.labels import read_classes
from ppl_pfn.data.names import Header, count_named
from ppl_pfn.data.numbers import MARK_NAMES
from ppl_pfn.data.rows import Notation, Rows
from ppl_pfn.data.summaries import find_summary_rows
from ppl_pfn.data.summary_evidence import BoundTable
from ppl_pfn.data.table import read_table
from ppl_pfn.errors import DataError, PplPfnError
from ppl_pfn.language.builder import get_draw_family
from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.graph import Node
from ppl_pfn.language.program import Program
from ppl_pfn.language.support import BINARY
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.wording import format_list, quote

_UNIT = r"[^\d#=<>]{1,20}[23]?"
_BRACKETED_UNIT = r"[(\[][^\d$£€].*[)\]]"


class ProgramColumns:
    def __init__(
        self,
        program: Program,
        source: object,
        origin: str,
        *,
        is_query: bool,
        data: Rows | None = None,
        group_column: str | None = None,
        target: str | None = None,
    ) -> None:
        """`data` are the fitted rows, if `source` is a query or a test set. `target` is what a query predicts."""
        self.program, self.is_query, self.data = program, is_query, data
        variables = {**program.inputs, program.target_name: program.target}
        target = target or program.target_name
        self.nodes = dict(program.inputs) if is_query and target == program.target_name else variables
        names = [name for name in self.nodes if not (is_query and name in program.fit_only_inputs)]
        expected = {*names, *filter(None, [group_column])} or {program.target_name}
        table = read_table(source, expected, origin=origin, keeps_empty_lines=not (is_query or program.inputs))
        header, has_columns = Header(table, variables), bool(table.names or len(table))  # None and {} need no columns
        # A query may lack a drawn column, and the one that it predicts is not read.
        optional = [name for name in (*program.drawn_inputs, program.target_name) if is_query and name in names]
        self.absent_names = [name for name in optional if name == target or not header.has_column(name)]
        names = [name for name in names if name not in self.absent_names]
        self.indices = {name: header.find_columns(name, get_shape(self.nodes[name])) for name in names if has_columns}
        self.group_index = header.find_columns(group_column)[0] if group_column is not None and has_columns else None

        # Variable names by column index, the target first.
        self._variables = {index: name for name in reversed(self.indices) for index in self.indices[name]}
        numeric = [index for index, name in self._variables.items() if self._is_numeric(name)]
        self._reader = NumberReader(table, numeric, self._get_peer_notation, is_query=data is not None)
        self.table, self.notices = table, list(table.notices)
        if len(table) and (
            lacking := [name for name in self.absent_names if name not in (target, program.target_name)]
        ):
            self.notices.append(f"{table.origin} has no column {format_list(lacking)}; integrated out as missing.")
        self._parsed = {index: self._parse_column(index) for index in numeric}
        if table.grid is not None and self._has_units_row():
            self._skip_rows("row of units", [0])
        if table.grid is not None and not (table.file and table.file.keep_totals):
            self._remove_summary_rows()
        dates = [index for index, name in self._variables.items() if name in program.dates]
        self._date_order = find_date_order(self.table, dates)
        for index, name in self._variables.items():
            if self.nodes[name].op != "category":
                column = self._parsed[index] = self._parsed.get(index) or self._parse_column(index)
                if column.error:
                    raise column.error
                self.notices += column.notices
        percentages = frozenset(self._variables[index] for index in numeric if self._parsed[index].is_percentage)
        self.notation = replace(
            self._reader.get_notation(), date_order=self._date_order, percentage_variables=percentages
        )
        if data and data.notation:
            self._verify_against_data(data, data.notation)

    def get_values(self, column_index: int, rows: Array | slice) -> Array:
        """Return (row,) float64, NaN where a cell is missing. Raise DataError for the first invalid cell of `rows`."""
        column = self._parsed[column_index]
        if column.is_invalid is not None and column.is_invalid[rows].any():
            row = int(np.arange(len(self.table))[rows][column.is_invalid[rows].argmax()])
            cell = str(self.table.get_column(column_index)[row])
            raise self.table.make_error(row, column_index, column.describe_problem(cell))
        return column.values[rows]

    def _is_numeric(self, name: str) -> bool:
        return self.nodes[name].op != "category" and name not in self.program.labels and name not in self.program.dates

    def _parse_column(self, column_index: int) -> ParsedColumn:
        program, name = self.program, self._variables[column_index]
        node = self.nodes[name]
        if name in program.labels:
            return read_classes(self.table, column_index, program.labels[name].names)
        if name in program.dates:
            allows_times = not self.data or bool((self.data.inputs[name] < 1).all())
            return read_dates(self.table, column_index, self._get_fallback_date_order, allows_times)
        is_binary = (
            node.support == BINARY
            or get_draw_family(node) is FAMILIES["Bernoulli"]
            or node is find_indicator_column(program)
        )
        return self._reader.read_column(self.table, column_index, is_binary)

    def _remove_summary_rows(self) -> None:
        program, table = self.program, self.table
        target_index = self.indices.get(program.target_name, [None])[0]
        group_indices = [] if self.group_index is None else [self.group_index]
        categories = {index: name for index, name in self._variables.items() if self.nodes[name].op == "category"}
        class_indices = [index for index, name in self._variables.items() if name in program.labels]
        optional_names = {program.target_name, *program.fit_only_inputs}
        source = BoundTable(
            table,
            numbers={index: column.values for index, column in self._parsed.items()},
            label_indices={*categories, *class_indices, *group_indices},
            input_indices={*(i for i, name in self._variables.items() if name not in optional_names), *group_indices},
            target_index=target_index,
            program_labels={
                *(label for name in categories.values() for label in get_compared_labels(program, name)),
                *(label for labels in program.labels.values() for label in labels.names),
            },
            get_decimal_mark=functools.cache(lambda: self._reader.get_notation().decimal_mark or "."),
        )
        rows, notices = find_summary_rows(source)
        if rows:
            self._skip_rows("summary row", rows)
        self.notices += notices

    def _has_units_row(self) -> bool:
        """Whether the first row holds units, such as `kg` or `(m/s)`, above numbers, and no value."""
        unit_indices = [
            index
            for index, column in self._parsed.items()
            if column.is_invalid is not None and column.is_invalid[0] and not np.isnan(column.values).all()
        ]
        if not unit_indices:
            return False
        cells = {index: self.table.get_column(index)[0].strip() for index in self._variables}
        bare_indices = [index for index, cell in cells.items() if cell and not re.fullmatch(_BRACKETED_UNIT, cell)]
        # A lone word may be a mistyped value, in a query or in a file of one column.
        is_lone_word = len(bare_indices) == 1 and len(self._variables) <= 2
        return not is_lone_word and all(i in unit_indices and re.fullmatch(_UNIT, cells[i]) for i in bare_indices)

    def _skip_rows(self, kind: str, rows: list[int]) -> None:
        table = self.table
        self.notices.append(
            f"{table.origin}: skipped {describe_rows(kind, table.unit, table.row_numbers[rows].tolist())}."
        )
        self.table = table.take(np.delete(np.arange(len(table)), rows))
        self._parsed = {index: self._parse_column(index) for index in self._parsed}

    def _get_fallback_date_order(self) -> str | None:
        return self._date_order or self._get_peer_notation().date_order

    def _get_peer_notation(self) -> Notation:
        """Return the notation of the data for a query, and that of the query for the data."""
        return (self.data.notation if self.data is not None else self._query_notation) or Notation()

    @functools.cached_property
    def _query_notation(self) -> Notation | None:
        """What the cells of the query file prove. Its errors are reported when it is bound."""
        if not (self.table.file and self.table.file.query_file):
            return None
        try:
            query = read_table(self.table.file.query_file, self.program.inputs, origin="query")
        except PplPfnError:
            return None
        numeric_names = [name for name in self.nodes if self._is_numeric(name)]
        numeric = [index for index, name in enumerate(query.names) if count_named([name], numeric_names)]
        dates = [index for index, name in enumerate(query.names) if count_named([name], self.program.dates)]
        notation = NumberReader(query, numeric, Notation, is_query=True).get_notation()
        return replace(notation, date_order=find_date_order(query, dates))

    def _verify_against_data(self, data: Rows, notation: Notation) -> None:
        """Refuse a query that shows an assumption about the data to be unsafe, or that has another unit."""
        mark = self.notation.decimal_mark
        if notation.is_decimal_mark_assumed and mark and mark != notation.decimal_mark:
            raise DataError(
                f"{data.origin} is ambiguous: no cell shows its decimal mark, and {self.table.origin} has a decimal "
                f"{MARK_NAMES[mark]}, which it was not read with. Fit DataFile(path, decimal=...), or give --decimal."
            )
        for name in notation.percentage_variables ^ self.notation.percentage_variables:
            factor = 100 if name in self.notation.percentage_variables else 0.01
            observed = np.abs(data.target if name == self.program.target_name else data.inputs[name])
            for index in self.indices.get(name, ()):
                self._verify_percentage_scale(index, observed[observed > 0], factor)

    def _verify_percentage_scale(self, column_index: int, observed: Array, factor: float) -> None:
        """Refuse `15` beside data such as `12%`, and `15%` beside data such as `12`."""
        magnitudes = np.abs(self._parsed[column_index].values)
        if not len(observed):
            return
        if factor < 1:
            is_suspect = magnitudes > max(1, 2 * observed.max())
        else:
            is_suspect = (magnitudes > 0) & (magnitudes < observed.min() / 2) & (observed.max() > 1)
        if is_suspect.any():
            row = int(is_suspect.argmax())
            cell = quote(str(self.table.get_column(column_index)[row]))
            problem = f"{cell} is ambiguous: the data have {'' if factor < 1 else 'no '}percent signs, and 12% is 0.12."
            raise self.table.make_error(row, column_index, f"{problem} Write both files the same way.")


def get_shape(node: Node) -> tuple[int, ...]:
    return tuple(map(int, node.shape))
