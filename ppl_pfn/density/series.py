"""Replaces the `lagged` leaves of a program by the op `recurrence`, which computes them from the earlier rows.

A missing value that a later row reads is a function of a standard normal latent, as every other latent is.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ppl_pfn.density.gaussian_process import Process
from ppl_pfn.density.recovery import find_hidden_draws, recover_draws
from ppl_pfn.density.recursion import Recurrence, Recursion, build_recursion
from ppl_pfn.density.states.derivation import derive_states
from ppl_pfn.density.states.finite import lag_finite_values
from ppl_pfn.density.states.model import StateModel
from ppl_pfn.density.states.row_graph import RowGraph, find_hidden_lags
from ppl_pfn.language.builder import Builder, get_fixed_size
from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.distributions.location_scale import LocationScale, Normal
from ppl_pfn.language.graph import Lag, Node, Shape, find_ancestors
from ppl_pfn.language.program import Program
from ppl_pfn.language.rewrite import rewrite
from ppl_pfn.language.support import BINARY


@dataclass(frozen=True)
class Gaps:
    """The missing values that fitted rows read. A `category` leaf with this attribute is a row's index among them."""

    positions: tuple[int, ...] = ()  # in the history, sorted
    columns: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Series:
    program: Program  # with its GPs written out, and its `lagged` leaves in place
    processes: list[Process]
    recursion: Recursion
    lagged_values: Mapping[Node, Node]  # the node that replaces each `lagged` leaf
    row_values: Mapping[Node, Node]  # the lagged names and the gaps' draws, from a row's columns and `lagged` leaves
    gaps: Gaps
    gap_latents: tuple[Node, ...]  # each (gap, *shape)
    states: StateModel | None  # of the `lagged` leaves that the columns do not determine; `recursion` has the others

    @property
    def lags(self) -> list[Lag]:
        return [leaf.attr for leaf in self.program.lag_leaves]

    @property
    def coupled_categories(self) -> frozenset[str]:
        """Those with effects that reach the rows of other levels, which the samplers must treat as dense."""
        return self.recursion.coupled_categories.union(self.states.coupled_categories if self.states else ())


def expand_series(program: Program, processes: list[Process], builder: Builder, gaps: Gaps) -> tuple[Program, Series]:
    """`program` has its GPs written out. The result shares its latents."""
    program = lag_finite_values(recover_draws(program, builder), builder)
    # Beside hidden states, a missing value is one more state, and needs no latent.
    hidden = find_hidden_lags(program, gaps.columns) if find_hidden_lags(program) else []
    if hidden and program.row_factor:
        problem = "a row with hidden states cannot have a factor, since their filters do not read it"
        raise program.source.make_error(program.row_factor.position, problem, "Draw each column from a distribution.")
    latent_gaps, observed = Gaps() if hidden else gaps, [n for n in program.lag_leaves if n.attr.name not in hidden]
    mapped, gap_latents = _read_columns(program, processes, builder, latent_gaps)
    recursion = build_recursion({leaf: mapped[program.lagged[leaf.attr.name]] for leaf in observed})
    history, outputs = builder.intern_node("history", attr=recursion), dict[Node, Node]()
    for is_varying in (False, True):
        if leaves := tuple(leaf for leaf in observed if (leaf in recursion.varying) == is_varying):
            builder.position, size = leaves[0].position, sum(get_fixed_size(leaf.shape) for leaf in leaves)
            arguments = [history, *(recursion.parameters if is_varying else ())]
            stacked = builder.intern_node("recurrence", arguments, Recurrence(recursion, leaves), (size,))
            indices = iter(range(size))
            outputs |= {leaf: _unstack(stacked, indices, leaf, leaf.shape, builder) for leaf in leaves}
    states, replaced = (
        derive_states(RowGraph(program, processes, outputs, builder), gaps.columns) if hidden else (None, {})
    )
    replaced |= outputs
    expanded = program.with_nodes(rewrite(builder, program.nodes, lambda node, copy: replaced.get(node, copy)))
    row_values = {node: mapped[node] for name, node in program.lagged.items() if name not in hidden}
    for column in (program.drawn_columns[name] for name in sorted(latent_gaps.columns)):
        row_values[column], is_imputed = mapped[column], mapped[column].args[0]
        is_imputed = builder.index(is_imputed, builder.constant(0)) if column.shape else is_imputed
        for draw in find_hidden_draws(column, {*program.drawn_columns.values()} - {column}):
            row_values.setdefault(draw, builder.apply("where", is_imputed, mapped[draw], math.nan))
    return expanded, Series(program, processes, recursion, outputs, row_values, gaps, gap_latents, states)


def _read_columns(
    program: Program, processes: list[Process], builder: Builder, gaps: Gaps
) -> tuple[dict[Node, Node], tuple[Node, ...]]:
    """Each node as a function of the row's columns, and the latents that stand for the draws of the gaps."""
    names = {node: name for name, node in program.drawn_columns.items()}
    residuals = {node for process in processes for node in process.residuals}
    complete = {node for node, name in names.items() if name not in gaps.columns}
    imputed = {*find_ancestors(names.keys() - complete, complete)} - complete
    is_gap, latents = builder.intern_node("is_gap", attr=gaps, support=BINARY), list[Node]()
    apply, zero, one = builder.apply, builder.constant(0), builder.constant(1)

    def impute_draw(draw: Node) -> Node:
        shape, name = (len(gaps.positions), *draw.shape), f"missing {draw.name}"
        latents.append(builder.draw("latent", FAMILIES["Normal"], [zero, one], shape, name))
        noise = builder.intern_node(
            "index", [latents[-1], builder.intern_node("category", attr=gaps)], shape=draw.shape
        )
        if not isinstance(draw.attr, LocationScale):
            return builder.intern_node("quantile", [is_gap, noise, *draw.args], draw.attr, draw.shape, draw.support)
        *shapes, loc, scale = draw.args  # outside of the op, the location keeps an autoregression affine
        if not isinstance(draw.attr, Normal):
            noise = builder.intern_node("quantile", [is_gap, noise, *shapes, zero, one], draw.attr, draw.shape)
        return apply("+", loc, apply("*", scale, noise))

    def read_column(node: Node, copy: Node) -> Node:
        if node in residuals:  # of a GP, which are 0 at the fitted rows
            return zero
        if node.op == "draw" and node in imputed:
            copy = impute_draw(copy)
        if node not in names:
            return copy
        if node is program.target:
            leaf = builder.intern_node("observed", support=node.support)
        else:
            leaf = builder.input(names[node], node.shape, node.support)
        return apply("where", apply("and", is_gap, apply("!=", leaf, leaf)), copy, leaf) if node in imputed else leaf

    return rewrite(builder, program.nodes, read_column), tuple(latents)


def _unstack(stacked: Node, indices: Iterator[int], leaf: Node, shape: Shape, builder: Builder) -> Node:
    """The next items of `stacked`, in `shape`."""
    if not shape:
        return builder.intern_node("index", [stacked, builder.constant(next(indices))], support=leaf.support)
    return builder.stack([_unstack(stacked, indices, leaf, shape[1:], builder) for _ in range(int(shape[0]))])
