"""The graph that gives each lagged name from a row's columns, the latents and the lagged values, and its stages."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from ppl_pfn.density.expectation import is_affine
from ppl_pfn.language.graph import Lag, Node, find_ancestors, find_descendants

_ROW_LEAVES = ("input", "observed", "category", "is_level", "lagged", "has_previous", "is_gap", "anchors")


@dataclass(frozen=True, eq=False)
class Stage:
    """Values that read each other's past, or one value that reads only the past of earlier stages."""

    values: tuple[Node, ...]
    feedback: tuple[Node, ...]  # the `lagged` leaves of `values` that these depend on
    leaves: tuple[Node, ...]  # all `lagged` leaves of `values`
    upstream: list[Node]  # the ordered ancestors of `values` that do not depend on `feedback`
    inner: list[Node]  # those that do, without the leaves themselves
    is_affine: bool  # in `feedback`
    is_static: bool  # whether no latent changes it

    @cached_property
    def frontier(self) -> list[Node]:
        """What `inner` reads of `upstream`."""
        return [*({arg for node in self.inner for arg in node.args} - {*self.inner, *self.feedback})]


@dataclass(frozen=True, eq=False)
class Recursion:
    sources: Mapping[Node, Node]  # the value that each `lagged` leaf reads
    parameters: tuple[Node, ...]  # the nodes of the program, free of the row, through which the latents act
    nodes: list[Node]  # ordered, down to `parameters`
    stages: tuple[Stage, ...]  # each reads only earlier ones
    varying: frozenset[Node]  # the nodes that depend on `parameters`, also through earlier rows

    @cached_property
    def lags(self) -> list[Lag]:
        return [leaf.attr for leaf in self.sources]

    @cached_property
    def inner_leaves(self) -> frozenset[Node]:
        """The `lagged` leaves that a lagged value depends on."""
        return frozenset(self.sources.keys() & self.nodes)

    @cached_property
    def varying_row_nodes(self) -> list[Node]:
        return [node for node in self.nodes if node in self.varying and node not in self.parameters]

    @cached_property
    def coupled_categories(self) -> frozenset[str]:
        """Those with effects that reach the rows of other levels, which the samplers must treat as dense."""
        axes = {axis for node in self.parameters for axis in node.shape if isinstance(axis, str)}
        panels = {leaf.attr.by for leaf in self.sources if leaf in self.varying}
        return frozenset(axis for axis in axes if panels != {axis})

    @cached_property
    def has_nonlinear_feedback(self) -> bool:
        return any(not stage.is_static and not stage.is_affine for stage in self.stages)

    def is_affine_in(self, parameters: Collection[Node]) -> bool:
        """Whether every lagged value is. A GP's weights are left out, since its exact form reads one row at a time."""
        sources, count = {*parameters}, 0
        while count != (count := len(sources)):
            dependent = find_descendants(self.nodes, sources)
            sources |= {leaf for leaf, value in self.sources.items() if value in dependent}
        return is_affine(self.nodes, sources) and not any(node.op == "anchors" for node in self.nodes)


@dataclass(frozen=True, eq=False)
class Recurrence:
    """The attribute of the op `recurrence`, whose value holds the items of `leaves` in order."""

    recursion: Recursion
    leaves: tuple[Node, ...]


def build_recursion(sources: Mapping[Node, Node]) -> Recursion:
    """`sources` holds every `lagged` leaf, and its values hold no row draw."""
    roots = [*dict.fromkeys(sources.values())]
    graph = find_ancestors(roots)
    by_row = find_descendants(graph, [node for node in graph if node.op in _ROW_LEAVES])
    latent_level = find_descendants(graph, [node for node in graph if node.op == "latent"]) - by_row
    nodes = find_ancestors(roots, latent_level)
    parameters = tuple(node for node in nodes if node in latent_level)

    graphs = {root: find_ancestors([root], latent_level) for root in roots}
    reached = {root: {sources[node] for node in graph if node in sources} for root, graph in graphs.items()}
    for middle in roots:  # the transitive closure
        for root in roots:
            if middle in reached[root]:
                reached[root] |= reached[middle]
    dynamic = {
        root
        for root in roots
        if any(latent_level.intersection(graphs[reached_root]) for reached_root in {root, *reached[root]})
    }
    components = dict.fromkeys(
        tuple(other for other in roots if other is root or (other in reached[root] and root in reached[other]))
        for root in sorted(roots, key=lambda root: len({root, *reached[root]}))
    )
    stages = []
    for values in components:
        stage_graph = find_ancestors(values, latent_level)
        leaves = tuple(leaf for leaf, value in sources.items() if value in values)
        feedback = tuple(leaf for leaf in leaves if leaf in stage_graph)
        dependent = find_descendants(stage_graph, feedback)
        upstream = [node for node in stage_graph if node not in dependent]
        inner = [node for node in stage_graph if node in dependent and node not in feedback]
        stages.append(
            Stage(values, feedback, leaves, upstream, inner, is_affine(stage_graph, feedback), values[0] not in dynamic)
        )
    varying = find_descendants(nodes, [*parameters, *(leaf for leaf, value in sources.items() if value in dynamic)])
    return Recursion(sources, parameters, nodes, tuple(stages), frozenset(varying))
