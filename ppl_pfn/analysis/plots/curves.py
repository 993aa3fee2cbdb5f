"""Predictions along an axis, on a grid that is refined wherever straight segments would misdraw them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ppl_pfn.analysis.plots.axis import Axis
from ppl_pfn.analysis.plots.canvas import LEVELS
from ppl_pfn.data.rows import Rows
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.numerics.arrays import Array

INITIAL_POINT_COUNT, MAX_POINT_COUNT = 64, 4000
# The interpolation error that is tolerated, as fractions of the plot's height and of the band's local width.
HEIGHT_TOLERANCE, WIDTH_TOLERANCE = 0.01, 0.03
MIN_SEGMENT_FRACTION = 2e-4  # of the axis: under a pixel
GOLDEN_RATIO = (1 + 5**0.5) / 2

type Predictor = Callable[[Rows], Prediction]


@dataclass(frozen=True, eq=False)
class Curve:
    group_value: object
    positions: Array  # (point,), increasing
    values: Array  # (point, quantile level), or (point, class)


def compute_curves(predict: Predictor, rows: Rows, axis: Axis) -> dict[str, Curve]:
    """One for each group, by its label, over the range that the group has in `rows`."""

    def evaluate(group_value: object, positions: Array) -> Array:
        prediction = predict(axis.build_rows(rows, positions, group_value))
        return prediction.quantile(LEVELS) if prediction.classes is None else prediction.probabilities

    curves, support = {}, axis.program.target.support
    is_partition = is_partitioned(rows, axis)
    for label, value in axis.select_groups(rows).items():
        if axis.levels is not None:
            positions = np.arange(len(axis.levels))
            curves[label] = Curve(value, positions, evaluate(value, positions))
            continue
        x, members = axis.get_positions(rows), axis.find_members(rows, value)
        x = x[members] if is_partition and len(np.unique(x[members])) > 1 else x
        curves[label] = Curve(value, *refine_grid(partial(evaluate, value), x[np.isfinite(x)], support.integer))
    return curves


def is_partitioned(rows: Rows, axis: Axis) -> bool:
    """Whether every row belongs to one of the groups that get a colour."""
    return bool(np.any([axis.find_members(rows, value) for value in axis.select_groups(rows).values()], axis=0).all())


def refine_grid(evaluate: Callable[[Array], Array], x: Array, is_discrete: bool) -> tuple[Array, Array]:
    """Positions over the range of `x`, and their values (point, series). They are integers if all of `x` are."""
    is_integer = (x == x.round()).all()

    def snap(positions: Array) -> Array:
        return positions.round() if is_integer else positions

    # Uneven steps, since even ones alias a period that divides them.
    steps = np.arange(INITIAL_POINT_COUNT) + 0.6 * (np.arange(INITIAL_POINT_COUNT) * GOLDEN_RATIO % 1)
    positions = np.unique(snap(np.interp(steps, steps[[0, -1]], [x.min(), x.max()])))
    values = evaluate(positions)
    is_pending = np.ones(len(positions), dtype=bool)  # of the segment that starts at each position
    while True:
        midpoints, widths = snap(positions[:-1] + np.diff(positions) * 0.47), np.diff(positions)
        is_divisible = (midpoints > positions[:-1]) & (widths > MIN_SEGMENT_FRACTION * np.ptp(x))
        starts = np.flatnonzero(is_pending[:-1] & is_divisible)
        if not len(starts) or len(positions) + len(starts) > MAX_POINT_COUNT:
            return positions, values
        added, fractions = evaluate(midpoints[starts]), ((midpoints - positions[:-1]) / widths)[starts, None]
        errors = np.abs(added - (1 - fractions) * values[starts] - fractions * values[starts + 1]).max(axis=1)
        tolerance = np.maximum(HEIGHT_TOLERANCE * np.ptp(values), WIDTH_TOLERANCE * np.ptp(added, axis=1))
        # The quantiles of a count are steps of 1.
        is_rough = errors > np.maximum(tolerance, is_discrete and (added == added.round()).all())
        # A midpoint may lie on the chord by chance, so a rough neighbour counts too.
        is_rough = np.convolve(is_rough, np.ones(3))[1:-1] > 0
        is_pending[:], is_pending[starts] = False, is_rough
        positions = np.insert(positions, starts + 1, midpoints[starts])
        values = np.insert(values, starts + 1, added, axis=0)
        is_pending = np.insert(is_pending, starts + 1, is_rough)
