"""Left-out rows that are their level's only one, so that only the prior informs that level's effects."""

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.wording import format_list


def find_singletons(program: Program, rows: Rows) -> dict[str, Array]:
    """(row,) masks, for each category that has effects and a level with exactly one row."""
    axes, masks = {axis for node in program.nodes if node.op == "latent" for axis in node.shape}, {}
    for name in filter(axes.__contains__, program.categories):
        _, indices, counts = np.unique(program.get_levels(name, rows.inputs), return_inverse=True, return_counts=True)
        if (counts == 1).any():
            masks[name] = counts[indices] == 1
    return masks


def build_row_notes(program: Program, rows: Rows) -> Array | None:
    """(row,) text for a table; None if no row has a note."""
    if not (masks := find_singletons(program, rows)):
        return None
    names = ([name for name, mask in masks.items() if mask[row]] for row in range(len(rows)))
    return np.array(
        [f"only row of its {' and '.join(columns)}: effect from the prior" * bool(columns) for columns in names]
    )


def describe_singletons(program: Program, rows: Rows) -> list[str]:
    return [
        f"{rows.origin}, {rows.unit}{'s' * int(mask.sum() > 1)} {format_list(rows.numbers[mask].tolist())}: no other "
        f"row has the same `{name}`, so with the row left out its effect comes from the prior. For a prediction that "
        "uses the row, give its inputs as a query."
        for name, mask in find_singletons(program, rows).items()
    ]
