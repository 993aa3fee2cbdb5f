"""The prior predictive."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppl_pfn.analysis.plots.axis import find_axis
from ppl_pfn.analysis.plots.canvas import BLUE, COLOURS, GREY, create_figure, describe, draw_dots, name_classes
from ppl_pfn.analysis.simulation import Simulations
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array

MAX_CURVES, MAX_POINTS = 40, 2000
WIDE = 100.0  # how many times its middle a range must span, to get a logarithmic axis
MAX_MAGNITUDE = 1e100  # Matplotlib cannot place ticks much further out


def draw_simulations(simulations: Simulations, x_name: str | None) -> Figure:
    program, sets = simulations.program, simulations.data_sets
    targets = simulations.targets
    targets = np.where(np.abs(targets) < MAX_MAGNITUDE, targets, np.nan)
    axis = None if program.is_series and x_name is None else find_axis(program, sets[0], x_name)
    figure, (left, right) = create_figure(2)
    shown = min(len(sets), len(COLOURS) - 1)
    for colour, rows, set_targets in zip(COLOURS, sets[:shown], targets, strict=False):
        x = np.arange(len(rows)) + 1 if axis is None else axis.get_positions(rows)
        draw_dots(left, np.where(np.abs(x) < MAX_MAGNITUDE, x, np.nan)[:MAX_POINTS], set_targets[:MAX_POINTS], colour)
    _set_axis_scale(left, "y", targets[:shown], program)
    title = f"{shown} data sets from the prior, a colour each" if shown > 1 else "A data set from the prior"
    describe(left, title, "row", program.target_name)
    if axis:
        axis.apply_to(left)

    for index, set_targets in enumerate(targets[:MAX_CURVES]):
        _draw_ecdf(right, set_targets, color=GREY, linewidth=0.6, alpha=0.5, label="single data sets" * (index == 0))
    _draw_ecdf(right, targets.ravel(), color=BLUE, linewidth=2.2, label="all together")
    _set_axis_scale(right, "x", targets, program)
    lost = np.isnan(targets).mean()
    title = "Prior predictive" + f" ({lost:.1%} overflow or are undefined)" * bool(lost)
    describe(right, title, program.target_name, "share of rows at or below")
    return figure


def _draw_ecdf(axes: Axes, values: Array, **style: Any) -> None:
    ordered = np.sort(values[~np.isnan(values)])
    kept = np.unique(np.linspace(0, len(ordered) - 1, min(len(ordered), MAX_POINTS)).astype(int))
    if len(kept):
        axes.plot(
            np.append(ordered[0], ordered[kept]), np.append(0, kept + 1) / len(values), drawstyle="steps-post", **style
        )


def _set_axis_scale(axes: Axes, which: str, values: Array, program: Program) -> None:
    """A vague prior spans many orders of magnitude."""
    integer = program.target.support.integer
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if len(sizes) and sizes.max() > WIDE * np.median(sizes):
        rescale = axes.set_xscale if which == "x" else axes.set_yscale
        rescale("symlog", linthresh=1 if integer else 10 ** np.floor(np.log10(np.quantile(sizes, 0.25))))
        getattr(axes, f"{which}axis").get_major_locator().set_params(numticks=8)
        if np.nanmin(values) >= 0:
            axes.set(**{f"{which}lim": (-0.3 if integer else 0, 2 * sizes.max())})
    elif integer:
        name_classes(getattr(axes, f"{which}axis"), program)
