"""A prediction beside its densities or its calibration, and a suggestion beside its expected improvement."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppl_pfn.analysis.plots.axis import find_axis
from ppl_pfn.analysis.plots.canvas import (
    BLUE,
    COLOURS,
    GREY,
    RED,
    create_figure,
    describe,
    draw_calibration_panel,
    draw_dots,
    format_label,
    format_legend_label,
    name_classes,
)
from ppl_pfn.analysis.plots.overview import draw_overview
from ppl_pfn.analysis.queries import compute_pit, get_row_columns, label_rows, mark_censored, select_evenly
from ppl_pfn.analysis.suggestion import Suggestion
from ppl_pfn.errors import DataError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.options import Options, RandomStream
from ppl_pfn.inference.prediction import Prediction

GRID, EMPIRICAL_GRID = 120, 28  # a histogram of draws needs wider bins
MAX_EFFECT_PANELS = 6
MAX_MARKED = 40  # queries, on top of a band
MAX_COUNTS = 60  # values of a count that get a mark each


def draw_prediction(prediction: Prediction, fit: Fit | None, x_name: str | None, group: str | None) -> Figure:
    if not len(prediction):
        raise DataError("there are no queries, so there is nothing to draw.")
    figure, (left, right) = create_figure(2)
    is_marked = not prediction.left_out and len(prediction) <= MAX_MARKED
    # The data are on the scale of the fit's target, and not on that of a sum or of another value.
    if fit and (prediction.is_aggregate or prediction.program.target_name != fit.program.target_name):
        fit = None
    draw_overview(left, prediction, fit, is_marked, x_name, group)
    if prediction.observed is None:
        _draw_densities(right, prediction)
    else:
        _draw_left_out_calibration(right, prediction)
    for axis in (left.xaxis, left.yaxis, right.xaxis):
        if axis.get_label_text() == format_label(prediction.program.target_name):
            axis.set_label_text(format_label(prediction.description))
    return figure


def draw_calibration(prediction: Prediction) -> Figure:
    figure, [axes] = create_figure(size=(4.6, 3.8))
    _draw_left_out_calibration(axes, prediction)
    return figure


def draw_effects(prediction: Prediction, fit: Fit, x_name: str | None, group: str | None) -> Figure:
    """One panel if there is an x axis, and else one for each of the first inputs that vary."""
    columns = get_row_columns(fit.program, fit.observed)
    names: list[str | None] = [
        name for name, column in columns.items() if name != group and (column != column[0]).any()
    ]
    if (
        x_name is not None
        or not names
        or fit.program.is_series
        or (group is None and find_axis(fit.program, fit.observed))
    ):
        names = [x_name]
    names = names[:MAX_EFFECT_PANELS]
    column_count = min(len(names), 2)
    figure, panels = create_figure(column_count, -(-len(names) // 2), size=(5.2, 3.8) if len(names) > 1 else (9, 4.4))
    for axes, name in zip(panels, names, strict=False):
        draw_overview(axes, prediction, fit, False, name, group)
    for axes in panels[len(names) :]:
        axes.remove()
    return figure


def draw_suggestion(suggestion: Suggestion, fit: Fit | None, x_name: str | None, group: str | None) -> Figure:
    prediction, chosen = suggestion.prediction, suggestion.chosen
    figure, (left, right) = create_figure(2)
    axis = find_axis(prediction.program, prediction.queries, x_name, group)
    left.axhline(suggestion.best, color=GREY, linestyle="--", linewidth=1, label="best so far")
    draw_overview(left, prediction, fit, False, x_name, group)
    x = prediction.mean if axis is None else axis.get_positions(prediction.queries)
    draw_dots(right, x, suggestion.improvement, BLUE, "candidates")
    right.scatter(x[chosen], suggestion.improvement[chosen], s=70, facecolors="none", edgecolors=RED, label="chosen")
    for rank, at in enumerate(chosen[:10] if len(chosen) > 1 else ()):
        point = (x[at], suggestion.improvement[at])
        right.annotate(str(rank + 1), point, xytext=(5, 5), textcoords="offset points", color=RED)
    right.margins(y=0.1)
    describe(right, "Expected improvement", "predicted mean")
    if axis:
        axis.apply_to(right)
    return figure


def _draw_left_out_calibration(axes: Axes, prediction: Prediction) -> None:
    assert prediction.observed is not None
    # Not a plain seed's stream, which may be the very one that made the user's inputs.
    rng, censoring = Options().create_rng(RandomStream.PLOT), prediction.program.censoring
    scores = compute_pit(prediction, prediction.observed, rng)
    if censoring:  # the true value lies somewhere past the bound
        bounds, end = mark_censored(prediction.program, prediction.queries), float(censoring.right)
        scores[bounds] += rng.random(bounds.sum()) * (end - scores[bounds])
    draw_calibration_panel(
        axes, [scores], "Calibration, " + ("from the rows before" if prediction.is_sequential else "each row left out")
    )


def _draw_densities(axes: Axes, prediction: Prediction) -> None:
    """Of a few queries. Densities come from the CDF, so that a point mass shows as a spike."""
    ends, queries = prediction.quantile([0.0005, 0.5, 0.9995]), prediction.queries
    shown = np.sort(np.argsort(ends[:, 1])[select_evenly(len(prediction), len(COLOURS))])
    integer, median, ends = prediction.program.target.support.integer, ends[:, 1:2], ends[:, ::2]
    if prediction.classes is None:  # a heavy tail would squeeze the rest
        limits = median + 3 * (prediction.quantile([0.1, 0.9]) - median) + np.array([-3, 3]) * integer
        ends = np.clip(ends, limits[:, :1], limits[:, 1:])
    low, high = ends[shown].min(), ends[shown].max()
    counted = prediction.classes is not None or (integer and high - low < MAX_COUNTS)
    if counted:
        values = np.arange(low, high + 1) if prediction.classes is None else prediction.classes
        densities = np.exp(prediction.log_prob(np.tile(values, (len(prediction), 1))))
        x = np.tile(values, (len(prediction), 1)).astype(float)
        name_classes(axes.xaxis, prediction.program)
    else:
        point_count = EMPIRICAL_GRID if prediction.is_empirical else GRID
        edges = np.linspace(
            ends[:, 0] - 1e-9 * (high - low) - integer, ends[:, 1] + 1e-9 * (high - low + 1), point_count
        ).T
        edges = np.floor(edges) if integer else edges
        with np.errstate(all="ignore"):
            densities, x = np.diff(prediction.cdf(edges)) / np.diff(edges), (edges[:, 1:] + edges[:, :-1]) / 2
    labels = label_rows(prediction.program, queries.take(shown))
    for index, (colour, query) in enumerate(zip(COLOURS, shown, strict=False)):
        label, known = format_legend_label(labels[index]), np.isfinite(densities[query])
        if counted:
            width = 0.8 / len(shown)
            axes.bar(x[query] - 0.4 + (index + 0.5) * width, densities[query], width, color=colour, label=label)
        else:
            axes.plot(x[query, known], densities[query, known], color=colour, label=label)
            axes.fill_between(x[query, known], densities[query, known], color=colour, alpha=0.1, linewidth=0)
    axes.set_ylim(bottom=0)
    title = "Predictive" + f", {len(shown)} of {len(prediction):,} queries" * (len(shown) < len(prediction))
    describe(axes, title, prediction.program.target_name, "probability" if integer else "density")
