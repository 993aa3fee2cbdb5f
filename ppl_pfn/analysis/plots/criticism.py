"""A posterior predictive check, and the sensitivity of the latents."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppl_pfn.analysis.plots import canvas
from ppl_pfn.analysis.plots.canvas import BLUE, GREY, INK, LEVELS, RED, create_figure, describe, format_label, name_rows
from ppl_pfn.analysis.predictive_check import PredictiveCheck
from ppl_pfn.analysis.queries import select_evenly
from ppl_pfn.analysis.sensitivity import SENSITIVITY_THRESHOLD, Sensitivity
from ppl_pfn.numerics.arrays import Array

MAX_REPLICATES, MAX_POINTS, MAX_PANELS, MAX_LINES = 40, 400, 12, 30
MAX_BAR_VALUES = 25


def draw_predictive_check(check: PredictiveCheck) -> Figure:
    """The targets' distribution, and then a panel for each statistic."""
    names = [*dict.fromkeys(check.names)][: MAX_PANELS - 1]
    column_count = min(len(names) + 1, 3)
    height = max(2.7, 0.2 * min(len({*check.groups}), MAX_LINES) + 1)
    figure, panels = create_figure(column_count, -(-(len(names) + 1) // column_count), size=(3.7, height))
    _draw_distribution(panels[0], check)
    for axes, name in zip(panels[1:], names, strict=False):
        indices = np.flatnonzero(np.array(check.names) == name)
        _draw_groups(axes, check, indices) if check.group else _draw_statistic(axes, check, int(indices[0]))
    for axes in panels[len(names) + 1 :]:
        axes.remove()
    return figure


def _draw_distribution(axes: Axes, check: PredictiveCheck) -> None:
    targets, name = check.targets, check.program.target_name
    if check.program.target.support.integer and np.ptp(targets) < MAX_BAR_VALUES:
        support = check.program.target.support
        values = np.arange(max(targets.min() - 2, support.low), min(targets.max() + 2, support.high) + 1)
        fractions = np.stack([(check.replicates == value).mean(axis=1) for value in values])
        axes.bar(values, [(targets == value).mean() for value in values], color=GREY, alpha=0.6, label="data")
        canvas.draw_whiskers(axes, values, np.quantile(fractions, LEVELS, axis=1).T, label="replicated")
        canvas.name_classes(axes.xaxis, check.program)
        describe(axes, "Distribution", name, "fraction of rows")
        return
    ranks = select_evenly(len(targets), MAX_POINTS)
    fractions = (ranks + 1) / len(targets)
    for index, replicate in enumerate(check.replicates[:MAX_REPLICATES]):
        values, label = np.sort(replicate)[ranks].clip(-1e100, 1e100), "replicated" * (not index)
        axes.step(values, fractions, where="post", color=BLUE, linewidth=0.6, alpha=0.35, label=label)
    axes.step(np.sort(targets)[ranks], fractions, where="post", color=INK, linewidth=1.6, label="data")
    if margin := 0.3 * np.ptp(targets):  # a heavy tail would squeeze the data
        left, right = axes.get_xlim()
        axes.set_xlim(max(left, targets.min() - margin), min(right, targets.max() + margin))
    describe(axes, "Distribution", name, "fraction of rows at or below")


def _draw_statistic(axes: Axes, check: PredictiveCheck, index: int) -> None:
    values, observed = check.replicated[:, index], np.median(check.observed[:, index])
    if len(values := values[np.abs(values) < 1e100]):
        values = values.clip(*np.quantile(values, [0.005, 0.995]))
        distinct = np.unique(values)
        if np.ptp(distinct) > 1e-9 * np.abs(distinct).max():
            step = np.diff(distinct).min()  # bins hold equally many values of a discrete statistic
            step *= np.ceil(np.ptp(distinct) / step / 30)
            edges = np.arange(distinct[0] - np.diff(distinct).min() / 2, distinct[-1] + step, step)
            axes.hist(values, edges.tolist(), color=BLUE, alpha=0.45)
        else:
            axes.axvline(distinct[0], color=BLUE, alpha=0.45, linewidth=10)
    axes.axvline(observed, color=RED if check.is_extreme[index] else INK, linewidth=2)
    axes.set_yticks([])
    axes.locator_params(axis="x", nbins=5)
    axes.spines["left"].set_visible(False)
    describe(
        axes, f"{format_label(check.names[index])}: p = {check.p_values[index]:.3f}", "replicated; the line is the data"
    )


def _draw_groups(axes: Axes, check: PredictiveCheck, indices: Array) -> None:
    extremity = np.abs(check.p_values[indices] - 0.5)
    order = np.argsort(-extremity, kind="stable")
    shown = indices[order[:MAX_LINES]]
    shown.sort()
    quantiles, positions = np.quantile(check.replicated[:, shown], LEVELS, axis=0).T, np.arange(len(shown))
    canvas.draw_whiskers(axes, positions, quantiles, across=True)
    colours = np.where(check.is_extreme[shown], RED, INK).tolist()
    axes.scatter(np.median(check.observed[:, shown], axis=0), positions, marker="x", color=colours, zorder=4)
    name_rows(axes, [check.groups[index] for index in shown])
    subset = f", {len(shown)} most extreme" * (len(shown) < len(indices))
    describe(axes, format_label(check.names[indices[0]]) + subset, "replicated; the cross is the data")


def draw_sensitivity(sensitivity: Sensitivity) -> Figure:
    shown = np.sort(np.argsort(-sensitivity.prior, kind="stable")[:MAX_LINES])
    figure, [axes] = create_figure(size=(7, 1.6 + 0.28 * len(shown)))
    positions = np.arange(len(shown))
    axes.barh(positions - 0.18, sensitivity.prior[shown], 0.36, color=RED, label="to the priors")
    axes.barh(positions + 0.18, sensitivity.likelihood[shown], 0.36, color=BLUE, label="to the likelihood")
    axes.axvline(SENSITIVITY_THRESHOLD, color=INK, linestyle="--", linewidth=1, label="threshold")
    name_rows(axes, [sensitivity.names[index] for index in shown])
    subset = f": the {len(shown)} of {len(sensitivity.names):,} most sensitive to the priors"
    describe(axes, "Sensitivity" + subset * (len(shown) < len(sensitivity.names)), "distance per doubling of the power")
    axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure
