"""Finds the drawn columns that rows lack."""

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.errors import LimitError
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array

MAX_PATTERNS = 64  # a prediction evaluates each for all queries


def find_missing_inputs(program: Program, rows: Rows) -> Array:
    """(drawn input, row), in the order of `program.drawn_inputs`."""
    masks = [np.isnan(np.atleast_2d(rows.inputs[name])[0]) for name in program.drawn_inputs]
    return np.array(masks, dtype=bool).reshape(len(masks), len(rows))


def group_by_pattern(program: Program, rows: Rows) -> dict[frozenset[str], Array]:
    """The indices of the rows, by the names of their missing inputs."""
    is_missing = find_missing_inputs(program, rows)
    if not is_missing.any():
        return {frozenset(): np.arange(len(rows))} if len(rows) else {}
    patterns, inverse = np.unique(is_missing, axis=1, return_inverse=True)
    if patterns.shape[1] > MAX_PATTERNS:
        raise LimitError(
            f"{rows.origin} has {patterns.shape[1]:,} different sets of missing columns; the limit is {MAX_PATTERNS}."
        )
    names = np.array(program.drawn_inputs)
    return {frozenset(names[mask].tolist()): np.flatnonzero(inverse == index) for index, mask in enumerate(patterns.T)}


def group_by_missing_columns(program: Program, rows: Rows) -> dict[frozenset[str], Array]:
    """As `group_by_pattern`, with the target as one more column."""
    groups, is_missing = {}, np.isnan(rows.target)
    for pattern, indices in group_by_pattern(program, rows).items():
        groups[pattern | {program.target_name}] = indices[is_missing[indices]]
        groups[pattern] = indices[~is_missing[indices]]
    return {pattern: indices for pattern, indices in groups.items() if len(indices)}
