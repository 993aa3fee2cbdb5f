"""The input that a plot has on its x axis, and the one whose values get a colour each."""

from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from ppl_pfn.analysis.plots.canvas import COLOURS, format_label
from ppl_pfn.analysis.queries import format_cell
from ppl_pfn.data.binding import as_written
from ppl_pfn.data.rows import Rows
from ppl_pfn.errors import OptionError
from ppl_pfn.inference.tabulate import get_input_columns
from ppl_pfn.interpreter.parameter_layout import sort_levels
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.wording import format_list, quote

MAX_AXIS_LEVELS = 40
GROUP_QUANTILES = (0.1, 0.5, 0.9)  # stand for a numeric grouping with more values than colours


@dataclass(frozen=True, eq=False)
class Axis:
    """Names are those of a table's columns, so an item of a vector is `x[0]`."""

    name: str
    group: str | None
    program: Program
    levels: Array | None = None  # of a categorical `name`, which are at 0, 1, ...

    def get_positions(self, rows: Rows) -> Array:
        """(row,); NaN for a level that is not shown."""
        column = get_input_columns(rows)[self.name]
        if self.levels is None:
            return column
        matches = column[:, None] == self.levels
        return np.where(matches.any(axis=1), matches.argmax(axis=1), np.nan)

    def apply_to(self, axes: Axes) -> None:
        axes.set_xlabel(format_label(self.name))
        if self.levels is not None:
            labels = [format_label(label) for label in as_written(self.program, {self.name: self.levels})[self.name]]
            rotation, alignment = (45, "right") if sum(map(len, labels)) > 40 else (0, "center")
            axes.set_xticks(range(len(labels)), labels, fontsize=9, rotation=rotation, ha=alignment)
            axes.set_xlim(-0.6, len(labels) - 0.4)
        elif self.name in self.program.dates:  # Matplotlib counts days from 1970 too
            locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
            axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]

    def select_groups(self, rows: Rows) -> dict[str, object]:
        """The values of `group` that get a colour, by their labels."""
        if self.group is None:
            return {"": None}
        column, is_categorical = get_input_columns(rows)[self.group], _is_categorical(self.program, self.group)
        values = _select_frequent(column, len(COLOURS))
        if not is_categorical and len(np.unique(column)) > len(COLOURS):
            values = np.unique(np.nanquantile(column, GROUP_QUANTILES, method="inverted_cdf"))
        labels = as_written(self.program, {self.group: values})[self.group].tolist()
        prefix = "" if is_categorical else f"{self.group} = "
        return {prefix + format_cell(label): value for label, value in zip(labels, values, strict=True)}

    def find_members(self, rows: Rows, value: object) -> Array:
        """(row,): whether `group` has `value`."""
        return np.ones(len(rows), dtype=bool) if self.group is None else get_input_columns(rows)[self.group] == value

    def list_held_inputs(self, rows: Rows) -> list[str]:
        """The inputs that vary in `rows`, and that a curve holds constant."""
        columns = _get_columns(self.program, rows).items()
        return [name for name, column in columns if name not in (self.name, self.group) and (column != column[0]).any()]

    def build_rows(self, rows: Rows, positions: Array, group_value: object) -> Rows:
        """Rows at `positions`. Any other input has its median in `rows`, or its most frequent level."""
        copies = rows.take(np.zeros(len(positions), dtype=int))
        grid = replace(copies, inputs={name: values.copy() for name, values in copies.inputs.items()})
        given = {self.name: positions if self.levels is None else self.levels[positions], self.group: group_value}
        for (name, column), source in zip(
            get_input_columns(grid).items(), get_input_columns(rows).values(), strict=True
        ):
            if name in given:
                column[:] = given[name]
            elif _is_categorical(self.program, name):
                column[:] = _select_frequent(source, 1)[0]
            else:
                column[:] = np.nanquantile(source, 0.5, method="inverted_cdf")
        return grid


def find_axis(program: Program, rows: Rows, x: str | None = None, group: str | None = None) -> Axis | None:
    """The default `x` is the only numeric input, and the default `group` is the only category, if it has few levels."""
    columns = _get_columns(program, rows)
    for name in (x, group):
        if name is not None and name not in columns:
            inputs = f"The inputs are {format_list([*columns])}." if columns else "The program has no inputs."
            raise OptionError(f"cannot plot by {quote(str(name))}: it is not an input. {inputs}")
    if x is not None and x == group:
        raise OptionError(f"{quote(x)} cannot be both the x axis and the grouping of a plot.")
    is_chosen, free = x is not None or group is not None, [name for name in columns if name not in (x, group)]
    categories = [name for name in free if _is_categorical(program, name)]
    numbers = [name for name in free if name not in categories]
    if group is None and len(categories) == 1 and len(np.unique(columns[categories[0]])) <= len(COLOURS):
        group = categories.pop()
    if not is_chosen and (len(numbers) != 1 or categories or len(np.unique(columns[numbers[0]])) <= 2):
        return None
    if x is None:
        if len(candidates := numbers or categories) != 1:
            raise OptionError("the grouping of this plot needs an x axis. Name an input with --plot-x, or x=.")
        [x] = candidates
    levels = _select_frequent(columns[x], MAX_AXIS_LEVELS) if _is_categorical(program, x) else None
    return Axis(x, group, program, levels)


def _get_columns(program: Program, rows: Rows) -> dict[str, Array]:
    return {name: column for name, column in get_input_columns(rows).items() if name not in program.fit_only_inputs}


def _is_categorical(program: Program, name: str) -> bool:
    return name in program.labels or name in program.categories


def _select_frequent(column: Array, max_count: int) -> Array:
    """The most frequent values, in the order of their levels."""
    values, counts = np.unique(column[column == column], return_counts=True)
    selected = values[np.argsort(-counts, kind="stable")[:max_count]]
    return np.sort(selected) if column.dtype.kind == "f" else sort_levels(selected)
