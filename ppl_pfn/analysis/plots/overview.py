"""All of a prediction in one panel: along an input where there is one, and else query by query."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ppl_pfn.analysis.plots import canvas
from ppl_pfn.analysis.plots.axis import MAX_AXIS_LEVELS, Axis, find_axis
from ppl_pfn.analysis.plots.canvas import COLOURS, GREY, INK, LEVELS, RED, describe, format_label, format_legend_label
from ppl_pfn.analysis.plots.curves import Curve, compute_curves, is_partitioned
from ppl_pfn.analysis.plots.fan_chart import draw_fan_chart
from ppl_pfn.analysis.queries import get_class_names, label_rows, mark_censored, select_evenly
from ppl_pfn.data.rows import Rows, concatenate_rows
from ppl_pfn.errors import DataError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.inference.tabulate import get_input_columns
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array

MAX_QUERIES, MAX_LABELLED_QUERIES = 300, 24
LINE_STYLES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))


def draw_overview(
    axes: Axes, prediction: Prediction, fit: Fit | None, marked: bool, x: str | None, group: str | None
) -> None:
    """With `marked`, the queries are drawn on top of the curves."""
    if prediction.program.is_series and not prediction.is_aggregate:
        if prediction.classes is None:
            return draw_fan_chart(axes, prediction, fit is not None or prediction.is_sequential, x, group)
        fit = None  # a curve along an input would depend on the past
    rows = prediction.queries if fit is None else concatenate_rows(fit.observed, prediction.queries)
    axis, classes, curves = find_axis(prediction.program, rows, x, group), prediction.classes, None
    if fit and axis and (classes is None or len(classes) <= len(COLOURS)):
        with suppress(DataError):  # the program gives no distribution somewhere between the rows
            curves = compute_curves(partial(fit.predict_rows, expected=prediction.is_expected), rows, axis)
    if fit and axis and curves:
        held = axis.list_held_inputs(rows)
        if classes is not None and len(classes) > 2:
            _draw_class_curves(axes, fit, axis, curves, classes)
        else:
            # A query whose other inputs differ from the curve's would not lie on it.
            _draw_bands(axes, fit, axis, curves, classes, prediction if marked and not held else None)
        _annotate_selection(axes, axis, rows, held)
    elif classes is None:
        _draw_intervals(axes, prediction, axis)
    else:
        _draw_class_probabilities(axes, prediction, classes)


def _annotate_selection(axes: Axes, axis: Axis, rows: Rows, held: list[str]) -> None:
    """Says under the x axis which inputs are held constant, and which levels are left out."""
    notes, reference = (
        [],
        axis.build_rows(rows, np.zeros(1, dtype=int), get_input_columns(rows).get(axis.group or "", [0])[0]),
    )
    if held:
        others = f" and {len(held) - 3} more" * (len(held) > 3)
        notes.append(
            "at "
            + ", ".join(format_label(label_rows(axis.program, reference, [name])[0]) for name in held[:3])
            + others
        )
    if axis.group in axis.program.categories and not is_partitioned(rows, axis):
        notes.append(f"the {len(COLOURS)} most frequent levels of {format_label(axis.group)}")
    if axis.levels is not None and len(axis.levels) == MAX_AXIS_LEVELS and np.isnan(axis.get_positions(rows)).any():
        notes.append(f"its {len(axis.levels)} most frequent levels")
    axes.set_xlabel("\n".join([format_label(axis.name), *(f"({note})" for note in notes)]))


def _draw_bands(
    axes: Axes, fit: Fit, axis: Axis, curves: Mapping[str, Curve], classes: Array | None, queries: Prediction | None
) -> None:
    program, is_single, is_ungrouped = fit.program, len(curves) == 1, np.ones(len(fit.observed), dtype=bool)
    for index, (colour, (level, curve)) in enumerate(zip(COLOURS, curves.items(), strict=False)):
        label, offset = "" if is_single else format_legend_label(level), _get_offset(axis, index, len(curves))
        members = axis.find_members(fit.observed, curve.group_value)
        is_ungrouped &= ~members
        seen, positions = fit.observed.take(members), curve.positions + offset
        # Beside a level's interval, so that they do not hide it.
        x = axis.get_positions(seen) + offset + (axis.levels is not None) * 0.25 / len(curves)
        _draw_data(axes, program, x, seen, INK if is_single else colour, named=is_single)
        if classes is not None:
            axes.plot(positions, curve.values[:, -1], "-" if axis.levels is None else "o", color=colour, label=label)
        elif axis.levels is None:
            canvas.draw_band(axes, positions, curve.values, colour, label, inner=is_single)
        else:
            canvas.draw_whiskers(axes, positions, curve.values, colour, label)
    if len(rest := fit.observed.take(is_ungrouped)):
        _draw_data(axes, program, axis.get_positions(rest), rest, GREY, named=True)
    if queries and axis.levels is None:
        x, colour = axis.get_positions(queries.queries), RED if is_single else INK
        if classes is None:
            canvas.draw_whiskers(axes, x, queries.quantile(LEVELS), colour, "queries")
        else:
            axes.plot(x, queries.probabilities[:, -1], "o", color=colour, label="queries")
    if classes is not None:
        [last] = get_class_names(program, classes[-1:])
        describe(axes, format_label(f"Probability that {program.target_name} is {last}"), y="probability")
    elif axis.levels is not None:
        describe(axes, "Median, 50% and 90% intervals", y=program.target_name)
    else:
        describe(axes, "Median, 50% and 90% bands" if is_single else "Medians and 90% bands", y=program.target_name)
    axis.apply_to(axes)


def _get_offset(axis: Axis, index: int, group_count: int) -> float:
    """Groups stand side by side at each level of a categorical axis."""
    return 0.0 if axis.levels is None else 0.8 * (index + 0.5) / group_count - 0.4


def _draw_data(
    axes: Axes, program: Program, x: Array, rows: Rows, colour: str, named: bool, across: bool = False
) -> None:
    """With `across`, the target is on the horizontal axis."""
    bounds, (horizontal, vertical) = mark_censored(program, rows), (rows.target, x) if across else (x, rows.target)
    canvas.draw_dots(axes, horizontal[~bounds], vertical[~bounds], colour, "data" * (named and bool(len(rows))))
    if program.censoring and bounds.any():
        arrow, label = ("<>" if across else "v^")[program.censoring.right], "censored" * named
        axes.plot(
            horizontal[bounds], vertical[bounds], arrow, color=colour, fillstyle="none", markersize=4, label=label
        )


def _draw_class_curves(axes: Axes, fit: Fit, axis: Axis, curves: Mapping[str, Curve], classes: Array) -> None:
    """A colour for each class, and a line style for each group."""
    marker = "" if axis.levels is None else "o"
    for index, name in enumerate(get_class_names(fit.program, classes)):
        for group_index, curve in enumerate(curves.values()):
            style, label = LINE_STYLES[group_index], format_legend_label(name) * (not group_index)
            axes.plot(
                curve.positions,
                curve.values[:, index],
                color=COLOURS[index],
                marker=marker,
                linestyle=style,
                label=label,
            )
        x = axis.get_positions(fit.observed)[fit.observed.target == classes[index]]
        axes.plot(x, np.full(len(x), -0.04 * (1 + index)), "|", color=COLOURS[index], markersize=5)
    for line_style, level in zip(LINE_STYLES, curves if len(curves) > 1 else (), strict=False):
        axes.plot([], [], color=INK, linestyle=line_style, label=format_legend_label(level))
    describe(axes, f"Classes of {format_label(fit.program.target_name)}, above the data", y="probability")
    axis.apply_to(axes)


def _draw_intervals(axes: Axes, prediction: Prediction, axis: Axis | None) -> None:
    quantiles, program, title = prediction.quantile(LEVELS), prediction.program, "Median, 50% and 90% intervals"
    if axis is None and len(prediction) <= MAX_LABELLED_QUERIES:
        positions = np.arange(len(prediction))
        canvas.draw_whiskers(axes, positions, quantiles, label="predicted" * prediction.left_out, across=True)
        if prediction.observed is not None:
            _draw_data(
                axes,
                program,
                positions,
                replace(prediction.queries, target=prediction.observed),
                INK,
                True,
                across=True,
            )
        canvas.name_rows(axes, label_rows(program, prediction.queries))
        describe(axes, title, program.target_name)
        axes.locator_params(axis="x", nbins=5)  # the labels of totals are long
        return
    shown = np.argsort(quantiles[:, 2])[select_evenly(len(prediction), MAX_QUERIES)]
    rows = prediction.queries.take(shown)
    x = np.arange(len(shown)) + 1.0 if axis is None else axis.get_positions(rows).astype(float)
    groups = axis.select_groups(rows) if axis and axis.group else {}
    is_ungrouped = np.ones(len(rows), dtype=bool)
    for index, (label, value) in enumerate(groups.items()):
        assert axis
        members = axis.find_members(rows, value)
        is_ungrouped &= ~members
        x[members] += _get_offset(axis, index, len(groups))
        canvas.draw_whiskers(axes, x[members], quantiles[shown[members]], COLOURS[index], format_legend_label(label))
    if is_ungrouped.any():
        colour, label = (GREY, "others") if groups else (COLOURS[0], "predicted")
        canvas.draw_whiskers(axes, x[is_ungrouped], quantiles[shown[is_ungrouped]], colour, label)
    if prediction.observed is not None:
        _draw_data(axes, program, x, replace(rows, target=prediction.observed[shown]), INK, named=True)
    describe(axes, title, "queries, in order of their medians", program.target_name)
    if axis:
        axis.apply_to(axes)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _draw_class_probabilities(axes: Axes, prediction: Prediction, classes: Array) -> None:
    is_labelled = len(prediction) <= MAX_LABELLED_QUERIES
    shown = np.arange(len(prediction))
    order = shown if prediction.program.is_series else np.argsort(prediction.mean)
    shown = shown if is_labelled else order[select_evenly(len(prediction), MAX_QUERIES)]
    probabilities, edges = prediction.probabilities[shown], np.arange(len(shown) + 1) + 0.5
    tops = probabilities.cumsum(axis=1)
    for index, name in enumerate(get_class_names(prediction.program, classes)):
        colour, label = COLOURS[index % len(COLOURS)], format_legend_label(name) * (len(classes) <= len(COLOURS))
        bottoms = (tops - probabilities)[:, index]
        members = np.flatnonzero([] if prediction.observed is None else prediction.observed[shown] == classes[index])
        if is_labelled:
            axes.barh(shown, probabilities[:, index], 0.7, left=bottoms, color=colour, label=label)
            axes.plot(np.full(len(members), -0.04), members, "s", color=colour)
        else:
            axes.stairs(tops[:, index], edges, baseline=bottoms, fill=True, color=colour, label=label)
            axes.plot(members + 1, np.full(len(members), -0.04), "|", color=colour, markersize=8)
    title = f"Classes of {format_label(prediction.program.target_name)}" + ", beside the data" * prediction.left_out
    if is_labelled:
        canvas.name_rows(axes, label_rows(prediction.program, prediction.queries))
        describe(axes, title, "probability")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        describe(
            axes,
            title,
            "queries" + ", in order of their mean class" * (not prediction.program.is_series),
            "probability",
        )
