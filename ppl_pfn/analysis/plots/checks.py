"""One panel for each test of the command `check`."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ppl_pfn.analysis.checks.report import Report
from ppl_pfn.analysis.plots.canvas import BLUE, GREY, RED, create_figure, describe, draw_calibration_panel, draw_dots
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.printable import make_printable

MIN_DIVERGENCE = 1e-6


def report_figure(report: Report) -> Figure:
    figure, panels = create_figure(3, size=(4.3, 3.9))
    names = ("Beside NUTS", "Calibration on simulated data", "Martingale test")
    titles = [f"{name}: {part.outcome}" for name, part in zip(names, report.parts.values(), strict=True)]
    if report.nuts.divergences is not None:
        _draw_divergences(panels[0], report, report.nuts.divergences, titles[0])
    if report.calibration.scores:
        draw_calibration_panel(panels[1], report.calibration.scores, titles[1])
    if report.martingale.drifts is not None:
        _draw_drifts(panels[2], report.martingale.drifts, titles[2])
    for axes, title, part in zip(panels, titles, report.parts.values(), strict=True):
        if not axes.has_data():
            reason = textwrap.fill(make_printable(part.detail), 40)
            axes.text(0, 0.9, reason, va="top", color=GREY, parse_math=False, transform=axes.transAxes)
            describe(axes, title)
            axes.set_axis_off()
    return figure


def _draw_divergences(axes: Axes, report: Report, divergences: Array, title: str) -> None:
    queries = report.prediction.queries
    draw_dots(axes, queries.numbers, np.maximum(divergences, MIN_DIVERGENCE), BLUE)
    if report.nuts.outcome != "skipped":
        axes.axhline(report.nuts.threshold, color=RED, linestyle="--", linewidth=1, label="limit")
    axes.set_yscale("log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    describe(axes, title, f"{queries.unit} of the query", "KL divergence, in nats")


def _draw_drifts(axes: Axes, drifts: Array, title: str) -> None:
    """Of the query and the level that move most."""
    paths = drifts.reshape(*drifts.shape[:2], -1)
    paths = paths[..., np.argmax(paths[:, -1].std(axis=0))]
    lines = axes.plot(paths.T, color=GREY, linewidth=0.7, alpha=0.7)
    lines[0].set_label("each path")
    axes.plot(paths.mean(axis=0), color=BLUE, linewidth=2.4, label="their mean")
    axes.set_xticks(range(paths.shape[1]))
    describe(axes, title, "rows drawn from the predictor and added", "change of a predicted probability")
