"""Inputs that are drawn only to simulate. Their data may lie anywhere, so nothing may lean on their bounds."""

from collections.abc import Container
from dataclasses import replace

from ppl_pfn.language.builder import Builder
from ppl_pfn.language.functions import ELEMENTWISE, VECTOR
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.language.program import Program
from ppl_pfn.language.rewrite import rewrite
from ppl_pfn.language.support import Support

_SERIES_LEAVES = ("lagged", "state", "state_history")  # random, though no draw of this row is behind them


def free_covariates(program: Program, builder: Builder) -> Program:
    """Lifts their bounds, and derives anew the supports and the checks on parameters that follow from them."""
    return _free_covariates(program, builder)[0]


def _free_covariates(program: Program, builder: Builder) -> tuple[Program, dict[Node, Node]]:
    covariates = _find(program)
    if not covariates:
        return program, {}
    mapped = _remove_bounds(program, builder, covariates)
    # A hidden draw is summed over its values, so those must stay few: the inputs that bound it keep their bounds.
    columns = {*program.inputs.values(), program.target}
    hidden = [node for node in program.nodes if node.op == "draw" and node not in columns and node.support.finite]
    if lost := [node for node in hidden if not mapped[node].support.finite]:
        integer_nodes = {node for node in find_ancestors(lost) if node.support.integer}
        mapped = _remove_bounds(program, builder, covariates - integer_nodes)
    names = frozenset(name for name, node in program.inputs.items() if node in covariates)
    return replace(program.with_nodes(mapped), covariates=names), mapped


def hide_inputs(program: Program, names: Container[str], builder: Builder) -> tuple[Program, dict[Node, Node]]:
    """The program in which the inputs `names` are hidden draws, and the copy of each node. It shares no row draw."""

    def copy_node(node: Node, copy: Node) -> Node:
        return _rederive_support(builder, copy) if copy is not node or node.op == "draw" else node

    copies = rewrite(builder, program.nodes, copy_node)
    bounded = program.with_nodes(copies)
    bounded = replace(bounded, inputs={name: node for name, node in bounded.inputs.items() if name not in names})
    freed, mapped = _free_covariates(replace(bounded, covariates=frozenset()), builder)
    return freed, {node: mapped.get(copy, copy) for node, copy in copies.items()}


def _find(program: Program) -> set[Node]:
    """The modelled inputs that say nothing of a latent, nor of a hidden draw that matters."""
    modelled = {node for node in program.inputs.values() if any(item.op == "draw" for item in find_ancestors([node]))}

    def find_sources(node: Node) -> set[Node]:
        others = modelled - {node}
        return {item for item in find_ancestors([node], others) if item.is_drawn or item.op in _SERIES_LEAVES} - others

    upstream = {node: find_sources(node) for node in modelled}
    informative = {node for node in modelled if any(source.op != "draw" for source in upstream[node])}
    targets = [*filter(None, [program.row_factor]), program.target, *program.lagged.values()]
    while True:  # an input can be tied to the target through a chain of shared draws
        shared = (set().union(*map(find_sources, targets)) - modelled).union(*(upstream[node] for node in informative))
        tied = {node for node in modelled - informative if upstream[node] & shared}
        if not tied:
            return modelled - informative
        informative |= tied


def _remove_bounds(program: Program, builder: Builder, covariates: Container[Node]) -> dict[Node, Node]:
    def rewrite_node(node: Node, copy: Node) -> Node:
        if node in covariates:
            support = Support(integer=node.support.integer)
            return builder.create_node(copy.op, copy.args, copy.attr, copy.shape, support, copy.name)
        return copy if copy is node else _rederive_support(builder, copy)

    return rewrite(builder, program.nodes, rewrite_node)


def _rederive_support(builder: Builder, node: Node) -> Node:
    if node.op in ELEMENTWISE:
        return builder.apply(node.op, *node.args)
    if node.op in VECTOR:
        return builder.apply_to_vector(node.op, *node.args)
    match node.op:
        case "stack":
            return builder.stack(node.args)
        case "index" if node.args[1].op != "level_index":
            return builder.index(*node.args)
        case "matmul" if isinstance(node.args[1].shape[0], int):  # else the data give the size of its axis
            return builder.matmul(*node.args)
        case "draw":
            pairs = zip(node.attr.parameters, node.args, strict=True)
            linked = [arg if parameter.link else builder.confine(arg, parameter.domain) for parameter, arg in pairs]
            return builder.draw(node.op, node.attr, linked, node.shape, node.name)
    return node


def is_covariate(node: Node) -> bool:
    """Whether an input is unmodelled, or drawn from a distribution with nothing random in it."""
    is_fixed = not any(source.is_drawn or source.op == "lagged" for source in find_ancestors(node.args))
    return node.op in ("input", "category", "draw") and is_fixed
