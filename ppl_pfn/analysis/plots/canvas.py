"""Figures that need no window and leave Matplotlib's global state alone, and the marks that plots share."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import special

from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.printable import make_printable

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
BLUE, RED = COLOURS[:2]
INK, GREY = "#222222", "#999999"
LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)  # of the quantiles that `draw_band` and `draw_whiskers` take
MAX_LABEL_LENGTH = 48


def create_figure(columns: int = 1, rows: int = 1, size: tuple[float, float] = (5.4, 4.0)) -> tuple[Figure, list[Axes]]:
    """`size` is that of one panel, in inches."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def format_label(text: object) -> str:
    """A user's label, short enough to fit. Matplotlib would read what lies between two dollars as mathematics."""
    line = make_printable(str(text)).replace("\n", " ")
    half = MAX_LABEL_LENGTH // 2
    return (line if len(line) <= MAX_LABEL_LENGTH else f"{line[: half - 1]}…{line[-half:]}").replace("$", r"\$")


def describe(axes: Axes, title: str, x: object = "", y: object = "") -> None:
    """The title must be safe already. A legend is added if some mark has a label."""
    axes.set_title(title, loc="left", fontsize=10.5)
    axes.set(xlabel=format_label(x), ylabel=format_label(y))
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize=8, framealpha=0.85, edgecolor=GREY)


def format_legend_label(text: object) -> str:
    """Matplotlib leaves out a label that starts with an underscore."""
    return format_label(f" {text}" if str(text).startswith("_") else text)


def name_rows(axes: Axes, names: Iterable[object]) -> None:
    """Names the positions 0, 1, ... from the top down."""
    labels = [format_label(name) for name in names]
    axes.set_yticks(range(len(labels)), labels, fontsize=9)
    axes.set_ylim(len(labels) - 0.4, -0.6)


def draw_band(axes: Axes, x: Array, quantiles: Array, colour: str = BLUE, label: str = "", inner: bool = True) -> None:
    """From quantiles (point, level)."""
    order = np.argsort(x)
    x, (low, lower, median, upper, high) = x[order], quantiles[order].T
    axes.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
    if inner:
        axes.fill_between(x, lower, upper, color=colour, alpha=0.25, linewidth=0)
    turn_count = (np.diff(median[1:]) * np.diff(median[:-1]) < 0).sum()  # thick lines would merge short cycles
    axes.plot(x, median, color=colour, linewidth=1.6 if turn_count < 40 else 0.6, label=label)


def draw_whiskers(
    axes: Axes, at: Array, quantiles: Array, colour: str = BLUE, label: str = "", across: bool = False
) -> None:
    """From quantiles (point, level): a thin line for 90%, a thick one for 50%, and a dot at the median."""
    low, lower, median, upper, high = quantiles.T
    lines, weight = axes.hlines if across else axes.vlines, float(np.clip(60 / max(len(at), 1), 0.4, 1))
    lines(at, low, high, color=colour, linewidth=1.2 * weight, alpha=0.4 + 0.5 * weight)
    lines(at, lower, upper, color=colour, linewidth=3.6 * weight, alpha=0.4 + 0.5 * weight)
    centre = (median, at) if across else (at, median)
    axes.plot(*centre, "o", color=colour, markerfacecolor="white", markersize=5 * weight**2, label=label)


def draw_dots(axes: Axes, x: Array, y: Array, colour: str = INK, label: str = "") -> None:
    size = float(np.clip(1500 / max(len(x), 1), 3, 16))
    axes.scatter(x, y, s=size, color=colour, alpha=0.7, linewidths=0, label=label, zorder=3, rasterized=len(x) > 5000)


def name_classes(axis: Axis, program: Program) -> None:
    """Ticks at whole numbers, under the target's labels if it has any."""
    if labels := program.labels.get(program.target_name):
        axis.set_ticks(range(len(labels.names)), [format_label(name) for name in labels.names])
    else:
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def draw_calibration_panel(axes: Axes, samples: Sequence[Array], title: str) -> None:
    """The fraction of targets under each predicted quantile. The samples are independent, but not the scores in one."""
    levels = np.linspace(0, 1, 101)
    fractions = np.stack([np.searchsorted(np.sort(scores), levels, "right") / len(scores) for scores in samples])
    if len(samples) > 1:
        error = np.sqrt(((fractions - levels) ** 2).mean(axis=0) / len(samples))
    else:
        error = np.sqrt(levels * (1 - levels) / len(samples[0]))
    half_width = special.ndtri(0.975) * error
    axes.fill_between(
        levels, levels - half_width, levels + half_width, color=GREY, alpha=0.3, lw=0, label="95% range if calibrated"
    )
    axes.plot(levels, fractions.mean(axis=0), color=BLUE, label="observed")
    axes.set(xlim=(0, 1), ylim=(0, 1))
    describe(axes, title, "predicted quantile", "share of targets below it")
