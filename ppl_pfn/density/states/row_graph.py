"""The row of a program with hidden states, as a function of its columns and of the states before it."""

from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import replace

from ppl_pfn.density.gaussian_process import Process
from ppl_pfn.density.recovery import find_hidden_draws
from ppl_pfn.errors import ProgramError
from ppl_pfn.language.builder import Builder
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants
from ppl_pfn.language.program import Program
from ppl_pfn.language.rewrite import rewrite


class UnsupportedGapError(Exception):
    """The missing values of `column` cannot be integrated out together with the hidden states."""

    def __init__(self, column: str, reason: str) -> None:
        super().__init__(f"`{column}` is missing, and {reason}. Fill it in, or start the data after this row.")
        self.column = column


def find_hidden_lags(program: Program, imputed: Collection[str] = ()) -> list[str]:
    """The lagged names that the columns do not determine, after `recover_draws`. `imputed` columns have gaps."""
    columns = {node for name, node in program.drawn_columns.items() if name not in imputed}
    graphs = {name: find_ancestors([value], columns) for name, value in program.lagged.items()}
    hidden, count = {name for name, value in program.lagged.items() if find_hidden_draws(value, columns)}, 0
    while count != (count := len(hidden)):
        hidden |= {
            name for name, graph in graphs.items() if any(n.op == "lagged" and n.attr.name in hidden for n in graph)
        }
    return [name for name in program.lagged if name in hidden]


class RowGraph:
    """`program` has its `lagged` leaves in place, and `observed` gives the values of those that are not hidden."""

    def __init__(
        self, program: Program, processes: list[Process], observed: Mapping[Node, Node], builder: Builder
    ) -> None:
        self.program, self.processes, self.observed, self.builder = program, processes, observed, builder
        self.leaves = [leaf for leaf in program.lag_leaves if leaf not in observed]
        self.names = list(dict.fromkeys(leaf.attr.name for leaf in self.leaves))
        self.columns = {node: name for name, node in program.drawn_columns.items()}
        self.values = [program.lagged[name] for name in self.names]
        self.draws = self.find_draws(self.values)

    def find_draws(self, values: Iterable[Node]) -> list[Node]:
        """The row draws that `values` depend on, other than through columns."""
        return [node for node in find_ancestors(values, self.columns) if node.op == "draw" and node not in self.columns]

    def find_dependent(self, draws: Iterable[Node]) -> set[Node]:
        """The nodes that depend on the earlier states or on `draws`, other than through columns."""
        return find_descendants(
            (node for node in self.program.nodes if node not in self.columns), [*self.leaves, *draws]
        )

    def find_cut(self, upper: Collection[Node]) -> list[Node]:
        """Those of `upper` that the columns read directly."""
        read = find_ancestors([arg for column in self.columns for arg in column.args], {*upper, *self.columns})
        return [node for node in read if node in upper]

    def find_columns(self, roots: Iterable[Node], known: Container[Node] = ()) -> frozenset[str]:
        """The drawn columns that `roots` are computed from, other than through `known`."""
        return frozenset(self.columns[node] for node in find_ancestors(roots, known) if node in self.columns)

    def verify_imputed(self, imputed: Collection[str], readers: Iterable[Node], predictors: Collection[Node]) -> None:
        """The filter's draw of a missing value is not the one that the columns `readers` would be given."""
        for reader in readers:
            for name in sorted(self.find_columns(reader.args, {*self.columns, *predictors}).intersection(imputed)):
                raise UnsupportedGapError(name, f"both the hidden states and `{self.columns[reader]}` read it")

    def read_columns(
        self, leaf_values: Mapping[Node, Node], imputed: Collection[str] = ()
    ) -> tuple[dict[Node, Node], dict[Node, Node]]:
        """The graph with leaves for the columns, and for each column its leaf's own distribution in that graph.

        An `imputed` column is drawn where it is missing.
        """
        builder, modelled = self.builder, dict[Node, Node]()
        replaced = {node: builder.constant(0) for process in self.processes for node in process.residuals}
        replaced |= {**self.observed, **leaf_values}

        def read_column(node: Node, copy: Node) -> Node:
            if node not in self.columns:
                return replaced.get(node, copy)
            modelled[node], leaf = copy, self.get_column_leaf(node)
            if self.columns[node] not in imputed:
                return leaf
            return builder.apply("where", builder.apply("!=", leaf, leaf), copy, leaf)

        return rewrite(builder, self.program.nodes, read_column), modelled

    def get_column_leaf(self, column: Node) -> Node:
        if column is self.program.target:
            return self.builder.intern_node("observed", support=column.support)
        return self.builder.input(self.columns[column], column.shape, column.support)

    def derive_observation(self, predictors: Mapping[Node, Node]) -> Program:
        """The program in which the keys of `predictors` have its values, and which reads no state."""
        replaced = {**self.observed, **predictors}
        mapped = rewrite(self.builder, self.program.nodes, lambda node, copy: replaced.get(node, copy))
        return replace(self.program.with_nodes(mapped), latents={}, lagged={}, selected=None, prior_factor=None)

    def create_error(self, problem: str, remedy: str, node: Node | None = None) -> ProgramError:
        return self.program.source.make_error((node or self.leaves[0]).position, problem, remedy)
