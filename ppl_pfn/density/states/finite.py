"""Finite hidden states, as of a hidden Markov model."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from ppl_pfn.density.recovery import find_hidden_draws
from ppl_pfn.density.states.model import StateModel, assemble, count_items
from ppl_pfn.density.states.row_graph import RowGraph, find_hidden_lags
from ppl_pfn.language.builder import Builder, get_fixed_size
from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants
from ppl_pfn.language.program import Program
from ppl_pfn.language.rewrite import rewrite
from ppl_pfn.language.support import Support

MAX_STATE_COUNT = 256  # combinations of the values that later rows read
MAX_TRANSITION_COUNT = 4096  # states, times the combinations of a row's draws
_ROW_LEAVES = ("input", "category", "is_level", "lagged", "has_previous")


def list_values(nodes: Sequence[Node]) -> list[range]:
    """The values that each scalar of the finite `nodes` can take."""
    ranges = [range(int(node.support.low), int(node.support.high) + 1) for node in nodes]
    return [values for values, node in zip(ranges, nodes, strict=True) for _ in range(get_fixed_size(node.shape))]


def count_combinations(nodes: Sequence[Node]) -> int:
    return math.prod(map(len, list_values(nodes)))


def lag_finite_values(program: Program, builder: Builder) -> Program:
    """Restates `previous(f(state, x))` as `f(previous(state), previous(x))`, where only `state` is finite."""
    hidden, columns = find_hidden_lags(program), {*program.drawn_columns.values()}
    draws = [draw for name in hidden for draw in find_hidden_draws(program.lagged[name], columns)]
    names = [name for name in hidden if not program.lagged[name].support.finite]
    if not names or not all(draw.support.finite for draw in draws):
        return program
    states = [leaf for leaf in program.lag_leaves if leaf.attr.name in hidden]
    dependent = find_descendants((node for node in program.nodes if node not in columns), [*states, *draws])
    by_row = find_descendants(program.nodes, [node for node in program.nodes if node.op in (*_ROW_LEAVES, "draw")])
    carried = {node for node in by_row if node not in dependent or node.support.finite}
    graphs = {name: find_ancestors([program.lagged[name]], carried) for name in names}
    reached = {node for graph in graphs.values() for node in graph}
    if any(node.op == "category" or (node.op == "lagged" and node not in carried) for node in reached):
        return program
    lagged = {name: value for name, value in program.lagged.items() if name not in names}

    def lag_node(leaf: Node, node: Node) -> Node:
        name = next((name for name, value in lagged.items() if value is node), f"{leaf.attr.name} {node.order}")
        lagged[name] = node
        return builder.intern_node("lagged", (), replace(leaf.attr, name=name), node.shape, node.support)

    def restate(leaf: Node, copy: Node) -> Node:
        if leaf.op != "lagged" or leaf.attr.name not in names:
            return copy
        mapped: dict[Node, Node] = {}
        for node in graphs[leaf.attr.name]:
            if node in carried:
                mapped[node] = lag_node(leaf, node)
            elif node in dependent:
                args = [mapped.get(arg, arg) for arg in node.args]
                mapped[node] = builder.intern_node(node.op, args, node.attr, node.shape, node.support)
        return mapped[program.lagged[leaf.attr.name]]

    copies = rewrite(builder, program.nodes, restate)
    return replace(program.with_nodes(copies), lagged={name: copies[node] for name, node in lagged.items()})


def derive_finite_states(row: RowGraph) -> tuple[StateModel, dict[Node, Node]]:
    """The model, and the nodes that replace its predictors in the program."""
    builder, dependent = row.builder, row.find_dependent(row.draws)
    _verify_states(row)
    upstream = {*find_ancestors(row.values, row.columns), *row.leaves}
    predictors = row.find_cut({node for node in dependent & upstream if node.support.finite})
    if count_combinations(predictors) > MAX_TRANSITION_COUNT:
        problem = f"the columns read more than the limit of {MAX_TRANSITION_COUNT} combinations of the hidden states"
        raise row.create_error(problem, "Use fewer states, or a smaller `lag`.")
    mapped, _ = row.read_columns({})
    draws = tuple(mapped[draw] for draw in row.draws)
    log_probs = [builder.intern_node("log_prob", [draw, *draw.args], draw.attr, draw.shape) for draw in draws]
    for index, log_prob in enumerate(log_probs):
        while log_prob.shape:
            log_prob = log_probs[index] = builder.intern_node("sum", [log_prob], shape=log_prob.shape[:-1])
    placeholders = [builder.create_node("state", (), None, node.shape, node.support) for node in predictors]
    model = StateModel(
        "forward",
        {leaf: mapped[row.program.lagged[leaf.attr.name]] for leaf in row.leaves},
        draws,
        tuple(mapped[node] for node in predictors),
        {node: mapped[node] for node in (*row.values, *row.draws)},
        row.processes,
        row.find_columns([*row.program.lagged.values(), *predictors]),
        row.derive_observation(dict(zip(predictors, placeholders, strict=True))),
        tuple(placeholders),
        functools.reduce(functools.partial(builder.apply, "+"), log_probs),
    )
    return model, _draw_predictors(model, predictors, builder)


def _draw_predictors(model: StateModel, predictors: list[Node], builder: Builder) -> dict[Node, Node]:
    """One Categorical draw selects the values of all predictors."""
    combinations = list(itertools.product(*list_values(predictors)))
    log_probabilities = model.build_filter_node(len(combinations), builder)
    index = builder.draw("draw", FAMILIES["Categorical"], [log_probabilities], (), "")
    items = []
    for values in zip(*combinations, strict=True):
        table = builder.stack([builder.constant(value) for value in values])
        is_identity = values == tuple(range(len(values)))
        items.append(index if is_identity else builder.index(table, index))
    remaining = iter(items)
    return {node: assemble(remaining, node.shape, builder) for node in predictors}


def _verify_states(row: RowGraph) -> None:
    for leaf in row.leaves:
        if not row.program.lagged[leaf.attr.name].support.finite:
            raise row.create_error(
                f"`{leaf.attr.name}` depends on its own past and on finite hidden draws, so its values are not finite",
                "Bound a whole number, as in `min(previous(age, 0) + 1, 20)`, or compute it from the columns alone.",
                leaf,
            )
        if leaf.attr.by != row.leaves[0].attr.by:
            problem = f"the hidden states `{row.names[0]}` and `{leaf.attr.name}` are read with different `by`"
            raise row.create_error(problem, "Give every `previous` of a finite hidden state the same `by`.", leaf)
    count = 1.0
    for name, value in zip(row.names, row.values, strict=True):
        depth = max(leaf.attr.steps for leaf in row.leaves if leaf.attr.name == name)
        count *= float(_count_values(value.support)) ** min(depth * count_items([value]), 64)
    draw_count = math.prod(float(_count_values(draw.support)) ** min(count_items([draw]), 64) for draw in row.draws)
    if count > MAX_STATE_COUNT or count * draw_count > MAX_TRANSITION_COUNT:
        problem = (
            f"the finite hidden states have {count:,.0f} combinations and {count * draw_count:,.0f} transitions; "
            f"the limits are {MAX_STATE_COUNT} and {MAX_TRANSITION_COUNT:,}"
        )
        raise row.create_error(problem, "Use fewer states, or a smaller `lag`.")


def _count_values(support: Support) -> float:
    return min(support.high - support.low + 1, 1e4)
