"""Finds the missing values of a series that later rows read, and refuses those that cannot be drawn forwards."""

from collections.abc import Collection, Iterable

import numpy as np

from ppl_pfn.data.history import get_positions
from ppl_pfn.data.missing import group_by_missing_columns
from ppl_pfn.data.rows import Rows
from ppl_pfn.density.recovery import find_hidden_draws
from ppl_pfn.density.series import Gaps
from ppl_pfn.errors import DataError
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.language.program import Program
from ppl_pfn.language.source import format_names


def find_unknown_draws(program: Program, values: Iterable[Node], missing: Collection[str]) -> set[Node]:
    """The row draws that `values` need in a row that lacks the columns `missing`."""
    given = {node for name, node in program.drawn_columns.items() if name not in missing}
    return {draw for value in values for draw in find_hidden_draws(value, given)}


def find_informing_columns(program: Program, draws: set[Node], missing: Collection[str]) -> list[str]:
    """The columns, other than `missing`, whose values say something of `draws`."""
    columns = program.drawn_columns.items()
    return [n for n, node in columns if n not in missing and draws & find_unknown_draws(program, [node], {*missing, n})]


def find_gaps(program: Program, earlier: Rows) -> Gaps:
    """`earlier` holds the rows that later ones read, and `program` has its `lagged` leaves in place."""
    positions, columns = [np.zeros(0, dtype=int)], set[str]()
    for missing, indices in group_by_missing_columns(program, earlier).items():
        if not (draws := find_unknown_draws(program, program.lagged.values(), missing)):
            continue
        read = {name for name in missing if draws & find_unknown_draws(program, [program.drawn_columns[name]], missing)}
        if program.row_factor and draws & find_unknown_draws(program, [program.row_factor], missing):
            raise DataError(
                f"{earlier.locate(indices[0])}: a later row reads a value that this row lacks, and `factor` weighs the "
                "draws behind that value, so it cannot be simulated. Fill it in, or forecast one step at a time."
            )
        if informing := find_informing_columns(program, draws, missing):
            upstream = find_ancestors(program.lagged.values())
            name = min(read, key=lambda name: (program.drawn_columns[name] not in upstream, name), default="a draw")
            raise DataError(
                f"{earlier.locate(indices[0])}: `{name}` is missing, a later row reads it through `previous`, and this "
                f"row has {format_names(informing)}, which depends on the same draws. Fill in `{name}`, or leave "
                f"{format_names(informing)} empty too."
            )
        positions.append(get_positions(earlier)[indices])
        columns |= read
    return Gaps(tuple(np.sort(np.concatenate(positions)).tolist()), frozenset(columns))
