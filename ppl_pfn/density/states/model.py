"""What a filter needs of a program with hidden states."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ppl_pfn.density.gaussian_process import Process
from ppl_pfn.language.builder import Builder, get_fixed_size
from ppl_pfn.language.graph import Lag, Node, Shape, find_ancestors, find_descendants, is_affine_op
from ppl_pfn.language.program import Program
from ppl_pfn.language.support import REAL, Support

type Method = Literal["forward", "kalman", "approximate"]


@dataclass(frozen=True, eq=False)
class StateModel:
    """But for `observation`, its graph reads the columns from leaves."""

    method: Method
    sources: Mapping[Node, Node]  # the value that each hidden `lagged` leaf reads
    draws: tuple[Node, ...]  # the row draws behind `sources` and `predictors`
    predictors: tuple[Node, ...]
    recorded: Mapping[Node, Node]  # by the node of `Series.program`: the values that a smoother returns
    processes: list[Process]
    read_columns: frozenset[str]  # the drawn columns that the sources, the predictors or other lagged names depend on
    observation: Program | None = None  # the row, with `placeholders` for `predictors`; the Kalman filter needs none
    placeholders: tuple[Node, ...] = ()
    log_transition: Node | None = None  # of `draws`, for the forward algorithm
    measurements: tuple[tuple[Node, Node], ...] = ()  # for the Kalman filter: each predictor's target and scale

    @cached_property
    def lags(self) -> list[Lag]:
        return [leaf.attr for leaf in self.sources]

    @cached_property
    def transition_nodes(self) -> list[Node]:
        """The ordered nodes that depend on a state, up to the predictors, without the `lagged` leaves."""
        roots = [
            *self.sources.values(),
            *self.predictors,
            *self.recorded.values(),
            *filter(None, [self.log_transition]),
        ]
        nodes = find_ancestors(roots)
        dependent = find_descendants(nodes, [*self.sources, *self.draws])
        return [node for node in nodes if node in dependent and node not in self.sources]

    @cached_property
    def transition_inputs(self) -> list[Node]:
        """What the transition reads that depends on no state."""
        read = {arg for node in self.transition_nodes for arg in node.args}
        read |= {*self.sources.values(), *self.predictors, *self.recorded.values()}
        return sorted(read - {*self.transition_nodes, *self.sources}, key=lambda node: node.order)

    @cached_property
    def nodes(self) -> list[Node]:
        """All that a filter evaluates, or derives its observation from."""
        roots = [*self.transition_nodes, *self.transition_inputs, *(n for pair in self.measurements for n in pair)]
        return find_ancestors([*roots, *(self.observation.nodes if self.observation else ())])

    @cached_property
    def parameters(self) -> tuple[Node, ...]:
        """The latents of `nodes`, but for those that make up the residuals of a GP."""
        fresh = {node for process in self.processes for node in process.fresh}
        return tuple(node for node in self.nodes if node.op == "latent" and node not in fresh)

    @cached_property
    def row_nodes(self) -> set[Node]:
        """Those that can differ between rows."""
        leaves = [node for node in self.nodes if node.op == "draw" or not (node.args or node.op == "constant")]
        return find_descendants(self.nodes, leaves)

    @cached_property
    def regression_nodes(self) -> list[Node]:
        """Those that depend on a latent and on a row, but on no state."""
        nodes = self.nodes
        random = find_descendants(nodes, [node for node in nodes if node.op in ("draw", "lagged", "state")])
        varying = find_descendants(nodes, self.parameters)
        return [node for node in nodes if node in varying and node in self.row_nodes and node not in random]

    @cached_property
    def coupled_categories(self) -> frozenset[str]:
        """Those with effects that reach the rows of other levels."""
        axes = {axis for node in self.parameters for axis in node.shape if isinstance(axis, str)}
        return frozenset(axis for axis in axes if {lag.by for lag in self.lags} != {axis})

    @cached_property
    def is_affine(self) -> bool:
        """Whether the sources and the predictors are affine in the earlier states and in standard normal noise."""
        return is_gaussian_affine(self.transition_nodes, [*self.sources.values(), *self.predictors], self.sources)

    @cached_property
    def predictor_count(self) -> int:
        return count_items(self.predictors)

    def has_means_affine_in(self, latents: Sequence[Node]) -> bool:
        """Whether `latents` only add to the locations of a Kalman filter's states and columns."""
        if self.method != "kalman" or self.processes:
            return False
        roots, leaves = [*self.sources.values(), *self.predictors], {*self.sources, *latents}
        nodes = [node for node in self.nodes if node not in self.parameters]
        dependent = find_descendants(nodes, [*leaves, *self.draws])
        return is_gaussian_affine(dependent, roots, leaves) and all(
            scale not in dependent for _, scale in self.measurements
        )

    def build_filter_node(self, size: int, builder: Builder) -> Node:
        return builder.intern_node(
            "filter_states", [builder.intern_node("state_history", attr=self), *self.parameters], self, (size,)
        )


def is_filtered_scale(node: Node) -> bool:
    """Whether it is a column's sd in the value of a Kalman filter."""
    if node.op != "index" or node.args[0].op != "filter_states":
        return False
    return bool(node.args[0].attr.method == "kalman" and node.args[1].attr >= node.args[0].attr.predictor_count)


def count_items(nodes: Sequence[Node]) -> int:
    return sum(get_fixed_size(node.shape) for node in nodes)


def is_affine_step(node: Node, positions: list[int]) -> bool:
    """Whether `node` is affine in its arguments at `positions`; a draw, in its standard normal noise too."""
    if node.op == "draw":
        return type(node.attr).__name__ in ("Normal", "MultivariateNormal") and positions in ([], [0])
    return is_affine_op(node, positions)


def is_gaussian_affine(dependent: Collection[Node], roots: Sequence[Node], leaves: Collection[Node]) -> bool:
    """`dependent` holds the nodes that depend on `leaves` or on a draw."""
    random = {*dependent, *leaves}
    return all(
        is_affine_step(node, [index for index, arg in enumerate(node.args) if arg in random])
        for node in random.intersection(find_ancestors(roots)).difference(leaves)
    )


def assemble(items: Iterator[Node], shape: Shape, builder: Builder) -> Node:
    """The next scalars of `items`, in `shape`."""
    return builder.stack([assemble(items, shape[1:], builder) for _ in range(int(shape[0]))]) if shape else next(items)


def iterate_items(vector: Node, builder: Builder, support: Support = REAL, start: int = 0) -> Iterator[Node]:
    for index in range(start, int(vector.shape[0])):
        yield builder.intern_node("index", [vector, builder.constant(index)], support=support)
