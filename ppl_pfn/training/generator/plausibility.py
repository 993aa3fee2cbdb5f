"""Whether simulated rows could pass for real data.

Only what inference is given is looked at. Redrawing on that leaves every posterior as it is, where a look at the true
latents or at the queries' targets would bias it.
"""

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array

MAX_MAGNITUDE = 1e10
MAX_COUNT = 1e6
MIN_MARGIN = 1e-12
MIN_RELATIVE_NOISE = 1e-10


def is_plausible(program: Program, observed: Rows, queries: Rows) -> bool:
    numbers = [values for rows in (observed, queries) for values in rows.inputs.values() if values.dtype.kind == "f"]
    if not all((np.abs(values) < MAX_MAGNITUDE).all() for values in (*numbers, observed.target)):
        return False
    target, support = observed.target, program.target.support
    if support.integer:
        return bool((np.abs(target) < MAX_COUNT).all())
    margin = np.minimum(target - support.low, support.high - target)
    if _may_have_point_masses(program):
        return not ((margin != 0) & (margin < MIN_MARGIN)).any()
    return bool((margin > MIN_MARGIN).all()) and not _is_noiseless(observed)


def _may_have_point_masses(program: Program) -> bool:
    draws = {node for node in program.nodes if node.op == "draw"}

    def is_fixed_or_whole(node: Node) -> bool:
        return node.support.integer or node.op == "constant"

    return any(
        node.op in ("max", "min", "floor") or (node.op == "where" and any(map(is_fixed_or_whole, node.args[1:])))
        for node in find_ancestors([program.target], known=draws)
    )


def _is_noiseless(observed: Rows) -> bool:
    """Whether continuous targets have ties, or are exactly linear in the inputs."""
    target = observed.target
    if len(np.unique(target)) < len(target):
        return True
    columns: list[Array] = [values for values in observed.inputs.values() if values.dtype.kind == "f"]
    design = np.vstack([np.ones(len(target)), *(v.reshape(-1, len(target)) for v in columns if len(target))]).T
    if len(target) <= design.shape[1]:
        return False
    design, target = design[: 2 * design.shape[1]], target[: 2 * design.shape[1]]  # twice as many rows as columns
    residuals = target - design @ np.linalg.lstsq(design, target)[0]
    return bool(np.abs(residuals).max() < MIN_RELATIVE_NOISE * np.abs(target).max())
