"""A series as a line, with the predicted rows as bands: a colour for each panel."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ppl_pfn.analysis.plots import canvas
from ppl_pfn.analysis.plots.axis import Axis, find_axis
from ppl_pfn.analysis.plots.canvas import COLOURS, INK, LEVELS, describe, format_legend_label
from ppl_pfn.data.history import count_steps, get_history, get_positions
from ppl_pfn.data.time_inputs import find_time_steps
from ppl_pfn.errors import OptionError
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.numerics.arrays import Array

MIN_PAST_ROWS, PAST_ROWS_PER_QUERY = 100, 5  # of a panel, that are drawn before its first predicted row


def draw_fan_chart(axes: Axes, prediction: Prediction, shows_data: bool, x_name: str | None, group: str | None) -> None:
    """`x_name` is by default a time input, or else the row's step within its panel; `group`, the panel."""
    program, history, positions = prediction.program, get_history(prediction.queries), get_positions(prediction.queries)
    panel_name = program.panel
    if x_name or group:
        named = find_axis(program, history, x_name, group)  # refuses a name that is no input
        if x_name and named and named.levels is not None:
            raise OptionError(f"the x axis of a series must be a number or a date, and `{x_name}` is a category.")
    x_name = x_name or next(iter(find_time_steps(program, history)), None)
    axis = Axis(x_name or "", group or panel_name, program)
    x = axis.get_positions(history) if x_name else count_steps(history, panel_name)
    quantiles, groups = prediction.quantile(LEVELS), axis.select_groups(history.take(positions))
    for colour, (label, value) in zip(COLOURS, groups.items(), strict=False):
        is_member = axis.find_members(history, value)
        members, queries = np.flatnonzero(is_member), np.flatnonzero(is_member[positions])
        queries = queries[np.argsort(positions[queries])]
        ranks = np.searchsorted(members, positions[queries])
        if shows_data:
            shown = members[max(ranks[0] - max(MIN_PAST_ROWS, PAST_ROWS_PER_QUERY * len(queries)), 0) :]
            _draw_series(axes, x[shown], history.target[shown], INK if len(groups) == 1 else colour, len(groups) == 1)
        for index, segment in enumerate(np.split(queries, np.flatnonzero(np.diff(ranks) > 1) + 1)):
            name = "" if index else format_legend_label(label) or "predicted"
            if len(segment) > 1:
                canvas.draw_band(axes, x[positions[segment]], quantiles[segment], colour, name)
            else:
                canvas.draw_whiskers(axes, x[positions[segment]], quantiles[segment], colour, name)
    title = "Median, 50% and 90% bands" + ", from the rows before" * prediction.is_sequential
    describe(axes, title, f"step of its {panel_name}" if panel_name else "step", program.target_name)
    if x_name:
        axis.apply_to(axes)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _draw_series(axes: Axes, x: Array, values: Array, colour: str, is_named: bool) -> None:
    marker = "." if len(x) <= 2 * MIN_PAST_ROWS else ""
    axes.plot(x, values, color=colour, linewidth=0.8, marker=marker, markersize=3.5, label="data" * is_named, zorder=3)
