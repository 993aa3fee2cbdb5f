"""What a program demands of the values that are bound to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ppl_pfn.data.cells import Table
from ppl_pfn.data.censoring import find_indicator_column
from ppl_pfn.language.distributions.circular import VonMises
from ppl_pfn.language.distributions.discrete import TOTAL_COUNT
from ppl_pfn.language.graph import Node, find_alternatives, find_ancestors
from ppl_pfn.language.program import Program
from ppl_pfn.language.support import BINARY, COUNT, POSITIVE, Support
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.wording import format_list, quote


@dataclass(frozen=True, eq=False)
class BoundColumns:
    """The columns of one variable."""

    table: Table
    column_indices: Sequence[int]
    values: Array  # (item, row)

    def verify(self, is_invalid: Array, problem: str) -> None:
        """Reports the first row in which `is_invalid`, (item, row), holds."""
        if not is_invalid.any():
            return
        rows = np.flatnonzero(is_invalid.any(axis=0))
        row, item = int(rows[0]), int(is_invalid[:, rows[0]].argmax())
        value = self.values[item, row]
        subject = "the value" if np.isnan(value) else repr(float(value)).removesuffix(".0")
        others = f" The same goes for {len(rows) - 1:,} more of the {len(self.table):,} rows." if len(rows) > 1 else ""
        raise self.table.make_error(row, self.column_indices[item], f"{subject} {problem}{others}")

    def verify_within(self, support: Support, reason: str) -> None:
        outside = (self.values < support.low) | (self.values > support.high)
        if support.integer:
            outside |= self.values > np.floor(self.values)
        self.verify(outside, f"is not {support}, {reason}")


def verify_numbers(program: Program, columns: Mapping[str, BoundColumns]) -> None:
    """`columns` has the numeric inputs, and the target where it is given."""
    nodes = {**program.inputs, program.target_name: program.target}
    bound = {nodes[name]: name for name in columns}

    def locate_node(node: Node) -> str:
        return f"{program.source.name}:{node.position.line}"

    for name, column in columns.items():
        node = nodes[name]
        if node is find_indicator_column(program):
            column.verify_within(BINARY, "as a censoring indicator must be. For other codes, compare: `status == 2`.")
        elif program.weight and program.weight.op == "within" and node is program.weight.args[0]:
            column.verify_within(POSITIVE, f"as a weight must be ({locate_node(program.weight)}).")
        elif name in program.covariates:
            if node.support.finite:
                column.verify_within(
                    node.support, f"as `{name}` must be, since it bounds a hidden draw ({locate_node(node)})."
                )
        elif name == program.target_name or any(source.is_drawn for source in find_ancestors([node])):
            is_class = node.support.finite and node.support.low == 0 and node.support.high > 1
            hint = " Values count from 0." if is_class else ""
            hint += " Give angles in radians, and subtract 2 pi from those above pi." * isinstance(node.attr, VonMises)
            column.verify_within(node.support, f"as `{name}` must be ({locate_node(node)}).{hint}")

    for node in program.nodes:
        if node.op == "index" and node.args[1] in bound and isinstance(size := node.args[0].shape[0], int):
            name = bound[node.args[1]]
            columns[name].verify_within(
                Support(0, size - 1, integer=True),
                f"as an index must be ({locate_node(node)}). Count from 0, or declare `input {name}: category`.",
            )
        elif (trials := _get_total_count(node)) in bound:
            columns[bound[trials]].verify_within(COUNT, f"as a Binomial's total_count must be ({locate_node(node)}).")

    for node, name in bound.items():
        limits = {_get_total_count(branch) for branch in find_alternatives(node) if branch.support.high > 0}
        if len(limits) == 1 and (trials := limits.pop()) in bound:
            successes = columns[name]
            too_many = successes.values > columns[bound[trials]].values
            successes.verify(too_many, f"is more than the row's total count, `{bound[trials]}`.")
            if node.op == "draw" and node.attr.rank:
                is_wrong = np.abs(successes.values.sum(axis=0) - columns[bound[trials]].values) > 0
                successes.verify(is_wrong, f"and the rest of `{name}` do not sum to the row's `{bound[trials]}`.")


def get_compared_labels(program: Program, category: str) -> list[str]:
    return [
        node.attr[1] for node in program.nodes if node.op in ("is_level", "level_index") and node.attr[0] == category
    ]


def check_labels(table: Table, column_index: int, labels: Array, compared: Sequence[str], observed: bool) -> list[str]:
    """Notices of labels that look like typos. A query need not have every label that the program names."""
    present = list(dict.fromkeys(labels.tolist()))
    spellings: dict[str, list[str]] = {}
    for label in present:
        spellings.setdefault(label.casefold(), []).append(label)
    location = table.describe_column(column_index)
    notices = [
        f"{location}: {format_list(variants)} differ only in letter case, and count as separate levels."
        for variants in spellings.values()
        if len(variants) > 1 and not set(variants) <= set(compared)
    ][:3]
    for label in compared:
        variants = spellings.get(label.casefold(), [])
        if label in variants:
            continue
        if mismatches := [other for other in variants if other not in compared]:
            problem = f"the program compares with {quote(label)}, but the label is {quote(mismatches[0])}."
            raise table.make_error(
                int((labels == mismatches[0]).argmax()), column_index, f"{problem} Letter case matters."
            )
        if observed and present:
            notices.append(
                f"{location}: the program compares with {quote(label)}, which no row has. "
                f"The labels are {format_list(present)}."
            )
    return notices


def _get_total_count(node: Node) -> Node | None:
    if node.op != "draw" or TOTAL_COUNT not in node.attr.parameters:
        return None
    total = node.args[node.attr.parameters.index(TOTAL_COUNT)]
    return total.args[0] if total.op == "within" else total
