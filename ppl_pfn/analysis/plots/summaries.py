"""A forest plot of latents, a comparison, and an explanation."""

import numpy as np
from matplotlib.figure import Figure

from ppl_pfn.analysis.comparison import Comparison
from ppl_pfn.analysis.explanation import Explanation
from ppl_pfn.analysis.latents import Latents
from ppl_pfn.analysis.plots.canvas import (
    BLUE,
    COLOURS,
    GREY,
    LEVELS,
    RED,
    create_figure,
    describe,
    draw_dots,
    draw_whiskers,
    format_label,
    format_legend_label,
    name_rows,
)
from ppl_pfn.analysis.queries import label_rows, select_evenly

MAX_LATENTS, MAX_ITEMS = 24, 30  # panels, and lines in one
MAX_EXPLAINED, MAX_BAR_COUNT = 4, 6


def draw_forest(latents: Latents) -> Figure:
    """Each latent has an axis of its own, since their units differ."""
    members: dict[str, list[int]] = {}
    for position, latent_name in enumerate(latents.latent_names):
        members.setdefault(latent_name, []).append(position)
    quantiles, groups = np.clip(latents.quantile(LEVELS), -1e100, 1e100), list(members.values())[:MAX_LATENTS]
    heights = [min(len(group), MAX_ITEMS) + 0.5 for group in groups]
    figure = Figure(figsize=(7, 0.5 + 0.2 * sum(heights) + 0.38 * len(groups)), layout="constrained")
    panels = figure.subplots(len(groups), squeeze=False, height_ratios=heights).ravel()
    for axes, group in zip(panels, groups, strict=True):
        shown = np.array(group)
        if len(shown) > MAX_ITEMS:
            shown = shown[np.argsort(quantiles[shown, 2])][select_evenly(len(shown), MAX_ITEMS)]
            axes.set_xlabel(f"{MAX_ITEMS} of {len(group):,}, from the least to the greatest", fontsize=9)
        draw_whiskers(axes, np.arange(len(shown)), quantiles[shown], across=True)
        if quantiles[shown].min() < 0 < quantiles[shown].max():
            axes.axvline(0, color=GREY, linewidth=0.8, zorder=0)
        name_rows(axes, [latents.names[position] for position in shown])
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(axis="y", length=0)
        axes.tick_params(axis="x", labelsize=8)
    some = f" of the first {MAX_LATENTS} latents" * (len(members) > MAX_LATENTS)
    title = f"{'Prior' if latents.is_prior else 'Posterior'}{some}: median, 50% and 90% intervals"
    panels[0].set_title(title, loc="left", fontsize=10.5)
    return figure


def draw_comparison(comparison: Comparison) -> Figure:
    figure, (left, right) = create_figure(2, size=(5.4, max(3.2, 0.35 * len(comparison.names))))
    finite = np.where(np.isfinite(comparison.difference), comparison.difference, np.nan)
    left.axvline(0, color=GREY, linewidth=0.8)
    left.errorbar(finite, np.arange(len(finite)), xerr=2 * comparison.difference_se, fmt="o", color=BLUE, capsize=3)
    name_rows(left, comparison.names)
    score, source = ("leave-one-out elpd", "data") if comparison.left_out else ("elpd on the test set", "test set")
    score = "leave-future-out elpd" if comparison.is_sequential and comparison.left_out else score
    score = score if comparison.group_indices is None else "leave-one-group-out elpd"
    describe(left, "Difference from the best, ± 2 standard errors", score)
    right.axhline(0, color=GREY, linewidth=0.8)
    for colour, name, gaps in zip(COLOURS, comparison.names[1:], comparison.gaps[1:], strict=False):
        draw_dots(right, comparison.rows.numbers, gaps, colour, format_legend_label(name))
    describe(right, "Row by row", f"{comparison.rows.unit} of the {source}", "log score, less that of the best")
    return figure


def draw_explanation(explanation: Explanation) -> Figure:
    queries, count = explanation.prediction.queries, min(len(explanation.prediction), MAX_EXPLAINED)
    kinds = {"input": "against the data's values", "row": "against leaving it out"}
    kinds = kinds if explanation.inputs else {"row": kinds["row"]}
    figure, panels = create_figure(len(kinds), count, size=(6, 2.6))
    labels = label_rows(explanation.prediction.program, queries.take(slice(count)))
    for query in range(count):
        contributions = explanation.list_contributions(query, MAX_BAR_COUNT)
        for axes, (kind, meaning) in zip(panels[query * len(kinds) :], kinds.items(), strict=False):
            bars = [bar for bar in contributions if bar.kind == kind]
            effects = np.nan_to_num([bar.effect for bar in bars])
            axes.barh(range(len(bars)), effects, 0.6, color=[BLUE if effect > 0 else RED for effect in effects])
            axes.axvline(0, color=GREY, linewidth=0.8)
            name_rows(axes, [f"{bar.name}{' = ' if kind == 'input' else ': '}{bar.values}" for bar in bars])
            axes.set_ylim(max(len(bars), 3) - 0.4, -0.6)
            axes.locator_params(axis="x", nbins=5)
            statistic_label = f"{format_label(explanation.statistics[query])} {explanation.values[query]:.4g}"
            title = f"{format_label(labels[query])}: {statistic_label}" * (axes is panels[query * len(kinds)])
            describe(axes, title, f"effect of each {kind}, {meaning}")
    return figure
